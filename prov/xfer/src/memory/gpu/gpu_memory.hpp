// What the endpoints of a domain with FI_HMEM share.
#pragma once

#include "memory/gpu/gpu_mr.hpp"
#include "memory/gpu/imports.hpp"
#include "memory/gpu/staging.hpp"

namespace xfer {

// An atomic on GPU memory is a copy out, a change and a copy back, so they take turns. Any thread may call it.
class Turns {
 public:
  // A place in the line, until it is destroyed.
  class Turn {
   public:
    explicit Turn(Turns& turns) : turns_(turns) {
      const std::lock_guard lock(turns_.mutex_);
      turns_.line_.push_back(this);
    }
    Turn(const Turn&) = delete;
    Turn& operator=(const Turn&) = delete;
    ~Turn() {
      const std::lock_guard lock(turns_.mutex_);
      std::erase(turns_.line_, this);
    }

    [[nodiscard]] bool has_come() const {
      const std::lock_guard lock(turns_.mutex_);
      return turns_.line_.front() == this;
    }

   private:
    Turns& turns_;
  };

 private:
  std::mutex mutex_;
  std::vector<const Turn*> line_;
};

struct GpuMemory {
  GpuMemory(GpuDriver& loaded, std::function<std::vector<Nic*>()> usable) : driver(loaded), nics(std::move(usable)) {}
  GpuMemory(const GpuMemory&) = delete;
  GpuMemory& operator=(const GpuMemory&) = delete;
  ~GpuMemory() { errands.stop(); }

  GpuDriver& driver;
  const std::function<std::vector<Nic*>()> nics;
  Errands errands{[this] { return std::max({imports.close_idle(), staging.shrink(), mrs.forget_freed()}); }};
  GpuMrs mrs{driver, errands};
  Staging staging{errands};
  Imports imports{errands};
  Turns turns;
};

// What the application allows an endpoint.
struct GpuOptions {
  enum class PeerToPeer : uint8_t { kEnabled, kRequired, kPreferred, kDisabled };  // as FI_HMEM_P2P_*

  // Whether a NIC makes the copies between staging memory and the GPU, in place of the driver.
  [[nodiscard]] bool copies_by_nic() const { return !may_call_driver || peer_to_peer == PeerToPeer::kRequired; }
  [[nodiscard]] bool only_stages() const { return peer_to_peer == PeerToPeer::kDisabled; }
  [[nodiscard]] bool uses_handles() const { return may_call_driver && !only_stages(); }

  bool operator==(const GpuOptions&) const = default;

  bool may_call_driver = true;
  PeerToPeer peer_to_peer = PeerToPeer::kEnabled;
};

}  // namespace xfer
