#include "link/network_watch.hpp"

#include <sys/stat.h>

#include "base/files.hpp"

namespace xfer {
namespace {

constexpr Duration kLookInterval = std::chrono::seconds(1);
// A port has its state and its GIDs a moment after its interface has changed, so a second scan follows.
constexpr unsigned kScansForChange = 2;

}  // namespace

// Devices come and go with no event on any interface. One that returns has its old name, and a new inode.
std::string NetworkWatch::list_devices() const {
  const std::string directory = "/sys/class/infiniband/";
  std::string devices;
  if (!settings_.use_verbs) return devices;
  for (const std::string& name : list_directory(directory)) {
    struct stat status {};
    if (lstat((directory + name).c_str(), &status) == 0) devices += name + " " + std::to_string(status.st_ino) + " ";
  }
  return devices;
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
  const std::string before = std::exchange(devices_, list_devices());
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
