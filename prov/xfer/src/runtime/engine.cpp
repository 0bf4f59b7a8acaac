#include "runtime/engine.hpp"

namespace xfer {

Engine::Engine(EndpointConfig config, AddressTable& addresses, const rma::RegionTable& regions, LinkSet* links,
               DomainNics& nics, Reactor& reactor)
    : Core(std::move(config), addresses, regions),
      nics_(nics),
      scan_(nics.look(now())),
      context_{sessions().settings(),
               reactor,
               sessions().counts,
               sessions().dumps,
               sessions().callers(),
               sessions().network(),
               [this] { return nics_.is_current(scan_); }},
      links_(links != nullptr ? links->open(context_, nics, this->config().traffic_class) : decltype(links_)()) {
  for (const auto& link : links_) sessions().add_link(*link);
  const auto add_chore = [this](auto work, auto is_left) {
    return [chore = &chores_.emplace_back(context_, work, is_left)] { chore->raise(); };
  };
  if (copier() != nullptr)
    copier()->on_work = add_chore([this] { return copier()->poll(); }, [this] { return copier()->is_busy(); });
  if (this->config().has_triggers)
    triggers().on_due = add_chore([this] { return triggers().post_due(); }, [this] { return triggers().is_any_due(); });
}

void Engine::tick(Time now) {
  if (now >= next_network_look_) {
    next_network_look_ = now + std::chrono::milliseconds(250);
    if (const NetworkWatch::Scan scan = nics_.look(now); std::exchange(scan_, scan) != scan)
      sessions().on_network_changed(*scan);
  }
  for (const auto& link : links_) link->tick(now);
  Core::tick(now);
  flush();
}

Duration Engine::tick_interval() const {
  // No descriptor tells of a copy's end.
  constexpr Duration kCopyingTick = std::chrono::microseconds(50);
  Duration interval = copier() != nullptr && copier()->is_busy() ? kCopyingTick : Core::tick_interval();
  for (const auto& link : links_) interval = std::min(interval, link->tick_interval());
  return interval;
}

void Engine::arm() {
  for (const auto& link : links_) link->arm();
  for (Chore& chore : chores_) chore.arm();
}

fi_xfer_counts Engine::counts() const {
  fi_xfer_counts total = Core::counts();
  for (const auto& link : links_) total.connections += link->connections();
  for (size_t index = 0; const auto rail = rail_counts(index); ++index) {
    total.verbs_packets += rail->packets;
    total.verbs_signalled += rail->signalled_packets;
  }
  return total;
}

std::optional<fi_xfer_rail_counts> Engine::rail_counts(size_t index) const {
  for (const auto& link : links_) {
    if (link->has_rails()) return link->rail_counts(index);
  }
  return std::nullopt;
}

}  // namespace xfer
