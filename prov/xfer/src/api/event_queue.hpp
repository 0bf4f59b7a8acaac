// fid_eq. Unconnected endpoints have no events, so it holds only what the application writes.
#pragma once

#include <rdma/fi_eq.h>

#include <deque>
#include <mutex>
#include <optional>
#include <vector>

#include "api/fabric.hpp"

namespace xfer {

class EventQueue : public fid_eq, public Used {
 public:
  using Fid = fid_eq;

  EventQueue(Fabric& parent, const fi_eq_attr& attributes);

  ssize_t write(uint32_t event, const void* data, size_t length);
  ssize_t read(uint32_t* event, void* data, size_t length, uint64_t flags);
  ssize_t wait_and_read(uint32_t* event, void* data, size_t length, int timeout, uint64_t flags);
  bool try_wait();
  int control(int command, void* argument);

 private:
  struct Event {
    uint32_t type;
    std::vector<std::byte> data;
  };

  const Doorbell& bell() const;

  Use<Fabric> fabric_;
  bool writable_;
  std::optional<Doorbell> bell_;  // readable while there is an event
  std::mutex mutex_;
  std::deque<Event> events_;
};

int open_event_queue(fid_fabric* fabric, fi_eq_attr* attributes, fid_eq** result, void* context);

}  // namespace xfer
