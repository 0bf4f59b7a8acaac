// fid_eq: connection events, and what the application writes.
#pragma once

#include <rdma/fi_eq.h>

#include <deque>
#include <map>
#include <mutex>
#include <optional>
#include <vector>

#include "api/completion/waitable.hpp"
#include "api/info/owned.hpp"
#include "api/limits.hpp"
#include "proto/cm/connector.hpp"

namespace xfer {

// Locks are taken in this order: the sources', a worker's, the events'.
class EventQueue : public fid_eq, public Used {
 public:
  using Fid = fid_eq;

  // Binds an endpoint: reading the queue makes progress for its worker. Neither make nor destroy it with that lock.
  class Binding final : public CmEvents {
   public:
    Binding(EventQueue& queue, struct fid& endpoint, const WorkerRef& worker);
    Binding(const Binding&) = delete;
    Binding& operator=(const Binding&) = delete;
    // Takes back the endpoint's unread events.
    ~Binding();

    void report(uint32_t type, Bytes data) override;
    void report_failure(const Error& cause) override;
    void report_rejection(Bytes data) override;
    void report_request(Bytes data, OwnedInfo info);

   private:
    friend EventQueue;
    Use<EventQueue> queue_;
    struct fid& endpoint_;
    const WorkerRef& worker_;
  };

  EventQueue(Fabric& parent, const fi_eq_attr& attributes);

  ssize_t write(uint32_t event, const void* data, size_t length);
  ssize_t read(uint32_t* event, void* data, size_t length, uint64_t flags);
  ssize_t read_failure(fi_eq_err_entry* entry, uint64_t flags);
  ssize_t wait_and_read(uint32_t* event, void* data, size_t length, int timeout, uint64_t flags);
  bool try_wait();
  int control(int command, void* argument);

 private:
  struct Event {
    uint32_t type = 0;
    struct fid* endpoint = nullptr;  // null for what the application wrote
    std::vector<std::byte> data{};
    OwnedInfo info{};
    int error = 0;
    bool data_is_text = false;
  };

  // The worker of one or more bindings.
  struct Source {
    explicit Source(const WorkerRef& of) : worker(of) {}
    ~Source();

    const WorkerRef worker;
    std::optional<WaitDescriptor> descriptor;
    std::optional<Reactor::Watch> watch;
  };

  struct Waiting {
    Waiting() : bell_watch(all, bell.fd(), {}) {}

    Doorbell bell;  // readable while there is an event
    Reactor all;    // never dispatched: it only joins the descriptors
    Reactor::Watch bell_watch;
  };

  void push(Event event);
  void pop();
  int descriptor();
  void find_sources();
  void visit_sources(const std::function<void(Worker&, Source&)>& visit);

  Use<Fabric> fabric_;
  bool writable_;
  std::optional<Waiting> waiting_;
  std::mutex sources_mutex_;
  std::vector<const Binding*> bindings_;
  std::map<const Worker*, Source> sources_;
  std::mutex events_mutex_;
  std::deque<Event> events_;
  std::array<std::byte, kMaxErrorData> error_data_{};  // of the last error entry
};

int open_event_queue(fid_fabric* fabric, fi_eq_attr* attributes, fid_eq** result, void* context);

}  // namespace xfer
