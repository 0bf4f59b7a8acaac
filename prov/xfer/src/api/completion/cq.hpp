// fid_cq.
#pragma once

#include "api/completion/waitable.hpp"
#include "api/limits.hpp"

namespace xfer {

struct Cq : fid_cq, Waitable {
  using Fid = fid_cq;

  Cq(Domain& parent, fi_wait_obj wait_object) : fid_cq{}, Waitable(parent, wait_object) {}

  template <typename Entry>
  ssize_t take(void* buffer, size_t count, fi_addr_t* sources);
  template <typename Entry>
  ssize_t wait_and_take(void* buffer, size_t count, fi_addr_t* sources, int timeout);
  ssize_t take_failure(fi_cq_err_entry& entry);
  void signal();
  bool try_wait();
  // It is about to get the receives of an FI_EP_DGRAM endpoint.
  void expect_datagrams();

  CompletionQueue completions;
  const fi_ops_cq* plain_ops = nullptr;  // those of its format

 private:
  bool signalled_ = false;
  std::array<std::byte, kMaxErrorData> error_data_{};  // of the last error entry
};

int open_queue(fid_domain* domain, fi_cq_attr* attributes, fid_cq** result, void* context);

}  // namespace xfer
