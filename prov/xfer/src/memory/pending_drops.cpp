#include "memory/pending_drops.hpp"

#include <dirent.h>
#include <fcntl.h>
#include <sys/syscall.h>

#include <array>
#include <cerrno>
#include <cstdlib>
#include <ctime>
#include <memory>
#include <string_view>

#include "base/descriptor.hpp"
#include "base/log.hpp"

namespace xfer {
namespace {

// In nanoseconds, or -1. It advances only when a tick finds the thread in user mode, unlike the estimate in /proc.
int64_t user_time(pid_t thread) {
  constexpr unsigned kUserTimeOfThread = 5;  // the kernel's CPUCLOCK_VIRT and CPUCLOCK_PERTHREAD_MASK
  timespec time{};
  if (clock_gettime(static_cast<clockid_t>(~static_cast<unsigned>(thread) << 3U | kUserTimeOfThread), &time) != 0) {
    return -1;
  }
  return int64_t{time.tv_sec} * 1'000'000'000 + time.tv_nsec;
}

// Between its event and the drop, a thread is runnable (R) or in a wait that signals do not end (D).
bool asleep_or_gone(pid_t thread) {
  const Descriptor file(open(format("/proc/self/task/%d/stat", thread).c_str(), O_RDONLY | O_CLOEXEC));
  std::array<char, 128> text{};
  if (!file || read(file.get(), text.data(), text.size() - 1) < 0) return errno == ENOENT || errno == ESRCH;
  const std::string_view line = text.data();
  const size_t name_end = line.rfind(") ");
  return name_end != std::string_view::npos && std::string_view("STtZX").find(text[name_end + 2]) != std::string::npos;
}

bool any_overlaps(const std::vector<Range>& ranges, Range pages) {
  return std::any_of(ranges.begin(), ranges.end(), [&](Range range) { return range.overlaps(pages); });
}

}  // namespace

void PendingDrops::add(Range range) {
  constexpr size_t kMostRanges = 64;
  if (recent_.size() == kMostRanges) recent_.assign(1, kAllAddresses);
  recent_.push_back(range);
}

bool PendingDrops::threaten(Range pages) {
  if (!any_overlaps(older_, pages) && !any_overlaps(recent_, pages)) return false;
  clear_suspects();
  if (older_.empty() && !recent_.empty() && list_suspects()) {
    older_.swap(recent_);
    clear_suspects();
  }
  return any_overlaps(older_, pages) || any_overlaps(recent_, pages);
}

bool PendingDrops::list_suspects() {
  const std::unique_ptr<DIR, int (*)(DIR*)> threads(opendir("/proc/self/task"), closedir);
  if (!threads) return false;
  // A listing can skip a thread while another exits, but then the next listing differs.
  std::array<std::vector<pid_t>, 2> listings;
  for (std::vector<pid_t>& listing : listings) {
    rewinddir(threads.get());
    while (const dirent* entry = readdir(threads.get())) {
      const auto thread = static_cast<pid_t>(std::strtol(entry->d_name, nullptr, 10));
      if (thread > 0) listing.push_back(thread);
    }
  }
  if (listings[0].empty() || listings[0] != listings[1]) return false;
  for (const pid_t thread : listings[0]) suspects_.push_back({thread, user_time(thread)});
  return true;
}

void PendingDrops::clear_suspects() {
  const auto self = static_cast<pid_t>(syscall(SYS_gettid));  // glibc has gettid only since 2.30
  std::erase_if(suspects_, [self](const Suspect& suspect) {
    if (suspect.thread == self) return true;
    return (suspect.user_time >= 0 && user_time(suspect.thread) > suspect.user_time) || asleep_or_gone(suspect.thread);
  });
  if (suspects_.empty()) older_.clear();
}

}  // namespace xfer
