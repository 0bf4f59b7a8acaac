// This host's addresses and rails, and their changes while endpoints run.
#pragma once

#include <memory>
#include <mutex>

#include "base/job.hpp"
#include "base/netlink.hpp"
#include "link/addresses.hpp"

namespace xfer {

struct LocalNetwork {
  std::vector<LocalAddress> rails;  // the addresses whose NICs may carry traffic
  std::vector<Name> addresses;      // of all interfaces, with port 0. Empty if all endpoints share this host
};

// Scans the interfaces on another thread, and only after a change. Any thread may call it.
class NetworkWatch {
 public:
  using Scan = std::shared_ptr<const LocalNetwork>;

  explicit NetworkWatch(const Settings& settings) : settings_(settings), devices_(digest_of_devices()) {}

  // Due now and then. Returns the newest scan, or null if there has been no change.
  Scan look(Time now);
  // Whether that result of look() still holds. It costs one system call.
  bool is_current(const Scan& scan);

 private:
  [[nodiscard]] size_t digest_of_devices() const;
  void scan();

  const Settings& settings_;
  std::mutex mutex_;
  InterfaceEvents events_;
  size_t devices_;
  unsigned scans_due_ = 0;
  Time next_look_{};
  Scan newest_;
  Scan found_;  // the job's
  std::optional<Job> job_;
};

}  // namespace xfer
