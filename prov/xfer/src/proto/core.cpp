#include "proto/core.hpp"

namespace xfer {
namespace {

constexpr Duration kConnectingTick = std::chrono::milliseconds(5);
// A datagram that nobody looks for is dropped at the second of these.
constexpr Duration kExpiryInterval = std::chrono::milliseconds(500);
constexpr size_t kMostDescribedPeers = 64;

}  // namespace

Core::Core(EndpointConfig config, AddressTable& addresses, const rma::RegionTable& regions)
    : protocols_(regions), sessions_(std::move(config), addresses, [this](const Name& name) {
        return std::make_unique<ProtocolStack>(sessions_, name, protocols_);
      }) {}

Core::~Core() {
  if (copier() != nullptr) copier()->stop();
  unbind();
  sessions_.discard();
  if (shares_receives()) {
    for (tagged::Unexpected* message : protocols_.arrivals->take_claims(protocols_.inbox.sink()))
      tagged::Receiver::of(*message).drop(*message);
    tagged::drop_unmatched(*protocols_.arrivals, protocols_.inbox.sink(), false);
  }
  protocols_.inbox.clear();
}

// The receives of a shared context are not this endpoint's to drop unreported.
void Core::unbind() {
  CompletionSinks kept;
  if (shares_receives()) kept.receives = sinks_.receives;
  bind(kept, false);
}

void Core::receive_through(Core& shared) {
  shared.is_shared_ = true;
  protocols_.arrivals = &shared.protocols_.inbox;
  sessions_.peers().for_each(
      [&](Session& session) { static_cast<ProtocolStack&>(session).receiver().use(*protocols_.arrivals); });
}

void Core::bind(const CompletionSinks& sinks, bool reports_strangers) {
  sinks_ = sinks;
  protocols_.sends.bind(sinks.sends);
  protocols_.inbox.sink().bind(sinks.receives, reports_strangers);
  protocols_.rma.bind(sinks.reads, sinks.writes);
  protocols_.exports.bind(sinks.remote_reads, sinks.remote_writes);
}

ProtocolStack& Core::first_at(fi_addr_t address) {
  if (Session* session = sessions_.peers().at(address)) return static_cast<ProtocolStack&>(*session);
  if (config().is_connected) throw Error(FI_ENOTCONN, "the endpoint is not connected");
  throw Error(FI_EINVAL, "the peer's address is not in the endpoint's address vector");
}

void Core::refuse_long_inject() { throw Error(FI_EMSGSIZE, "an injected buffer is longer than inject_size"); }

Posted Core::send(fi_addr_t to, const TxAttr& attr, const Buffer& payload) {
  const Posted posted = post(to, attr, payload.length(), Posted::kQueued,
                             [&](ProtocolStack& peer) { peer.sender().send(attr, payload); });
  if (posted != Posted::kNotYet || !config().is_datagram) [[likely]]
    return posted;
  // It is lost, since a peer that is absent or stopped must not hold up a sender of datagrams.
  sinks_.sends.succeed(attr.report, attr.completion(tagged::send_flags(attr)));
  return Posted::kNeedsPoll;
}

Posted Core::rma(fi_addr_t to, const TxAttr& attr, uint64_t action, const Buffer& local, const rma::Targets& targets) {
  return post(to, attr, targets.length, Posted::kAwaitsPoll,
              [&](ProtocolStack& peer) { peer.initiator().submit_rma(attr, action, local, targets); });
}

Posted Core::atomic(fi_addr_t to, const TxAttr& attr, const rma::AtomicRequest& request, const rma::Targets& targets) {
  return post(to, attr, targets.length, Posted::kAwaitsPoll,
              [&](ProtocolStack& peer) { peer.initiator().submit_atomic(attr, request, targets); });
}

Posted Core::receive(fi_addr_t from, const tagged::RxAttr& attr, const Buffer& buffer) {
  tagged::Source* source = source_at(from);
  tagged::Receive& receive = protocols_.inbox.make(source, attr);
  receive.buffer = buffer;
  if (is_on_gpu(buffer)) receive.manner |= tagged::Receive::kOnGpu;
  // A match may wake a session of another endpoint's.
  const bool may_wake = is_shared_ && !protocols_.inbox.matcher(attr.tagged).messages.all().empty();
  tagged::post_against_unexpected(protocols_.inbox, receive);
  return may_wake || is_connecting() ? Posted::kAwaitsConnection : Posted::kQueued;
}

void Core::peek(fi_addr_t from, const tagged::RxAttr& attr, uint64_t flags) {
  if ((flags & FI_CLAIM) != 0 && (attr.context == nullptr || protocols_.inbox.has_claim(attr.context)))
    throw Error(FI_EINVAL, "FI_CLAIM needs a context that holds no other claim");
  tagged::peek(protocols_.inbox, source_at(from), attr, flags);
}

void Core::receive_claimed(const tagged::RxAttr& attr, const Buffer* buffer) {
  if (!tagged::receive_claimed(protocols_.inbox, attr, buffer))
    throw Error(FI_EINVAL, "FI_CLAIM: no message has been claimed with this context");
}

void Core::drop_datagrams(const CompletionQueue& queue) {
  if (config().is_datagram && sinks_.receives.queue == &queue)
    tagged::drop_unmatched(*protocols_.arrivals, protocols_.inbox.sink(), false);
}

void Core::cancel(void* context) {
  bool found = protocols_.inbox.cancel(context) || triggers_.cancel(context);
  sessions_.peers().for_each(
      [&](Session& session) { found = found || static_cast<ProtocolStack&>(session).outbox().cancel(context); });
}

void Core::begin_closing(bool silently) {
  if (silently) unbind();
  triggers_.cancel_all(FI_TRANSMIT | FI_RECV);
  sessions_.begin_closing();
}

bool Core::let_go(uint64_t direction) {
  triggers_.cancel_all(direction);
  if (direction == FI_RECV) protocols_.inbox.fail_posted(nullptr, {});
  bool has_let_go = true;
  sessions_.peers().for_each([&](Session& session) {
    auto& stack = static_cast<ProtocolStack&>(session);
    if (direction == FI_RECV ? stack.receiver().holds_buffers() : stack.outbox().holds_buffers())
      session.end({{FI_ECANCELED, "a context was closed in the middle of an operation with it"}});
    if (direction == FI_TRANSMIT) stack.outbox().disown();
    has_let_go = has_let_go && !session.is_ending();
  });
  return has_let_go && (copier() == nullptr || !copier()->is_busy());
}

void Core::tick(Time now) {
  sessions_.tick(now);
  may_shrink_ = true;  // for all that is known until the next sweep
  if (config().is_datagram && now >= next_expiry_) {
    next_expiry_ = now + kExpiryInterval;
    tagged::drop_unmatched(*protocols_.arrivals, protocols_.inbox.sink(), true);
  }
  if (now < next_sweep_) return;
  next_sweep_ = now + sweep_interval(config().settings);
  protocols_.budget.review(config().settings);
  protocols_.exports.on_sweep();
  sessions_.sweep(now);
  const auto shrink_queue = [](CompletionQueue* queue) { return queue != nullptr && queue->shrink(); };
  may_shrink_ =
      std::max({protocols_.inbox.shrink(), protocols_.sends.shrink(), protocols_.pulls.shrink(),
                protocols_.rma.shrink(), shrink_queue(sinks_.sends.queue), shrink_queue(sinks_.receives.queue)});
  if (config().settings.stall_dump != Duration::zero()) watch_for_stall(now);
}

Duration Core::tick_interval() const {
  if (is_connecting()) return kConnectingTick;
  const bool sweeps = sessions_.needs_sweeps() || (config().is_datagram && protocols_.budget.holds_messages()) ||
                      may_shrink_ || config().settings.stall_dump != Duration::zero();
  return sweeps ? sweep_interval(config().settings) : kForever;
}

fi_xfer_counts Core::counts() const {
  fi_xfer_counts total = sessions_.counts;
  const fi_xfer_peer_counts peers = sessions_.peers().total_counts();
  total.inline_sends = peers.inline_sends;
  total.eager_sends = peers.eager_sends;
  total.rendezvous_sends = peers.rendezvous_sends;
  total.bytes_sent = peers.bytes_sent;
  total.messages_received = peers.messages_received;
  total.bytes_received = peers.bytes_received;
  total.rma_direct = peers.rma_direct;
  total.rma_served = peers.rma_served;
  total.atomics = peers.atomics;
  total.rma_bytes = peers.rma_bytes;
  total.refreshes = peers.refreshes;
  total.reconnects = peers.reconnects;
  total.peer_failures = peers.peer_failures;
  total.unexpected_bytes = protocols_.budget.held_bytes();
  total.lookups = protocols_.rma.lookups();
  return total;
}

std::vector<Peer> Core::peers() const {
  std::vector<Peer> all;
  sessions_.peers().for_each_peer([&](const Peer& peer) {
    if (!peer.over_medium().empty()) all.push_back(peer);
  });
  return all;
}

std::vector<std::string> Core::describe_pending() {
  std::vector<ProtocolStack*> stacks;
  sessions_.peers().for_each([&](Session& session) { stacks.push_back(static_cast<ProtocolStack*>(&session)); });
  std::ranges::sort(stacks, {},
                    [](const Session* each) { return std::pair(each->peer().address(), each->peer().name()); });
  PendingText text;
  size_t operations = 0;
  size_t busy = 0;
  for (ProtocolStack* stack : stacks) {
    PendingText own;
    operations += stack->describe_pending(own);
    if (own.lines.empty() || ++busy > kMostDescribedPeers) continue;
    text.lines.push_back("  peer " + PendingText::peer_text(stack->peer()) + stack->peer().over_medium() + ": " +
                         stack->describe());
    text.lines.insert(text.lines.end(), own.lines.begin(), own.lines.end());
  }
  if (busy > kMostDescribedPeers) text.lines.push_back(format("  and %zu more peers", busy - kMostDescribedPeers));
  operations += triggers_.describe(text);
  const auto [receives, messages] = protocols_.inbox.describe(text);
  if (text.lines.empty()) return {};
  text.lines.insert(text.lines.begin(), format("pending on %s: %zu under way, %zu posted, %zu unexpected",
                                               config().name.text().c_str(), operations, receives, messages));
  return text.lines;
}

// Logs what is pending once nothing has moved for FI_XFER_STALL_DUMP, and again only if that has changed.
void Core::watch_for_stall(Time now) {
  const Duration patience = config().settings.stall_dump;
  const uint64_t activity = sessions_.activity();
  if (activity != stall_.activity || !stall_.since) stall_ = {activity, now, now + patience, {}};
  if (now < stall_.next_look) return;
  stall_.next_look = now + patience;
  std::vector<std::string> lines = describe_pending();
  if (lines.empty() || lines == stall_.shown) return;
  log_always(format("nothing has moved for %.1f s", std::chrono::duration<double>(now - *stall_.since).count()));
  for (const std::string& line : lines) log_always(line);
  stall_.shown = std::move(lines);
}

}  // namespace xfer
