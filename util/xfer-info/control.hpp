// The TCP connection over which the two ends of a ping agree on what to do, a line at a time. Failures are thrown.
#pragma once

#include <optional>
#include <string>

#include "base/descriptor.hpp"
#include "base/name.hpp"

namespace xfer::info {

class Control {
 public:
  // Waits for one caller, on all addresses unless one is given.
  static Control accept(const std::optional<std::string>& address, uint16_t port);
  // Tries for some seconds, since the two ends are often started together.
  static Control connect(const std::string& host, uint16_t port);

  void send(const std::string& line) const;
  [[nodiscard]] std::string receive() const;
  [[nodiscard]] bool has_input() const;
  [[nodiscard]] Name other_end() const;

 private:
  explicit Control(Descriptor socket);

  Descriptor socket_;
};

}  // namespace xfer::info
