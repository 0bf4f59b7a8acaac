// Listeners and connected endpoints on a simulated network and clock, and a model of their events and messages.
#pragma once

#include "sim/messages.hpp"
#include "sim/stage.hpp"

namespace xfer::sim {

struct Call;

// One endpoint of a call.
struct Party {
  enum class State : uint8_t {
    kIntroduced,  // opened from a request, which it has not accepted yet
    kWaiting,     // for the event of fi_connect or fi_accept
    kConnected,
    kEnded,
  };

  struct Operation {
    Party* party;
    SendOptions options;  // of a send
    Memory memory;
    int outcome = kPending;
    std::optional<uint64_t> number{};  // of the message that a receive has got
    bool is_late = false;              // a receive that was posted after the end
  };

  Party(Call& part_of, int at, State first) : call(part_of), node(at), state(first) {}

  [[nodiscard]] bool is_usable() const { return endpoint != nullptr && !blocked; }
  // Null until the request has been taken.
  [[nodiscard]] Party* other() const;

  Call& call;
  int node;
  State state;
  bool was_connected = false;
  bool has_left = false;  // by fi_shutdown, fi_close or death
  bool was_killed = false;
  fid_ep* endpoint = nullptr;  // null once fi_close has been called
  Owned<fid_cntr> send_counter;
  std::optional<BlockingCall> blocked;
  std::deque<Operation> sends;  // the index is a message's number, and its CQ data
  std::deque<Operation> receives;
};

// One fi_connect, and what comes of it.
struct Call {
  enum class Answer : uint8_t { kUnheard, kHeard, kRejected, kTaken, kAccepted };

  uint64_t id = 0;  // all of its connection data derives from this
  int to = 0;
  Answer answer = Answer::kUnheard;
  fi_info* request = nullptr;  // while it can be answered
  std::optional<Party> caller;
  std::optional<Party> taker;
};

struct Host : Process {
  Host(Network& network, int node);

  Owned<fid_eq> events;
  fid_pep* listener = nullptr;  // null once fi_close has been called
  std::optional<BlockingCall> closing_listener;
};

class ConnectedWorld final : public Stage {
 public:
  static constexpr size_t kLongest = 100000;

  ConnectedWorld(int count, const Weather& weather, Settings chosen = {}, uint64_t seed = 1);
  ~ConnectedWorld();

  void listen(int node);
  void close_listener(int node);
  // Ends its listener and all its endpoints.
  void kill(int node);

  Call& connect(int from, int to, bool by_alias = false);
  void reject(Call& call);
  Party& take(Call& call);
  void accept(Party& party);
  void shut_down(Party& party);
  void close(Party& party);

  // Returns what libfabric does. The message carries CQ data whatever the options say.
  ssize_t send(Party& party, SendOptions options);
  void receive(Party& party, size_t length = kLongest);

  // Accepts and receives what is left, and holds all that has happened against the model.
  void finish();

  std::deque<Host> hosts;
  std::deque<Call> calls;
  std::vector<Party*> parties;
  // Otherwise a call that a listener can hear gets its answer, and nothing fails.
  bool parties_may_leave = false;

 private:
  void work() override;
  void open(Party& party, fi_info& info);
  void check_return(Party& party);
  void collect(int node);
  bool read_event(int node);
  void on_request(int node, fi_info* request, Bytes data);
  void on_connected(Party& party, Bytes data);
  void on_failed(Party& party, const fi_eq_err_entry& error);
  void on_ended(const Ended& ended);
  void check_idle(Party& party);
  void audit(const Party& sender, const Party& receiver) const;
};

}  // namespace xfer::sim
