// The protocols that run over the session with one peer, and which of them each frame is for.
#pragma once

#include "proto/rma/initiator.hpp"
#include "proto/rma/target.hpp"
#include "proto/tagged/receiver.hpp"
#include "proto/tagged/sender.hpp"

namespace xfer {

// Decides who the peers of a connected endpoint or of a listener are. No call may end another peer's session.
class CmHandler {
 public:
  // May throw a wire::Violation.
  virtual void on_control(Session& session, wire::Reader reader) = 0;
  virtual void on_session_ended(const Peer& /*peer*/, const CloseReason& /*reason*/) {}
  virtual void on_renamed(const Name& /*alias*/, const Name& /*name*/) {}
  // Whether the peer may send more than kControl.
  [[nodiscard]] virtual bool admits(const Peer& peer) const = 0;
  // Whether a connection is being made that waits for the peer.
  [[nodiscard]] virtual bool awaits(const Peer& /*peer*/) const { return false; }

 protected:
  ~CmHandler() = default;
};

// What each protocol keeps for the whole endpoint.
struct EndpointProtocols {
  explicit EndpointProtocols(const rma::RegionTable& regions) : exports(regions) {}

  tagged::Inbox inbox;
  tagged::Inbox* arrivals = &inbox;  // where its messages go: to that, or to a shared receive context's
  tagged::SendPool sends;
  tagged::Budget budget;
  tagged::PullPool pulls;
  rma::RmaPool rma;
  rma::Exports exports;
  CmHandler* cm = nullptr;
};

class ProtocolStack final : public Session {
 public:
  ProtocolStack(SessionContext& context, const Name& name, EndpointProtocols& shared)
      : Session(context, name), shared_(shared) {}

  Outbox& outbox() { return outbox_; }
  tagged::Sender& sender() { return sender_; }
  tagged::Receiver& receiver() { return receiver_; }
  rma::Initiator& initiator() { return initiator_; }

  // Receives a tagged eager message within that reach, or else returns false and has done nothing. The
  // caller has checked `admitted` and plain_queue(), and need not have checked the frame's size. The two usual headers
  // are spelt out so that the compiler knows their flags.
  template <tagged::Reach Kind, typename Report>
  [[gnu::always_inline]] bool try_receive(HeaderWord header, const std::byte* frame, Report report) {
    const auto receive_as = [&](uint8_t flags) __attribute__((always_inline)) {
      const size_t length = header.size() - wire::head_size(flags);
      if (!header.is(wire::kEager, flags) || length > (Kind == tagged::Reach::kLeaf ? kShortPayload : kMaxFramePayload))
        return false;
      const wire::Reader reader({frame + sizeof header, wire::head_size(flags) - sizeof header + length});
      if (!receiver_.on_eager<Kind>(flags, reader, report)) return false;
      count_received();
      return true;
    };
    return receive_as(wire::kTagged) || receive_as(wire::kTagged | wire::kHasData);
  }

  // Returns how many operations there are.
  size_t describe_pending(PendingText& text);

 private:
  void on_frame(Connection& connection, HeaderWord header, const std::byte* frame) override;
  uint64_t on_begin() override { return receiver_.account().open(); }
  void on_first_open(uint64_t allowance) override { sender_.restart(allowance); }
  void on_resumed(bool views_are_doubtful) override;
  void on_leaving() override { sender_.on_leaving(); }
  void on_rested() override { receiver_.account().on_rested(); }
  [[nodiscard]] std::optional<Allowances> on_store() const override;
  void on_restored(Allowances allowances) override;
  void on_protocol_frame(HeaderWord header, wire::Reader reader) override;
  bool on_room() override;
  void on_receipts() override { outbox_.on_receipts(); }
  void on_ending() override { outbox_.on_ending(); }
  void on_ended(const CloseReason& reason) override;
  void on_merged(Session& other) override;
  void on_closing() override;
  void on_sweep() override;
  [[nodiscard]] Need need() const override;
  [[nodiscard]] Work work() const override;
  [[nodiscard]] bool has_copies() const override { return gpu_.has_copies(); }
  bool defers_ack() override;

  void on_any_frame(Connection& connection, HeaderWord header, const std::byte* frame);
  void on_eager(HeaderWord header, wire::Reader reader);
  void on_tagged_frame(HeaderWord header, wire::Reader reader);

  EndpointProtocols& shared_;
  GpuPaths gpu_{*this};
  Outbox outbox_{*this};
  tagged::Sender sender_{shared_.sends, *this, outbox_, gpu_};
  tagged::Receiver receiver_{*shared_.arrivals, shared_.inbox.sink(), shared_.budget, shared_.pulls, *this, gpu_};
  rma::Initiator initiator_{shared_.rma, *this, outbox_, gpu_};
  rma::Target target_{shared_.exports, *this, gpu_};
};

}  // namespace xfer
