#include "link/shm/socket.hpp"

#include "base/error.hpp"
#include "base/process_limits.hpp"

namespace xfer::shm {
namespace {

LocalName address_of(const Name& name) { return LocalName(format("xfer/ipv%u/%u", name.ip_version, name.port)); }

}  // namespace

Port::Port(const Name& name, bool listens) : socket_(make_local_socket(SOCK_SEQPACKET)) {
  const LocalName address = address_of(name);
  if (!address.bind(socket_)) throw Error::from_errno(format("binding port %u", name.port).c_str());
  if (listens) {
    if (listen(fd(), INT32_MAX) != 0) throw Error::from_errno("listen");
  } else {
    // Each type of socket has abstract names of its own.
    verbs_only_sign_ = make_local_socket(SOCK_DGRAM);
    if (!address.bind(verbs_only_sign_)) throw Error::from_errno(format("binding port %u", name.port).c_str());
  }
}

Descriptor Port::accept() const { return Descriptor(accept4(fd(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK)); }

Descriptor connect_to(const Name& name) {
  const LocalName address = address_of(name);
  Descriptor socket = make_local_socket(SOCK_SEQPACKET);
  if (address.connect(socket)) return socket;
  if (errno != ECONNREFUSED) throw Error::from_errno("connecting to its socket");
  if (address.connect(make_local_socket(SOCK_DGRAM)))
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

bool send_introduction(const Descriptor& socket, const Introduction& introduction, std::span<const int> files) {
  if (send_with_files(socket, bytes_of(introduction), files)) return true;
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
  auto [size, files, lacks_files] =
      receive_with_files(socket, std::as_writable_bytes(std::span(&result.introduction, 1)));
  if (size < 0 && (errno == EAGAIN || errno == EINTR)) return std::nullopt;
  if (size <= 0) throw Error(FI_ECONNRESET, "it hung up");
  result.files = std::move(files);
  if (static_cast<size_t>(size) < sizeof(Introduction)) result.introduction.magic = 0;
  if (lacks_files && result.introduction.version == kWireVersion) {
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
