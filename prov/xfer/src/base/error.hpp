#pragma once

#include <rdma/fi_errno.h>

#include <cerrno>
#include <exception>
#include <string>
#include <utility>

#include "base/log.hpp"

namespace xfer {

// A failure and its cause. Set-up code throws it, and the API layer logs it and returns the code.
class Error : public std::exception {
 public:
  Error() = default;
  Error(int code, std::string cause) : code_(code), cause_(std::move(cause)) {}

  // After a system call that failed. If it ran into a limit, the cause names that.
  static Error from_errno(const char* what);

  // A positive FI_E* value, or 0 for none.
  [[nodiscard]] int code() const { return code_; }
  [[nodiscard]] const char* what() const noexcept override { return cause_.c_str(); }

 private:
  int code_ = 0;
  std::string cause_;
};

}  // namespace xfer
