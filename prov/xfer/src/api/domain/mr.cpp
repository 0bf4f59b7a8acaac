#include "api/domain/mr.hpp"

#include <fcntl.h>

#include "api/completion/cntr.hpp"
#include "api/domain/gpu_regions.hpp"
#include "memory/accessible.hpp"

namespace xfer {
namespace {

constexpr int kBasicMode = 1;  // FI_MR_BASIC, which later headers deprecate
constexpr uint64_t kKnownAccess =
    FI_SEND | FI_RECV | FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE | FI_COLLECTIVE;
constexpr uint64_t kSingleUse = uint64_t{1} << 41;  // FI_MR_SINGLE_USE, a hint
constexpr uint64_t kKnownFlags = FI_RMA_EVENT | FI_HMEM_HOST_ALLOC | kSingleUse;

// FI_MR_DMABUF and its fi_mr_dmabuf, which the headers of 1.17 lack.
constexpr uint64_t kByDmabuf = uint64_t{1} << 40;
struct GivenDmabuf {
  int fd;
  uint64_t offset;
  size_t length;
  void* base;
};

// What fi_mr_regattr knows of the memory.
struct Described {
  bool is_gpu_memory = false;
  GpuMr::Dmabuf dmabuf{};
};

struct RegionObject : fid_mr, Used {
  using Fid = fid_mr;

  explicit RegionObject(Domain& parent) : fid_mr{}, domain(parent) {}

  void invalidate(const Workers::LockAll& all) const {
    if (region.access != 0) all.for_each_engine([&](Engine* engine) { engine->invalidate(region.key); });
  }

  void before_close() {
    {
      std::unique_ptr<Mr::Pinned> pins;  // unpinning is slow, so they go after the locks
      const Workers::LockAll all(domain->workers);
      if (region.access != 0) domain->regions.remove(region);
      invalidate(all);
      if (!on_gpu) pins = domain->mrs.close(*mr);
    }
    if (on_gpu) on_gpu->await_copies();
  }

  void bind(Cntr& object, uint64_t flags) {
    require(&*object.domain == &*domain, FI_EDOMAIN, "fi_mr_bind: the counter belongs to another domain");
    require(flags != 0 && (flags & ~(FI_REMOTE_READ | FI_REMOTE_WRITE)) == 0, FI_EBADFLAGS,
            "fi_mr_bind: a counter is for FI_REMOTE_WRITE or FI_REMOTE_READ");
    require(!counter, FI_EINVAL, "fi_mr_bind: the region has a counter already");
    domain->workers.join_all(object.worker);
    const Workers::LockAll all(domain->workers);
    counter.emplace(object);
    region.counter = &object.counter;
    region.counted = remote_access_of(flags);
    invalidate(all);  // peers that know the region do not know that it counts
  }

  Use<Domain> domain;
  std::optional<Use<Cntr>> counter;
  std::unique_ptr<GpuRegion> on_gpu;
  Mr* mr = nullptr;
  std::optional<RegionMemory> memory;  // if it has remote rights
  rma::Region region;
};

// Pins a region for the local uses that `access` names, so that no transfer has to. A transfer that finds it unpinned
// goes on as if it had no desc.
void pin_for_local_use(Domain& domain, Mr& mr, uint64_t access) {
  // An MPI registers GPU memory for a single message, which takes few of the NICs.
  if (mr.gpu != nullptr
          ? mr.buffer().length() <= kLargestQuickPin
          : (access & (FI_SEND | FI_RECV | FI_READ | FI_WRITE)) == 0 || mr.buffer().length() <= kLargestBounce)
    return;
  // The receiver of a large message reads it out of the sender's memory.
  const unsigned needed = mr.gpu != nullptr ? kLocalGpuAccess
                                            : ((access & FI_SEND) != 0 ? kRemoteRead : 0U) |
                                                  ((access & (FI_RECV | FI_READ)) != 0 ? kLocalWrite : 0U);
  guarded([&] {
    for (Nic* nic : domain.nics.usable()) mr.pinned_on(*nic, needed);
    return 0;
  });
}

int control(fid* /*region*/, int command, void* /*argument*/) { return command == FI_ENABLE ? 0 : -FI_ENOSYS; }

int bind(fid* handle, fid* other, uint64_t flags) {
  static constexpr std::array<size_t, 5> kTaken{FI_CLASS_CNTR, FI_CLASS_EP, FI_CLASS_SEP, FI_CLASS_TX_CTX,
                                                FI_CLASS_RX_CTX};
  return guarded([&] {
    require(other != nullptr && std::ranges::count(kTaken, other->fclass) != 0, FI_EINVAL,
            "fi_mr_bind: a region takes only a counter or an endpoint");
    // A region serves every endpoint of its domain in any case.
    if (other->fclass == FI_CLASS_CNTR) object_of<RegionObject>(handle).bind(object_of<Cntr>(other), flags);
    return 0;
  });
}

fi_ops base_ops = object_ops<RegionObject>(bind, control);

int register_memory(fid* handle, const iovec* pieces, size_t count, uint64_t access, uint64_t offset, uint64_t key,
                    uint64_t flags, fid_mr** result, void* context, Described described) {
  return guarded([&] {
    require(handle->fclass == FI_CLASS_DOMAIN && result != nullptr, FI_EINVAL,
            "fi_mr_reg: it needs a domain and a result");
    auto& domain = object_of<Domain>(handle);
    require((flags & ~(kKnownFlags | (domain.gpus ? FI_HMEM_DEVICE_ONLY : 0))) == 0, FI_EBADFLAGS,
            "fi_mr_reg: unsupported flags; those for GPU memory need a domain with FI_HMEM");
    require((access & ~kKnownAccess) == 0 && offset == 0, FI_EINVAL, "fi_mr_reg: unknown access bits, or an offset");
    require(count <= kIovLimit && (pieces != nullptr || count == 0), FI_EINVAL,
            "fi_mr_regv: no vector, or more pieces than mr_iov_limit");
    auto object = std::make_unique<RegionObject>(domain);
    rma::Region& region = object->region;
    region.access = remote_access_of(access);
    const bool basic = domain.mr_mode == kBasicMode;
    // Intel MPI offers FI_MR_ALLOCATED, and still registers the whole address space for a dynamic window.
    // Under virtual addresses MPICH tries the same, and has a faster way if that fails.
    const bool is_everything = count == 1 && pieces->iov_base == nullptr && pieces->iov_len == SIZE_MAX &&
                               (domain.mr_mode & FI_MR_VIRT_ADDR) == 0;
    const bool is_allocated = basic || ((domain.mr_mode & FI_MR_ALLOCATED) != 0 && !is_everything);
    Buffer buffer(Piece{});
    for (const iovec& piece : std::span(pieces, count)) {
      require(piece.iov_len <= SIZE_MAX - std::max(buffer.length(), reinterpret_cast<uintptr_t>(piece.iov_base)),
              FI_EINVAL, "fi_mr_reg: the range runs past the end of the address space");
      buffer.append({static_cast<std::byte*>(piece.iov_base), piece.iov_len});
    }
    const bool stays = is_allocated || described.dmabuf.file;
    const auto& on_gpu = object->on_gpu = GpuRegion::open(domain, buffer, stays, std::move(described.dmabuf));
    require(on_gpu || !described.is_gpu_memory || buffer.length() == 0, FI_EINVAL,
            "fi_mr_regattr: iface is FI_HMEM_CUDA, but CUDA's driver does not know the address as GPU memory");
    for (const Piece& piece : buffer.pieces()) {
      require(region.access == 0 || !is_allocated || on_gpu ||
                  is_accessible(piece.start, piece.length, (region.access & kRemoteWrite) != 0),
              FI_EFAULT, "fi_mr_reg: the range is not mapped, or its protection does not allow the remote access");
    }
    // The driver checks GPU memory at each copy.
    if (region.access != 0)
      region.memory = &object->memory.emplace(domain.regions.watch, buffer, region.access, is_allocated || on_gpu);
    if ((basic || (domain.mr_mode & FI_MR_VIRT_ADDR) != 0) && count != 0)
      region.base = reinterpret_cast<uintptr_t>(pieces[0].iov_base);
    {
      const Workers::LockAll all(domain.workers);
      region.key = basic || (domain.mr_mode & FI_MR_PROV_KEY) != 0 ? domain.regions.fresh_key() : key;
      require(region.access == 0 || domain.regions.find(region.key) == nullptr, FI_ENOKEY,
              "fi_mr_reg: another region has the requested key. A program that asks for one key every time, such as "
              "NIXL, needs FI_XFER_MR_BASIC=1");
      // Pages that may be replaced are left to the registration cache, so their desc holds nothing.
      object->mr = on_gpu ? &on_gpu->mr : &domain.mrs.open(is_allocated ? buffer : Buffer(Piece{}));
      if (region.access != 0) domain.regions.add(region);
    }
    pin_for_local_use(domain, *object->mr, access);
    static_cast<fid_mr&>(*object) = {{FI_CLASS_MR, context, &base_ops}, object->mr->desc(), region.key};
    *result = object.release();
    return 0;
  });
}

int register_vector(fid* handle, const iovec* pieces, size_t count, uint64_t access, uint64_t offset, uint64_t key,
                    uint64_t flags, fid_mr** result, void* context) {
  return register_memory(handle, pieces, count, access, offset, key, flags, result, context, {});
}

int register_buffer(fid* handle, const void* start, size_t length, uint64_t access, uint64_t offset, uint64_t key,
                    uint64_t flags, fid_mr** result, void* context) {
  const iovec piece{const_cast<void*>(start), length};
  return register_vector(handle, &piece, 1, access, offset, key, flags, result, context);
}

int register_described(fid* handle, const fi_mr_attr* attributes, uint64_t flags, fid_mr** result) {
  return guarded([&] {
    require(attributes != nullptr && handle->fclass == FI_CLASS_DOMAIN, FI_EINVAL,
            "fi_mr_regattr: it needs a domain and attributes");
    // Older callers have no such field, unless they know FI_HMEM: NVSHMEM asks for 1.5.
    const auto& domain = object_of<Domain>(handle);
    const int iface = domain.gpus || domain.fabric->api_version >= FI_VERSION(1, 10) ? load<int>(&attributes->iface)
                                                                                     : int{FI_HMEM_SYSTEM};
    require(iface == FI_HMEM_SYSTEM || domain.gpus, FI_ENOSYS,
            "fi_mr_regattr: the domain has no FI_HMEM, so iface must be FI_HMEM_SYSTEM");
    require(iface == FI_HMEM_SYSTEM || iface == FI_HMEM_CUDA, FI_ENOSYS,
            "fi_mr_regattr: iface must be FI_HMEM_SYSTEM or FI_HMEM_CUDA, since xfer knows no other vendor's memory");
    require(domain.fabric->api_version < FI_VERSION(1, 5) || attributes->auth_key_size == 0 ||
                (attributes->auth_key != nullptr &&
                 std::ranges::equal(std::span(attributes->auth_key, attributes->auth_key_size), domain.auth_key)),
            FI_EINVAL, "fi_mr_regattr: a region is open to all of its domain, so its auth_key must be the domain's");
    Described described{iface == FI_HMEM_CUDA && (flags & FI_HMEM_HOST_ALLOC) == 0};
    const iovec* pieces = attributes->mr_iov;
    iovec exported{};
    if ((flags & kByDmabuf) != 0 && domain.gpus) {
      require(pieces != nullptr && attributes->iov_count == 1, FI_EINVAL,
              "fi_mr_regattr: FI_MR_DMABUF takes one dmabuf");
      const auto given = load<GivenDmabuf>(pieces);
      // It may be pinned long after the application has closed its own descriptor.
      described.dmabuf = {Descriptor(fcntl(given.fd, F_DUPFD_CLOEXEC, 0), "fi_mr_regattr: the dmabuf's descriptor"),
                          reinterpret_cast<uintptr_t>(given.base)};
      exported = {pointer_at(described.dmabuf.start + given.offset), given.length};
      pieces = &exported;
      flags &= ~kByDmabuf;
    }
    return register_memory(handle, pieces, attributes->iov_count, attributes->access, attributes->offset,
                           attributes->requested_key, flags, result, attributes->context, std::move(described));
  });
}

}  // namespace

fi_ops_mr registration_ops = {sizeof(fi_ops_mr), register_buffer, register_vector, register_described};

}  // namespace xfer
