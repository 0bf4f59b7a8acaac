#include "api/endpoint/scalable_endpoint.hpp"

#include <rdma/fi_cm.h>

#include "api/endpoint/control.hpp"
#include "api/info/hints_offer.hpp"

namespace xfer {
namespace {

constexpr int kMostRowsTried = 100;

std::vector<std::unique_ptr<LinkSet>> hold_ports(const std::optional<Name>& wanted, size_t count,
                                                 const Settings& settings) {
  for (int tried = 1;; ++tried) {
    std::vector<std::unique_ptr<LinkSet>> row;
    try {
      const Name first = row.emplace_back(std::make_unique<LinkSet>(wanted, settings))->name();
      require(first.of_context(static_cast<int>(count)).port > first.port, FI_EINVAL,
              "fi_scalable_ep: each context takes two ports, and the last would be beyond 65535");
      while (row.size() < count)
        row.push_back(std::make_unique<LinkSet>(first.of_context(static_cast<int>(row.size())), settings));
      return row;
    } catch (const Error& error) {
      if (error.code() != FI_EADDRINUSE || (wanted && wanted->port != 0) || tried == kMostRowsTried) throw;
    }
  }
}

struct ScalableEndpoint : fid_ep, Used {
  using Fid = fid_ep;

  struct Member {
    std::unique_ptr<Endpoint> endpoint;
    uint64_t open_directions = 0;
  };

  ScalableEndpoint(Domain& domain, const fi_info& info)
      : fid_ep{},
        transmit_count(std::max<size_t>(or_empty(info.ep_attr).tx_ctx_cnt, 1)),
        receive_count(std::max<size_t>(or_empty(info.ep_attr).rx_ctx_cnt, 1)),
        transmit_flags(or_empty(info.tx_attr).op_flags),
        receive_flags(or_empty(info.rx_attr).op_flags) {
    const size_t count = std::max(transmit_count, receive_count);
    const auto type = load<uint32_t>(&or_empty(info.ep_attr).type);
    require(count <= kMostContexts && (type == FI_EP_RDM || type == FI_EP_UNSPEC), FI_EINVAL,
            "fi_scalable_ep: it is of type FI_EP_RDM, with up to 64 contexts each way, and none of them shared");
    for (std::unique_ptr<LinkSet>& links : hold_ports(domain.source_of(info), count, domain.settings)) {
      members.push_back({std::make_unique<Endpoint>(domain, info, std::move(links), members.size())});
      install_control_ops(*members.back().endpoint, FI_CLASS_EP, nullptr);
    }
  }

  [[nodiscard]] Endpoint& first() const { return *members.front().endpoint; }

  // A peer may send to a receive context before that has been opened.
  void enable() {
    const std::lock_guard lock(mutex);
    for (const Member& member : std::span(members).first(receive_count)) member.endpoint->start_engine();
  }

  void before_close() {
    for (const Member& member : members) member.endpoint->before_close();
  }

  const size_t transmit_count;
  const size_t receive_count;
  const uint64_t transmit_flags;  // these two for a context that asks for none
  const uint64_t receive_flags;
  std::vector<Member> members;
  std::mutex mutex;  // since two threads may set up the two contexts of one member
};

Destination destination_of(fid_ep* handle) {
  Endpoint& endpoint = *static_cast<Front*>(handle)->endpoint;
  return {&endpoint, endpoint.msg, endpoint.tagged, endpoint.rma, endpoint.atomic};
}

// `enabled` is FI_TRANSMIT, FI_RECV, or 0.
OpTables& context_ops(uint64_t enabled) {
  static std::array tables{OpTables::passing_on<destination_of>(Usable::kNotYet, Usable::kNotYet),
                           OpTables::passing_on<destination_of>(Usable::kYes, Usable::kNever),
                           OpTables::passing_on<destination_of>(Usable::kNever, Usable::kYes)};
  return tables[enabled == 0 ? 0 : enabled == FI_TRANSMIT ? 1 : 2];
}

struct Context : Front {
  Context(ScalableEndpoint& of, ScalableEndpoint::Member& at, uint64_t which)
      : Front(*at.endpoint), parent(of), member(at), direction(which) {}

  void bind(struct fid& other, uint64_t flags) {
    const std::lock_guard lock(parent->mutex);
    if (endpoint->is_bound_to(other)) return;
    require(other.fclass == FI_CLASS_CQ || other.fclass == FI_CLASS_CNTR, FI_EINVAL,
            "fi_ep_bind: a context takes only a queue and counters, and has its scalable endpoint's address vector");
    const uint64_t others = counted_in(kBothDirections & ~direction);
    endpoint->bind(other, other.fclass == FI_CLASS_CQ ? (flags & ~others) | direction : flags & ~others);
  }

  void control(int command, void* argument) {
    const std::lock_guard lock(parent->mutex);
    if (command == FI_GETOPSFLAG)
      return give_default_flags(argument, endpoint->transmit.flags, endpoint->receive.flags);
    if (command == FI_SETOPSFLAG) {
      require((flags_in(argument) & direction) != 0, FI_EINVAL, "fi_control: the context is of the other direction");
      return endpoint->set_default_flags(flags_in(argument));
    }
    endpoint->enable(direction);
    context_ops(direction).install_in(*this);
  }

  void before_close() {
    const std::lock_guard lock(parent->mutex);
    endpoint->disable(direction);
    member.open_directions &= ~direction;
  }

  Use<ScalableEndpoint> parent;
  ScalableEndpoint::Member& member;
  const uint64_t direction;
};

int bind_context(fid* handle, fid* other, uint64_t flags) {
  if (other == nullptr) return -FI_EINVAL;
  return with_object<Context>(handle, [&](Context& context) { context.bind(*other, flags); });
}

int control_context(fid* handle, int command, void* argument) {
  if (command != FI_ENABLE && command != FI_GETOPSFLAG && command != FI_SETOPSFLAG) return -FI_ENOSYS;
  return with_object<Context>(handle, [&](Context& context) { context.control(command, argument); });
}

fi_ops context_base_ops = object_ops<Context>(bind_context, control_context, open_extension);

void take_attributes(Endpoint& endpoint, const fi_tx_attr& asked) { endpoint.take_attributes(asked); }

void take_attributes(Endpoint& endpoint, const fi_rx_attr& asked) {
  if (asked.op_flags != 0) endpoint.set_default_flags(asked.op_flags | FI_RECV);
}

template <uint64_t Direction, typename Attr>
int open_context(fid_ep* handle, int index, Attr* attributes, fid_ep** result, void* given) {
  return with_object<ScalableEndpoint>(&handle->fid, [&](ScalableEndpoint& scalable) {
    const size_t count = Direction == FI_TRANSMIT ? scalable.transmit_count : scalable.receive_count;
    require(result != nullptr && index >= 0 && static_cast<size_t>(index) < count, FI_EINVAL,
            "a context needs a result, and an index below the endpoint's tx_ctx_cnt or rx_ctx_cnt");
    const std::lock_guard lock(scalable.mutex);
    ScalableEndpoint::Member& member = scalable.members[index];
    require((member.open_directions & Direction) == 0, FI_EBUSY, "that context is open already");
    member.endpoint->set_default_flags(Direction |
                                       (Direction == FI_TRANSMIT ? scalable.transmit_flags : scalable.receive_flags));
    take_attributes(*member.endpoint, or_empty(attributes));
    auto* context = new Context(scalable, member, Direction);
    member.open_directions |= Direction;
    install_control_ops(*context,
                        {Direction == FI_TRANSMIT ? FI_CLASS_TX_CTX : FI_CLASS_RX_CTX, given, &context_base_ops});
    context_ops(0).install_in(*context);
    *result = context;
  });
}

int bind(fid* handle, fid* other, uint64_t flags) {
  return with_object<ScalableEndpoint>(handle, [&](ScalableEndpoint& scalable) {
    require(other != nullptr && (other->fclass == FI_CLASS_AV || other->fclass == FI_CLASS_EQ), FI_EINVAL,
            "fi_scalable_ep_bind: it takes an address vector; queues and counters go on its contexts");
    const std::lock_guard lock(scalable.mutex);
    for (const auto& member : scalable.members) member.endpoint->bind(*other, flags);
  });
}

int control(fid* handle, int command, void* /*argument*/) {
  if (command != FI_ENABLE) return -FI_ENOSYS;
  return with_object<ScalableEndpoint>(handle, [](ScalableEndpoint& scalable) { scalable.enable(); });
}

int get_option(fid* handle, int level, int name, void* value, size_t* length) {
  return get_endpoint_option(&object_of<ScalableEndpoint>(handle).first().fid, level, name, value, length);
}

int set_option(fid* handle, int level, int name, const void* value, size_t length) {
  for (const auto& member : object_of<ScalableEndpoint>(handle).members) {
    if (const int error = set_endpoint_option(&member.endpoint->fid, level, name, value, length)) return error;
  }
  return 0;
}

int get_name(fid* handle, void* address, size_t* length) {
  return fi_getname(&object_of<ScalableEndpoint>(handle).first().fid, address, length);
}

constexpr auto kNo = kUnsupported;
fi_ops base_ops = object_ops<ScalableEndpoint>(bind, control);
fi_ops_ep scalable_ops = {sizeof(fi_ops_ep),
                          kNo,
                          get_option,
                          set_option,
                          open_context<FI_TRANSMIT, fi_tx_attr>,
                          open_context<FI_RECV, fi_rx_attr>,
                          kNo,
                          kNo};
fi_ops_cm naming_ops = {sizeof(fi_ops_cm), kNo, get_name, kNo, kNo, kNo, kNo, kNo, kNo, kNo};

// Only fi_atomicvalid and its kin get that far.
Destination first_member_of(fid_ep* handle) {
  Endpoint& endpoint = static_cast<ScalableEndpoint*>(handle)->first();
  return {&endpoint, endpoint.msg, endpoint.tagged, endpoint.rma, endpoint.atomic};
}

}  // namespace

int open_scalable_endpoint(fid_domain* domain, fi_info* info, fid_ep** result, void* context) {
  return with_object<Domain>(&domain->fid, [&](Domain& parent) {
    require(info != nullptr && result != nullptr, FI_EINVAL, "fi_scalable_ep: a null argument");
    static OpTables no_transfers = OpTables::passing_on<first_member_of>(Usable::kNever, Usable::kNever);
    auto* scalable = new ScalableEndpoint(parent, *info);
    scalable->fid = {FI_CLASS_SEP, context, &base_ops};
    scalable->ops = &scalable_ops;
    scalable->cm = &naming_ops;
    scalable->collective = scalable->first().collective;
    no_transfers.install_in(*scalable);
    *result = scalable;
  });
}

}  // namespace xfer
