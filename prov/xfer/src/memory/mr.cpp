#include "memory/mr.hpp"

#include "base/log.hpp"

namespace xfer {
namespace {

// A range that is refused is tried again at half the size, down to the smallest.
constexpr size_t kLargestRange = size_t{1} << 30;
constexpr size_t kSmallestRange = size_t{16} << 20;

}  // namespace

std::vector<RemoteMr> pin_whole(const Buffer& buffer, Nic& nic, unsigned access, bool unique,
                                const std::atomic<bool>& abandoned) {
  const size_t smallest = std::max(kSmallestRange, buffer.length() / (kMostPinnedRanges - kIovLimit) + 1);
  std::vector<RemoteMr> ranges;
  for (size_t offset = 0, size = std::max(kLargestRange, smallest); offset != buffer.length();) {
    if (abandoned.load()) return {};
    const Piece piece = buffer.piece_at(offset, size);
    if (auto range = nic.pin(piece, access, unique)) {
      ranges.push_back(std::move(*range));
      offset += piece.length;
    } else if (piece.length > smallest) {
      size = std::max(piece.length / 2, smallest);
    } else if (is_on_gpu(piece)) {
      XFER_FALLBACK(FI_LOG_MR, "a NIC cannot pin GPU memory, so that is staged through host memory; see xfer-info");
      return {};
    } else {
      XFER_FALLBACK(FI_LOG_MR, "a region of %zu bytes cannot be pinned, so this host's CPU serves it; see ulimit -l",
                    buffer.length());
      return {};
    }
  }
  return ranges;
}

std::optional<RemoteMr> Nic::registration_of(Piece piece, Piece whole, unsigned access) {
  const RemoteMr* range = range_of(piece, access);
  if (range == nullptr) return is_on_gpu(piece) ? std::nullopt : pin_cached(piece, whole, access);
  return RemoteMr{reinterpret_cast<uintptr_t>(piece.start), range->key, piece.length, piece.mr->lend(*range)};
}

const Mr::Pinned& Mr::pinned_on(Nic& nic, unsigned access) {
  if (const Pinned* pinned = find_pinned(nic, access)) return *pinned;
  const std::lock_guard lock(pinning_);
  if (const Pinned* pinned = find_pinned(nic, access)) return *pinned;
  auto fresh = std::make_unique<Pinned>(Pinned{&nic, access, pin_whole(buffer_, nic, access, false), {}});
  fresh->older = std::move(owned_);
  owned_ = std::move(fresh);
  newest_.store(owned_.get(), std::memory_order_release);
  return *owned_;
}

const Mr::Pinned* Mr::pin_for(Nic& nic, const Piece& piece, unsigned access) {
  // A GPU's pages are large, and so quick to pin.
  if (gpu != nullptr) return nic.holds_pages && holds(piece) ? &pinned_on(nic, kLocalGpuAccess) : nullptr;
  const auto has_start = [&](const Piece& own) { return piece.address() - own.address() < own.length; };
  if (buffer_.length() <= kLargestBounce || buffer_.length() > kLargestQuickPin ||
      std::ranges::none_of(buffer_.pieces(), has_start))
    return nullptr;
  return &pinned_on(nic, access);
}

std::unique_ptr<Mr::Pinned> Mr::close() {
  buffer_.assign({});
  newest_ = nullptr;
  return std::move(owned_);
}

Mr& MrTable::open(const Buffer& buffer) {
  if (free_.empty()) {
    free_.reserve(by_desc_.capacity() + 1);  // so that close() cannot fail
    free_.push_back(by_desc_.emplace_back(std::make_unique<Mr>(by_desc_.size() + 1)).get());
  }
  Mr& mr = *free_.back();
  free_.pop_back();
  mr.open(buffer);
  return mr;
}

std::unique_ptr<Mr::Pinned> MrTable::close(Mr& mr) {
  free_.push_back(&mr);
  return mr.close();
}

}  // namespace xfer
