#include "link/verbs/connection.hpp"
#include "link/verbs/siw.hpp"

namespace xfer::verbs {
namespace {

using namespace std::chrono_literals;

// Bounds for a NIC that never says that a queue pair has drained.
constexpr Duration kLongestFlush = 2s;
constexpr Duration kLongestWaitForLastReceive = 50ms;

}  // namespace

void VerbsConnection::close() { fail(Ending::kBroken, {FI_ECONNABORTED, "the connection was closed on this side"}); }

void VerbsConnection::violated(const char* what) {
  fail(Ending::kFatal, {FI_EIO, format("it broke the protocol: %s", what)});
}

void VerbsConnection::on_refusal() {
  fail(Ending::kPathLost,
       {FI_EIO, format("%s refused a request: %s", queues_->nic.name(), error_text(sends_->refusal()).c_str())});
}

void VerbsConnection::fail(const ibv_wc& completion) {
  const int code = completion.status == IBV_WC_RETRY_EXC_ERR ? FI_ETIMEDOUT : FI_EIO;
  const Error cause(code, format("%s: %s", queues_->nic.name(), ibv_wc_status_str(completion.status)));
  // A stale key, or what a failure has only flushed, says nothing against the path.
  const bool innocent = completion.status == IBV_WC_REM_ACCESS_ERR || completion.status == IBV_WC_WR_FLUSH_ERR;
  fail(innocent ? Ending::kBroken : Ending::kPathLost, cause);
}

void VerbsConnection::fail(Ending ending, Error cause) {
  if (std::exchange(state_, State::kDraining) == State::kDraining) return;
  is_plain_ = false;
  ending_ = ending;
  cause_ = std::move(cause);
  if (ending == Ending::kPathLost && sends_) ++rail_counts_->failures;
  stop_probing();
  List<VerbsConnection>::remove_if_held(*this);
  host_.draining.push_back(*this);
  if (negotiation_ && !is_calling_) disconnect();
}

void VerbsConnection::disconnect() {
  const NoPipeSignal guard(is_iwarp_);
  ibv_qp_attr attributes{};
  attributes.qp_state = IBV_QPS_ERR;
  device_gone_ = ibv_modify_qp(negotiation_->queue_pair(), &attributes, IBV_QP_STATE) == EIO;
  rdma_disconnect(id_.get());
  if (!sends_) return;
  close_pack();  // the failed queue pair flushes it, and its frames are then reported as unconfirmed
  credits_ = 0;
  if (!device_gone_) sends_->stage_marker();
  sends_->ring();
  marker_pending_ = !device_gone_ && sends_->refusal() == 0;
}

bool VerbsConnection::finish_draining(Time now) {
  if (!draining_since_) draining_since_ = now;
  look_at_call();
  if (negotiation_ && !is_calling_) {
    const Duration waited = now - *draining_since_;
    const bool receiving = negotiation_->queue_pair()->srq != nullptr && !mailbox_->has(AsyncMailbox::kLastReceive);
    if (receiving && waited < kLongestWaitForLastReceive) return false;
    // The event may only be waiting for a thread that has had no turn.
    if (receiving) read_async_events(negotiation_->queue_pair()->context);
    // What the peer's NIC has been told that we have must be delivered, or it would be lost for good.
    queues_->poll_until_empty<VerbsConnection>();
    // siw has flushed all that it ever will by the time that the queue pair is in its error state.
    const bool is_flushing = (marker_pending_ || own_receives_posted_ != 0) && !device_gone_ && !queues_->nic.is_siw();
    if (is_flushing && waited < kLongestFlush) return false;
  }
  return_unfinished();
  if (std::exchange(is_counted_, false)) --host_.primaries;
  if (std::exchange(announced_, false)) events->on_closed(*this, ending_, cause_);
  return !is_calling_;
}

void VerbsConnection::return_unfinished() {
  for (Transfer* transfer : std::exchange(unflushed_, {})) end_transfer(*transfer, Transfer::Outcome::kInterrupted);
  while (sends_ && !sends_->empty()) {
    const SendQueue::Slot slot = sends_->retire_oldest();
    for (size_t index = 0, start = 0; index < slot.frames; ++index) {
      const Bytes frame(slot.packet->bytes + start, load<FrameHeader>(slot.packet->bytes + start).size);
      events->on_unconfirmed(frame);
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
