// What the engine asks of a link, and what a link tells the engine.
//
// A link calls its LinkEvents only from poll(), tick() and its reactor handlers, never from within a call on one of
// its channels. The engine may call any channel from within an event.
#pragma once

#include <rdma/fi_ext_xfer.h>

#include <array>
#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "base/clock.hpp"
#include "base/error.hpp"
#include "base/list.hpp"
#include "base/name.hpp"
#include "base/settings.hpp"
#include "link/frame.hpp"
#include "memory/registration.hpp"

namespace xfer {

namespace shm {
class Hub;
}  // namespace shm

enum class LinkKind : uint8_t { kShm, kVerbs, kSelf };

// Memory that a peer may reach with a Transfer, for as long as this lives.
struct Exposure {
  uint64_t address = 0;
  uint64_t key = 0;
  Registration registration;
};

// A direct copy between local memory and a peer's Exposure. The engine owns it, and keeps it until it ends.
struct Transfer {
  enum class Outcome : uint8_t {
    kDone,
    kRejected,     // the peer's side refused the address or key, and nothing was moved
    kInterrupted,  // the connection failed; any part may have been moved
  };

  std::byte* local = nullptr;
  size_t length = 0;  // at most the connection's max_transfer
  uint64_t address = 0;
  uint64_t key = 0;
  bool write = false;
  bool until_visible = false;  // a write ends only once the peer's CPU can see it
  Registration registration;   // the link's, while it runs
  bool paced = false;          // the link's
  bool is_slice = false;       // the engine's
};

// A key works on one card of its owner's, whose number is the key's top byte. A set of cards has a bit for each.
using Cards = uint64_t;
inline constexpr unsigned kMostCards = 64;
inline constexpr unsigned kCardShift = 56;
constexpr Cards card_set(unsigned number) { return Cards{1} << number % kMostCards; }
constexpr Cards card_of(uint64_t key) { return card_set(static_cast<unsigned>(key >> kCardShift)); }

// A shorter run of bytes gains nothing from a second rail.
inline constexpr size_t kSmallestStripe = size_t{64} << 10;

// A transfer that may go by any rail.
struct Stripe {
  struct Place {
    uint64_t address;
    uint64_t key;
  };

  void add(uint64_t address, uint64_t key) { storage[count++] = {address, key}; }
  [[nodiscard]] std::span<const Place> places() const { return {storage.data(), count}; }

  std::span<std::byte> whole;  // the local memory that this transfer and those around it use
  size_t count = 0;
  std::array<Place, kMostRails> storage;  // of its first byte, on each of the peer's cards that is known
};

// Pins the application's memory so that peers can read and write it without this host's CPU. Each call is empty if
// the memory cannot be pinned.
class Card {
 public:
  explicit Card(unsigned numbered) : number(numbered) {}

  // Grants exactly `access`. No later exposure answers to the address and key of an earlier one, even if the card
  // uses the key again.
  virtual std::optional<Exposure> expose_region(void* start, size_t length, unsigned access) = 0;

  // Lets peers read a send's source, at its own address.
  virtual std::optional<Exposure> expose_source(const void* start, size_t length) = 0;

  const unsigned number;

 protected:
  ~Card() = default;
};

// How long a caller may take to greet.
inline Duration greeting_patience(const Settings& settings) {
  return settings.peer_deadline != Duration::zero() ? settings.peer_deadline : std::chrono::seconds(10);
}
inline Error ungreeted() { return {FI_ETIMEDOUT, "it did not greet within FI_XFER_PEER_DEADLINE"}; }

// What an unanswered dial has learnt of the peer.
enum class Life : uint8_t {
  kUnknown,
  kListening,   // a listener has the dial, and its process has yet to answer
  kTurnedAway,  // by the kernel of a listener that lags, or else by a stranger that has the port
};

// A connection in any state. Its link owns it, and destroys it after on_closed.
class Channel {
 public:
  // Ends it, at once for the peer's access to local memory. Frames that have arrived are still delivered, but
  // nothing more can be sent or started. It may be called again, and from within on_closed.
  virtual void close() = 0;

  // Makes a dead path show itself, by on_closed. A dial asks the peer's host instead, and may set `life`.
  virtual void probe() {}

  // For messages: the device and port that it leaves by. Empty if it has none, or none yet.
  [[nodiscard]] virtual std::string describe_device() const { return {}; }

  void* user = nullptr;           // the engine's
  bool has_alternatives = false;  // if this dial is given up, the next takes another path
  Life life = Life::kUnknown;     // the engine clears it

 protected:
  ~Channel() = default;
};

// An established channel: the only kind that can send. It delivers frames in order, each at most once.
class Connection : public Channel {
 public:
  enum class Start : uint8_t {
    kStarted,   // on_transfer follows
    kFinished,  // and no event follows
    kBusy,      // on_writable follows
    kRefused,   // the bytes must travel in frames
  };

  // Room for one frame of `size` bytes, header included, or null until on_writable.
  virtual std::byte* reserve(uint32_t size) = 0;

  // Sends the frame just reserved, whose header the link writes. With `want_receipt`, on_transmitted covers it soon.
  // Returns whether the frame went inside the work request.
  virtual bool commit(FrameHeader header, bool want_receipt) = 0;

  // Both of those in one, for a frame with up to kShortPayload bytes and no receipt. As many of the two words as there
  // is room for come before the payload. kNo leaves the frame to reserve and commit.
  enum class Sent : uint8_t { kNo, kInline, kCopied };
  virtual Sent send_short(HeaderWord /*header*/, uint64_t /*first*/, uint64_t /*second*/, const void* /*payload*/,
                          size_t /*length*/) {
    return Sent::kNo;
  }

  // Whether a message that could be read directly had better come in frames. If so, on_framed follows once it has.
  virtual bool prefers_frames() { return false; }
  virtual void on_framed(size_t /*length*/) {}

  // Lets the peer read a send's source. Empty if the bytes must travel in frames.
  virtual std::optional<Exposure> expose(const void* start, size_t length) = 0;

  virtual Start start(Transfer& transfer) = 0;

  // Starts as much of the transfer as suits the rail that the link chooses, and shortens it to that. Its own address
  // and key are among the places. The link may put others there, and may make a write last until it is visible.
  virtual Start stripe(Transfer& transfer, const Stripe& /*stripe*/) { return start(transfer); }

  // Whether start() can use the key.
  [[nodiscard]] bool reaches(uint64_t key) const { return card == nullptr || card_of(key) == peer_card; }

  // Null if start() can use none of them.
  [[nodiscard]] const Stripe::Place* place_among(const Stripe& stripe) const {
    for (const Stripe::Place& place : stripe.places()) {
      if (reaches(place.key)) return &place;
    }
    return nullptr;
  }

  // Makes a peer that only sends hear what has been sent to it. A link with credits does that by itself.
  virtual void demand_poll() {}

  // For a dump.
  [[nodiscard]] virtual std::string describe_rails() const { return "this host's memory"; }

  void* session = nullptr;  // the engine's, as `user` is

  LinkKind kind = LinkKind::kSelf;
  bool has_ring = false;  // it is a ShmConnection, to which the engine may write without a call
  // A committed frame is already the peer's: on_transmitted and on_unconfirmed never come, and it cannot be resumed.
  bool lossless = false;
  size_t max_transfer = size_t{1} << 30;

  // Frames take one rail. Lanes are further rails, for the transfers of the side that opened them. They close with
  // the connection, and one that fails in use fails the connection.
  Card* card = nullptr;              // null where the target's CPU performs all RMA
  Cards peer_card = 0;               // at the other end
  Cards lane_cards = 0;              // the peer's, that our lanes lead to
  std::vector<Card*> further_cards;  // ours besides `card`, that the peer's lanes lead to
  Name remote;                       // the peer's address at the other end, with port 0
  std::vector<Name> peer_addresses;  // where lanes may lead; the engine sets these two
  uint16_t peer_port = 0;

 protected:
  ~Connection() = default;
};

enum class Ending : uint8_t {
  kBroken,   // the path failed or a side closed it: dialling again may work
  kRefused,  // nothing listens at the name, or the peer is gone
  kNoRoute,  // worth waiting out only for a peer that has been reached before
  kFatal,    // dialling again cannot help
};

// A part of a link at which something may arrive.
class Polled : public ListNode<> {
 public:
  // Delivers what has arrived, and returns whether there was anything.
  virtual bool poll() = 0;

 protected:
  ~Polled() { List<Polled>::remove_if_held(*this); }
};

class LinkEvents {
 public:
  // What needs polling. Links put their parts here. Rings stand apart, since the engine can read them itself.
  List<Polled> polled_links;
  shm::Hub* rings = nullptr;

  // For an incoming connection `user` is null. No frame comes before this.
  virtual void on_established(Connection& connection) = 0;

  // `header` is a private copy whose size has been checked: from its own size to kMaxFrame. `frame` points at that
  // many bytes, valid during the call, which the peer may still be able to change.
  virtual void on_frame(Connection& connection, FrameHeader header, const std::byte* frame) = 0;

  // The next `count` committed frames have reached the peer's side, which delivers them even if the connection fails.
  virtual void on_transmitted(Connection& connection, uint32_t count) = 0;

  virtual void on_writable(Connection& connection) = 0;
  virtual void on_transfer(Transfer& transfer, Transfer::Outcome outcome) = 0;

  // Just before on_closed, in order: each committed frame that on_transmitted did not cover. It may have arrived.
  virtual void on_unconfirmed(Connection& connection, std::span<const std::byte> frame) = 0;

  // The last event of a channel that was dialled or established. Every frame that arrived has been delivered, and
  // every transfer has ended.
  virtual void on_closed(Channel& channel, Ending ending, const Error& cause) = 0;

 protected:
  ~LinkEvents() = default;
};

// A peer to dial. The last two are known only from an earlier connection of the session.
struct Destination {
  Name route;                    // the address that the application gave
  Name name;                     // the peer's own, once it is known
  std::span<const Name> others;  // its addresses, with port 0. Another host may have one of them too
  Name proven;                   // that connection's `remote`
};

// One way of reaching peers, for one endpoint. Destroying it ends its channels, with no events.
class Link {
 public:
  virtual ~Link() = default;

  // Null if this link does not lead there, and then `why_not` may say why. With FI_ECONNREFUSED (nobody is there)
  // or FI_EAGAIN (somebody is) it is the right link, but not yet, and no other is tried. Later failures come by
  // on_closed.
  virtual Channel* dial(const Destination& to, Error& why_not) = 0;

  // Housekeeping. It is due again within tick_interval(), which any other call may shorten.
  virtual void tick(Time now) = 0;
  [[nodiscard]] virtual Duration tick_interval() const = 0;

  // Makes the reactor's descriptor readable when something arrives. The caller polls once more before it sleeps.
  virtual void arm() = 0;

  // For messages: what carries its channels.
  [[nodiscard]] virtual const char* medium() const { return "this endpoint's own memory"; }
  [[nodiscard]] virtual std::optional<fi_xfer_rail_counts> rail_counts(size_t /*index*/) const { return {}; }
};

}  // namespace xfer
