// On iWARP a send or write completes once the local TCP has it, and a silent peer fails nothing for many minutes. So
// only a read behind a request shows that it has arrived, and the wait for that read is timed here.
#include "link/verbs/connection.hpp"

namespace xfer::verbs {
namespace {

// So that time in which this process stood still does not count.
constexpr unsigned kLeastSilentLooks = 3;

}  // namespace

void VerbsConnection::call() {
  if (queues_->nic.is_siw()) {
    // Its rdma_connect waits for TCP, which to a silent host takes minutes.
    call_.emplace("xfer-dial", [this] {
      try {
        negotiation_->connect();
      } catch (...) {
        call_failure_ = current_error();
      }
    });
    host_.calling.push_back(*this);
  } else {
    negotiation_->connect();
  }
  is_calling_ = is_iwarp_;
}

void VerbsConnection::end_call() {
  call_.reset();
  is_calling_ = false;
  if (state_ != State::kDraining) List<VerbsConnection>::remove_if_held(*this);
}

// No event follows a call that has failed.
void VerbsConnection::look_at_call() {
  if (!has_call_failed()) return;
  end_call();
  state_ == State::kDraining ? disconnect() : on_setup_failure(*call_failure_);
}

// Whether the completion of that request shows that the peer has all up to it. If not, one that does will follow.
bool VerbsConnection::confirms(uint64_t id) {
  // TCP takes short requests although the peer is silent, but soon no long one.
  const Transfer* transfer = sends_->slot(id).transfer;
  const bool is_read = sends_->is_read(id);
  if (is_read || (transfer != nullptr && transfer->local.length >= SendQueue::kLongTransfer)) silent_looks_ = 0;
  if (is_read) return true;
  if (!sends_->has_flush_behind(id)) {
    flush_due_ = true;
    queues_->defer(*this);
  }
  return false;
}

void VerbsConnection::await_confirmation(Time now) {
  if (sends_->empty()) {
    silent_looks_ = 0;
    return;
  }
  if (silent_looks_++ == 0) {
    silent_since_ = now;
    return;
  }
  if (flushes_ == 0) {
    flush_due_ = true;
    queues_->defer(*this);
  }
  // An InfiniBand NIC may take four times as long as it is told to. TCP's repeats are slower, and need all of that.
  const Settings& settings = host_.context.settings;
  if (settings.ack_timeout != 0 && silent_looks_ > kLeastSilentLooks &&
      now - silent_since_ > 4 * settings.time_of_retries())
    fail(Ending::kPathLost, {FI_ETIMEDOUT, format("%s: the peer's NIC does not answer", queues_->nic.name())});
}

}  // namespace xfer::verbs
