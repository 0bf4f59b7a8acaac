// Engines on a simulated network and clock, and a model of what their applications are owed.
#pragma once

#include <memory>

#include "base/reactor.hpp"
#include "engine/counts.hpp"
#include "engine/engine.hpp"
#include "engine/transmit.hpp"
#include "sim/network.hpp"

namespace xfer::sim {

inline constexpr int kAnyone = -1;
inline constexpr int kPending = -1;  // as an outcome; 0 is success, and the rest are FI_E* codes
inline constexpr int kUnreported = -2;

using Pieces = std::vector<std::vector<std::byte>>;

// Each piece is an allocation of its own, so that a sanitizer sees an overrun.
Pieces make_pieces(Dice& dice, size_t length, size_t count);
std::vector<iovec> describe(Pieces& pieces);

template <typename... Fields>
Frame frame_of(uint8_t type, uint8_t flags, size_t payload, const Fields&... fields) {
  const size_t size = (sizeof(FrameHeader) + ... + sizeof fields) + payload;
  Frame frame(size);
  [[maybe_unused]] std::byte* next = store(frame.data(), frame_header(static_cast<wire::Type>(type), size, flags));
  ((next = store(next, fields)), ...);
  return frame;
}

struct SendOptions {
  size_t length = 8;
  uint64_t tag = 0;
  Level level = Level::kTransmit;
  bool inject = false;
  bool report = true;  // false only for an inject
  bool tagged = true;
  bool has_data = true;
  bool by_alias = false;
  size_t pieces = 1;
};

struct ReceiveOptions {
  size_t length = 8;
  uint64_t tag = 0;
  uint64_t ignore = 0;
  int source = kAnyone;
  bool tagged = true;
  bool multi = false;
  bool by_alias = false;
  size_t pieces = 1;
};

struct Sent : SendOptions {
  uint64_t id = 0;  // also its CQ data
  int from = 0;
  int to = 0;
  unsigned from_life = 0;
  unsigned to_life = 0;
  int outcome = kPending;
  Pieces memory{};
};

// A message as a completion described it.
struct Arrival {
  int source;
  fi_cq_tagged_entry entry;
  size_t lost_bytes;
  size_t offset;  // in a multi-receive buffer
  std::vector<std::byte> bytes;
};

struct Posted : ReceiveOptions {
  int at = 0;
  unsigned life = 0;
  bool peeking = false;  // its next completion carries no payload
  bool claimed = false;
  int outcome = kPending;
  Pieces memory{};
  std::vector<Arrival> arrivals{};
};

// A name, and the endpoint that has it now, if any.
struct Node {
  CompletionQueue send_queue;
  CompletionQueue receive_queue;
  Counter send_counter;
  RegionTable regions;
  std::unique_ptr<Engine> engine;
  SimLink* link = nullptr;
  std::vector<uint8_t> auth_key;
  unsigned life = 0;
  std::vector<unsigned> killed_lives;
  uint64_t accepted_sends = 0;
  bool stopped = false;  // its process does not run
};

// A further model, which follows the endpoints of a world.
class Observer {
 public:
  virtual void on_start(int node) = 0;
  virtual void on_collect(int node) = 0;
  virtual void on_gone(int node) = 0;

 protected:
  ~Observer() = default;
};

class World {
 public:
  World(int count, const Weather& weather, Settings chosen = {}, uint64_t seed = 1);

  static Name name_of(int node, bool alias = false);
  Engine& engine(int node) { return *nodes[node].engine; }
  fi_xfer_counts counts(int node) { return total_counts(engine(node)); }
  Core& core(int node) { return engine(node); }
  Peer& peer(int node, int other) { return core(node).peers.named(name_of(other)); }
  [[nodiscard]] bool is_usable(int node) const { return nodes[node].engine && !nodes[node].engine->closing; }

  void start(int node);
  void kill(int node);
  // The endpoint goes once its farewell is done.
  void close(int node);

  Sent& send(int from, int to, const SendOptions& options = {});
  Posted& receive(int at, const ReceiveOptions& options = {});
  // A peek that claims or discards.
  Posted& take(int at, const ReceiveOptions& options, bool discard);
  void receive_claimed(Posted& posted);
  bool cancel(Posted& posted);

  // Lets the network and each running engine work once, and then advances the clock.
  void step(Duration passing = std::chrono::microseconds(100));
  // Until nothing more happens, with the clock standing still.
  void run();
  // Until nothing more happens, however long one waits.
  void settle();
  // Reads the node's completions, and checks what must hold between any two calls.
  void collect(int node);

  // The application has the memory back.
  void release(Pieces& memory) const;

  // Receives what is left, cancels the rest, and holds all that has happened against the model.
  void finish();

  Reactor reactor;  // only the self link asks for one
  Network network;
  Settings settings;
  AddressTable addresses;  // node N is at address N, and the aliases follow
  std::deque<Node> nodes;
  Time clock{std::chrono::hours(1)};
  // Otherwise no operation may fail, and no message may be lost. With it, every message must carry CQ data.
  bool sessions_may_end = false;
  Observer* observer = nullptr;

 private:
  fi_addr_t address(int node, bool alias) const { return node + (alias ? nodes.size() : 0); }
  Posted& record(int at, const ReceiveOptions& options);
  Receive& prepare(Posted& posted);
  void forget_operations(int node);
  void on_send_ended(const fi_cq_tagged_entry& entry, int code);
  void on_receive_ended(const fi_cq_tagged_entry& entry, fi_addr_t source, size_t lost_bytes, int code);
  void check_idle(int node);
  void audit() const;
  [[nodiscard]] bool is_owed(const Sent& sent) const;

  std::deque<Sent> sends_;
  std::deque<Posted> receives_;
  size_t longest_ = 0;
  bool handed_over_ = false;  // so a budget may be exceeded
};

}  // namespace xfer::sim
