#include "engine/region_table.hpp"

namespace xfer {
namespace {

// A piece that is refused is tried again at half the size, down to the smallest.
constexpr size_t kLargestPiece = size_t{1} << 30;
constexpr size_t kSmallestPiece = size_t{16} << 20;

// All or nothing, so that a region which does not fit leaves the lockable memory to others.
Region::Pinned pin(const Region& region, Card& card) {
  const size_t length = region.buffer.length();
  const size_t smallest = std::max(kSmallestPiece, length / (wire::kMostPieces - kIovLimit) + 1);
  Region::Pinned result{&card, {}, {}};
  size_t size = std::max(kLargestPiece, smallest);
  for (size_t offset = 0; offset != length;) {
    const auto piece = region.buffer.piece_at(offset, size);
    if (auto exposure = card.expose_region(piece.data(), piece.size(), region.access)) {
      result.extents.push_back({exposure->address, exposure->key, piece.size()});
      result.registrations.push_back(std::move(exposure->registration));
      offset += piece.size();
    } else if (piece.size() > smallest) {
      size = std::max(piece.size() / 2, smallest);
    } else {
      XFER_FALLBACK(FI_LOG_MR, "a region of %zu bytes cannot be pinned, so this host's CPU serves it; see ulimit -l",
                    length);
      return {&card, {}, {}};
    }
  }
  return result;
}

}  // namespace

const std::vector<wire::Extent>& Region::extents_on(Card& card) {
  for (const Pinned& candidate : pinned) {
    if (candidate.card == &card) return candidate.extents;
  }
  return pinned.emplace_back(pin(*this, card)).extents;
}

std::vector<wire::RegionInfo> RegionTable::nearest(uint64_t key, size_t most) const {
  auto first = by_key_.lower_bound(key);
  auto last = first;
  for (size_t count = std::min(most, size()); count != 0; --count) {
    const bool down =
        last == by_key_.end() || (first != by_key_.begin() && key - std::prev(first)->first < last->first - key);
    down ? --first : ++last;
  }
  std::vector<wire::RegionInfo> result;
  for (; first != last; ++first) result.push_back(first->second->info());
  return result;
}

}  // namespace xfer
