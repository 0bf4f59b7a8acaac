// fid_ep. One of type FI_EP_MSG differs only in having a connector, and through it one peer. A scalable endpoint is
// several of them, and a shared receive context is one with no links.
#pragma once

#include <list>

#include "api/address.hpp"
#include "api/completion/cntr.hpp"
#include "api/completion/cq.hpp"
#include "api/domain/address_vector.hpp"
#include "api/endpoint/op_tables.hpp"
#include "api/endpoint/options.hpp"
#include "api/endpoint/passive_endpoint.hpp"
#include "api/endpoint/shared_contexts.hpp"

namespace xfer {

inline constexpr uint64_t kBothDirections = FI_TRANSMIT | FI_RECV;

// What counters count for FI_TRANSMIT, or for FI_RECV.
constexpr uint64_t counted_in(uint64_t direction) {
  return direction == FI_RECV ? FI_RECV | FI_REMOTE_READ | FI_REMOTE_WRITE : FI_SEND | FI_READ | FI_WRITE;
}

class Endpoint : public fid_ep, public Used {
 public:
  using Fid = fid_ep;

  // The queue and default flags for sending or for receiving.
  struct Direction {
    std::optional<Use<Cq>> queue;
    bool selective = false;
    uint64_t flags = 0;

    [[nodiscard]] bool reports(uint64_t operation_flags) const {
      return !selective || (operation_flags & FI_COMPLETION) != 0;
    }
  };

  Endpoint(Domain& parent, const fi_info& info);
  // A pair of contexts of a scalable endpoint, or with no links a shared receive context.
  Endpoint(Domain& parent, const fi_info& info, std::unique_ptr<LinkSet> links, size_t context);

  void take_request(PassiveEndpoint::Request& request);
  void bind(struct fid& other, uint64_t flags);
  // Peers can reach it from now on.
  void start_engine();
  // `directions` has FI_TRANSMIT, FI_RECV or both.
  void enable(uint64_t directions = kBothDirections);
  // Ends one direction's operations, and unbinds its queue and counters.
  void disable(uint64_t direction);
  // Takes the default flags and the order of a transmit context.
  void take_attributes(const fi_tx_attr& attributes);
  void set_name(const Name& name);
  // `flags` have FI_TRANSMIT or FI_RECV. The first of these returns the others.
  [[nodiscard]] uint64_t check_default_flags(uint64_t flags) const;
  void set_default_flags(uint64_t flags);
  void set_min_multi_receive(size_t size);
  void permit_shared_memory(bool permitted);
  [[nodiscard]] bool uses_shared_memory() const { return config_.settings.use_shm; }
  void set_gpu_options(const GpuOptions& options);
  [[nodiscard]] const GpuOptions& gpu_options() const { return config_.gpu_options; }
  [[nodiscard]] GivenAddress name() const;
  [[nodiscard]] bool is_datagram() const { return config_.is_datagram; }
  // Of fi_recv's buffer. With shared contexts, fabtests gives a null one a length, for empty messages.
  [[nodiscard]] size_t room_of(const void* start, size_t length) const {
    return start == nullptr && (shared_transmit_ || shared_receive_ || fid.fclass == FI_CLASS_SRX_CTX) ? 0 : length;
  }
  [[nodiscard]] bool is_bound_to(const struct fid& vector) const {
    return addresses_ && &(*addresses_)->fid == &vector;
  }
  // The calls themselves, without what relay.hpp puts before them.
  [[nodiscard]] const OpTables& direct_ops() const { return direct_ops_; }
  // Without any lock.
  void catch_up_with_addresses() const {
    if (addresses_) (*addresses_)->catch_up();
  }
  [[nodiscard]] size_t min_multi_receive() const { return min_multi_receive_; }
  [[nodiscard]] fi_xfer_counts counts(const Worker& locked) const;
  void before_close();

  // Runs `body` on the connector, with the lock, once the endpoint is enabled.
  template <typename Body>
  void with_connector(Body body) {
    require(connector.has_value(), FI_ENOSYS, "only an FI_EP_MSG endpoint has a connection");
    enable();
    const Locked locked(worker);
    body(*connector);
    locked->expect_events();
  }
  void shut_down();

  // What `flags` ask for. Without a level of their own they get that of the defaults.
  [[nodiscard]] TxAttr attr(uint64_t flags, void* context, uint64_t data) const {
    return {.context = context,
            .data = data,
            .flags = (flags & FI_REMOTE_CQ_DATA) != 0 ? uint8_t{wire::kHasData} : uint8_t{0},
            .level = level_of((flags & kCompletionLevels) != 0 ? flags : transmit.flags),
            .report = transmit.reports(flags),
            .inject = (flags & FI_INJECT) != 0,
            .fence = (flags & FI_FENCE) != 0,
            .more = (flags & FI_MORE) != 0};
  }
  // For the calls that take no flags. `flags` are those of the wire.
  [[nodiscard]] TxAttr default_attr(void* context, uint8_t flags = 0, uint64_t tag = 0, uint64_t data = 0) const {
    return {context, tag, data, flags, defaults_.level, defaults_.report, defaults_.inject};
  }

  [[nodiscard]] fi_addr_t index_of(fi_addr_t address) const { return address & address_mask_; }

  Use<Domain> domain;
  const WorkerRef worker;
  const uint64_t caps;
  GpuMrs* const gpu_mrs = domain->gpus ? &domain->gpus->mrs : nullptr;    // null without FI_HMEM
  const bool describes_gpu_memory = (domain->mr_mode & FI_MR_HMEM) != 0;  // so what has no such desc is the host's
  Direction transmit;
  Direction receive;
  bool reports_receives = true;                                                      // by default
  const fi_addr_t any_source = (caps & FI_DIRECTED_RECV) != 0 ? 0 : FI_ADDR_UNSPEC;  // to be or-ed with a source
  SizeOptions sizes = kLargestSizes;
  std::optional<Connector> connector;

 private:
  static Level level_of(uint64_t flags) {
    if ((flags & FI_MATCH_COMPLETE) != 0) return Level::kMatch;
    if ((flags & FI_DELIVERY_COMPLETE) != 0) return Level::kDelivery;
    return (flags & kCompletionLevels) == FI_INJECT_COMPLETE ? Level::kInject : Level::kTransmit;
  }

  void bind_queue(Cq& queue, uint64_t flags);
  void bind_counter(Cntr& counter, uint64_t flags);
  void bind_shared_receive(Endpoint& shared);
  void follow_shared_receive();
  void make_ops();
  void install_ops();
  void take_defaults(uint64_t directions);
  void bind_sinks();

  fi_addr_t address_mask_ = ~fi_addr_t{0};  // turns every address into the peer's, if there is only one
  TxAttr defaults_;
  uint64_t enabled_ = 0;  // directions
  EndpointConfig config_;
  size_t min_multi_receive_ = 64;
  std::optional<Use<AddressVector>> addresses_;
  std::optional<Use<EventQueue>> events_;
  std::optional<EventQueue::Binding> connection_events_;
  std::list<std::pair<uint64_t, Use<Cntr>>> counters_;  // with the flags that each was bound for
  std::unique_ptr<LinkSet> links_;
  std::unique_ptr<CompletionQueue> early_data_;  // CQ data for a receive context that has no queue yet
  OpTables direct_ops_{};
  std::optional<Use<SharedTransmit>> shared_transmit_;
  std::optional<Use<Endpoint>> shared_receive_;
  // These two if it is a shared receive context.
  std::list<const Endpoint*> sharers_;  // that are enabled
  AddressTable no_addresses_;

 public:
  std::optional<Engine> engine;  // once enabled, or once it has taken a connection request
};

inline Endpoint& endpoint_of(fid_ep* handle) { return static_cast<Endpoint&>(*handle); }

int open_endpoint(fid_domain* domain, fi_info* info, fid_ep** result, void* context);

// fi_open_ops, for the calls of rdma/fi_ext_xfer.h.
int open_extension(fid* endpoint, const char* name, uint64_t flags, void** result, void* context);

}  // namespace xfer
