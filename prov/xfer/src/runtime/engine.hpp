// One endpoint at work: its protocols, and the links that carry them.
//
// This is the one file above link/ that names the links' classes. It instantiates the eager send and receive for them,
// so that a small message meets no virtual call.
#pragma once

#include "link/link_set.hpp"
#include "link/shm/connection.hpp"
#include "link/verbs/connection.hpp"
#include "proto/core.hpp"
#include "runtime/chore.hpp"

namespace xfer {

class Engine final : public Core {
 public:
  // The links listen from now on. `links` and `nics` outlive it. A shared receive context has no links.
  Engine(EndpointConfig config, AddressTable& addresses, const rma::RegionTable& regions, LinkSet* links,
         DomainNics& nics, Reactor& reactor);

  // These send a contiguous message at once, if the peer's connection is of their link and clear. False if they have
  // done nothing, and then Core::send takes it. `Leaf` is as for the Sender.
  template <bool Leaf>
  [[gnu::always_inline]] bool try_send_by_ring(fi_addr_t to, const TxAttr& attr, const void* payload, size_t length) {
    return try_send<Leaf, shm::ShmConnection>(Connection::Type::kShm, to, attr, payload, length);
  }
  [[gnu::always_inline]] bool try_send_by_nic(fi_addr_t to, const TxAttr& attr, const void* payload, size_t length) {
    return !attr.more && try_send<false, verbs::VerbsConnection>(Connection::Type::kVerbs, to, attr, payload, length);
  }

  // Handles what has arrived, and returns whether there was anything.
  [[gnu::always_inline]] bool poll() {
    bool any = context_.rings != nullptr && context_.rings->poll();
    for (Polled& part : context_.polled) any |= part.poll();
    flush();
    return any;
  }

  using Ring = shm::ShmConnection;

  using Queues = verbs::PolledQueues;

  // The rings that a poll would read, or null if it would do more than that.
  [[nodiscard]] [[gnu::always_inline]] List<Ring>* only_rings() const {
    auto* rings = static_cast<shm::RingSet*>(context_.rings);
    return context_.polled.empty() && rings != nullptr && !rings->is_marked() ? &rings->polled : nullptr;
  }
  // The queues of one NIC, or null if a poll would do more than to read them. Idle rings count as nothing.
  [[nodiscard]] [[gnu::always_inline]] Queues* only_queues() const {
    if (context_.first_queues == nullptr || !context_.polled.is_only(*context_.first_queues)) return nullptr;
    const auto* rings = static_cast<shm::RingSet*>(context_.rings);
    const auto is_busy = [](const Ring& ring) { return ring.is_unusual() || ring.has_frame(); };
    if (rings != nullptr && (rings->is_marked() || rings->polled.find(is_busy) != nullptr)) return nullptr;
    return static_cast<Queues*>(context_.first_queues);
  }

  // Whether Reach::kLeaf may be tried on a frame with this header.
  [[nodiscard]] bool suits_leaf(HeaderWord header) {
    return header.size() <= wire::head_size(wire::kTagged) + kShortPayload && are_tagged_receives_in_order();
  }

  // Receives up to `most` messages from one of those rings that is not unusual, for the reader of `queue`, which is
  // empty. `report` gets each completion and its index. Returns how many there were, and leaves the rest for a poll.
  template <tagged::Reach Kind, typename Report>
  [[gnu::always_inline]] size_t receive_from(Ring& ring, const CompletionQueue& queue, size_t most, Report report) {
    if (plain_queue() != &queue || !ring.admitted) [[unlikely]]
      return 0;
    static_cast<shm::RingSet*>(context_.rings)->polled.move_to_back(ring);  // so that a busy peer starves no other
    auto& peer = static_cast<ProtocolStack&>(*ring.events);
    return ring.read(most, [&](size_t index, HeaderWord header, const std::byte* frame) {
      return peer.try_receive<Kind>(header, frame, [&](const Completion& completion) { report(index, completion); });
    });
  }

  // Polls those queues for the reader of `queue`. `report` gets up to `most` completions, as above, for as long as
  // nothing has gone into the queue. Returns whether anything had arrived.
  template <typename Report>
  [[gnu::always_inline]] bool receive_from(Queues& queues, const CompletionQueue& queue, size_t most, size_t& count,
                                           Report report) {
    const bool any = queues.poll<verbs::VerbsConnection>([&](Connection & connection, HeaderWord header,
                                                             const std::byte* frame) __attribute__((always_inline)) {
      return connection.admitted && count != most && plain_queue() == &queue && queue.empty() &&
             static_cast<ProtocolStack&>(*connection.events)
                 .try_receive<tagged::Reach::kUsual>(
                     header, frame, [&](const Completion& completion) { report(count++, completion); });
    });
    if (any) flush();
    return any;
  }

  // As for a Link.
  void tick(Time now);
  [[nodiscard]] Duration tick_interval() const;
  void arm();

  // Without those of the domain.
  [[nodiscard]] fi_xfer_counts counts() const;
  // Nothing past the last rail.
  [[nodiscard]] std::optional<fi_xfer_rail_counts> rail_counts(size_t index) const;
  // For FI_XFER_STATS: `totals`, and the counts of the rails and the busiest peers.
  void log_stats(const fi_xfer_counts& totals) const;

 private:
  template <bool Leaf, typename LinkConnection>
  [[gnu::always_inline]] bool try_send(Connection::Type type, fi_addr_t to, const TxAttr& attr, const void* payload,
                                       size_t length) {
    ProtocolStack* peer = known_at(to);
    Connection* connection = peer != nullptr ? peer->clear_connection(type) : nullptr;
    return connection != nullptr && !is_in_batch() &&
           peer->sender().try_send<Leaf>(*peer, static_cast<LinkConnection&>(*connection), attr, payload, length);
  }

  // Sends what events have left to be sent.
  void flush() {
    if (sessions().has_acks_due()) [[unlikely]]
      sessions().send_acks();
  }

  DomainNics& nics_;
  NetworkWatch::Scan scan_;  // the last that it has taken
  Time next_network_look_{};
  LinkContext context_;
  std::vector<std::unique_ptr<Link>> links_;
  std::list<Chore> chores_;
};

}  // namespace xfer
