#include "control.hpp"

#include <netdb.h>
#include <netinet/tcp.h>
#include <poll.h>

#include <algorithm>
#include <memory>
#include <thread>
#include <vector>

#include "base/clock.hpp"
#include "base/error.hpp"

namespace xfer::info {
namespace {

using namespace std::chrono_literals;

constexpr Duration kConnectPatience = 10s;
constexpr timeval kConnectTimeout{5, 0};
constexpr timeval kLineTimeout{60, 0};
constexpr size_t kLongestLine = 8192;

template <typename Value>
void set_option(const Descriptor& socket, int level, int option, Value value) {
  setsockopt(socket.get(), level, option, &value, sizeof value);
}

// With no host, the wildcards.
std::vector<Name> resolve(const std::optional<std::string>& host, uint16_t port) {
  addrinfo wanted{};
  wanted.ai_flags = AI_PASSIVE;
  wanted.ai_socktype = SOCK_STREAM;
  addrinfo* first = nullptr;
  if (const int code = getaddrinfo(host ? host->c_str() : nullptr, "0", &wanted, &first); code != 0)
    throw Error(FI_EINVAL, quoted(host.value_or("")) + " does not resolve: " + gai_strerror(code),
                "check the name, or give an IP address");
  const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> owner(first, freeaddrinfo);
  std::vector<Name> names;
  for (const addrinfo* entry = first; entry != nullptr; entry = entry->ai_next) {
    if (const auto name = Name::from_sockaddr(entry->ai_addr, entry->ai_addrlen))
      names.push_back(name->with_port(port));
  }
  return names;
}

Descriptor socket_for(const Name& name) {
  return Descriptor(socket(name.to_sockaddr().any.sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0));
}

}  // namespace

Control::Control(Descriptor socket) : socket_(std::move(socket)) {
  set_option(socket_, IPPROTO_TCP, TCP_NODELAY, 1);
  set_option(socket_, SOL_SOCKET, SO_RCVTIMEO, kLineTimeout);
}

Control Control::accept(const std::optional<std::string>& address, uint16_t port) {
  std::vector<Name> names = resolve(address, port);
  if (!address) std::reverse(names.begin(), names.end());  // IPv6's wildcard takes both versions
  int code = EADDRNOTAVAIL;
  for (const Name& name : names) {
    const Descriptor listener = socket_for(name);
    const SocketAddress local = name.to_sockaddr();
    set_option(listener, SOL_SOCKET, SO_REUSEADDR, 1);
    set_option(listener, IPPROTO_IPV6, IPV6_V6ONLY, 0);
    if (listener && bind(listener.get(), &local.any, name.sockaddr_size()) == 0 && listen(listener.get(), 1) == 0)
      return Control(Descriptor(accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC), "accept"));
    code = errno;
  }
  throw Error(code, format("cannot listen on TCP port %u: %s", port, error_text(code).c_str()),
              "choose another --port, or another address for --bind");
}

Control Control::connect(const std::string& host, uint16_t port) {
  const std::vector<Name> names = resolve(host, port);
  int code = EADDRNOTAVAIL;
  for (const Time end = now() + kConnectPatience; now() < end; std::this_thread::sleep_for(100ms)) {
    for (const Name& name : names) {
      Descriptor socket = socket_for(name);
      const SocketAddress remote = name.to_sockaddr();
      set_option(socket, SOL_SOCKET, SO_SNDTIMEO, kConnectTimeout);
      if (socket && ::connect(socket.get(), &remote.any, name.sockaddr_size()) == 0) return Control(std::move(socket));
      code = errno == EINPROGRESS ? ETIMEDOUT : errno;
    }
  }
  throw Error(code,
              format("cannot connect to TCP port %u of %s: %s", port, quoted(host).c_str(), error_text(code).c_str()),
              "start xfer-info ping there first, and let that port through any firewall");
}

void Control::send(const std::string& line) const {
  std::string whole = line;
  std::replace(whole.begin(), whole.end(), '\n', ' ');
  whole += '\n';
  if (::send(socket_.get(), whole.data(), whole.size(), MSG_NOSIGNAL) < 0)
    throw Error(FI_ECONNRESET, "the other end has gone");
}

std::string Control::receive() const {
  std::string line;
  for (char letter = 0; line.size() < kLongestLine; line += letter) {
    const ssize_t size = recv(socket_.get(), &letter, 1, 0);
    if (size <= 0)
      throw Error(FI_ECONNRESET,
                  size < 0 && errno == EAGAIN ? "the other end does not answer" : "the other end has gone");
    if (letter == '\n') return line;
  }
  throw Error(FI_EINVAL, "the other end is not xfer-info ping", "check the host and the port");
}

bool Control::has_input() const {
  pollfd readable{socket_.get(), POLLIN, 0};
  return poll(&readable, 1, 0) == 1;
}

Name Control::other_end() const {
  SocketAddress address{};
  socklen_t size = sizeof address;
  getpeername(socket_.get(), &address.any, &size);
  return Name::from_sockaddr(&address, size).value_or(Name{});
}

}  // namespace xfer::info
