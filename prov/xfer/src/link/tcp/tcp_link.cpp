#include "link/tcp/tcp_link.hpp"

#include <sys/socket.h>

#include "base/process_limits.hpp"
#include "link/tcp/connection.hpp"

namespace xfer::tcp {
namespace {

using namespace std::chrono_literals;

constexpr Duration kAcceptPause = 100ms;
constexpr Duration kUpkeepInterval = 1s;
constexpr size_t kMostDefaultConnections = 4096;
constexpr size_t kMostStrangers = 1024;
// Beside another link, sockets that have been quiet for so many polls are asked only at every eighth.
constexpr uint64_t kQuietPolls = 1024;

// The link is polled only while it has members, so it costs the other links nothing until it is used. Otherwise, and
// while somebody sleeps, the reactor watches its sockets.
class TcpLink final : public Link, Host, Polled {
 public:
  TcpLink(const Port& own, SoftNic& domains, LinkContext& endpoint) : Host(endpoint, own, domains) {}
  TcpLink(const TcpLink&) = delete;
  TcpLink& operator=(const TcpLink&) = delete;
  ~TcpLink() override {
    for (List<TcpConnection>* list : {&members_, &strangers_}) {
      while (!list->empty()) delete &list->pop_front();
    }
  }

  Channel* dial(const Dial& dial, ChannelEvents& owner, Error& /*why_not*/) override {
    scratch.resize(kLongestRead + kMaxFrame);
    auto* connection = new TcpConnection(*this, dial.path.to.with_port(dial.port), owner);
    on_member(*connection);
    return connection;
  }

  [[nodiscard]] bool is_fallback() const override { return true; }
  [[nodiscard]] size_t connections() const override { return member_count_; }
  [[nodiscard]] size_t connection_limit() const override {
    return context.settings.max_connections != 0 ? context.settings.max_connections : default_limit_;
  }

  void tick(Time now) override {
    if (!deferred_.empty()) poll();
    if (resume_at_ && now >= *resume_at_) {
      resume_at_.reset();
      listener_.resume();
    }
    if (now < next_upkeep_) return;
    next_upkeep_ = now + kUpkeepInterval;
    for (TcpConnection& member : members_) member.trim();
    while (!strangers_.empty() && now - strangers_.front().called_at() > context.settings.patience()) drop_stranger();
  }

  [[nodiscard]] Duration tick_interval() const override {
    if (!deferred_.empty()) return 1ms;
    if (resume_at_) return kAcceptPause;
    return members_.empty() && strangers_.empty() ? kForever : kUpkeepInterval;
  }

  void arm() override {
    is_armed = true;
    sockets_.resume();
  }

  [[nodiscard]] const char* medium() const override { return "TCP"; }

 private:
  struct Lower {
    void operator()(bool* flag) const { *flag = false; }
  };

  void defer(TcpConnection& connection) override {
    deferred_.add_once(connection);
    context.polled.add_once(*this);
  }

  void on_member(TcpConnection& connection) override {
    if (List<TcpConnection>::holds(connection)) {
      strangers_.remove(connection);
      --stranger_count_;
    }
    members_.push_back(connection);
    ++member_count_;
    context.polled.add_once(*this);
    default_limit_ = std::clamp<size_t>(descriptors_ / 2, 1, kMostDefaultConnections);
  }

  // Whoever sleeps on the sockets has to arm them again.
  bool poll() override {
    const bool any = poll_sockets();
    if (any && is_armed && !members_.empty()) {
      disarm();
      bell_.ring();
    }
    return any;
  }

  // Or every packet would wake the service thread.
  void disarm() {
    is_armed = false;
    sockets_.pause();
  }

  // What the last poll or the application has kept back leaves first, and what the handlers send leaves last.
  template <typename Read>
  bool within_poll(Read read) {
    const std::unique_ptr<bool, Lower> polling(&is_polling);
    is_polling = true;
    bool any = !deferred_.empty() && do_deferred_work();
    if (read()) any = true;
    if (!deferred_.empty() && do_deferred_work()) any = true;
    context.counts.most_connections = std::max<uint64_t>(context.counts.most_connections, member_count_);
    if (members_.empty() && deferred_.empty()) {
      List<Polled>::remove_if_held(*this);
      arm();
    }
    return any;
  }

  bool poll_sockets() {
    ++polls;
    const bool has_company = context.rings != nullptr || context.first_queues != nullptr;
    const bool skips = has_company && !is_armed && polls - busy_at_ > kQuietPolls && polls % 8 != 0;
    const bool any = within_poll([&] { return !skips && read_sockets(); });
    if (any) busy_at_ = polls;
    return any;
  }

  // Asking a lone socket saves a system call for each message.
  bool read_sockets() {
    if (member_count_ == 1 && stranger_count_ == 0 && members_.front().only_reads()) return members_.front().receive();
    std::array<epoll_event, 64> ready;
    const int count = epoll_wait(epoll.get(), ready.data(), ready.size(), 0);
    for (int index = 0; index < count; ++index)
      static_cast<TcpConnection*>(ready[index].data.ptr)->on_ready(ready[index].events);
    return count > 0;
  }

  bool do_deferred_work() {
    due_.append(deferred_);
    bool any = false;
    while (!due_.empty()) {
      TcpConnection& connection = due_.pop_front();
      if (connection.do_deferred_work()) any = true;
      if (!connection.has_ended()) continue;
      --(connection.is_stranger() ? stranger_count_ : member_count_);
      delete &connection;
    }
    return any;
  }

  // The oldest goes, unless its greeting has come meanwhile. An honest one dials again.
  void drop_stranger() {
    within_poll([&] {
      if (strangers_.empty()) return false;
      TcpConnection& oldest = strangers_.front();
      oldest.receive();
      if (oldest.is_stranger()) oldest.close();
      return true;
    });
  }

  // Callers wait in the kernel's queue meanwhile.
  void pause_accepting() {
    listener_.pause();
    resume_at_ = now() + kAcceptPause;
  }

  void accept() {
    Descriptor socket = port.accept();
    if (!socket) return on_failed_accept();
    if (stranger_count_ >= std::clamp<size_t>(descriptors_ / 8, 1, kMostStrangers)) drop_stranger();
    scratch.resize(kLongestRead + kMaxFrame);
    strangers_.push_back(*new TcpConnection(*this, std::move(socket)));
    ++stranger_count_;
  }

  void on_failed_accept() {
    if (errno != EMFILE && errno != ENFILE && errno != ENOMEM && errno != ENOBUFS) return;
    if (!strangers_.empty()) return drop_stranger();
    XFER_FALLBACK(FI_LOG_EP_CTRL, "%s", Error::from_errno("cannot accept a peer on TCP").what());
    // A caller that was left waiting would take this process for stopped, and wait for ever.
    spare_ = {};
    const Preamble refusal{.flags = Preamble::kLacksDescriptors};
    if (const Descriptor socket = port.accept();
        !socket || send(socket.get(), &refusal, sizeof refusal, MSG_NOSIGNAL) < 0)
      pause_accepting();
    spare_ = make_spare();
  }

  static Descriptor make_spare() { return Descriptor(epoll_create1(EPOLL_CLOEXEC)); }

  // It owns the connections on these two.
  List<TcpConnection> members_;
  List<TcpConnection> strangers_;  // oldest first
  size_t member_count_ = 0;
  size_t stranger_count_ = 0;
  List<TcpConnection, Deferred> deferred_;
  List<TcpConnection, Deferred> due_;  // those of them that this round has yet to serve
  const size_t descriptors_ = descriptor_limit();
  size_t default_limit_ = kMostDefaultConnections;
  uint64_t busy_at_ = 0;  // this poll
  Time next_upkeep_{};
  std::optional<Time> resume_at_;
  Descriptor spare_ = make_spare();
  Doorbell bell_;
  Reactor::Watch bell_watch_{context.reactor, bell_.fd(), [this] { bell_.clear(); }};
  Reactor::Watch listener_{context.reactor, port.fd(), [this] { accept(); }};
  Reactor::Watch sockets_{context.reactor, epoll.get(), [this] {
                            if (!members_.empty()) disarm();
                            busy_at_ = polls;
                            poll_sockets();
                          }};
};

}  // namespace

std::unique_ptr<Link> make_link(const Port& port, SoftNic& nic, LinkContext& context) {
  return std::make_unique<TcpLink>(port, nic, context);
}

}  // namespace xfer::tcp
