// A reliable connection on one queue pair. connection_setup.cpp makes it, connection_traffic.cpp uses it,
// connection_batching.cpp lets requests share a doorbell, and connection_ending.cpp ends it. connection_iwarp.cpp makes
// up for what iWARP does not report.
#pragma once

#include "link/verbs/pack.hpp"
#include "link/verbs/send_queue.hpp"
#include "link/wager.hpp"

namespace xfer::verbs {

class VerbsConnection;

// What a connection needs from its link.
class Host {
 public:
  Host(LinkContext& endpoint, const PathOptions& path, const Name& own) : context(endpoint), options(path), name(own) {}

  // Throws if the settings leave out the id's device.
  virtual SharedQueues& queues_for(const rdma_cm_id& id, Depth depth) = 0;
  virtual fi_xfer_rail_counts& counts_of(const std::string& device, uint8_t port) = 0;
  // Starts to resolve the address, on a new id.
  virtual CmId resolve(const Path& path, uint16_t port, int milliseconds) = 0;
  virtual void report_unresolved(const Path& path, uint16_t port, const Error& cause) = 0;
  // Nothing can listen at port 0, so a live kernel rejects this at once, even if the peer's process is stopped.
  virtual VerbsConnection& dial_port_0(const Path& path, ChannelEvents& owner) = 0;
  // Null if there is none.
  virtual VerbsConnection* find(uint64_t token) = 0;

  LinkContext& context;
  const PathOptions options;
  const Name name;
  size_t primaries = 0;  // the connections that are neither lanes nor probes
  AsyncInbox async_events;
  List<VerbsConnection> accepting;  // those of them whose diallers have yet to answer
  List<VerbsConnection> calling;    // whose rdma_connect runs on another thread
  List<VerbsConnection> draining;
  List<VerbsConnection> unconfirmed;              // the open ones on iWARP
  Wager streams{std::chrono::microseconds(500)};  // that a short burst is the start of a long one
  Wager answers{std::chrono::microseconds(50)};   // that the application answers a message at once

 protected:
  ~Host() = default;
};

// As ChannelEvents, a dial hears how its probe of the peer's host has ended.
class VerbsConnection final : public Connection, public ListNode<>, public QueueMember, ChannelEvents {
 public:
  // Dials. A failure comes by on_closed.
  VerbsConnection(Host& host, uint64_t token, const Dial& dial, ChannelEvents& owner);
  // Accepts the request, or else rejects it and closes without telling any owner.
  VerbsConnection(Host& host, uint64_t token, const CmEvent& request);
  ~VerbsConnection();

  // While it is not held.
  [[gnu::always_inline]] std::byte* try_reserve(uint32_t size) {
    if (count_in_burst() > longest_unbatched_ || in_batch_) [[unlikely]]
      return reserve_in_batch(size);
    return reserve_packet(size);
  }

  [[gnu::always_inline]] bool commit(std::byte* frame, HeaderWord header, bool want_receipt) override {
    if (in_batch_) [[unlikely]]
      return commit_in_batch(frame, header, want_receipt);
    Packet& packet = seal_packet(frame, header);
    // A send that holds a large buffer is signalled, so that the buffer returns to its pool soon.
    const bool inlined = sends_->send(packet, header.size(), want_receipt || queues_->is_large(packet));
    check_refusal();
    return inlined;
  }

  void on_cm_event(const CmEvent& event);
  void on_async_events();
  template <typename Take>
  [[gnu::always_inline]] void on_receive(const ibv_wc& completion, Packet& packet, Take take) {
    const auto header = load<HeaderWord>(packet.bytes);
    if (completion.status != IBV_WC_SUCCESS || !is_plain_ || header.size() != completion.byte_len ||
        header.size() <= sizeof header) [[unlikely]]
      return on_any_receive(completion, packet);
    credits_ += static_cast<uint32_t>(header.bits);
    if (!take(*this, header, packet.bytes)) events->on_frame(*this, header, packet.bytes);
    if (++owed_ > window_ / 2 || blocked_) [[unlikely]]
      do_deferred_work();
  }
  void on_send_completion(const ibv_wc& completion);
  void do_deferred_work();
  // For one that is accepting. Returns whether its dialler is so slow that it has stopped counting.
  bool uncount_if_slow(Time now);
  // For one that is calling: due once this is true.
  [[nodiscard]] bool has_call_failed() const { return call_ && call_->is_done() && call_failure_; }
  void look_at_call();
  // Due now and then, on iWARP.
  void await_confirmation(Time now);

  // For one that is draining. Once it returns true its owner has heard the last of it, and the caller destroys it.
  bool finish_draining(Time now);

  void close() override;
  [[nodiscard]] bool is_calling() const { return is_calling_; }
  [[nodiscard]] uint64_t token() const { return token_; }

 private:
  // Up to this many frames or transfers between two polls leave at once. Later ones wait for company.
  static constexpr uint32_t kLongestBurst = 16;
  // The same while all bursts are longer than that. Also, the frames of a batch that have packets of their own.
  static constexpr uint32_t kLongestUnpacked = 3;

  enum class State : uint8_t { kResolving, kConnecting, kAccepting, kOpen, kDraining };

  std::byte* reserve(uint32_t size) override { return is_held() ? reserve_in_batch(size) : try_reserve(size); }
  Start start(Transfer& transfer) override;
  void release() override;
  bool delays_ack() override;
  void probe() override;
  [[nodiscard]] std::string describe_device() const override;
  void on_closed(Channel& probe, Ending ending, const Error& cause) override;

  void resolve();
  void on_unresolved(const Error& cause);
  void make_queue_pair();
  void open(const Established& established);
  void call();
  void end_call();
  void on_rejected(const CmEvent& event);
  void on_no_listener();
  void on_setup_failure(const Error& cause);
  void count_as_primary();
  void probe_host();
  void stop_probing();

  [[gnu::cold]] void violated(const char* what);
  void fail(Ending ending, Error cause);
  void fail(const ibv_wc& completion);
  void disconnect();
  void return_unfinished();

  Packet* take_packet(size_t size) {
    Packet* packet = queues_->take_packet(size);
    if (packet == nullptr) [[unlikely]]
      queues_->defer(*this);
    return packet;
  }
  [[gnu::always_inline]] std::byte* reserve_packet(uint32_t size) {
    if (credits_ != 0 && sends_->has_room() && (reserved_ = take_packet(size)) != nullptr) [[likely]]
      return reserved_->bytes;
    blocked_ = true;
    return nullptr;
  }
  [[gnu::always_inline]] Packet& seal_packet(std::byte* frame, HeaderWord header) {
    store(frame, header.bits | std::exchange(owed_, 0));
    --credits_;
    return *std::exchange(reserved_, nullptr);
  }
  Start refuse_for_now();
  Start find_memory(Transfer& transfer, Packet*& bounce, uint32_t& local_key);
  bool post_receive(Packet& packet);
  void on_any_receive(const ibv_wc& completion, Packet& packet);
  void deliver_pack(const std::byte* packet, uint32_t size);
  void return_credits();
  bool confirms(uint64_t id);
  void retire_up_to(uint64_t id);
  void end_transfer(Transfer& transfer, Transfer::Outcome outcome);
  void notify_if_writable();
  void check_refusal() {
    if (sends_->refusal() != 0) [[unlikely]]
      on_refusal();
  }
  void on_refusal();

  [[gnu::always_inline]] uint32_t count_in_burst() {
    return burst_ = std::exchange(burst_began_, queues_->polls()) == queues_->polls() ? burst_ + 1 : 1;
  }
  void begin_batch() {
    if (!std::exchange(in_batch_, true)) queues_->defer(*this);
  }
  [[nodiscard]] bool is_attended() const;
  [[nodiscard]] bool awaits_answer() const;
  bool may_linger();
  void place(Wager& wager);
  std::byte* reserve_in_batch(uint32_t size);
  bool commit_in_batch(std::byte* frame, HeaderWord header, bool want_receipt);
  bool open_pack();
  void close_pack();
  void stage_flush();
  void ring();
  void end_burst();

  Host& host_;
  SharedQueues* queues_ = nullptr;
  State state_;
  bool is_plain_ = false;  // it is open, and receives into the shared queue
  bool blocked_ = false;
  bool in_batch_ = false;  // something may be staged, or in the pack
  bool flush_due_ = false;
  uint32_t flushes_ = 0;  // under way
  Packet* reserved_ = nullptr;
  // Frames of a batch share one packet, which has its credit already.
  struct {
    Packet* packet = nullptr;
    uint32_t size = 0;
    uint16_t frames = 0;
  } pack_;
  uint64_t burst_began_ = 0;  // at this poll of the queues
  uint32_t burst_ = 0;        // frames and transfers since then
  uint32_t longest_unbatched_ = kLongestBurst;
  uint32_t credits_ = 0;  // packets that the peer has room for
  uint32_t owed_ = 0;     // credits that the peer has yet to hear of
  uint32_t window_ = 0;
  uint32_t backed_packets_ = 0;
  uint64_t acked_at_ = 0;   // this poll of the queues
  Wager* wager_ = nullptr;  // on which the batch waits
  Time waiting_since_{};

  fi_xfer_rail_counts* rail_counts_ = nullptr;  // set with queues_
  uint16_t port_ = 0;                           // that it dials
  bool dumps_ = false;
  Purpose purpose_{};
  uint64_t token_;
  bool announced_;  // its owner knows of it
  bool is_counted_ = false;
  std::optional<Time> accepting_since_;
  unsigned stalls_ = 0;  // of transfers, for want of a slot
  unsigned resolutions_ = 0;
  Channel* host_probe_ = nullptr;
  Time next_host_probe_{};
  std::vector<Transfer*> unflushed_;
  std::vector<Packet*> own_receives_;
  uint32_t own_receives_posted_ = 0;

  // On iWARP.
  bool is_iwarp_ = false;
  bool is_calling_ = false;    // until the answer, rdma_disconnect and rdma_destroy_id would block
  unsigned silent_looks_ = 0;  // since the last sign of the peer
  Time silent_since_{};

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
  std::optional<Error> call_failure_;
  std::optional<Job> call_;
};

struct PolledQueues final : SharedQueues, Polled {
  using SharedQueues::poll;
  using SharedQueues::SharedQueues;
  bool poll() override;
};

}  // namespace xfer::verbs
