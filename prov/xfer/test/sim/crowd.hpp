// A link to more peers than there could be endpoints. Each is a few words of script, which greets, returns every
// message and agrees to every close.
#pragma once

#include <deque>
#include <map>

#include "link/link.hpp"
#include "session/wire.hpp"

namespace xfer::sim {

class Crowd final : public Link, Polled {
 public:
  // The connection manager, as Linux's is.
  static constexpr Duration kTimeToConnect = std::chrono::milliseconds(1);
  static constexpr size_t kBacklog = 1024;
  static constexpr Duration kRepeat = std::chrono::seconds(4);

  struct Member {
    uint64_t received = 0;
    unsigned drops = 0;  // of further requests, since all others dial it too. Its kernel still answers probes
    bool is_dead = false;
  };

  Crowd(LinkContext& context, size_t size);

  // The one made last.
  static Crowd& current();
  // For the next endpoint.
  static inline size_t next_size = 0;
  // Number 0 is the endpoint itself.
  static Name name_of(size_t number);

  Channel* dial(const Dial& dial, ChannelEvents& owner, Error& why_not) override;
  [[nodiscard]] size_t connection_limit() const override { return context_.settings.max_connections; }
  [[nodiscard]] size_t connections() const override { return ends_.size(); }
  [[nodiscard]] bool has_rails() const override { return true; }
  bool poll() override;

  std::vector<Member> members;
  uint64_t dials = 0;
  uint64_t overflows = 0;  // of the backlog
  size_t most_connections = 0;

 private:
  struct End final : Connection {
    End(Crowd& of, ChannelEvents& owner, size_t to, uint64_t numbered);

    std::byte* reserve(uint32_t size) override { return is_closed ? nullptr : crowd.room_for(size); }
    bool commit(std::byte* frame, HeaderWord header, bool want_receipt) override;
    Start start(Transfer& /*transfer*/) override { return Start::kRefused; }
    void close() override { close(Ending::kBroken); }
    void close(Ending ending);
    void probe() override;

    Crowd& crowd;
    size_t member;
    uint64_t dial;
    bool is_established = false;
    bool is_probing = false;
    bool is_closed = false;
  };

  struct Request {
    uint64_t dial;
    bool is_probe;
  };

  // A frame has arrived at the member, and this is its answer, if the size is not 0.
  struct Reply {
    End* end;
    HeaderWord header;
    std::array<std::byte, sizeof(FrameHeader) + sizeof(wire::Greeting) + sizeof(Name)> frame;
  };

  std::byte* room_for(uint32_t size);
  void answer(End& end, HeaderWord header);
  void ask(Request request);
  void serve(Request request);
  bool manage_connections();

  LinkContext& context_;
  std::map<uint64_t, End> ends_;  // by their dials
  std::array<std::byte, kMaxFrame> frame_{};
  std::deque<Reply> replies_;
  std::deque<std::pair<End*, Ending>> closed_;
  std::deque<Request> backlog_;
  std::deque<std::pair<Time, Request>> repeats_;
  Time manager_free_at_{};
};

}  // namespace xfer::sim
