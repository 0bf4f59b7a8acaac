// One endpoint's protocols, as the application's calls see them.
//
// A poll may destroy a peer, or merge it into another. So peers are named here by their addresses, and the Core, which
// holds them, has no way to poll. The runtime's Engine adds that.
#pragma once

#include "proto/stack.hpp"
#include "proto/triggers.hpp"
#include "session/session_table.hpp"

namespace xfer {

enum class Posted : uint8_t {
  kQueued,
  kAwaitsPoll,  // it has left work that a sleeper would not hear of
  kAwaitsConnection,
  kNeedsPoll,  // as when calls with FI_MORE have left work for other peers
  kNotYet,     // too many injects wait for that peer, and nothing was done
};

// A call that takes an address throws if it is not in the address table. FI_ADDR_UNSPEC as a source is anyone.
class Core {
 public:
  Core(EndpointConfig config, AddressTable& addresses, const rma::RegionTable& regions);
  Core(const Core&) = delete;
  Core& operator=(const Core&) = delete;
  // The links must be gone.
  ~Core();

  [[nodiscard]] const EndpointConfig& config() const { return sessions_.config; }
  // `reports_strangers` is FI_SOURCE_ERR.
  void bind(const CompletionSinks& sinks, bool reports_strangers);
  // From now on messages go to the receives of a shared context. That has the same lock, and outlives this.
  void receive_through(Core& shared);
  void set_min_multi_receive(size_t size) { protocols_.inbox.set_min_multi_receive(size); }

  // Posts a receive into what `piece` returns, with no call. False if that cannot be done, and then nothing has
  // changed.

  [[gnu::always_inline]] bool try_receive(fi_addr_t from, const tagged::RxAttr& attr, auto piece) {
    tagged::Inbox& inbox = protocols_.inbox;
    if (!inbox.has_spare() || attr.multi) [[unlikely]]
      return false;
    tagged::Source* source = nullptr;
    if (from != FI_ADDR_UNSPEC) {
      ProtocolStack* peer = known_at(from);
      if (peer == nullptr || peer->is_gone()) [[unlikely]]
        return false;
      source = &peer->receiver();
    }
    if (inbox.matcher(attr.tagged).messages.may_have(source, attr.tag, attr.ignore)) [[unlikely]]
      return false;
    tagged::Receive& receive = inbox.make(source, attr);
    receive.buffer.assign(piece());
    inbox.post(receive);
    return true;
  }

  Posted send(fi_addr_t to, const TxAttr& attr, const Buffer& payload);
  // `action` is FI_READ or FI_WRITE.
  Posted rma(fi_addr_t to, const TxAttr& attr, uint64_t action, const Buffer& local, const rma::Targets& targets);
  [[gnu::always_inline]] Posted rma(fi_addr_t to, const TxAttr& attr, uint64_t action, const Piece& local,
                                    uint64_t address, uint64_t key) {
    return post(to, attr, local.length, Posted::kAwaitsPoll,
                [&](ProtocolStack& peer) { peer.initiator().submit_rma(attr, action, local, address, key); });
  }
  Posted atomic(fi_addr_t to, const TxAttr& attr, const rma::AtomicRequest& request, const rma::Targets& targets);
  Posted receive(fi_addr_t from, const tagged::RxAttr& attr, const Buffer& buffer);
  // `flags` may have FI_CLAIM or FI_DISCARD.
  void peek(fi_addr_t from, const tagged::RxAttr& attr, uint64_t flags);
  // Receives the message that a peek has claimed, or discards it if `buffer` is null.
  void receive_claimed(const tagged::RxAttr& attr, const Buffer* buffer);
  // Discards the datagrams that no receive has matched, if this is the queue of receives.
  void drop_datagrams(const CompletionQueue& queue);
  Triggers& triggers() { return triggers_; }
  void check_address(fi_addr_t address) { at(address); }
  // Cancels a posted receive, or an operation of which nothing has left.
  void cancel(void* context);
  // Null without FI_HMEM.
  [[nodiscard]] Copier* copier() const { return sessions_.copier.get(); }
  // The region with that key has changed or gone.
  void invalidate(uint64_t key) { protocols_.exports.invalidate(key); }

  // From here on no message is received, and injects are handed over whatever the peer's budget. Other operations end
  // in an error entry, or with `silently` in none.
  void begin_closing(bool silently);
  // For a context that closes while the endpoint goes on, once its sinks are unbound. It ends the operations of that
  // direction, FI_TRANSMIT or FI_RECV, and any session that is needed for that. Returns whether no buffer of theirs
  // can be touched any longer; otherwise it is called again after a poll.
  bool let_go(uint64_t direction);
  CloseProgress continue_closing() { return sessions_.continue_closing(); }
  [[nodiscard]] CloseBacklog close_backlog() const { return sessions_.close_backlog(); }
  void cut_closing_short() { sessions_.cut_closing_short(); }
  [[nodiscard]] bool is_connecting() const { return sessions_.is_connecting(); }

  // Without those of rails and domains.
  [[nodiscard]] fi_xfer_counts counts() const;
  fi_xfer_peer_counts counts_at(fi_addr_t address) { return at(address).peer().counts; }
  // Copies of those that have been dialled or have called.
  [[nodiscard]] std::vector<Peer> peers() const;
  // Empty if nothing is pending. Long lists are cut short.
  std::vector<std::string> describe_pending();

 protected:
  // Null if the address has not been used yet, or its session is stored.
  [[nodiscard]] ProtocolStack* known_at(fi_addr_t address) const {
    return static_cast<ProtocolStack*>(sessions_.peers().known_at(address));
  }
  [[nodiscard]] const CompletionQueue* plain_queue() const { return protocols_.inbox.plain_queue(); }
  // Whether the last call had FI_MORE, so that the next must take the way that ends the batch.
  [[nodiscard]] bool is_in_batch() const { return batch_to_ != kNobody; }
  // Only for a worker's only engine, which therefore has no shared receive context.
  [[nodiscard]] bool are_tagged_receives_in_order() { return protocols_.inbox.matcher(true).receives.is_in_order(); }
  SessionTable& sessions() { return sessions_; }

  // It may destroy peers.
  void tick(Time now);
  [[nodiscard]] Duration tick_interval() const;

 private:
  friend class Connector;
  friend class Listener;

  static constexpr fi_addr_t kNobody = FI_ADDR_NOTAVAIL;
  static constexpr fi_addr_t kSeveral = kNobody - 1;

  ProtocolStack& at(fi_addr_t address) {
    ProtocolStack* peer = known_at(address);
    return peer != nullptr ? *peer : first_at(address);
  }
  ProtocolStack& first_at(fi_addr_t address);
  tagged::Source* source_at(fi_addr_t from) { return from != FI_ADDR_UNSPEC ? &at(from).receiver() : nullptr; }

  // Only injects are ever held back, since only they are copied.
  template <typename Submit>
  Posted post(fi_addr_t to, const TxAttr& attr, size_t length, Posted when_open, Submit submit) {
    ProtocolStack& peer = at(to);
    if (attr.inject && length > kInjectSize) refuse_long_inject();
    if (attr.inject && peer.outbox().is_full()) return Posted::kNotYet;
    peer.batch(attr.more, [&] { submit(peer); });
    const bool has_others = is_in_batch() && batch_to_ != to;
    if (!attr.more) {
      batch_to_ = kNobody;
      if (has_others) [[unlikely]]
        return Posted::kNeedsPoll;
    } else if (!peer.is_lossless()) {
      batch_to_ = has_others ? kSeveral : to;
    }
    return !peer.is_open() ? Posted::kAwaitsConnection : attr.more ? Posted::kAwaitsPoll : when_open;
  }
  [[noreturn]] static void refuse_long_inject();
  void watch_for_stall(Time now);
  void unbind();
  [[nodiscard]] bool shares_receives() const { return protocols_.arrivals != &protocols_.inbox; }

  fi_addr_t batch_to_ = kNobody;
  EndpointProtocols protocols_;
  SessionTable sessions_;
  CompletionSinks sinks_;
  Triggers triggers_{sinks_};
  bool is_shared_ = false;  // other endpoints' messages come to its receives
  Time next_sweep_{};
  Time next_expiry_{};
  bool may_shrink_ = false;

  struct {
    uint64_t activity = 0;
    std::optional<Time> since;
    Time next_look{};
    std::vector<std::string> shown;
  } stall_;
};

}  // namespace xfer
