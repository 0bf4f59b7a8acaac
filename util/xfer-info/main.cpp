#include <cstdio>
#include <span>

#include "base/parse.hpp"
#include "commands.hpp"

namespace xfer::info {
namespace {

constexpr int kBadUsage = 2;

constexpr const char* kHelp = R"(Usage: xfer-info [--json]
       xfer-info [--json] mpi [-- JOB...]
       xfer-info [--json] ping [--port PORT] [--bind ADDRESS | HOST]

With no command, checks what the libfabric provider xfer will use on this host, and gives each problem a remedy.

  mpi            print the command line that puts the MPI on the PATH on xfer. JOB ends it ("-n 4 ./app")
  ping           wait for one client
  ping HOST      check each rail to the server on HOST, and print its latency and bandwidth

  --port PORT    the TCP port on which the two ends of a ping meet (47593)
  --bind ADDRESS the only address on which the server listens
  --json         print one JSON object
  --version      print the release
  -h, --help     print this

Exit status: 0 if xfer can run, 1 after a problem, 2 for bad usage. See xfer-info(1) and fi_xfer(7).
)";

struct Request {
  bool json = false;
  std::optional<std::string> notice;  // to print instead
  std::vector<std::string> words;
  std::optional<uint16_t> port;
  std::optional<std::string> bind;
  std::vector<std::string> job;
};

[[noreturn]] void misused(const std::string& cause) { throw std::invalid_argument(cause); }

uint16_t port_from(const std::string& text) {
  const uint64_t port = parse_number(trimmed(text)).value_or(0);
  if (port == 0 || port > UINT16_MAX) misused("--port takes a number from 1 to 65535, not " + quoted(text));
  return static_cast<uint16_t>(port);
}

// As people copy them from other places.
std::string host_from(const std::string& text) {
  const std::string_view host = trimmed(text);
  return std::string(host.starts_with('[') && host.ends_with(']') ? host.substr(1, host.size() - 2) : host);
}

Request parse(std::span<char*> arguments) {
  Request request;
  for (auto next = arguments.begin(); next != arguments.end();) {
    const std::string word = *next++;
    const std::string option = word.substr(0, word.find('='));
    const auto value = [&]() -> std::string {
      if (option != word) return word.substr(option.size() + 1);
      if (next == arguments.end()) misused(option + " needs a value");
      return *next++;
    };
    if (word == "--") {
      request.job.assign(std::exchange(next, arguments.end()), arguments.end());
    } else if (word == "--json") {
      request.json = true;
    } else if (word == "--help" || word == "-h" || word == "--version") {
      request.notice = word == "--version" ? "xfer-info " PACKAGE_VERSION "\n" : kHelp;
    } else if (option == "--port") {
      request.port = port_from(value());
    } else if (option == "--bind") {
      request.bind = host_from(value());
    } else if (word.starts_with('-')) {
      misused("there is no option " + quoted(word));
    } else {
      request.words.push_back(word);
    }
  }
  return request;
}

int run(const Request& request) {
  if (request.notice) return std::fputs(request.notice->c_str(), stdout) < 0 ? 1 : 0;
  const std::string command = request.words.empty() ? "" : request.words.front();
  const bool pings = command == "ping";
  if (!request.words.empty() && !pings && command != "mpi") misused("there is no command " + quoted(command));
  if (request.words.size() > (pings ? 2 : 1)) misused(quoted(request.words.back()) + " is one word too many");
  if (!request.job.empty() && command != "mpi") misused("only mpi takes a job");
  if (request.port && !pings) misused("only ping takes --port");
  if (request.bind && (!pings || request.words.size() != 1)) misused("only the server of a ping takes --bind");

  Report report(request.json);
  const uint16_t port = request.port.value_or(kPingPort);
  if (pings)
    return request.words.size() == 1 ? serve_ping(report, request.bind, port)
                                     : ping(report, host_from(request.words[1]), port);
  if (command.empty()) return check_host(report);
  return advise_mpi(report, request.job.empty() ? std::vector<std::string>{"-n", "4", "./app"} : request.job);
}

}  // namespace
}  // namespace xfer::info

int main(int count, char** arguments) {
  try {
    return xfer::info::run(xfer::info::parse(std::span(arguments, count).subspan(1)));
  } catch (const std::invalid_argument& misuse) {
    std::fprintf(stderr, "xfer-info: %s; see --help\n", misuse.what());
    return xfer::info::kBadUsage;
  } catch (const std::exception& failure) {
    std::fprintf(stderr, "xfer-info: %s\n", failure.what());
    return 1;
  }
}
