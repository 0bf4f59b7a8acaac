// The one thing that xfer prints unasked: all that it knows, when a second try has failed too.
#pragma once

#include <rdma/fi_ext_xfer.h>

#include <string>
#include <vector>

#include "base/clock.hpp"

namespace xfer {

// Limits the dumps of one endpoint, and counts them.
class Dumps {
 public:
  Dumps(bool shown, fi_xfer_counts& counts) : shown_(shown), counts_(counts) {}

  // Whether there is to be a dump about `subject`, a number that is the same for a repeat.
  bool admit(uint64_t subject);
  // Unless a setting silences it.
  void write(const std::string& line) const;

  void tick(Time now);

 private:
  bool shown_;
  fi_xfer_counts& counts_;
  std::vector<uint64_t> recent_;  // the subjects of this period
  Time period_end_{};
};

}  // namespace xfer
