// A seeded simulated link: as unkind as link/link.hpp allows, and strict about the provider's side of that contract.
#pragma once

#include <deque>
#include <functional>
#include <vector>

#include "base/bytes.hpp"
#include "link/addresses.hpp"
#include "link/link.hpp"
#include "sim/dice.hpp"
#include "sim/nic.hpp"
#include "sim/wiretap.hpp"

namespace xfer::sim {

// The name of a node's RDM endpoint or listener. The alias is a second address on its first rail.
Name name_of(int node, bool alias = false);
int node_of(const Name& name);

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
  unsigned nics = 1;  // of each node, each on a subnet of its own
};

class SimLink;

// One end of a connection or of a lane. It outlives on_closed, so that a later use is reported.
class End final : public Connection {
 public:
  End(Network& network, SimLink& link, ChannelEvents& owner, const Path& taken);

  // One step in the cable, unseen by the provider. Returns whether there was anything to do.
  bool move();

  // The path fails. Each end finds out in its own time.
  void cut();
  // As if the other end had sent it.
  void forge(Frame frame) { inbox_.push_back(std::move(frame)); }

  [[nodiscard]] bool is_gone() const { return gone_; }
  [[nodiscard]] bool is_lane() const { return primary_ != nullptr; }
  [[nodiscard]] bool is_whole() const { return !down_ && other_ != nullptr && !other_->down_; }
  [[nodiscard]] bool transfers_into(Bytes memory) const;
  [[nodiscard]] int node() const { return node_; }
  [[nodiscard]] const Wiretap& tap() const { return tap_; }
  // As far as its endpoint knows, it carries a session.
  [[nodiscard]] bool is_open() const { return tap_.has_session() && !ending_ && !gone_; }
  // It has dialled, and has had no answer.
  [[nodiscard]] bool is_calling() const { return dialled_ && !is_lane() && !tap_.theirs && !ending_ && !gone_; }
  // It has been greeted, and its endpoint holds back the answer.
  [[nodiscard]] bool is_kept_waiting() const { return tap_.theirs && !tap_.ours && !ending_ && !gone_; }

  void close() override;
  std::byte* reserve(uint32_t size) override;
  bool commit(std::byte* frame, HeaderWord header, bool want_receipt) override;
  std::optional<RemoteMr> expose(Piece piece) override;
  Start start(Transfer& transfer) override;
  void release() override { unrung_ = false; }
  bool delays_ack() override;
  bool prefers_frames(Way way) override;
  void probe() override;

 private:
  friend class Network;
  friend class SimLink;
  struct Running {
    Transfer* transfer;
    uint64_t frames_before;
    size_t moved = 0;
    std::optional<Transfer::Outcome> outcome{};
  };

  // One event for the provider. Returns whether there was any.
  bool deliver();
  // Its process is dead.
  void sever();
  // The link is destroyed.
  void vanish();
  bool announce();
  void offer_lane();
  bool connect();
  bool carry();
  bool advance(Running& running);
  bool copy(const Transfer& transfer, size_t offset, size_t length);
  void stop(Ending ending, int code);
  bool report_receipts(size_t count);
  bool report_transfer();
  void report_closed();
  void check_usable() const;
  [[nodiscard]] bool has_credit() const;

  Network& network_;
  SimLink& link_;
  int node_;
  Wiretap tap_;
  End* other_ = nullptr;
  End* primary_ = nullptr;  // of a lane, on this side
  std::optional<Name> dialled_;

  bool lane_taken_ = false;  // on_lane has returned
  bool announced_ = false;
  bool down_ = false;  // nothing leaves or arrives
  bool deaf_ = false;  // to a failure, until it sends or probes
  bool gone_ = false;
  bool probing_ = false;
  bool unrung_ = false;  // it was held, and nothing leaves until it is released or polled
  bool wants_credit_ = false;
  bool wants_slot_ = false;
  std::optional<std::pair<Ending, int>> ending_;  // once it knows

  Frame reserved_;
  std::deque<Frame> unconfirmed_;
  uint64_t committed_ = 0;
  size_t carried_ = 0;  // of those, the ones that the other end has
  size_t awaited_ = 0;  // of those, up to the last that wants a receipt
  std::deque<Frame> inbox_;
  std::deque<Running> running_;
};

class SimLink final : public Link, Polled {
 public:
  SimLink(Network& network, const Name& name, LinkContext& context);
  ~SimLink() override;

  Channel* dial(const Dial& dial, ChannelEvents& owner, Error& why_not) override;
  [[nodiscard]] bool has_rails() const override;
  [[nodiscard]] size_t connection_limit() const override;
  [[nodiscard]] size_t connections() const override { return connections_; }
  bool poll() override;

 private:
  friend class End;
  friend class Network;
  End& add_end(ChannelEvents& owner, const Path& path, End* primary = nullptr);
  [[nodiscard]] SimNic& nic_at(const Name& address) const;

  Network& network_;
  Name name_;
  LinkContext& context_;
  size_t first_nic_;        // the one on its first rail, so that the two ends of a rail may differ in number
  std::vector<End*> ends_;  // those that are gone are dropped by poll()
  size_t connections_ = 0;
  bool has_turn_ = false;
  bool severed_ = false;
};

class Network {
 public:
  // While this lives, the next poll of each of the node's links delivers. No other poll does.
  class Turn {
   public:
    Turn(Network& network, int node) : network_(network), node_(node) { set(true); }
    Turn(const Turn&) = delete;
    Turn& operator=(const Turn&) = delete;
    ~Turn() { set(false); }

   private:
    void set(bool has_turn);

    Network& network_;
    int node_;
  };

  Network(int nodes, const Weather& chosen, uint64_t seed);

  // The one made last, which new endpoints join.
  static Network& current();
  uint16_t free_port() { return next_port_++; }
  // Both are empty if the weather is lossless.
  std::vector<Nic*> usable_nics();
  [[nodiscard]] std::vector<LocalAddress> rails_of(int node) const;

  // Moves things along the cables, at the weather's pace.
  void move();
  // Fails every connection.
  void cut();
  // Nothing more leaves the node's present links. At their next poll they lose every channel for good.
  void sever(int node);
  // The node's end of a new connection from a stranger, who sends only what is forged.
  End& intrude(int node);

  // Those that are not gone.
  [[nodiscard]] std::vector<End*> ends_of(int node) const;
  // The node's open end towards the other, or null.
  [[nodiscard]] End* open_end(int node, int other) const;
  // The eager payload that the node has allowed its peers, in sessions that are open.
  [[nodiscard]] uint64_t granted_by(int node) const;

  // Whether a peer can still read some of it, or a transfer may still write there.
  [[nodiscard]] bool reaches(Bytes memory) const;
  // For regions and descs.
  [[nodiscard]] size_t pins() const { return count(SimNic::Use::kRegion) + count(SimNic::Use::kDesc); }
  // For single transfers.
  [[nodiscard]] size_t exposures() const { return count(SimNic::Use::kTransfer); }

  Weather weather;
  Dice dice;
  std::deque<SimNic> nics;          // all endpoints share them
  size_t pins_due = 0;              // from the fi_mr_reg that is under way
  size_t longest_frame = SIZE_MAX;  // a longer one fails its connection
  bool partitioned = false;         // dials find no answer
  uint64_t activity = 0;            // steps and events so far
  uint64_t carried = 0;             // frames and parts of transfers
  uint64_t entries = 0;             // read from completion queues
  uint64_t dials = 0;               // but for those of lanes
  uint64_t lane_transfers = 0;
  uint64_t rejections = 0;  // by a NIC
  std::function<void()> on_carried;
  End* favoured = nullptr;  // if set, a turn delivers one event of this end, and no other
  Accounts accounts;
  std::deque<End> ends;

 private:
  friend class End;
  friend class SimLink;

  void count_carried();
  [[nodiscard]] size_t count(SimNic::Use use) const;
  [[nodiscard]] SimLink* listener_at(const Name& name) const;

  std::vector<std::vector<SimLink*>> links_;  // by node
  uint16_t next_port_ = 2000;
  std::vector<End*> live_;
};

}  // namespace xfer::sim
