// A device's asynchronous events. All domains of a process share its context, so whoever reads an
// event leaves it for the owner of the queue pair.
#pragma once

#include <infiniband/verbs.h>

#include <atomic>
#include <variant>
#include <vector>

namespace xfer::verbs {

// Says which of a link's mailboxes have had events, so that the link need not look at them all.
class AsyncInbox {
 public:
  [[nodiscard]] bool has_any() const { return has_any_.load(); }
  // Their tokens.
  std::vector<uint64_t> take();

 private:
  friend class AsyncMailbox;

  std::atomic<bool> has_any_{false};
  std::vector<uint64_t> tokens_;
};

// Collects the events of one queue pair, or of a shared receive queue, while it lives.
class AsyncMailbox {
 public:
  enum Event : unsigned { kFailed = 1, kLastReceive = 2, kEstablished = 4, kRanLow = 8 };
  using Subject = std::variant<ibv_qp*, ibv_srq*>;

  AsyncMailbox(Subject subject, AsyncInbox& inbox, uint64_t token);
  AsyncMailbox(const AsyncMailbox&) = delete;
  AsyncMailbox& operator=(const AsyncMailbox&) = delete;
  ~AsyncMailbox();

  [[nodiscard]] bool has(Event event) const { return (events_.load() & event) != 0; }
  bool take(Event event) { return (events_.fetch_and(~event) & event) != 0; }
  // Only for read_async_events.
  void post(Event event);

 private:
  Subject subject_;
  AsyncInbox& inbox_;
  uint64_t token_;
  std::atomic<unsigned> events_{0};
};

// Reads and acknowledges all that there are. The context's descriptor must be non-blocking. False if the device has
// been removed, which leaves the descriptor readable for ever.
bool read_async_events(ibv_context* context);

}  // namespace xfer::verbs
