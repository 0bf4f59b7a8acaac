// Whoever else may call on an endpoint's TCP port, or answer its dials.
#include <poll.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cstdio>
#include <cstring>
#include <sstream>

#include "fixture/host.hpp"
#include "fixture/log.hpp"
#include "fixture/process.hpp"
#include "fixture/region.hpp"

namespace scenarios {
namespace {

using namespace std::string_literals;

std::string preamble() { return "XFER\1\0\0\0"s; }

std::string record(uint8_t type, uint8_t flags, const std::string& body) {
  const size_t size = 8 + body.size();
  return "\0\0\0\0"s + static_cast<char>(size % 256) + static_cast<char>(size / 256) + static_cast<char>(type) +
         static_cast<char>(flags) + body;
}

class RawCaller {
 public:
  explicit RawCaller(const Address& victim) { CHECK_OK(connect(fd_, &victim.any, sizeof victim.v4)); }
  RawCaller(const RawCaller&) = delete;
  RawCaller& operator=(const RawCaller&) = delete;
  ~RawCaller() { close(fd_); }

  void say(const std::string& bytes) const {
    CHECK_EQ(send(fd_, bytes.data(), bytes.size(), MSG_NOSIGNAL), bytes.size());
  }

  // All that comes until it is hung up on.
  [[nodiscard]] std::string hear_all() const {
    std::string heard;
    std::array<char, 256> part{};
    for (pollfd readable{fd_, POLLIN, 0};;) {
      POLL_UNTIL(poll(&readable, 1, 0) == 1);
      const ssize_t size = recv(fd_, part.data(), part.size(), 0);
      if (size <= 0) return heard;
      heard.append(part.data(), size);
    }
  }

 private:
  int fd_ = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
};

std::string answer_to(const Node& victim, const std::string& bytes) {
  const RawCaller caller(victim.name());
  caller.say(bytes);
  return caller.hear_all();
}

void check_unharmed(Pair& pair) {
  for (const size_t size : kTierSizes) pair.transfer(size);
  CHECK_EQ(pair.b.counts().sessions, 1);
  CHECK_EQ(pair.b.counts().reconnects + pair.b.counts().peer_failures, 0);
}

// The addresses, as /proc has them, at which something listens on the node's port.
std::vector<std::string> listeners_for(const Node& node) {
  std::vector<std::string> found;
  std::istringstream table(read_file("/proc/net/tcp"));
  for (std::string line; std::getline(table, line);) {
    std::string number;
    std::string local;
    std::string remote;
    std::string state;
    std::istringstream(line) >> number >> local >> remote >> state;
    if (state == "0A" && std::stoul(local.substr(9), nullptr, 16) == ntohs(node.name().v4.sin_port))
      found.push_back(local.substr(0, 8));
  }
  return found;
}

SCENARIO(tcp_listens_only_when_asked_and_at_its_own_address, kTcpOnly | kNoTraffic) {
  for (const char* links : {"tcp", "all", " Shm, TCP "}) {
    set("LINKS", links);
    const Node node;
    const std::vector<std::string> found = listeners_for(node);
    CHECK_EQ(found.size(), 1);
    CHECK_EQ(std::stoul(found[0], nullptr, 16), node.name().v4.sin_addr.s_addr);
  }
  for (const char* links : {static_cast<const char*>(nullptr), "both", "shm"}) {
    set("LINKS", links);
    CHECK(listeners_for(Node()).empty());
  }
}

SCENARIO(tcp_tells_other_programs_nothing, kTcpOnly) {
  set("PEER_DEADLINE", "1s");
  Pair pair;
  pair.round_trip();
  CHECK(answer_to(pair.b, "GET / HTTP/1.1\r\nHost: x\r\n\r\n").empty());
  Random random(1);
  for (const size_t size : {1, 8, 100, 5000}) {
    std::string noise;
    while (noise.size() < size) noise += static_cast<char>(random.below(256));
    CHECK(answer_to(pair.b, noise).empty());
    CHECK(answer_to(pair.b, preamble() + noise) == preamble());
  }
  check_unharmed(pair);
}

SCENARIO(tcp_serves_no_request_before_a_greeting, kTcpOnly) {
  set("PEER_DEADLINE", "1h");  // so each is dropped for what it says
  Pair pair;
  pair.round_trip();
  const std::string range = std::string(16, '\0') + "\1\0\0\0\0\0\0\0"s;
  for (const std::string& first : {record(0, 1, range), record(0, 2, range + "x"), record(3, 0, "a message"),
                                   record(1, 0, "short"), record(1, 0, std::string(2000, '\0'))})
    CHECK(answer_to(pair.b, preamble() + first) == preamble());
  CHECK_EQ(pair.b.counts().messages_received, 1);
  check_unharmed(pair);
}

SCENARIO(tcp_tells_a_caller_without_the_key_only_that, kTcpOnly) {
  constexpr size_t kGreetingSize = 160;
  set("AUTH_KEY", "sesame");
  set("PEER_DEADLINE", "1s");
  Pair pair;
  pair.round_trip();
  std::string refusal(kGreetingSize, '\0');
  refusal[88] = 4;
  for (const std::string& key : {""s, "sesam"s, "sesamE"s, "sesame\0"s}) {
    std::string hello(kGreetingSize, '\0');
    hello[8] = 1;                       // the session
    hello.replace(48, 4, "\12\1\1\1");  // the name
    hello.replace(64, 4, "\1\0\4\0"s);
    hello[93] = static_cast<char>(key.size());
    hello.replace(96, key.size(), key);
    const std::string answer = answer_to(pair.b, preamble() + record(1, 0, hello));
    CHECK(answer.size() == 16 + kGreetingSize && answer.substr(16) == refusal);
  }
  check_unharmed(pair);
}

SCENARIO(a_setting_gives_the_auth_key_that_a_program_does_not, kAnyLink) {
  Node own_key({.auth_key = "sesame"});
  Node no_key;
  set("AUTH_KEY", " sesame ");
  Node node;
  Node other_key({.auth_key = "barley"});
  transfer(node, node.insert(own_key.name()), own_key, kSmall, 1);
  for (Node* stranger : {&no_key, &other_key}) {
    CHECK_OK(stranger->sendmsg({.peer = stranger->insert(node.name()), .context = context(0)}, 0));
    check_says(cause_of(*stranger, stranger->failed(context(0), FI_EACCES)), "FI_XFER_AUTH_KEY");
  }
  CHECK_EQ(node.counts().sessions, 1);
}

void limit_descriptors(rlim_t most) {
  const rlimit limit{most, most};
  CHECK_OK(setrlimit(RLIMIT_NOFILE, &limit));
}

SCENARIO(tcp_goes_on_amid_10000_silent_callers, kTcpOnly | kMeasuresMemory) {
  constexpr size_t kProcesses = 10;
  constexpr size_t kEach = 1000;
  constexpr size_t kMostKept = 128;
  limit_descriptors(1024);
  std::deque<Process> crowds;
  while (crowds.size() < kProcesses) {
    crowds.emplace_back([](const Wire& wire) {
      Address victim{};
      wire.get(&victim, sizeof victim);
      std::deque<RawCaller> callers;
      while (callers.size() < kEach) callers.emplace_back(victim);
      wire.signal();
      for (const RawCaller& caller : callers) CHECK(caller.hear_all().empty());
    });
  }
  set("PEER_DEADLINE", "4s");
  Pair pair;
  Node late;
  pair.round_trip();
  const size_t descriptors = open_descriptors().size();
  const size_t heap = heap_bytes();
  const Address victim = pair.b.name();
  size_t most_heap = 0;
  for (const Process& crowd : crowds) {
    crowd.put(&victim, sizeof victim);
    pair.round_trip();
    crowd.await();
    CHECK_LE(open_descriptors().size(), descriptors + kMostKept + 1);
    most_heap = std::max(most_heap, heap_bytes());
  }
  std::printf("a silent caller costs %zu bytes\n", (most_heap - heap) / kMostKept);
  CHECK_LE(most_heap, heap + kMostKept * 768);
  check_unharmed(pair);
  transfer(late, late.insert(victim), pair.b, kLarge, 1);
  for (Process& crowd : crowds) crowd.join();
}

SCENARIO(tcp_names_a_peer_that_has_no_descriptor_left, kTcpOnly | kNoTraffic) {
  const Process peer([](const Wire& wire) {
    limit_descriptors(200);
    const Node node;
    node.insert(node.name());  // UBSan needs a pipe when it first checks the classes that this calls
    poll_for(50);
    while (dup(0) >= 0) {
    }
    wire.meet(node);
    wire.await();
    for (int fd = 100; fd < 200; ++fd) close(fd);
  });
  Node node;
  CHECK_OK(node.sendmsg({.peer = peer.meet(node), .context = context(0)}, 0));
  check_says(cause_of(node, node.failed(context(0), FI_EMFILE)), "it has no descriptor left");
  peer.signal();
}

SCENARIO(tcp_names_another_program_at_a_peers_port, kTcpOnly | kNoTraffic) {
  Node node;
  Address other = node.name();
  other.v4.sin_port = 0;
  socklen_t size = sizeof other.v4;
  pollfd listener{socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0), POLLIN, 0};
  CHECK(bind(listener.fd, &other.any, size) == 0 && listen(listener.fd, 1) == 0 &&
        getsockname(listener.fd, &other.any, &size) == 0);
  CHECK_OK(node.sendmsg({.peer = node.insert(other), .context = context(0)}, 0));
  POLL_UNTIL(poll(&listener, 1, 0) == 1);
  const int served = accept(listener.fd, nullptr, nullptr);
  CHECK_GE(dprintf(served, "HTTP/1.1 400 Bad Request\r\n\r\n"), 1);
  close(served);
  check_says(cause_of(node, node.failed(context(0), FI_ECONNREFUSED)), "it is not an xfer endpoint");
  close(listener.fd);
}

}  // namespace
}  // namespace scenarios
