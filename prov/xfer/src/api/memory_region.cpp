#include "api/memory_region.hpp"

#include "api/counter.hpp"
#include "engine/directory.hpp"
#include "memory/accessible.hpp"

namespace xfer {
namespace {

constexpr int kBasicMode = 1;  // FI_MR_BASIC, which later headers deprecate
constexpr uint64_t kKnownAccess =
    FI_SEND | FI_RECV | FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE | FI_COLLECTIVE;
constexpr uint64_t kSingleUse = uint64_t{1} << 41;  // FI_MR_SINGLE_USE, a hint
constexpr uint64_t kKnownFlags = FI_RMA_EVENT | FI_HMEM_HOST_ALLOC | kSingleUse;

struct RegionObject : fid_mr, Used {
  using Fid = fid_mr;

  explicit RegionObject(Domain& parent) : fid_mr{}, domain(parent) {}

  void before_close() {
    const BiasedLock::Guard guard(domain->progress.lock);
    if (region.access != 0) domain->regions.remove(region);
    invalidate(region);
  }

  void bind(CounterObject& object, uint64_t flags) {
    require(&*object.domain == &*domain, FI_EDOMAIN, "fi_mr_bind: the counter belongs to another domain");
    require(flags != 0 && (flags & ~(FI_REMOTE_READ | FI_REMOTE_WRITE)) == 0, FI_EBADFLAGS,
            "fi_mr_bind: a counter is for FI_REMOTE_WRITE or FI_REMOTE_READ");
    require(!counter, FI_EINVAL, "fi_mr_bind: the region has a counter already");
    const BiasedLock::Guard guard(domain->progress.lock);
    counter.emplace(object);
    region.counter = &object.counter;
    region.counted = remote_access_of(flags);
    invalidate(region);  // peers that know the region do not know that it counts
  }

  Use<Domain> domain;
  std::optional<Use<CounterObject>> counter;
  Region region;
};

int control(fid* /*region*/, int command, void* /*argument*/) { return command == FI_ENABLE ? 0 : -FI_ENOSYS; }

int bind(fid* handle, fid* other, uint64_t flags) {
  return guarded([&] {
    require(other != nullptr && (other->fclass == FI_CLASS_CNTR || other->fclass == FI_CLASS_EP), FI_EINVAL,
            "fi_mr_bind: a region takes only a counter or an endpoint");
    // A region serves every endpoint of its domain in any case.
    if (other->fclass == FI_CLASS_CNTR) object_of<RegionObject>(handle).bind(object_of<CounterObject>(other), flags);
    return 0;
  });
}

fi_ops base_ops = object_ops<RegionObject>(bind, control);

int register_vector(fid* handle, const iovec* pieces, size_t count, uint64_t access, uint64_t offset, uint64_t key,
                    uint64_t flags, fid_mr** result, void* context) {
  return guarded([&] {
    require(handle->fclass == FI_CLASS_DOMAIN && result != nullptr, FI_EINVAL,
            "fi_mr_reg: it needs a domain and a result");
    require((flags & ~kKnownFlags) == 0, FI_EBADFLAGS,
            "fi_mr_reg: unsupported flags; only host memory can be registered");
    require((access & ~kKnownAccess) == 0 && offset == 0, FI_EINVAL, "fi_mr_reg: unknown access bits, or an offset");
    require(count <= kIovLimit && (pieces != nullptr || count == 0), FI_EINVAL,
            "fi_mr_regv: no vector, or more pieces than mr_iov_limit");
    auto& domain = object_of<Domain>(handle);
    auto object = std::make_unique<RegionObject>(domain);
    Region& region = object->region;
    region.buffer.assign({pieces, count});
    region.access = remote_access_of(access);
    for (const iovec& piece : std::span(pieces, region.access != 0 ? count : 0)) {
      require(is_accessible(piece.iov_base, piece.iov_len, (region.access & kRemoteWrite) != 0), FI_EFAULT,
              "fi_mr_reg: the range is not mapped, or its protection does not allow the remote access");
    }
    const bool basic = domain.mr_mode == kBasicMode;
    if ((basic || (domain.mr_mode & FI_MR_VIRT_ADDR) != 0) && count != 0)
      region.base = reinterpret_cast<uintptr_t>(pieces[0].iov_base);

    const BiasedLock::Guard guard(domain.progress.lock);
    region.key = basic || (domain.mr_mode & FI_MR_PROV_KEY) != 0 ? domain.regions.fresh_key() : key;
    require(region.access == 0 || domain.regions.add(region), FI_ENOKEY,
            "fi_mr_reg: another region has the requested key");
    static_cast<fid_mr&>(*object) = {{FI_CLASS_MR, context, &base_ops}, object.get(), region.key};
    *result = object.release();
    return 0;
  });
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
    // Older callers have no such field.
    const bool has_interface = object_of<Domain>(handle).fabric->api_version >= FI_VERSION(1, 10);
    require(!has_interface || load<int>(&attributes->iface) == FI_HMEM_SYSTEM, FI_ENOSYS,
            "fi_mr_regattr: device memory is not supported, so iface must be FI_HMEM_SYSTEM");
    require(object_of<Domain>(handle).fabric->api_version < FI_VERSION(1, 5) || attributes->auth_key_size == 0 ||
                object_of<Domain>(handle).has_auth_key({attributes->auth_key, attributes->auth_key_size}),
            FI_EINVAL, "fi_mr_regattr: a region is open to all of its domain, so its auth_key must be the domain's");
    return register_vector(handle, attributes->mr_iov, attributes->iov_count, attributes->access, attributes->offset,
                           attributes->requested_key, flags, result, attributes->context);
  });
}

}  // namespace

fi_ops_mr registration_ops = {sizeof(fi_ops_mr), register_buffer, register_vector, register_described};

}  // namespace xfer
