// A card as one domain uses it: a protection domain, and the memory that is pinned in it.
#pragma once

#include "base/mapping.hpp"
#include "link/verbs/handles.hpp"
#include "link/verbs/verbs_link.hpp"

namespace xfer::verbs {

class Device final : public Card, Registrar {
 public:
  Device(ibv_context* context, Devices& siblings);

  [[nodiscard]] ibv_context* context() const { return domain_->context; }
  [[nodiscard]] const char* name() const { return ibv_get_device_name(context()->device); }
  [[nodiscard]] ibv_pd* domain() const { return domain_.get(); }
  [[nodiscard]] const ibv_device_attr& limits() const { return limits_; }
  [[nodiscard]] bool is_iwarp() const { return context()->device->transport_type == IBV_TRANSPORT_IWARP; }
  RegistrationCache& cache() { return cache_; }
  [[nodiscard]] const CacheCounts& cache_counts() const { return cache_counts_; }

  // What the target of an RDMA read must allow.
  [[nodiscard]] unsigned read_target_access() const { return is_iwarp() ? kLocalWrite | kRemoteWrite : kLocalWrite; }

  // For the link's own buffers. Throws an Error that names the lock limit.
  MemoryRegion pin_buffers(void* start, size_t length, unsigned access);

  // Unpins what is idle if need be. Returns whether so much can be pinned without touching the reserve.
  bool make_lock_room(size_t length);

  // A byte that peers may read, which makes their earlier writes visible.
  [[nodiscard]] const ibv_mr& flush_byte() const { return *flush_region_; }

  std::optional<Exposure> expose_region(void* start, size_t length, unsigned access) override;
  std::optional<Exposure> expose_source(const void* start, size_t length) override;

  const int numa_node;

  // The inline size to ask for: what the settings say, less once the card has refused that.
  uint32_t inline_request;

 private:
  std::optional<Pin> pin(void* start, size_t length, unsigned access) override;
  void unpin(const Pin& pin) override;
  MemoryRegion pin_at(void* start, size_t length, uint64_t address, unsigned access);
  bool evict_from_siblings();
  [[nodiscard]] uint64_t key_of(uint32_t remote_key) const { return uint64_t{number} << kCardShift | remote_key; }

  ibv_device_attr limits_{};
  ProtectionDomain domain_;
  Devices& siblings_;
  CacheCounts cache_counts_;
  RegistrationCache cache_;
  Mapping flush_page_{1};  // of its own, since a child may lack a page that is pinned
  MemoryRegion flush_region_;
  Reactor::Watch async_watch_;
};

}  // namespace xfer::verbs
