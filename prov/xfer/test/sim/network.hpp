// A seeded simulated link: as unkind as link/link.hpp allows, and strict about the engine's side of that contract.
#pragma once

#include <deque>
#include <functional>
#include <map>
#include <random>
#include <string>
#include <vector>

#include "base/bytes.hpp"
#include "link/link.hpp"

namespace xfer::sim {

// What a failure report starts with, such as the seed.
inline std::string situation;

// Fails the running test.
[[noreturn]] void broken(const char* what, const char* file, int line);
#define SIM_CHECK(condition) ((condition) ? void() : ::xfer::sim::broken(#condition, __FILE__, __LINE__))

class Dice {
 public:
  explicit Dice(uint64_t seed) : random_(seed) {}

  uint64_t any() { return random_(); }
  uint64_t below(uint64_t limit) { return random_() % limit; }
  bool chance(unsigned percent) { return percent >= 100 || (percent != 0 && below(100) < percent); }
  template <typename T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[below(choices.size())];
  }

 private:
  std::mt19937_64 random_;
};

// Chances are in percent. The defaults give a prompt link that fails only when told to.
struct Weather {
  bool lossless = false;  // like shared memory, or else like verbs
  size_t credits = 16;    // frames that may be undelivered
  size_t transfer_slots = 2;
  size_t max_transfer = size_t{1} << 30;
  unsigned pace = 100;           // that the next thing that can happen does so now
  unsigned stray_receipts = 0;   // for frames that asked for none
  unsigned last_receipts = 0;    // for frames that arrived just before a failure
  unsigned silent_failures = 0;  // that an end learns of a failure only by sending or probing
  unsigned failed_dials = 0;
  unsigned refused_exposures = 0;
  unsigned refused_transfers = 0;
  unsigned rejected_transfers = 0;  // of those that read a message
  unsigned refused_pins = 0;
  size_t largest_pin = SIZE_MAX;
  unsigned cards = 1;  // of each endpoint. A connection takes any, and opens lanes to the others
};

class Network;

// Like a real card, it uses a region's key again as soon as it is free.
class SimCard final : public Card {
 public:
  static constexpr uint64_t kFirstKey = uint64_t{1} << 40;  // above those of messages

  static bool is_region(uint64_t key) { return (key & kFirstKey) != 0; }

  SimCard(Network& network, unsigned numbered) : Card(numbered), network_(network) {}

  std::optional<Exposure> expose_region(void* start, size_t length, unsigned access) override;
  std::optional<Exposure> expose_source(const void* start, size_t length) override;

  // The remote memory of the transfer, or null if it is rejected.
  [[nodiscard]] std::byte* translate(const Transfer& transfer) const;
  [[nodiscard]] size_t pins() const { return pinned_.size(); }

 private:
  struct Pinned final : Registration::Source {
    void release() override { card->pinned_.erase(uint64_t{key}); }

    SimCard* card = nullptr;
    uint64_t key = 0;
    uint64_t address = 0;
    std::span<std::byte> memory;
    unsigned access = 0;
  };

  Network& network_;
  std::map<uint64_t, Pinned> pinned_;
  uint64_t next_address_ = 4096;
};

class SimLink;
using Frame = std::vector<std::byte>;

// One end of a connection. It outlives on_closed, so that a later use is reported.
class End final : public Connection {
 public:
  End(Network& network, SimLink& link);

  // One step in the cable, unseen by the engine. These two return whether there was anything to do.
  bool move();
  // One event for the engine.
  bool deliver();

  // The path fails. Each end finds out in its own time.
  void cut();
  // The link is destroyed.
  void vanish();
  // As if the other end had sent it.
  void forge(Frame frame) { inbox_.push_back(std::move(frame)); }

  [[nodiscard]] bool is_gone() const { return gone_; }
  [[nodiscard]] bool is_whole() const { return !down_ && other_ != nullptr && !other_->down_; }
  [[nodiscard]] bool transfers_into(Bytes memory) const;
  [[nodiscard]] SimLink& link() const { return link_; }

  void close() override;
  std::byte* reserve(uint32_t size) override;
  bool commit(FrameHeader header, bool want_receipt) override;
  std::optional<Exposure> expose(const void* start, size_t length) override;
  Start start(Transfer& transfer) override;
  Start stripe(Transfer& transfer, const Stripe& stripe) override;
  bool prefers_frames() override;
  void probe() override;

 private:
  friend class SimLink;
  struct Running {
    Transfer* transfer;
    size_t moved = 0;
    std::optional<Transfer::Outcome> outcome{};
  };

  Start run(Transfer& transfer);
  void open_lane();
  bool connect();
  bool carry();
  bool advance(Running& running);
  void copy(const Transfer& transfer, size_t offset, size_t length);
  bool copy_pinned(const Transfer& transfer, size_t offset, size_t length);
  void stop(Ending ending, int code);
  bool report_receipts(size_t count);
  bool report_transfer();
  void report_closed();
  void check_usable() const;
  [[nodiscard]] bool has_credit() const;

  Network& network_;
  SimLink& link_;
  End* other_ = nullptr;
  std::optional<Name> dialled_;

  bool announced_ = false;
  bool down_ = false;  // nothing leaves or arrives
  bool deaf_ = false;  // to a failure, until it sends or probes
  bool gone_ = false;
  bool probing_ = false;
  bool wants_credit_ = false;
  bool wants_slot_ = false;
  std::optional<std::pair<Ending, int>> ending_;  // once it knows

  Frame reserved_;
  std::deque<Frame> unconfirmed_;
  size_t carried_ = 0;  // of those, the ones that the other end has
  size_t awaited_ = 0;  // of those, up to the last that wants a receipt
  std::deque<Frame> inbox_;
  std::deque<Running> running_;
};

class SimLink final : public Link, Polled {
 public:
  SimLink(Network& network, std::vector<Name> names, LinkEvents& events);
  ~SimLink() override;

  Channel* dial(const Destination& to, Error& why_not) override;
  bool poll() override;
  void tick(Time /*now*/) override {}
  [[nodiscard]] Duration tick_interval() const override { return kForever; }
  void arm() override {}

  std::vector<End*> ends;  // those that are gone are dropped by poll()

 private:
  friend class End;
  End& add_end();

  Network& network_;
  std::vector<Name> names_;
  LinkEvents& events_;
};

class Network {
 public:
  Network(const Weather& chosen, uint64_t seed);

  // Moves things along the cables, at the weather's pace.
  void move();
  // Fails every connection.
  void cut();

  // Whether a peer can still read some of it, or a transfer may still write there.
  [[nodiscard]] bool reaches(Bytes memory) const;
  [[nodiscard]] size_t pins() const;
  [[nodiscard]] size_t exposures() const { return exposed_.size(); }

  Weather weather;
  Dice dice;
  std::deque<SimCard> cards;        // all endpoints share them
  size_t longest_frame = SIZE_MAX;  // a longer one fails its connection
  bool partitioned = false;         // dials find no answer
  uint64_t activity = 0;            // steps and events so far
  uint64_t carried = 0;             // frames and parts of transfers
  uint64_t dials = 0;
  uint64_t lane_transfers = 0;
  uint64_t rejections = 0;  // by the card
  std::function<void()> on_carried;
  std::deque<End> ends;

 private:
  friend class End;
  friend class SimCard;
  friend class SimLink;

  struct Exposed final : Registration::Source {
    Exposed(Network& owner, uint64_t number, Bytes bytes) : network(owner), key(number), memory(bytes) {}
    void release() override { network.exposed_.erase(uint64_t{key}); }

    Network& network;
    uint64_t key;
    Bytes memory;
  };

  void count_carried();

  std::map<Name, SimLink*> listeners_;
  std::vector<End*> live_;
  std::map<uint64_t, Exposed> exposed_;
  uint64_t last_key_ = 0;
};

}  // namespace xfer::sim
