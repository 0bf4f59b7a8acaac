// Making up for two defects of the kernel's software iWARP.
#pragma once

#include <infiniband/verbs.h>

#include <csignal>

namespace xfer::verbs {

// siw writes to its socket within the caller's system call, so a peer that has hung up would end this process.
// While this lives, the calling thread gets no SIGPIPE.
class NoPipeSignal {
 public:
  explicit NoPipeSignal(bool is_needed = true);
  NoPipeSignal(const NoPipeSignal&) = delete;
  NoPipeSignal& operator=(const NoPipeSignal&) = delete;
  ~NoPipeSignal();

 private:
  sigset_t pipe_{};
  bool has_blocked_ = false;
};

// For a context that has just been opened, of any driver.
void adapt_if_siw(ibv_context& context);

}  // namespace xfer::verbs
