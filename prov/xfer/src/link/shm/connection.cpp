#include "link/shm/connection.hpp"

#include <sys/uio.h>

#include "base/random.hpp"
#include "link/version.hpp"

namespace xfer::shm {
namespace {

constexpr unsigned kQuietSweepsBeforeParking = 8;
constexpr uint64_t kWorthTrimming = 16 << 10;

Error peer_gone() { return {FI_ECONNRESET, "its process has ended, or has dropped the connection"}; }

Connection::Start copy_twice(const char* cause) {
  XFER_FALLBACK(FI_LOG_EP_DATA, "no single copy, so large local messages are copied twice: %s", cause);
  return Connection::Start::kRefused;
}

}  // namespace

ShmConnection::ShmConnection(RingSet& rings, ChannelEvents& owner, Descriptor socket, size_t slot, bool dialler)
    : Connection(owner, rings.context.counts.shm_sends, Type::kShm),
      rings_(rings),
      slot_(slot),
      peer_process_(check_peer(socket)),
      cookie_(random_number() | 1),
      socket_(std::move(socket)),
      watch_(rings.context.reactor, socket_.get(), [this] { on_readable(); }) {
  lossless = true;
  if (!dialler) return;
  const Descriptor segment_file = make_shared_file(sizeof(Segment));
  attach(segment_file, true);
  if (!send_introduction(socket_, {.slot = slot_}, std::array{rings_.ready_file.get(), segment_file.get()}))
    throw Error(FI_EAGAIN, "this user has too many descriptors in flight");
  unpark();
}

ShmConnection::~ShmConnection() {
  end(Ending::kBroken, {});
  unlink();
}

void ShmConnection::attach(const Descriptor& segment_file, bool dialler) {
  segment_ = map_shared_file(segment_file, sizeof(Segment));
  auto& segment = *reinterpret_cast<Segment*>(segment_.start());
  const size_t us = dialler ? 0 : 1;
  ours_ = &segment.sides[us];
  theirs_ = &segment.sides[1 - us];
  ours_->cookie.store(cookie_);
  ours_->served.store(rings_.context.settings.progress_thread ? 1 : 0);
  writer_ = RingWriter(segment.rings[us].data(), theirs_->consumed);
  reader_ = RingReader(segment.rings[1 - us].data(), ours_->consumed);
}

void ShmConnection::on_readable() {
  unpark();
  if (peer_ready_.start() != nullptr) {
    if (!hear_rings(socket_)) end(Ending::kRefused, peer_gone());
    return;
  }
  try {
    if (const auto peer = receive_introduction(socket_)) on_introduced(*peer);
  } catch (const Error& cause) {
    if (cause.code() == FI_ECONNRESET) return end(Ending::kRefused, peer_gone());
    if (ours_ == nullptr) XFER_WARN(FI_LOG_EP_CTRL, "refused a local caller: %s", cause.what());
    if (ours_ == nullptr && cause.code() == FI_EMFILE) send_lack_of_descriptors(socket_);
    end(Ending::kFatal, cause);
  }
}

void ShmConnection::on_introduced(const Introduced& peer) {
  const bool acceptor = ours_ == nullptr;
  // It is answered first, so that a caller of another version can name ours.
  if (acceptor) answer();
  check_wire_version(peer.introduction.magic, peer.introduction.version);
  peer_ready_ = map_shared_file(peer.files[0], sizeof(ReadyBits));
  peer_slot_ = peer.introduction.slot;
  if (acceptor) attach(peer.files[1], false);
}

void ShmConnection::answer() {
  owes_answer_ = !send_introduction(socket_, {.slot = slot_}, std::array{rings_.ready_file.get()});
}

void ShmConnection::close() { end(Ending::kBroken, {FI_ECONNABORTED, "the connection was closed on this side"}); }

void ShmConnection::end(Ending ending, Error cause) {
  unpark();
  if (ending_) return;
  ending_.emplace(ending, std::move(cause));
  unusual_ = true;
  cookie_.store(0);
  if (ours_ != nullptr) ours_->closed.store(1);
  std::atomic_thread_fence(
      std::memory_order_seq_cst);  // or a peer could see an offered buffer reused before it sees that
  writer_.shut();
  watch_.pause();
  shutdown(socket_.get(), SHUT_RDWR);
}

ShmConnection::Outcome ShmConnection::poll_unusual() {
  if (ours_ == nullptr) {
    if (!ending_) {
      unlink();
      return Outcome::kIdle;
    }
    events->on_closed(*this, Ending::kBroken, ending_->second);
    return Outcome::kClosed;
  }
  if (owes_answer_ && !ending_) return Outcome::kIdle;
  bool busy = !std::exchange(announced_, true);
  if (busy) events->on_established(*this);
  if (ending_) {
    deliver(kRingSize / kLine);
    events->on_closed(*this, ending_->first, ending_->second);
    return Outcome::kClosed;
  }
  if (ours_->poll_due.load(std::memory_order_relaxed) != 0) ours_->poll_due.store(0, std::memory_order_relaxed);
  if (blocked_ && find_room(kMaxFrame)) {
    blocked_ = false;
    busy = true;
    events->on_writable();
  }
  unusual_ = blocked_ || ending_;
  return deliver(kBatch) || busy || ending_ ? Outcome::kBusy : Outcome::kIdle;
}

bool ShmConnection::reject_frame() {
  end(Ending::kFatal, {FI_EIO, "it broke the protocol: a frame in shared memory has an impossible size"});
  return false;
}

bool ShmConnection::find_room(size_t size) {
  if (theirs_->closed.load(std::memory_order_acquire) != 0) end(Ending::kRefused, peer_gone());
  if (ending_) return false;
  if (ours_->poll_due.load(std::memory_order_relaxed) == 0) writer_.look_at_reader();
  if (writer_.has_room(size)) return true;
  blocked_ = unusual_ = true;
  if (!linked()) unpark();
  return false;
}

std::byte* ShmConnection::reserve(uint32_t size) {
  return try_reserve(size) != nullptr || find_room(size) ? writer_.next_frame() : nullptr;
}

void ShmConnection::wake_peer() noexcept {
  if (theirs_->parked.exchange(0) == 0) return;
  if (peer_ready_.start() == nullptr) return ring(socket_);
  auto& ready = *reinterpret_cast<ReadyBits*>(peer_ready_.start());
  const size_t mark = peer_slot_ % ReadyBits::kMarks;
  ready.marks[mark / 64].fetch_or(uint64_t{1} << mark % 64);
  ready.marked.store(1);
  if (ready.sleeping.exchange(0) != 0) ring(socket_);
}

void ShmConnection::unpark() {
  sweeps_until_parked_ = quiet_sweeps_ = 0;
  rings_.polled.add_once(*this);
}

void ShmConnection::park() {
  if (ours_ == nullptr || owes_answer_ || is_parking()) return;
  ours_->parked.store(1);
  // A writer that read the flag just now may have a frame that we cannot see yet. Rather than make every send pay for
  // a fence, the ring is polled for one whole sweep more.
  sweeps_until_parked_ = 2;
}

void ShmConnection::sweep(bool park_idle) {
  if (owes_answer_ && !ending_) {
    try {
      answer();
    } catch (const Error& cause) {
      end(Ending::kFatal, cause);
    }
  }
  if (!is_parking()) {
    quiet_sweeps_ = std::exchange(position_at_sweep_, reader_.position()) == reader_.position() ? quiet_sweeps_ + 1 : 0;
    if (park_idle && quiet_sweeps_ >= kQuietSweepsBeforeParking) park();
    return;
  }
  if (--sweeps_until_parked_ != 0) return;
  const bool work =
      !announced_ || has_frame() || (blocked_ && (ours_->poll_due.load() != 0 || find_room(kMaxFrame))) || ending_;
  if (!work && ours_->parked.load() != 0) unlink();
}

void ShmConnection::trim() {
  if (ours_ == nullptr || ending_) return;
  reader_.report_all();
  const uint64_t position = writer_.position();
  if (std::exchange(written_at_last_trim_, position) != position || position - trimmed_at_ < kWorthTrimming) return;
  const size_t us = ours_ < theirs_ ? 0 : 1;
  const Range pages = pages_of_ring(reinterpret_cast<uintptr_t>(segment_.start()), us);
  if (writer_.is_read_out() && madvise(pointer_at(pages.start), pages.length(), MADV_REMOVE) == 0)
    trimmed_at_ = position;
}

// Frames need both processes. One that sleeps, or that may not call again for long, is better left alone.
bool ShmConnection::prefers_frames(Way way) {
  if (theirs_->parked.load(std::memory_order_relaxed) != 0) return false;
  if (way == Way::kFromPeer)
    return theirs_->served.load(std::memory_order_relaxed) != 0 &&
           choice_from_peer_.choose_frames(costs_.frames_are_faster());
  return rings_.context.settings.progress_thread &&
         choice_to_peer_.choose_frames(theirs_->likes_frames.load(std::memory_order_relaxed) != 0);
}

void ShmConnection::on_framed(size_t length) {
  costs_.on_framed(length, now());
  publish_costs();
}

// The peer reads that cache line for every frame, so it is written only for a change.
void ShmConnection::publish_costs() {
  const uint32_t likes = costs_.frames_are_faster() ? 1 : 0;
  if (ours_->likes_frames.load(std::memory_order_relaxed) != likes)
    ours_->likes_frames.store(likes, std::memory_order_relaxed);
}

std::optional<RemoteMr> ShmConnection::expose(Piece piece) {
  if (!rings_.context.settings.single_copy) return std::nullopt;
  return RemoteMr{reinterpret_cast<uintptr_t>(piece.start), reinterpret_cast<uintptr_t>(&cookie_), piece.length};
}

Connection::Start ShmConnection::start(Transfer& transfer) {
  if (transfer.write || !rings_.context.settings.single_copy) return Start::kRefused;
  if (peer_process_ == 0) return copy_twice("the sender is in another PID namespace");
  // The cookie is read last. It shows that the offer still stood, and that the process is the one that made it.
  uint64_t cookie = 0;
  const std::array<iovec, 2> local{{{transfer.local.start, transfer.local.length}, {&cookie, sizeof cookie}}};
  const std::array<iovec, 2> remote{
      {{pointer_at(transfer.address), transfer.local.length}, {pointer_at(transfer.key), sizeof cookie}}};
  const Time began = now();
  const ssize_t copied = process_vm_readv(peer_process_, local.data(), local.size(), remote.data(), remote.size(), 0);
  if (copied < 0 && errno != EFAULT && errno != ESRCH) {
    peer_process_ = 0;
    return copy_twice(errno == EPERM ? "process_vm_readv is not permitted" : "process_vm_readv does not work");
  }
  const bool whole = copied == static_cast<ssize_t>(transfer.local.length + sizeof cookie);
  if (whole) costs_.on_direct(transfer.local.length, now() - began);
  publish_costs();
  // The kernel puts no barrier between its two reads, so a weakly ordered CPU may have read the cookie first.
  std::atomic_thread_fence(std::memory_order_acquire);
  const bool stood = cookie != 0 && cookie == theirs_->cookie.load() && !has_peer_closed();
  return whole && stood ? Start::kFinished : Start::kRefused;
}

}  // namespace xfer::shm
