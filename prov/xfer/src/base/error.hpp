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
  // `remedy` is a literal, for where the code does not imply what to do.
  Error(int code, std::string cause, const char* remedy = nullptr)
      : code_(code), remedy_(remedy), cause_(std::move(cause)) {}

  // After a system call that failed. If it ran into a limit, the cause names that.
  static Error from_errno(const char* what);

  // A positive FI_E* value, or 0 for none.
  [[nodiscard]] int code() const { return code_; }
  [[nodiscard]] const char* what() const noexcept override { return cause_.c_str(); }
  // What is most likely to help. Empty if nothing is known to.
  [[nodiscard]] const char* remedy() const;
  // The cause, and then the remedy.
  [[nodiscard]] std::string explanation() const;

  // The same failure, with `context` in front of its cause.
  [[nodiscard]] Error after(const std::string& context) const { return {code_, context + ": " + cause_, remedy_}; }

 private:
  int code_ = 0;
  const char* remedy_ = nullptr;
  std::string cause_;
};

// The exception in flight, whatever its type.
Error current_error();

}  // namespace xfer
