// A session's connections on further rails, and the slicing of large transfers over them.
//
// Frames take one connection, the primary. A lane carries only the transfers of the side that dialled it.
#pragma once

#include <vector>

#include "session/pace.hpp"
#include "session/paths.hpp"

namespace xfer {

// A shorter run of bytes gains nothing from a second rail, unless it is one of many pages.
inline constexpr size_t kSmallestStripe = size_t{64} << 10;
inline constexpr size_t kSmallestPage = size_t{4} << 10;

// Where a transfer's first remote byte is, on each of the peer's NICs for which a key is known.
class Places {
 public:
  struct Place {
    uint64_t address;
    uint64_t key;
  };

  void add(uint64_t address, uint64_t key) { places_[count_++] = {address, key}; }

  // Null if the connection leads to none of those NICs.
  [[nodiscard]] const Place* reached_by(const Connection& connection) const {
    for (const Place& place : std::span(places_.data(), count_)) {
      if (connection.reaches(place.key)) return &place;
    }
    return nullptr;
  }

 private:
  size_t count_ = 0;
  std::array<Place, kMostRails> places_;
};

class Lanes {
 public:
  // The primary's owner hears of the lanes' events, and passes on those below.
  Lanes(Connection& primary, Link& link, Paths& paths, fi_xfer_counts& counts)
      : link_(link), paths_(paths), counts_(counts), ours_{{&primary, true}} {}
  Lanes(const Lanes&) = delete;
  Lanes& operator=(const Lanes&) = delete;

  // Starts as much of the transfer as suits the rail that would finish it first, and shortens it to that. A page goes
  // whole. Now and then it dials lanes to the peer's addresses, and does not wait for them.
  Connection::Start start(Transfer& transfer, const Places& places, std::span<const Name> addresses, uint16_t port);

  // As for a Connection. A lane is held whenever the primary is.
  void release();

  // For a lane that the peer has dialled. Throws if there are too many.
  void admit(Connection& lane);
  void on_established(const Connection& lane);
  void on_slice_ended(const Connection& connection, size_t length);
  // For the primary too. After that only on_slice_ended, on_closed and empty may be called.
  void on_closed(const Channel& channel, Ending ending, const Error& cause);
  void close();
  // For a primary that is given up before its greeting is answered, and so has only the peer's lanes.
  void abandon();

  [[nodiscard]] bool empty() const { return ours_.size() == 1 && theirs_.empty(); }
  // The peer's NICs that our open lanes lead to.
  [[nodiscard]] NicSet remote_nics() const;
  // Our NICs, besides the primary's, that the peer's lanes lead to.
  [[nodiscard]] std::vector<Nic*> local_nics() const;
  // Those of the primary and of every open lane.
  [[nodiscard]] std::vector<Nic*> nics() const;
  // For a dump.
  [[nodiscard]] std::string describe() const;

 private:
  struct Lane {
    Connection* connection;
    bool open = false;
    Time dialled{};
    Pace pace{};
    const Gpu* judged_for = nullptr;
    bool is_nearest = false;  // to that GPU
  };

  [[nodiscard]] Connection& primary() const { return *ours_.front().connection; }
  void dial(std::span<const Name> addresses, uint16_t port, Time now);
  [[nodiscard]] bool is_taken(const Path& path) const;
  [[nodiscard]] bool is_far(const Path& path) const;
  void locate(const Piece& buffer);
  bool is_nearest_to_gpu(Lane& lane) const;
  Connection::Start start_on(Lane& lane, Transfer& transfer, const Places& places, Time now);

  Link& link_;
  Paths& paths_;
  fi_xfer_counts& counts_;
  std::vector<Lane> ours_;    // the primary, and the lanes that this side dialled
  std::vector<Lane> theirs_;  // open unless a newer one has taken its place
  bool closing_ = false;
  // Pages take one rail for a while, so that it need not be chosen for each.
  size_t run_lane_ = 0;
  size_t run_left_ = 0;
  Time next_look_{};
  bool has_spare_path_ = false;  // at the last look
  const std::byte* located_ = nullptr;
  int buffer_node_ = -1;
  const Gpu* gpu_ = nullptr;  // that holds the buffer
};

}  // namespace xfer
