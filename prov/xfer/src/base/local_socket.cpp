#include "base/local_socket.hpp"

#include <unistd.h>

#include <csignal>

#include "base/error.hpp"
#include "base/process_limits.hpp"

namespace xfer {
namespace {

struct Message {
  explicit Message(Bytes bytes) : body{const_cast<std::byte*>(bytes.data()), bytes.size()} {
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

Descriptor make_local_socket(int type) { return {socket(AF_UNIX, type | SOCK_CLOEXEC | SOCK_NONBLOCK, 0), "socket"}; }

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

bool send_with_files(const Descriptor& socket, Bytes body, std::span<const int> files) {
  Message message(body);
  cmsghdr* rights = CMSG_FIRSTHDR(&message.header);
  rights->cmsg_level = SOL_SOCKET;
  rights->cmsg_type = SCM_RIGHTS;
  rights->cmsg_len = CMSG_LEN(files.size_bytes());
  std::memcpy(CMSG_DATA(rights), files.data(), files.size_bytes());
  return sendmsg(socket.get(), &message.header, MSG_NOSIGNAL) >= 0;
}

Received receive_with_files(const Descriptor& socket, std::span<std::byte> body) {
  Message message(body);
  Received result;
  result.size = recvmsg(socket.get(), &message.header, MSG_CMSG_CLOEXEC);
  // This comes first if the other end has left ours unread, though it may have answered.
  if (result.size < 0 && errno == ECONNRESET) result.size = recvmsg(socket.get(), &message.header, MSG_CMSG_CLOEXEC);
  if (result.size <= 0) return result;
  const cmsghdr* rights = CMSG_FIRSTHDR(&message.header);
  if (rights != nullptr && rights->cmsg_level == SOL_SOCKET && rights->cmsg_type == SCM_RIGHTS) {
    const size_t count = std::min((rights->cmsg_len - CMSG_LEN(0)) / sizeof(int), result.files.size());
    for (size_t index = 0; index < count; ++index)
      result.files[index] = Descriptor(load<int>(CMSG_DATA(rights) + index * sizeof(int)));
  }
  result.lacks_files = (message.header.msg_flags & MSG_CTRUNC) != 0;
  return result;
}

}  // namespace xfer
