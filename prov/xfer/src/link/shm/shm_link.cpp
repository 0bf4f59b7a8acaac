#include "link/shm/shm_link.hpp"

#include <sys/prctl.h>

#include <vector>

#include "base/network.hpp"
#include "link/shm/connection.hpp"

namespace xfer::shm {
namespace {

using namespace std::chrono_literals;

constexpr Duration kSweepInterval = 1ms;
constexpr Duration kAcceptPause = 100ms;
constexpr Duration kTrimInterval = 500ms;
// Polling this many quiet rings costs less than waking one of them.
constexpr size_t kNeverParked = 2;

class ShmLink final : public Link, Hub {
 public:
  ShmLink(const Port& port, const Settings& settings, Reactor& watcher, LinkEvents& listener)
      : Hub(listener, watcher, settings),
        patience_(greeting_patience(settings)),
        port_(port),
        listener_(watcher, port.fd(), [this] { accept(); }) {
    if (settings.allow_ptrace) prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY, 0, 0, 0);
  }

  ShmLink(const ShmLink&) = delete;
  ShmLink& operator=(const ShmLink&) = delete;
  ~ShmLink() override { events.rings = nullptr; }

  Channel* dial(const Destination& to, Error& why_not) override {
    if (!is_local(to.route)) return nullptr;
    try {
      return &add(connect_to(to.route), true);
    } catch (const Error& cause) {
      if (cause.code() == FI_EMFILE || cause.code() == FI_ENOMEM) throw;  // no other link would fare better
      why_not = cause;
      return nullptr;
    }
  }

  void tick(Time now) override {
    if (now < next_sweep_) return;
    next_sweep_ = now + kSweepInterval;
    const bool crowded = slots_.size() - free_slots_.size() > kNeverParked;
    for (ShmConnection& connection : polled) connection.sweep(crowded);
    if (now >= next_trim_) {
      next_trim_ = now + kTrimInterval;
      has_silent_callers_ = false;
      for (const auto& connection : slots_) {
        if (!connection) continue;
        connection->trim();
        has_silent_callers_ |= connection->awaits_introduction(kTrimInterval, patience_);
      }
    }
    if (accepting_paused_ && now >= next_accept_) {
      next_accept_ = now + kAcceptPause;
      accepting_paused_ = false;
      listener_.resume();
    }
  }

  [[nodiscard]] Duration tick_interval() const override {
    if (!polled.empty()) return kSweepInterval;
    return accepting_paused_ ? kAcceptPause : has_silent_callers_ ? kTrimInterval : kForever;
  }

  void arm() override {
    for (ShmConnection& connection : polled) connection.park();
    board.sleeping.store(1);
    std::atomic_thread_fence(std::memory_order_seq_cst);
  }

  [[nodiscard]] const char* medium() const override { return "shared memory"; }

 private:
  ShmConnection& add(Descriptor socket, bool dialler) {
    if (free_slots_.empty()) {
      free_slots_.push_back(slots_.size());
      slots_.emplace_back();
    }
    const size_t slot = free_slots_.back();
    slots_[slot] = std::make_unique<ShmConnection>(static_cast<Hub&>(*this), std::move(socket), slot, dialler);
    free_slots_.pop_back();
    events.rings = this;
    return *slots_[slot];
  }

  bool poll_rings() override {
    bool busy = is_marked() && read_board();
    for (ShmConnection& connection : polled) {
      const auto outcome = connection.poll();
      if (outcome == ShmConnection::Outcome::kIdle) continue;
      busy = true;
      if (outcome == ShmConnection::Outcome::kClosed) [[unlikely]]
        remove(connection);
    }
    return busy;
  }

  [[gnu::noinline]] void remove(const ShmConnection& connection) {
    free_slots_.push_back(connection.slot());
    slots_[connection.slot()].reset();
  }

  // A caller that was left in the queue would wait for ever.
  bool turn_away() {
    spare_.reset();
    Descriptor socket = port_.accept();
    const bool answered = static_cast<bool>(socket);
    if (answered) send_lack_of_descriptors(socket);
    socket = {};
    try {
      spare_.emplace();
    } catch (const Error&) {
      return answered;  // another thread has taken it
    }
    return answered;
  }

  void accept() {
    Descriptor socket = port_.accept();
    if (!socket) {
      if (errno == EAGAIN || errno == EINTR || errno == ECONNABORTED) return;
      const Error cause = Error::from_errno("cannot accept a local peer");
      XFER_WARN(FI_LOG_EP_CTRL, "%s", cause.what());
      if (cause.code() == FI_EMFILE && turn_away()) return;
      accepting_paused_ = true;
      return listener_.pause();
    }
    try {
      add(std::move(socket), false);
      has_silent_callers_ = true;
    } catch (const Error& cause) {
      XFER_WARN(FI_LOG_EP_CTRL, "refused a local caller: %s", cause.what());
    }
  }

  [[gnu::noinline]] bool read_board() {
    board.marked.exchange(0);
    for (size_t word = 0; word < board.marks.size() && word * 64 < slots_.size(); ++word) {
      for (uint64_t marks = board.marks[word].exchange(0); marks != 0; marks &= marks - 1) {
        for (size_t slot = word * 64 + std::countr_zero(marks); slot < slots_.size(); slot += Board::kMarks) {
          if (slots_[slot]) slots_[slot]->unpark();
        }
      }
    }
    return true;
  }

  std::vector<std::unique_ptr<ShmConnection>> slots_;
  std::vector<size_t> free_slots_;
  Time next_sweep_{};
  Time next_trim_{};
  Time next_accept_{};
  std::optional<Doorbell> spare_{std::in_place};  // any descriptor, for turn_away()
  bool accepting_paused_ = false;
  bool has_silent_callers_ = false;
  const Duration patience_;
  const Port& port_;
  Reactor::Watch listener_;
};

}  // namespace

std::unique_ptr<Link> make_link(const Port& port, const Settings& settings, Reactor& reactor, LinkEvents& events) {
  return std::make_unique<ShmLink>(port, settings, reactor, events);
}

}  // namespace xfer::shm
