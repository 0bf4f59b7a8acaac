#include "api/call.hpp"

#include <cstdio>

#include "api/limits.hpp"

namespace xfer {
int report_exception() noexcept {
  try {
    const Error error = current_error();
    XFER_WARN(FI_LOG_CORE, "%s", error.what());
    return -error.code();
  } catch (const std::bad_alloc&) {
    FI_WARN(&provider, FI_LOG_CORE, "out of memory\n");
    return -FI_ENOMEM;
  } catch (...) {
    return -FI_EOTHER;
  }
}

void refuse(int code, const char* cause) { throw Error(code, cause); }

const char* describe_error(int code, const void* error_data, char* buffer, size_t length) {
  const char* text =
      error_data != nullptr ? static_cast<const char*>(error_data) : fi_strerror(code < 0 ? -code : code);
  if (buffer == nullptr || length == 0) return text;
  std::snprintf(buffer, length, "%.*s", static_cast<int>(kMaxErrorData), text);
  return buffer;
}

}  // namespace xfer
