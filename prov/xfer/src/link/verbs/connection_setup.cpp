#include "link/verbs/connection.hpp"
#include "link/version.hpp"

namespace xfer::verbs {
namespace {

constexpr int kNoListener = 8;  // InfiniBand's "invalid service ID"
constexpr int kConsumerReject = 28;

// Longer than the connection manager takes to repeat a message that was lost.
constexpr Duration kSlowDialler = std::chrono::seconds(5);
constexpr Duration kHostProbeInterval = std::chrono::milliseconds(100);

// Linux can miss a neighbour's quick answer, and then finds it only when the time is up. So the first try is short.
constexpr int kFirstAddressMilliseconds = 200;
constexpr int kSecondAddressMilliseconds = 3800;
constexpr int kRouteMilliseconds = 2000;

Name address_of(const sockaddr* address) { return Name::from_sockaddr(address).value_or(Name{}).with_port(0); }

// A lane takes no frames. With this receive of one byte a stray send fails the lane, where it would otherwise be
// retried for ever. Its wr_id is that of no request, so the completion is ignored.
void post_stray_receive(ibv_qp* queue_pair, const Packet* packet) {
  if (packet == nullptr) throw Error(FI_ENOBUFS, "there is no buffer for a lane");
  ibv_sge part{reinterpret_cast<uintptr_t>(packet->bytes), 1, packet->local_key};
  ibv_recv_wr request{~kReceiveBit, nullptr, &part, 1};
  ibv_recv_wr* rejected = nullptr;
  check(ibv_post_recv(queue_pair, &request, &rejected), "ibv_post_recv");
}

// A lane carries only its dialler's transfers, and is opened only for many. A probe carries nothing.
Depth depth_for(const Dial& dial) {
  if (dial.primary != nullptr || dial.deep) return Depth::kDeep;
  return dial.port != 0 ? Depth::kDeepIfAmongFirst : Depth::kShort;
}

Depth depth_for(const PrivateData& request) {
  if (request.is_lane != 0) return Depth::kShort;
  return (request.flags & PrivateData::kWantsDepth) != 0 ? Depth::kDeep : Depth::kDeepIfAmongFirst;
}

Error failure_of(const CmEvent& event) {
  const int code = event.status < 0 ? -event.status : FI_ECONNRESET;
  return {code, format("%s (%s)", rdma_event_str(event.type),
                       event.status < 0 ? error_text(code).c_str() : std::to_string(event.status).c_str())};
}

}  // namespace

VerbsConnection::VerbsConnection(Host& host, uint64_t token, const Dial& dial, ChannelEvents& owner)
    : Connection(owner, host.context.counts.verbs_sends, Type::kVerbs),
      host_(host),
      state_(State::kResolving),
      port_(dial.port),
      dumps_(dial.dumps),
      purpose_{dial.primary != nullptr, dial.expects ? digest_of(*dial.expects) : 0, token, depth_for(dial)},
      token_(token),
      announced_(true) {
  path = dial.path;
  if (auto* primary = static_cast<VerbsConnection*>(dial.primary))
    purpose_.token = primary->negotiation_->theirs().token;
  if (!purpose_.is_lane && port_ != 0) count_as_primary();
  resolve();
}

VerbsConnection::VerbsConnection(Host& host, uint64_t token, const CmEvent& request)
    : Connection(host.context.callers, host.context.counts.verbs_sends, Type::kVerbs),
      host_(host),
      state_(State::kAccepting),
      purpose_{request.peer.is_lane != 0, 0, token, depth_for(request.peer)},
      token_(token),
      announced_(false),
      id_(request.id) {
  path = {address_of(rdma_get_local_addr(request.id)), address_of(rdma_get_peer_addr(request.id))};
  id_->context = this;
  try {
    check_wire_version(request.peer.magic, request.peer.version);
    if (request.peer.expects != 0 && request.peer.expects != digest_of(host.name))
      throw Error(FI_ENOENT, "it looks for another endpoint");
    if (purpose_.is_lane) {
      const VerbsConnection* primary = host_.find(request.peer.token);
      if (primary == nullptr || primary->purpose_.is_lane || primary->state_ != State::kOpen)
        throw Error(FI_ENOENT, "it asks for a lane of a connection that is not open");
      nic = &host_.queues_for(*id_, purpose_.depth).nic;
      primary->events->on_lane(*this);
      announced_ = true;
    } else if ((request.peer.flags & PrivateData::kCanWait) != 0 && !events->has_room_for_caller()) {
      turn_away(id_.get());
      close();
      return;
    } else {
      count_as_primary();
      host_.accepting.push_back(*this);
    }
    make_queue_pair();
    negotiation_->accept(request);
  } catch (const Error& cause) {
    XFER_LOG(cause.code() == FI_ENOENT ? FI_LOG_DEBUG : FI_LOG_WARN, FI_LOG_EP_CTRL, "refused a connection from %s: %s",
             path.to.ip_text().c_str(), cause.what());
    reject(id_.get(), cause);
    fail(Ending::kFatal, cause);
  }
}

void VerbsConnection::count_as_primary() {
  if (std::exchange(is_counted_, true)) return;
  uint64_t& most = host_.context.counts.most_connections;
  most = std::max<uint64_t>(most, ++host_.primaries);
}

// The kernel repeats its reply to a stopped dialler for a minute, and other callers must not be turned away for that.
bool VerbsConnection::uncount_if_slow(Time now) {
  if (!accepting_since_) accepting_since_ = now;
  if (now - *accepting_since_ < kSlowDialler) return false;
  is_counted_ = false;
  --host_.primaries;
  return true;
}

VerbsConnection::~VerbsConnection() {
  call_.reset();
  List<VerbsConnection>::remove_if_held(*this);
  List<QueueMember, QueueMember>::remove_if_held(*this);
  if (negotiation_)
    queues_->leave(negotiation_->queue_pair()->qp_num, purpose_.is_lane, negotiation_->send_depth(), backed_packets_);
  mailbox_.reset();
  negotiation_.reset();  // the NIC is done with our buffers only now
  for (Packet* packet : own_receives_) PacketPool::give_back(*packet);
  if (pack_.packet != nullptr) PacketPool::give_back(*pack_.packet);
  if (reserved_ != nullptr) PacketPool::give_back(*reserved_);
}

void VerbsConnection::resolve() {
  const int milliseconds = ++resolutions_ == 1 ? kFirstAddressMilliseconds : kSecondAddressMilliseconds;
  try {
    id_ = host_.resolve(path, port_, milliseconds);
    id_->context = this;
  } catch (const Error& cause) {
    on_unresolved(cause);
  }
}

// The kernel's view of a neighbour or a route may only be stale, so it gets one more try.
void VerbsConnection::on_unresolved(const Error& cause) {
  if (resolutions_ < 2) return resolve();
  if (dumps_) host_.report_unresolved(path, port_, cause);
  const bool no_route = cause.code() == FI_ENODEV || cause.code() == FI_ENETUNREACH || cause.code() == FI_EADDRNOTAVAIL;
  fail(no_route ? Ending::kNoRoute : Ending::kBroken,
       {FI_EHOSTUNREACH, format("no RDMA path to it was found: %s", cause.what())});
}

void VerbsConnection::make_queue_pair() {
  queues_ = &host_.queues_for(*id_, purpose_.depth);
  rail_counts_ = &host_.counts_of(queues_->nic.name(), id_->port_num);
  nic = &queues_->nic;
  negotiation_.emplace(id_.get(), *queues_, host_.options, purpose_);
  queues_->join(negotiation_->queue_pair()->qp_num, *this, purpose_.is_lane, negotiation_->send_depth());
  mailbox_.emplace(negotiation_->queue_pair(), host_.async_events, token_);
  hides_rejections = is_iwarp_ = queues_->nic.is_iwarp();
  window_ = negotiation_->ours().credits;
  if (purpose_.is_lane) {
    reserved_ = queues_->take_packet(1);  // for as long as it lives
    return post_stray_receive(negotiation_->queue_pair(), reserved_);
  }
  while (queues_->shared_queue() == nullptr && own_receives_.size() < kOwnReceives) {
    own_receives_.push_back(&queues_->take_receive_packet());
    if (!post_receive(*own_receives_.back())) throw Error::from_errno("ibv_post_recv");
  }
}

void VerbsConnection::open(const Established& established) {
  const PrivateData& ours = negotiation_->ours();
  const PrivateData& theirs = established.peer();
  stop_probing();
  sends_.emplace(established, *rail_counts_);
  host_.context.counts.inline_limit = established.inline_limit();
  credits_ = theirs.credits;
  max_transfer = std::max<size_t>(std::min(theirs.largest_transfer, ours.largest_transfer), kMaxFrame);
  most_rails = std::min(theirs.most_rails, ours.most_rails);
  peer_nic = nic_set(theirs.nic);
  if (state_ == State::kAccepting && !purpose_.is_lane) {
    List<VerbsConnection>::remove_if_held(*this);
    count_as_primary();
  }
  if (state_ != State::kDraining) state_ = State::kOpen;
  if (is_iwarp_ && state_ == State::kOpen) host_.unconfirmed.push_back(*this);
  is_plain_ = state_ == State::kOpen && own_receives_.empty();
  announced_ = true;
  events->on_established(*this);
}

void VerbsConnection::probe_host() {
  if (host_probe_ != nullptr || now() < next_host_probe_) return;
  next_host_probe_ = now() + kHostProbeInterval;
  host_probe_ = &host_.dial_port_0(path, *this);
}

void VerbsConnection::stop_probing() {
  if (host_probe_ != nullptr) std::exchange(host_probe_, nullptr)->abandon();
}

void VerbsConnection::on_closed(Channel& /*probe*/, Ending ending, const Error& /*cause*/) {
  host_probe_ = nullptr;
  if (ending == Ending::kRefused) events->on_host_reply(*this, HostReply::kAlive);
}

void VerbsConnection::on_rejected(const CmEvent& event) {
  if (port_ == 0 && state_ == State::kConnecting) return fail(Ending::kRefused, {});  // as a probe expects
  if (event.peer.magic == kWireMagic) {
    check_wire_version(event.peer.magic, event.peer.version);
    if (event.peer.lacks == EAGAIN)
      return fail(Ending::kBusy, {FI_EAGAIN, "it has as many connections as its FI_XFER_MAX_CONNECTIONS allows"});
    if (const std::optional<Error> lack = lack_of(event.peer)) return fail(Ending::kFatal, *lack);
    return fail(Ending::kBroken, {FI_ECONNREFUSED, "it could not accept the connection; its log says why"});
  }
  // On iWARP a reject arrives as a reset. So does the loss of a TCP connection that a listener had taken.
  if (event.status == kConsumerReject || event.status == -ECONNRESET) {
    events->on_host_reply(*this, HostReply::kRejected);
    return fail(
        Ending::kBroken,
        {FI_ECONNRESET, "it was rejected: another program has that port, or its host has no route back by that rail",
         "check the address, and the return route there with ip route get"});
  }
  if (event.status != kNoListener && event.status != -ECONNREFUSED) return fail(Ending::kBroken, failure_of(event));
  on_no_listener();
}

// On iWARP the host's own TCP refuses a call to an address whose device has gone.
void VerbsConnection::on_no_listener() {
  fail(is_iwarp_ && port_ != 0 ? Ending::kRefusedOnPath : Ending::kRefused,
       {FI_ECONNREFUSED, "no endpoint listens at that address"});
}

void VerbsConnection::on_cm_event(const CmEvent& event) {
  const bool is_answer = event.type != RDMA_CM_EVENT_ADDR_CHANGE && is_calling_;
  if (is_answer) end_call();
  if (state_ == State::kDraining) return is_answer ? disconnect() : void();
  try {
    switch (event.type) {
      case RDMA_CM_EVENT_ADDR_RESOLVED:
        if (rdma_resolve_route(id_.get(), kRouteMilliseconds) != 0)
          on_unresolved(Error::from_errno("rdma_resolve_route"));
        return;
      case RDMA_CM_EVENT_ROUTE_RESOLVED:
        state_ = State::kConnecting;
        make_queue_pair();
        return call();
      case RDMA_CM_EVENT_ADDR_ERROR:
      case RDMA_CM_EVENT_ROUTE_ERROR: return on_unresolved(failure_of(event));
      case RDMA_CM_EVENT_CONNECT_RESPONSE:
      case RDMA_CM_EVENT_ESTABLISHED:
        if (state_ == State::kConnecting) open(negotiation_->establish(event));
        if (state_ == State::kAccepting) open(negotiation_->establish());
        return;
      case RDMA_CM_EVENT_REJECTED: return on_rejected(event);
      case RDMA_CM_EVENT_DISCONNECTED: return fail(Ending::kBroken, {FI_ECONNRESET, "it disconnected"});
      case RDMA_CM_EVENT_TIMEWAIT_EXIT:
      case RDMA_CM_EVENT_ADDR_CHANGE: return;
      case RDMA_CM_EVENT_DEVICE_REMOVAL:
        return fail(Ending::kPathLost, {FI_ENODEV, "its RDMA device is being removed"});
      default: return fail(Ending::kBroken, failure_of(event));
    }
  } catch (const Error& cause) {
    on_setup_failure(cause);
  }
}

void VerbsConnection::on_setup_failure(const Error& cause) {
  if (cause.code() == FI_ECONNREFUSED) return on_no_listener();
  // rdma_connect fails for a while after a port comes back, but memory and versions do not mend themselves.
  const bool lasting = cause.code() == FI_ENOMEM || cause.code() == FI_EOPNOTSUPP || cause.code() == FI_EMFILE;
  fail(lasting ? Ending::kFatal : cause.code() == FI_ENODEV ? Ending::kNoRoute : Ending::kBroken, cause);
}

void VerbsConnection::on_async_events() {
  if (!mailbox_) return;
  if (mailbox_->has(AsyncMailbox::kFailed))
    fail(Ending::kBroken, {FI_EIO, format("%s failed the queue pair", queues_->nic.name())});
  // Only when the NIC asks. If rdma_notify races with a disconnect, Linux goes on repeating its reply for a minute,
  // and rdma_destroy_id blocks until it has done.
  if (mailbox_->take(AsyncMailbox::kEstablished) && state_ != State::kDraining)
    rdma_notify(id_.get(), IBV_EVENT_COMM_EST);
}

std::string VerbsConnection::describe_device() const {
  if (rail_counts_ != nullptr) return format("%s port %ju", rail_counts_->device, uintmax_t{rail_counts_->port});
  const std::vector<LocalAddress>& rails = host_.context.network.rails;
  const auto local = std::ranges::find(rails, path.from, [](auto& each) { return each.interface.address; });
  return local != rails.end() ? format("%s port %u", local->device.c_str(), local->port) : "";
}

}  // namespace xfer::verbs
