// What the two ends of a ping share. Each line of the client's gets one answer: "ok" and more, or "error" and a text.
//
//   xfer-ping 1              ok, then DEVICE:PORT and ADDRESS for each of the server's RDMA addresses
//   open RAIL ADDRESS PORT   ok ADDRESS PORT, which name the endpoints. RAIL is one of those addresses, "shm" or "tcp"
//   run SIZE WINDOW ROUNDS   ok, once each round's messages have come, been checked, and had a short reply
//   close                    ok. It also breaks off a run
//   end                      ok
#pragma once

#include <string>
#include <vector>

#include "base/error.hpp"
#include "link/addresses.hpp"

namespace xfer::info {

inline constexpr const char* kPingGreeting = "xfer-ping 1";
inline constexpr size_t kShortSize = 8;
inline constexpr size_t kLongSize = 1 << 20;
inline constexpr size_t kLongWindow = 4;

inline std::vector<LocalAddress> rdma_addresses() {
  std::vector<LocalAddress> locals = local_addresses(read_settings());
  std::erase_if(locals, [](const LocalAddress& local) { return local.device.empty(); });
  return locals;
}

inline std::string port_text(const LocalAddress& local) { return format("%s:%u", local.device.c_str(), local.port); }

inline std::string words_of(const Name& name) { return format("%s %u", name.ip_text().c_str(), name.port); }

inline Name name_from(const std::string& address, uint16_t port) {
  const std::optional<Name> name = parse_ip(address);
  if (!name) throw Error(FI_EINVAL, "the other end sent " + quoted(address) + " for an address");
  return name->with_port(port);
}

}  // namespace xfer::info
