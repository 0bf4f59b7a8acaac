#include "link/verbs/trial.hpp"

#include <map>
#include <mutex>
#include <vector>

#include "base/mapping.hpp"
#include "base/per_process.hpp"
#include "base/process_limits.hpp"
#include "link/verbs/forks.hpp"
#include "link/verbs/handles.hpp"

namespace xfer::verbs {
namespace {

// The steps of a trial, in order.
enum class Step : uint8_t { kOpen, kDomain, kPage, kRegistration, kQueues, kQueuePair };

constexpr const char* kRaiseLockLimit =
    "set memlock to unlimited: in /etc/security/limits.conf, or as LimitMEMLOCK=infinity for a service";

// A NIC pins its queues too. The kernel says EPERM where the limit is 0.
bool is_lock_limit(Step step, int code) {
  if (code != ENOMEM && code != EPERM) return false;
  return step == Step::kRegistration || (step > Step::kRegistration && lock_limit());
}

const char* remedy_for(Step step, int code) {
  if (is_lock_limit(step, code)) return kRaiseLockLimit;
  if (step == Step::kPage) return "free some memory, or raise ulimit -v";
  switch (code) {
    case EMFILE: return "raise ulimit -n for every process of the job";
    case ENFILE: return "raise the sysctl fs.file-max";
    case ENOMEM:
    case ENOSPC:
    case EAGAIN: return "see with rdma resource show what has used the card up, and check the cgroup's rdma.max";
    case ENOENT:
    case EPERM:
    case EACCES:
      if (step == Step::kOpen) return "let this user read and write /dev/infiniband/*, in the container too";
      if (code != ENOENT) return "allow RDMA in this process's security policy, such as SELinux's or seccomp's";
      break;
    case EINVAL:  // the least of requests leaves nothing else to object to
    case ENOSYS:
    case EOPNOTSUPP:
      if (step == Step::kQueuePair)
        return "use this card's own libfabric provider, such as efa or usnic, since xfer needs RC queue pairs";
      return "update rdma-core, and the card's driver and firmware";
    default: break;
  }
  return "look in dmesg for a fault of the card, and reload its driver";
}

// Throws an Error, and leaves `step` at the one that failed.
void make_one_of_each(ibv_device* device, Step& step) {
  ibv_context* context = own_context(device);
  step = Step::kDomain;
  const ProtectionDomain domain(check(ibv_alloc_pd(context), "ibv_alloc_pd"));
  step = Step::kPage;
  const Mapping page(1);

  step = Step::kRegistration;
  // After a first registration it would be too late to turn this on.
  if (ibv_is_fork_initialized() == IBV_FORK_DISABLED) ibv_fork_init();
  // Some firmware refuses a registration without relaxed ordering, and a NIC that lacks it ignores the flag.
  constexpr unsigned kAccess =
      IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_RELAXED_ORDERING;
  const MemoryRegion region(check(ibv_reg_mr(domain.get(), page.start(), page.length(), kAccess), "ibv_reg_mr"));

  step = Step::kQueues;
  const CompletionChannel channel(check(ibv_create_comp_channel(context), "ibv_create_comp_channel"));
  const CompletionQueue queue(check(ibv_create_cq(context, 2, nullptr, channel.get(), 0), "ibv_create_cq"));

  step = Step::kQueuePair;
  ibv_qp_init_attr attributes{};
  attributes.send_cq = attributes.recv_cq = queue.get();
  attributes.cap = {1, 1, 1, 1, 0};
  attributes.qp_type = IBV_QPT_RC;
  const QueuePair pair(check(ibv_create_qp(domain.get(), &attributes), "ibv_create_qp"));
}

std::optional<Error> run_trial(ibv_device* device) {
  Step step = Step::kOpen;
  try {
    make_one_of_each(device, step);
    return std::nullopt;
  } catch (const Error& error) {
    std::string cause = format("%s is passed over: %s", ibv_get_device_name(device), error.what());
    if (error.code() == EPERM && is_lock_limit(step, EPERM)) cause += "; " + describe_lock_limit();
    return Error(FI_ENODEV, cause, remedy_for(step, error.code()));
  }
}

struct Trials {
  const std::optional<Error>& judge(ibv_device* device) {
    const auto earlier = failure_of.find(device);
    if (earlier != failure_of.end() && !earlier->second) return earlier->second;
    return failure_of[device] = run_trial(device);
  }

  std::mutex mutex;
  // Empty for a device that has passed. One that returns has a new ibv_device, since own_context holds on to the old.
  std::map<ibv_device*, std::optional<Error>> failure_of;
  std::set<std::string> warned_of;
};

}  // namespace

std::set<std::string> unfit_among(const std::set<std::string>& devices) {
  std::set<std::string> unfit;
  if (devices.empty()) return unfit;
  auto& trials = per_process<Trials>();
  const std::lock_guard lock(trials.mutex);
  std::vector<Error> news;
  for_each_device([&](ibv_device* device) {
    const std::string name = ibv_get_device_name(device);
    if (!devices.contains(name)) return;
    const std::optional<Error>& failure = trials.judge(device);
    if (!failure) return;
    unfit.insert(name);
    if (trials.warned_of.insert(name).second) news.push_back(*failure);
  });
  for (const Error& failure : news) XFER_WARN(FI_LOG_CORE, "%s", failure.explanation().c_str());
  return unfit;
}

std::optional<Error> why_unfit(const std::string& name, bool may_try) {
  auto& trials = per_process<Trials>();
  const std::lock_guard lock(trials.mutex);
  std::optional<Error> failure;
  for_each_device([&](ibv_device* device) {
    if (name != ibv_get_device_name(device)) return;
    if (const auto latest = trials.failure_of.find(device); latest != trials.failure_of.end()) {
      failure = latest->second;
    } else if (may_try) {
      failure = trials.judge(device);
    }
  });
  return failure;
}

}  // namespace xfer::verbs
