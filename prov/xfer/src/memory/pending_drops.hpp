// madvise sends its event first, drops the pages afterwards, and sends nothing when it is done. Pages pinned in
// between would go stale unnoticed, so such a range is not cached until each thread has been seen outside that call.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <vector>

#include "memory/range.hpp"

namespace xfer {

class PendingDrops {
 public:
  // Call it after the event has been read.
  void add(Range range);

  // Whether a madvise that was added may still drop some of `pages`. Reads /proc if one overlaps them.
  bool threaten(Range pages);

 private:
  struct Suspect {
    pid_t thread = 0;
    int64_t user_time = 0;
  };

  bool list_suspects();
  void clear_suspects();

  std::vector<Range> recent_;  // added since the suspects were listed
  std::vector<Range> older_;   // safe once no suspect is left
  std::vector<Suspect> suspects_;
};

}  // namespace xfer
