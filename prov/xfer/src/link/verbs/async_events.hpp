// A device's asynchronous events. All domains of a process share its context, so whoever reads an
// event leaves it for the owner of the queue pair.
#pragma once

#include <infiniband/verbs.h>

#include <atomic>

namespace xfer::verbs {

// Collects the events of one queue pair while it lives.
class AsyncMailbox {
 public:
  enum Event : unsigned { kFailed = 1, kLastReceive = 2, kEstablished = 4 };

  explicit AsyncMailbox(ibv_qp* queue_pair);
  AsyncMailbox(const AsyncMailbox&) = delete;
  AsyncMailbox& operator=(const AsyncMailbox&) = delete;
  ~AsyncMailbox();

  [[nodiscard]] bool has(Event event) const { return (events_.load() & event) != 0; }
  bool take(Event event) { return (events_.fetch_and(~event) & event) != 0; }
  void post(Event event) { events_.fetch_or(event); }

 private:
  ibv_qp* queue_pair_;
  std::atomic<unsigned> events_{0};
};

// Reads and acknowledges all that there are. The context's descriptor must be non-blocking. False if the device has
// been removed, which leaves the descriptor readable for ever.
bool read_async_events(ibv_context* context);

// Changes whenever a mailbox gets an event.
uint64_t async_event_count();

}  // namespace xfer::verbs
