#include "api/call.hpp"

#include <cstdio>

#include "api/limits.hpp"

namespace xfer {
namespace {

void warn(const char* cause) noexcept {
  try {
    XFER_WARN(FI_LOG_CORE, "%s", cause);
  } catch (const std::bad_alloc&) {
    FI_WARN(&provider, FI_LOG_CORE, "%s\n", cause);
  }
}

}  // namespace

int report_exception() noexcept {
  try {
    throw;
  } catch (const Error& error) {
    warn(error.what());
    return -error.code();
  } catch (const std::bad_alloc&) {
    warn("out of memory");
    return -FI_ENOMEM;
  } catch (const std::exception& error) {
    warn(error.what());
    return -FI_EOTHER;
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
