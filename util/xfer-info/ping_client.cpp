#include <algorithm>
#include <set>
#include <sstream>

#include "commands.hpp"
#include "control.hpp"
#include "library.hpp"
#include "link/diagnosis.hpp"
#include "ping.hpp"
#include "station.hpp"

namespace xfer::info {
namespace {

// Rounds are doubled until a run takes this long.
constexpr Duration kLongEnough = std::chrono::milliseconds(200);

struct Remote {
  std::string port;
  Name address;
};

struct Rail {
  LocalAddress local;
  Remote remote;
};

std::istringstream answer_from(const Control& control) {
  const std::string answer = control.receive();
  if (answer.starts_with("error ")) throw Error(FI_EIO, "at the server, " + answer.substr(6));
  if (!answer.starts_with("ok"))
    throw Error(FI_EINVAL, "the other end is not xfer-info ping", "check the host and the port");
  return std::istringstream(answer.substr(2));
}

std::istringstream ask(const Control& control, const std::string& line) {
  control.send(line);
  return answer_from(control);
}

std::vector<Remote> greet(const Control& control) {
  std::istringstream words = ask(control, kPingGreeting);
  std::vector<Remote> remotes;
  for (std::string port, address; words >> port >> address;) remotes.push_back({port, name_from(address, 0)});
  return remotes;
}

// Every port of either side that has a partner takes part, and as few as can be take part twice.
std::vector<Rail> pair_up(const std::vector<LocalAddress>& locals, const std::vector<Remote>& remotes) {
  std::vector<Rail> rails;
  std::set<std::string> ours;
  std::set<std::string> theirs;
  for (const size_t most_used : {0, 1}) {
    for (const LocalAddress& local : locals) {
      for (const Remote& remote : remotes) {
        const bool leads_there =
            local.interface.subnet_contains(remote.address) || source_for(remote.address) == local.interface.address;
        if (!leads_there || ours.count(port_text(local)) + theirs.count(remote.port) > most_used) continue;
        rails.push_back({local, remote});
        ours.insert(port_text(local));
        theirs.insert(remote.port);
      }
    }
  }
  return rails;
}

class Meter {
 public:
  Meter(const Control& control, const std::string& link, const std::optional<Rail>& rail)
      : control_(control), confinement_(link, rail ? std::optional(rail->local.interface.address) : std::nullopt) {
    std::string address;
    uint16_t port = 0;
    ask(control, "open " + (rail ? rail->remote.address.ip_text() : link) + " " + words_of(station_.name())) >>
        address >> port;
    station_.meet(name_from(address, port));
  }

  double seconds_for_a_round(size_t size, size_t window) {
    for (size_t rounds = 2;; rounds *= 2) {
      const Duration time = run(size, window, rounds);
      if (time >= kLongEnough) return std::chrono::duration<double>(time).count() / static_cast<double>(rounds - 1);
    }
  }

  // An inject that finds no path has no entry to say why.
  void make_contact() { run(kLongSize / 1024, 1, 1); }

 private:
  // The first round, in which the server may still be preparing, is not timed.
  Duration run(size_t size, size_t window, size_t rounds) {
    payload_ = pattern(size * window, rounds);
    control_.send(format("run %zu %zu %zu", size, window, rounds));
    Time start;
    try {
      for (size_t round = 0; round < rounds; ++round) {
        station_.receive(reply_);
        for (size_t index = 0; index < window; ++index) station_.send(std::span(payload_).subspan(index * size, size));
        station_.wait();
        if (round == 0) start = now();
      }
    } catch (const Error&) {
      control_.send("close");
      for (int answer = 0; answer < 2; ++answer) static_cast<void>(control_.receive());
      throw;
    }
    const Duration time = now() - start;
    answer_from(control_);
    return time;
  }

  const Control& control_;
  Confinement confinement_;
  std::vector<std::byte> payload_;
  std::array<std::byte, kShortSize> reply_{};
  Station station_;
};

Finding measure(const Control& control, const std::string& link, const std::optional<Rail>& rail = std::nullopt) {
  const std::string subject = rail            ? port_text(rail->local) + " to " + rail->remote.port
                              : link == "tcp" ? "TCP"
                                              : "shared memory";
  const std::string path =
      rail ? rail->local.interface.address.ip_text() + " to " + rail->remote.address.ip_text() + ": " : "";
  try {
    Meter meter(control, link, rail);
    meter.make_contact();
    const double latency = meter.seconds_for_a_round(kShortSize, 1) / 2 * 1e6;
    const double bandwidth = kLongSize * kLongWindow / meter.seconds_for_a_round(kLongSize, kLongWindow) / 1e6;
    return {Verdict::kOk, subject, path + format("latency %.2f us, bandwidth %.1f MB/s", latency, bandwidth),
            "",           {},      {{"latency_us", latency}, {"bandwidth_mb_per_s", bandwidth}}};
  } catch (const Error& cause) {
    Finding finding = finding_of(Verdict::kProblem, subject, cause);
    finding.text = path + finding.text;
    if (rail && cause.code() == FI_ETIMEDOUT)
      finding.remedy = "check this rail's cable, its VLAN and its route, and that UDP port 4791 passes on RoCE";
    return finding;
  }
}

void check_rails(Report& report, const Control& control) {
  const std::vector<LocalAddress> locals = rdma_addresses();
  const std::vector<Remote> remotes = greet(control);
  const std::vector<Rail> rails = pair_up(locals, remotes);
  const bool same_host = is_local(control.other_end()) && read_settings().use_shm;
  if (same_host) report.add(measure(control, "shm"));
  for (const Rail& rail : rails) report.add(measure(control, "verbs", rail));
  const bool has_tcp = read_settings().use_tcp;
  if (has_tcp) report.add(measure(control, "tcp"));
  ask(control, "end");

  std::set<std::string> named;
  for (const Rail& rail : rails) named.insert({port_text(rail.local), "the server's " + rail.remote.port});
  const Verdict verdict = rails.empty() && !same_host && !has_tcp ? Verdict::kProblem : Verdict::kWarning;
  const auto report_unpaired = [&](const std::string& port, const Name& address) {
    if (named.insert(port).second)
      report.add({verdict, port, address.ip_text() + " has no route to an RDMA address of the other end",
                  "give the two ends of each rail addresses in one subnet"});
  };
  for (const LocalAddress& local : remotes.empty() ? std::vector<LocalAddress>{} : locals)
    report_unpaired(port_text(local), local.interface.address);
  for (const Remote& remote : locals.empty() ? std::vector<Remote>{} : remotes)
    report_unpaired("the server's " + remote.port, remote.address);
  if (locals.empty()) report.add(finding_of(verdict, "RDMA", why_no_rdma(read_settings())));
  if (remotes.empty() && !same_host)
    report.add({verdict, "RDMA", "the server has no RDMA address", "run xfer-info there"});
  if (verdict == Verdict::kProblem)
    report.add({Verdict::kWarning, "TCP", "left out by FI_XFER_LINKS", "export FI_XFER_LINKS=all at both ends"});
}

}  // namespace

int ping(Report& report, const std::string& host, uint16_t port) {
  if (load_plugin(report, Filter::kIgnored)) {
    report.begin_section("Rails");
    try {
      check_rails(report, Control::connect(host, port));
    } catch (const Error& cause) {
      report.add(finding_of(Verdict::kProblem, "ping", cause));
    }
  }
  return report.finish("summary", report.failed() ? "The ping failed." : "Every path that was tried works.");
}

}  // namespace xfer::info
