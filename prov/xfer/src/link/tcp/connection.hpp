// A connection on one TCP socket. connection_life.cpp makes, watches and ends it, connection_sending.cpp writes its
// records, and connection_receiving.cpp reads the peer's.
//
// A socket that breaks does not say what has arrived. So each side keeps its records until the peer has counted them.
#pragma once

#include <sys/epoll.h>

#include <unordered_map>

#include "link/link.hpp"
#include "link/tcp/send_buffer.hpp"
#include "link/tcp/socket.hpp"
#include "link/wager.hpp"

namespace xfer::tcp {

class TcpConnection;

// What a connection needs from its link.
class Host {
 public:
  static constexpr size_t kLongestRead = size_t{64} << 10;

  Host(LinkContext& endpoint, const Port& own, SoftNic& domains) : context(endpoint), port(own), nic(domains) {}

  // The connection's do_deferred_work follows, at this poll or the next.
  virtual void defer(TcpConnection& connection) = 0;
  // It has been dialled, or its caller has been accepted.
  virtual void on_member(TcpConnection& connection) = 0;
  // Someone must send what is kept back if the application makes no further call. Whoever has armed the link is asleep.
  [[nodiscard]] bool is_attended() const { return context.settings.progress_thread && !is_armed; }

  LinkContext& context;
  const Port& port;
  SoftNic& nic;
  const Descriptor epoll{epoll_create1(EPOLL_CLOEXEC), "epoll_create1"};
  std::vector<std::byte> scratch;  // into which every connection reads
  uint64_t polls = 0;
  bool is_polling = false;
  bool is_armed = true;
  std::unordered_map<Name, unsigned, NameHash> hang_ups;  // in a row and without a word, by the name that was dialled
  Wager streams{std::chrono::microseconds(500)};          // that a short burst is the start of a long one
  Wager answers{std::chrono::microseconds(50)};           // that the application answers a message at once

 protected:
  ~Host() = default;
};

class TcpConnection final : public Connection, public ListNode<>, public ListNode<struct Deferred> {
 public:
  // Dials. A failure comes by on_closed.
  TcpConnection(Host& host, const Name& peer, ChannelEvents& owner);
  // For a caller, which is a stranger until a session takes it. Nobody hears of it before it has sent a whole frame.
  TcpConnection(Host& host, Descriptor socket);
  ~TcpConnection();

  // These three are for a poll, and return whether anything has happened. `ready` is as from epoll.
  bool on_ready(uint32_t ready);
  bool receive();
  bool do_deferred_work();
  // Due now and then.
  void trim();

  void close() override;
  [[nodiscard]] bool is_stranger() const { return is_stranger_; }
  [[nodiscard]] Time called_at() const { return since_; }
  // Whether receive() is all that a poll need do for it.
  [[nodiscard]] bool only_reads() const { return state_ == State::kOpen && !is_blocked_; }
  // Its owner has heard the last of it.
  [[nodiscard]] bool has_ended() const { return state_ == State::kEnded; }

 private:
  enum class State : uint8_t { kConnecting, kOpen, kDraining, kEnded };
  enum class Receipt : uint8_t { kNone, kSoon, kNow };

  // Up to this many frames or transfers between two polls leave at once. Later ones wait for company.
  static constexpr uint32_t kLongestBurst = 16;
  // The same while all bursts are longer than that.
  static constexpr uint32_t kLongestInStream = 1;
  // An application that has its message often reads its queue until that is empty, before it answers.
  static constexpr uint64_t kPollsForAnswer = 4;
  // The records that may await a receipt, and their bytes. One is sent unasked after an eighth of either.
  static constexpr uint32_t kWindow = 4096;
  static constexpr size_t kWindowBytes = size_t{1} << 20;

  std::byte* reserve(uint32_t size) override;
  bool commit(std::byte* frame, HeaderWord header, bool want_receipt) override;
  std::optional<RemoteMr> expose(Piece piece) override { return nic->pin(piece, kRemoteRead, true); }
  Start start(Transfer& transfer) override;
  void release() override;
  void probe() override;
  [[nodiscard]] std::string describe_device() const override { return "TCP"; }

  // Its life.
  TcpConnection(Host& host, ChannelEvents& owner, State state);
  void watch(int operation, uint32_t ready);
  void on_connected();
  void on_preamble(const Preamble& preamble);
  void turn_down(Ending ending, const Error& cause);
  void on_error(int error);
  void fail(Ending ending, Error cause);
  [[gnu::cold]] void violated(const char* what);
  void finish();

  // Sending.
  [[nodiscard]] bool has_room() const {
    return state_ == State::kOpen && appended_ - retired_ < kWindow && out_.size() < kWindowBytes;
  }
  void seal(std::byte* record, HeaderWord header, bool want_receipt);
  void append(Kind kind, Bytes body = {}, const Payload& payload = {});
  void send_or_keep();
  void flush();
  void send_receipt(bool want_receipt);
  void drop_sent_receipts();
  void on_count(uint32_t count);
  void end_transfer(std::vector<Transfer*>& transfers, Transfer::Outcome outcome);

  // Receiving.
  size_t read_some(bool& is_full);
  void parse(Bytes input);
  void on_record(HeaderWord header, const std::byte* record);
  void on_strangers_record(HeaderWord header, const std::byte* record);
  void on_own_record(HeaderWord header, Bytes body);
  void on_request(bool is_write, Bytes body);
  void expect(Payload payload, Bytes inside);
  size_t take_payload(Bytes input);
  void on_payload(size_t bytes);
  void on_bad_memory();
  void reject();
  void owe(Receipt receipt);

  Host& host_;
  Descriptor socket_;
  State state_;
  bool is_stranger_ = false;
  bool is_announced_ = false;  // its owner knows of it
  bool is_shifted_ = false;
  bool has_preamble_ = false;
  bool has_greeting_ = false;
  bool is_deaf_ = false;       // it drops whatever comes
  bool is_blocked_ = false;    // the socket is full
  bool is_wanted_ = false;     // its owner awaits on_writable
  bool is_answering_ = false;  // the last receipt that was wanted was soon followed by a frame
  bool is_probing_ = false;    // nothing has come since the last probe
  Receipt receipt_ = Receipt::kNone;
  Ending ending_ = Ending::kBroken;
  uint16_t port_ = 0;  // of the name that it dials

  // Counts of records.
  uint32_t appended_ = 0;
  uint32_t retired_ = 0;
  uint32_t at_peers_kernel_ = 0;
  uint32_t handled_ = 0;  // of the peer's
  uint32_t told_ = 0;

  uint32_t untold_bytes_ = 0;
  uint32_t answers_ = 0;  // kData that has not been retired
  uint32_t burst_ = 0;
  uint32_t longest_unbatched_ = kLongestBurst;
  uint64_t burst_began_ = 0;  // at this poll
  uint64_t asked_at_ = 0;     // this poll, for a receipt
  Wager* wager_ = nullptr;    // on which something waits
  Time waiting_since_{};

  SendBuffer out_;
  std::vector<Transfer*> reads_;  // under way, oldest first
  std::vector<Transfer*> writes_;
  size_t moving_bytes_ = 0;
  const Transfer* rejected_ = nullptr;

  std::vector<std::byte> unparsed_;  // the start of a record
  Payload sink_;                     // where the next bytes go

  Time since_{};  // a stranger's call, or else the last of the life_signs_
  uint64_t life_signs_ = UINT64_MAX;
  Error cause_;
};

}  // namespace xfer::tcp
