// A NIC as one domain uses it: a protection domain, and the memory that is pinned in it.
#pragma once

#include <atomic>
#include <vector>

#include "base/reactor.hpp"
#include "link/verbs/handles.hpp"
#include "memory/mr.hpp"
#include "memory/registration_cache.hpp"

namespace xfer::verbs {

class Nics;

class VerbsNic final : public Nic, Registrar {
 public:
  VerbsNic(ibv_context* context, Nics& all, unsigned numbered);

  [[nodiscard]] ibv_context* context() const { return domain_->context; }
  [[nodiscard]] const char* name() const { return ibv_get_device_name(context()->device); }
  [[nodiscard]] ibv_pd* domain() const { return domain_.get(); }
  [[nodiscard]] const ibv_device_attr& limits() const { return limits_; }
  [[nodiscard]] bool is_iwarp() const { return context()->device->transport_type == IBV_TRANSPORT_IWARP; }
  [[nodiscard]] bool is_siw() const { return limits_.vendor_id == kSiwVendor; }
  // What the target of an RDMA read must allow.
  [[nodiscard]] unsigned read_target_access() const { return is_iwarp() ? kLocalWrite | kRemoteWrite : kLocalWrite; }
  // The process's change_count(). To read it makes a peer's earlier writes visible.
  [[nodiscard]] const ibv_mr& flush_word() const { return *flush_region_; }

  // For the link's own buffers. Throws an Error that names the lock limit.
  MemoryRegion pin_buffers(void* start, size_t length, unsigned access);
  // Unpins what is idle if need be. Returns whether so much can be pinned without touching the reserve.
  bool make_lock_room(size_t length);
  [[nodiscard]] bool has_cache() const { return cache_.is_on(); }
  void collect_cache() { cache_.collect(); }

  std::optional<RemoteMr> pin(Piece piece, unsigned access, bool unique) override;
  std::optional<RemoteMr> pin_cached(Piece piece, Piece whole, unsigned access) override;
  std::unique_ptr<Stream> open_loopback() override;
  // iWARP connects only through its connection manager.
  [[nodiscard]] bool has_loopback() const override { return !is_iwarp(); }
  [[nodiscard]] bool takes_dmabuf() const override;

  // The inline size to ask for: what the settings say, less once the NIC has refused that.
  std::atomic<uint32_t> inline_request;

 private:
  friend Nics;

  std::optional<Pin> pin(void* start, size_t length, unsigned access) override;
  void unpin(const Pin& pin) override { ibv_dereg_mr(static_cast<ibv_mr*>(pin.handle)); }
  MemoryRegion pin_at(void* start, size_t length, uint64_t address, unsigned access);
  MemoryRegion pin_host(const Piece& piece, uint64_t address, unsigned access);
  MemoryRegion pin_gpu(const Piece& piece, uint64_t address, unsigned access);
  [[nodiscard]] uint64_t unique_address(Piece piece) const;
  void count_pin_failure();
  [[nodiscard]] uint64_t key_of(uint32_t rkey) const { return uint64_t{number} << kNicShift | rkey; }

  ibv_device_attr limits_{};
  ProtectionDomain domain_;
  Nics& all_;
  CacheCounts cache_counts_;
  RegistrationCache cache_;
  MemoryRegion flush_region_;
  Reactor::Watch async_watch_;
};

// The NICs that a domain has opened. Any thread may call it.
class Nics {
 public:
  Nics(const Settings& settings, Reactor& reactor) : settings_(settings), reactor_(reactor) {}

  VerbsNic& open(ibv_device* device);
  // As for DomainNics.
  std::vector<Nic*> usable();
  void forget_usable();
  // Of one NIC, or else of all.
  [[nodiscard]] CacheCounts cache_counts(std::optional<std::string_view> name = std::nullopt) const;

 private:
  friend VerbsNic;

  void evict_idle();

  const Settings& settings_;
  Reactor& reactor_;
  mutable std::recursive_mutex mutex_;  // one for all the caches, since they draw on one lock limit
  std::vector<std::unique_ptr<VerbsNic>> opened_;
  std::optional<std::vector<Nic*>> usable_;
};

}  // namespace xfer::verbs
