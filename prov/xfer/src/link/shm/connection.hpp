// A connection to a process on this host: a ring each way, and a socket.
#pragma once

#include "base/list.hpp"
#include "base/reactor.hpp"
#include "base/settings.hpp"
#include "link/link.hpp"
#include "link/shm/copy_choice.hpp"
#include "link/shm/segment.hpp"
#include "link/shm/socket.hpp"

namespace xfer::shm {

class ShmConnection;

// What the connections of one endpoint share.
class Hub {
 public:
  Hub(LinkEvents& listener, Reactor& watcher, const Settings& settings)
      : events(listener), reactor(watcher), single_copy(settings.single_copy), is_served(settings.progress_thread) {}

  // As for a Link.
  virtual bool poll_rings() = 0;

  [[nodiscard]] bool is_marked() const { return board.marked.load(std::memory_order_acquire) != 0; }

  LinkEvents& events;
  Reactor& reactor;
  const bool single_copy;
  const bool is_served;  // by a thread, when the application makes no call
  Descriptor board_file = make_shared_file(sizeof(Board));
  Mapping board_mapping = map_shared_file(board_file, sizeof(Board));
  Board& board = *reinterpret_cast<Board*>(board_mapping.start());
  List<ShmConnection> polled;

 protected:
  ~Hub() = default;
};

class ShmConnection final : public Connection, public ListNode<> {
 public:
  enum class Outcome : uint8_t { kIdle, kBusy, kClosed };

  // A dialler makes the segment. An acceptor has nothing until the dialler's introduction comes.
  ShmConnection(Hub& hub, Descriptor socket, size_t slot, bool dialler);
  ~ShmConnection();

  // After kClosed the caller destroys it.
  Outcome poll() {
    if (unusual_) [[unlikely]]
      return poll_unusual();
    return deliver(kBatch) ? Outcome::kBusy : Outcome::kIdle;
  }

  // Unless a poll has more to do than to read the ring, the engine may read it instead.
  [[nodiscard]] bool is_unusual() const { return unusual_; }
  RingReader& reader() { return reader_; }

  // These three stand in for reserve and commit.
  [[nodiscard]] [[gnu::always_inline]] bool has_room_at_once(size_t size) const {
    return writer_.has_room(size) && theirs_->closed.load(std::memory_order_relaxed) == 0;
  }
  [[nodiscard]] std::byte* next_frame() const { return writer_.next_frame(); }
  [[gnu::always_inline]] void publish(std::byte* frame, size_t size, uint8_t type, uint8_t flags) {
    writer_.publish(frame, size, type, flags);
    wake_if_parked();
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

  // Whether it is a caller that has yet to introduce itself. One that has taken too long is dropped.
  bool awaits_introduction(Duration waited, Duration patience);

  [[nodiscard]] size_t slot() const { return slot_; }

  void close() override;

 private:
  static constexpr unsigned kBatch = 32;

  std::byte* reserve(uint32_t size) override;
  bool commit(FrameHeader header, bool want_receipt) override;
  [[nodiscard]] std::string describe_device() const override { return "shared memory"; }
  void demand_poll() override { theirs_->poll_due.store(1, std::memory_order_relaxed); }
  bool prefers_frames() override;
  void on_framed(size_t length) override { choice_.on_framed(length, now()); }
  std::optional<Exposure> expose(const void* start, size_t length) override;
  Start start(Transfer& transfer) override;

  bool deliver(unsigned most) {
    FrameHeader header;
    if (!reader_.peek(header)) return false;
    do {
      if (header.size - sizeof header > kMaxFrame - sizeof header) [[unlikely]]
        return reject_frame();
      hub_.events.on_frame(*this, header, reader_.frame());
      if (reader_.consume(header.size)) wake_if_parked();
    } while (--most != 0 && reader_.peek(header));
    return true;
  }

  void wake_if_parked() {
    // No fence orders this after the store that the peer is to see: park() makes up for that.
    std::atomic_signal_fence(std::memory_order_seq_cst);
    if (theirs_->parked.load(std::memory_order_relaxed) != 0) [[unlikely]]
      wake_peer();
  }

  Outcome poll_unusual();
  bool reject_frame();
  bool find_room(size_t size);
  [[gnu::cold]] void wake_peer() noexcept;
  void attach(const Descriptor& segment_file, bool dialler);
  void on_readable();
  void on_introduced(const Introduced& peer);
  void answer();
  void end(Ending ending, Error cause);

  Hub& hub_;
  bool unusual_ = true;
  RingReader reader_;
  RingWriter writer_;
  Side* theirs_ = nullptr;
  Side* ours_ = nullptr;

  bool announced_ = false;
  bool owes_answer_ = false;  // nothing else may be sent on the socket before it, so the engine is not told yet
  bool blocked_ = false;
  Duration silent_for_{};
  unsigned sweeps_until_parked_ = 0;
  unsigned quiet_sweeps_ = 0;
  uint64_t position_at_sweep_ = 0;
  uint64_t written_at_last_trim_ = 0;
  uint64_t trimmed_at_ = 0;
  std::optional<std::pair<Ending, Error>> ending_;

  CopyChoice choice_;
  size_t slot_;
  uint64_t peer_slot_ = 0;
  pid_t peer_process_;  // 0 if its memory cannot be read
  std::atomic<uint64_t> cookie_;
  Mapping segment_;
  Mapping peer_board_;
  Descriptor socket_;
  Reactor::Watch watch_;
};

}  // namespace xfer::shm
