// An application on one node of the network, and the objects of libfabric that every test needs.
#pragma once

#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_ext_xfer.h>

#include <memory>
#include <optional>
#include <string>

#include "sim/blocking_call.hpp"
#include "sim/network.hpp"

namespace xfer::sim {

struct Closer {
  template <typename Object>
  void operator()(Object* object) const {
    SIM_CHECK(fi_close(&object->fid) == 0);
  }
};
template <typename Object>
using Owned = std::unique_ptr<Object, Closer>;

// An entry of a completion queue, good or bad.
struct Ended {
  fi_cq_tagged_entry entry{};
  fi_addr_t source = FI_ADDR_NOTAVAIL;
  size_t lost_bytes = 0;
  int code = 0;
};

// The links of a process deliver only within hear(). So reading a queue, which polls, changes nothing on the wire.
class Process {
 public:
  Process(Network& network, int node, fi_ep_type type);
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;

  Owned<fid_cntr> open_counter() const;
  // It is bound to the queue, where a send leaves an entry only with FI_COMPLETION, which is the default.
  fid_ep* open_endpoint(fi_info& wanted, void* context = nullptr) const;

  // Makes the calls in `body`, in which each link delivers at its first poll.
  template <typename Body>
  auto hear(Body body) {
    const Network::Turn turn(network_, node_);
    return body();
  }
  // Polls, and has the provider look at its timers.
  void poll();
  std::optional<Ended> read_queue();

  // Within `body` the process is dead to its peers, and time passes for it alone. So it can close what it has open.
  void die(const std::function<void()>& body);
  // For such a body: waits until the call has returned.
  static void wait_for(BlockingCall& call);

  fi_info info{};
  Owned<fid_fabric> fabric;
  Owned<fid_domain> domain;
  bool stopped = false;  // it is given no turn

 private:
  Network& network_;
  int node_;
  SocketAddress address_;
  fi_tx_attr transmit_attributes_{};
  fi_ep_attr endpoint_attributes_{};
  fi_domain_attr domain_attributes_{};
  Owned<fid_cq> queue_;
  Owned<fid_cntr> idle_counter_;  // for fi_trywait, which on the queue would keep completions off their fast path
};

fi_xfer_counts counts_of(fid_ep* endpoint);
std::string pending_at(fid_ep* endpoint);
// Successes and errors. It polls.
uint64_t total_of(const Owned<fid_cntr>& counter);

}  // namespace xfer::sim
