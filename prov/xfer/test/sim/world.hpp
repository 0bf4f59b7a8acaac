// RDM endpoints on a simulated network and clock, and a model of what their applications are owed.
#pragma once

#include "sim/messages.hpp"
#include "sim/stage.hpp"

namespace xfer::sim {

struct Sent : SendOptions {
  uint64_t id = 0;  // also its CQ data
  int from = 0;
  int to = 0;
  unsigned from_life = 0;
  unsigned to_life = 0;
  int outcome = kPending;
  Memory memory{};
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
  Memory memory{};
  std::vector<Arrival> arrivals{};
  struct Context {
    fi_context claim;  // the provider's
    Posted* posted;
  } context{};
};

// A name, and the endpoint that has it now, if any. The domain outlives its endpoints.
struct Node : Process {
  Node(Network& network, int node, bool counts_remote);

  // Inserts the name when it is first needed, since a crowd cannot afford every pair.
  fi_addr_t address_of(int node, bool alias = false);
  // The address must be that of a node's own name.
  [[nodiscard]] int node_at(fi_addr_t address) const;

  Owned<fid_av> addresses;
  Owned<fid_cntr> send_counter;    // of this life
  Owned<fid_cntr> access_counter;  // reads, writes and atomics of this life
  Owned<fid_cntr> remote_counter;  // those of its peers, in all lives; it may be null
  fid_ep* endpoint = nullptr;      // null once fi_close has been called
  std::optional<BlockingCall> closing;
  std::vector<uint8_t> auth_key;
  unsigned life = 0;
  std::vector<unsigned> killed_lives;
  uint64_t accepted_sends = 0;

 private:
  std::map<Name, fi_addr_t> inserted_;
};

// A further model, for reads, writes and atomics.
class Observer {
 public:
  virtual void on_entry(int node, const Ended& ended) = 0;
  virtual void on_collect(int node) = 0;
  virtual void on_gone(int node) = 0;

 protected:
  ~Observer() = default;
};

class World : public Stage {
 public:
  // With `counts_remote`, each endpoint counts the reads, writes and atomics of its peers.
  World(int count, const Weather& weather, Settings chosen = {}, uint64_t seed = 1, bool counts_remote = false);
  virtual ~World() { halt(); }

  fi_xfer_counts counts(int node) { return counts_of(nodes[node].endpoint); }
  [[nodiscard]] bool is_usable(int node) const { return nodes[node].endpoint != nullptr; }
  [[nodiscard]] bool is_gone(int node) const { return !is_usable(node) && !nodes[node].closing; }
  // These two need an open session.
  [[nodiscard]] End& end(int node, int other) const;
  [[nodiscard]] const Account& account(int node, int other) const { return end(node, other).tap().account(); }

  void start(int node);
  void kill(int node);
  // The endpoint goes once fi_close has returned.
  void close(int node);

  // Null for -FI_EAGAIN.
  Sent* try_send(int from, int to, const SendOptions& options);
  Sent& send(int from, int to, const SendOptions& options = {});
  Posted& receive(int at, const ReceiveOptions& options = {});
  // A peek that claims or discards.
  Posted& take(int at, const ReceiveOptions& options, bool discard);
  void receive_claimed(Posted& posted);
  void cancel(Posted& posted);

  // Gives the end's endpoint one event. Returns whether there was any.
  bool deliver(End& end);
  // The node looks at its timers, and hears nothing.
  void tick(int node);

  // Receives what is left, cancels the rest, and holds all that has happened against the model.
  void finish();

  std::deque<Node> nodes;
  // Otherwise no operation may fail, and no message may be lost. With it, every message must carry CQ data.
  bool sessions_may_end = false;
  unsigned registered_buffers = 0;  // the chance that an operation passes descriptors

 protected:
  Memory make_memory(int node, size_t length, size_t pieces, uint64_t access, size_t unit = 1);
  // Reads the node's completions, and checks what must hold between any two calls. Due after any call that polls.
  void collect(int node);
  // Ends every endpoint, which must come before the memory of its operations goes.
  void halt();

  Observer* observer = nullptr;

 private:
  void work() override;
  void begin_closing(int node);
  void end_at_once(int node);
  Posted& record(int at, const ReceiveOptions& options);
  void post(Posted& posted, uint64_t flags);
  void forget_operations(int node);
  void on_send_ended(const Ended& ended);
  void on_receive_ended(const Ended& ended);
  bool receive_unexpected(int node);
  void check_idle(int node);
  void audit() const;
  [[nodiscard]] bool is_owed(const Sent& sent) const;

  std::deque<Sent> sends_;
  std::deque<Posted> receives_;
  size_t longest_ = 0;
  bool handed_over_ = false;  // so a budget may be exceeded
};

}  // namespace xfer::sim
