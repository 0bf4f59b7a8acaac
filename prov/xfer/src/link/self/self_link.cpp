#include "link/self/self_link.hpp"

#include <vector>

#include "base/bytes.hpp"

namespace xfer {
namespace {

class SelfLink final : public Link, Polled, Connection {
 public:
  SelfLink(const Name& name, LinkContext& context)
      : Connection(context.callers, context.counts.self_sends), name_(name), context_(context) {
    lossless = loops_back = true;
  }

  Channel* dial(const Dial& dial, ChannelEvents& owner, Error& /*why_not*/) override {
    if (dial.path.to.with_port(dial.port) != name_) return nullptr;
    if (!bell_) bell_.emplace();
    if (!watch_) watch_.emplace(context_.reactor, bell_->fd(), [this] { bell_->clear(); });
    filling_.resize(kCapacity);
    emptying_.resize(kCapacity);
    events = &owner;
    admitted = false;
    state_ = State::kDialled;
    context_.polled.add_once(*this);
    return this;
  }

  bool poll() override {
    List<Polled>::remove(*this);
    if (state_ == State::kDialled) {
      state_ = State::kOpen;
      events->on_established(*this);
    }
    // A handler may send while it reads a frame, so the two buffers change places first.
    filling_.swap(emptying_);
    const size_t end = std::exchange(filled_, 0);
    for (size_t offset = 0; offset != end;) {
      const auto header = load<HeaderWord>(&emptying_[offset]);
      events->on_frame(*this, header, &emptying_[offset]);
      offset += header.size();
    }
    if (std::exchange(full_, false)) events->on_writable();
    if (state_ == State::kClosing) {
      state_ = State::kClosed;
      filled_ = 0;
      events->on_closed(*this, Ending::kBroken, {FI_ESHUTDOWN, "closed"});
    }
    return true;
  }

  void arm() override { armed_ = bell_.has_value(); }

 private:
  enum class State : uint8_t { kClosed, kDialled, kOpen, kClosing };
  static constexpr size_t kCapacity = 64 << 10;

  void close() override {
    if (state_ != State::kClosed) state_ = State::kClosing;
    context_.polled.add_once(*this);
  }

  std::byte* reserve(uint32_t size) override {
    context_.polled.add_once(*this);
    if (state_ == State::kOpen && filled_ + size <= kCapacity) return &filling_[filled_];
    full_ = true;
    return nullptr;
  }

  bool commit(std::byte* frame, HeaderWord header, bool /*want_receipt*/) override {
    store(frame, header);
    filled_ += header.size();
    if (std::exchange(armed_, false)) bell_->ring();
    return false;
  }

  std::optional<RemoteMr> expose(Piece piece) override {
    return RemoteMr{reinterpret_cast<uintptr_t>(piece.start), 0, piece.length};
  }

  Start start(Transfer& transfer) override {
    if (transfer.write) return Start::kRefused;
    move_payload(transfer.local, pointer_at(transfer.address));
    return Start::kFinished;
  }

  Name name_;
  LinkContext& context_;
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

std::unique_ptr<Link> make_self_link(const Name& name, LinkContext& context) {
  return std::make_unique<SelfLink>(name, context);
}

}  // namespace xfer
