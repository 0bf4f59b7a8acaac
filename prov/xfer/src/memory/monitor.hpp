// Decides what the process's one userfaultfd watches, on behalf of all registration caches.
#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "base/clock.hpp"
#include "memory/pending_drops.hpp"
#include "memory/range.hpp"
#include "memory/userfault.hpp"

namespace xfer {

// A mapping is always watched as a whole. Watching a part would split one in two, and mremap fails across such a seam.
class Monitor {
 public:
  class Watch;
  using Holds = std::multimap<Range, Watch*>;

  // Keeps some pages watched. Each later change to them is in the ring, or makes check() fail.
  class Watch {
   public:
    explicit Watch(Monitor& monitor) : monitor_(monitor) {}
    Watch(const Watch&) = delete;
    Watch& operator=(const Watch&) = delete;
    ~Watch();

    // Userfault::check for some of the pages, which may span mappings.
    [[nodiscard]] Userfault::State check(Range pages) const;

   private:
    friend class Monitor;

    Monitor& monitor_;
    std::vector<Range> mappings_;  // those that are private and anonymous
    std::optional<Holds::iterator> hold_;
    std::atomic<bool> lost_{false};
  };

  // Starts it at the first call in each process. Null, after one line in the log, if it cannot run.
  static Monitor* instance();

  [[nodiscard]] const Userfault& events() const { return *events_; }

  enum class Kinds : uint8_t {
    kPrivateAnonymous,
    kAny,  // that the kernel takes: from Linux 5.19 on, shared memory and huge pages too. They stay watched for good
  };

  // Null unless all of `pages` are of those kinds, and their replacement is sure to be seen.
  std::unique_ptr<Watch> watch(Range pages, Kinds kinds = Kinds::kPrivateAnonymous);

  // Stops watching the mappings that no Watch needs, so that unmapping them no longer waits for our thread.
  void tidy();
  // The same, but at most a few times a second, and cheap when no Watch has ended.
  void tidy_if_due();

  const Monitor* const of_parent;  // stays reachable, for leak checkers

 private:
  explicit Monitor(const Monitor* inherited) : of_parent(inherited) {}

  bool start();
  bool may_add_mappings();
  bool mark_lost_watches(const Watch& next);

  const uint32_t generation_ = fork_generation();
  std::atomic<bool> untidy_{false};

  std::mutex mutex_;  // for all below; the thread that reads events never takes it
  bool tried_to_start_ = false;
  Userfault* events_ = nullptr;
  uint64_t cursor_ = 0;
  PendingDrops drops_;
  Holds held_;
  uint64_t requests_ = 0;
  bool scarce_ = false;
  Time next_tidy_;
};

}  // namespace xfer
