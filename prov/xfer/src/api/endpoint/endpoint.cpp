#include "api/endpoint/endpoint.hpp"

#include "api/domain/mr.hpp"
#include "api/endpoint/control.hpp"
#include "api/endpoint/relay.hpp"
#include "api/info/hints.hpp"
#include "api/info/hints_offer.hpp"
#include "api/transfer/arguments.hpp"

namespace xfer {
namespace {

// When a group's modifiers are all absent, they all apply.
uint64_t caps_of(const fi_info& info) {
  uint64_t caps = info.caps != 0 ? info.caps : kPrimaryCaps & ~FI_DIRECTED_RECV;
  const auto imply = [&](uint64_t primaries, uint64_t modifiers) {
    if ((caps & primaries) != 0 && (caps & modifiers) == 0) caps |= modifiers;
  };
  imply(FI_MSG | FI_TAGGED, FI_SEND | FI_RECV);
  imply(FI_RMA | FI_ATOMIC, FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE);
  return caps;
}

}  // namespace

Endpoint::Endpoint(Domain& parent, const fi_info& info, std::unique_ptr<LinkSet> links, size_t context)
    : fid_ep{}, domain(parent), worker(parent.workers.make()), caps(caps_of(info)), links_(std::move(links)) {
  check_info(info, parent.fabric->api_version, parent.settings);
  require((caps & FI_HMEM) == 0 || parent.gpus, FI_EINVAL,
          "fi_endpoint: FI_HMEM needs a domain that was opened with it");
  config_ = parent.config_of(info);
  config_.remote_access = remote_access_of(caps);
  config_.context = context;
  config_.order = asked_order(info);
  config_.has_triggers = (caps & FI_TRIGGER) != 0;
  config_.is_datagram = or_empty(info.ep_attr).type == FI_EP_DGRAM;
  if (config_.is_datagram) config_.settings.dump = false;  // an absent peer is no failure
  transmit.flags = or_empty(info.tx_attr).op_flags;
  receive.flags = or_empty(info.rx_attr).op_flags;
  if (links_) early_data_ = std::make_unique<CompletionQueue>();
  make_ops();
}

Endpoint::Endpoint(Domain& parent, const fi_info& info) : Endpoint(parent, info, nullptr, 0) {
  if (info.ep_attr != nullptr && info.ep_attr->type == FI_EP_MSG) {
    connector.emplace();
    config_.is_connected = true;
    address_mask_ = Connector::kPeer;
  }
  const size_t handle_class = connector && info.handle != nullptr ? info.handle->fclass : size_t{FI_CLASS_UNSPEC};
  if (handle_class == FI_CLASS_PEP) {
    links_ = object_of<PassiveEndpoint>(info.handle).give_up_address();
  } else if (handle_class == FI_CLASS_CONNREQ) {
    const Introduction& introduction = static_cast<PassiveEndpoint::Request*>(info.handle)->introduction;
    links_ = std::make_unique<LinkSet>(introduction.listener.with_port(0), config_.settings);
    connector->introduce(introduction);
  } else {
    links_ = std::make_unique<LinkSet>(parent.source_of(info), config_.settings);
  }
}

void Endpoint::take_request(PassiveEndpoint::Request& request) {
  start_engine();  // the caller may dial as soon as it hears
  request.listener->hand_over(request, links_->name());
}

GivenAddress Endpoint::name() const {
  require(links_ != nullptr, FI_EINVAL, "fi_getname: a shared receive context has no name");
  const Name own = links_->name().of_context(-static_cast<int>(config_.context));
  return {connector ? connector->borrowed_name().value_or(own) : own, domain->address_format};
}

// Calls that the endpoint cannot take get a table entry that says so, and the others need no check.
void Endpoint::make_ops() {
  const auto usable = [&](uint64_t direction) {
    if (direction == FI_RECV && shared_receive_) return Usable::kNever;
    return enabled_ == 0 ? Usable::kNotYet : (caps & direction) != 0 ? Usable::kYes : Usable::kNever;
  };
  direct_ops_ = {message_ops(usable(FI_SEND), usable(FI_RECV), gpu_mrs != nullptr),
                 tagged_ops(usable(FI_SEND), usable(FI_RECV), gpu_mrs != nullptr),
                 rma_ops(usable(FI_READ), usable(FI_WRITE)), atomic_ops(usable(FI_READ), usable(FI_WRITE))};
  install_ops();
}

void Endpoint::install_ops() {
  const bool needs_relay =
      is_datagram() || (addresses_ && (*addresses_)->journal) || ((transmit.flags | receive.flags) & FI_TRIGGER) != 0;
  (needs_relay ? relay_ops() : direct_ops_).install_in(*this);
}

void Endpoint::bind(struct fid& other, uint64_t flags) {
  const auto require_our_domain = [&](const Use<Domain>& theirs) {
    require(&*theirs == &*domain, FI_EDOMAIN, "fi_ep_bind: the object belongs to another domain");
  };
  // Sandia OpenSHMEM binds a counter late, and a context has its queue while the other of its pair may be at work.
  const bool may_be_late =
      other.fclass == FI_CLASS_CNTR || (other.fclass == FI_CLASS_CQ && (links_ == nullptr || (flags & enabled_) == 0));
  require(enabled_ == 0 || may_be_late, FI_EOPBADSTATE, "fi_ep_bind: the endpoint is enabled already");
  switch (other.fclass) {
    case FI_CLASS_AV:
      require_our_domain(object_of<AddressVector>(&other).domain);
      require(!addresses_, FI_EINVAL, "fi_ep_bind: the endpoint has an address vector already");
      addresses_.emplace(object_of<AddressVector>(&other));
      return;
    case FI_CLASS_CQ: require_our_domain(object_of<Cq>(&other).domain); return bind_queue(object_of<Cq>(&other), flags);
    case FI_CLASS_CNTR:
      require_our_domain(object_of<Cntr>(&other).domain);
      return bind_counter(object_of<Cntr>(&other), flags);
    case FI_CLASS_EQ:
      require(!events_, FI_EINVAL, "fi_ep_bind: the endpoint has an event queue already");
      events_.emplace(object_of<EventQueue>(&other));
      if (connector) connector->bind(connection_events_.emplace(**events_, fid, worker));
      return;
    case FI_CLASS_STX_CTX:
      require_our_domain(object_of<SharedTransmit>(&other).domain);
      require(!shared_transmit_, FI_EINVAL, "fi_ep_bind: the endpoint has a shared transmit context already");
      take_attributes(object_of<SharedTransmit>(&other).attributes);
      shared_transmit_.emplace(object_of<SharedTransmit>(&other));
      return;
    case FI_CLASS_SRX_CTX:
      require_our_domain(object_of<Endpoint>(&other).domain);
      return bind_shared_receive(object_of<Endpoint>(&other));
    default:
      refuse(FI_EINVAL, "fi_ep_bind: an endpoint takes only queues, counters, shared contexts and an address vector");
  }
}

void Endpoint::bind_queue(Cq& queue, uint64_t flags) {
  const bool known = (flags & ~(kBothDirections | FI_SELECTIVE_COMPLETION)) == 0;
  require(known && (flags & kBothDirections) != 0, FI_EBADFLAGS,
          "fi_ep_bind: a queue is for FI_TRANSMIT, FI_RECV or both");
  const uint64_t taken = (transmit.queue ? FI_TRANSMIT : 0) | (receive.queue ? FI_RECV : 0);
  require((flags & taken) == 0, FI_EINVAL, "fi_ep_bind: that direction has a queue already");
  domain->workers.join(queue.worker, worker);
  const Locked locked(worker);
  for (auto [bit, direction] : {std::pair(FI_TRANSMIT, &transmit), std::pair(FI_RECV, &receive)}) {
    if ((flags & bit) == 0) continue;
    direction->queue.emplace(queue);
    direction->selective = (flags & FI_SELECTIVE_COMPLETION) != 0;
  }
  if (enabled_ != 0) bind_sinks();
}

void Endpoint::bind_counter(Cntr& counter, uint64_t flags) {
  require(links_ != nullptr, FI_EINVAL, "fi_ep_bind: a counter goes on the endpoints of a shared receive context");
  require((flags & ~(counted_in(FI_TRANSMIT) | counted_in(FI_RECV))) == 0, FI_EBADFLAGS,
          "fi_ep_bind: unsupported flags for a counter");
  for (const auto& bound : counters_)
    require((bound.first & flags) == 0, FI_EINVAL, "fi_ep_bind: those operations have a counter already");
  domain->workers.join(counter.worker, worker);
  const Locked locked(worker);
  counters_.emplace_back(flags, counter);
  if (enabled_ != 0) bind_sinks();
}

void Endpoint::bind_shared_receive(Endpoint& shared) {
  require(!shared_receive_, FI_EINVAL, "fi_ep_bind: the endpoint has a shared receive context already");
  require((caps & FI_DIRECTED_RECV) == 0, FI_EINVAL, "fi_ep_bind: a shared receive context has no FI_DIRECTED_RECV");
  domain->workers.join(shared.worker, worker);
  shared_receive_.emplace(shared);
}

// A receive learns whether to report when it is posted, and so before its endpoint is known.
void Endpoint::follow_shared_receive() {
  const Locked locked(worker);
  const Endpoint& shared = **shared_receive_;
  if (!receive.queue && shared.receive.queue) {
    receive.queue.emplace(**shared.receive.queue);
    receive.selective = shared.receive.selective;
  }
  require(receive.selective == shared.receive.selective || (!shared.receive.queue && shared.sharers_.empty()),
          FI_EINVAL, "fi_enable: FI_SELECTIVE_COMPLETION must be the same for all that share a receive context");
}

void Endpoint::take_attributes(const fi_tx_attr& attributes) {
  require(!engine || (attributes.msg_order & order::kOnRequest & ~config_.order) == 0, FI_EINVAL,
          "the context asks for an order that its endpoint was not opened with");
  if (attributes.op_flags != 0) set_default_flags(attributes.op_flags | FI_TRANSMIT);
  config_.order |= attributes.msg_order & order::kOnRequest;
}

void Endpoint::start_engine() {
  if (engine) return;
  require(connector || addresses_ || !links_, FI_ENOAV, "fi_enable: the endpoint has no address vector");
  AddressTable& addresses = connector ? connector->addresses() : addresses_ ? (*addresses_)->table : no_addresses_;
  domain->start(worker, engine, config_, addresses, links_.get(), [&] {
    // Peers may be served before the lock is next taken.
    connector ? connector->attach(*engine) : bind_sinks();
  });
}

void Endpoint::enable(uint64_t directions) {
  directions &= ~enabled_;
  if (directions == 0) return;
  if (shared_receive_) follow_shared_receive();
  const auto needs = [&](uint64_t direction, uint64_t uses) {
    return (directions & direction) != 0 && (caps & uses) != 0;
  };
  require(connector || addresses_ || !links_, FI_ENOAV, "fi_enable: the endpoint has no address vector");
  require(!connector || events_, FI_ENOEQ, "fi_enable: the endpoint has no event queue");
  require(transmit.queue || !needs(FI_TRANSMIT, FI_SEND | FI_READ | FI_WRITE), FI_ENOCQ,
          "fi_enable: the endpoint has no queue for FI_TRANSMIT");
  require(receive.queue || !links_ || !(needs(FI_RECV, FI_RECV) || shared_receive_), FI_ENOCQ,
          "fi_enable: the endpoint has no queue for FI_RECV");
  if (is_datagram() && receive.queue) (*receive.queue)->expect_datagrams();
  start_engine();
  const Locked locked(worker);
  bind_sinks();
  take_defaults(directions);
  if (std::exchange(enabled_, enabled_ | directions) == 0) make_ops();
}

void Endpoint::disable(uint64_t direction) {
  {
    const Locked locked(worker);
    enabled_ &= ~direction;
    (direction == FI_RECV ? receive : transmit).queue.reset();
    counters_.remove_if([&](const auto& bound) { return (bound.first & counted_in(direction)) != 0; });
    if (!engine) return;
    bind_sinks();
  }
  Wait(worker, nullptr).polling_until([&] { return engine->let_go(direction); }, kForever);
}

// With the lock.
void Endpoint::take_defaults(uint64_t directions) {
  if ((directions & FI_TRANSMIT) != 0) defaults_ = attr(transmit.flags, nullptr, 0);
  if ((directions & FI_RECV) != 0) reports_receives = receive.reports(receive.flags);
}

// With the lock.
void Endpoint::bind_sinks() {
  // A shared receive context with no queue of its own goes by the first of its endpoints.
  const Direction& receiving = receive.queue || sharers_.empty() ? receive : sharers_.front()->receive;
  const auto sink = [&](const Direction& direction, uint64_t counted) {
    CompletionSink result{.queue = direction.queue ? &(*direction.queue)->completions : nullptr};
    for (auto& [flags, object] : counters_) {
      if ((flags & counted) != 0) result.counter = &object->counter;
    }
    return result;
  };
  CompletionSink remote_writes = sink(receive, FI_REMOTE_WRITE);
  if (remote_writes.queue == nullptr) remote_writes.queue = early_data_.get();
  while (receive.queue && early_data_ && !early_data_->empty()) remote_writes.queue->push(early_data_->pop());
  engine->bind({sink(transmit, FI_SEND), sink(receiving, FI_RECV), sink(transmit, FI_READ), sink(transmit, FI_WRITE),
                sink(receive, FI_REMOTE_READ), remote_writes},
               (caps & FI_SOURCE_ERR) != 0 && receive.queue);
  engine->set_min_multi_receive(min_multi_receive_);
  // Calls read these two without the lock, so they are written only if they change.
  if (!links_ && receive.selective != receiving.selective) receive.selective = receiving.selective;
  if (!links_ && reports_receives != receive.reports(receive.flags)) take_defaults(FI_RECV);
  if (!shared_receive_ || std::ranges::count((*shared_receive_)->sharers_, this) != 0) return;
  Endpoint& shared = **shared_receive_;
  engine->receive_through(*shared.engine);
  shared.sharers_.push_back(this);
  shared.bind_sinks();
}

void Endpoint::permit_shared_memory(bool permitted) {
  require(!engine, FI_EOPBADSTATE, "fi_setopt: the endpoint's links are in use already");
  Settings changed = config_.settings;
  changed.use_shm = permitted && domain->settings.use_shm;
  links_->rebind(changed);
  config_.settings = changed;
}

void Endpoint::set_gpu_options(const GpuOptions& options) {
  if (options == config_.gpu_options) return;
  require(!engine, FI_EOPBADSTATE, "fi_setopt: the endpoint's links are in use already");
  require(options.may_call_driver || describes_gpu_memory, FI_EOPNOTSUPP,
          "fi_setopt: without FI_MR_HMEM, only CUDA can tell which memory a buffer is");
  require(!options.copies_by_nic() || !options.only_stages(), FI_EOPNOTSUPP,
          "fi_setopt: with neither CUDA nor peer-to-peer access, nothing could reach GPU memory");
  const auto copies = [&](const Nic* nic) {
    return nic->has_loopback() && way_to_gpus(*nic, domain->gpus->driver) != WayToGpus::kNone;
  };
  require(!options.copies_by_nic() || std::ranges::any_of(domain->nics.usable(), copies), FI_EOPNOTSUPP,
          "fi_setopt: no NIC here reaches GPU memory, so xfer must stage it with CUDA; see xfer-info");
  config_.gpu_options = options;
}

void Endpoint::set_name(const Name& name) {
  require(!engine, FI_EOPBADSTATE, "fi_setname: the endpoint is enabled already");
  if (name != links_->name()) links_ = std::make_unique<LinkSet>(name, config_.settings);
}

uint64_t Endpoint::check_default_flags(uint64_t flags) const {
  const uint64_t direction = flags & kBothDirections;
  require(direction == FI_TRANSMIT || direction == FI_RECV, FI_EINVAL, "the flags need one of FI_TRANSMIT and FI_RECV");
  const uint64_t known = (direction == FI_TRANSMIT ? kTransmitOpFlags : kReceiveOpFlags) | (caps & FI_TRIGGER);
  require((flags & ~direction & ~known) == 0, FI_EBADFLAGS,
          "unsupported default flags; FI_TRIGGER needs its capability");
  return flags & ~direction;
}

void Endpoint::set_default_flags(uint64_t flags) {
  const uint64_t checked = check_default_flags(flags);
  const Locked locked(worker);
  uint64_t& defaults = ((flags & FI_TRANSMIT) != 0 ? transmit : receive).flags;
  const uint64_t changed = std::exchange(defaults, checked) ^ checked;
  take_defaults(flags);
  if ((changed & FI_TRIGGER) != 0) install_ops();
}

void Endpoint::set_min_multi_receive(size_t size) {
  const Locked locked(worker);
  min_multi_receive_ = size;
  if (engine) engine->set_min_multi_receive(size);
}

fi_xfer_counts Endpoint::counts(const Worker& locked) const {
  fi_xfer_counts result = engine ? engine->counts() : fi_xfer_counts{};
  const CacheCounts cache = domain->nics.cache_counts();
  result.cache_hits = cache.hits;
  result.cache_misses = cache.misses;
  result.cache_invalidations = cache.invalidations;
  result.pin_failures = cache.pin_failures;
  result.service_polls = locked.service_polls();
  return result;
}

void Endpoint::shut_down() {
  require(enabled_ != 0 || !connector, FI_ENOTCONN, "fi_shutdown: the endpoint is not connected");
  with_connector([&](Connector& connection) {
    connection.shut_down();
    engine->begin_closing(false);
  });
  Workers::await_closing(worker, *engine);
  // Every operation has its entry before this returns.
  const auto all_have_ended = [&] {
    engine->cut_closing_short();
    return !engine->is_connecting();
  };
  Wait(worker, nullptr).polling_until(all_have_ended, kForever);
}

void Endpoint::before_close() {
  if (!engine) return;
  domain->workers.stop(worker, engine, [&](const Worker& locked) {
    if (config_.settings.stats && links_) engine->log_stats(counts(locked));
  });
  if (!shared_receive_) return;
  const Locked locked(worker);
  (*shared_receive_)->sharers_.remove(this);
  (*shared_receive_)->bind_sinks();
}

int open_endpoint(fid_domain* domain, fi_info* info, fid_ep** result, void* context) {
  return guarded([&] {
    require(info != nullptr && result != nullptr, FI_EINVAL, "fi_endpoint: a null argument");
    const auto is_single = [](size_t count) { return count <= 1 || count == FI_SHARED_CONTEXT; };
    require(is_single(or_empty(info->ep_attr).tx_ctx_cnt) && is_single(or_empty(info->ep_attr).rx_ctx_cnt), FI_EINVAL,
            "fi_endpoint: several contexts take fi_scalable_ep");
    auto* endpoint = new Endpoint(static_cast<Domain&>(*domain), *info);
    install_control_ops(*endpoint, FI_CLASS_EP, context);
    const bool requested = endpoint->connector && endpoint->connector->borrowed_name();
    const int error = !requested ? 0 : with_object<Endpoint>(&endpoint->fid, [&](Endpoint& taker) {
      taker.take_request(*static_cast<PassiveEndpoint::Request*>(info->handle));
    });
    if (error != 0) {
      fi_close(&endpoint->fid);
      return error;
    }
    *result = endpoint;
    return 0;
  });
}

}  // namespace xfer
