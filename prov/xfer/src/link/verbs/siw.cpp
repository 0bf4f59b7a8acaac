#include "link/verbs/siw.hpp"

#include <atomic>

#include "link/verbs/handles.hpp"

namespace xfer::verbs {
namespace {

std::atomic<decltype(ibv_context_ops::post_send)> drivers_post_send;

int post_without_signal(ibv_qp* queue_pair, ibv_send_wr* requests, ibv_send_wr** refused) {
  const NoPipeSignal guard;
  return drivers_post_send.load()(queue_pair, requests, refused);
}

}  // namespace

NoPipeSignal::NoPipeSignal(bool is_needed) {
  if (!is_needed) return;
  sigemptyset(&pipe_);
  sigaddset(&pipe_, SIGPIPE);
  sigset_t before;
  pthread_sigmask(SIG_BLOCK, &pipe_, &before);
  has_blocked_ = sigismember(&before, SIGPIPE) == 0;
}

NoPipeSignal::~NoPipeSignal() {
  if (!has_blocked_) return;
  const int error = errno;
  const timespec no_wait{};
  sigtimedwait(&pipe_, nullptr, &no_wait);
  pthread_sigmask(SIG_UNBLOCK, &pipe_, nullptr);
  errno = error;
}

void adapt_if_siw(ibv_context& context) {
  if (ibv_device_attr limits{}; ibv_query_device(&context, &limits) != 0 || limits.vendor_id != kSiwVendor) return;
  // Its library takes one offset, 576 KiB, for a failure, and the kernel would give that to every new queue from then
  // on. This queue of 1 MiB covers it for as long as the context is open.
  ibv_create_cq(&context, 16384, nullptr, nullptr, 0);
  // Here, so that other drivers pay nothing for it.
  drivers_post_send = context.ops.post_send;
  context.ops.post_send = post_without_signal;
}

}  // namespace xfer::verbs
