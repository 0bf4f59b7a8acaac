#include "sim/remote_world.hpp"

#include <algorithm>
#include <set>

#include "engine/directory.hpp"
#include "engine/initiator.hpp"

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
  Run bytes(target.length);
  if (area.is_open()) {
    area.region.buffer.read(target.address - kBase, bytes.data(), bytes.size());
  } else {
    std::copy_n(&area.remains[target.address - kBase], bytes.size(), bytes.data());
  }
  return bytes;
}

void restore(Area& area, const wire::Target& target) {
  const Run bytes = background(area, target);
  if (area.is_open()) {
    area.region.buffer.write(target.address - kBase, bytes);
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

Buffer buffer_of(Pieces& memory) {
  Buffer buffer;
  buffer.assign(describe(memory));
  return buffer;
}

Settings without_dumps(Settings settings) {
  settings.dump = false;
  return settings;
}

}  // namespace

RemoteWorld::RemoteWorld(int count, const Weather& weather, bool counting, Settings chosen, uint64_t seed)
    : World(count, weather, without_dumps(std::move(chosen)), seed), counting_(counting), sides_(count) {
  observer = this;
  for (int node = 0; node < count; ++node) on_start(node);
}

RemoteWorld::~RemoteWorld() {
  for (Node& node : nodes) node.engine.reset();
}

void RemoteWorld::on_start(int node) {
  Side& side = sides_[node];
  side.own = {};
  engine(node).reads = engine(node).writes = {&side.ended, &side.own};
  engine(node).remote_reads = engine(node).remote_writes = {&side.announced, counting_ ? &side.remote : nullptr};
}

void RemoteWorld::on_gone(int node) {
  SIM_CHECK(sides_[node].ended.empty() && sides_[node].announced.empty());
  for (Accessed& accessed : accesses_) {
    if (accessed.from != node || accessed.outcome != kPending) continue;
    accessed.outcome = kUnreported;
    release(accessed.memory);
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
  area.memory = make_pieces(network.dice, area.length / 8, area.pieces);
  for (auto& piece : area.memory) piece.resize(piece.size() * 8);
  Region& region = area.region;
  region.key = area.key;
  region.base = kBase;
  region.access = area.access;
  region.buffer = buffer_of(area.memory);
  region.counter = &area.counter;
  region.counted = area.counted;
  restore(area, all_of(area));
  SIM_CHECK(nodes[node].regions.add(region));
  return area;
}

void RemoteWorld::close_area(Area& area) {
  nodes[area.node].regions.remove(area.region);
  invalidate(area.region);
  area.remains = contents(area, all_of(area));
  area.closed_at = ++moment_;
  for (auto& piece : area.memory) std::fill(piece.begin(), piece.end(), kClosed);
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
  accessed.memory = make_pieces(network.dice, accessed.length, accessed.pieces);
  const uint8_t flags = accessed.has_data ? wire::kHasData : 0;
  const Intent intent{&accessed, 0, accessed.id, flags, accessed.level, true, accessed.inject, accessed.fence};
  Peer& peer = *core(from).peers.at(to);
  const Run bytes = payload(accessed, 0, accessed.length);
  if (accessed.is_atomic()) {
    AtomicRequest request{FI_UINT64, FI_SUM, {}, {}, buffer_of(accessed.memory), accessed.fetches()};
    request.operands.assign(bytes.data(), bytes.size());
    queue_atomic(engine(from), peer, intent, request, accessed.targets);
  } else {
    if (!accessed.fetches()) buffer_of(accessed.memory).write(0, bytes);
    queue_rma(engine(from), peer, intent, accessed.fetches() ? FI_READ : FI_WRITE, describe(accessed.memory),
              accessed.targets);
  }
  if (accessed.inject) release(accessed.memory);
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
      Run bytes(target.length);
      buffer_of(accessed.memory).read(offset, bytes.data(), bytes.size());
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
  if (counting_) ++(sure ? sides_[accessed.to].events : sides_[accessed.to].doubtful_events);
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
  release(accessed.memory);
}

void RemoteWorld::on_announced(int node, const Completion& completion) {
  SIM_CHECK(completion.entry.data < accesses_.size());
  Accessed& accessed = accesses_[completion.entry.data];
  SIM_CHECK(accessed.has_data && accessed.to == node && !is_refusal(accessed.outcome));
  SIM_CHECK(!std::exchange(accessed.announced, true));
  SIM_CHECK(completion.entry.len == accessed.length && completion.source == static_cast<fi_addr_t>(accessed.from));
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

void RemoteWorld::on_collect(int node) {
  Side& side = sides_[node];
  while (!side.announced.empty()) on_announced(node, side.announced.pop());
  while (!side.ended.empty()) {
    if (side.ended.readable() != 0) {
      on_ended(side.ended.pop().entry, 0);
    } else {
      const Failure failure = side.ended.pop_failure();
      on_ended(failure.entry, failure.error.code());
    }
  }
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
    SIM_CHECK(!is_usable(node) || side.own.successes() + side.own.errors() == posted[node]);
    SIM_CHECK(side.remote.successes() >= side.events && side.remote.successes() <= side.events + side.doubtful_events);
  }
  for (Area& area : areas_) {
    SIM_CHECK(contents(area, all_of(area)) == background(area, all_of(area)));
    SIM_CHECK(area.counter.successes() <= area.events + area.doubtful_events);
    SIM_CHECK(!area.is_open() || area.counter.successes() >= area.events);
    if (area.is_open()) close_area(area);
    for (const auto& piece : area.memory) SIM_CHECK(piece == Run(piece.size(), kClosed));
  }
  settle();
  SIM_CHECK(network.pins() == 0);
  for (const Node& node : nodes) {
    if (!node.engine) continue;
    static_cast<Core&>(*node.engine).peers.for_each([&](Peer& peer) {
      SIM_CHECK(peer.session.fetches.empty() && (sessions_may_end || peer.session.directory.empty()));
    });
  }
}

}  // namespace xfer::sim
