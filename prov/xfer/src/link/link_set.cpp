#include "link/link_set.hpp"

#include "base/random.hpp"
#include "link/diagnosis.hpp"
#include "link/self/self_link.hpp"
#include "link/shm/shm_link.hpp"
#include "link/tcp/tcp_link.hpp"
#include "link/verbs/verbs_link.hpp"

namespace xfer {
namespace {

constexpr uint16_t kFirstFreePort = 32768;
constexpr uint16_t kFreePorts = 28232;
constexpr int kMostPortsTried = 1000;

// The named classes mean nothing without a site's own mapping, so they leave the system's default in force.
std::optional<uint8_t> tos_of(uint32_t traffic_class) {
  if ((traffic_class & FI_TC_DSCP) == 0) return std::nullopt;
  return static_cast<uint8_t>(fi_tc_dscp_get(traffic_class) << 2);
}

// Stands behind a verbs link that has no rail, or in place of one, to say why another host cannot be reached.
class NoDevice final : public Link {
 public:
  explicit NoDevice(const LinkContext& context) : context_(context) {}

  Channel* dial(const Dial& dial, ChannelEvents& /*owner*/, Error& why_not) override {
    if (context_.is_local(dial.path.to)) return nullptr;
    if (!reason_) reason_ = why_no_rdma(context_.settings);
    why_not = {FI_EHOSTUNREACH,
               format("it is on another host, and %s; TCP could reach it, with FI_XFER_LINKS=all on both sides",
                      reason_->what()),
               reason_->remedy()};
    return nullptr;
  }

  [[nodiscard]] const char* medium() const override { return "no device"; }

 private:
  const LinkContext& context_;
  std::optional<Error> reason_;
};

}  // namespace

struct DomainNics::State : verbs::Nics {
  State(const Settings& settings, Reactor& reactor) : Nics(settings, reactor), watch(settings) {}

  NetworkWatch watch;
  tcp::SoftNic soft_nic;
  std::atomic<const LocalNetwork*> seen{nullptr};
};

DomainNics::DomainNics(const Settings& settings, Reactor& reactor)
    : state_(std::make_unique<State>(settings, reactor)) {}
DomainNics::~DomainNics() = default;
std::vector<Nic*> DomainNics::usable() { return state_->usable(); }
CacheCounts DomainNics::cache_counts() const { return state_->cache_counts(); }
bool DomainNics::is_current(const NetworkWatch::Scan& scan) { return state_->watch.is_current(scan); }

NetworkWatch::Scan DomainNics::look(Time now) {
  NetworkWatch::Scan scan = state_->watch.look(now);
  if (state_->seen.exchange(scan.get()) != scan.get()) state_->forget_usable();
  return scan;
}

struct LinkSet::Ports {
  std::optional<shm::Port> shm;
  std::optional<verbs::Port> verbs;
  std::optional<tcp::Port> tcp;
};

LinkSet::LinkSet(const std::optional<Name>& wanted, const Settings& settings)
    : name_(wanted.value_or(Name{})), ports_(std::make_unique<Ports>()) {
  for (const LocalAddress& local : local_addresses(settings, name_.is_link_local())) {
    const Name& address = local.interface.address;
    if (name_.is_wildcard() && (!wanted || address.ip_version == wanted->ip_version))
      name_ = address.with_port(name_.port);
    const bool is_own = address == name_.with_port(0);
    if (is_own) scope_ = local.interface.index();
    // Nothing says which of a peer's other link-local addresses is on which link.
    if (!local.device.empty() && (is_own || !address.is_link_local())) rails_.push_back(local);
  }
  if (settings.needs_rail() && rails_.empty()) throw why_no_verbs(settings);
  if (name_.is_wildcard()) throw Error(FI_EADDRNOTAVAIL, "this host has no address that an endpoint could use");
  if (!is_local(name_)) throw Error(FI_EADDRNOTAVAIL, name_.ip_text() + " is not an address of this host");
  const bool awaits_rail = rails_.empty() && settings.use_verbs && !rdma_device_names().empty();
  if (awaits_rail)
    XFER_FALLBACK(FI_LOG_EP_CTRL, "no RDMA, so %s: %s",
                  settings.use_tcp ? "other hosts are reached by TCP" : "only this host is reached",
                  why_no_rdma(settings).what());

  const bool any_port = name_.port == 0;
  for (int tried = 1;; ++tried) {
    if (any_port) name_.port = static_cast<uint16_t>(kFirstFreePort + random_number() % kFreePorts);
    try {
      ports_->shm.emplace(name_, settings.use_shm);
      if (!rails_.empty() || (awaits_rail && verbs::Port::is_possible())) ports_->verbs.emplace(name_);
      if (settings.use_tcp) ports_->tcp.emplace(name_, scope_, ports_->verbs && ports_->verbs->tcp_port, !any_port);
      return;
    } catch (const Error& error) {
      if (!any_port || error.code() != FI_EADDRINUSE || tried == kMostPortsTried) throw;
    }
  }
}

LinkSet::~LinkSet() = default;

LocalNetwork LinkSet::network() const { return {rails_, list_addresses()}; }

bool LinkSet::is_held(const Name& name) { return shm::is_port_held(name); }

void LinkSet::rebind(const Settings& settings) {
  if (settings.needs_rail() && rails_.empty())
    throw Error(FI_EOPNOTSUPP, "without shared memory this endpoint would have no link, since it has no RDMA device");
  ports_->shm.emplace(name_, settings.use_shm);
}

std::vector<std::unique_ptr<Link>> LinkSet::open(LinkContext& context, DomainNics& nics, uint32_t traffic_class) {
  const Settings& settings = context.settings;
  std::vector<std::unique_ptr<Link>> links;
  links.push_back(make_self_link(name_, context));
  if (settings.use_shm) links.push_back(shm::make_link(*ports_->shm, context));
  if (ports_->verbs) {
    const verbs::LinkConfig config{name_, settings.tos ? settings.tos : tos_of(traffic_class), scope_};
    links.push_back(verbs::make_link(*ports_->verbs, config, *nics.state_, context));
  }
  if (ports_->tcp) {
    links.push_back(tcp::make_link(*ports_->tcp, nics.state_->soft_nic, context));
  } else if (rails_.empty()) {
    links.push_back(std::make_unique<NoDevice>(context));
  }
  return links;
}

}  // namespace xfer
