#include "base/error.hpp"

#include "base/process_limits.hpp"

namespace xfer {

Error Error::from_errno(const char* what) {
  const int code = errno;
  std::string cause = std::string(what) + ": " + error_text(code);
  if (code == EMFILE) cause += "; " + describe_descriptor_limit(descriptor_limit());
  if (code == ENOMEM) cause += "; " + describe_memory_limits();
  return {code, cause};
}

}  // namespace xfer
