#include "api/endpoint/endpoint.hpp"

#include "api/domain/mr.hpp"
#include "api/info/hints.hpp"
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

Endpoint::Endpoint(Domain& parent, const fi_info& info)
    : fid_ep{}, domain(parent), worker(parent.workers.make()), caps(caps_of(info)) {
  check_info(info, parent.fabric->api_version, parent.settings);
  require((caps & FI_HMEM) == 0 || parent.gpus, FI_EINVAL,
          "fi_endpoint: FI_HMEM needs a domain that was opened with it");
  config_ = parent.config_of(info);
  config_.remote_access = remote_access_of(caps);
  if (info.tx_attr != nullptr) transmit.flags = info.tx_attr->op_flags;
  if (info.rx_attr != nullptr) receive.flags = info.rx_attr->op_flags;
  install_ops();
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
    std::optional<Name> source = Name::from_sockaddr(info.src_addr, info.src_addrlen);
    if (!source && parent.source) source = parent.source->with_port(0);
    links_ = std::make_unique<LinkSet>(source, config_.settings);
  }
}

void Endpoint::take_request(PassiveEndpoint::Request& request) {
  start_engine();  // the caller may dial as soon as it hears
  request.listener->hand_over(request, links_->name());
}

Name Endpoint::name() const { return connector ? connector->borrowed_name().value_or(links_->name()) : links_->name(); }

// Calls that the endpoint cannot take get a table entry that says so, and the others need no check.
void Endpoint::install_ops() {
  const auto usable = [&](uint64_t direction) {
    return !enabled_ ? Usable::kNotYet : (caps & direction) != 0 ? Usable::kYes : Usable::kNever;
  };
  message_ops_ = message_ops(usable(FI_SEND), usable(FI_RECV), gpu_mrs != nullptr);
  tagged_ops_ = tagged_ops(usable(FI_SEND), usable(FI_RECV), gpu_mrs != nullptr);
  rma_ops_ = rma_ops(usable(FI_READ), usable(FI_WRITE));
  atomic_ops_ = atomic_ops(usable(FI_READ), usable(FI_WRITE));
  rma = &rma_ops_;
  atomic = &atomic_ops_;
  msg = &message_ops_;
  tagged = &tagged_ops_;
}

void Endpoint::bind(struct fid& other, uint64_t flags) {
  require(!enabled_, FI_EOPBADSTATE, "fi_ep_bind: the endpoint is enabled already");
  const auto require_our_domain = [&](const Use<Domain>& theirs) {
    require(&*theirs == &*domain, FI_EDOMAIN, "fi_ep_bind: the object belongs to another domain");
  };
  switch (other.fclass) {
    case FI_CLASS_AV:
      require_our_domain(object_of<AddressVector>(&other).domain);
      require(!addresses_, FI_EINVAL, "fi_ep_bind: the endpoint has an address vector already");
      addresses_.emplace(object_of<AddressVector>(&other));
      return;
    case FI_CLASS_CQ: {
      auto& queue = object_of<Cq>(&other);
      require_our_domain(queue.domain);
      const bool known = (flags & ~(FI_TRANSMIT | FI_RECV | FI_SELECTIVE_COMPLETION)) == 0;
      require(known && (flags & (FI_TRANSMIT | FI_RECV)) != 0, FI_EBADFLAGS,
              "fi_ep_bind: a queue is for FI_TRANSMIT, FI_RECV or both");
      const uint64_t taken = (transmit.queue ? FI_TRANSMIT : 0) | (receive.queue ? FI_RECV : 0);
      require((flags & taken) == 0, FI_EINVAL, "fi_ep_bind: that direction has a queue already");
      domain->workers.join(queue.worker, worker);
      for (auto [bit, direction] : {std::pair(FI_TRANSMIT, &transmit), std::pair(FI_RECV, &receive)}) {
        if ((flags & bit) == 0) continue;
        direction->queue.emplace(queue);
        direction->selective = (flags & FI_SELECTIVE_COMPLETION) != 0;
      }
      return;
    }
    case FI_CLASS_CNTR:
      require_our_domain(object_of<Cntr>(&other).domain);
      return bind_counter(object_of<Cntr>(&other), flags);
    case FI_CLASS_EQ:
      require(!events_, FI_EINVAL, "fi_ep_bind: the endpoint has an event queue already");
      events_.emplace(object_of<EventQueue>(&other));
      if (connector) connector->bind(connection_events_.emplace(**events_, fid, worker));
      return;
    default: refuse(FI_EINVAL, "fi_ep_bind: an endpoint takes only queues, counters and an address vector");
  }
}

void Endpoint::bind_counter(Cntr& counter, uint64_t flags) {
  constexpr uint64_t kCounted = FI_SEND | FI_RECV | FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE;
  require((flags & ~kCounted) == 0, FI_EBADFLAGS, "fi_ep_bind: unsupported flags for a counter");
  for (const auto& bound : counters_)
    require((bound.first & flags) == 0, FI_EINVAL, "fi_ep_bind: those operations have a counter already");
  domain->workers.join(counter.worker, worker);
  counters_.emplace_back(flags, counter);
}

void Endpoint::start_engine() {
  if (engine) return;
  domain->start(worker, engine, config_, connector ? connector->addresses() : (*addresses_)->table, *links_, [&] {
    // Peers may be served before the lock is next taken.
    connector ? connector->attach(*engine) : bind_sinks();
  });
}

void Endpoint::enable() {
  if (enabled_) return;
  require(connector || addresses_, FI_ENOAV, "fi_enable: the endpoint has no address vector");
  require(!connector || events_, FI_ENOEQ, "fi_enable: the endpoint has no event queue");
  require(transmit.queue || (caps & (FI_SEND | FI_READ | FI_WRITE)) == 0, FI_ENOCQ,
          "fi_enable: the endpoint has no queue for FI_TRANSMIT");
  require(receive.queue || (caps & FI_RECV) == 0, FI_ENOCQ, "fi_enable: the endpoint has no queue for FI_RECV");
  start_engine();
  const Locked locked(worker);
  bind_sinks();
  defaults_ = attr(transmit.flags, nullptr, 0);
  reports_receives = receive.reports(receive.flags);
  enabled_ = true;
  install_ops();
}

void Endpoint::bind_sinks() {
  const auto sink = [&](Direction& direction, uint64_t counted) {
    CompletionSink result{.queue = direction.queue ? &(*direction.queue)->completions : nullptr};
    for (auto& [flags, object] : counters_) {
      if ((flags & counted) != 0) result.counter = &object->counter;
    }
    return result;
  };
  engine->bind({sink(transmit, FI_SEND), sink(receive, FI_RECV), sink(transmit, FI_READ), sink(transmit, FI_WRITE),
                sink(receive, FI_REMOTE_READ), sink(receive, FI_REMOTE_WRITE)},
               (caps & FI_SOURCE_ERR) != 0);
  engine->set_min_multi_receive(min_multi_receive_);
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

void Endpoint::set_default_flags(uint64_t flags) {
  const bool transmits = (flags & FI_TRANSMIT) != 0;
  flags &= ~(FI_TRANSMIT | FI_RECV);
  require((flags & ~(transmits ? kTransmitOpFlags : kReceiveOpFlags)) == 0, FI_EBADFLAGS,
          "FI_SETOPSFLAG: unsupported flags");
  const Locked locked(worker);
  (transmits ? transmit : receive).flags = flags;
  defaults_ = attr(transmit.flags, nullptr, 0);
  reports_receives = receive.reports(receive.flags);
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
  require(enabled_ || !connector, FI_ENOTCONN, "fi_shutdown: the endpoint is not connected");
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
    if (config_.settings.stats) engine->log_stats(counts(locked));
  });
}

int open_endpoint(fid_domain* domain, fi_info* info, fid_ep** result, void* context) {
  return guarded([&] {
    require(info != nullptr && result != nullptr, FI_EINVAL, "fi_endpoint: a null argument");
    auto* endpoint = new Endpoint(static_cast<Domain&>(*domain), *info);
    install_control_ops(*endpoint, context);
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
