#include "sim/nic.hpp"

#include "sim/network.hpp"

namespace xfer::sim {

bool overlap(Bytes one, Bytes other) {
  const auto first = [](Bytes bytes) { return reinterpret_cast<uintptr_t>(bytes.data()); };
  return first(one) < first(other) + other.size() && first(other) < first(one) + one.size();
}

RemoteMr SimNic::add(Use use, Piece piece, unsigned access) {
  SIM_CHECK(piece.length != 0);
  const bool unique = use == Use::kRegion;
  Pins& pins = pins_[static_cast<size_t>(use)];
  uint64_t key = uint64_t{number} << kNicShift | (unique ? kFirstRegionKey : ++last_key_);
  while (pins.contains(key)) ++key;
  Pinned& added = pins[key];
  added.among = &pins;
  added.key = key;
  added.address =
      unique ? std::exchange(next_address_, next_address_ + piece.length) : reinterpret_cast<uintptr_t>(piece.start);
  added.memory = {piece.start, piece.length};
  added.access = access;
  return {added.address, key, piece.length, Registration(added, {})};
}

std::optional<RemoteMr> SimNic::pin(Piece piece, unsigned access, bool unique) {
  if (!unique) {
    const bool fi_mr_reg_is_pinning = network_.pins_due != 0;
    SIM_CHECK(fi_mr_reg_is_pinning);
    --network_.pins_due;
  }
  const Weather& weather = network_.weather;
  if (piece.length > weather.largest_pin || network_.dice.chance(weather.refused_pins)) return std::nullopt;
  return add(unique ? Use::kRegion : Use::kDesc, piece, access);
}

std::optional<RemoteMr> SimNic::pin_cached(Piece piece, Piece /*whole*/, unsigned access) {
  SIM_CHECK(!holds(Use::kDesc, {piece.start, piece.length}));
  if ((access & kRemoteRead) != 0 && network_.dice.chance(network_.weather.refused_exposures)) return std::nullopt;
  return add(Use::kTransfer, piece, access);
}

std::byte* SimNic::translate(const Transfer& transfer) const {
  const Use use = is_region(transfer.key)                     ? Use::kRegion
                  : pinned(Use::kDesc).contains(transfer.key) ? Use::kDesc
                                                              : Use::kTransfer;
  const auto found = pinned(use).find(transfer.key);
  if (found == pinned(use).end() || transfer.address < found->second.address) return nullptr;
  // Only a stale address excuses a rejection.
  const Pinned& target = found->second;
  const uint64_t offset = transfer.address - target.address;
  SIM_CHECK(offset <= target.memory.size() && transfer.local.length <= target.memory.size() - offset);
  SIM_CHECK((target.access & (transfer.write ? kRemoteWrite : kRemoteRead)) != 0);
  return &target.memory[offset];
}

bool SimNic::holds(Use use, Bytes memory) const {
  return std::ranges::any_of(pinned(use), [&](const auto& entry) { return overlap(entry.second.memory, memory); });
}

}  // namespace xfer::sim
