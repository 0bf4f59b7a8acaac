// Stands in for a NIC on TCP: it gives keys to ranges of memory, which connections then send from and receive into.
// It pins nothing. So the protocols move large payloads as they do by RDMA, with no copy of their own.
#pragma once

#include <random>
#include <shared_mutex>
#include <unordered_map>

#include "base/random.hpp"
#include "link/tcp/wire.hpp"
#include "memory/mr.hpp"

namespace xfer::tcp {

class SoftNic;

// A range that has a key. Another thread may withdraw it at any time.
class Exposure final : public Registration::Source {
 public:
  Exposure(SoftNic& nic, uint64_t key, Piece piece, unsigned access)
      : nic_(nic), key_(key), piece_(piece), access_(access) {}

  // The memory may be touched while the result owns its lock, which it does not once the key has been withdrawn.
  std::shared_lock<std::shared_mutex> hold() {
    std::shared_lock lock(mutex_);
    if (!stands_) lock.unlock();
    return lock;
  }

 private:
  friend SoftNic;

  void release() override;

  SoftNic& nic_;
  const uint64_t key_;
  const Piece piece_;
  const unsigned access_;
  std::shared_mutex mutex_;
  bool stands_ = true;
};

// Payload where it lies: in a transfer's own buffer, or within an Exposure.
struct Payload {
  // Calls `touch`, and returns true, unless the memory has been withdrawn.
  template <typename Touch>
  bool use(Touch touch) const {
    const auto held = exposure ? exposure->hold() : std::shared_lock<std::shared_mutex>();
    if (exposure && !held) return false;
    touch();
    return true;
  }

  void advance(size_t bytes) {
    piece.start += bytes;
    piece.length -= bytes;
  }

  Piece piece{};
  std::shared_ptr<Exposure> exposure{};
};

// One for each domain.
class SoftNic final : public Nic {
 public:
  SoftNic() : Nic(kSoftNic) { holds_pages = false; }

  std::optional<RemoteMr> pin(Piece piece, unsigned access, bool unique) override;
  std::optional<RemoteMr> pin_cached(Piece piece, Piece /*whole*/, unsigned access) override {
    return pin(piece, access, true);
  }

  // Empty unless the key stands, and covers the span with that access.
  std::optional<Payload> find(const Span& span, Access access);

 private:
  friend Exposure;

  std::mutex mutex_;
  std::unordered_map<uint64_t, std::shared_ptr<Exposure>> exposures_;
  std::mt19937_64 random_{random_number()};
};

}  // namespace xfer::tcp
