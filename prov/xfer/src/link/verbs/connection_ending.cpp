#include "link/verbs/connection.hpp"
#include "link/verbs/pack.hpp"

namespace xfer::verbs {
namespace {

using namespace std::chrono_literals;

// Bounds for a card that never says that a queue pair has drained.
constexpr Duration kLongestFlush = 2s;
constexpr Duration kLongestWaitForLastReceive = 50ms;

// A dial that is closed sooner was given up for another reason than its path.
constexpr Duration kDialInVain = 200ms;

}  // namespace

void VerbsConnection::close() {
  if (is_dialling() && now() - began_ >= kDialInVain) host_.paths.mark(dial_.path, Paths::Failure::kDial, now());
  fail(Ending::kBroken, {FI_ECONNABORTED, "the connection was closed on this side"});
}

void VerbsConnection::violated(const char* what) {
  fail(Ending::kFatal, {FI_EIO, format("it broke the protocol: %s", what)});
}

void VerbsConnection::on_refusal() {
  fail_path({FI_EIO, format("%s refused a request: %s", rail_->device.name(), error_text(sends_->refusal()).c_str())});
}

void VerbsConnection::fail(const ibv_wc& completion) {
  if (state_ == State::kDraining) return;
  const int code = completion.status == IBV_WC_RETRY_EXC_ERR ? FI_ETIMEDOUT : FI_EIO;
  const Error cause(code, format("%s: %s", rail_->device.name(), ibv_wc_status_str(completion.status)));
  // A stale key, or what a failure has only flushed, says nothing against the path.
  const bool innocent = completion.status == IBV_WC_REM_ACCESS_ERR || completion.status == IBV_WC_WR_FLUSH_ERR;
  innocent ? fail(Ending::kBroken, cause) : fail_path(cause);
}

// Only the peer's own answer, or the failure of the only path, is final.
void VerbsConnection::fail_dial(Ending ending, const Error& cause) {
  if (!dial_.is_sure || (ending == Ending::kNoRoute && !dial_.is_last_resort)) ending = Ending::kBroken;
  const bool answered = ending == Ending::kRefused || ending == Ending::kFatal;
  if (is_dialling() && !answered && !dial_.knocks_for) host_.paths.mark(dial_.path, Paths::Failure::kDial, now());
  fail(ending, cause);
}

void VerbsConnection::fail_path(const Error& cause) {
  if (state_ == State::kDraining) return;
  if (sends_) ++rail_counts_->failures;
  if (host_.paths.mark(dial_.path, Paths::Failure::kTraffic, now())) {
    XFER_WARN(FI_LOG_EP_CTRL, "lost the rail from %s to %s: %s", dial_.path.from.ip_text().c_str(),
              dial_.path.to.ip_text().c_str(), cause.what());
  }
  fail(Ending::kBroken, cause);
}

void VerbsConnection::fail(Ending ending, Error cause) {
  if (std::exchange(state_, State::kDraining) == State::kDraining) return;
  is_plain_ = false;
  ending_ = ending;
  cause_ = std::move(cause);
  stop_knocking();
  if (bundle_) bundle_->close_lanes();
  host_.draining.push_back(*this);
  if (VerbsConnection* leader = dial_.leader) {
    leader->bundle_->update_leader();
    // A write may still be on its way. Only a new connection proves that the peer has closed the lane against it.
    if (sends_ && (!sends_->empty() || !invisible_writes_.empty())) leader->fail(Ending::kBroken, cause_);
  }
  if (!negotiation_) return;
  ibv_qp_attr attributes{};
  attributes.qp_state = IBV_QPS_ERR;
  device_gone_ = ibv_modify_qp(negotiation_->queue_pair(), &attributes, IBV_QP_STATE) == EIO;
  rdma_disconnect(id_.get());
  send_pack();  // in vain, so that it comes back unconfirmed
  credits_ = 0;
  if (!sends_ || device_gone_) return;
  sends_->mark();
  marker_pending_ = sends_->refusal() == 0;
}

bool VerbsConnection::finish_draining(Time now) {
  if (!draining_since_) draining_since_ = now;
  if (bundle_ && bundle_->has_lanes()) return false;
  if (negotiation_) {
    const Duration waited = now - *draining_since_;
    const bool receiving = negotiation_->queue_pair()->srq != nullptr && !mailbox_->has(AsyncMailbox::kLastReceive);
    if (receiving && waited < kLongestWaitForLastReceive) return false;
    // What the peer's card has been told that we have must be delivered, or it would be lost for good.
    rail_->poll_until_empty();
    if ((marker_pending_ || own_receives_posted_ != 0) && !device_gone_ && waited < kLongestFlush) return false;
  }
  return_unfinished();
  if (announced_) host_.events.on_closed(*this, ending_, cause_);
  return true;
}

void VerbsConnection::return_unfinished() {
  for (Transfer* write : std::exchange(invisible_writes_, {})) end_transfer(*write, Transfer::Outcome::kInterrupted);
  while (sends_ && !sends_->empty()) {
    const SendQueue::Slot slot = sends_->retire_oldest();
    for (size_t index = 0, start = 0; index < slot.frames; ++index) {
      const Bytes frame(slot.packet->bytes + start, load<FrameHeader>(slot.packet->bytes + start).size);
      host_.events.on_unconfirmed(*this, frame);
      start = round_up(start + frame.size(), kPackAlignment);
    }
    if (slot.transfer != nullptr) {
      end_transfer(*slot.transfer,
                   slot.transfer == rejected_ ? Transfer::Outcome::kRejected : Transfer::Outcome::kInterrupted);
    }
    if (slot.packet != nullptr) PacketPool::give_back(*slot.packet);
  }
}

}  // namespace xfer::verbs
