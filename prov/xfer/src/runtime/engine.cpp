#include "runtime/engine.hpp"

namespace xfer {

Engine::Engine(EndpointConfig config, AddressTable& addresses, const rma::RegionTable& regions, LinkSet& links,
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
      links_(links.open(context_, nics, this->config().traffic_class)) {
  for (const auto& link : links_) sessions().add_link(*link);
  if (copier() != nullptr) copy_watch_.emplace(*copier(), context_);
}

// A call may begin a copy while another thread sleeps.
Engine::CopyWatch::CopyWatch(Copier& copier, LinkContext& context)
    : copier_(copier), watch_(context.reactor, bell_.fd(), [this] { bell_.clear(); }) {
  copier.on_work = [this, &context] {
    context.polled.add_once(*this);
    if (std::exchange(is_armed_, false)) bell_.ring();
  };
}

bool Engine::CopyWatch::poll() {
  const bool any = copier_.poll();
  if (!copier_.is_busy()) unlink();
  return any;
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
  if (copy_watch_) copy_watch_->arm();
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
