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

Error current_error() {
  try {
    throw;
  } catch (const Error& error) {
    return error;
  } catch (const std::bad_alloc&) {
    return {FI_ENOMEM, "out of memory"};  // short enough for a string to need no allocation
  } catch (const std::exception& error) {
    return {FI_EOTHER, error.what()};
  }
}

const char* Error::remedy() const {
  if (remedy_ != nullptr) return remedy_;
  switch (code_) {
    case FI_ETRUNC: return "post a longer receive, or check that the tag is the intended one";
    case FI_EKEYREJECTED: return "check the key, and that the target has not closed the region";
    case FI_EACCES: return "check the offset, the length and the rights with which the target registered the region";
    case FI_ECONNREFUSED:
      return "check the address, and that the peer's process is running and has enabled its endpoint";
    case FI_ETIMEDOUT: return "check that the peer's host is up, and the path with xfer-info ping";
    case FI_EHOSTUNREACH:
    case FI_ENODEV: return "run xfer-info on both hosts, and xfer-info ping between them";
    case FI_ECONNABORTED:
    case FI_ECONNRESET: return "look in the peer's output for why it stopped";
    case FI_ESHUTDOWN: return "keep the peer's endpoint open until this side has finished with it";
    case FI_EOPNOTSUPP: return "install the same release of xfer on both hosts";
    case FI_ENOMEM:
    case FI_EMFILE: return "raise that limit for every process of the job";
    case FI_EIO: return "look in the log of both sides, with FI_LOG_LEVEL=warn";
    default: return "";
  }
}

std::string Error::explanation() const {
  const std::string advice = remedy();
  return advice.empty() ? cause_ : cause_ + ". Remedy: " + advice;
}

}  // namespace xfer
