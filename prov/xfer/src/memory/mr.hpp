// Memory that the application has registered, and the NICs that it is pinned on.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <vector>

#include "memory/buffer.hpp"
#include "memory/gpu/gpu.hpp"
#include "memory/registration.hpp"

namespace xfer {

// An rkey works on one NIC of its owner's. On the wire a key has that NIC's number as its top byte.
using NicSet = uint64_t;  // a bit for each number
inline constexpr unsigned kMostNics = 64;
inline constexpr unsigned kSoftNic = kMostNics - 1;  // the number of the one that a link makes up, for its own keys
inline constexpr unsigned kNicShift = 56;
constexpr NicSet nic_set(unsigned number) { return NicSet{1} << number % kMostNics; }
constexpr NicSet nic_of(uint64_t key) { return nic_set(static_cast<unsigned>(key >> kNicShift)); }

// A range that a peer can reach by an address and a key, for as long as this lives.
struct RemoteMr {
  uint64_t address = 0;
  uint64_t key = 0;
  size_t length = 0;
  Registration registration{};
};

// A device that reads and writes memory without the CPU. Any thread may call it. A result is empty if the memory
// cannot be pinned.
class Nic {
 public:
  explicit Nic(unsigned numbered) : number(numbered) {}

  // Pins until the result goes, with exactly `access`. Without `unique` the range keeps its own address. With it, no
  // later registration answers to the same address and key, even if the NIC uses the key again.
  virtual std::optional<RemoteMr> pin(Piece piece, unsigned access, bool unique) = 0;
  // From the registration cache. A miss pins `whole`, which holds the piece, for the transfers that are to follow.
  // The result may be shorter than the piece.
  virtual std::optional<RemoteMr> pin_cached(Piece piece, Piece whole, unsigned access) = 0;

  // The pinned range of the piece's Mr in which it starts, if any. The piece is shortened to end there too.
  const RemoteMr* range_of(Piece& piece, unsigned access);
  // The start of a payload, for one transfer: from its Mr if it has one, and else from the cache. It may be shorter.
  std::optional<RemoteMr> registration_of(Piece piece, Piece whole, unsigned access);

  // Copies between staging memory and a GPU by this NIC, with no call of the GPU's driver. Throws an Error.
  virtual std::unique_ptr<Stream> open_loopback() { throw Error(FI_EOPNOTSUPP, "this link has no NIC"); }
  // Whether that can work, and whether its driver takes a dmabuf.
  [[nodiscard]] virtual bool has_loopback() const { return false; }
  [[nodiscard]] virtual bool takes_dmabuf() const { return false; }

  const unsigned number;
  PciPlace place;
  bool holds_pages = true;  // so that a transfer cannot fault on memory that has been unmapped

 protected:
  ~Nic() = default;
};

// The most ranges into which a buffer is cut for one NIC.
inline constexpr size_t kMostPinnedRanges = 256;

// The whole buffer, in order, or else nothing, so that one which does not fit leaves the lockable memory to others.
// `unique` is as for Nic::pin. It gives up between two ranges once `abandoned` is set.
std::vector<RemoteMr> pin_whole(const Buffer& buffer, Nic& nic, unsigned access, bool unique,
                                const std::atomic<bool>& abandoned = false);

// Workers use it at the same time. It is opened and closed only while they are all locked.
class Mr : Registration::Source {
 public:
  // The whole Mr on one NIC, in order. Empty if it could not be pinned.
  struct Pinned {
    const Nic* nic;
    unsigned access;
    std::vector<RemoteMr> ranges;
    std::unique_ptr<Pinned> older;
  };

  explicit Mr(uintptr_t desc, Gpu* on = nullptr) : gpu(on), desc_(desc) {}
  virtual ~Mr() = default;

  void open(const Buffer& buffer) { buffer_ = buffer; }
  // Returns the pins, for the caller to drop once it holds no lock.
  std::unique_ptr<Pinned> close();

  [[nodiscard]] void* desc() const { return pointer_at(desc_); }
  [[nodiscard]] const Buffer& buffer() const { return buffer_; }
  // Within its first piece.
  [[nodiscard]] bool holds(const Piece& piece) const {
    const Piece& own = buffer_.front();
    return piece.address() - own.address() < own.length &&
           piece.length <= own.length - (piece.address() - own.address());
  }

  [[nodiscard]] bool is_pinned() const {
    const Pinned* pinned = newest_.load(std::memory_order_acquire);
    while (pinned != nullptr && pinned->ranges.empty()) pinned = pinned->older.get();
    return pinned != nullptr;
  }
  // Pins at the first call for each NIC and access, and takes no lock after that.
  const Pinned& pinned_on(Nic& nic, unsigned access);
  // For a transfer, which only borrows it.
  Registration lend(const RemoteMr& range) { return {*this, {nullptr, range.registration.local_key(), 0}}; }

  // Null for host memory. An Mr is reused only for the same GPU, so this holds even for one that has been closed.
  Gpu* const gpu;

 private:
  friend class Nic;

  void release() override {}
  [[nodiscard]] const Pinned* find_pinned(const Nic& nic, unsigned access) const {
    const Pinned* pinned = newest_.load(std::memory_order_acquire);
    while (pinned != nullptr && (pinned->nic != &nic || (access & ~pinned->access) != 0)) pinned = pinned->older.get();
    return pinned;
  }
  // Null unless it is worth pinning, that is quick, and the piece starts within it.
  const Pinned* pin_for(Nic& nic, const Piece& piece, unsigned access);

  const uintptr_t desc_;
  Buffer buffer_{Piece{}};
  std::atomic<const Pinned*> newest_{nullptr};
  std::unique_ptr<Pinned> owned_;
  std::mutex pinning_;
};

[[gnu::always_inline]] inline bool is_on_gpu(const Piece& piece) {
  return piece.mr != nullptr && piece.mr->gpu != nullptr;
}
// Whether any of it is.
[[gnu::always_inline]] inline bool is_on_gpu(const Buffer& buffer) {
  if (buffer.pieces().size() == 1) [[likely]]
    return is_on_gpu(buffer.front());
  return std::ranges::any_of(buffer.pieces(), [](const Piece& piece) { return is_on_gpu(piece); });
}

// One pin serves every local use of GPU memory, since programs that name only remote rights use it locally too.
inline constexpr unsigned kLocalGpuAccess = kLocalWrite | kRemoteRead;

inline const RemoteMr* Nic::range_of(Piece& piece, unsigned access) {
  // A peer may write to no more than the piece, so that right never comes from a whole Mr.
  if (piece.mr == nullptr || (access & kRemoteWrite) != 0) return nullptr;
  const Mr::Pinned* pinned = piece.mr->find_pinned(*this, access);
  if (pinned == nullptr && (pinned = piece.mr->pin_for(*this, piece, access)) == nullptr) return nullptr;
  for (const RemoteMr& range : pinned->ranges) {
    const uint64_t offset = reinterpret_cast<uintptr_t>(piece.start) - range.address;
    if (offset >= range.length) continue;
    piece.length = std::min(piece.length, range.length - offset);
    return &range;
  }
  return nullptr;
}

// A domain's Mrs of host memory. A desc is an index here, and an Mr is reused but never freed. So a desc that is stale
// or made up leads to no Mr, or to one that does not hold the payload, and the transfer goes on as if it had none.
class MrTable {
 public:
  Mr& open(const Buffer& buffer);
  // As for an Mr.
  std::unique_ptr<Mr::Pinned> close(Mr& mr);

  [[nodiscard]] bool empty() const { return by_desc_.size() == free_.size(); }

  [[nodiscard]] Mr* at(const void* desc) const {
    const uintptr_t index = reinterpret_cast<uintptr_t>(desc) - 1;
    return desc != nullptr && index < by_desc_.size() ? by_desc_[index].get() : nullptr;
  }

 private:
  std::vector<std::unique_ptr<Mr>> by_desc_;
  std::vector<Mr*> free_;
};

}  // namespace xfer
