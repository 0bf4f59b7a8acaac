#include "api/endpoint.hpp"

#include "api/atomics.hpp"
#include "api/counts.hpp"
#include "api/endpoint_control.hpp"
#include "api/hints.hpp"
#include "api/limits.hpp"
#include "api/memory_region.hpp"
#include "api/messages.hpp"
#include "api/rma.hpp"
#include "base/random.hpp"
#include "engine/farewell.hpp"

namespace xfer {
namespace {

// How long closing waits for room to say goodbye to a peer that is owed nothing else.
constexpr Duration kCourtesy = std::chrono::milliseconds(500);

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

Level level_of(uint64_t flags) {
  if ((flags & FI_MATCH_COMPLETE) != 0) return Level::kMatch;
  if ((flags & FI_DELIVERY_COMPLETE) != 0) return Level::kDelivery;
  return (flags & kCompletionLevels) == FI_INJECT_COMPLETE ? Level::kInject : Level::kTransmit;
}

}  // namespace

Endpoint::Endpoint(Domain& parent, const fi_info& info)
    : fid_ep{},
      domain(parent),
      progress(parent.progress),
      caps(caps_of(info)),
      auth_key_(parent.auth_key),
      traffic_class_(parent.traffic_class) {
  check_info(info, parent.fabric->api_version, parent.settings);
  if (info.tx_attr != nullptr) {
    transmit.flags = info.tx_attr->op_flags;
    if (info.tx_attr->tclass != FI_TC_UNSPEC) traffic_class_ = info.tx_attr->tclass;
  }
  if (info.rx_attr != nullptr) receive.flags = info.rx_attr->op_flags;
  if (info.ep_attr != nullptr && info.ep_attr->auth_key_size != 0) {
    auth_key_.assign(info.ep_attr->auth_key, info.ep_attr->auth_key + info.ep_attr->auth_key_size);
  }
  std::optional<Name> source = Name::from_sockaddr(info.src_addr, info.src_addrlen);
  if (!source && parent.source) source = parent.source->with_port(0);
  attachment_ = std::make_unique<Attachment>(source, parent.settings);
  install_ops();
}

// Calls that the endpoint cannot take get a table entry that says so, and the others need no check.
void Endpoint::install_ops() {
  const auto usable = [&](uint64_t direction) {
    return !engine ? Usable::kNotYet : (caps & direction) != 0 ? Usable::kYes : Usable::kNever;
  };
  message_ops_ = message_ops(usable(FI_SEND), usable(FI_RECV));
  tagged_ops_ = tagged_ops(usable(FI_SEND), usable(FI_RECV));
  rma_ops_ = rma_ops(usable(FI_READ), usable(FI_WRITE));
  atomic_ops_ = atomic_ops(usable(FI_READ), usable(FI_WRITE));
  rma = &rma_ops_;
  atomic = &atomic_ops_;
  msg = &message_ops_;
  tagged = &tagged_ops_;
}

Intent Endpoint::intent(uint64_t flags) const {
  return {.flags = (flags & FI_REMOTE_CQ_DATA) != 0 ? uint8_t{wire::kHasData} : uint8_t{0},
          .level = level_of((flags & kCompletionLevels) != 0 ? flags : transmit.flags),
          .report = transmit.reports(flags),
          .inject = (flags & FI_INJECT) != 0,
          .fence = (flags & FI_FENCE) != 0};
}

void Endpoint::bind(struct fid& other, uint64_t flags) {
  require(!engine, FI_EOPBADSTATE, "fi_ep_bind: the endpoint is enabled already");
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
      auto& queue = object_of<Queue>(&other);
      require_our_domain(queue.domain);
      const bool known = (flags & ~(FI_TRANSMIT | FI_RECV | FI_SELECTIVE_COMPLETION)) == 0;
      require(known && (flags & (FI_TRANSMIT | FI_RECV)) != 0, FI_EBADFLAGS,
              "fi_ep_bind: a queue is for FI_TRANSMIT, FI_RECV or both");
      const uint64_t taken = (transmit.queue ? FI_TRANSMIT : 0) | (receive.queue ? FI_RECV : 0);
      require((flags & taken) == 0, FI_EINVAL, "fi_ep_bind: that direction has a queue already");
      for (auto [bit, direction] : {std::pair(FI_TRANSMIT, &transmit), std::pair(FI_RECV, &receive)}) {
        if ((flags & bit) == 0) continue;
        direction->queue.emplace(queue);
        direction->selective = (flags & FI_SELECTIVE_COMPLETION) != 0;
      }
      return;
    }
    case FI_CLASS_CNTR:
      require_our_domain(object_of<CounterObject>(&other).domain);
      return bind_counter(object_of<CounterObject>(&other), flags);
    case FI_CLASS_EQ: events_.emplace(object_of<EventQueue>(&other)); return;
    default: refuse(FI_EINVAL, "fi_ep_bind: an endpoint takes only queues, counters and an address vector");
  }
}

void Endpoint::bind_counter(CounterObject& counter, uint64_t flags) {
  constexpr uint64_t kCounted = FI_SEND | FI_RECV | FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE;
  require((flags & ~kCounted) == 0, FI_EBADFLAGS, "fi_ep_bind: unsupported flags for a counter");
  for (const auto& bound : counters_)
    require((bound.first & flags) == 0, FI_EINVAL, "fi_ep_bind: those operations have a counter already");
  counters_.emplace_back(flags, counter);
}

void Endpoint::enable() {
  if (engine) return;
  require(addresses_.has_value(), FI_ENOAV, "fi_enable: the endpoint has no address vector");
  require(transmit.queue || (caps & (FI_SEND | FI_READ | FI_WRITE)) == 0, FI_ENOCQ,
          "fi_enable: the endpoint has no queue for FI_TRANSMIT");
  require(receive.queue || (caps & FI_RECV) == 0, FI_ENOCQ, "fi_enable: the endpoint has no queue for FI_RECV");
  const auto outlet = [&](Direction& direction, uint64_t counted) {
    Outlet result{.queue = direction.queue ? &(*direction.queue)->completions : nullptr};
    for (auto& [flags, object] : counters_) {
      if ((flags & counted) != 0) result.counter = &object->counter;
    }
    return result;
  };
  domain->start_service();

  const BiasedLock::Guard guard(progress.lock);
  try {
    engine.emplace(EngineConfig{name(), random_number(), domain->settings, auth_key_, remote_access_of(caps)},
                   (*addresses_)->table, domain->regions);
    engine->sends = outlet(transmit, FI_SEND);
    engine->receives = outlet(receive, FI_RECV);
    engine->reads = outlet(transmit, FI_READ);
    engine->writes = outlet(transmit, FI_WRITE);
    engine->remote_reads = outlet(receive, FI_REMOTE_READ);
    engine->remote_writes = outlet(receive, FI_REMOTE_WRITE);
    engine->min_multi_receive = min_multi_receive_;
    attachment_->add_links(*engine, *domain, traffic_class_);
    progress.add(*engine);
  } catch (...) {
    engine.reset();
    throw;
  }
  default_intent = intent(transmit.flags);
  install_ops();
}

void Endpoint::set_name(const Name& name) {
  require(!engine, FI_EOPBADSTATE, "fi_setname: the endpoint is enabled already");
  if (name != attachment_->name()) attachment_ = std::make_unique<Attachment>(name, domain->settings);
}

void Endpoint::set_default_flags(uint64_t flags) {
  const bool transmits = (flags & FI_TRANSMIT) != 0;
  flags &= ~(FI_TRANSMIT | FI_RECV);
  require((flags & ~(transmits ? kTransmitOpFlags : kReceiveOpFlags)) == 0, FI_EBADFLAGS,
          "FI_SETOPSFLAG: unsupported flags");
  const BiasedLock::Guard guard(progress.lock);
  (transmits ? transmit : receive).flags = flags;
  default_intent = intent(transmit.flags);
}

void Endpoint::set_min_multi_receive(size_t size) {
  const BiasedLock::Guard guard(progress.lock);
  min_multi_receive_ = size;
  if (engine) engine->min_multi_receive = size;
}

fi_xfer_counts Endpoint::counts() const {
  const BiasedLock::Guard guard(progress.lock);
  fi_xfer_counts result = engine ? engine->counts : fi_xfer_counts{};
  const CacheCounts& cache = domain->devices.counts;
  result.cache_hits = cache.hits;
  result.cache_misses = cache.misses;
  result.cache_invalidations = cache.invalidations;
  result.pin_failures = cache.pin_failures;
  result.service_polls = progress.service_polls;
  return result;
}

void Endpoint::say_farewell() {
  {
    const BiasedLock::Guard guard(progress.lock);
    begin_farewell(*engine);
  }
  const Duration deadline = domain->settings.peer_deadline;
  const bool delivered = progress.wait_polling(deadline == Duration::zero() ? kForever : deadline,
                                               [&] { return continue_farewell(*engine) != Farewell::kOwed; });
  if (delivered) {
    progress.wait_polling(kCourtesy, [&] { return continue_farewell(*engine) == Farewell::kDone; });
  } else {
    XFER_WARN(FI_LOG_EP_CTRL,
              "closing %s with injected messages that a peer has not taken within FI_XFER_PEER_DEADLINE",
              name().text().c_str());
  }
}

void Endpoint::before_close() {
  if (!engine) return;
  guarded([&] {
    say_farewell();
    if (domain->settings.stats) log_counts(name(), counts());
    return 0;
  });
  const BiasedLock::Guard guard(progress.lock);
  progress.remove(*engine);
  engine.reset();
}

int open_endpoint(fid_domain* domain, fi_info* info, fid_ep** result, void* context) {
  return guarded([&] {
    require(info != nullptr && result != nullptr, FI_EINVAL, "fi_endpoint: a null argument");
    auto* endpoint = new Endpoint(static_cast<Domain&>(*domain), *info);
    install_control_ops(*endpoint, context);
    *result = endpoint;
    return 0;
  });
}

}  // namespace xfer
