// A send, read, write or atomic that has not completed.
#pragma once

#include "base/list.hpp"
#include "memory/buffer.hpp"
#include "proto/completion.hpp"
#include "proto/gpu_paths.hpp"

namespace xfer {

// When an operation may complete.
enum class Level : uint8_t { kInject, kTransmit, kDelivery, kMatch };

// What the application asked for. It says nothing about how: that is decided when the frames are posted.
struct TxAttr {
  // For the last frame of the operation.
  [[nodiscard]] uint8_t ack_flag() const { return level == Level::kDelivery ? wire::kAckWanted : 0; }
  [[nodiscard]] Completion completion(uint64_t action) const {
    return {{context, action, 0, nullptr, 0, 0}, FI_ADDR_NOTAVAIL};
  }

  void* context = nullptr;
  uint64_t tag = 0;
  uint64_t data = 0;
  uint8_t flags = 0;  // wire::kTagged, wire::kHasData
  Level level = Level::kInject;
  bool report = false;  // a success gets a CQ entry
  bool inject = false;  // the buffer is the caller's again on return
  bool fence = false;   // it waits for all that was posted to the peer before it
  bool more = false;    // another call follows at once
};

// What an operation waits for, in the order in which a session's end fails them.
enum class Stage : uint8_t {
  kIssued,     // the peer or its NIC to perform a read, write or atomic
  kReceipt,    // the peer's side to have its last frame
  kAck,        // the peer's CPU to have handled that
  kOffered,    // the peer to match and pull it
  kAnswering,  // room to send what the peer has asked for
  kLookingUp,  // the peer to look up a key, its own or that of an operation which it must follow
  kDoomed,     // the end of its session
  kBacklog,    // its turn to be posted
};

// The part that the protocols have in common. Each derives its own record from it.
class Operation : public ListNode<> {
 public:
  // `flags` are those of its completion.
  Operation(const TxAttr& asked, uint64_t flags, const CompletionSink& sink)
      : attr(asked), action(flags), sink_(sink) {}

  // Returns it to its pool.
  virtual void destroy() = 0;
  // For messages: its size, and its tag or key.
  [[nodiscard]] virtual std::string describe() const = 0;

  // Takes the payload, and copies it if the caller is to have its buffer back.
  void take_buffer(const Buffer& payload) {
    if (!attr.inject) {
      buffer = payload;
      return;
    }
    payload.read(0, copy.allocate(payload.length()), payload.length());
    buffer.assign({copy.data(), payload.length()});
  }

  [[gnu::always_inline]] void take_buffer(const Piece& payload) {
    buffer.assign(payload);
    if (!attr.inject) return;
    buffer.assign({copy.allocate(payload.length), payload.length});
    copy_payload(copy.data(), payload.start, payload.length);
  }

  [[nodiscard]] bool is_older_than(const Operation& other) const { return serial_ < other.serial_; }

  TxAttr attr;
  const uint64_t action;
  bool has_begun = false;  // some of it has left, so it cannot be cancelled
  bool is_lent = false;    // the peer may write to its buffer, and closing the connection would not stop that
  size_t offset = 0;       // of the next byte to send
  Buffer buffer;
  Copy copy;
  GpuWork::Pointer gpu;

 protected:
  ~Operation() = default;

 private:
  friend class Outbox;

  const CompletionSink& sink_;
  Stage stage_ = Stage::kBacklog;
  bool reported_ = false;  // as complete, although its copy is still needed
  uint64_t serial_ = 0;    // its place in the order of posting
  uint64_t last_frame_ = 0;
};

}  // namespace xfer
