// Unix sockets in the abstract namespace, which leave no file behind, and passing descriptors over them.
#pragma once

#include <sys/socket.h>
#include <sys/un.h>

#include <array>
#include <string>

#include "base/bytes.hpp"
#include "base/descriptor.hpp"

namespace xfer {

// Non-blocking.
Descriptor make_local_socket(int type);

class LocalName {
 public:
  explicit LocalName(const std::string& text)
      : length_(offsetof(sockaddr_un, sun_path) + 1 + text.copy(&address_.sun_path[1], sizeof address_.sun_path - 1)) {}

  // These set errno.
  [[nodiscard]] bool bind(const Descriptor& socket) const { return ::bind(socket.get(), get(), length_) == 0; }
  [[nodiscard]] bool connect(const Descriptor& socket) const { return ::connect(socket.get(), get(), length_) == 0; }

 private:
  [[nodiscard]] const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&address_); }

  sockaddr_un address_{.sun_family = AF_UNIX, .sun_path = {}};
  socklen_t length_;
};

// Throws FI_EACCES unless the other end belongs to our user. The result is 0 if its process is hidden from us.
pid_t check_peer(const Descriptor& socket);

// One message, with one or two descriptors. It sets errno.
bool send_with_files(const Descriptor& socket, Bytes body, std::span<const int> files);

struct Received {
  ssize_t size = 0;  // as from recvmsg, which has set errno
  std::array<Descriptor, 2> files;
  bool lacks_files = false;  // this process had no room for some
};
Received receive_with_files(const Descriptor& socket, std::span<std::byte> body);

}  // namespace xfer
