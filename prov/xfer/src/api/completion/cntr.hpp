// fid_cntr.
#pragma once

#include "api/completion/waitable.hpp"

namespace xfer {

struct Cntr : fid_cntr, Waitable {
  using Fid = fid_cntr;

  Cntr(Domain& parent, fi_wait_obj wait_object) : fid_cntr{}, Waitable(parent, wait_object) {}

  int wait(uint64_t threshold, int timeout);
  bool try_wait();

  Counter counter;

 private:
  std::pair<uint64_t, uint64_t> seen_by_try_wait_{};
};

int open_counter(fid_domain* domain, fi_cntr_attr* attributes, fid_cntr** result, void* context);

}  // namespace xfer
