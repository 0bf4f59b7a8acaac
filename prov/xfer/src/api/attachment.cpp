#include "api/attachment.hpp"

#include "base/random.hpp"
#include "engine/farewell.hpp"
#include "link/diagnosis.hpp"
#include "link/self/self_link.hpp"
#include "link/shm/shm_link.hpp"

namespace xfer {
namespace {

constexpr uint16_t kFirstFreePort = 32768;
constexpr uint16_t kFreePorts = 28232;
constexpr int kMostPortsTried = 1000;

// How long closing waits for room to say goodbye to a peer that is owed nothing else.
constexpr Duration kCourtesy = std::chrono::milliseconds(500);

// The named classes mean nothing without a site's own mapping, so they leave the system's default in force.
std::optional<uint8_t> tos_of(uint32_t traffic_class) {
  if ((traffic_class & FI_TC_DSCP) == 0) return std::nullopt;
  return static_cast<uint8_t>(fi_tc_dscp_get(traffic_class) << 2);
}

// Stands last where there is no verbs link, to say why another host cannot be reached.
class NoDevice final : public Link {
 public:
  explicit NoDevice(const Settings& settings) : settings_(settings) {}

  Channel* dial(const Destination& to, Error& why_not) override {
    if (is_local(to.route)) return nullptr;
    if (!reason_) reason_ = why_no_rdma(settings_);
    why_not = {FI_EHOSTUNREACH, format("it is on another host, and %s", reason_->what()), reason_->remedy()};
    return nullptr;
  }
  void tick(Time /*now*/) override {}
  [[nodiscard]] Duration tick_interval() const override { return kForever; }
  void arm() override {}
  [[nodiscard]] const char* medium() const override { return "no device"; }

 private:
  const Settings& settings_;
  std::optional<Error> reason_;
};

}  // namespace

Attachment::Attachment(const std::optional<Name>& wanted, const Settings& settings) : name_(wanted.value_or(Name{})) {
  for (const LocalAddress& local : local_addresses(settings)) {
    const Name& address = local.interface.address;
    if (name_.is_wildcard() && (!wanted || address.ip_version == wanted->ip_version))
      name_ = address.with_port(name_.port);
    if (!local.device.empty() && settings.use_verbs) with_devices_.push_back(local);
  }
  if (!settings.use_shm && with_devices_.empty()) throw why_no_verbs(settings);
  require(!name_.is_wildcard(), FI_EADDRNOTAVAIL, "this host has no address that an endpoint could use");
  if (!is_local(name_)) throw Error(FI_EADDRNOTAVAIL, name_.ip_text() + " is not an address of this host");
  if (with_devices_.empty() && settings.use_verbs && !rdma_device_names().empty())
    XFER_FALLBACK(FI_LOG_EP_CTRL, "no RDMA, so only this host is reached: %s", why_no_rdma(settings).what());
  if (name_.port != 0) {
    bind(settings);
    return;
  }
  for (int tried = 1;; ++tried) {
    name_.port = static_cast<uint16_t>(kFirstFreePort + random_number() % kFreePorts);
    try {
      bind(settings);
      return;
    } catch (const Error& error) {
      if (error.code() != FI_EADDRINUSE || tried == kMostPortsTried) throw;
    }
  }
}

void Attachment::rebind(const Settings& settings) {
  require(settings.use_shm || verbs_port_, FI_EOPNOTSUPP,
          "without shared memory this endpoint would have no link, since it has no RDMA device");
  shm_port_.emplace(name_, settings.use_shm);
}

void Attachment::bind(const Settings& settings) {
  shm_port_.emplace(name_, settings.use_shm);
  if (!with_devices_.empty()) verbs_port_.emplace(name_);
}

void Attachment::start(std::optional<Engine>& engine, EngineConfig config, AddressTable& addresses, Domain& domain,
                       uint32_t traffic_class) {
  for (const LocalAddress& local : with_devices_) {
    const Name& address = local.interface.address;
    if (address.ip_version == name_.ip_version && config.addresses.size() < kMostRails)
      config.addresses.push_back(address);
  }
  for (const Interface& interface : list_interfaces()) config.host.addresses.push_back(interface.address);
  config.host.has_endpoint = shm::is_port_held;
  try {
    engine.emplace(std::move(config), addresses, domain.regions);
    add_links(*engine, domain, traffic_class);
    domain.progress.add(*engine);
  } catch (...) {
    engine.reset();
    throw;
  }
}

void await_farewell(Engine& engine, Progress& progress) {
  const Duration deadline = engine.config.settings.peer_deadline;
  if (progress.wait_polling(deadline == Duration::zero() ? kForever : deadline,
                            [&] { return continue_farewell(engine) != Farewell::kOwed; })) {
    progress.wait_polling(kCourtesy, [&] { return continue_farewell(engine) == Farewell::kDone; });
  } else {
    XFER_WARN(FI_LOG_EP_CTRL,
              "closing %s with injected messages that a peer has not taken within FI_XFER_PEER_DEADLINE",
              engine.config.name.text().c_str());
  }
}

void close_engine(std::optional<Engine>& engine, Progress& progress, const std::function<void()>& last_look) {
  guarded([&] {
    {
      const BiasedLock::Guard guard(progress.lock);
      begin_farewell(*engine);
    }
    await_farewell(*engine, progress);
    last_look();
    return 0;
  });
  const BiasedLock::Guard guard(progress.lock);
  progress.remove(*engine);
  engine.reset();
}

void Attachment::add_links(Engine& engine, Domain& domain, uint32_t traffic_class) {
  const Settings& settings = engine.config.settings;
  Reactor& reactor = domain.progress.reactor;
  engine.links.push_back(make_self_link(name_, reactor, engine));
  if (settings.use_shm) engine.links.push_back(shm::make_link(*shm_port_, settings, reactor, engine));
  if (verbs_port_) {
    const verbs::LinkConfig config{name_, with_devices_, settings.tos ? settings.tos : tos_of(traffic_class),
                                   engine.dumps};
    engine.links.push_back(verbs::make_link(*verbs_port_, config, domain.devices, engine, engine.counts));
  } else {
    engine.links.push_back(std::make_unique<NoDevice>(settings));
  }
}

}  // namespace xfer
