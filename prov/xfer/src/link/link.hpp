// What the session layer asks of a link, and what a link tells it.
//
// A link raises events only from its poll, its tick and its reactor handlers, never from within a call on one of its
// channels. A handler may call any channel.
#pragma once

#include <rdma/fi_ext_xfer.h>

#include "base/clock.hpp"
#include "base/dumps.hpp"
#include "base/error.hpp"
#include "base/list.hpp"
#include "base/name.hpp"
#include "base/reactor.hpp"
#include "base/settings.hpp"
#include "link/frame.hpp"
#include "link/network_watch.hpp"
#include "memory/mr.hpp"

namespace xfer {

class Channel;
class Connection;

// A direct copy between local memory and a peer's RemoteMr. A protocol owns it, and keeps it until it ends.
struct Transfer {
  enum class Outcome : uint8_t {
    kDone,
    kRejected,     // the peer's side refused the address or key, and nothing was moved
    kInterrupted,  // the connection failed; any part may have been moved
  };

  virtual ~Transfer() = default;
  virtual void on_end(Outcome /*outcome*/) {}

  Piece local;  // at most the connection's max_transfer. Starting it may shorten it
  Piece whole;  // the local memory that this transfer and those around it use
  uint64_t address = 0;
  uint64_t key = 0;
  bool write = false;
  bool until_visible = false;  // it ends only after a flush, so a write once the peer's CPU can see it
  bool timed = false;          // by the session's lanes
  bool on_lane = false;
  bool watched = false;       // by its owner, who wants `changes`
  uint64_t changes;           // the peer's change_count(), as that flush has read it
  Registration registration;  // held while it runs
};

// A local and a remote address, both with port 0, so that all of a host's endpoints share what is known of it.
struct Path {
  Name from;  // a wildcard leaves it to the routing table
  Name to;

  auto operator<=>(const Path&) const = default;  // NOLINT(modernize-use-nullptr): clang-tidy 14 misreads this
};

struct Dial {
  Path path;
  uint16_t port = 0;              // on a link with rails, 0 only asks whether the path works, and is then refused
  std::optional<Name> expects{};  // the peer's own name, where the address might be another host's
  bool dumps = false;             // whether to write a dump if the path cannot be resolved
  Connection* primary = nullptr;  // if it is for a lane
  bool deep = false;              // the last connection was cramped
};

// Why a channel has ended.
enum class Ending : uint8_t {
  kBroken,         // a side closed it, or it failed: dialling again may work
  kBusy,           // the peer has no room for another connection now
  kPathLost,       // the same, and its path is to blame
  kRefused,        // nothing listens at the name, or the peer is gone
  kRefusedOnPath,  // the same, unless the peer has only lost its device at that address
  kNoRoute,        // worth waiting out only for a peer that has been reached before
  kFatal,          // dialling again cannot help
};

// What the peer's host has said while a dial is unanswered.
enum class HostReply : uint8_t {
  kAlive,     // its kernel is up, so a listener has the dial and its process has yet to answer
  kRejected,  // by the kernel of a listener that lags, or else by another program that has the port
};

// The owner of a channel. By itself it ignores everything.
class ChannelEvents {
 public:
  // Whether a caller is welcome that could be told to come back later.
  virtual bool has_room_for_caller() { return true; }
  // A peer has called. It comes before on_established only on a link where a caller can take its time in between.
  virtual void on_caller(Channel& /*channel*/) {}
  // The peer has dialled a lane of a connection. The handler takes the lane over, or throws to refuse it.
  virtual void on_lane(Connection& /*lane*/) { throw Error(FI_ENOENT, "it asks for a lane of an unknown connection"); }
  virtual void on_host_reply(const Channel& /*dial*/, HostReply /*reply*/) {}
  // No frame comes before this.
  virtual void on_established(Connection& /*connection*/) {}
  // `header` is a private copy whose size has been checked: from its own size to kMaxFrame. `frame` points at that
  // many bytes, valid during the call, which the peer may still be able to change.
  virtual void on_frame(Connection& /*connection*/, HeaderWord /*header*/, const std::byte* /*frame*/) {}
  // The next `count` committed frames have reached the peer's side, which delivers them even if the connection fails.
  virtual void on_transmitted(uint32_t /*count*/) {}
  virtual void on_writable() {}
  virtual void on_transfer(Connection& /*connection*/, Transfer& /*transfer*/, Transfer::Outcome /*outcome*/) {}
  // Just before on_closed, in order: each committed frame that on_transmitted did not cover. It may have arrived.
  virtual void on_unconfirmed(Bytes /*frame*/) {}
  // The last event of a channel that its owner has dialled or heard of. Every frame that arrived has been delivered,
  // and every transfer has ended.
  virtual void on_closed(Channel& /*channel*/, Ending /*ending*/, const Error& /*cause*/) {}
};

// A connection in any state. Its link owns it, and destroys it after on_closed.
class Channel {
 public:
  explicit Channel(ChannelEvents& owner) : events(&owner) {}

  // Ends it, at once for the peer's access to local memory. Frames that have arrived are still delivered, but
  // nothing more can be sent or started. It may be called again, and from within on_closed.
  virtual void close() = 0;
  // Makes a dead path show itself, by on_closed. A dial asks the peer's host instead, and on_host_reply may follow.
  virtual void probe() {}
  // For messages: the device and port that it leaves by. Empty if it has none, or none yet.
  [[nodiscard]] virtual std::string describe_device() const { return {}; }

  // Closes it, and hears no more of it.
  void abandon() {
    static ChannelEvents nobody;
    events = &nobody;
    close();
  }

  ChannelEvents* events;
  Path path;                 // wildcards where no network is crossed
  bool is_fallback = false;  // as its link is
  Duration silence{};        // for which it had no answer, if it has timed out by another rule than a NIC's

 protected:
  ~Channel() = default;
};

// An established channel: the only kind that can send. It delivers frames in order, each at most once, and none before
// the writes that were started on it earlier have landed.
class Connection : public Channel {
 public:
  // The classes for which the eager send has an instantiation of its own.
  enum class Type : uint8_t { kAny, kShm, kVerbs };
  static constexpr size_t kTypes = 3;

  enum class Hold : uint8_t {
    kNo,
    kForCall,  // and released at its end
    kForMore,  // until something else ends the batch
  };

  enum class Start : uint8_t {
    kStarted,   // on_transfer follows
    kFinished,  // and no event follows
    kBusy,      // on_writable follows
    kRefused,   // the bytes must travel in frames
  };

  // `counter` is raised for each message that is sent on it.
  Connection(ChannelEvents& owner, uint64_t& counter, Type of = Type::kAny)
      : Channel(owner), sends(counter), type(of) {}

  // Room for one frame of `size` bytes, header included, or null until on_writable.
  virtual std::byte* reserve(uint32_t size) = 0;
  // Sends the frame just reserved, whose header the link writes. With `want_receipt`, on_transmitted covers it soon.
  // Returns whether the frame went inside the work request.
  virtual bool commit(std::byte* frame, HeaderWord header, bool want_receipt) = 0;
  // For the eager send. A link may shadow it with a quicker one, and a null from that means: call reserve.
  std::byte* try_reserve(uint32_t size) { return reserve(size); }

  // Lets the peer read the start of a payload, at its own address. Empty if the bytes must travel in frames.
  virtual std::optional<RemoteMr> expose(Piece piece) {
    return nic != nullptr ? nic->registration_of(piece, {}, kRemoteRead) : std::nullopt;
  }
  // GPU memory is given to these two only where there is a `nic`, which may refuse it.
  virtual Start start(Transfer& transfer) = 0;
  // Whether a peer on this host has given up its side, and with it the memory that it has offered.
  [[nodiscard]] virtual bool has_peer_closed() const { return false; }
  // Whether start() can use the key.
  [[nodiscard]] bool reaches(uint64_t key) const { return nic == nullptr || nic_of(key) == peer_nic; }

  [[nodiscard]] bool is_held() const { return held != Hold::kNo; }
  // Sends what it has kept back while it was `held`. A poll does so too, and so does a frame that is not held.
  virtual void release() {}
  // Whether an acknowledgement had better wait for the next frame, or else a few polls. It is then sent `held`.
  virtual bool delays_ack() { return false; }

  // Whether payload that could be copied directly had better travel in frames.
  enum class Way : uint8_t { kFromPeer, kToPeer };
  virtual bool prefers_frames(Way /*way*/) { return false; }
  // Such payload begins to come from the peer, and has come.
  virtual void on_framing() {}
  virtual void on_framed(size_t /*length*/) {}
  // Makes a peer that only sends hear what has been sent to it. A link with credits does that by itself.
  virtual void demand_poll() {}

  uint64_t& sends;
  const Type type;
  // Only within a host. A committed frame is already the peer's, so on_transmitted and on_unconfirmed never come, and
  // the session ends with the connection.
  bool lossless = false;
  // It leads to this very endpoint, so there is nobody to greet.
  bool loops_back = false;
  // Set by its owner while eager frames need no check of the session's state.
  bool admitted = false;
  // Set by its owner while more is to follow, so that frames and transfers may share one doorbell.
  Hold held = Hold::kNo;
  // Its transfers keep waiting for room, and a deep connection would have more.
  bool cramped = false;
  // A write with a stale key only breaks it, and is never reported as rejected.
  bool hides_rejections = false;
  size_t max_transfer = size_t{1} << 30;
  Nic* nic = nullptr;     // null where the target's CPU performs all RMA
  NicSet peer_nic = 0;    // at the other end
  size_t most_rails = 1;  // that both ends allow

 protected:
  ~Connection() = default;
};

// A part of a link at which something may arrive.
class Polled : public ListNode<> {
 public:
  // Delivers what has arrived, and returns whether there was anything.
  virtual bool poll() = 0;

 protected:
  ~Polled() { List<Polled>::remove_if_held(*this); }
};

// What an endpoint gives its links.
struct LinkContext {
  // As the function of that name, but it scans the interfaces only just after they have changed.
  [[nodiscard]] bool is_local(const Name& name) const {
    if (name.is_loopback() || !is_network_current()) return xfer::is_local(name);
    return std::ranges::count(network.addresses, name.with_port(0)) != 0;
  }

  const Settings& settings;
  Reactor& reactor;
  fi_xfer_counts& counts;
  Dumps& dumps;
  ChannelEvents& callers;  // owns each connection that a peer makes
  const LocalNetwork& network;
  std::function<bool()> is_network_current;
  List<Polled> polled{};
  // A queue's read polls these two with no virtual call.
  Polled* rings = nullptr;         // the shared-memory link's
  Polled* first_queues = nullptr;  // the verbs link's, which are among `polled` too
};

// One way of reaching peers, for one endpoint. Destroying it ends its channels, with no events.
class Link {
 public:
  virtual ~Link() = default;

  // Null if this link does not lead there, and then `why_not` may say why. With FI_ECONNREFUSED (nobody is there)
  // or FI_EAGAIN (somebody is) it is the right link, but not yet, and no other is tried. Later failures come by
  // on_closed.
  virtual Channel* dial(const Dial& dial, ChannelEvents& owner, Error& why_not) = 0;
  // Whether the session chooses among paths for it. Otherwise each dial goes to the peer's route.
  [[nodiscard]] virtual bool has_rails() const { return false; }
  // Whether it stands in for the link with rails, where that fails.
  [[nodiscard]] virtual bool is_fallback() const { return false; }
  // How many of its connections an endpoint should keep. 0 if they need no bound, and dials no pacing.
  [[nodiscard]] virtual size_t connection_limit() const { return 0; }
  // With a limit: how many there are, in any state. Lanes do not count.
  [[nodiscard]] virtual size_t connections() const { return 0; }

  // Housekeeping. It is due again within tick_interval(), which any other call may shorten.
  virtual void tick(Time /*now*/) {}
  [[nodiscard]] virtual Duration tick_interval() const { return kForever; }
  // Makes the reactor's descriptor readable when something arrives. The caller polls once more before it sleeps.
  virtual void arm() {}

  // For messages: what carries its channels.
  [[nodiscard]] virtual const char* medium() const { return "this endpoint's own memory"; }
  [[nodiscard]] virtual std::optional<fi_xfer_rail_counts> rail_counts(size_t /*index*/) const { return {}; }
};

}  // namespace xfer
