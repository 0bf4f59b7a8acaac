#include "link/verbs/verbs_link.hpp"

#include <algorithm>
#include <deque>
#include <thread>
#include <unordered_map>

#include "base/random.hpp"
#include "link/verbs/further_queues.hpp"
#include "link/verbs/ports.hpp"
#include "link/verbs/siw.hpp"

namespace xfer::verbs {

using namespace std::chrono_literals;

namespace {

constexpr size_t kLeastDefaultConnections = 64;
constexpr size_t kMostDefaultConnections = 4096;

CmId make_id(rdma_event_channel* channel) {
  rdma_cm_id* id = nullptr;
  check(rdma_create_id(channel, &id, nullptr, RDMA_PS_TCP), "rdma_create_id");
  return CmId(id);
}

// siw binds its TCP socket only when it listens, which is too late to choose another port. It can share the port with
// this socket, since both allow reuse and this one never listens.
Descriptor hold_tcp_port(const Name& any) {
  const SocketAddress address = any.to_sockaddr();
  Descriptor holder(socket(address.any.sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0), "socket");
  const int yes = 1;
  setsockopt(holder.get(), SOL_SOCKET, SO_REUSEADDR, &yes, sizeof yes);
  if (any.ip_version == 6) setsockopt(holder.get(), IPPROTO_IPV6, IPV6_V6ONLY, &yes, sizeof yes);
  if (bind(holder.get(), &address.any, static_cast<socklen_t>(any.sockaddr_size())) != 0)
    throw Error::from_errno(format("binding TCP port %u, which iWARP shares", any.port).c_str());
  return holder;
}

// All the ranks of a host share the NIC, and each connection may bring lanes.
size_t share_of_queue_pairs(int all) {
  static const size_t cpus = std::max(std::thread::hardware_concurrency(), 1U);
  return std::max(static_cast<size_t>(all) / 2 / cpus, kLeastDefaultConnections);
}

}  // namespace

Port::Port(const Name& name)
    : channel(check(rdma_create_event_channel(), "rdma_create_event_channel")),
      mark(channel->fd),
      listener(make_id(channel.get())) {
  set_nonblocking(channel->fd);
  int only = 1;
  check(rdma_set_option(listener.get(), RDMA_OPTION_ID, RDMA_OPTION_ID_AFONLY, &only, sizeof only), "rdma_set_option");
  const Name wildcard{{}, name.port, name.ip_version};
  for_each_device([&](const ibv_device* device) {
    if (device->transport_type == IBV_TRANSPORT_IWARP && !tcp_port) tcp_port = hold_tcp_port(wildcard);
  });
  SocketAddress any = wildcard.to_sockaddr();
  if (rdma_bind_addr(listener.get(), &any.any) == 0) return;
  if (errno == EADDRNOTAVAIL) errno = EADDRINUSE;  // rdma_cm says either
  throw Error::from_errno(format("binding RDMA port %u", name.port).c_str());
}

bool PolledQueues::poll() { return poll<VerbsConnection>(takes_none); }

namespace {

class VerbsLink final : public Link, Host {
 public:
  VerbsLink(Port& port, const LinkConfig& config, Nics& nics, LinkContext& endpoint)
      : Host(endpoint, {endpoint.settings, config.tos}, config.name),
        port_(port),
        nics_(nics),
        scope_(config.scope),
        watch_(context.reactor, port_.channel->fd, [this] { read_cm_events(); }) {
    count_rails();
    set_path_options(port_.listener.get(), options);
    check(rdma_listen(port_.listener.get(), INT32_MAX), "rdma_listen");
  }

  Channel* dial(const Dial& dial, ChannelEvents& owner, Error& why_not) override {
    if (context.network.rails.empty()) {
      if (!context.is_network_current() && !context.is_local(dial.path.to))
        why_not = {FI_EAGAIN, "this host's interfaces are changing"};
      return nullptr;
    }
    // A call on iWARP cannot be withdrawn. If it arrived after a newer lane, the peer would close that one for it.
    const auto may_yet_arrive = [&](const VerbsConnection& old) { return old.is_calling() && old.path == dial.path; };
    if (dial.primary != nullptr && draining.find(may_yet_arrive) != nullptr) return nullptr;
    if (!dial.path.to.is_loopback()) return &keep(dial, owner);
    if (why_not.code() == FI_EHOSTUNREACH)
      why_not = {FI_EHOSTUNREACH, format("%s, and RDMA does not reach a loopback address", why_not.what())};
    return nullptr;
  }

  [[nodiscard]] bool has_rails() const override { return true; }
  [[nodiscard]] size_t connections() const override { return primaries; }
  [[nodiscard]] size_t connection_limit() const override {
    return context.settings.max_connections != 0 ? context.settings.max_connections : default_limit_;
  }

  void tick(Time now) override {
    if (async_events.has_any()) {
      for (const uint64_t token : async_events.take()) {
        if (VerbsConnection* connection = find(token)) connection->on_async_events();
      }
      for (SharedQueues& queues : queues_) queues.on_async_events(now);
    }
    // One that fails takes its probe off the list too.
    while (VerbsConnection* failed = calling.find([](const VerbsConnection& each) { return each.has_call_failed(); }))
      failed->look_at_call();
    for (VerbsConnection& connection : draining) {
      if (connection.finish_draining(now)) connections_.erase(connection.token());
    }
    if (now < next_upkeep_) return;
    next_upkeep_ = now + 100ms;
    for (SharedQueues& queues : queues_) queues.tick(now);
    for (VerbsConnection& connection : unconfirmed) connection.await_confirmation(now);
    for (VerbsConnection& connection : accepting) {
      if (connection.uncount_if_slow(now)) accepting.remove(connection);
    }
    count_rails();
  }

  [[nodiscard]] Duration tick_interval() const override {
    const bool has_work = std::ranges::any_of(queues_, &SharedQueues::has_deferred_work);
    if (!draining.empty() || has_work) return 1ms;
    return queues_.empty() && !context.network.rails.empty() ? kForever : 1s;
  }

  void arm() override {
    for (SharedQueues& queues : queues_) queues.arm();
    further_queues_.poll_all_next();
  }

  [[nodiscard]] const char* medium() const override { return "RDMA"; }

  [[nodiscard]] std::optional<fi_xfer_rail_counts> rail_counts(size_t index) const override {
    if (index >= rail_counts_.size()) return std::nullopt;
    fi_xfer_rail_counts rail = rail_counts_[index];
    const CacheCounts cache = nics_.cache_counts(rail.device);
    rail.cache_hits = cache.hits;
    rail.cache_misses = cache.misses;
    return rail;
  }

 private:
  void count_rails() {
    if (std::exchange(counted_rails_, context.network.rails.size()) == context.network.rails.size()) return;
    for (const LocalAddress& local : context.network.rails) counts_of(local.device, local.port);
  }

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
  VerbsConnection& keep(auto&&... origin) {
    uint64_t token = random_number();
    while (connections_.contains(token)) ++token;
    auto connection = std::make_unique<VerbsConnection>(static_cast<Host&>(*this), token, origin...);
    return *(connections_[token] = std::move(connection));
  }

  VerbsConnection& dial_port_0(const Path& path, ChannelEvents& owner) override { return keep(Dial{path}, owner); }

  VerbsConnection* find(uint64_t token) override {
    const auto found = connections_.find(token);
    return found != connections_.end() ? found->second.get() : nullptr;
  }

  void read_cm_events() {
    const NoPipeSignal guard(static_cast<bool>(port_.tcp_port));
    while (const auto event = next_cm_event(port_.channel.get())) {
      if (event->type == RDMA_CM_EVENT_CONNECT_REQUEST) {
        keep(*event);
      } else if (event->id->context != nullptr) {
        static_cast<VerbsConnection*>(event->id->context)->on_cm_event(*event);
      }
    }
  }

  SharedQueues& queues_for(const rdma_cm_id& id, Depth depth) override {
    const char* device = ibv_get_device_name(id.verbs->device);
    const auto allows = [&](const LocalAddress& local) { return local.device == device && local.port == id.port_num; };
    if (context.settings.restricts_devices() && std::ranges::none_of(context.network.rails, allows)) {
      throw Error(FI_ENODEV,
                  format("the route leads through %s:%u, which FI_XFER_DEVICES leaves out", device, id.port_num));
    }
    VerbsNic& nic = nics_.open(id.verbs->device);
    nic.make_lock_room(0);  // a NIC pins its queues too
    bool first = true;
    for (PolledQueues& queues : queues_) {
      if (&queues.nic != &nic) continue;
      if (queues.has_room(depth)) return queues;
      first = false;
    }
    PolledQueues& queues = queues_.emplace_back(nic, first, context.settings, context.reactor, async_events);
    if (!first) further_queues_.add(queues);
    context.polled.add_once(first ? static_cast<Polled&>(queues) : further_queues_);
    context.first_queues = &queues_.front();
    default_limit_ = std::min(default_limit_, share_of_queue_pairs(nic.limits().max_qp));
    return queues;
  }

  CmId resolve(const Path& path, uint16_t port, int milliseconds) override {
    CmId id = make_id(port_.channel.get());
    set_path_options(id.get(), options);
    SocketAddress from = path.from.to_sockaddr(scope_);
    SocketAddress to = path.to.with_port(port).to_sockaddr(scope_);
    check(rdma_resolve_addr(id.get(), path.from.is_wildcard() ? nullptr : &from.any, &to.any, milliseconds),
          "rdma_resolve_addr");
    return id;
  }

  void report_unresolved(const Path& path, uint16_t port, const Error& cause) override {
    const Name peer = path.to.with_port(port);
    if (!context.dumps.admit(NameHash()(peer))) return;
    context.dumps.write(format("no RDMA path from %s to %s after two tries: %s", name.text().c_str(),
                               peer.text().c_str(), cause.what()));
    context.dumps.write("  source address: " +
                        (path.from.is_wildcard() ? "left to the route, since no RDMA interface shares the peer's subnet"
                                                 : path.from.ip_text()));
    for (const SurveyedPort& each : survey_ports()) {
      context.dumps.write(format("  %s port %u: %s", each.device.c_str(), each.number, each.state.c_str()));
      for (const std::string& gid : each.gids) context.dumps.write("    " + gid);
    }
  }

  Port& port_;
  Nics& nics_;
  uint32_t scope_;
  std::deque<fi_xfer_rail_counts> rail_counts_;
  std::deque<PolledQueues> queues_;
  std::unordered_map<uint64_t, std::unique_ptr<VerbsConnection>> connections_;
  FurtherQueues further_queues_;
  size_t counted_rails_ = 0;
  size_t default_limit_ = kMostDefaultConnections;
  Time next_upkeep_{};
  Reactor::Watch watch_;
};

}  // namespace

std::unique_ptr<Link> make_link(Port& port, const LinkConfig& config, Nics& nics, LinkContext& context) {
  return std::make_unique<VerbsLink>(port, config, nics, context);
}

}  // namespace xfer::verbs
