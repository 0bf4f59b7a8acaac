#include "link/verbs/connection.hpp"
#include "link/version.hpp"

namespace xfer::verbs {
namespace {

constexpr int kNoListener = 8;  // InfiniBand's "invalid service ID"
constexpr int kConsumerReject = 28;

constexpr Duration kKnockInterval = std::chrono::milliseconds(100);

// Linux can miss a neighbour's quick answer, and then finds it only when the time is up. So the first try is short.
constexpr int kFirstAddressMilliseconds = 200;
constexpr int kSecondAddressMilliseconds = 3800;
constexpr int kRouteMilliseconds = 2000;

Name address_of(const sockaddr* address) { return Name::from_sockaddr(address).value_or(Name{}).with_port(0); }

// A send on a lane then fails it, rather than being tried for ever. The completion passes for that of no request.
void post_empty_receive(ibv_qp* queue_pair) {
  ibv_recv_wr request{~kReceiveBit, nullptr, nullptr, 0};
  ibv_recv_wr* rejected = nullptr;
  check(ibv_post_recv(queue_pair, &request, &rejected), "ibv_post_recv");
}

Error failure_of(const CmEvent& event) {
  const int code = event.status < 0 ? -event.status : FI_ECONNRESET;
  return {code, format("%s (%s)", rdma_event_str(event.type),
                       event.status < 0 ? error_text(code).c_str() : std::to_string(event.status).c_str())};
}

}  // namespace

VerbsConnection::VerbsConnection(Host& host, uint64_t token, const Dial& dial)
    : host_(host),
      state_(State::kResolving),
      dial_(dial),
      token_(token),
      is_lane_(dial.leader != nullptr),
      announced_(!is_lane_ && !dial.knocks_for) {
  has_alternatives = !dial.is_last_resort;
  resolve();
}

VerbsConnection::VerbsConnection(Host& host, uint64_t token, const CmEvent& request)
    : host_(host),
      state_(State::kAccepting),
      dial_{{address_of(rdma_get_local_addr(request.id)), address_of(rdma_get_peer_addr(request.id))}, 0},
      token_(token),
      is_lane_(request.peer.is_lane != 0),
      announced_(false),
      id_(request.id) {
  id_->context = this;
  try {
    check_wire_version(request.peer.magic, request.peer.version);
    if (request.peer.expects != 0 && request.peer.expects != digest_of(host.name))
      throw Error(FI_ENOENT, "it looks for another endpoint");
    if (is_lane_) join_leader(request.peer);
    make_queue_pair();
    negotiation_->accept(request);
    if (is_lane_) dial_.leader->bundle().update_leader();
  } catch (const Error& cause) {
    XFER_LOG(cause.code() == FI_ENOENT ? FI_LOG_DEBUG : FI_LOG_WARN, FI_LOG_EP_CTRL, "refused a connection from %s: %s",
             dial_.path.to.ip_text().c_str(), cause.what());
    reject(id_.get(), cause);
    fail(Ending::kFatal, cause);
  }
}

void VerbsConnection::join_leader(const PrivateData& request) {
  VerbsConnection* leader = host_.find(request.token);
  if (leader == nullptr || leader->is_lane_ || !leader->is_open())
    throw Error(FI_ENOENT, "it asks for a lane of a connection that is not open");
  leader->bundle().admit(*this);
  dial_.leader = leader;
}

Bundle& VerbsConnection::bundle() {
  if (!bundle_) bundle_ = std::make_unique<Bundle>(host_, *this);
  return *bundle_;
}

size_t VerbsConnection::most_rails() const {
  return std::min(host_.options.most_rails, negotiation_->theirs().most_rails);
}

VerbsConnection::~VerbsConnection() {
  if (dial_.leader != nullptr) dial_.leader->bundle_->remove(*this);
  bundle_.reset();
  List<VerbsConnection>::remove_if_held(*this);
  List<VerbsConnection, HasChores>::remove_if_held(*this);
  if (negotiation_) rail_->leave(negotiation_->queue_pair()->qp_num, *this, backed_packets_);
  mailbox_.reset();
  negotiation_.reset();  // the card is done with our buffers only now
  for (Packet* packet : own_receives_) PacketPool::give_back(*packet);
  if (pack_.packet != nullptr) PacketPool::give_back(*pack_.packet);
  if (reserved_ != nullptr) PacketPool::give_back(*reserved_);
}

void VerbsConnection::resolve() {
  const int milliseconds = ++resolutions_ == 1 ? kFirstAddressMilliseconds : kSecondAddressMilliseconds;
  try {
    id_ = host_.resolve(dial_.path, dial_.port, milliseconds);
    id_->context = this;
  } catch (const Error& cause) {
    on_unresolved(cause);
  }
}

// The kernel's view of a neighbour or a route may only be stale, so it gets one more try.
void VerbsConnection::on_unresolved(const Error& cause) {
  if (resolutions_ < 2) return resolve();
  if (dial_.is_last_resort || dial_.is_first_contact) host_.report_unresolved(dial_.path, dial_.port, cause);
  const bool no_route = cause.code() == FI_ENODEV || cause.code() == FI_ENETUNREACH || cause.code() == FI_EADDRNOTAVAIL;
  fail_dial(no_route ? Ending::kNoRoute : Ending::kBroken,
            {FI_EHOSTUNREACH, format("no RDMA path to it was found: %s", cause.what())});
}

void VerbsConnection::make_queue_pair() {
  rail_ = &host_.rail_for(*id_);
  rail_counts_ = &host_.counts_of(rail_->device.name(), id_->port_num);
  card = &rail_->device;
  const uint64_t token = is_lane_ && state_ == State::kConnecting ? dial_.leader->negotiation_->theirs().token : token_;
  negotiation_.emplace(id_.get(), *rail_, host_.options, Purpose{is_lane_, dial_.expects, token});
  rail_->join(negotiation_->queue_pair()->qp_num, *this);
  mailbox_.emplace(negotiation_->queue_pair());
  window_ = negotiation_->ours().credits;
  if (is_lane_) return post_empty_receive(negotiation_->queue_pair());
  while (rail_->shared_queue() == nullptr && own_receives_.size() < kOwnReceives) {
    own_receives_.push_back(&rail_->take_receive_packet());
    if (!post_receive(*own_receives_.back())) throw Error::from_errno("ibv_post_recv");
  }
}

void VerbsConnection::open(const Established& established) {
  stop_knocking();
  sends_.emplace(established, *rail_counts_);
  host_.counts.inline_limit = established.inline_limit();
  credits_ = established.peer().credits;
  kind = LinkKind::kVerbs;
  max_transfer =
      std::max<size_t>(std::min(established.peer().largest_transfer, negotiation_->ours().largest_transfer), kMaxFrame);
  peer_card = card_set(established.peer().card);
  remote = dial_.path.to;
  if (state_ == State::kConnecting && is_lane_) ++host_.counts.lanes_opened;
  if (state_ != State::kDraining) state_ = State::kOpen;
  is_plain_ = is_open() && own_receives_.empty();
  if (is_lane_) {
    dial_.leader->bundle().update_leader();
    return dial_.leader->notify_if_writable();
  }
  announced_ = true;
  host_.events.on_established(*this);
}

void VerbsConnection::knock() {
  if ((knock_ && host_.find(*knock_) != nullptr) || now() < next_knock_) return;
  next_knock_ = now() + kKnockInterval;
  knock_ = host_.knock(*this).token();
}

void VerbsConnection::stop_knocking() {
  if (VerbsConnection* knock = knock_ ? host_.find(*knock_) : nullptr) knock->fail(Ending::kBroken, {});
}

void VerbsConnection::on_rejected(const CmEvent& event) {
  if (dial_.knocks_for) {
    if (VerbsConnection* dialler = host_.find(*dial_.knocks_for)) dialler->life = Life::kListening;
    return fail(Ending::kBroken, {});
  }
  if (event.peer.magic == kWireMagic) {
    check_wire_version(event.peer.magic, event.peer.version);
    if (const std::optional<Error> lack = lack_of(event.peer)) return fail_dial(Ending::kFatal, *lack);
    return fail_dial(Ending::kBroken, {FI_ECONNREFUSED, "it could not accept the connection; its log says why"});
  }
  if (event.status == kConsumerReject) life = Life::kTurnedAway;
  const bool absent = event.status == kNoListener || event.status == -ECONNREFUSED || event.status == -ECONNRESET;
  if (!absent) return fail_dial(Ending::kBroken, failure_of(event));
  fail_dial(Ending::kRefused, {FI_ECONNREFUSED, "no endpoint listens at that address"});
}

void VerbsConnection::on_cm_event(const CmEvent& event) {
  if (state_ == State::kDraining) return;
  try {
    switch (event.type) {
      case RDMA_CM_EVENT_ADDR_RESOLVED:
        if (rdma_resolve_route(id_.get(), kRouteMilliseconds) != 0)
          on_unresolved(Error::from_errno("rdma_resolve_route"));
        return;
      case RDMA_CM_EVENT_ROUTE_RESOLVED:
        state_ = State::kConnecting;
        make_queue_pair();
        return negotiation_->connect();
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
      case RDMA_CM_EVENT_DEVICE_REMOVAL: return fail_path({FI_ENODEV, "its RDMA device is being removed"});
      default: return fail_dial(Ending::kBroken, failure_of(event));
    }
  } catch (const Error& cause) {
    // rdma_connect fails for a while after a port comes back, but memory and versions do not mend themselves.
    const bool lasting = cause.code() == FI_ENOMEM || cause.code() == FI_EOPNOTSUPP || cause.code() == FI_EMFILE;
    fail_dial(lasting ? Ending::kFatal : cause.code() == FI_ENODEV ? Ending::kNoRoute : Ending::kBroken, cause);
  }
}

void VerbsConnection::on_async_events() {
  if (!mailbox_) return;
  if (mailbox_->has(AsyncMailbox::kFailed))
    fail(Ending::kBroken, {FI_EIO, format("%s failed the queue pair", rail_->device.name())});
  // Only when the card asks. If rdma_notify races with a disconnect, Linux goes on repeating its reply for a minute,
  // and rdma_destroy_id blocks until it has done.
  if (mailbox_->take(AsyncMailbox::kEstablished) && state_ != State::kDraining)
    rdma_notify(id_.get(), IBV_EVENT_COMM_EST);
}

std::string VerbsConnection::describe_device() const {
  if (rail_counts_ != nullptr) return format("%s port %ju", rail_counts_->device, uintmax_t{rail_counts_->port});
  const LocalAddress* local = host_.paths.local(dial_.path.from);
  return local != nullptr ? format("%s port %u", local->device.c_str(), local->port) : "";
}

std::string VerbsConnection::describe_rails() const {
  const std::vector<const VerbsConnection*> rails = bundle_ ? bundle_->open_rails() : std::vector{this};
  std::string text = format("%zu %s:", rails.size(), rails.size() == 1 ? "rail" : "rails");
  for (const VerbsConnection* rail : rails) {
    text +=
        format("%s %s port %u, from %s to %s", rail == this ? "" : ";", rail->rail_->device.name(), rail->id_->port_num,
               address_of(rdma_get_local_addr(rail->id_.get())).ip_text().c_str(), rail->remote.ip_text().c_str());
  }
  return text;
}

}  // namespace xfer::verbs
