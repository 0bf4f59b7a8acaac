// Sending messages to one peer.
//
// An eager message carries its payload, in one frame or several. Any other is offered, with an extent that the receiver
// may read directly once it has matched it; offer.cpp has that side of the rendezvous.
#pragma once

#include "base/id_table.hpp"
#include "base/pool.hpp"
#include "proto/outbox.hpp"
#include "proto/tagged/budget.hpp"

namespace xfer::tagged {

class Sender;
class SendPool;

inline uint64_t send_flags(const TxAttr& attr) {
  return FI_SEND | ((attr.flags & wire::kTagged) != 0 ? FI_TAGGED : FI_MSG);
}

class Send final : public Operation {
 public:
  Send(SendPool& pool, const TxAttr& asked);

  void destroy() override;
  [[nodiscard]] std::string describe() const override;

 private:
  friend Sender;

  // From the offer on.
  struct Offer {
    const Sender* sender;
    uint64_t id;
    wire::Request request{};          // the one being answered
    Piece piece{};                    // that is exposed
    std::vector<RemoteMr> exposed{};  // the same bytes on each NIC, the connection's own first
  };

  SendPool& pool_;
  std::optional<Offer> offer_;
};

// What the senders of an endpoint share.
class SendPool {
 public:
  void bind(const CompletionSink& sink) { sink_ = sink; }

  // As for a Pool.
  bool shrink() {
    offers_.shrink();
    return sends_.shrink();
  }

 private:
  friend Send;
  friend Sender;

  CompletionSink sink_;
  Pool<Send> sends_;
  IdTable<Send> offers_;
};

class Sender {
 public:
  Sender(SendPool& pool, Session& session, Outbox& outbox, GpuPaths& gpu)
      : pool_(pool), session_(session), outbox_(outbox), gpu_(gpu) {}

  // Sends a contiguous message of host memory at once, in one frame, on the clear connection of `session`, which is
  // this sender's. False if it has done nothing. With `Leaf` the connection must be lossless, and what needs a call is
  // declined.
  template <bool Leaf, typename LinkConnection>
  [[gnu::always_inline]] bool try_send(Session& session, LinkConnection& connection, const TxAttr& attr,
                                       const void* payload, size_t length) {
    if (length > kShortPayload && (Leaf || length > single_frame_limit_ || length > allowance_)) return false;
    const bool waits = attr.level > (Leaf || connection.lossless ? Level::kTransmit : Level::kInject);
    if (attr.fence || (waits && (Leaf || attr.level == Level::kMatch || !pool_.sends_.has_spare()))) return false;
    std::byte* frame = connection.try_reserve(wire::head_size(attr.flags) + length);
    if (frame == nullptr || (Leaf && !pool_.sink_.is_quiet(attr.report))) [[unlikely]]
      return false;
    // Reporting before sending is safe, since the queue is read under the lock that we hold.
    if (!waits) pool_.sink_.succeed(attr.report, attr.completion(send_flags(attr)));
    send_eager(session, connection, frame, attr, length, length,
               [&](std::byte* to) { copy_payload(to, payload, length); });
    if (waits) await_level({attr.context, attr.tag, 0, attr.flags, attr.level, attr.report, attr.inject}, length);
    return true;
  }

  // Accepts any message. An inject is copied before this returns.
  void send(const TxAttr& attr, const Buffer& payload);
  // Posts the send at the front of the backlog, in whichever tier suits it now. False if some of it must wait.
  bool post(Send& send);
  // Sends what receivers have asked for, as far as the connection has room.
  void answer_requests();
  [[nodiscard]] bool is_paused() const { return paused_; }
  [[nodiscard]] uint64_t allowance() const { return allowance_; }
  [[nodiscard]] bool awaits_grant() const { return awaits_grant_; }

  // Sets the allowance and clears the flow control: when a session first opens, and with 0 at its end.
  void restart(uint64_t allowance);
  // The endpoint is closing, so offered injects are handed over whatever the peer's budget.
  void hand_over_injects();

  void on_grant(wire::Grant grant);
  void on_recall() { session_.send(wire::kReturn, bytes_of(std::exchange(allowance_, 0))); }
  // Nobody could recall the allowance while the session rests.
  void on_leaving() {
    if (allowance_ != 0 && outbox_.at(Stage::kBacklog).empty()) on_recall();
  }
  void on_pause(bool paused);
  void on_request(const wire::Request& request);
  void on_want_keys(const wire::WantKeys& want);
  void on_done(uint64_t offer);

 private:
  static std::byte* write_head(std::byte* body, const TxAttr& attr) {
    if ((attr.flags & wire::kTagged) != 0) body = store(body, attr.tag);
    return (attr.flags & wire::kHasData) != 0 ? store(body, attr.data) : body;
  }

  // The one eager send: the first frame of a message of `length` bytes, with the `part` of them that `copy` writes.
  // `frame` has been reserved.
  template <typename LinkConnection, typename CopyPart>
  [[gnu::always_inline]] void send_eager(Session& session, LinkConnection& connection, std::byte* frame,
                                         const TxAttr& attr, size_t length, size_t part, CopyPart copy) {
    if ((attr.flags & wire::kClosing) == 0) allowance_ -= budget_cost(length);
    fi_xfer_peer_counts& counts = session.peer().counts;
    ++counts.eager_sends;  // counted first, so that nothing is left to do once a ring has the frame
    counts.bytes_sent += length;
    ++connection.sends;

    const bool whole = part == length;
    std::byte* payload = write_head(frame + sizeof(FrameHeader), attr);
    copy(whole ? payload : store(payload, uint64_t{length}));
    const auto header = HeaderWord::of(first_frame_size(attr, length, part), whole ? wire::kEager : wire::kEagerFirst,
                                       attr.flags | (whole ? attr.ack_flag() : 0));
    if (session.commit(connection, frame, header, whole && attr.level == Level::kTransmit)) {
      --counts.eager_sends;
      ++counts.inline_sends;
    }
  }

  static size_t first_frame_size(const TxAttr& attr, size_t length, size_t part) {
    return wire::head_size(attr.flags) + (part == length ? 0 : sizeof(uint64_t)) + part;
  }

  void await_level(TxAttr attr, size_t length);
  bool post_eager(Send& send);
  bool post_eager_from_gpu(Send& send);

  bool post_offer(Send& send);
  Send& offered(uint64_t id) const;
  static Piece next_piece(const Send& send);
  wire::Extent expose(Send& send, const Piece& piece) const;
  [[nodiscard]] std::vector<uint64_t> further_keys(Send& send) const;
  bool answer(Send& send);
  void send_window(Send& send, const wire::Extent& extent);
  void withdraw(Send& send);

  SendPool& pool_;
  Session& session_;
  Outbox& outbox_;
  GpuPaths& gpu_;
  const size_t single_frame_limit_ = std::min<size_t>(session_.context().settings().eager_limit, kMaxFramePayload);
  uint64_t allowance_ = 0;  // eager payload that we may send
  bool awaits_grant_ = false;
  bool over_budget_ = false;
  bool paused_ = false;  // no message may begin
};

}  // namespace xfer::tagged
