#include "base/log.hpp"

#include <array>
#include <cstdarg>
#include <cstdio>

namespace xfer {

fi_provider provider = {.version = FI_VERSION(0, 1),
                        .fi_version = 0,
                        .context = {},
                        .name = "xfer",
                        .getinfo = nullptr,
                        .fabric = nullptr,
                        .cleanup = nullptr};

std::string format(const char* pattern, ...) {
  std::array<char, 900> line{};  // libfabric cuts a line, with its own prefix, at 1024 bytes
  va_list arguments;
  va_start(arguments, pattern);
  const int length = std::vsnprintf(line.data(), line.size(), pattern, arguments);
  va_end(arguments);
  return length < 0 ? pattern : line.data();
}

std::string quoted(std::string_view text) {
  constexpr size_t kLongest = 80;
  std::string result = "\"";
  for (const char letter : text.substr(0, kLongest)) {
    const bool plain = letter >= ' ' && letter <= '~' && letter != '"' && letter != '\\';
    result += plain ? std::string(1, letter) : format("\\x%02x", static_cast<unsigned char>(letter));
  }
  return result + (text.size() > kLongest ? "\"..." : "\"");
}

std::string error_text(int code) { return fi_strerror(code); }

void log_always(const std::string& line) {
  fi_log(&provider, FI_LOG_WARN, FI_LOG_CORE, "xfer", 0, "%s\n", line.c_str());
}

}  // namespace xfer
