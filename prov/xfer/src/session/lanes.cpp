#include "session/lanes.hpp"

#include <algorithm>

#include "base/numa.hpp"

namespace xfer {
namespace {

using namespace std::chrono_literals;
using Start = Connection::Start;

constexpr Duration kLookInterval = 100ms;
constexpr Duration kLongestDial = 1s;
constexpr size_t kRunOfPages = size_t{32} << 10;

}  // namespace

// Whether the path's NIC is on another NUMA node than the buffer, or another NIC is nearer to its GPU.
bool Lanes::is_far(const Path& path) const {
  const LocalAddress* local = buffer_node_ >= 0 || gpu_ != nullptr ? paths_.local(path.from) : nullptr;
  if (local == nullptr) return false;
  if (gpu_ == nullptr) return local->details.numa_node >= 0 && local->details.numa_node != buffer_node_;
  const auto nearness = [&](const LocalAddress& rail) { return rail.details.place.nearness_to(gpu_->place); };
  return std::ranges::any_of(paths_.usable(), [&](const auto& other) { return nearness(other) > nearness(*local); });
}

bool Lanes::is_nearest_to_gpu(Lane& lane) const {
  if (std::exchange(lane.judged_for, gpu_) != gpu_) lane.is_nearest = !is_far(lane.connection->path);
  return lane.is_nearest;
}

// It costs a system call, which only a host with NICs on several nodes pays.
void Lanes::locate(const Piece& buffer) {
  if (std::exchange(located_, buffer.start) == buffer.start) return;
  const auto rails = paths_.usable();
  const auto differs = [&](const LocalAddress& each) { return each.details.numa_node != rails[0].details.numa_node; };
  if (std::ranges::any_of(rails, differs)) buffer_node_ = numa_node_of(buffer.start);
}

// A second lane on one port, or to one address, would only share it.
bool Lanes::is_taken(const Path& path) const {
  const LocalAddress* local = paths_.local(path.from);
  return local == nullptr || std::ranges::any_of(ours_, [&](const Lane& lane) {
           const LocalAddress* other = paths_.local(lane.connection->path.from);
           return lane.connection->path.to == path.to ||
                  (other != nullptr && other->device == local->device && other->port == local->port);
         });
}

void Lanes::dial(std::span<const Name> addresses, uint16_t port, Time now) {
  next_look_ = now + kLookInterval;
  for (const Lane& lane : ours_) {
    if (!lane.open && now - lane.dialled > kLongestDial) lane.connection->close();
  }
  if (ours_.size() >= std::min(primary().most_rails, addresses.size())) return;
  std::vector<Path> paths = paths_.towards(primary().path.to, addresses);
  std::erase_if(paths, [&](const Path& path) { return is_taken(path); });
  has_spare_path_ = !paths.empty();
  std::erase_if(paths, [&](const Path& path) { return paths_.is_resting(path, now); });
  std::stable_partition(paths.begin(), paths.end(), [&](const Path& path) { return !is_far(path); });
  for (const Path& path : paths) {
    if (ours_.size() == primary().most_rails || is_taken(path)) continue;
    Error why_not;
    if (Channel* lane = link_.dial({.path = path, .port = port, .primary = &primary()}, *primary().events, why_not))
      ours_.push_back({static_cast<Connection*>(lane), false, now});
  }
}

Start Lanes::start_on(Lane& lane, Transfer& transfer, const Places& places, Time now) {
  const bool is_primary = lane.connection == &primary();
  const Places::Place& place = *places.reached_by(*lane.connection);
  transfer.address = place.address;
  transfer.key = place.key;
  transfer.timed = true;
  transfer.on_lane = !is_primary;
  // What the application does once a write has ended takes the primary's rail, and must not overtake it.
  if (transfer.write && !is_primary) transfer.until_visible = true;
  if (!is_primary) lane.connection->held = primary().held;
  const Start started = lane.connection->start(transfer);
  if (!is_primary) lane.connection->held = Connection::Hold::kNo;
  if (started == Start::kStarted) lane.pace.start(transfer.local.length, now);
  if (started == Start::kStarted && !is_primary) counts_.lane_bytes += transfer.local.length;
  return started;
}

Start Lanes::start(Transfer& transfer, const Places& places, std::span<const Name> addresses, uint16_t port) {
  const bool is_page = transfer.whole.length < kSmallestStripe;
  if (is_page && run_left_ >= transfer.local.length && ours_[run_lane_].pace.outstanding() != 0 &&
      places.reached_by(*ours_[run_lane_].connection) != nullptr) {
    run_left_ -= transfer.local.length;
    if (const Start started = start_on(ours_[run_lane_], transfer, places, {}); started != Start::kRefused)
      return started;
  }
  run_left_ = 0;
  const Time time = now();
  gpu_ = is_on_gpu(transfer.local) ? transfer.local.mr->gpu : nullptr;
  if (!is_page && gpu_ == nullptr) locate(transfer.whole);
  if (time >= next_look_) dial(addresses, port, time);
  // What is posted whole cannot be shared with a lane that opens later.
  if (ours_.size() == 1 && !has_spare_path_) return primary().start(transfer);

  std::array<Contender, kMostRails> contenders;
  std::array<Lane*, kMostRails> lanes;
  size_t count = 0;
  const auto is_usable = [&](Lane& lane) { return lane.open && places.reached_by(*lane.connection) != nullptr; };
  // A far NIC reaches a GPU through the CPU, slowly, and takes that way from the GPU beside it.
  const bool only_nearest = gpu_ != nullptr && std::ranges::any_of(ours_, [&](Lane& lane) {
                              return is_usable(lane) && is_nearest_to_gpu(lane);
                            });
  for (Lane& lane : ours_) {
    if (!is_usable(lane) || (only_nearest && !is_nearest_to_gpu(lane))) continue;
    lanes[count] = &lane;
    contenders[count++] = {&lane.pace, !is_page && gpu_ == nullptr && is_far(lane.connection->path)};
  }
  const std::optional<Share> share = next_share({contenders.data(), count}, transfer.local.length, time);
  if (!share) return Start::kBusy;
  Lane& chosen = *lanes[share->contender];
  transfer.local.length = std::min(is_page ? transfer.local.length : share->length, chosen.connection->max_transfer);
  if (is_page && transfer.local.length < kRunOfPages) {
    run_lane_ = &chosen - ours_.data();
    run_left_ = kRunOfPages - transfer.local.length;
  }
  const Start started = start_on(chosen, transfer, places, time);
  // Memory that is pinned for one NIC may be too much to pin for another.
  return started == Start::kRefused && &chosen != ours_.data() ? start_on(ours_[0], transfer, places, time) : started;
}

void Lanes::release() {
  for (const Lane& lane : std::span(ours_).subspan(1)) {
    if (lane.open) lane.connection->release();
  }
}

void Lanes::admit(Connection& lane) {
  // The peer has given up an older lane on that path, although this side has not heard so.
  for (Lane& other : theirs_) {
    if (other.connection->path.to == lane.path.to && std::exchange(other.open, false)) other.connection->close();
  }
  if (static_cast<size_t>(std::ranges::count(theirs_, true, &Lane::open)) + 1 >= primary().most_rails)
    throw Error(FI_EBUSY, "it has as many rails as FI_XFER_RAILS allows");
  theirs_.push_back({&lane, true});
  lane.events = primary().events;
}

void Lanes::on_established(const Connection& lane) {
  const auto ours = std::ranges::find(ours_, &lane, &Lane::connection);
  if (ours == ours_.end()) return;
  ours->open = true;
  ++counts_.lanes_opened;
}

void Lanes::on_slice_ended(const Connection& connection, size_t length) {
  std::ranges::find(ours_, &connection, &Lane::connection)->pace.end(length, now());
}

void Lanes::on_closed(const Channel& channel, Ending ending, const Error& cause) {
  const auto is_it = [&](const Lane& lane) { return lane.connection == &channel; };
  if (is_it(ours_[0])) {
    ours_[0].connection = nullptr;
    return close();
  }
  const auto ours = std::ranges::find_if(ours_, is_it);
  if (ending == Ending::kPathLost) {
    paths_.mark_lost(channel.path, cause);
  } else if (ours != ours_.end() && !ours->open && !closing_) {
    XFER_DEBUG(FI_LOG_EP_CTRL, "no lane to %s: %s", channel.path.to.ip_text().c_str(), cause.what());
    paths_.mark(channel.path, Paths::Failure::kDial, now());
  }
  run_left_ = 0;
  std::erase_if(ours_, is_it);
  std::erase_if(theirs_, is_it);
}

void Lanes::close() {
  closing_ = true;
  for (const Lane& lane : std::span(ours_).subspan(1)) lane.connection->close();
  for (const Lane& lane : theirs_) lane.connection->close();
}

void Lanes::abandon() {
  for (const Lane& lane : theirs_) lane.connection->abandon();
}

NicSet Lanes::remote_nics() const {
  NicSet nics = 0;
  for (const Lane& lane : std::span(ours_).subspan(1)) nics |= lane.open ? lane.connection->peer_nic : 0;
  return nics;
}

std::vector<Nic*> Lanes::local_nics() const {
  std::vector<Nic*> nics;
  for (const Lane& lane : theirs_) {
    Nic* nic = lane.connection->nic;
    if (lane.open && nic != primary().nic && std::ranges::count(nics, nic) == 0) nics.push_back(nic);
  }
  return nics;
}

std::vector<Nic*> Lanes::nics() const {
  std::vector<Nic*> nics;
  for (const std::vector<Lane>* side : {&ours_, &theirs_}) {
    for (const Lane& lane : *side) {
      if (lane.open && lane.connection != nullptr && std::ranges::count(nics, lane.connection->nic) == 0)
        nics.push_back(lane.connection->nic);
    }
  }
  return nics;
}

std::string Lanes::describe() const {
  const size_t count = std::ranges::count(ours_, true, &Lane::open);
  std::string text = format("%zu %s:", count, count == 1 ? "rail" : "rails");
  for (const Lane& lane : ours_) {
    const Connection& rail = *lane.connection;
    if (!lane.open) continue;
    text += format("%s %s, from %s to %s", &rail == &primary() ? "" : ";", rail.describe_device().c_str(),
                   rail.path.from.is_wildcard() ? "the routed address" : rail.path.from.ip_text().c_str(),
                   rail.path.to.ip_text().c_str());
  }
  return text;
}

}  // namespace xfer
