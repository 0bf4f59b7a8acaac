// A reliable connection: one that the engine uses, or a lane of such a one. connection_setup.cpp makes it,
// connection_traffic.cpp uses it, and connection_ending.cpp ends it.
#pragma once

#include <vector>

#include "link/verbs/async_events.hpp"
#include "link/verbs/bundle.hpp"
#include "link/verbs/send_queue.hpp"

namespace xfer::verbs {

// What a connection needs from its link.
class Host {
 public:
  Host(LinkEvents& listener, fi_xfer_counts& counted, const PathOptions& path, const LinkConfig& config)
      : events(listener), counts(counted), options(path), name(config.name), paths(config.name, config.usable) {}

  // Throws if the settings leave out the id's device.
  virtual Rail& rail_for(const rdma_cm_id& id) = 0;
  virtual fi_xfer_rail_counts& counts_of(const std::string& device, uint8_t port) = 0;
  // Starts to resolve the address, on a new id.
  virtual CmId resolve(const Path& path, uint16_t port, int milliseconds) = 0;
  virtual void report_unresolved(const Path& path, uint16_t port, const Error& cause) = 0;
  virtual VerbsConnection& dial_lane(VerbsConnection& leader, const Path& path) = 0;
  virtual VerbsConnection& knock(const VerbsConnection& dialler) = 0;
  // Null if there is none.
  virtual VerbsConnection* find(uint64_t token) = 0;

  LinkEvents& events;
  fi_xfer_counts& counts;
  const PathOptions options;
  const Name name;
  Paths paths;
  List<VerbsConnection> draining;

 protected:
  ~Host() = default;
};

struct Dial {
  Path path;
  uint16_t port;
  uint32_t expects = 0;  // as in PrivateData
  bool is_sure = true;   // that the address is the peer's, so that the answer there is the peer's too
  bool is_last_resort = true;
  bool is_first_contact = false;
  VerbsConnection* leader = nullptr;
  // A knock dials port 0, where nothing can listen. A live kernel rejects it at once, even if the process that has
  // the real dial is stopped. This is the token of that dial.
  std::optional<uint64_t> knocks_for{};
};

class VerbsConnection final : public Connection, public ListNode<>, public ListNode<HasChores> {
 public:
  // Dials. A failure comes by on_closed.
  VerbsConnection(Host& host, uint64_t token, const Dial& dial);
  // Accepts, or else rejects and closes unheard.
  VerbsConnection(Host& host, uint64_t token, const CmEvent& request);
  ~VerbsConnection();

  void on_cm_event(const CmEvent& event);
  void on_async_events();
  [[gnu::always_inline]] void on_receive(const ibv_wc& completion, Packet& packet) {
    const auto header = load<HeaderWord>(packet.bytes);
    if (completion.status != IBV_WC_SUCCESS || !is_plain_ || header.size() != completion.byte_len ||
        header.size() <= sizeof header) [[unlikely]]
      return on_any_receive(completion, packet);
    credits_ += static_cast<uint32_t>(header.bits);
    host_.events.on_frame(*this, std::bit_cast<FrameHeader>(header), packet.bytes);
    if (++owed_ > window_ / 2 || blocked_) [[unlikely]]
      do_chores();
  }
  void on_send_completion(const ibv_wc& completion);
  void do_chores();

  // For one that is draining. Once it returns true the engine has heard the last of it, and the caller destroys it.
  bool finish_draining(Time now);

  void close() override;
  [[nodiscard]] uint64_t token() const { return token_; }

  // For a Bundle.
  [[nodiscard]] bool is_lane() const { return is_lane_; }
  [[nodiscard]] bool is_dialling() const { return state_ == State::kResolving || state_ == State::kConnecting; }
  [[nodiscard]] bool is_open() const { return state_ == State::kOpen; }
  [[nodiscard]] bool is_closing() const { return state_ == State::kDraining; }
  [[nodiscard]] const Path& path() const { return dial_.path; }
  [[nodiscard]] int numa_node() const { return rail_->device.numa_node; }
  [[nodiscard]] size_t most_rails() const;
  void leave_bundle() { dial_.leader = nullptr; }
  // A miss in the registration cache pins `whole`.
  Start start_part(Transfer& transfer, std::span<std::byte> whole);

 private:
  // So many frames between two polls are no burst, and each leaves at once.
  static constexpr uint32_t kLongestUnpacked = 3;

  enum class State : uint8_t { kResolving, kConnecting, kAccepting, kOpen, kDraining };

  std::byte* reserve(uint32_t size) override;
  bool commit(FrameHeader header, bool want_receipt) override;
  Sent send_short(HeaderWord header, uint64_t first, uint64_t second, const void* payload, size_t length) override;
  std::optional<Exposure> expose(const void* start, size_t length) override;
  Start start(Transfer& transfer) override;
  Start stripe(Transfer& transfer, const Stripe& stripe) override;
  void probe() override;
  [[nodiscard]] std::string describe_device() const override;
  [[nodiscard]] std::string describe_rails() const override;

  void resolve();
  void on_unresolved(const Error& cause);
  void join_leader(const PrivateData& request);
  void make_queue_pair();
  Bundle& bundle();
  VerbsConnection& leader() { return dial_.leader != nullptr ? *dial_.leader : *this; }
  void open(const Established& established);
  void on_rejected(const CmEvent& event);
  void knock();
  void stop_knocking();
  void fail_dial(Ending ending, const Error& cause);
  [[gnu::cold]] void violated(const char* what);
  void fail_path(const Error& cause);
  void fail(Ending ending, Error cause);
  void fail(const ibv_wc& completion);
  void return_unfinished();

  Packet* take_packet(size_t size) {
    Packet* packet = rail_->take_packet(size);
    if (packet == nullptr) [[unlikely]]
      rail_->chores.add_once(*this);
    return packet;
  }
  bool post_receive(Packet& packet);
  void on_any_receive(const ibv_wc& completion, Packet& packet);
  // Counts a frame, and returns whether it is one of a burst.
  bool is_in_burst() {
    burst_ = std::exchange(burst_began_, rail_->polls()) == rail_->polls() ? burst_ + 1 : 1;
    return burst_ > kLongestUnpacked || pack_.packet != nullptr;
  }
  std::byte* reserve_in_burst(uint32_t size);
  void send_pack();
  void deliver_pack(const std::byte* packet, uint32_t size);
  void return_credits();
  void flush_writes();
  void retire_up_to(uint64_t id);
  void end_transfer(Transfer& transfer, Transfer::Outcome outcome);
  void notify_if_writable();
  void check_refusal() {
    if (sends_->refusal() != 0) [[unlikely]]
      on_refusal();
  }
  void on_refusal();

  Host& host_;
  Rail* rail_ = nullptr;
  State state_;
  bool is_plain_ = false;  // it is open, and receives into the shared queue
  bool blocked_ = false;
  bool flush_due_ = false;
  Packet* reserved_ = nullptr;
  // Frames of a burst share one packet, which has its credit already. It leaves when it is full, when anything else
  // is posted, or at the next poll.
  struct {
    Packet* packet = nullptr;
    uint32_t size = 0;
    uint16_t frames = 0;
  } pack_;
  uint64_t burst_began_ = 0;  // at this poll of the rail
  uint32_t burst_ = 0;        // frames since then
  uint32_t credits_ = 0;      // packets that the peer has room for
  uint32_t owed_ = 0;         // credits that the peer has yet to hear of
  uint32_t window_ = 0;
  uint32_t backed_packets_ = 0;

  fi_xfer_rail_counts* rail_counts_ = nullptr;  // set with rail_
  Dial dial_;                                   // for one that was accepted, only the path and the leader
  uint64_t token_;
  Time began_ = now();
  bool is_lane_;
  bool announced_;
  unsigned resolutions_ = 0;
  std::optional<uint64_t> knock_;  // the token of the latest
  Time next_knock_{};
  std::vector<Transfer*> invisible_writes_;
  std::vector<Packet*> own_receives_;
  uint32_t own_receives_posted_ = 0;

  Ending ending_ = Ending::kBroken;
  Error cause_;
  const Transfer* rejected_ = nullptr;
  bool marker_pending_ = false;
  bool device_gone_ = false;
  std::optional<Time> draining_since_;

  CmId id_;
  std::optional<Negotiation> negotiation_;
  std::optional<AsyncMailbox> mailbox_;
  std::optional<SendQueue> sends_;  // from the moment that it is established
  std::unique_ptr<Bundle> bundle_;
};

}  // namespace xfer::verbs
