// fid_ep. One of type FI_EP_MSG differs only in having a connector, and through it one peer.
#pragma once

#include <rdma/fi_atomic.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_tagged.h>

#include <list>

#include "api/address_vector.hpp"
#include "api/attachment.hpp"
#include "api/connector.hpp"
#include "api/counter.hpp"
#include "api/options.hpp"
#include "api/passive_endpoint.hpp"
#include "api/queue.hpp"

namespace xfer {

class Endpoint : public fid_ep, public Used {
 public:
  using Fid = fid_ep;

  // The queue and default flags for sending or for receiving.
  struct Direction {
    std::optional<Use<Queue>> queue;
    bool selective = false;
    uint64_t flags = 0;

    [[nodiscard]] bool reports(uint64_t operation_flags) const {
      return !selective || (operation_flags & FI_COMPLETION) != 0;
    }
  };

  Endpoint(Domain& parent, const fi_info& info);

  void take_request(PassiveEndpoint::Request& request);
  void bind(struct fid& other, uint64_t flags);
  void enable();
  void set_name(const Name& name);
  void set_default_flags(uint64_t flags);
  void set_min_multi_receive(size_t size);
  void permit_shared_memory(bool permitted);
  [[nodiscard]] bool uses_shared_memory() const { return settings_.use_shm; }
  [[nodiscard]] Name name() const;
  [[nodiscard]] size_t min_multi_receive() const { return min_multi_receive_; }
  [[nodiscard]] fi_xfer_counts counts() const;
  void before_close();

  // Runs `body` on the connector, with the lock, once the endpoint is enabled.
  template <typename Body>
  void with_connector(Body body) {
    require(connector.has_value(), FI_ENOSYS, "only an FI_EP_MSG endpoint has a connection");
    enable();
    const BiasedLock::Guard guard(progress.lock);
    body(*connector);
    progress.expect_events();
  }
  void shut_down();

  // What `flags` ask for. Without a level of their own they get that of the defaults.
  [[nodiscard]] Intent intent(uint64_t flags) const;

  [[nodiscard]] fi_addr_t index_of(fi_addr_t address) const { return address & address_mask_; }

  Use<Domain> domain;
  Progress& progress;
  const uint64_t caps;
  Direction transmit;
  Direction receive;
  Intent default_intent;
  bool reports_receives = true;                                                      // by default
  const fi_addr_t any_source = (caps & FI_DIRECTED_RECV) != 0 ? 0 : FI_ADDR_UNSPEC;  // to be or-ed with a source
  SizeOptions sizes = kLargestSizes;
  std::optional<Connector> connector;

 private:
  void bind_counter(CounterObject& counter, uint64_t flags);
  void install_ops();
  void start_engine();
  void connect_outlets();

  fi_addr_t address_mask_ = ~fi_addr_t{0};  // turns every address into the peer's, if there is only one
  bool enabled_ = false;
  Settings settings_;
  Identity identity_;
  size_t min_multi_receive_ = 64;
  std::optional<Use<AddressVector>> addresses_;
  std::optional<Use<EventQueue>> events_;
  std::list<std::pair<uint64_t, Use<CounterObject>>> counters_;  // with the flags that each was bound for
  std::unique_ptr<Attachment> attachment_;
  fi_ops_msg message_ops_{};
  fi_ops_tagged tagged_ops_{};
  fi_ops_rma rma_ops_{};
  fi_ops_atomic atomic_ops_{};

 public:
  std::optional<Engine> engine;  // once enabled, or once it has taken a connection request
};

inline Endpoint& endpoint_of(fid_ep* handle) { return static_cast<Endpoint&>(*handle); }

int open_endpoint(fid_domain* domain, fi_info* info, fid_ep** result, void* context);

}  // namespace xfer
