#include "link/tcp/socket.hpp"

#include <linux/sockios.h>
#include <linux/tcp.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

namespace xfer::tcp {
namespace {

void turn_on(const Descriptor& socket, int level, int option) {
  const int yes = 1;
  setsockopt(socket.get(), level, option, &yes, sizeof yes);
}

// An accepted socket inherits the options. Bytes that wait long in the kernel leave the CPU's cache, so it gets few.
Descriptor make_socket(const Name& address) {
  const int family = address.to_sockaddr().any.sa_family;
  Descriptor made(socket(family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0), "socket");
  turn_on(made, IPPROTO_TCP, TCP_NODELAY);
  const int most_unsent = 128 << 10;
  setsockopt(made.get(), IPPROTO_TCP, TCP_NOTSENT_LOWAT, &most_unsent, sizeof most_unsent);
  return made;
}

// `call` is bind or connect.
template <typename Call>
bool succeeds(Call call, const Descriptor& socket, const Name& name, uint32_t scope) {
  const SocketAddress address = name.to_sockaddr(scope);
  return call(socket.get(), &address.any, static_cast<socklen_t>(name.sockaddr_size())) == 0 || errno == EINPROGRESS;
}

// `call` is getsockname or getpeername.
template <typename Call>
Name end_by(Call call, const Descriptor& socket) {
  SocketAddress address{};
  socklen_t size = sizeof address;
  call(socket.get(), &address.any, &size);
  return Name::from_sockaddr(&address).value_or(Name{});
}

}  // namespace

Port::Port(const Name& own, uint32_t interface, bool shifted, bool is_chosen)
    : name(own), scope(interface), is_shifted(shifted), socket_(make_socket(own)) {
  const Name address = listening_address(name, is_shifted);
  if (address.port == 0)
    throw Error(FI_EINVAL, "beside iWARP, TCP needs the port after the endpoint's, and 65535 has none");
  if (is_chosen) turn_on(socket_, SOL_SOCKET, SO_REUSEADDR);
  if (!succeeds(bind, socket_, address, scope) || listen(fd(), INT32_MAX) != 0)
    throw Error::from_errno(format("listening on TCP at %s", address.text().c_str()).c_str());
  turn_on(socket_, SOL_SOCKET, SO_REUSEADDR);  // so that its connections never stand in a later listener's way
}

Descriptor Port::accept() const { return Descriptor(accept4(fd(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK)); }

Descriptor connect_to(const Name& address, const Port& own) {
  for (const bool is_bound : {false, true}) {
    Descriptor socket = make_socket(address);
    turn_on(socket, SOL_SOCKET, SO_REUSEADDR);  // an endpoint may want the port that this gets
    if (is_bound && !succeeds(bind, socket, own.name.with_port(0), own.scope)) break;
    if (succeeds(connect, socket, address, own.scope)) return socket;
    if (errno != ENETUNREACH) throw Error::from_errno("connect");
  }
  throw Error(FI_ENETUNREACH, "this host has no route to it", "add one, or let FI_XFER_DEVICES name a common network");
}

int outcome_of_connect(const Descriptor& socket) {
  int error = 0;
  socklen_t size = sizeof error;
  getsockopt(socket.get(), SOL_SOCKET, SO_ERROR, &error, &size);
  // A socket that happens to get the free local port that it dials connects to itself.
  return error == 0 && end_by(getsockname, socket) == end_by(getpeername, socket) ? ECONNREFUSED : error;
}

Name local_end(const Descriptor& socket) { return end_by(getsockname, socket).with_port(0); }
Name remote_end(const Descriptor& socket) { return end_by(getpeername, socket).with_port(0); }

Backlog backlog_of(const Descriptor& socket) {
  int bytes = 1;
  ioctl(socket.get(), SIOCOUTQ, &bytes);
  tcp_info info{};
  socklen_t size = sizeof info;
  getsockopt(socket.get(), IPPROTO_TCP, TCP_INFO, &info, &size);
  const bool awaits_window = bytes != 0 && info.tcpi_unacked == 0;
  return {bytes == 0, awaits_window, awaits_window ? info.tcpi_segs_in : info.tcpi_bytes_acked};
}

void give_up_sending(const Descriptor& socket) {
  const linger none{1, 0};
  setsockopt(socket.get(), SOL_SOCKET, SO_LINGER, &none, sizeof none);
}

}  // namespace xfer::tcp
