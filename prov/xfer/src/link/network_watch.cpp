#include "link/network_watch.hpp"

#include <dirent.h>
#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/bytes.hpp"

namespace xfer {
namespace {

constexpr Duration kLookInterval = std::chrono::seconds(1);
// A port has its state and its GIDs a moment after its interface has changed, so a second scan follows.
constexpr unsigned kScansForChange = 2;

}  // namespace

// Devices come and go with no event on any interface, and one that returns has a new inode. This runs amid traffic, so
// it does without opendir, which allocates.
size_t NetworkWatch::digest_of_devices() const {
  const int directory = settings_.use_verbs ? open("/sys/class/infiniband", O_RDONLY | O_CLOEXEC) : -1;
  if (directory < 0) return 0;
  std::array<std::byte, 8192> entries;
  const ssize_t size = syscall(SYS_getdents64, directory, entries.data(), entries.size());
  close(directory);
  size_t digest = 0;
  for (ssize_t at = 0; at < size; at += load<uint16_t>(&entries[at + offsetof(dirent64, d_reclen)]))
    digest = digest * 31 + load<ino64_t>(&entries[at]);
  return digest;
}

void NetworkWatch::scan() {
  LocalNetwork network{{}, list_addresses()};
  try {
    network.rails = local_addresses(settings_);
    std::erase_if(network.rails, [](const LocalAddress& local) { return local.device.empty(); });
  } catch (const Error& cause) {
    XFER_DEBUG(FI_LOG_DOMAIN, "no further rail: %s", cause.what());  // FI_XFER_DEVICES may name one that has gone
  }
  found_ = std::make_shared<const LocalNetwork>(std::move(network));
}

NetworkWatch::Scan NetworkWatch::look(Time now) {
  const std::lock_guard lock(mutex_);
  if (job_ && job_->is_done()) {
    job_.reset();
    newest_ = found_;
  }
  if (job_ || now < next_look_) return newest_;
  next_look_ = now + kLookInterval;
  const size_t before = std::exchange(devices_, digest_of_devices());
  if (events_.take() || devices_ != before) scans_due_ = kScansForChange;
  if (scans_due_ == 0) return newest_;
  try {
    job_.emplace("xfer-scan", [this] { scan(); });
    --scans_due_;
  } catch (const Error& cause) {
    XFER_FALLBACK(FI_LOG_DOMAIN, "new ports are not used for now: %s", cause.what());
  }
  return newest_;
}

bool NetworkWatch::is_current(const Scan& scan) {
  const std::lock_guard lock(mutex_);
  if (events_.take()) scans_due_ = kScansForChange;
  return scans_due_ == 0 && !job_ && scan == newest_;
}

}  // namespace xfer
