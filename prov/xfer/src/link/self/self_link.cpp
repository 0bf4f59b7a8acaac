#include "link/self/self_link.hpp"

#include <vector>

#include "base/bytes.hpp"

namespace xfer {
namespace {

class SelfLink final : public Link, Polled, Connection {
 public:
  SelfLink(const Name& name, Reactor& reactor, LinkEvents& events) : name_(name), reactor_(reactor), events_(events) {
    lossless = true;
  }

  Channel* dial(const Destination& to, Error& /*why_not*/) override {
    if (to.route != name_) return nullptr;
    if (!bell_) bell_.emplace();
    if (!watch_) watch_.emplace(reactor_, bell_->fd(), [this] { bell_->clear(); });
    filling_.resize(kCapacity);
    emptying_.resize(kCapacity);
    session = nullptr;
    state_ = State::kDialled;
    events_.polled_links.add_once(*this);
    return this;
  }

  bool poll() override {
    List<Polled>::remove(*this);
    if (state_ == State::kDialled) {
      state_ = State::kOpen;
      events_.on_established(*this);
    }
    // Handlers send, so they get the other buffer.
    filling_.swap(emptying_);
    const size_t end = std::exchange(filled_, 0);
    for (size_t offset = 0; offset != end;) {
      const auto header = load<FrameHeader>(&emptying_[offset]);
      events_.on_frame(*this, header, &emptying_[offset]);
      offset += header.size;
    }
    if (std::exchange(full_, false)) events_.on_writable(*this);
    if (state_ == State::kClosing) {
      state_ = State::kClosed;
      filled_ = 0;
      events_.on_closed(*this, Ending::kBroken, {FI_ESHUTDOWN, "closed"});
    }
    return true;
  }

  void tick(Time /*now*/) override {}
  [[nodiscard]] Duration tick_interval() const override { return kForever; }
  void arm() override { armed_ = bell_.has_value(); }

 private:
  enum class State : uint8_t { kClosed, kDialled, kOpen, kClosing };
  static constexpr size_t kCapacity = 64 << 10;

  void close() override {
    if (state_ != State::kClosed) state_ = State::kClosing;
    events_.polled_links.add_once(*this);
  }

  std::byte* reserve(uint32_t size) override {
    events_.polled_links.add_once(*this);
    if (state_ == State::kOpen && filled_ + size <= kCapacity) return &filling_[filled_];
    full_ = true;
    return nullptr;
  }

  bool commit(FrameHeader header, bool /*want_receipt*/) override {
    store(&filling_[filled_], header);
    filled_ += header.size;
    if (std::exchange(armed_, false)) bell_->ring();
    return false;
  }

  std::optional<Exposure> expose(const void* start, size_t /*length*/) override {
    return Exposure{.address = reinterpret_cast<uintptr_t>(start), .key = 0, .registration = {}};
  }

  Start start(Transfer& transfer) override {
    if (transfer.write) return Start::kRefused;
    std::memmove(transfer.local, pointer_at(transfer.address), transfer.length);
    return Start::kFinished;
  }

  Name name_;
  Reactor& reactor_;
  LinkEvents& events_;
  std::optional<Doorbell> bell_;
  std::optional<Reactor::Watch> watch_;
  bool armed_ = false;
  State state_ = State::kClosed;
  bool full_ = false;
  size_t filled_ = 0;
  std::vector<std::byte> filling_;
  std::vector<std::byte> emptying_;
};

}  // namespace

std::unique_ptr<Link> make_self_link(const Name& name, Reactor& reactor, LinkEvents& events) {
  return std::make_unique<SelfLink>(name, reactor, events);
}

}  // namespace xfer
