// fid_eq: connection events, and what the application writes.
#pragma once

#include <rdma/fi_eq.h>

#include <deque>
#include <list>
#include <mutex>
#include <optional>
#include <vector>

#include "api/fabric.hpp"
#include "api/limits.hpp"
#include "api/progress.hpp"

namespace xfer {

struct InfoDeleter {
  void operator()(fi_info* info) const { fi_freeinfo(info); }
};
using OwnedInfo = std::unique_ptr<fi_info, InfoDeleter>;

// Locks are taken in this order: the sources', a domain's, the events'.
class EventQueue : public fid_eq, public Used {
 public:
  using Fid = fid_eq;

  // Binds an endpoint: reading the queue makes progress for its domain. Neither make nor destroy it with that lock.
  class Binding {
   public:
    Binding(EventQueue& queue, struct fid& endpoint, Progress& progress);
    Binding(const Binding&) = delete;
    Binding& operator=(const Binding&) = delete;
    // Takes back the endpoint's unread events.
    ~Binding();

    void report(uint32_t type, Bytes data = {}, OwnedInfo info = nullptr);
    void report_failure(const Error& cause);
    void report_rejection(Bytes data);

   private:
    Use<EventQueue> queue_;
    struct fid& endpoint_;
    Progress& progress_;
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

  struct Source {
    explicit Source(Progress& of) : progress(of) {}

    Progress& progress;
    size_t bindings = 0;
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
  [[nodiscard]] int descriptor() const;

  Use<Fabric> fabric_;
  bool writable_;
  std::optional<Waiting> waiting_;
  std::mutex sources_mutex_;
  std::list<Source> sources_;
  std::mutex events_mutex_;
  std::deque<Event> events_;
  std::array<std::byte, kMaxErrorData> error_data_{};  // of the last error entry
};

int open_event_queue(fid_fabric* fabric, fi_eq_attr* attributes, fid_eq** result, void* context);

}  // namespace xfer
