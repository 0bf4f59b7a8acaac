#include <algorithm>
#include <sstream>

#include "commands.hpp"
#include "control.hpp"
#include "library.hpp"
#include "ping.hpp"
#include "station.hpp"

namespace xfer::info {
namespace {

class Server {
 public:
  explicit Server(Control control) : control_(std::move(control)) {}

  void serve(Report& report) {
    if (control_.receive() != kPingGreeting) {
      control_.send("error this is xfer-info ping of another release");
      throw Error(FI_EINVAL, "the caller is not xfer-info ping of this release",
                  "install the same release on both hosts");
    }
    std::string offer = "ok";
    for (const LocalAddress& local : locals_) offer += " " + port_text(local) + " " + local.interface.address.ip_text();
    control_.send(offer);
    for (std::string verb; verb != "end";) {
      std::istringstream words(control_.receive());
      words >> verb;
      std::string answer;
      try {
        answer = "ok " + obey(verb, words);
      } catch (const Error& cause) {
        report.add(finding_of(Verdict::kProblem, subject_, cause));
        answer = "error " + cause.explanation();
      }
      control_.send(answer);
    }
  }

 private:
  std::string obey(const std::string& verb, std::istringstream& words) {
    if (verb == "run") return run(words);
    station_.reset();
    confinement_.reset();
    if (verb == "open") return open(words);
    if (verb != "close" && verb != "end") throw Error(FI_EINVAL, "the client asked for " + xfer::quoted(verb));
    return "";
  }

  std::string open(std::istringstream& words) {
    std::string address;
    uint16_t port = 0;
    words >> subject_ >> address >> port;
    const auto local = std::find_if(locals_.begin(), locals_.end(),
                                    [&](auto& each) { return each.interface.address.ip_text() == subject_; });
    if (subject_ == "tcp" && !read_settings().use_tcp)
      throw Error(FI_EINVAL, "FI_XFER_LINKS leaves out TCP", "export FI_XFER_LINKS=all at both ends");
    if (local == locals_.end() && subject_ != "shm" && subject_ != "tcp")
      throw Error(FI_EINVAL, "the client asked for a rail that was not offered");
    local != locals_.end() ? confinement_.emplace("verbs", local->interface.address) : confinement_.emplace(subject_);
    station_.emplace().meet(name_from(address, port));
    return words_of(station_->name());
  }

  std::string run(std::istringstream& words) {
    size_t size = 0;
    size_t window = 0;
    size_t rounds = 0;
    if (!(words >> size >> window >> rounds) || !station_ || size > kLongSize || window > kLongWindow)
      throw Error(FI_EINVAL, "the client asked for an impossible run");
    const std::span<std::byte> used = std::span(buffer_).first(size * window);
    std::fill(used.begin(), used.end(), std::byte{0});
    const auto break_off_if_asked = [&] {
      if (control_.has_input()) throw Error(FI_ECANCELED, "the client gave up", "see what it printed");
    };
    for (size_t round = 0; round < rounds; ++round) {
      for (size_t index = 0; index < window; ++index) station_->receive(used.subspan(index * size, size));
      station_->wait(break_off_if_asked);
      station_->send(std::span(buffer_).first(kShortSize));
    }
    if (!std::ranges::equal(used, pattern(used.size(), rounds)))
      throw Error(FI_EIO, "messages arrived with other bytes than were sent");
    return "";
  }

  Control control_;
  std::vector<LocalAddress> locals_ = rdma_addresses();
  std::string subject_ = "client";
  std::vector<std::byte> buffer_ = std::vector<std::byte>(kLongSize * kLongWindow);
  std::optional<Confinement> confinement_;
  std::optional<Station> station_;
};

}  // namespace

int serve_ping(Report& report, const std::optional<std::string>& address, uint16_t port) {
  if (load_plugin(report, Filter::kIgnored)) {
    report.begin_section("Server");
    try {
      const size_t count = rdma_addresses().size();
      report.add(
          {Verdict::kOk, "waiting",
           format("on TCP port %u, with %zu RDMA addresses; run xfer-info ping HOST at the other end", port, count)});
      Server(Control::accept(address, port)).serve(report);
    } catch (const Error& cause) {
      report.add(finding_of(Verdict::kProblem, "server", cause));
    }
  }
  return report.finish("summary",
                       report.failed() ? "The ping failed." : "The client has finished, and has the figures.");
}

}  // namespace xfer::info
