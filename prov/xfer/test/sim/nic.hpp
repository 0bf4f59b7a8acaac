// A simulated NIC: what is pinned on it, and what a peer's transfer may reach.
#pragma once

#include <map>

#include "link/link.hpp"

namespace xfer::sim {

class Network;

bool overlap(Bytes one, Bytes other);

// Like a real one, it uses a region's key again as soon as it is free. It insists that memory with a desc is pinned
// within fi_mr_reg, and never for a transfer.
class SimNic final : public Nic {
 public:
  // What memory is pinned for.
  enum class Use : uint8_t { kRegion, kDesc, kTransfer };

  static constexpr uint64_t kFirstRegionKey = uint64_t{1} << 40;  // above all other keys

  static bool is_region(uint64_t key) { return (key & kFirstRegionKey) != 0; }

  SimNic(Network& network, unsigned numbered) : Nic(numbered), network_(network) {}

  std::optional<RemoteMr> pin(Piece piece, unsigned access, bool unique) override;
  std::optional<RemoteMr> pin_cached(Piece piece, Piece whole, unsigned access) override;

  // The remote memory of the transfer, or null if it is rejected.
  [[nodiscard]] std::byte* translate(const Transfer& transfer) const;
  [[nodiscard]] size_t count(Use use) const { return pinned(use).size(); }
  // Whether some of the memory is pinned for that.
  [[nodiscard]] bool holds(Use use, Bytes memory) const;

 private:
  struct Pinned;
  using Pins = std::map<uint64_t, Pinned>;  // by key

  struct Pinned final : Registration::Source {
    void release() override { among->erase(uint64_t{key}); }

    Pins* among = nullptr;
    uint64_t key = 0;
    uint64_t address = 0;
    std::span<std::byte> memory;
    unsigned access = 0;
  };

  [[nodiscard]] const Pins& pinned(Use use) const { return pins_[static_cast<size_t>(use)]; }
  RemoteMr add(Use use, Piece piece, unsigned access);

  Network& network_;
  std::array<Pins, 3> pins_;  // by use
  uint64_t next_address_ = 4096;
  uint64_t last_key_ = 0;
};

}  // namespace xfer::sim
