#include "link/verbs/async_events.hpp"

#include <cerrno>
#include <mutex>
#include <unordered_map>
#include <utility>

#include "base/log.hpp"
#include "base/per_process.hpp"

namespace xfer::verbs {
namespace {

struct Mailboxes {
  std::mutex mutex;  // for the inboxes too
  std::unordered_map<AsyncMailbox::Subject, AsyncMailbox*> by_subject;
};

template <typename Concerns>
void fail_all(Concerns concerns) {
  auto& all = per_process<Mailboxes>();
  const std::lock_guard lock(all.mutex);
  for (auto [subject, mailbox] : all.by_subject) {
    const auto* queue_pair = std::get_if<ibv_qp*>(&subject);
    if (queue_pair != nullptr && concerns(**queue_pair)) mailbox->post(AsyncMailbox::kFailed);
  }
}

void post(AsyncMailbox::Event event, AsyncMailbox::Subject subject) {
  auto& all = per_process<Mailboxes>();
  const std::lock_guard lock(all.mutex);
  if (const auto found = all.by_subject.find(subject); found != all.by_subject.end()) found->second->post(event);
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
    case IBV_EVENT_SRQ_LIMIT_REACHED: post(AsyncMailbox::kRanLow, about.srq); return false;
    case IBV_EVENT_CQ_ERR: fail_all([&](ibv_qp& qp) { return qp.send_cq == about.cq; }); return true;
    case IBV_EVENT_SRQ_ERR: fail_all([&](ibv_qp& qp) { return qp.srq == about.srq; }); return true;
    case IBV_EVENT_DEVICE_FATAL: fail_all([&](ibv_qp& qp) { return qp.context == context; }); return true;
    case IBV_EVENT_PORT_ERR: return true;
    default: return false;
  }
}

}  // namespace

std::vector<uint64_t> AsyncInbox::take() {
  const std::lock_guard lock(per_process<Mailboxes>().mutex);
  has_any_.store(false);
  return std::exchange(tokens_, {});
}

AsyncMailbox::AsyncMailbox(Subject subject, AsyncInbox& inbox, uint64_t token)
    : subject_(subject), inbox_(inbox), token_(token) {
  auto& all = per_process<Mailboxes>();
  const std::lock_guard lock(all.mutex);
  all.by_subject[subject] = this;
}

AsyncMailbox::~AsyncMailbox() {
  auto& all = per_process<Mailboxes>();
  const std::lock_guard lock(all.mutex);
  all.by_subject.erase(subject_);
}

void AsyncMailbox::post(Event event) {
  events_.fetch_or(event);
  inbox_.tokens_.push_back(token_);
  inbox_.has_any_.store(true);
}

bool read_async_events(ibv_context* context) {
  for (ibv_async_event event{}; ibv_get_async_event(context, &event) == 0; ibv_ack_async_event(&event)) {
    const fi_log_level level = route(context, event) ? FI_LOG_WARN : FI_LOG_DEBUG;
    XFER_LOG(level, FI_LOG_DOMAIN, "%s: %s", ibv_get_device_name(context->device),
             ibv_event_type_str(event.event_type));
  }
  return errno == EAGAIN || errno == EINTR;
}

}  // namespace xfer::verbs
