#include "base/dumps.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include "base/log.hpp"
#include "base/process_limits.hpp"

namespace xfer {
namespace {

constexpr Duration kPeriod = std::chrono::seconds(10);
constexpr size_t kMostInPeriod = 5;

// A write past the limit on a file's size would end the process with SIGXFSZ.
bool fits_in_stderr(const std::string& line) {
  constexpr size_t kLogPrefix = 256;
  struct stat file {};
  return fstat(STDERR_FILENO, &file) != 0 || !S_ISREG(file.st_mode) ||
         file.st_size + kLogPrefix + line.size() <= soft_limit(RLIMIT_FSIZE);
}

}  // namespace

bool Dumps::admit(uint64_t subject) {
  if (recent_.size() == kMostInPeriod || std::count(recent_.begin(), recent_.end(), subject) != 0) {
    ++counts_.dumps_suppressed;
    return false;
  }
  recent_.push_back(subject);
  ++counts_.dumps;
  return true;
}

void Dumps::write(const std::string& line) const {
  if (!shown_ || !fits_in_stderr(line)) return;
  // With no level set, libfabric's filter would hide even warnings.
  if (std::getenv("FI_LOG_LEVEL") == nullptr || fi_log_enabled(&provider, FI_LOG_WARN, FI_LOG_CORE) != 0)
    log_always(line);
}

void Dumps::tick(Time now) {
  if (now >= period_end_) recent_.clear();
  if (recent_.empty()) period_end_ = now + kPeriod;
}

}  // namespace xfer
