// Two queue pairs of this process, connected through rdma_cm on the first device that has an IPv4 address.
#pragma once

#include <infiniband/verbs.h>
#include <rdma/rdma_cma.h>

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "strict/rules.hpp"
#include "strict/strict_verbs.h"

#include "cmocka.hpp"

namespace strict::test {

extern const strict_verbs* layer;

// Asserts that this rule was broken once, and no other, and forgets it.
#define assert_fired(name)                           \
  do {                                               \
    assert_int_equal(layer->violations(name), 1);    \
    assert_int_equal(layer->violations(nullptr), 1); \
    layer->reset_violations();                       \
  } while (false)
#define assert_quiet() assert_int_equal(layer->violations(nullptr), 0)

// Every case starts on mlx5 with no fault, and fails if it leaves a violation unclaimed.
int before_case(void** unused);
int after_case(void** unused);
#define STRICT_CASE(function) cmocka_unit_test_setup_teardown(function, before_case, after_case)

std::span<const CMUnitTest> posting_cases();
std::span<const CMUnitTest> lifetime_cases();
std::span<const CMUnitTest> fault_cases();
std::span<const CMUnitTest> card_cases();
// The second process of the case that describes a card in the environment.
int run_on_described_card();
// The second process of one case, which dials this port (in network order).
int run_peer(uint16_t port);

bool find_device();
void wait_readable(int fd);
strict_verbs_stats stats();

constexpr uint32_t slots = 4;  // in every queue
constexpr uint64_t iova = 1ULL << 52;
constexpr unsigned signalled = IBV_SEND_SIGNALED;
constexpr unsigned all_access =
    IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC;

struct Options {
  int cq_size = 64;
  uint32_t max_inline = 48;
  uint32_t receives = slots;
  uint32_t sends = slots;
  bool shared = false;
  uint8_t read_depth = 4;
  uint8_t rnr_retries = 7;
};

// Zeroed memory whose address has the same low 31 bits as `iova`.
struct AlignedMemory {
  using Bytes = std::array<char, 8192>;

  AlignedMemory();
  AlignedMemory(const AlignedMemory&) = delete;
  AlignedMemory& operator=(const AlignedMemory&) = delete;
  ~AlignedMemory();

  void* reserved;
  Bytes* bytes;
};

struct End {
  End() = default;
  End(const End&) = delete;
  End& operator=(const End&) = delete;
  ~End();

  void build(const Options& options);
  [[nodiscard]] ibv_qp_init_attr queue_pair_attr(uint32_t max_inline) const;
  [[nodiscard]] ibv_sge sge(uint32_t length, size_t offset = 0) const { return {iova + offset, length, mr->lkey}; }

  int post(ibv_send_wr wr, std::vector<ibv_sge> list) const;
  int send(uint32_t length, unsigned flags, uint64_t wr_id = 0) const;
  int rdma(ibv_wr_opcode opcode, std::vector<ibv_sge> list, uint32_t rkey, unsigned flags = signalled,
           size_t offset = 0) const;
  // Into the second half of the memory.
  int receive(uint64_t wr_id = 0) const;
  ibv_wc completion(ibv_wc_status status = IBV_WC_SUCCESS) const;
  [[nodiscard]] bool idle() const;
  void break_queue_pair() const;
  [[nodiscard]] ibv_async_event take_event(ibv_event_type type) const;
  void skip_event(ibv_event_type type) const;

  rdma_cm_id* id = nullptr;
  ibv_pd* pd = nullptr;
  ibv_comp_channel* channel = nullptr;
  ibv_cq* cq = nullptr;
  ibv_srq* srq = nullptr;
  ibv_mr* mr = nullptr;
  AlignedMemory pages;
  AlignedMemory::Bytes& memory = *pages.bytes;
};

// The listener and the event channel, which outlive the two ends.
struct Exchange {
  Exchange();
  Exchange(const Exchange&) = delete;
  Exchange& operator=(const Exchange&) = delete;
  ~Exchange();

  [[nodiscard]] rdma_cm_event* take(rdma_cm_event_type type) const;
  void expect(rdma_cm_event_type type) const;

  rdma_event_channel* events = nullptr;
  rdma_cm_id* listener = nullptr;
};

// The steps of connecting, in order.
struct Rig : Exchange {
  explicit Rig(const Options& chosen = {});
  void listen();
  // Listens first, unless given the port of another listener.
  void resolve_address(rdma_cm_event_type outcome = RDMA_CM_EVENT_ADDR_RESOLVED, uint16_t port = 0);
  void resolve_route(rdma_cm_event_type outcome = RDMA_CM_EVENT_ROUTE_RESOLVED);
  void prepare();  // both resolutions, and the dialler's queues
  void dial();
  void answer();
  void accept();

  Options options;
  rdma_conn_param param{};
  End dialler;
  End acceptor;
};

struct Connected : Rig {
  explicit Connected(const Options& chosen = {});
};

}  // namespace strict::test
