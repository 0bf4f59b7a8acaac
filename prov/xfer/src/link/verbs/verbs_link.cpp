#include "link/verbs/verbs_link.hpp"

#include <algorithm>
#include <deque>
#include <unordered_map>

#include "base/random.hpp"
#include "link/verbs/connection.hpp"
#include "link/verbs/forks.hpp"
#include "link/verbs/ports.hpp"

namespace xfer::verbs {

using namespace std::chrono_literals;

namespace {

CmId make_id(rdma_event_channel* channel) {
  rdma_cm_id* id = nullptr;
  check(rdma_create_id(channel, &id, nullptr, RDMA_PS_TCP), "rdma_create_id");
  return CmId(id);
}

}  // namespace

struct Port::State {
  EventChannel channel{check(rdma_create_event_channel(), "rdma_create_event_channel")};
  ClosedInChild mark{channel->fd};
  CmId listener = make_id(channel.get());
};

Port::Port(const Name& name) : state(std::make_unique<State>()) {
  set_nonblocking(state->channel->fd);
  int only = 1;
  check(rdma_set_option(state->listener.get(), RDMA_OPTION_ID, RDMA_OPTION_ID_AFONLY, &only, sizeof only),
        "rdma_set_option");
  SocketAddress any = Name{{}, name.port, name.ip_version}.to_sockaddr();
  if (rdma_bind_addr(state->listener.get(), &any.any) == 0) return;
  if (errno == EADDRNOTAVAIL) errno = EADDRINUSE;  // rdma_cm says either
  throw Error::from_errno(format("binding RDMA port %u", name.port).c_str());
}

Port::~Port() = default;

Devices::Devices(const Settings& chosen, Reactor& events) : settings(chosen), reactor(events) {}
Devices::~Devices() = default;

CacheCounts Devices::cache_counts(std::optional<std::string_view> card) const {
  CacheCounts total;
  for (const auto& device : opened) {
    if (card && *card != device->name()) continue;
    const CacheCounts& own = device->cache_counts();
    total = {total.hits + own.hits, total.misses + own.misses, total.invalidations + own.invalidations,
             total.pin_failures + own.pin_failures};
  }
  return total;
}

namespace {

class VerbsLink final : public Link, Host {
 public:
  VerbsLink(Port& port, const LinkConfig& config, Devices& devices, LinkEvents& listener, fi_xfer_counts& counted)
      : Host(listener, counted,
             {config.tos, devices.settings.ack_timeout, devices.settings.retry_count, devices.settings.rnr_timer,
              devices.settings.max_inline, devices.settings.rails, devices.settings.progress_thread},
             config),
        port_(*port.state),
        dumps_(config.dumps),
        devices_(devices),
        watch_(devices.reactor, port_.channel->fd, [this] { read_cm_events(); }) {
    for (const LocalAddress& local : config.usable) counts_of(local.device, local.port);
    set_path_options(port_.listener.get(), options);
    check(rdma_listen(port_.listener.get(), INT32_MAX), "rdma_listen");
  }

  Channel* dial(const Destination& to, Error& why_not) override {
    if (to.route.is_loopback()) {
      if (why_not.code() == FI_EHOSTUNREACH)
        why_not = {FI_EHOSTUNREACH, format("%s, and RDMA does not reach a loopback address", why_not.what())};
      return nullptr;
    }
    const std::vector<Path> candidates = paths.towards(to.route, to.others);
    const Path path = paths.best(candidates);
    const bool detour = path.to != to.route.with_port(0);
    return &keep(Dial{.path = path,
                      .port = to.route.port,
                      .expects = detour ? digest_of(to.name) : 0,
                      .is_sure = !detour || path.to == to.proven,
                      .is_last_resort = candidates.size() == 1,
                      .is_first_contact = to.others.empty()});
  }

  void tick(Time now) override {
    if (const uint64_t count = async_event_count(); std::exchange(async_events_seen_, count) != count) {
      std::vector<VerbsConnection*> all;
      for (const auto& [token, connection] : connections_) all.push_back(connection.get());
      for (VerbsConnection* connection : all) connection->on_async_events();
    }
    for (VerbsConnection& connection : draining) {
      if (connection.finish_draining(now)) connections_.erase(connection.token());
    }
    if (now < next_upkeep_) return;
    next_upkeep_ = now + 100ms;
    for (const auto& rail : rails_) rail->tick();
    paths.forget_old_failures(now);
  }

  [[nodiscard]] Duration tick_interval() const override {
    const bool chores =
        std::any_of(rails_.begin(), rails_.end(), [](const auto& rail) { return !rail->chores.empty(); });
    return !draining.empty() || chores ? 1ms : rails_.empty() ? kForever : 1s;
  }

  void arm() override {
    for (const auto& rail : rails_) rail->arm();
  }

  [[nodiscard]] const char* medium() const override { return "RDMA"; }

  [[nodiscard]] std::optional<fi_xfer_rail_counts> rail_counts(size_t index) const override {
    if (index >= rail_counts_.size()) return std::nullopt;
    fi_xfer_rail_counts rail = rail_counts_[index];
    const CacheCounts cache = devices_.cache_counts(rail.device);
    rail.cache_hits = cache.hits;
    rail.cache_misses = cache.misses;
    return rail;
  }

 private:
  fi_xfer_rail_counts& counts_of(const std::string& device, uint8_t port) override {
    for (fi_xfer_rail_counts& rail : rail_counts_) {
      if (rail.device == device && rail.port == port) return rail;
    }
    fi_xfer_rail_counts& rail = rail_counts_.emplace_back();
    device.copy(rail.device, sizeof rail.device - 1);
    rail.port = port;
    return rail;
  }

  // A token is not to be guessed, since it admits a lane.
  template <typename Origin>
  VerbsConnection& keep(const Origin& origin) {
    uint64_t token = random_number();
    while (connections_.contains(token)) ++token;
    auto connection = std::make_unique<VerbsConnection>(static_cast<Host&>(*this), token, origin);
    return *(connections_[token] = std::move(connection));
  }

  VerbsConnection& dial_lane(VerbsConnection& leader, const Path& path) override {
    return keep(
        Dial{.path = path, .port = leader.peer_port, .is_sure = false, .is_last_resort = false, .leader = &leader});
  }

  VerbsConnection& knock(const VerbsConnection& dialler) override {
    return keep(Dial{.path = dialler.path(), .port = 0, .is_last_resort = false, .knocks_for = dialler.token()});
  }

  VerbsConnection* find(uint64_t token) override {
    const auto found = connections_.find(token);
    return found != connections_.end() ? found->second.get() : nullptr;
  }

  void read_cm_events() {
    while (const auto event = next_cm_event(port_.channel.get())) {
      if (event->type == RDMA_CM_EVENT_CONNECT_REQUEST) {
        keep(*event);
      } else if (event->id->context != nullptr) {
        static_cast<VerbsConnection*>(event->id->context)->on_cm_event(*event);
      }
    }
  }

  Device& device_for(ibv_context* context) {
    for (const auto& device : devices_.opened) {
      if (device->context() == context) return *device;
    }
    if (devices_.opened.size() == kMostCards)
      throw Error(FI_ENODEV, format("a domain uses at most %u cards", kMostCards));
    return *devices_.opened.emplace_back(std::make_unique<Device>(context, devices_));
  }

  Rail& rail_for(const rdma_cm_id& id) override {
    const char* card = ibv_get_device_name(id.verbs->device);
    const auto allows = [&](const LocalAddress& local) { return local.device == card && local.port == id.port_num; };
    if (!devices_.settings.devices.empty() && std::none_of(paths.usable().begin(), paths.usable().end(), allows)) {
      throw Error(FI_ENODEV,
                  format("the route leads through %s:%u, which FI_XFER_DEVICES leaves out", card, id.port_num));
    }
    Device& device = device_for(own_context(id.verbs->device));
    device.make_lock_room(0);  // a card pins its queues too
    bool first = true;
    for (const auto& rail : rails_) {
      if (&rail->device != &device) continue;
      if (rail->has_room()) return *rail;
      first = false;
    }
    Rail& rail = *rails_.emplace_back(std::make_unique<Rail>(device, first, devices_.settings, devices_.reactor));
    events.polled_links.push_back(rail);
    return rail;
  }

  CmId resolve(const Path& path, uint16_t port, int milliseconds) override {
    CmId id = make_id(port_.channel.get());
    set_path_options(id.get(), options);
    SocketAddress from = path.from.to_sockaddr();
    SocketAddress to = path.to.with_port(port).to_sockaddr();
    check(rdma_resolve_addr(id.get(), path.from.is_wildcard() ? nullptr : &from.any, &to.any, milliseconds),
          "rdma_resolve_addr");
    return id;
  }

  void report_unresolved(const Path& path, uint16_t port, const Error& cause) override {
    const Name peer = path.to.with_port(port);
    if (!dumps_.admit(NameHash()(peer))) return;
    dumps_.write(format("no RDMA path from %s to %s after two tries: %s", name.text().c_str(), peer.text().c_str(),
                        cause.what()));
    dumps_.write("  source address: " + (path.from.is_wildcard()
                                             ? "left to the route, since no RDMA interface shares the peer's subnet"
                                             : path.from.ip_text()));
    for (const SurveyedPort& each : survey_ports()) {
      dumps_.write(format("  %s port %u: %s", each.device.c_str(), each.number, each.state.c_str()));
      for (const std::string& gid : each.gids) dumps_.write("    " + gid);
    }
  }

  Port::State& port_;
  Dumps& dumps_;
  Devices& devices_;
  std::deque<fi_xfer_rail_counts> rail_counts_;
  std::vector<std::unique_ptr<Rail>> rails_;
  std::unordered_map<uint64_t, std::unique_ptr<VerbsConnection>> connections_;
  uint64_t async_events_seen_ = 0;
  Time next_upkeep_{};
  Reactor::Watch watch_;
};

}  // namespace

std::unique_ptr<Link> make_link(Port& port, const LinkConfig& config, Devices& devices, LinkEvents& events,
                                fi_xfer_counts& counts) {
  return std::make_unique<VerbsLink>(port, config, devices, events, counts);
}

}  // namespace xfer::verbs
