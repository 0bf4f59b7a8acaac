#include "link/verbs/connection.hpp"
#include "link/version.hpp"

namespace xfer::verbs {
namespace {

using namespace std::chrono_literals;

constexpr int kNoListener = 8;  // InfiniBand's "invalid service ID"

// Bounds for a card that never says that a queue pair has drained.
constexpr Duration kLongestFlush = 2s;
constexpr Duration kLongestWaitForLastReceive = 50ms;

Error failure_of(const CmEvent& event) {
  const int code = event.status < 0 ? -event.status : FI_ECONNRESET;
  return {code, format("%s (%s)", rdma_event_str(event.type),
                       event.status < 0 ? error_text(code).c_str() : std::to_string(event.status).c_str())};
}

}  // namespace

VerbsConnection::VerbsConnection(Host& host, const Name& name)
    : host_(host), state_(State::kResolving), name_(name), announced_(true) {
  resolve();
}

VerbsConnection::VerbsConnection(Host& host, const CmEvent& request)
    : host_(host), state_(State::kAccepting), announced_(false), id_(request.id) {
  id_->context = this;
  try {
    check_wire_version(request.peer.magic, request.peer.version);
    make_queue_pair();
    negotiation_->accept(request);
  } catch (const Error& cause) {
    const auto caller = Name::from_sockaddr(rdma_get_peer_addr(id_.get()));
    XFER_WARN(FI_LOG_EP_CTRL, "refused a connection from %s: %s", caller ? caller->ip_text().c_str() : "a peer",
              cause.what());
    reject(id_.get());
    fail(Ending::kFatal, cause);
  }
}

VerbsConnection::~VerbsConnection() {
  List<VerbsConnection>::remove_if_held(*this);
  List<VerbsConnection, HasChores>::remove_if_held(*this);
  if (negotiation_) rail_->leave(negotiation_->queue_pair()->qp_num, backed_packets_);
  mailbox_.reset();
  negotiation_.reset();  // the card is done with our buffers only now
  for (Packet* packet : own_receives_) PacketPool::give_back(*packet);
  if (reserved_ != nullptr) PacketPool::give_back(*reserved_);
}

void VerbsConnection::resolve() {
  ++resolutions_;
  try {
    id_ = host_.resolve(name_);
    id_->context = this;
  } catch (const Error& cause) {
    on_unresolved(cause);
  }
}

// The kernel's view of a neighbour or a route may only be stale, so it gets one more try.
void VerbsConnection::on_unresolved(const Error& cause) {
  if (resolutions_ < 2) return resolve();
  host_.report_unresolved(name_, cause);
  const bool no_route = cause.code() == FI_ENODEV || cause.code() == FI_ENETUNREACH || cause.code() == FI_EADDRNOTAVAIL;
  fail(no_route ? Ending::kNoRoute : Ending::kBroken,
       {FI_EHOSTUNREACH, format("no RDMA path to it was found: %s", cause.what())});
}

void VerbsConnection::make_queue_pair() {
  rail_ = &host_.rail_for(*id_);
  negotiation_.emplace(id_.get(), *rail_, host_.options);
  rail_->join(negotiation_->queue_pair()->qp_num, *this);
  mailbox_.emplace(negotiation_->queue_pair());
  window_ = negotiation_->ours().credits;
  while (rail_->shared_queue() == nullptr && own_receives_.size() < kOwnReceives) {
    own_receives_.push_back(&rail_->take_receive_packet());
    if (!post_receive(*own_receives_.back())) throw Error::from_errno("ibv_post_recv");
  }
}

void VerbsConnection::open(const Established& established) {
  sends_.emplace(established, *rail_, host_.counts);
  credits_ = established.peer().credits;
  kind = LinkKind::kVerbs;
  max_transfer =
      std::max<size_t>(std::min(established.peer().largest_transfer, negotiation_->ours().largest_transfer), kMaxFrame);
  region_host = &rail_->device;
  if (state_ != State::kDraining) state_ = State::kOpen;
  announced_ = true;
  host_.events.on_established(*this);
}

void VerbsConnection::on_rejected(const CmEvent& event) {
  if (event.peer.magic == kWireMagic) {
    check_wire_version(event.peer.magic, event.peer.version);
    return fail(Ending::kBroken, {FI_ECONNREFUSED, "it could not accept the connection; its log says why"});
  }
  const bool absent = event.status == kNoListener || event.status == -ECONNREFUSED || event.status == -ECONNRESET;
  if (!absent) return fail(Ending::kBroken, failure_of(event));
  fail(Ending::kRefused, {FI_ECONNREFUSED, "no endpoint listens at that address"});
}

void VerbsConnection::on_cm_event(const CmEvent& event) {
  if (state_ == State::kDraining) return;
  try {
    switch (event.type) {
      case RDMA_CM_EVENT_ADDR_RESOLVED:
        if (rdma_resolve_route(id_.get(), kResolveMilliseconds) != 0)
          on_unresolved(Error::from_errno("rdma_resolve_route"));
        return;
      case RDMA_CM_EVENT_ROUTE_RESOLVED:
        state_ = State::kConnecting;
        make_queue_pair();
        return negotiation_->connect();
      case RDMA_CM_EVENT_ADDR_ERROR:
      case RDMA_CM_EVENT_ROUTE_ERROR: return on_unresolved(failure_of(event));
      case RDMA_CM_EVENT_ESTABLISHED:
        if (state_ == State::kConnecting) open(negotiation_->establish(event.peer));
        if (state_ == State::kAccepting) open(negotiation_->establish());
        return;
      case RDMA_CM_EVENT_REJECTED: return on_rejected(event);
      case RDMA_CM_EVENT_DISCONNECTED: return fail(Ending::kBroken, {FI_ECONNRESET, "it disconnected"});
      case RDMA_CM_EVENT_TIMEWAIT_EXIT:
      case RDMA_CM_EVENT_ADDR_CHANGE: return;
      default: return fail(Ending::kBroken, failure_of(event));
    }
  } catch (const Error& cause) {
    // rdma_connect fails for a while after a port comes back, but memory and versions do not mend themselves.
    const bool lasting = cause.code() == FI_ENOMEM || cause.code() == FI_EOPNOTSUPP || cause.code() == FI_EMFILE;
    fail(lasting ? Ending::kFatal : cause.code() == FI_ENODEV ? Ending::kNoRoute : Ending::kBroken, cause);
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

std::string VerbsConnection::describe_rails() const {
  const auto text = [](const sockaddr* address) { return Name::from_sockaddr(address).value_or(Name{}).ip_text(); };
  return format("1 rail: %s port %u, from %s to %s", rail_->device.name(), id_->port_num,
                text(rdma_get_local_addr(id_.get())).c_str(), text(rdma_get_peer_addr(id_.get())).c_str());
}

void VerbsConnection::close() { fail(Ending::kBroken, {FI_ECONNABORTED, "the connection was closed on this side"}); }

void VerbsConnection::on_refusal() {
  fail(Ending::kBroken,
       {FI_EIO, format("%s refused a request: %s", rail_->device.name(), error_text(sends_->refusal()).c_str())});
}

void VerbsConnection::fail(const ibv_wc& completion) {
  if (state_ == State::kDraining) return;
  const int code = completion.status == IBV_WC_RETRY_EXC_ERR ? FI_ETIMEDOUT : FI_EIO;
  fail(Ending::kBroken, {code, format("%s: %s", rail_->device.name(), ibv_wc_status_str(completion.status))});
}

void VerbsConnection::fail(Ending ending, Error cause) {
  if (std::exchange(state_, State::kDraining) == State::kDraining) return;
  ending_ = ending;
  cause_ = std::move(cause);
  credits_ = 0;
  host_.draining.push_back(*this);
  if (!negotiation_) return;
  ibv_qp_attr attributes{};
  attributes.qp_state = IBV_QPS_ERR;
  ibv_modify_qp(negotiation_->queue_pair(), &attributes, IBV_QP_STATE);
  rdma_disconnect(id_.get());
  if (!sends_) return;
  sends_->mark();
  marker_pending_ = sends_->refusal() == 0;
}

bool VerbsConnection::finish_draining(Time now) {
  if (!draining_since_) draining_since_ = now;
  if (negotiation_) {
    const Duration waited = now - *draining_since_;
    const bool receiving = rail_->shared_queue() != nullptr && !mailbox_->has(AsyncMailbox::kLastReceive);
    if (receiving && waited < kLongestWaitForLastReceive) return false;
    // What the peer's card has been told that we have must be delivered, or it would be lost for good.
    rail_->poll_until_empty();
    if ((marker_pending_ || own_receives_posted_ != 0) && waited < kLongestFlush) return false;
  }
  return_unfinished();
  if (announced_) host_.events.on_closed(*this, ending_, cause_);
  return true;
}

void VerbsConnection::return_unfinished() {
  for (Transfer* write : std::exchange(invisible_writes_, {})) end_transfer(*write, Transfer::Outcome::kInterrupted);
  while (sends_ && !sends_->empty()) {
    const SendQueue::Slot slot = sends_->retire_oldest();
    if (slot.kind == SendQueue::Slot::Kind::kFrame) {
      host_.events.on_unconfirmed(*this, {slot.packet->bytes, load<FrameHeader>(slot.packet->bytes).size});
    } else if (slot.transfer != nullptr) {
      end_transfer(*slot.transfer,
                   slot.transfer == rejected_ ? Transfer::Outcome::kRejected : Transfer::Outcome::kInterrupted);
    }
    if (slot.packet != nullptr) PacketPool::give_back(*slot.packet);
  }
}

}  // namespace xfer::verbs
