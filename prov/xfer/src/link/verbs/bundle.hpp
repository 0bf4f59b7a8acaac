// The lanes of a connection, and the slicing of transfers over them and the connection itself, their leader.
#pragma once

#include <vector>

#include "link/link.hpp"
#include "link/verbs/pace.hpp"
#include "link/verbs/paths.hpp"

namespace xfer::verbs {

class Host;
class VerbsConnection;

class Bundle {
 public:
  Bundle(Host& host, VerbsConnection& leader);
  Bundle(const Bundle&) = delete;
  Bundle& operator=(const Bundle&) = delete;
  ~Bundle();

  Connection::Start stripe(Transfer& transfer, const Stripe& stripe);
  void on_slice_ended(const VerbsConnection& rail, size_t length);

  // For a lane that the peer has dialled. Throws if there are too many.
  void admit(VerbsConnection& lane);
  // After a lane has opened, or has begun to close.
  void update_leader();
  void remove(const VerbsConnection& lane);

  void close_lanes();
  [[nodiscard]] bool has_lanes() const { return ours_.size() > 1 || !theirs_.empty(); }
  [[nodiscard]] std::vector<const VerbsConnection*> open_rails() const;

 private:
  struct Member {
    VerbsConnection* connection;
    Time dialled{};
    Pace pace{};
  };

  void dial_lanes(Time now);
  [[nodiscard]] bool is_taken(const Path& path) const;
  [[nodiscard]] bool is_far(int card_node) const;
  void locate(std::span<std::byte> buffer);
  Connection::Start start_on(Member& member, Transfer& transfer, const Stripe& stripe, Time now);

  Host& host_;
  VerbsConnection& leader_;
  std::vector<Member> ours_;  // the leader, and the lanes that this side dialled
  std::vector<VerbsConnection*> theirs_;
  Time next_look_{};
  bool has_spare_path_ = false;  // at the last look
  const std::byte* located_ = nullptr;
  int buffer_node_ = -1;
};

}  // namespace xfer::verbs
