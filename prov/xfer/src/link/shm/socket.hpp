// The abstract Unix socket that owns an endpoint's port, passes shared memory, wakes a sleeper and shows a death.
#pragma once

#include <array>
#include <optional>
#include <span>

#include "base/local_socket.hpp"
#include "base/name.hpp"
#include "link/version.hpp"

namespace xfer::shm {

// Holds a port on this host, for all of its addresses of one IP version.
class Port {
 public:
  // Throws FI_EADDRINUSE if it is taken. Without `listens`, local peers learn that they must use verbs.
  Port(const Name& name, bool listens);

  [[nodiscard]] int fd() const { return socket_.get(); }

  // Empty, with errno set, if nobody waits or there is no descriptor left.
  [[nodiscard]] Descriptor accept() const;

 private:
  Descriptor socket_;
  Descriptor verbs_only_sign_;
};

// Throws FI_ECONNREFUSED if no endpoint has the port, and FI_EAGAIN if it has too many callers.
Descriptor connect_to(const Name& name);

// Whether an endpoint on this host has the port, with or without shared memory.
bool is_port_held(const Name& name);

// The first message each way. The dialler's carries the segment and its ready bits, and the answer the acceptor's ready
// bits.
struct Introduction {
  uint32_t magic = kWireMagic;
  uint16_t version = kWireVersion;
  uint16_t lacks = 0;  // EMFILE from an acceptor that has no descriptor left, and then `slot` is its limit
  uint64_t slot = 0;   // the sender's number for the connection, on its ready bits
};
static_assert(sizeof(Introduction) == 16);

struct Introduced {
  Introduction introduction;
  std::array<Descriptor, 2> files;  // the ready bits first
};

// False if this user has too many descriptors in flight, which passes as their receivers take them.
[[nodiscard]] bool send_introduction(const Descriptor& socket, const Introduction& introduction,
                                     std::span<const int> files);

// In place of an acceptor's introduction.
void send_lack_of_descriptors(const Descriptor& socket);

// Empty if it has not come yet. Throws FI_ECONNRESET if the other end has hung up.
std::optional<Introduced> receive_introduction(const Descriptor& socket);

void ring(const Descriptor& socket);

// Takes the rings. False if the other end has hung up.
bool hear_rings(const Descriptor& socket);

}  // namespace xfer::shm
