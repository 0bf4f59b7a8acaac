// The checked list of what xfer will use on this host.
#include <sys/prctl.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/files.hpp"
#include "base/parse.hpp"
#include "base/process_limits.hpp"
#include "base/spelling.hpp"
#include "commands.hpp"
#include "library.hpp"
#include "link/diagnosis.hpp"
#include "memory/userfault.hpp"
#include "station.hpp"

namespace xfer::info {
namespace {

// Above the default eager limit, so that it is also read from the sender.
constexpr size_t kTrialSize = 100000;

std::optional<Settings> check_settings(Report& report) {
  report.begin_section("Settings");
  Finding defaults{Verdict::kOk, "by default", ""};
  for (const SettingText& setting : describe_settings()) {
    if (!setting.given.empty()) continue;
    constexpr size_t kWidth = 70;
    std::string& line = defaults.details.empty() ? defaults.text : defaults.details.back();
    const std::string item = setting.variable + "=" + setting.default_value;
    if (line.size() + item.size() > kWidth) {
      defaults.details.push_back(item);
    } else {
      line += (line.empty() ? "" : " ") + item;
    }
  }
  std::optional<Settings> settings;
  try {
    settings = read_settings();
    for (const SettingText& setting : describe_settings()) {
      if (!setting.given.empty())
        report.add({Verdict::kOk, setting.variable,
                    (setting.is_secret ? "set" : setting.given) + " (default: " + setting.default_value + ")"});
    }
    report.add(defaults);
  } catch (const Error& cause) {
    report.add({Verdict::kProblem, "value", cause.what(), "correct it, or unset the variable"});
  }
  for (const Misspelling& wrong : misspelt_settings())
    report.add(
        {Verdict::kWarning, wrong.given, "is no setting, and has no effect", "did you mean " + wrong.nearest + "?"});
  return settings;
}

Finding check_lock_limit(bool matters) {
  const std::optional<size_t> limit = lock_limit();
  if (!limit) return {Verdict::kOk, "lock limit", "none"};
  const std::string text = format("RLIMIT_MEMLOCK (ulimit -l) is %zu KiB", *limit >> 10);
  Finding finding{Verdict::kOk, "lock limit", text + ", which only RDMA needs", "", {}, {{"bytes", *limit}}};
  if (!matters) return finding;
  finding.verdict = Verdict::kWarning;
  finding.text = text + ", and what does not fit in that is copied";
  finding.remedy = "set memlock to unlimited: in /etc/security/limits.conf, or as LimitMEMLOCK=infinity for a service";
  return finding;
}

// Yama treats a child that reads its parent as it treats two ranks.
Finding check_cross_memory_attach(const Settings& settings) {
  constexpr const char* kSubject = "cross-memory attach";
  if (!settings.single_copy) return {Verdict::kOk, kSubject, "turned off by FI_XFER_SINGLE_COPY"};
  if (settings.allow_ptrace) prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY, 0, 0, 0);
  const pid_t parent = getpid();
  const pid_t child = fork();
  if (child == 0) {
    int word = 0;
    const iovec place{&word, sizeof word};
    _exit(process_vm_readv(parent, &place, 1, &place, 1, 0) < 0 ? errno : 0);
  }
  int status = 0;
  if (child < 0 || waitpid(child, &status, 0) < 0) throw Error::from_errno("starting a second process");
  if (status == 0) return {Verdict::kOk, kSubject, "works, so a large local message can be copied once"};
  const bool yama = trimmed(read_start_of("/proc/sys/kernel/yama/ptrace_scope")) == "1" && !settings.allow_ptrace;
  return {
      Verdict::kWarning, kSubject,
      "process_vm_readv: " + (WIFEXITED(status) ? error_text(WEXITSTATUS(status)) : "it ends the process") +
          ", so large local messages are copied twice",
      yama ? "export FI_XFER_ALLOW_PTRACE=1" : "allow that call in the container, or lower kernel.yama.ptrace_scope"};
}

Finding check_userfaultfd(const Settings& settings, bool matters) {
  constexpr const char* kSubject = "userfaultfd";
  if (settings.cache_count == 0)
    return {Verdict::kOk, kSubject, "not needed, since a setting turns the registration cache off"};
  try {
    [[maybe_unused]] static const Userfault* const never_destroyed = new Userfault;
    return {Verdict::kOk, kSubject, "works, so registrations are cached"};
  } catch (const Error& cause) {
    if (!matters) return {Verdict::kOk, kSubject, format("%s, but only RDMA needs it", cause.what())};
    return {Verdict::kWarning, kSubject, format("%s, so each large transfer pins its buffer anew", cause.what()),
            "use Linux 5.15 or later, and allow that call in the container"};
  }
}

// A checked message between two endpoints of this process. Returns the sender's counts.
fi_xfer_counts try_message(const char* link, const std::optional<Name>& rail = std::nullopt) {
  const Confinement confinement(link, rail);
  const std::vector<std::byte> sent = pattern(kTrialSize, 0);
  std::vector<std::byte> received(sent.size());
  Station sender;
  Station receiver;
  sender.meet(receiver.name());
  receiver.receive(received);
  sender.send(sent);
  receiver.wait([&] { sender.poll(); });
  sender.wait([&] { receiver.poll(); });
  if (received != sent) throw Error(FI_EIO, "a message arrived with other bytes than were sent");
  return sender.counts();
}

// Returns whether the port carried a message.
bool check_port(Report& report, const SurveyedPort& port, const std::vector<LocalAddress>& usable,
                const Settings& settings, bool has_plugin) {
  const std::string subject = port.device + (port.number != 0 ? format(" port %u", port.number) : "");
  const PortDetails& device = port.details;
  const double gigabits = static_cast<double>(device.speed) / 1e9;
  std::vector<std::string> details;
  if (port.number != 0) {
    details.push_back(format("%s, %s, MTU %u, interface %s, NUMA node %s", device.ethernet ? "Ethernet" : "InfiniBand",
                             device.speed == 0 ? "speed unknown" : format("%g Gb/s", gigabits).c_str(), device.mtu,
                             port.interface.empty() ? "none" : port.interface.c_str(),
                             device.numa_node < 0 ? "unknown" : std::to_string(device.numa_node).c_str()));
  }
  std::optional<Name> first;
  for (const LocalAddress& local : usable) {
    if (local.device != port.device || local.port != port.number) continue;
    if (!first) first = local.interface.address;
    details.push_back(
        format("address %s/%u", local.interface.address.ip_text().c_str(), local.interface.prefix_length));
  }
  details.insert(details.end(), port.gids.begin(), port.gids.end());

  Finding finding{Verdict::kOk, subject, "active"};
  if (const std::optional<Error> obstacle = obstacle_of(port, usable, settings)) {
    finding = obstacle->code() == FI_ENODATA ? Finding{Verdict::kOk, subject, "left out by FI_XFER_DEVICES"}
                                             : finding_of(Verdict::kWarning, subject, *obstacle);
  } else if (has_plugin) {
    try {
      const uint64_t granted = try_message("verbs", first).inline_limit;
      finding.text = format("active; it carried a message, and grants %ju bytes inline", uintmax_t{granted});
      finding.figures.emplace_back("inline_bytes", granted);
    } catch (const Error& cause) {
      finding = finding_of(Verdict::kProblem, subject, cause);
    }
  }
  if (device.numa_node >= 0) finding.figures.emplace_back("numa_node", device.numa_node);
  if (device.speed != 0) finding.figures.emplace_back("speed_gbit_per_s", gigabits);
  finding.details = std::move(details);
  report.add(finding);
  return first && finding.verdict == Verdict::kOk;
}

Finding check_link(const char* link, const char* subject) {
  try {
    try_message(link);
    return {Verdict::kOk, subject, "it carried a message"};
  } catch (const Error& cause) {
    return finding_of(Verdict::kProblem, subject, cause);
  }
}

Finding check_tcp(const Settings& settings, size_t rails) {
  if (!settings.use_tcp && rails != 0)
    return {Verdict::kOk, "TCP", "left out by FI_XFER_LINKS, so it cannot stand in for RDMA"};
  if (!settings.use_tcp) {
    return {Verdict::kWarning, "TCP", "left out by FI_XFER_LINKS, so no other host is reached",
            "for a job on several hosts, export FI_XFER_LINKS=all on each"};
  }
  Finding finding = check_link("tcp", "TCP");
  if (settings.auth_key.empty())
    finding.details.emplace_back("with no FI_XFER_AUTH_KEY, whoever reaches its port may join");
  return finding;
}

// Returns the number of rails that work.
size_t check_links(Report& report, const Settings& settings, bool has_plugin) {
  report.begin_section("Links");
  const std::vector<LocalAddress> usable = local_addresses(settings);
  const std::vector<SurveyedPort> ports = settings.use_verbs ? survey_ports() : std::vector<SurveyedPort>{};
  size_t rails = 0;
  for (const SurveyedPort& port : ports) rails += check_port(report, port, usable, settings, has_plugin) ? 1 : 0;
  if (settings.needs_rail() && usable.empty()) throw why_no_verbs(settings);
  if (!settings.use_verbs) report.add({Verdict::kOk, "RDMA", "left out by FI_XFER_LINKS"});
  if (settings.use_verbs && ports.empty()) report.add(finding_of(Verdict::kWarning, "RDMA", why_no_device()));
  if (!settings.use_shm) report.add({Verdict::kOk, "shared memory", "left out by FI_XFER_LINKS"});
  if (settings.use_shm && has_plugin) report.add(check_link("shm", "shared memory"));
  if (has_plugin) report.add(check_tcp(settings, rails));
  if (usable.empty()) return rails;
  const LocalAddress& best = usable.front();
  const char* reason = !settings.devices.empty()              ? "the best of FI_XFER_DEVICES"
                       : !best.device.empty()                 ? "since no usable RDMA port is faster"
                       : best.interface.address.is_loopback() ? "the only one"
                                                              : "since no usable RDMA port has one";
  report.add({Verdict::kOk, "default address",
              format("%s on %s, %s", best.interface.address.ip_text().c_str(), best.interface.name.c_str(), reason)});
  return rails;
}

}  // namespace

int check_host(Report& report) {
  const bool has_plugin = load_plugin(report, Filter::kChecked).has_value();
  const std::optional<Settings> settings = check_settings(report);
  size_t rails = 0;
  try {
    if (settings) {
      const bool has_rdma = settings->use_verbs && !rdma_device_names().empty();
      report.begin_section("Process");
      report.add(check_lock_limit(has_rdma));
      report.add(check_cross_memory_attach(*settings));
      report.add(check_userfaultfd(*settings, has_rdma));
      rails = check_links(report, *settings, has_plugin);
      check_gpus(report, *settings);
    }
  } catch (const Error& cause) {
    report.add(finding_of(Verdict::kProblem, "xfer", cause));
  }
  if (report.failed()) return report.finish("summary", "xfer cannot run until each problem above is mended.");
  const bool has_tcp = settings && settings->use_tcp;
  if (rails == 0)
    return report.finish("summary", has_tcp ? "xfer can run, over TCP." : "xfer can run, within this host only.");
  return report.finish("summary", format("xfer can run, with %zu RDMA %s%s.", rails, rails == 1 ? "rail" : "rails",
                                         has_tcp ? " and TCP" : ""));
}

}  // namespace xfer::info
