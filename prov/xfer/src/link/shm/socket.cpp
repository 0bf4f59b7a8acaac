#include "link/shm/socket.hpp"

#include <sys/un.h>
#include <unistd.h>

#include <csignal>

#include "base/bytes.hpp"
#include "base/error.hpp"
#include "base/process_limits.hpp"

namespace xfer::shm {
namespace {

class PortAddress {
 public:
  explicit PortAddress(const Name& name) {
    const std::string text = format("xfer/ipv%u/%u", name.ip_version, name.port);
    text.copy(&address_.sun_path[1], text.size());
    length_ = offsetof(sockaddr_un, sun_path) + 1 + text.size();
  }

  [[nodiscard]] bool bind(const Descriptor& socket) const { return ::bind(socket.get(), get(), length_) == 0; }
  [[nodiscard]] bool connect(const Descriptor& socket) const { return ::connect(socket.get(), get(), length_) == 0; }

 private:
  [[nodiscard]] const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&address_); }

  sockaddr_un address_{.sun_family = AF_UNIX, .sun_path = {}};
  socklen_t length_;
};

Descriptor make_socket(int type) { return {socket(AF_UNIX, type | SOCK_CLOEXEC | SOCK_NONBLOCK, 0), "socket"}; }

struct Message {
  explicit Message(Introduction& introduction) : body{&introduction, sizeof introduction} {
    header.msg_iov = &body;
    header.msg_iovlen = 1;
    header.msg_control = control.data();
    header.msg_controllen = control.size();
  }

  msghdr header{};
  iovec body;
  alignas(cmsghdr) std::array<char, CMSG_SPACE(2 * sizeof(int))> control{};
};

}  // namespace

Port::Port(const Name& name, bool listens) : socket_(make_socket(SOCK_SEQPACKET)) {
  const PortAddress address(name);
  if (!address.bind(socket_)) throw Error::from_errno(format("binding port %u", name.port).c_str());
  if (listens) {
    if (listen(fd(), INT32_MAX) != 0) throw Error::from_errno("listen");
  } else {
    // Each type of socket has abstract names of its own.
    verbs_only_sign_ = make_socket(SOCK_DGRAM);
    if (!address.bind(verbs_only_sign_)) throw Error::from_errno(format("binding port %u", name.port).c_str());
  }
}

Descriptor Port::accept() const { return Descriptor(accept4(fd(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK)); }

Descriptor connect_to(const Name& name) {
  const PortAddress address(name);
  Descriptor socket = make_socket(SOCK_SEQPACKET);
  if (address.connect(socket)) return socket;
  if (errno != ECONNREFUSED) throw Error::from_errno("connecting to its socket");
  if (address.connect(make_socket(SOCK_DGRAM)))
    throw Error(FI_EHOSTUNREACH, "its FI_XFER_LINKS leaves out shared memory",
                "give both sides the same FI_XFER_LINKS");
  throw Error(FI_ECONNREFUSED, "no endpoint on this host has that port");
}

bool is_port_held(const Name& name) {
  try {
    connect_to(name);
    return true;
  } catch (const Error& cause) {
    return cause.code() != FI_ECONNREFUSED;
  }
}

pid_t check_peer(const Descriptor& socket) {
  ucred peer{};
  socklen_t size = sizeof peer;
  if (getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0) throw Error::from_errno("SO_PEERCRED");
  // Where the id says nothing, the right to signal the process does.
  const bool ours =
      peer.uid == geteuid() && (!stands_for_unmapped_users(peer.uid) || (peer.pid != 0 && kill(peer.pid, 0) == 0));
  if (!ours)
    throw Error(FI_EACCES, format("it belongs to user %u, with whom no memory is shared", peer.uid),
                "run both as one user, or let them meet on an RDMA address");
  return peer.pid;
}

bool send_introduction(const Descriptor& socket, const Introduction& introduction, std::span<const int> files) {
  Introduction body = introduction;
  Message message(body);
  cmsghdr* rights = CMSG_FIRSTHDR(&message.header);
  rights->cmsg_level = SOL_SOCKET;
  rights->cmsg_type = SCM_RIGHTS;
  rights->cmsg_len = CMSG_LEN(files.size_bytes());
  std::memcpy(CMSG_DATA(rights), files.data(), files.size_bytes());
  if (sendmsg(socket.get(), &message.header, MSG_NOSIGNAL) >= 0) return true;
  if (errno == ETOOMANYREFS) {
    XFER_FALLBACK(FI_LOG_EP_CTRL,
                  "local connections wait their turn: this user has more descriptors in flight than RLIMIT_NOFILE "
                  "(ulimit -n), which is %ju",
                  uintmax_t{descriptor_limit()});
    return false;
  }
  // A hang-up shows again at the next read.
  if (errno != EPIPE && errno != ECONNRESET) throw Error::from_errno("passing shared memory");
  return true;
}

void send_lack_of_descriptors(const Descriptor& socket) {
  const Introduction refusal{.lacks = EMFILE, .slot = descriptor_limit()};
  send(socket.get(), &refusal, sizeof refusal, MSG_NOSIGNAL);
}

std::optional<Introduced> receive_introduction(const Descriptor& socket) {
  Introduced result;
  Message message(result.introduction);
  ssize_t size = recvmsg(socket.get(), &message.header, MSG_CMSG_CLOEXEC);
  // This comes first if the other end has left ours unread, though it may have answered.
  if (size < 0 && errno == ECONNRESET) size = recvmsg(socket.get(), &message.header, MSG_CMSG_CLOEXEC);
  if (size < 0 && (errno == EAGAIN || errno == EINTR)) return std::nullopt;
  if (size <= 0) throw Error(FI_ECONNRESET, "it hung up");
  const cmsghdr* rights = CMSG_FIRSTHDR(&message.header);
  if (rights != nullptr && rights->cmsg_level == SOL_SOCKET && rights->cmsg_type == SCM_RIGHTS) {
    const size_t count = std::min((rights->cmsg_len - CMSG_LEN(0)) / sizeof(int), result.files.size());
    for (size_t index = 0; index < count; ++index) {
      result.files[index] = Descriptor(load<int>(CMSG_DATA(rights) + index * sizeof(int)));
    }
  }
  if (static_cast<size_t>(size) < sizeof(Introduction)) result.introduction.magic = 0;
  if ((message.header.msg_flags & MSG_CTRUNC) != 0 && result.introduction.version == kWireVersion) {
    throw Error(FI_EMFILE,
                "no descriptor is left for its shared memory: " + describe_descriptor_limit(descriptor_limit()));
  }
  if (result.introduction.lacks == EMFILE && result.introduction.version == kWireVersion) {
    throw Error(FI_EMFILE, "it has no descriptor left: its " + describe_descriptor_limit(result.introduction.slot));
  }
  return result;
}

void ring(const Descriptor& socket) { send(socket.get(), "", 1, MSG_NOSIGNAL); }

bool hear_rings(const Descriptor& socket) {
  char ring = 0;
  const ssize_t size = recv(socket.get(), &ring, 1, 0);
  return size > 0 || (size < 0 && (errno == EAGAIN || errno == EINTR));
}

}  // namespace xfer::shm
