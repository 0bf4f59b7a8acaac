#include "link/verbs/async_events.hpp"

#include <cerrno>
#include <mutex>
#include <unordered_map>

#include "base/log.hpp"
#include "base/per_process.hpp"

namespace xfer::verbs {
namespace {

struct Mailboxes {
  std::mutex mutex;
  std::unordered_map<ibv_qp*, AsyncMailbox*> by_queue_pair;
  std::atomic<uint64_t> count{0};
};

template <typename Concerns>
void post(AsyncMailbox::Event event, Concerns concerns) {
  auto& all = per_process<Mailboxes>();
  const std::lock_guard lock(all.mutex);
  for (auto [queue_pair, mailbox] : all.by_queue_pair) {
    if (concerns(*queue_pair)) mailbox->post(event);
  }
  ++all.count;
}

void post(AsyncMailbox::Event event, ibv_qp* queue_pair) {
  auto& all = per_process<Mailboxes>();
  const std::lock_guard lock(all.mutex);
  if (const auto found = all.by_queue_pair.find(queue_pair); found != all.by_queue_pair.end())
    found->second->post(event);
  ++all.count;
}

// Returns whether the user should hear of it.
bool route(const ibv_context* context, const ibv_async_event& event) {
  const auto& about = event.element;
  switch (event.event_type) {
    case IBV_EVENT_QP_LAST_WQE_REACHED: post(AsyncMailbox::kLastReceive, about.qp); return false;
    case IBV_EVENT_COMM_EST: post(AsyncMailbox::kEstablished, about.qp); return false;
    case IBV_EVENT_QP_ACCESS_ERR: post(AsyncMailbox::kFailed, about.qp); return false;  // a peer's stale key
    case IBV_EVENT_QP_FATAL:
    case IBV_EVENT_QP_REQ_ERR: post(AsyncMailbox::kFailed, about.qp); return true;
    case IBV_EVENT_CQ_ERR: post(AsyncMailbox::kFailed, [&](ibv_qp& qp) { return qp.send_cq == about.cq; }); return true;
    case IBV_EVENT_SRQ_ERR: post(AsyncMailbox::kFailed, [&](ibv_qp& qp) { return qp.srq == about.srq; }); return true;
    case IBV_EVENT_DEVICE_FATAL:
      post(AsyncMailbox::kFailed, [&](ibv_qp& qp) { return qp.context == context; });
      return true;
    case IBV_EVENT_PORT_ERR: return true;
    default: return false;
  }
}

}  // namespace

AsyncMailbox::AsyncMailbox(ibv_qp* queue_pair) : queue_pair_(queue_pair) {
  auto& all = per_process<Mailboxes>();
  const std::lock_guard lock(all.mutex);
  all.by_queue_pair[queue_pair] = this;
}

AsyncMailbox::~AsyncMailbox() {
  auto& all = per_process<Mailboxes>();
  const std::lock_guard lock(all.mutex);
  all.by_queue_pair.erase(queue_pair_);
}

bool read_async_events(ibv_context* context) {
  for (ibv_async_event event{}; ibv_get_async_event(context, &event) == 0; ibv_ack_async_event(&event)) {
    const fi_log_level level = route(context, event) ? FI_LOG_WARN : FI_LOG_DEBUG;
    XFER_LOG(level, FI_LOG_DOMAIN, "%s: %s", ibv_get_device_name(context->device),
             ibv_event_type_str(event.event_type));
  }
  return errno == EAGAIN || errno == EINTR;
}

uint64_t async_event_count() { return per_process<Mailboxes>().count.load(); }

}  // namespace xfer::verbs
