// An endpoint's place on this host: its name, the ports that hold it, and the links that lead from it.
#pragma once

#include "api/domain.hpp"
#include "link/shm/socket.hpp"

namespace xfer {

class Attachment {
 public:
  // A wildcard or no address means the default one, and port 0 any that is free.
  Attachment(const std::optional<Name>& wanted, const Settings& settings);

  [[nodiscard]] const Name& name() const { return name_; }

  // The links start to listen. They must go before this does.
  void add_links(Engine& engine, Domain& domain, uint32_t traffic_class);

 private:
  void bind(const Settings& settings);

  Name name_;
  std::vector<LocalAddress> with_devices_;
  std::optional<shm::Port> shm_port_;
  std::optional<verbs::Port> verbs_port_;
};

}  // namespace xfer
