#include "link/verbs/device.hpp"

#include <atomic>

#include "base/bytes.hpp"
#include "base/numa.hpp"
#include "base/process_limits.hpp"
#include "link/verbs/async_events.hpp"
#include "link/verbs/forks.hpp"

namespace xfer::verbs {
namespace {

// Above every address of a process, so that no other registration answers to a region's, on any card.
std::atomic<uint64_t> next_region_address{uint64_t{1} << 57};
constexpr uint64_t kHugePage = 2 << 20;

unsigned verbs_access(unsigned access) {
  return ((access & (kLocalWrite | kRemoteWrite)) != 0 ? IBV_ACCESS_LOCAL_WRITE : 0) |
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

Device::Device(ibv_context* context, Devices& siblings)
    : Card(siblings.opened.size()),
      numa_node(numa_node_of_device(context->device->ibdev_path)),
      inline_request(siblings.settings.max_inline),
      domain_(open_domain(context)),
      siblings_(siblings),
      cache_(*this, for_cache(siblings.settings), cache_counts_),
      flush_region_(pin_buffers(flush_page_.start(), 1, kRemoteRead)),
      async_watch_(siblings.reactor, context->async_fd, [this, context] {
        if (!read_async_events(context)) async_watch_.pause();
      }) {
  check(ibv_query_device(context, &limits_), "ibv_query_device");
}

// All cards draw on one lock limit.
bool Device::evict_from_siblings() {
  bool any = false;
  for (const auto& sibling : siblings_.opened) any = (sibling.get() != this && sibling->cache_.evict_idle()) || any;
  return any;
}

std::optional<Pin> Device::pin(void* start, size_t length, unsigned access) {
  if (!leaves_lock_reserve(length) && !(evict_from_siblings() && leaves_lock_reserve(length))) {
    errno = ENOMEM;
    return std::nullopt;
  }
  ibv_mr* region = ibv_reg_mr(domain(), start, length, verbs_access(access));
  if (region == nullptr) return std::nullopt;
  show_pages_to_children(start, length);
  return Pin{region, region->lkey, region->rkey};
}

void Device::unpin(const Pin& pin) { ibv_dereg_mr(static_cast<ibv_mr*>(pin.handle)); }

MemoryRegion Device::pin_at(void* start, size_t length, uint64_t address, unsigned access) {
  ibv_mr* region = ibv_reg_mr_iova2(domain(), start, length, address, verbs_access(access));
  if (region == nullptr && errno == ENOMEM) {
    cache_.evict_idle();
    evict_from_siblings();
    region = ibv_reg_mr_iova2(domain(), start, length, address, verbs_access(access));
  }
  if (region == nullptr) ++cache_counts_.pin_failures;
  return MemoryRegion(region);
}

MemoryRegion Device::pin_buffers(void* start, size_t length, unsigned access) {
  if (MemoryRegion region = pin_at(start, length, reinterpret_cast<uintptr_t>(start), access)) return region;
  const int code = errno;
  throw Error(FI_ENOMEM, format("%s cannot pin %zu KiB more for buffers: %s; %s", name(), round_up(length, 1024) >> 10,
                                error_text(code).c_str(), describe_lock_limit().c_str()));
}

bool Device::make_lock_room(size_t length) {
  if (leaves_lock_reserve(length)) return true;
  cache_.evict_idle();
  evict_from_siblings();
  return leaves_lock_reserve(length);
}

std::optional<Exposure> Device::expose_region(void* start, size_t length, unsigned access) {
  // Cards use a key again as soon as it is free. An address is never used again, so a stale pair is always rejected.
  const uint64_t offset = reinterpret_cast<uintptr_t>(start) % kHugePage;
  const uint64_t address = next_region_address.fetch_add(round_up(offset + length, kHugePage)) + offset;
  if (!make_lock_room(length)) {
    ++cache_counts_.pin_failures;
    return std::nullopt;
  }
  MemoryRegion region = pin_at(start, length, address, access);
  if (!region) return std::nullopt;
  show_pages_to_children(start, length);
  const Pin keys{nullptr, region->lkey, region->rkey};
  return Exposure{address, key_of(keys.remote_key), Registration(*new PinnedRegion(std::move(region)), keys)};
}

std::optional<Exposure> Device::expose_source(const void* start, size_t length) {
  Registration registration = cache_.acquire(start, length, kRemoteRead);
  if (!registration) return std::nullopt;
  return Exposure{reinterpret_cast<uintptr_t>(start), key_of(registration.remote_key()), std::move(registration)};
}

}  // namespace xfer::verbs
