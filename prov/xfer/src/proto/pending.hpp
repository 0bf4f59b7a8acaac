// The text that lists what an endpoint has not completed, and for whom each operation waits.
#pragma once

#include <cinttypes>
#include <vector>

#include "base/log.hpp"
#include "session/peer.hpp"

namespace xfer {

class PendingText {
 public:
  // Adds a line for each of the first items, and one that counts the rest. Returns how many there are.
  template <typename Items, typename Describe>
  size_t list(const char* indent, Items& items, Describe describe) {
    size_t count = 0;
    for (auto& item : items) {
      if (++count <= kMostOfAKind) lines.push_back(indent + describe(item));
    }
    if (count > kMostOfAKind) lines.push_back(format("%sand %zu more like that", indent, count - kMostOfAKind));
    return count;
  }

  static std::string peer_text(const Peer& peer) {
    return peer.name().text() +
           (peer.address() == FI_ADDR_NOTAVAIL ? "" : format(" (fi_addr %" PRIu64 ")", peer.address()));
  }

  static std::string tag_text(bool tagged, uint64_t tag) { return tagged ? format(", tag %#" PRIx64, tag) : ""; }

  static constexpr const char* kUnderPeer = "    ";

  std::vector<std::string> lines;

 private:
  static constexpr size_t kMostOfAKind = 16;
};

}  // namespace xfer
