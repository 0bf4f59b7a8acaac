#include "memory/mr.hpp"

#include "base/log.hpp"

namespace xfer {
namespace {

// A range that is refused is tried again at half the size, down to the smallest.
constexpr size_t kLargestRange = size_t{1} << 30;
constexpr size_t kSmallestRange = size_t{16} << 20;

// All or nothing, so that a region which does not fit leaves the lockable memory to others.
std::vector<RemoteMr> pin_whole(const Buffer& buffer, Nic& nic, unsigned access, bool unique) {
  const size_t smallest = std::max(kSmallestRange, buffer.length() / (Mr::kMostRanges - kIovLimit) + 1);
  std::vector<RemoteMr> ranges;
  for (size_t offset = 0, size = std::max(kLargestRange, smallest); offset != buffer.length();) {
    const Piece piece = buffer.piece_at(offset, size);
    if (auto range = nic.pin(piece, access, unique)) {
      ranges.push_back(std::move(*range));
      offset += piece.length;
    } else if (piece.length > smallest) {
      size = std::max(piece.length / 2, smallest);
    } else {
      XFER_FALLBACK(FI_LOG_MR, "a region of %zu bytes cannot be pinned, so this host's CPU serves it; see ulimit -l",
                    buffer.length());
      return {};
    }
  }
  return ranges;
}

}  // namespace

std::optional<RemoteMr> Nic::registration_of(Piece piece, Piece whole, unsigned access) {
  // A peer may write to no more than the piece, so that right never comes from a whole Mr.
  if (piece.mr != nullptr && (access & kRemoteWrite) == 0) {
    if (auto range = piece.mr->find(*this, piece, access)) return range;
  }
  return pin_cached(piece, whole, access);
}

const Mr::Pinned* Mr::find_pinned(const Nic& nic, unsigned access, bool unique) const {
  const Pinned* pinned = newest_.load(std::memory_order_acquire);
  while (pinned != nullptr && (pinned->nic != &nic || pinned->unique != unique || (access & ~pinned->access) != 0))
    pinned = pinned->older.get();
  return pinned;
}

const Mr::Pinned& Mr::pinned_on(Nic& nic, unsigned access, bool unique) {
  if (const Pinned* pinned = find_pinned(nic, access, unique)) return *pinned;
  const std::lock_guard lock(pinning_);
  if (const Pinned* pinned = find_pinned(nic, access, unique)) return *pinned;
  auto fresh = std::make_unique<Pinned>(Pinned{&nic, access, unique, pin_whole(buffer_, nic, access, unique), {}});
  fresh->older = std::move(owned_);
  owned_ = std::move(fresh);
  newest_.store(owned_.get(), std::memory_order_release);
  return *owned_;
}

std::optional<RemoteMr> Mr::find(Nic& nic, Piece piece, unsigned access) {
  const auto address = reinterpret_cast<uintptr_t>(piece.start);
  const auto holds = [&](const Piece& own) { return address - reinterpret_cast<uintptr_t>(own.start) < own.length; };
  if (std::ranges::none_of(buffer_.pieces(), holds)) return std::nullopt;
  for (const RemoteMr& range : pinned_on(nic, access, false).ranges) {
    if (const uint64_t offset = address - range.address; offset < range.length) {
      return RemoteMr{address, range.key, std::min(piece.length, range.length - offset),
                      Registration(*this, {nullptr, range.registration.local_key(), 0})};
    }
  }
  return std::nullopt;
}

Mr& MrTable::open(const Buffer& buffer) {
  if (free_.empty()) {
    free_.reserve(by_desc_.capacity() + 1);  // so that close() cannot fail
    free_.push_back(by_desc_.emplace_back(std::make_unique<Mr>(by_desc_.size() + 1)).get());
  }
  Mr& mr = *free_.back();
  free_.pop_back();
  mr.buffer_ = buffer;
  return mr;
}

std::unique_ptr<Mr::Pinned> MrTable::close(Mr& mr) {
  free_.push_back(&mr);
  mr.buffer_.assign({});
  mr.newest_ = nullptr;
  return std::move(mr.owned_);
}

}  // namespace xfer
