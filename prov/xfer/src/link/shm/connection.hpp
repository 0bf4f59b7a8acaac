// A connection to a process on this host: a ring each way, and a socket.
#pragma once

#include "link/link.hpp"
#include "link/shm/copy_choice.hpp"
#include "link/shm/segment.hpp"
#include "link/shm/socket.hpp"

namespace xfer::shm {

class ShmConnection;

// The rings that one endpoint polls, and the bits by which peers ask it to poll others.
class RingSet : public Polled {
 public:
  explicit RingSet(LinkContext& endpoint) : context(endpoint) {}

  [[nodiscard]] bool is_marked() const { return ready.marked.load(std::memory_order_acquire) != 0; }

  LinkContext& context;
  Descriptor ready_file = make_shared_file(sizeof(ReadyBits));
  Mapping ready_mapping = map_shared_file(ready_file, sizeof(ReadyBits));
  ReadyBits& ready = *reinterpret_cast<ReadyBits*>(ready_mapping.start());
  List<ShmConnection> polled;

 protected:
  ~RingSet() = default;
};

class ShmConnection final : public Connection, public ListNode<> {
 public:
  enum class Outcome : uint8_t { kIdle, kBusy, kClosed };

  // A dialler makes the segment. An acceptor has nothing until the dialler's introduction comes.
  ShmConnection(RingSet& rings, ChannelEvents& owner, Descriptor socket, size_t slot, bool dialler);
  ~ShmConnection();

  // After kClosed the caller destroys it.
  Outcome poll() {
    if (unusual_) [[unlikely]]
      return poll_unusual();
    return deliver(kBatch) ? Outcome::kBusy : Outcome::kIdle;
  }

  // Whether a poll has more to do than to read the ring.
  [[nodiscard]] bool is_unusual() const { return unusual_; }
  [[nodiscard]] bool has_frame() const {
    HeaderWord header{};
    return reader_.peek(header);
  }

  // The same, with a private copy of the header.
  [[gnu::always_inline]] bool peek(HeaderWord& header) const { return reader_.peek(header); }

  // Gives `take` up to `most` of the frames that have arrived, and returns how many it took. One for which it returns
  // false stays in the ring. The header is a private copy whose size is not yet checked.
  template <typename Take>
  [[gnu::always_inline]] size_t read(size_t most, Take take) {
    size_t count = 0;
    for (HeaderWord header{}; count != most && reader_.peek(header) && take(count, header, reader_.frame()); ++count) {
      if (reader_.consume(header.size())) [[unlikely]]
        wake_if_parked();
    }
    return count;
  }

  // It goes by what was last seen of the reader, and so makes no call.
  [[gnu::always_inline]] std::byte* try_reserve(size_t size) {
    if (!writer_.has_room(size) || theirs_->closed.load(std::memory_order_relaxed) != 0) [[unlikely]]
      return nullptr;
    std::byte* frame = writer_.next_frame();
    if (frame == nullptr) __builtin_unreachable();
    return frame;
  }

  [[gnu::always_inline]] bool commit(std::byte* frame, HeaderWord header, bool /*want_receipt*/) override {
    writer_.publish(frame, header);
    wake_if_parked();
    return false;
  }

  // Puts it on the list of those that are polled.
  void unpark();

  // Asks the peer to wake us for whatever it does next.
  void park();
  [[nodiscard]] bool is_parking() const { return sweeps_until_parked_ != 0; }

  // Takes a parked connection off the list, and with `park_idle` parks one that has long been quiet.
  void sweep(bool park_idle);

  // Frees the pages of our ring if nothing has been written since the last call, and all has been read.
  void trim();

  [[nodiscard]] size_t slot() const { return slot_; }

  void close() override;

 private:
  static constexpr unsigned kBatch = 32;

  std::byte* reserve(uint32_t size) override;
  [[nodiscard]] std::string describe_device() const override { return "shared memory"; }
  void demand_poll() override { theirs_->poll_due.store(1, std::memory_order_relaxed); }
  bool prefers_frames(Way way) override;
  void on_framing() override { costs_.on_framing(now()); }
  void on_framed(size_t length) override;
  std::optional<RemoteMr> expose(Piece piece) override;
  Start start(Transfer& transfer) override;
  [[nodiscard]] bool has_peer_closed() const override { return theirs_->closed.load() != 0; }

  // Returns whether there was any frame, even a bad one.
  bool deliver(unsigned most) {
    const size_t count = read(most, [&](size_t /*index*/, HeaderWord header, const std::byte* frame) {
      if (header.size() - sizeof header > kMaxFrame - sizeof header) [[unlikely]]
        return reject_frame();
      events->on_frame(*this, header, frame);
      return true;
    });
    return count != 0 || unusual_;
  }

  void wake_if_parked() {
    // No fence orders this after the store that the peer is to see: park() makes up for that.
    std::atomic_signal_fence(std::memory_order_seq_cst);
    if (theirs_->parked.load(std::memory_order_relaxed) != 0) [[unlikely]]
      wake_peer();
  }

  Outcome poll_unusual();
  [[gnu::cold]] bool reject_frame();
  bool find_room(size_t size);
  void publish_costs();
  [[gnu::cold]] void wake_peer() noexcept;
  void attach(const Descriptor& segment_file, bool dialler);
  void on_readable();
  void on_introduced(const Introduced& peer);
  void answer();
  void end(Ending ending, Error cause);

  RingSet& rings_;
  bool unusual_ = true;
  RingReader reader_;
  RingWriter writer_;
  Side* theirs_ = nullptr;
  Side* ours_ = nullptr;

  bool announced_ = false;
  bool owes_answer_ = false;  // nothing else may be sent on the socket before it, so its owner is not told yet
  bool blocked_ = false;
  unsigned sweeps_until_parked_ = 0;
  unsigned quiet_sweeps_ = 0;
  uint64_t position_at_sweep_ = 0;
  uint64_t written_at_last_trim_ = 0;
  uint64_t trimmed_at_ = 0;
  std::optional<std::pair<Ending, Error>> ending_;

  CopyCosts costs_;
  CopyChoice choice_from_peer_;
  CopyChoice choice_to_peer_;
  size_t slot_;
  uint64_t peer_slot_ = 0;
  pid_t peer_process_;  // 0 if its memory cannot be read
  std::atomic<uint64_t> cookie_;
  Mapping segment_;
  Mapping peer_ready_;
  Descriptor socket_;
  Reactor::Watch watch_;
};

}  // namespace xfer::shm
