#include <sys/socket.h>

#include "link/tcp/connection.hpp"

namespace xfer::tcp {
namespace {

// An iWARP listener hangs up on every dial, whereas a peer that dies does so once, and then refuses.
constexpr unsigned kHangUpsOfIwarp = 2;

}  // namespace

TcpConnection::TcpConnection(Host& host, ChannelEvents& owner, State state)
    : Connection(owner, host.context.counts.tcp_sends), host_(host), state_(state) {
  is_fallback = true;
  nic = &host.nic;
  peer_nic = nic_set(kSoftNic);
  max_transfer = kLargestTransfer;
}

TcpConnection::TcpConnection(Host& host, const Name& peer, ChannelEvents& owner)
    : TcpConnection(host, owner, State::kConnecting) {
  is_announced_ = true;
  port_ = peer.port;
  path.to = peer.with_port(0);
  const auto earlier = host.hang_ups.find(peer);
  is_shifted_ = earlier != host.hang_ups.end() && earlier->second >= kHangUpsOfIwarp;
  try {
    socket_ = connect_to(listening_address(peer, is_shifted_), host.port);
    watch(EPOLL_CTL_ADD, EPOLLOUT);
  } catch (const Error& cause) {
    if (cause.code() == FI_ECONNREFUSED) {
      on_error(ECONNREFUSED);
    } else {
      const bool is_lasting = cause.code() == FI_EMFILE || cause.code() == FI_ENOMEM;
      fail(is_lasting ? Ending::kFatal : cause.code() == FI_ENETUNREACH ? Ending::kNoRoute : Ending::kBroken, cause);
    }
  }
}

TcpConnection::TcpConnection(Host& host, Descriptor socket) : TcpConnection(host, host.context.callers, State::kOpen) {
  socket_ = std::move(socket);
  is_stranger_ = true;
  since_ = now();
  path = {local_end(socket_), remote_end(socket_)};
  watch(EPOLL_CTL_ADD, EPOLLIN);
}

// Closing alone would leave the socket in the set while a child that is about to exec holds it.
TcpConnection::~TcpConnection() {
  if (socket_) epoll_ctl(host_.epoll.get(), EPOLL_CTL_DEL, socket_.get(), nullptr);
  List<TcpConnection>::remove_if_held(*this);
  List<TcpConnection, Deferred>::remove_if_held(*this);
}

void TcpConnection::watch(int operation, uint32_t ready) {
  epoll_event event{.events = ready, .data = {.ptr = this}};
  if (epoll_ctl(host_.epoll.get(), operation, socket_.get(), &event) != 0) throw Error::from_errno("epoll_ctl");
}

bool TcpConnection::on_ready(uint32_t ready) {
  if (state_ == State::kConnecting) {
    on_connected();
  } else if (state_ == State::kOpen) {
    if ((ready & EPOLLOUT) != 0) flush();
    if (ready != EPOLLOUT) receive();
  }
  return true;
}

void TcpConnection::on_connected() {
  if (const int error = outcome_of_connect(socket_); error != 0) return on_error(error);
  path.from = local_end(socket_);
  watch(EPOLL_CTL_MOD, EPOLLIN);
  state_ = State::kOpen;
  const Preamble preamble{.flags = is_shifted_ ? uint16_t{Preamble::kShifted} : uint16_t{0}};
  send(socket_.get(), &preamble, sizeof preamble, MSG_NOSIGNAL | MSG_MORE);  // a failure shows again at the greeting
  events->on_established(*this);
}

// What is not xfer gets no answer at all.
void TcpConnection::on_preamble(const Preamble& preamble) {
  has_preamble_ = true;
  if (!is_stranger_ && !is_shifted_) host_.hang_ups.erase(path.to.with_port(port_));
  uint16_t acceptors_flags = preamble.flags;
  if (is_stranger_ && preamble.magic == kWireMagic) {
    if (((preamble.flags & Preamble::kShifted) != 0) != host_.port.is_shifted)
      return turn_down(Ending::kFatal, {FI_ENOENT, "it looks for another endpoint"});
    acceptors_flags = events->has_room_for_caller() ? 0 : Preamble::kBusy;
    const Preamble answer{.flags = acceptors_flags};
    send(socket_.get(), &answer, sizeof answer, MSG_NOSIGNAL);
  }
  try {
    check_wire_version(preamble.magic, preamble.version);
  } catch (const Error& cause) {
    return turn_down(Ending::kFatal, cause);
  }
  if ((acceptors_flags & Preamble::kLacksDescriptors) != 0)
    turn_down(Ending::kFatal, {FI_EMFILE, "it has no descriptor left: its RLIMIT_NOFILE (ulimit -n) is too low"});
  if ((acceptors_flags & Preamble::kBusy) != 0)
    turn_down(Ending::kBusy, {FI_EAGAIN, "it has as many connections as its FI_XFER_MAX_CONNECTIONS allows"});
}

// This outweighs an earlier failure to send, which the peer's hanging up has caused.
void TcpConnection::turn_down(Ending ending, const Error& cause) {
  is_deaf_ = true;
  fail(ending, cause);
  ending_ = ending;
  cause_ = cause;
}

// 0 stands for the end of the stream.
void TcpConnection::on_error(int error) {
  if (state_ >= State::kDraining) return;
  if (port_ != 0 && !has_preamble_) {
    const Name peer = path.to.with_port(port_);
    if (state_ == State::kOpen && !is_shifted_) {
      ++host_.hang_ups[peer];
    } else {
      host_.hang_ups.erase(peer);
    }
  }
  if (error == ECONNREFUSED && !is_shifted_) {
    return fail(Ending::kRefused,
                {FI_ECONNREFUSED, "no endpoint listens on TCP at that address",
                 "check the address, and that the peer's process is running, with tcp in its FI_XFER_LINKS. "
                 "On TCP it listens at its own address alone"});
  }
  if (error == 0) return fail(Ending::kBroken, {FI_ECONNRESET, "it disconnected"});
  if (error == ESTALE) return fail(Ending::kBroken, {FI_ECONNABORTED, "a region was closed while it was being read"});
  if (error == EFAULT)
    return fail(Ending::kFatal, {FI_EFAULT, "a buffer is not mapped", "keep it until its completion"});
  fail(Ending::kBroken, {error == EPIPE ? FI_ECONNRESET : error, "its socket failed: " + error_text(error)});
}

// The peer's kernel answers for a process that is stopped. While that does not read, the kernel is asked ever more
// seldom, so a longer silence is borne. A new connection then shows whether the host is there.
void TcpConnection::probe() {
  if (state_ != State::kOpen || is_stranger_) return;
  flush();
  const Backlog backlog = backlog_of(socket_);
  const bool has_answered = std::exchange(life_signs_, backlog.life_signs) != backlog.life_signs;
  if (has_answered || backlog.is_empty) since_ = now();
  const bool is_drained = backlog.is_empty && !out_.has_unsent();
  // The peer reads all that its kernel has before it closes, so frames need not wait for a process that is silent.
  if (is_drained && std::exchange(is_probing_, true) && reads_.empty() && writes_.empty()) {
    at_peers_kernel_ = appended_;
    host_.defer(*this);
  }
  if (!is_blocked_ && (is_drained || appended_ != retired_)) send_receipt(true);
  flush();
  const Duration silent_for = now() - since_;
  if (silent_for < host_.context.settings.patience() / (backlog.awaits_window ? 2 : 4)) return;
  give_up_sending(socket_);
  // Only these probes can have filled the socket of a peer that has yet to greet, and that must not use up its
  // deadline.
  if (backlog.awaits_window && !has_greeting_) return close();
  silence = silent_for;
  fail(Ending::kBroken, {FI_ETIMEDOUT, "its host has stopped answering on TCP"});
}

// The peer may be waiting for the receipt of its goodbye.
void TcpConnection::close() {
  if (state_ == State::kOpen && !is_stranger_ && handled_ != told_) send_receipt(false);
  flush();
  fail(Ending::kBroken, {FI_ECONNABORTED, "the connection was closed on this side"});
}

void TcpConnection::violated(const char* what) {
  is_deaf_ = true;
  fail(Ending::kFatal, {FI_EIO, format("it broke the protocol: %s", what)});
}

// After the shutdown the kernel acknowledges nothing more, and keeps what it has for finish() to read.
void TcpConnection::fail(Ending ending, Error cause) {
  if (state_ >= State::kDraining) return;
  is_deaf_ = is_deaf_ || state_ == State::kConnecting || is_stranger_ || sink_.exposure;
  state_ = State::kDraining;
  ending_ = ending;
  cause_ = std::move(cause);
  if (socket_) shutdown(socket_.get(), SHUT_RDWR);
  host_.defer(*this);
}

void TcpConnection::finish() {
  while (!is_deaf_ && receive()) {
  }
  while (!reads_.empty()) end_transfer(reads_, Transfer::Outcome::kInterrupted);
  while (!writes_.empty()) end_transfer(writes_, Transfer::Outcome::kInterrupted);
  for (; out_.size() != 0; out_.pop()) {
    if (out_.oldest_header().type() != kOwnType) events->on_unconfirmed(out_.oldest());
  }
  state_ = State::kEnded;
  if (is_announced_) return events->on_closed(*this, ending_, cause_);
  XFER_LOG(ending_ == Ending::kFatal ? FI_LOG_INFO : FI_LOG_DEBUG, FI_LOG_EP_CTRL, "dropped a caller from %s: %s",
           path.to.ip_text().c_str(), cause_.what());
}

// The receipt lets the peer do the same.
void TcpConnection::trim() {
  if (handled_ != told_) owe(Receipt::kNow);
  out_.trim();
  if (unparsed_.empty()) unparsed_.shrink_to_fit();
}

}  // namespace xfer::tcp
