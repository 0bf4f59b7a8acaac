// Words for what an endpoint has not completed, and for whom each operation waits.
#pragma once

#include <string>
#include <vector>

#include "engine/core.hpp"

namespace xfer {

// "tagged send", "RMA read" and so on, from the flags of a completion.
const char* operation_name(uint64_t flags);

// Empty if nothing is pending. Long lists are cut short.
std::vector<std::string> describe_pending(Core& core);

// Logs that description once nothing has moved for FI_XFER_STALL_DUMP, and again only if it has changed.
class StallWatch {
 public:
  void tick(Core& core, Time now);

 private:
  uint64_t movement_ = 0;
  std::optional<Time> still_since_;
  Time next_look_{};
  std::vector<std::string> shown_;
};

}  // namespace xfer
