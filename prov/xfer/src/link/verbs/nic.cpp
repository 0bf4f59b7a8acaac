#include "link/verbs/nic.hpp"

#include "base/bytes.hpp"
#include "base/process_limits.hpp"
#include "link/addresses.hpp"
#include "link/verbs/async_events.hpp"
#include "link/verbs/forks.hpp"
#include "link/verbs/loopback.hpp"
#include "memory/gpu/gpu_mr.hpp"
#include "memory/userfault.hpp"

namespace xfer::verbs {
namespace {

// Above every address of a process, so that no other registration answers to a region's, on any NIC.
std::atomic<uint64_t> next_region_address{uint64_t{1} << 57};
// Some drivers choose a page size of up to this from the real address, and then apply it to the NIC's.
constexpr uint64_t kLargestNicPage = uint64_t{1} << 31;

// With no cache, a transfer is pinned in steps of this size, each while the NIC moves the one before.
constexpr size_t kPinningStep = size_t{512} << 10;

// A NIC that lacks relaxed ordering ignores the flag, and some firmware refuses a registration without it.
unsigned verbs_access(unsigned access) {
  return ((access & kInOrder) == 0 ? IBV_ACCESS_RELAXED_ORDERING : 0) |
         ((access & (kLocalWrite | kRemoteWrite)) != 0 ? IBV_ACCESS_LOCAL_WRITE : 0) |
         ((access & kRemoteRead) != 0 ? IBV_ACCESS_REMOTE_READ : 0) |
         ((access & kRemoteWrite) != 0 ? IBV_ACCESS_REMOTE_WRITE : 0);
}

ProtectionDomain open_domain(ibv_context* context) {
  // Older kernels would give a child the parent's pinned pages.
  if (ibv_is_fork_initialized() == IBV_FORK_DISABLED) ibv_fork_init();
  set_nonblocking(context->async_fd);
  return ProtectionDomain(check(ibv_alloc_pd(context), "ibv_alloc_pd"));
}

// A cached pin would keep its pages from every child, long after its transfer.
Settings for_cache(Settings settings) {
  if (settings.cache_count == 0 || !pins_hide_pages()) return settings;
  XFER_FALLBACK(FI_LOG_MR, "no registration cache, since this kernel keeps pinned pages from a forked child");
  settings.cache_count = 0;
  return settings;
}

struct PinnedRegion final : Registration::Source {
  explicit PinnedRegion(MemoryRegion pinned) : region(std::move(pinned)) {}
  void release() override { delete this; }
  MemoryRegion region;
};

}  // namespace

VerbsNic::VerbsNic(ibv_context* context, Nics& all, unsigned numbered)
    : Nic(numbered),
      inline_request(all.settings_.max_inline),
      domain_(open_domain(context)),
      all_(all),
      cache_(*this, for_cache(all.settings_), cache_counts_, all.mutex_),
      flush_region_(pin_buffers(&change_count(), sizeof(uint64_t), kRemoteRead)),
      async_watch_(all.reactor_, context->async_fd, [this, context] {
        if (!read_async_events(context)) async_watch_.pause();
      }) {
  check(ibv_query_device(context, &limits_), "ibv_query_device");
  place = PciPlace::of(std::string(context->device->ibdev_path) + "/device");
}

std::optional<Pin> VerbsNic::pin(void* start, size_t length, unsigned access) {
  if (!make_lock_room(length)) {
    errno = ENOMEM;
    return std::nullopt;
  }
  ibv_mr* region = ibv_reg_mr(domain(), start, length, verbs_access(access));
  if (region == nullptr) return std::nullopt;
  show_pages_to_children(start, length);
  return Pin{region, region->lkey, region->rkey};
}

void VerbsNic::count_pin_failure() {
  const std::lock_guard lock(all_.mutex_);
  ++cache_counts_.pin_failures;
}

MemoryRegion VerbsNic::pin_at(void* start, size_t length, uint64_t address, unsigned access) {
  ibv_mr* region = ibv_reg_mr_iova2(domain(), start, length, address, verbs_access(access));
  if (region == nullptr && errno == ENOMEM) {
    all_.evict_idle();
    region = ibv_reg_mr_iova2(domain(), start, length, address, verbs_access(access));
  }
  if (region == nullptr) count_pin_failure();
  return MemoryRegion(region);
}

MemoryRegion VerbsNic::pin_buffers(void* start, size_t length, unsigned access) {
  if (MemoryRegion region = pin_at(start, length, reinterpret_cast<uintptr_t>(start), access)) return region;
  const int code = errno;
  if (code != ENOMEM && code != EPERM)
    throw Error(code, format("%s: ibv_reg_mr: %s", name(), error_text(code).c_str()), "run xfer-info on this host");
  throw Error(FI_ENOMEM, format("%s cannot pin %zu KiB more for buffers: %s; %s", name(), round_up(length, 1024) >> 10,
                                error_text(code).c_str(), describe_lock_limit().c_str()));
}

bool VerbsNic::make_lock_room(size_t length) {
  if (leaves_lock_reserve(length)) return true;
  all_.evict_idle();
  return leaves_lock_reserve(length);
}

// A NIC uses a key again as soon as it is free. An address is never used again, so a stale pair is always rejected.
uint64_t VerbsNic::unique_address(Piece piece) const {
  const auto real = reinterpret_cast<uintptr_t>(piece.start);
  if (is_siw()) return real;  // it ignores any other, and draws its keys at random
  const uint64_t offset = real % kLargestNicPage;
  return next_region_address.fetch_add(round_up(offset + piece.length, kLargestNicPage)) + offset;
}

MemoryRegion VerbsNic::pin_host(const Piece& piece, uint64_t address, unsigned access) {
  if (!make_lock_room(piece.length)) {
    count_pin_failure();
    return {};
  }
  MemoryRegion region = pin_at(piece.start, piece.length, address, access);
  if (region) show_pages_to_children(piece.start, piece.length);
  return region;
}

// By a dmabuf, or else by its address, which takes a peer-memory module. Neither counts against the lock limit.
MemoryRegion VerbsNic::pin_gpu(const Piece& piece, uint64_t address, unsigned access) {
  const GpuMr::Dmabuf dmabuf = GpuMr::of(piece).dmabuf_of(piece);
  MemoryRegion region;
  if (dmabuf.file) {
    region.reset(ibv_reg_dmabuf_mr(domain(), piece.address() - dmabuf.start, piece.length, address, dmabuf.file.get(),
                                   static_cast<int>(verbs_access(access))));
  }
  if (!region) region.reset(ibv_reg_mr_iova2(domain(), piece.start, piece.length, address, verbs_access(access)));
  if (!region) count_pin_failure();
  return region;
}

// A driver that has the call objects to the descriptor instead.
bool VerbsNic::takes_dmabuf() const {
  const MemoryRegion region(ibv_reg_dmabuf_mr(domain(), 0, 0, 0, -1, 0));
  return errno != EOPNOTSUPP && errno != EPROTONOSUPPORT && errno != ENOSYS;
}

std::unique_ptr<Stream> VerbsNic::open_loopback() { return verbs::open_loopback(*this, domain(), limits_); }

std::optional<RemoteMr> VerbsNic::pin(Piece piece, unsigned access, bool unique) {
  const uint64_t address = unique ? unique_address(piece) : piece.address();
  MemoryRegion region = is_on_gpu(piece) ? pin_gpu(piece, address, access) : pin_host(piece, address, access);
  if (!region) return std::nullopt;
  const Pin keys{nullptr, region->lkey, region->rkey};
  return RemoteMr{address, key_of(keys.remote_key), piece.length, {*new PinnedRegion(std::move(region)), keys}};
}

std::optional<RemoteMr> VerbsNic::pin_cached(Piece piece, Piece whole, unsigned access) {
  // What a peer is to read is pinned whole, since each further step would wait for this process's CPU.
  if (!cache_.is_on() && (access & kRemoteRead) == 0) piece.length = std::min(piece.length, kPinningStep);
  const auto first = reinterpret_cast<uintptr_t>(whole.start);
  Registration held = cache_.acquire(piece.start, piece.length, access, {first, first + whole.length});
  if (!held) return std::nullopt;
  return RemoteMr{reinterpret_cast<uintptr_t>(piece.start), key_of(held.remote_key()), piece.length, std::move(held)};
}

VerbsNic& Nics::open(ibv_device* device) {
  ibv_context* context = own_context(device);
  const std::lock_guard lock(mutex_);
  for (const auto& nic : opened_) {
    if (nic->context() == context) return *nic;
  }
  if (opened_.size() == kSoftNic) throw Error(FI_ENODEV, format("a domain uses at most %u NICs", kSoftNic));
  return *opened_.emplace_back(std::make_unique<VerbsNic>(context, *this, opened_.size()));
}

std::vector<Nic*> Nics::usable() {
  const std::lock_guard lock(mutex_);
  if (usable_ || !settings_.use_verbs) return usable_.value_or(std::vector<Nic*>());
  usable_.emplace();
  const std::vector<LocalAddress> locals = local_addresses(settings_);
  for_each_device([&](ibv_device* device) {
    if (std::ranges::count(locals, ibv_get_device_name(device), &LocalAddress::device) != 0)
      usable_->push_back(&open(device));
  });
  return *usable_;
}

void Nics::forget_usable() {
  const std::lock_guard lock(mutex_);
  usable_.reset();
}

CacheCounts Nics::cache_counts(std::optional<std::string_view> name) const {
  const std::lock_guard lock(mutex_);
  CacheCounts total;
  for (const auto& nic : opened_) {
    if (name && *name != nic->name()) continue;
    const CacheCounts& own = nic->cache_counts_;
    total = {total.hits + own.hits, total.misses + own.misses, total.invalidations + own.invalidations,
             total.pin_failures + own.pin_failures};
  }
  return total;
}

void Nics::evict_idle() {
  const std::lock_guard lock(mutex_);
  for (const auto& nic : opened_) nic->cache_.evict_idle();
}

}  // namespace xfer::verbs
