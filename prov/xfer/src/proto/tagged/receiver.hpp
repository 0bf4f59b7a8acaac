// Receiving one peer's messages: each goes to a posted receive, or else is held until one is posted.
#pragma once

#include "proto/tagged/budget.hpp"
#include "proto/tagged/pull.hpp"

namespace xfer::tagged {

class Receiver final : public Source {
 public:
  Receiver(Inbox& inbox, const ReceiveSink& at, Budget& budget, PullPool& pulls, Session& with, GpuPaths& paths)
      : Source(with, paths, at), inbox_(&inbox), account_(budget, with), puller_(pulls, inbox, *this) {}

  // Before the first message.
  void use(Inbox& inbox) {
    inbox_ = &inbox;
    puller_.use(inbox);
  }

  static Receiver& of(const Unexpected& message) { return static_cast<Receiver&>(*message.envelope.source); }

  Account& account() { return account_; }
  [[nodiscard]] const Account& account() const { return account_; }
  Puller& puller() { return puller_; }

  // The one eager receive, of a message in one frame. `report` gets the completion in the usual case, and otherwise
  // that goes to the queue. Short of kAny the queue must be plain, and false means that it has declined.
  template <Reach Kind, typename Report>
  [[gnu::always_inline]] bool on_eager(uint8_t flags, wire::Reader reader, Report report) {
    constexpr bool kDeclines = Kind != Reach::kAny;
    const Envelope envelope = read_envelope(flags, reader);
    const bool charged = envelope.length > kShortPayload;
    Receive* next = kDeclines || sink.plain_queue != nullptr ? inbox_->next_for<Kind>(envelope) : nullptr;
    if (kDeclines && (next == nullptr || (charged && !account_.charge_quietly(envelope.length)))) [[unlikely]]
      return false;
    if (!kDeclines && charged) account_.charge(envelope.length, flags);
    count_arrival(envelope);
    if (next != nullptr) [[likely]] {
      inbox_->fill<Kind>(*next, envelope, reader.rest().data(), report);
    } else {
      match_or_hold(envelope.copy(), reader.rest());
    }
    if (!kDeclines && charged) account_.top_up();
    return true;
  }

  void on_eager_first(uint8_t flags, wire::Reader reader);
  void on_eager_more(Bytes payload);
  void on_offer(uint8_t flags, wire::Reader reader);
  void on_handover(wire::Reader reader);

  // Gives a held message to a receive that is not posted, and forgets the message.
  void deliver(Unexpected& message, Receive& receive);
  // Forgets a held message, and tells a waiting sender so.
  void drop(Unexpected& message);

  // As for a Session.
  void on_ended(const CloseReason& reason);
  void on_merged(Receiver& other);
  [[nodiscard]] Session::Need need() const;
  [[nodiscard]] Session::Work work() const;
  // Whether a message is on its way into a buffer of the application's.
  [[nodiscard]] bool holds_buffers() const { return !puller_.empty() || inbound_.receive != nullptr; }
  size_t describe(PendingText& text) const;

 private:
  using Form = Unexpected::Form;

  // A message whose frames are arriving. It goes to `receive` or to `held`, or else nowhere.
  struct Inbound {
    Envelope envelope{};
    size_t offset = 0;
    Receive* receive = nullptr;
    Unexpected* held = nullptr;

    [[nodiscard]] bool is_unfinished() const { return offset != envelope.length; }
  };

  // Its length is that of the rest of the frame.
  [[gnu::always_inline]] Envelope read_envelope(uint8_t flags, wire::Reader& reader) {
    const uint64_t tag = (flags & wire::kTagged) != 0 ? reader.take<uint64_t>() : 0;
    const uint64_t data = (flags & wire::kHasData) != 0 ? reader.take<uint64_t>() : 0;
    return {this, tag, data, reader.rest().size(), flags};
  }

  void count_arrival(const Envelope& envelope) {
    fi_xfer_peer_counts& counts = session.peer().counts;
    ++counts.messages_received;
    counts.bytes_received += envelope.length;
  }

  Unexpected& hold(const Envelope& envelope, Form form);
  void match_or_hold(const Envelope& envelope, Bytes payload);
  void change_form(Unexpected& message, Form form);
  void forget(Unexpected& message);

  Inbox* inbox_;
  Account account_;
  Puller puller_;
  Inbound inbound_;
  size_t unresolved_ = 0;                                      // held messages that are arriving or offered
  std::unordered_map<uint64_t, Unexpected*> offered_injects_;  // by their offers, which a kHandover names
};

// The application's side.

// Gives a receive that is not posted what has arrived already, if anything, and otherwise posts it.
void post_against_unexpected(Inbox& inbox, Receive& receive);
// Always ends at once, with a completion or an FI_ENOMSG error entry. `flags` may have FI_CLAIM or FI_DISCARD.
void peek(Inbox& inbox, Source* source, const RxAttr& attr, uint64_t flags);
// Receives the message that a peek has claimed with this context, or discards it if `buffer` is null. False if there is
// none.
bool receive_claimed(Inbox& inbox, const RxAttr& attr, const Buffer* buffer);
// Discards the messages that came to one endpoint and that nothing has matched or claimed. With `only_old`, it takes
// those that the last such call has seen.
void drop_unmatched(Inbox& inbox, const ReceiveSink& at, bool only_old);

}  // namespace xfer::tagged
