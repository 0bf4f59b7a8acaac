// Another endpoint, as this one knows it. Only the PeerTable changes who it is.
#pragma once

#include <rdma/fabric.h>
#include <rdma/fi_ext_xfer.h>

#include <string>

#include "base/name.hpp"

namespace xfer {

class Peer {
 public:
  explicit Peer(const Name& known_as) : name_(known_as), route_(known_as) {}

  // By which it is known here.
  [[nodiscard]] const Name& name() const { return name_; }
  // What its latest incarnation calls itself.
  [[nodiscard]] const Name& own_name() const { return own_name_; }
  // Where it is dialled.
  [[nodiscard]] const Name& route() const { return route_; }
  // The one that completions report.
  [[nodiscard]] fi_addr_t address() const { return address_; }
  [[nodiscard]] uint64_t incarnation() const { return incarnation_; }

  // Its number within a scalable endpoint, or 0. Before it has greeted, that is what its address claims.
  [[nodiscard]] size_t context() const { return context_; }

  // Whether a greeting of that incarnation and dial number has been overtaken by a later one.
  [[nodiscard]] bool is_overtaken(uint64_t incarnation, uint64_t dial) const {
    return incarnation == incarnation_ && dial <= last_dial_;
  }

  // For messages: the device or link of its last channel.
  void set_medium(std::string medium) {
    if (!medium.empty()) medium_ = " over " + std::move(medium);
  }
  [[nodiscard]] const std::string& over_medium() const { return medium_; }
  [[nodiscard]] std::string text() const { return "peer " + name_.text() + medium_; }

  fi_xfer_peer_counts counts{};

 private:
  friend class PeerTable;

  fi_addr_t address_ = FI_ADDR_NOTAVAIL;
  uint32_t addresses_ = 0;  // that lead to it
  uint32_t context_ = 0;
  Name name_;
  Name own_name_;
  Name route_;
  uint64_t incarnation_ = 0;
  uint64_t last_dial_ = 0;
  std::string medium_;
};

}  // namespace xfer
