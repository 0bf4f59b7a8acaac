#include "link/verbs/verbs_link.hpp"

#include <algorithm>
#include <unordered_map>

#include "link/verbs/connection.hpp"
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

namespace {

class VerbsLink final : public Link, Host {
 public:
  VerbsLink(Port& port, LinkConfig config, Devices& devices, LinkEvents& listener, fi_xfer_counts& counted)
      : Host(listener, counted,
             {config.tos, devices.settings.ack_timeout, devices.settings.retry_count, devices.settings.rnr_timer,
              devices.settings.max_inline}),
        port_(*port.state),
        config_(std::move(config)),
        devices_(devices),
        watch_(devices.reactor, port_.channel->fd, [this] { read_cm_events(); }) {
    set_path_options(port_.listener.get(), options);
    check(rdma_listen(port_.listener.get(), INT32_MAX), "rdma_listen");
  }

  Channel* dial(const Name& name, Error& why_not) override {
    if (name.is_loopback()) {
      if (why_not.code() == FI_EHOSTUNREACH)
        why_not = {FI_EHOSTUNREACH, format("%s, and RDMA does not reach a loopback address", why_not.what())};
      return nullptr;
    }
    return &keep(std::make_unique<VerbsConnection>(static_cast<Host&>(*this), name));
  }

  bool poll() override {
    bool busy = false;
    for (const auto& rail : rails_) busy |= rail->poll();
    return busy;
  }

  void tick(Time now) override {
    if (const uint64_t count = async_event_count(); std::exchange(async_events_seen_, count) != count) {
      std::vector<VerbsConnection*> all;
      for (const auto& [connection, owner] : connections_) all.push_back(connection);
      for (VerbsConnection* connection : all) connection->on_async_events();
    }
    for (VerbsConnection& connection : draining) {
      if (connection.finish_draining(now)) connections_.erase(&connection);
    }
    if (now < next_upkeep_) return;
    next_upkeep_ = now + 100ms;
    for (const auto& rail : rails_) rail->tick();
  }

  [[nodiscard]] Duration tick_interval() const override {
    const bool chores =
        std::any_of(rails_.begin(), rails_.end(), [](const auto& rail) { return !rail->chores.empty(); });
    return !draining.empty() || chores ? 1ms : rails_.empty() ? kForever : 1s;
  }

  void arm() override {
    for (const auto& rail : rails_) rail->arm();
  }

 private:
  VerbsConnection& keep(std::unique_ptr<VerbsConnection> connection) {
    VerbsConnection* key = connection.get();
    return *(connections_[key] = std::move(connection));
  }

  void read_cm_events() {
    while (const auto event = next_cm_event(port_.channel.get())) {
      if (event->type == RDMA_CM_EVENT_CONNECT_REQUEST) {
        keep(std::make_unique<VerbsConnection>(static_cast<Host&>(*this), *event));
      } else if (event->id->context != nullptr) {
        static_cast<VerbsConnection*>(event->id->context)->on_cm_event(*event);
      }
    }
  }

  Device& device_for(ibv_context* context) {
    for (const auto& device : devices_.opened) {
      if (device->context() == context) return *device;
    }
    return *devices_.opened.emplace_back(
        std::make_unique<Device>(context, devices_.settings, devices_.reactor, devices_.counts));
  }

  Rail& rail_for(const rdma_cm_id& id) override {
    const char* name = ibv_get_device_name(id.verbs->device);
    const auto allows = [&](const LocalAddress& local) { return local.device == name && local.port == id.port_num; };
    if (!devices_.settings.devices.empty() && std::none_of(config_.usable.begin(), config_.usable.end(), allows)) {
      throw Error(FI_ENODEV,
                  format("the route leads through %s:%u, which FI_XFER_DEVICES leaves out", name, id.port_num));
    }
    Device& device = device_for(id.verbs);
    bool first = true;
    for (const auto& rail : rails_) {
      if (&rail->device != &device) continue;
      if (rail->has_room()) return *rail;
      first = false;
    }
    in_use = true;
    return *rails_.emplace_back(std::make_unique<Rail>(device, first, devices_.settings, devices_.reactor));
  }

  // Where several cards share the peer's subnet, the one with our name is used. Otherwise the route chooses.
  [[nodiscard]] std::optional<Name> source_towards(const Name& name) const {
    std::optional<Name> source;
    for (const LocalAddress& local : config_.usable) {
      if (!local.interface.subnet_contains(name)) continue;
      if (!source || local.interface.address == config_.name.with_port(0)) source = local.interface.address;
    }
    return source;
  }

  CmId resolve(const Name& name) override {
    CmId id = make_id(port_.channel.get());
    set_path_options(id.get(), options);
    const std::optional<Name> source = source_towards(name);
    SocketAddress from = source.value_or(Name{}).to_sockaddr();
    SocketAddress to = name.to_sockaddr();
    check(rdma_resolve_addr(id.get(), source ? &from.any : nullptr, &to.any, kResolveMilliseconds),
          "rdma_resolve_addr");
    return id;
  }

  void report_unresolved(const Name& name, const Error& cause) override {
    Dumps& dumps = config_.dumps;
    if (!dumps.admit(NameHash()(name))) return;
    const std::optional<Name> source = source_towards(name);
    dumps.write(format("no RDMA path from %s to %s after two tries: %s", config_.name.text().c_str(),
                       name.text().c_str(), cause.what()));
    dumps.write("  source address: " +
                (source ? source->ip_text() : "left to the route, since no RDMA interface shares the peer's subnet"));
    for (const std::string& line : describe_ports()) dumps.write("  " + line);
  }

  Port::State& port_;
  LinkConfig config_;
  Devices& devices_;
  std::vector<std::unique_ptr<Rail>> rails_;
  std::unordered_map<VerbsConnection*, std::unique_ptr<VerbsConnection>> connections_;
  uint64_t async_events_seen_ = 0;
  Time next_upkeep_{};
  Reactor::Watch watch_;
};

}  // namespace

std::unique_ptr<Link> make_link(Port& port, LinkConfig config, Devices& devices, LinkEvents& events,
                                fi_xfer_counts& counts) {
  return std::make_unique<VerbsLink>(port, std::move(config), devices, events, counts);
}

}  // namespace xfer::verbs
