#include "link/verbs/bundle.hpp"

#include <algorithm>

#include "base/numa.hpp"
#include "link/verbs/connection.hpp"

namespace xfer::verbs {
namespace {

using namespace std::chrono_literals;
using Start = Connection::Start;

constexpr Duration kLookInterval = 100ms;
constexpr Duration kLongestDial = 1s;

}  // namespace

Bundle::Bundle(Host& host, VerbsConnection& leader) : host_(host), leader_(leader), ours_{{&leader}} {}

// Lanes are left only when the link is destroyed.
Bundle::~Bundle() {
  for (const Member& member : ours_) member.connection->leave_bundle();
  for (VerbsConnection* lane : theirs_) lane->leave_bundle();
}

bool Bundle::is_far(int card_node) const { return buffer_node_ >= 0 && card_node >= 0 && card_node != buffer_node_; }

// It costs a system call, which only a host with cards on several nodes pays.
void Bundle::locate(std::span<std::byte> buffer) {
  if (std::exchange(located_, buffer.data()) == buffer.data()) return;
  const auto usable = host_.paths.usable();
  const bool spread = std::any_of(usable.begin(), usable.end(), [&](const LocalAddress& each) {
    return each.details.numa_node != usable.front().details.numa_node;
  });
  if (spread) buffer_node_ = numa_node_of(buffer.data());
}

// A second lane on one port, or to one address, would only share it.
bool Bundle::is_taken(const Path& path) const {
  const LocalAddress* local = host_.paths.local(path.from);
  return local == nullptr || std::any_of(ours_.begin(), ours_.end(), [&](const Member& member) {
           const LocalAddress* other = host_.paths.local(member.connection->path().from);
           return member.connection->path().to == path.to ||
                  (other != nullptr && other->device == local->device && other->port == local->port);
         });
}

void Bundle::dial_lanes(Time now) {
  next_look_ = now + kLookInterval;
  for (const Member& member : ours_) {
    if (member.connection->is_dialling() && now - member.dialled > kLongestDial) member.connection->close();
  }
  if (ours_.size() >= std::min<size_t>(leader_.most_rails(), leader_.peer_addresses.size())) return;
  std::vector<Path> paths = host_.paths.towards(leader_.remote, leader_.peer_addresses);
  std::erase_if(paths, [&](const Path& path) { return is_taken(path); });
  has_spare_path_ = !paths.empty();
  std::erase_if(paths, [&](const Path& path) { return host_.paths.is_resting(path, now); });
  std::stable_partition(paths.begin(), paths.end(),
                        [&](const Path& path) { return !is_far(host_.paths.local(path.from)->details.numa_node); });
  for (const Path& path : paths) {
    if (ours_.size() < leader_.most_rails() && !is_taken(path)) ours_.push_back({&host_.dial_lane(leader_, path), now});
  }
}

Start Bundle::start_on(Member& member, Transfer& transfer, const Stripe& stripe, Time now) {
  VerbsConnection& rail = *member.connection;
  const Stripe::Place* place = rail.place_among(stripe);
  if (place == nullptr) return Start::kRefused;
  transfer.address = place->address;
  transfer.key = place->key;
  transfer.paced = true;
  // What the application does once a write has ended takes the leader's rail, and must not overtake it.
  if (transfer.write && &rail != &leader_) transfer.until_visible = true;
  const Start started = rail.start_part(transfer, stripe.whole);
  if (started == Start::kStarted) member.pace.start(transfer.length, now);
  if (started == Start::kStarted && &rail != &leader_) host_.counts.lane_bytes += transfer.length;
  return started;
}

Start Bundle::stripe(Transfer& transfer, const Stripe& stripe) {
  const Time time = now();
  locate(stripe.whole);
  if (time >= next_look_) dial_lanes(time);
  // What is posted whole cannot be shared with a lane that opens later.
  if (ours_.size() == 1 && !has_spare_path_) return leader_.start_part(transfer, stripe.whole);

  Cards keyed = 0;
  for (const Stripe::Place& place : stripe.places()) keyed |= card_of(place.key);
  std::array<Contender, kMostRails> contenders;
  std::array<Member*, kMostRails> members;
  size_t count = 0;
  for (Member& member : ours_) {
    const VerbsConnection& rail = *member.connection;
    if (&rail != &leader_ && (!rail.is_open() || (rail.peer_card & keyed) == 0)) continue;
    members[count] = &member;
    contenders[count++] = {&member.pace, is_far(rail.numa_node())};
  }
  const std::optional<Share> share = next_share({contenders.data(), count}, transfer.length, time);
  if (!share) return Start::kBusy;
  Member& chosen = *members[share->contender];
  transfer.length = std::min(share->length, chosen.connection->max_transfer);
  const Start started = start_on(chosen, transfer, stripe, time);
  // Memory that is pinned for one card may be too much to pin for another.
  return started == Start::kRefused && &chosen != members[0] ? start_on(*members[0], transfer, stripe, time) : started;
}

void Bundle::on_slice_ended(const VerbsConnection& rail, size_t length) {
  for (Member& member : ours_) {
    if (member.connection == &rail) member.pace.end(length, now());
  }
}

void Bundle::admit(VerbsConnection& lane) {
  // The peer has given the older one up, unheard.
  for (VerbsConnection* other : theirs_) {
    if (other->path().to == lane.path().to) other->close();
  }
  const size_t held = std::count_if(theirs_.begin(), theirs_.end(), [](auto* each) { return !each->is_closing(); });
  if (held + 1 >= leader_.most_rails()) throw Error(FI_EBUSY, "it has as many rails as FI_XFER_RAILS allows");
  theirs_.push_back(&lane);
}

void Bundle::update_leader() {
  leader_.lane_cards = 0;
  for (const Member& member : std::span(ours_).subspan(1)) {
    if (member.connection->is_open()) leader_.lane_cards |= member.connection->peer_card;
  }
  std::vector<Card*>& cards = leader_.further_cards;
  cards.clear();
  for (const VerbsConnection* lane : theirs_) {
    const bool known = lane->card == leader_.card || std::find(cards.begin(), cards.end(), lane->card) != cards.end();
    if (!known && !lane->is_closing()) cards.push_back(lane->card);
  }
}

void Bundle::remove(const VerbsConnection& lane) {
  std::erase_if(ours_, [&](const Member& member) { return member.connection == &lane; });
  std::erase(theirs_, &lane);
}

void Bundle::close_lanes() {
  for (const Member& member : std::span(ours_).subspan(1)) member.connection->close();
  for (VerbsConnection* lane : theirs_) lane->close();
}

std::vector<const VerbsConnection*> Bundle::open_rails() const {
  std::vector<const VerbsConnection*> rails;
  for (const Member& member : ours_) {
    if (member.connection == &leader_ || member.connection->is_open()) rails.push_back(member.connection);
  }
  return rails;
}

}  // namespace xfer::verbs
