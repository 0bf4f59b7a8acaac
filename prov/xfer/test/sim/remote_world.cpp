#include "sim/remote_world.hpp"

#include <rdma/fi_atomic.h>
#include <rdma/fi_rma.h>

#include <algorithm>
#include <set>

namespace xfer::sim {
namespace {

using Run = std::vector<std::byte>;

constexpr std::byte kClosed{0xff};
constexpr uint64_t kBase = RemoteWorld::kBase;

// Each byte is `high` and 7 bits that depend on its position and on `shade`.
Run pattern(size_t offset, size_t length, unsigned shade, uint8_t high) {
  Run bytes(length);
  for (std::byte& byte : bytes) byte = std::byte(high | (((offset++ * 0x9e3779b1 >> 13) + shade) & 0x7f));
  return bytes;
}

Run background(const Area& area, const wire::Target& target) {
  return pattern(target.address - kBase, target.length, area.shade, 0);
}

Run payload(const Accessed& accessed, size_t offset, size_t length) {
  return pattern(offset, length, accessed.id, 0x80);
}

wire::Target all_of(const Area& area) { return {area.key, 0, kBase, area.length}; }

Run contents(const Area& area, const wire::Target& target) {
  if (area.is_open()) return area.memory.read(target.address - kBase, target.length);
  const std::byte* start = &area.remains[target.address - kBase];
  return {start, start + target.length};
}

void restore(Area& area, const wire::Target& target) {
  const Run bytes = background(area, target);
  if (area.is_open()) {
    area.memory.write(target.address - kBase, bytes);
  } else {
    std::copy(bytes.begin(), bytes.end(), &area.remains[target.address - kBase]);
  }
}

// What the target holds once the operation has been performed, once.
Run effect(const Accessed& accessed, const Area& area, const wire::Target& target, size_t offset) {
  Run bytes = payload(accessed, offset, target.length);
  if (!accessed.is_atomic()) return bytes;
  const Run old = background(area, target);
  for (size_t at = 0; at < bytes.size(); at += 8)
    store(&bytes[at], load<uint64_t>(&bytes[at]) + load<uint64_t>(&old[at]));
  return bytes;
}

bool permits(const Area& area, const Accessed& accessed, const wire::Target& target) {
  return area.node == accessed.to && area.key == target.key && (accessed.rights() & ~area.access) == 0 &&
         target.address - kBase + target.length <= area.length;
}

bool is_aligned(const Accessed& accessed) {
  return !accessed.is_atomic() || std::all_of(accessed.targets.begin(), accessed.targets.end(),
                                              [](const wire::Target& target) { return target.address % 8 == 0; });
}

bool is_refusal(int outcome) { return outcome == FI_EKEYREJECTED || outcome == FI_EACCES || outcome == FI_EINVAL; }

uint64_t flags_of_rights(unsigned rights) {
  return ((rights & kRemoteRead) != 0 ? FI_REMOTE_READ : 0) | ((rights & kRemoteWrite) != 0 ? FI_REMOTE_WRITE : 0);
}

uint64_t flags_of(const Accessed& accessed) {
  return FI_COMPLETION | static_cast<uint64_t>(accessed.level) | (accessed.has_data ? FI_REMOTE_CQ_DATA : 0) |
         (accessed.inject ? FI_INJECT : 0) | (accessed.fence ? FI_FENCE : 0);
}

// Whether a call without flags can do it, but for CQ data.
bool is_plain(const Accessed& accessed) {
  return accessed.targets.size() == 1 && accessed.level == Level::kTransmit && !accessed.inject && !accessed.fence;
}

ssize_t post_transfer(Dice& dice, fid_ep* endpoint, fi_addr_t to, Accessed& accessed) {
  const iovec* pieces = accessed.memory.pieces().data();
  void** descriptors = accessed.memory.descriptors();
  const bool reads = accessed.fetches();
  const uint64_t address = accessed.targets.front().address;
  const uint64_t key = accessed.targets.front().key;
  if (is_plain(accessed) && accessed.pieces == 1 && dice.chance(60)) {
    const auto [start, length] = *pieces;
    void* descriptor = accessed.memory.first_descriptor();
    if (reads) return fi_read(endpoint, start, length, descriptor, to, address, key, &accessed);
    if (!accessed.has_data) return fi_write(endpoint, start, length, descriptor, to, address, key, &accessed);
    return fi_writedata(endpoint, start, length, descriptor, accessed.id, to, address, key, &accessed);
  }
  if (is_plain(accessed) && !accessed.has_data && dice.chance(50))
    return (reads ? fi_readv : fi_writev)(endpoint, pieces, descriptors, accessed.pieces, to, address, key, &accessed);
  std::vector<fi_rma_iov> ranges;
  for (const wire::Target& target : accessed.targets) ranges.push_back({target.address, target.length, target.key});
  const fi_msg_rma message{pieces,        descriptors,   accessed.pieces, to,
                           ranges.data(), ranges.size(), &accessed,       accessed.id};
  return (reads ? fi_readmsg : fi_writemsg)(endpoint, &message, flags_of(accessed) | (dice.chance(50) ? FI_MORE : 0));
}

std::vector<fi_ioc> elements_of(const Memory& memory) {
  std::vector<fi_ioc> elements;
  for (const iovec& piece : memory.pieces()) elements.push_back({piece.iov_base, piece.iov_len / 8});
  return elements;
}

ssize_t post_atomic(Dice& dice, fid_ep* endpoint, fi_addr_t to, Accessed& accessed) {
  Memory& source = accessed.fetches() ? accessed.operands : accessed.memory;
  const std::vector<fi_ioc> operands = elements_of(source);
  std::vector<fi_ioc> results = elements_of(accessed.memory);
  std::vector<fi_rma_ioc> ranges;
  for (const wire::Target& target : accessed.targets) ranges.push_back({target.address, target.length / 8, target.key});
  if (is_plain(accessed) && !accessed.has_data && accessed.pieces == 1 && dice.chance(60)) {
    const auto [address, count, key] = ranges.front();
    void* descriptor = source.first_descriptor();
    if (!accessed.fetches())
      return fi_atomic(endpoint, operands[0].addr, count, descriptor, to, address, key, FI_UINT64, FI_SUM, &accessed);
    return fi_fetch_atomic(endpoint, operands[0].addr, count, descriptor, results[0].addr,
                           accessed.memory.first_descriptor(), to, address, key, FI_UINT64, FI_SUM, &accessed);
  }
  const fi_msg_atomic message{operands.data(), source.descriptors(), operands.size(), to,
                              ranges.data(),   ranges.size(),        FI_UINT64,       FI_SUM,
                              &accessed,       accessed.id};
  if (!accessed.fetches()) return fi_atomicmsg(endpoint, &message, flags_of(accessed));
  return fi_fetch_atomicmsg(endpoint, &message, results.data(), accessed.memory.descriptors(), results.size(),
                            flags_of(accessed));
}

Settings without_dumps(Settings settings) {
  settings.dump = false;
  return settings;
}

}  // namespace

RemoteWorld::RemoteWorld(int count, const Weather& weather, bool counting, Settings chosen, uint64_t seed)
    : World(count, weather, without_dumps(std::move(chosen)), seed, counting), sides_(count) {
  observer = this;
}

void RemoteWorld::release(Accessed& accessed) {
  accessed.memory.release(network);
  accessed.operands.release(network);
}

void RemoteWorld::on_gone(int node) {
  for (Accessed& accessed : accesses_) {
    if (accessed.from != node || accessed.outcome != kPending) continue;
    accessed.outcome = kUnreported;
    release(accessed);
  }
}

Area& RemoteWorld::open_area(int node, const AreaOptions& options) {
  const auto shade = static_cast<unsigned>(areas_.size());
  SIM_CHECK(shade < 0x80);
  Area& area = areas_.emplace_back();
  static_cast<AreaOptions&>(area) = options;
  area.node = node;
  area.shade = shade;
  area.opened_at = ++moment_;
  // No element of an atomic may lie across two pieces.
  area.memory = Memory(network.dice, area.length, std::min(area.pieces, kIovLimit - 1), 8);
  restore(area, all_of(area));
  // Peers address a region from the start of its first piece. An empty one gives every region the same addresses.
  std::vector<iovec> pieces{{pointer_at(kBase), 0}};
  pieces.insert(pieces.end(), area.memory.pieces().begin(), area.memory.pieces().end());
  fid_mr* region = nullptr;
  SIM_CHECK(fi_mr_regv(nodes[node].domain.get(), pieces.data(), pieces.size(), flags_of_rights(area.access), 0,
                       area.key, 0, &region, nullptr) == 0);
  area.region.reset(region);
  area.counter = nodes[node].open_counter();
  SIM_CHECK(area.counted == 0 || fi_mr_bind(region, &area.counter->fid, flags_of_rights(area.counted)) == 0);
  return area;
}

void RemoteWorld::close_area(Area& area) {
  area.region.reset();
  area.remains = contents(area, all_of(area));
  area.closed_at = ++moment_;
  area.memory.write(0, Run(area.length, kClosed));
}

Area* RemoteWorld::find_area(int node, uint64_t key) {
  for (Area& area : areas_) {
    if (area.is_open() && area.node == node && area.key == key) return &area;
  }
  return nullptr;
}

Area& RemoteWorld::reopen_area(Area& area) {
  close_area(area);
  return open_area(area.node, area);
}

Accessed& RemoteWorld::access(int from, int to, const AccessOptions& options) {
  const unsigned to_life = is_usable(to) ? nodes[to].life : 0;
  Accessed& accessed =
      accesses_.emplace_back(Accessed{options, accesses_.size(), from, to, nodes[from].life, to_life, ++moment_});
  for (const Part& part : options.parts) {
    size_t& used = used_[{to, part.key}];
    accessed.targets.push_back({part.key, 0, kBase + used + part.skip, part.length});
    used = (used + part.skip + part.length + 7) / 8 * 8;
    accessed.length += part.length;
  }
  const size_t unit = accessed.is_atomic() ? 8 : 1;
  accessed.memory = make_memory(from, accessed.length, accessed.pieces, accessed.fetches() ? FI_READ : FI_WRITE, unit);
  if (accessed.verb == Verb::kFetchAdd)
    accessed.operands = make_memory(from, accessed.length, accessed.pieces, FI_WRITE, unit);
  if (accessed.verb != Verb::kRead)
    (accessed.fetches() ? accessed.operands : accessed.memory).write(0, payload(accessed, 0, accessed.length));
  nodes[to].address_of(from);
  const auto post = accessed.is_atomic() ? post_atomic : post_transfer;
  SIM_CHECK(post(network.dice, nodes[from].endpoint, nodes[from].address_of(to), accessed) == 0);
  if (accessed.inject) release(accessed);
  collect(from);
  return accessed;
}

// The regions that could have served the target so far, oldest first.
std::vector<Area*> RemoteWorld::candidates(const Accessed& accessed, const wire::Target& target) {
  std::vector<Area*> found;
  for (Area& area : areas_) {
    if (area.closed_at > accessed.posted_at && permits(area, accessed, target)) found.push_back(&area);
  }
  return found;
}

// The last region that has the target's effect. An earlier one may have a write too, but not an atomic.
Area* RemoteWorld::landing(const Accessed& accessed, const wire::Target& target, size_t offset) {
  Area* found = nullptr;
  for (Area* area : candidates(accessed, target)) {
    const Run bytes = contents(*area, target);
    const bool landed = bytes == effect(accessed, *area, target, offset);
    SIM_CHECK(!accessed.is_atomic() || (landed ? found == nullptr : bytes == background(*area, target)));
    if (landed) found = area;
  }
  return found;
}

// Not even a stale entry can have let it through.
bool RemoteWorld::is_hopeless(const Accessed& accessed) const {
  return !is_aligned(accessed) ||
         std::any_of(accessed.targets.begin(), accessed.targets.end(), [&](const wire::Target& target) {
           return std::none_of(areas_.begin(), areas_.end(),
                               [&](const Area& area) { return permits(area, accessed, target); });
         });
}

// It has been valid ever since it was posted.
bool RemoteWorld::is_undisturbed(const Accessed& accessed) {
  return is_aligned(accessed) &&
         std::all_of(accessed.targets.begin(), accessed.targets.end(), [&](const wire::Target& target) {
           const std::vector<Area*> areas = candidates(accessed, target);
           return !areas.empty() && areas[0]->opened_at < accessed.posted_at && areas[0]->is_open();
         });
}

// Closing hands over injects, to an endpoint that stays.
bool RemoteWorld::is_owed(const Accessed& accessed) {
  return accessed.outcome == kUnreported && accessed.inject && nodes[accessed.from].killed_lives.empty() &&
         is_usable(accessed.to) && nodes[accessed.to].life == 1 && is_undisturbed(accessed);
}

void RemoteWorld::judge(Accessed& accessed) {
  const bool owed = is_owed(accessed);
  const bool performed = accessed.outcome == 0 || owed;
  const bool refused = is_refusal(accessed.outcome);
  SIM_CHECK(!refused || !is_undisturbed(accessed));
  SIM_CHECK(!performed || !is_hopeless(accessed));
  SIM_CHECK(!refused || !accessed.announced);
  accessed.judged = true;
  // Its bytes are not put back, so that any change shows at the end.
  if (is_hopeless(accessed) || (refused && accessed.is_atomic())) return;

  std::set<Area*> served;
  size_t offset = 0;
  for (const wire::Target& target : accessed.targets) {
    const std::vector<Area*> areas = candidates(accessed, target);
    Area* area = accessed.verb != Verb::kRead ? landing(accessed, target, offset) : nullptr;
    if (accessed.outcome == 0 && accessed.fetches()) {
      const Run bytes = accessed.memory.read(offset, target.length);
      const auto source =
          std::find_if(areas.begin(), areas.end(), [&](const Area* one) { return bytes == background(*one, target); });
      SIM_CHECK(source != areas.end() && (accessed.verb == Verb::kRead || *source == area));
      area = *source;
    }
    SIM_CHECK(!performed || area != nullptr);
    if (performed) served.insert(area);
    if (!performed && !refused) served.insert(areas.begin(), areas.end());
    for (Area* each : areas) {
      if (accessed.verb != Verb::kRead) restore(*each, target);
    }
    offset += target.length;
  }
  if (refused) return;
  // The event of an operation that succeeded is lost only with one of the two endpoints.
  const bool sure = performed && !sessions_may_end;
  for (Area* area : served) {
    if ((area->counted & accessed.rights()) != 0) ++(sure ? area->events : area->doubtful_events);
  }
  if (nodes[accessed.to].remote_counter) ++(sure ? sides_[accessed.to].events : sides_[accessed.to].doubtful_events);
  SIM_CHECK(!owed || accessed.announced == accessed.has_data);
}

void RemoteWorld::on_ended(const fi_cq_tagged_entry& entry, int code) {
  Accessed& accessed = *static_cast<Accessed*>(entry.op_context);
  SIM_CHECK(accessed.outcome == kPending);
  SIM_CHECK(entry.flags == ((accessed.is_atomic() ? FI_ATOMIC : FI_RMA) | (accessed.fetches() ? FI_READ : FI_WRITE)));
  SIM_CHECK(code == 0 || is_refusal(code) || sessions_may_end);
  accessed.outcome = code;
  if (code == 0) check_fence(accessed);
  // After a session has failed, the target may still have frames to handle.
  if (code == 0 || is_refusal(code)) judge(accessed);
  release(accessed);
}

void RemoteWorld::on_announced(int node, const Ended& completion) {
  SIM_CHECK(completion.entry.data < accesses_.size());
  Accessed& accessed = accesses_[completion.entry.data];
  SIM_CHECK(accessed.has_data && accessed.to == node && !is_refusal(accessed.outcome));
  SIM_CHECK(!std::exchange(accessed.announced, true));
  SIM_CHECK(completion.entry.len == accessed.length && nodes[node].node_at(completion.source) == accessed.from);
  if (accessed.is_atomic()) {
    uint64_t& next = sides_[node].next_atomic[{accessed.from, accessed.from_life}];
    SIM_CHECK(std::exchange(next, accessed.id + 1) <= accessed.id);
  }
  size_t offset = 0;
  for (const wire::Target& target : accessed.targets) {
    SIM_CHECK(accessed.judged || landing(accessed, target, offset) != nullptr);
    offset += target.length;
  }
}

// It has no effect while an earlier operation to the same peer is pending.
void RemoteWorld::check_fence(const Accessed& fenced) {
  if (!fenced.fence || !is_usable(fenced.from)) return;
  const auto is_awaited = [&](const Accessed& other) {
    return other.id < fenced.id && other.from == fenced.from && other.to == fenced.to && other.outcome == kPending;
  };
  if (std::none_of(accesses_.begin(), accesses_.end(), is_awaited)) return;
  SIM_CHECK(fenced.outcome == kPending && !fenced.announced);
  for (wire::Target target : fenced.targets) {
    const std::vector<Area*> areas = candidates(fenced, target);
    target.length = 1;
    for (const Area* area : areas) SIM_CHECK(contents(*area, target) == background(*area, target));
  }
}

void RemoteWorld::on_entry(int node, const Ended& ended) {
  if ((ended.entry.flags & (FI_READ | FI_WRITE)) != 0) return on_ended(ended.entry, ended.code);
  SIM_CHECK(ended.code == 0);
  on_announced(node, ended);
}

void RemoteWorld::on_collect(int node) {
  for (const Accessed& accessed : accesses_) {
    if (accessed.from == node && accessed.outcome == kPending) check_fence(accessed);
  }
}

void RemoteWorld::finish_all() {
  finish();
  std::vector<uint64_t> posted(nodes.size());
  for (Accessed& accessed : accesses_) {
    SIM_CHECK(accessed.outcome != kPending);
    if (!accessed.judged) judge(accessed);
    const bool promised = accessed.outcome == 0 && (!sessions_may_end || accessed.level != Level::kInject) &&
                          is_usable(accessed.to) && nodes[accessed.to].life == accessed.to_life;
    SIM_CHECK(!promised || accessed.announced == accessed.has_data);
    posted[accessed.from] += accessed.from_life == nodes[accessed.from].life ? 1 : 0;
  }
  for (int node = 0; node < static_cast<int>(nodes.size()); ++node) {
    const Side& side = sides_[node];
    SIM_CHECK(!is_usable(node) || total_of(nodes[node].access_counter) == posted[node]);
    const uint64_t events = nodes[node].remote_counter ? fi_cntr_read(nodes[node].remote_counter.get()) : 0;
    SIM_CHECK(events >= side.events && events <= side.events + side.doubtful_events);
  }
  for (Area& area : areas_) {
    SIM_CHECK(contents(area, all_of(area)) == background(area, all_of(area)));
    SIM_CHECK(fi_cntr_read(area.counter.get()) <= area.events + area.doubtful_events);
    SIM_CHECK(!area.is_open() || fi_cntr_read(area.counter.get()) >= area.events);
    if (area.is_open()) close_area(area);
    SIM_CHECK(area.memory.read(0, area.length) == Run(area.length, kClosed));
  }
  settle();
  SIM_CHECK(network.pins() == 0);
  // Whoever had fetched an entry has heard that it is void.
  for (const End& end : network.ends) {
    if (!end.is_open() || (sessions_may_end && !end.is_whole())) continue;
    const Account& account = end.tap().account();
    for (const auto& [key, stands] : account.described) SIM_CHECK(!stands);
    SIM_CHECK(sessions_may_end || account.sent == end.tap().peer_account().received);
  }
}

}  // namespace xfer::sim
