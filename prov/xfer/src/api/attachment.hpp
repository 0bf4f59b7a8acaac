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

  // Keeps the name, for other links. Throws FI_EOPNOTSUPP if that would leave none.
  void rebind(const Settings& settings);

  // Makes an engine whose links listen, and which the domain polls. It must go before this does. Needs the lock.
  void start(std::optional<Engine>& engine, EngineConfig config, AddressTable& addresses, Domain& domain,
             uint32_t traffic_class);

 private:
  void add_links(Engine& engine, Domain& domain, uint32_t traffic_class);
  void bind(const Settings& settings);

  Name name_;
  std::vector<LocalAddress> with_devices_;
  std::optional<shm::Port> shm_port_;
  std::optional<verbs::Port> verbs_port_;
};

// The next two are without the lock.

// Waits, within the peer deadline, until a farewell that has begun is over.
void await_farewell(Engine& engine, Progress& progress);

// Says farewell and destroys the engine. `last_look` runs in between.
void close_engine(std::optional<Engine>& engine, Progress& progress, const std::function<void()>& last_look);

}  // namespace xfer
