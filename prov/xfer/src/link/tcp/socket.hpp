// The sockets of the TCP link. All are non-blocking.
#pragma once

#include <optional>

#include "base/descriptor.hpp"
#include "base/error.hpp"
#include "base/name.hpp"

namespace xfer::tcp {

// Listens at an endpoint's own address.
class Port {
 public:
  // With `is_shifted` it takes the port after the name's, which iWARP needs. Throws FI_EADDRINUSE if that is taken.
  // A port that the user has chosen is taken over from connections that have ended lately.
  Port(const Name& own, uint32_t interface, bool shifted, bool is_chosen);

  [[nodiscard]] int fd() const { return socket_.get(); }
  // Empty, with errno set, if there is none.
  [[nodiscard]] Descriptor accept() const;

  const Name name;
  const uint32_t scope;  // of link-local addresses
  const bool is_shifted;

 private:
  Descriptor socket_;
};

inline Name listening_address(const Name& name, bool is_shifted) {
  return name.with_port(name.port + (is_shifted ? 1 : 0));
}

// Begins to connect, by whichever interface the routes choose. `own` is the source only if they need one.
Descriptor connect_to(const Name& address, const Port& own);
// Once the socket is writable: 0 if it has connected, and else an errno value.
int outcome_of_connect(const Descriptor& socket);

// These two have port 0.
Name local_end(const Descriptor& socket);
Name remote_end(const Descriptor& socket);

// What the kernel knows of the bytes that it has been given to send.
struct Backlog {
  bool is_empty;        // the peer's kernel has them all
  bool awaits_window;   // none is in flight, because the peer's process does not read
  uint64_t life_signs;  // changes whenever the peer's kernel answers as it should
};
Backlog backlog_of(const Descriptor& socket);

// Has the kernel drop what is unsent when the socket closes.
void give_up_sending(const Descriptor& socket);

}  // namespace xfer::tcp
