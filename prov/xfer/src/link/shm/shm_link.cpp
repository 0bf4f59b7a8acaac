#include "link/shm/shm_link.hpp"

#include <sys/prctl.h>

#include <vector>

#include "link/shm/connection.hpp"

namespace xfer::shm {
namespace {

using namespace std::chrono_literals;

constexpr Duration kSweepInterval = 1ms;
constexpr Duration kAcceptPause = 100ms;
constexpr Duration kTrimInterval = 500ms;
// Polling this many quiet rings costs less than waking one of them.
constexpr size_t kNeverParked = 2;

class ShmLink final : public Link, RingSet {
 public:
  ShmLink(const Port& port, LinkContext& endpoint)
      : RingSet(endpoint), port_(port), listener_(context.reactor, port.fd(), [this] { accept(); }) {
    if (context.settings.allow_ptrace) prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY, 0, 0, 0);
  }
  ShmLink(const ShmLink&) = delete;
  ShmLink& operator=(const ShmLink&) = delete;
  ~ShmLink() override { context.rings = nullptr; }

  Channel* dial(const Dial& dial, ChannelEvents& owner, Error& why_not) override {
    if (!context.is_local(dial.path.to)) return nullptr;
    try {
      return &add(owner, connect_to(dial.path.to.with_port(dial.port)), true);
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
      for (const auto& connection : slots_) {
        if (connection) connection->trim();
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
    return accepting_paused_ ? kAcceptPause : kForever;
  }

  void arm() override {
    for (ShmConnection& connection : polled) connection.park();
    ready.sleeping.store(1);
    std::atomic_thread_fence(std::memory_order_seq_cst);
  }

  [[nodiscard]] const char* medium() const override { return "shared memory"; }

 private:
  ShmConnection& add(ChannelEvents& owner, Descriptor socket, bool dialler) {
    if (free_slots_.empty()) {
      free_slots_.push_back(slots_.size());
      slots_.emplace_back();
    }
    const size_t slot = free_slots_.back();
    slots_[slot] =
        std::make_unique<ShmConnection>(static_cast<RingSet&>(*this), owner, std::move(socket), slot, dialler);
    free_slots_.pop_back();
    context.rings = this;
    return *slots_[slot];
  }

  bool poll() override {
    bool busy = is_marked() && read_ready_bits();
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

  // When no descriptor is left: frees the spare one, to accept a caller and tell it so. It would wait for ever
  // otherwise.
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
      context.callers.on_caller(add(context.callers, std::move(socket), false));
    } catch (const Error& cause) {
      XFER_WARN(FI_LOG_EP_CTRL, "refused a local caller: %s", cause.what());
    }
  }

  [[gnu::noinline]] bool read_ready_bits() {
    ready.marked.exchange(0);
    for (size_t word = 0; word < ready.marks.size() && word * 64 < slots_.size(); ++word) {
      for (uint64_t marks = ready.marks[word].exchange(0); marks != 0; marks &= marks - 1) {
        for (size_t slot = word * 64 + std::countr_zero(marks); slot < slots_.size(); slot += ReadyBits::kMarks) {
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
  const Port& port_;
  Reactor::Watch listener_;
};

}  // namespace

std::unique_ptr<Link> make_link(const Port& port, LinkContext& context) {
  return std::make_unique<ShmLink>(port, context);
}

}  // namespace xfer::shm
