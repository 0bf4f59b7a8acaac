#include "proto/core.hpp"

namespace xfer {
namespace {

constexpr Duration kConnectingTick = std::chrono::milliseconds(5);
constexpr size_t kMostDescribedPeers = 64;

}  // namespace

Core::Core(EndpointConfig config, AddressTable& addresses, const rma::RegionTable& regions)
    : protocols_(regions), sessions_(std::move(config), addresses, [this](const Name& name) {
        return std::make_unique<ProtocolStack>(sessions_, name, protocols_);
      }) {}

Core::~Core() {
  if (copier() != nullptr) copier()->stop();
  bind({}, false);
  sessions_.discard();
  protocols_.inbox.clear();
}

void Core::bind(const CompletionSinks& sinks, bool reports_strangers) {
  sinks_ = sinks;
  protocols_.sends.bind(sinks.sends);
  protocols_.inbox.bind(sinks.receives, reports_strangers);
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
  return post(to, attr, payload.length(), Posted::kQueued,
              [&](ProtocolStack& peer) { peer.sender().send(attr, payload); });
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
  tagged::post_against_unexpected(protocols_.inbox, receive);
  return is_connecting() ? Posted::kAwaitsConnection : Posted::kQueued;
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

void Core::cancel(void* context) {
  bool found = protocols_.inbox.cancel(context);
  sessions_.peers().for_each(
      [&](Session& session) { found = found || static_cast<ProtocolStack&>(session).outbox().cancel(context); });
}

void Core::begin_closing(bool silently) {
  if (silently) bind({}, false);
  sessions_.begin_closing();
}

void Core::tick(Time now) {
  sessions_.tick(now);
  may_shrink_ = true;  // for all that is known until the next sweep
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
  const bool sweeps = sessions_.needs_sweeps() || may_shrink_ || config().settings.stall_dump != Duration::zero();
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
