// What the layer knows of one process. One lock guards it all, and is never held across a call that can wait.
#pragma once

#include <infiniband/verbs.h>
#include <rdma/rdma_cma.h>

#include <array>
#include <chrono>
#include <deque>
#include <functional>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "strict/models.hpp"
#include "strict/rules.hpp"
#include "strict/strict_verbs.h"

namespace strict {

// The device sees a token in place of each wr_id. Tokens rise, and tell a send from a receive even in an error.
constexpr uint64_t token_kind = 0xffffULL << 48;
constexpr uint64_t send_token = 0x5ea1ULL << 48;
constexpr uint64_t receive_token = 0x5ea2ULL << 48;

// Changes in a forked child.
uint32_t generation();

struct Device {
  ibv_context_ops real{};
  decltype(verbs_context::query_device_ex) query = nullptr;
  decltype(verbs_context::query_port) query_port = nullptr;
  uint64_t max_message = UINT64_MAX;
};

struct Speed {
  unsigned gigabits;
  uint8_t width;
  uint8_t lane;
};

struct Region {
  char* address = nullptr;
  uint64_t iova = 0;
  size_t length = 0;
  unsigned access = 0;
  size_t pinned = 0;
  uint32_t born = generation();
  std::shared_ptr<void> gpu_pages{};  // a writable mapping, in which `address` lies, if it is GPU memory
};

// Registered memory that an unretired request refers to.
struct Piece {
  std::shared_ptr<Region> region;
  char* address;
  size_t length;
};
using Pieces = std::vector<Piece>;

struct Send {
  uint64_t token = 0;
  uint64_t wr_id = 0;
  bool signalled = false;
  bool read = false;
  bool held = false;  // posted behind an injected fault, and not yet given to the device
  uint64_t length = 0;
  uint64_t remote_address = 0;
  uint32_t rkey = 0;
  Pieces pieces;
  std::optional<size_t> digest;
};

// The layer's copy of a write that was held back.
struct LateWrite {
  LateWrite() = default;
  LateWrite(const LateWrite&) = delete;
  LateWrite& operator=(const LateWrite&) = delete;
  ~LateWrite();

  std::vector<char> bytes;
  ibv_mr* mr = nullptr;
  uint64_t remote_address = 0;
  uint32_t rkey = 0;
  uint64_t before = 0;  // once it is posted, the token of the request behind it
  uint32_t born = generation();
};

struct Receive {
  uint64_t wr_id;
  Pieces pieces;
};

struct QueuePair;

struct ReceiveQueue {
  ibv_pd* pd = nullptr;
  uint32_t slots = 0;
  uint32_t max_sge = 0;
  std::unordered_map<uint64_t, Receive> posted;
  uint32_t born = generation();
};

struct CompletionQueue;

struct SharedQueue : ReceiveQueue {
  std::map<CompletionQueue*, int> feeds;  // with the number of queue pairs through which it does
  std::optional<uint32_t> undrained;      // a queue pair that was destroyed too early
};

struct CompletionQueue {
  size_t size = 0;
  size_t outstanding = 0;  // not counting shared receives
  bool overrun = false;
  std::unordered_map<uint32_t, QueuePair*> queue_pairs;
  std::unordered_set<uint32_t> departed;  // since it was last empty
  std::unordered_set<SharedQueue*> shared;
  uint64_t times_emptied = 0;
  bool polled_since_armed = true;
  uint32_t born = generation();
};

struct Connection {
  strict_verbs_connection settings{-1, -1, -1, -1, -1, -1, -1};
  bool accepting = false;
  bool routed = false;
  bool established = false;
  bool owes_notify = false;
  int peer_read_depth = 0;
  int read_depth = 0;            // as asked of rdma_cm
  ibv_qp* qp = nullptr;          // it may have been destroyed
  std::array<bool, 2> doomed{};  // by strict_verbs_resolution
  uint32_t born = generation();
};

struct QueuePair {
  ibv_qp* qp = nullptr;
  const Model* model = nullptr;
  ibv_qp_cap cap{};
  bool signal_all = false;
  CompletionQueue* send_cq = nullptr;
  CompletionQueue* recv_cq = nullptr;
  SharedQueue* shared = nullptr;
  ReceiveQueue own;
  std::shared_ptr<Connection> connection;
  Connection unclaimed;  // what is set before a connect or an accept names it by its number

  bool receiving = false;  // has been ready to receive
  bool sending = false;    // has been ready to send
  bool failed = false;
  int read_depth = 0;
  std::deque<Send> sends;
  size_t reads = 0;  // of the sends
  std::list<LateWrite> late_writes;
  uint64_t received = 0;
  uint64_t struck = 0;  // the token of the request that is to complete in error

  // The moment at which the program took LAST_WQE_REACHED.
  struct LastWqe {
    uint64_t times_emptied;
    uint64_t serial;
  };
  std::optional<LastWqe> last_wqe;
  bool marker_seen = false;  // a send posted after that moment has been polled

  ReceiveQueue& receives() { return shared != nullptr ? *shared : own; }
};

enum class Source : uint8_t { channel, device, injection, connection };

// An event that the program has taken and not acknowledged.
struct TakenEvent {
  const void* object = nullptr;
  Source source = Source::device;
  ibv_event_type type{};  // from a device or injected
  const rdma_cm_event* cm_event = nullptr;
  std::thread::id taker = std::this_thread::get_id();
};

// Hidden objects whose real event stands for an injected one.
struct Carrier {
  ibv_context* context = nullptr;
  ibv_pd* pd = nullptr;
  ibv_cq* cq = nullptr;
  ibv_qp* qp = nullptr;
  ibv_async_event event{};
  bool spent = false;
  uint32_t born = generation();
};

struct FailingCall {
  std::string name;
  int error = 0;
  uint64_t remaining = 0;
};

struct Faults {
  std::optional<uint64_t> fail_after;
  std::optional<uint64_t> lose_ack_after;
  std::array<uint64_t, 2> resolutions{};
  uint64_t registrations = 0;
  size_t registrations_above = 0;
  bool hold_back_write = false;
  size_t slow_above = SIZE_MAX;
  std::chrono::milliseconds slow_by{0};
  std::map<std::string, FailingCall> calls;  // by device
};

struct State {
  const Model* model = models.data();
  uint32_t inline_clamp = UINT32_MAX;
  int most_completions = INT32_MAX;
  bool copies_on_fork = true;
  bool requires_relaxed_ordering = false;
  strict_verbs_gpu gpu_access = STRICT_VERBS_NO_GPU;
  std::map<std::string, Speed> speeds;  // by device
  Faults faults;
  strict_verbs_stats stats{};
  uint64_t serial = 0;
  size_t pinned = 0;

  std::unordered_map<ibv_context*, Device> devices;
  std::map<std::pair<ibv_pd*, uint32_t>, std::shared_ptr<Region>> regions;
  std::unordered_map<ibv_cq*, CompletionQueue> completion_queues;
  std::unordered_map<ibv_srq*, SharedQueue> shared_queues;
  std::unordered_map<ibv_qp*, QueuePair> queue_pairs;
  std::unordered_map<rdma_cm_id*, std::shared_ptr<Connection>> connections;
  std::array<std::shared_ptr<Connection>, 2> newest;  // by strict_verbs_side
  std::list<TakenEvent> taken;
  std::list<Carrier> carriers;

  std::map<std::string, uint64_t> violations;
  std::string last_violation;
  bool muted = false;
};

// Holds the lock. Whatever takes a State& or one of its parts needs it held.
class Locked {
 public:
  Locked();
  State* operator->() const { return state_; }
  State& operator*() const { return *state_; }
  void unlock() { lock_.unlock(); }
  void lock() { lock_.lock(); }

 private:
  std::unique_lock<std::mutex> lock_;
  State* state_;
};

template <typename Map>
typename Map::mapped_type* find(Map& map, const typename Map::key_type& key) {
  auto found = map.find(key);
  return found == map.end() ? nullptr : &found->second;
}

inline bool is_iwarp(const ibv_context* context) { return context->device->transport_type == IBV_TRANSPORT_IWARP; }

// Counts a fault down; true if it strikes.
inline bool strikes(State& state, uint64_t& remaining) {
  if (remaining == 0) return false;
  if (remaining != STRICT_VERBS_FOREVER) --remaining;
  ++state.stats.injected;
  return true;
}

[[gnu::format(printf, 3, 4)]] void violate(State& state, const char* rule, const char* format, ...);

// Reports an object that was made before a fork.
bool inherited(State& state, uint32_t born, const char* call);

}  // namespace strict
