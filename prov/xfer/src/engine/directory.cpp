#include "engine/directory.hpp"

#include <cinttypes>

#include "engine/transmit.hpp"

namespace xfer {
namespace {

const char* rights_text(unsigned access) {
  constexpr unsigned kBoth = kRemoteRead | kRemoteWrite;
  if ((access & kBoth) == kBoth) return "read and write";
  return (access & kRemoteRead) != 0 ? "read" : (access & kRemoteWrite) != 0 ? "write" : "none";
}

std::string request_text(const RemoteOperation& operation, const wire::Target& target) {
  const char* kind = (operation.action & FI_ATOMIC) != 0 ? "atomic"
                     : (operation.action & FI_READ) != 0 ? "read"
                                                         : "write";
  return format("%s of %" PRIu64 " bytes at %#" PRIx64 " with key %#" PRIx64, kind, target.length, target.address,
                target.key);
}

// Why the regions in a refusal do not allow the request. Empty if they do, and it was for another one's sake.
std::optional<Error> objection(const RemoteOperation& operation, const wire::Target& target, const Refusal& refusal) {
  const auto refused = [&](int code, const std::string& reason) {
    return Error(code, operation.peer->text() + " refused the " + request_text(operation, target) + ": " + reason);
  };
  const auto region = std::find_if(refusal.nearest.begin(), refusal.nearest.end(),
                                   [&](const auto& each) { return each.key == target.key; });
  if (region == refusal.nearest.end())
    return refused(FI_EKEYREJECTED, "it has no region with that key and remote rights");
  if (!region->covers(target.address, target.length)) {
    return refused(FI_EACCES, format("the region has %" PRIu64 " bytes at %#" PRIx64, region->length, region->base));
  }
  if (!region->allows(operation.access))
    return refused(FI_EACCES, std::string("the region's remote rights are: ") + rights_text(region->access));
  if (operation.stage != RemoteOperation::Stage::kDescribing) return std::nullopt;
  return refused(FI_EKEYREJECTED, "its entry was stale, and again after a refresh");
}

// The keys of cards are left out, since a log may be read by others.
void dump(Core& core, Peer& peer, const Error& failure, const Refusal& refusal) {
  if (!core.dumps.admit(NameHash()(peer.name) ^ refusal.key)) return;
  ++peer.counts.dumps;
  core.dumps.write(std::string("failed after one refresh: ") + failure.what());
  core.dumps.write("  from " + core.config.name.text() + " over " + peer.connection->describe_rails());
  core.dumps.write(format("  the peer has %" PRIu64 " regions; the %zu with the nearest keys:", refusal.region_count,
                          refusal.nearest.size()));
  for (const wire::RegionInfo& region : refusal.nearest) {
    core.dumps.write(format("    key %#" PRIx64 ": %" PRIu64 " bytes at %#" PRIx64 ", rights: %s, generation %" PRIu64,
                            region.key, region.length, region.base, rights_text(region.access), region.generation));
  }
}

// At most one lookup is out for a peer, and the backlog waits for it: so misses share it, and keep their order.
Resolution miss(Core& core, RemoteOperation& operation, const wire::Target& target, Error& failure) {
  Peer& peer = *operation.peer;
  Session& session = peer.session;
  if (session.refusal && session.refusal->key == target.key && session.refusal->lookup > operation.lookups_before) {
    if (auto error = objection(operation, target, *session.refusal)) {
      failure = std::move(*error);
      dump(core, peer, failure, *session.refusal);
      return Resolution::kFailed;
    }
  }
  const bool describing = operation.stage == RemoteOperation::Stage::kDescribing;
  if (!describing) ++peer.counts.refreshes;
  XFER_DEBUG(FI_LOG_MR, "asking %s about the %s", peer.name.text().c_str(), request_text(operation, target).c_str());
  session.lookup = {target.key, ++core.counts.lookups};
  const wire::Lookup lookup{target.key, target.address, target.length, operation.access, describing ? 1U : 0U};
  send_frame(peer, wire::kLookup, bytes_of(lookup));
  return Resolution::kWaiting;
}

Session::Lookup take_lookup(Session& session) {
  wire::require(session.lookup.has_value(), "it answered a lookup that was not made");
  return *std::exchange(session.lookup, std::nullopt);
}

template <typename T>
std::vector<T> take_all(wire::Reader& reader, size_t most) {
  std::vector<T> items;
  while (!reader.rest().empty() && items.size() < most) items.push_back(reader.take<T>());
  return items;
}

View take_view(wire::Reader reader) {
  View view{reader.take<wire::RegionInfo>(), {}};
  uint64_t uncovered = 0;
  for (const wire::Extent& extent : take_all<wire::Extent>(reader, wire::kMostPieces)) {
    if (uncovered == 0) {
      wire::require(view.covers.size() < kMostRails, "a region is on too many cards");
      view.covers.emplace_back();
      view.known |= card_of(extent.key);
      uncovered = view.info.length;
    }
    wire::require(extent.length <= uncovered, "the pieces of a region are longer than the region");
    view.covers.back().push_back(extent);
    wire::require(card_of(extent.key) == card_of(view.covers.back().front().key), "a region's pieces change cards");
    uncovered -= extent.length;
  }
  wire::require(uncovered == 0, "the pieces of a region do not cover it");
  return view;
}

// Pins the region on the cards that the peer reaches. A small one is never striped.
std::vector<wire::Extent> covers_for(const Connection& connection, Region& region) {
  if (connection.card == nullptr) return {};
  std::vector<wire::Extent> covers = region.extents_on(*connection.card);
  if (covers.empty() || region.buffer.length() < kSmallestStripe) return covers;
  for (Card* card : connection.further_cards) {
    const std::vector<wire::Extent>& cover = region.extents_on(*card);
    if (covers.size() + cover.size() <= wire::kMostPieces) covers.insert(covers.end(), cover.begin(), cover.end());
  }
  return covers;
}

}  // namespace

Resolution resolve(Core& core, RemoteOperation& operation, Error& failure) {
  const Session& session = operation.peer->session;
  if (session.lookup) return Resolution::kWaiting;
  for (wire::Target& target : operation.targets()) {
    if (target.length == 0) continue;
    const auto found = session.directory.find(target.key);
    const bool hit = found != session.directory.end() && found->second.info.covers(target.address, target.length) &&
                     found->second.info.allows(operation.access) &&
                     operation.stage != RemoteOperation::Stage::kDescribing;
    if (!hit) return miss(core, operation, target, failure);
    target.generation = found->second.info.generation;
  }
  return Resolution::kResolved;
}

const View* view_of(const Session& session, const wire::Target& target) {
  const auto found = session.directory.find(target.key);
  if (found == session.directory.end()) return nullptr;
  // The range is checked again, since the peer may have replaced the entry and kept its generation.
  const wire::RegionInfo& info = found->second.info;
  return info.generation == target.generation && info.covers(target.address, target.length) ? &found->second : nullptr;
}

void forget_views(RemoteOperation& operation) {
  Session& session = operation.peer->session;
  for (const wire::Target& target : operation.targets()) {
    if (view_of(session, target) != nullptr) session.directory.erase(target.key);
  }
}

void widen_view(Peer& peer, uint64_t key) {
  Cards& known = peer.session.directory.at(key).known;
  if ((peer.connection->lane_cards & ~known) == 0) return;
  known |= peer.connection->lane_cards;
  send_frame(peer, wire::kWantExtents, bytes_of(key));
}

void on_entry(Core& core, Peer& peer, wire::Reader reader) {
  View view = take_view(reader);
  const uint64_t key = view.info.key;
  wire::require(take_lookup(peer.session).key == key, "it answered a lookup with another key");
  peer.session.directory.insert_or_assign(key, std::move(view));
  pump(core, peer);
}

void on_extents(Core& core, Peer& peer, wire::Reader reader) {
  View wider = take_view(reader);
  const auto found = peer.session.directory.find(wider.info.key);
  if (found == peer.session.directory.end()) return;
  View& view = found->second;
  if (view.info.generation != wider.info.generation || view.info.length != wider.info.length) return;
  view.covers = std::move(wider.covers);
  view.known |= wider.known;
  pump(core, peer);
}

void on_refusal(Core& core, Peer& peer, wire::Reader reader) {
  const auto region_count = reader.take<uint64_t>();
  const Session::Lookup lookup = take_lookup(peer.session);
  peer.session.refusal = {lookup.key, lookup.number, region_count,
                          take_all<wire::RegionInfo>(reader, wire::kMostDescribed)};
  pump(core, peer);
}

void on_invalidate(Peer& peer, uint64_t key) {
  Session& session = peer.session;
  session.directory.erase(key);
  if (session.refusal && session.refusal->key == key) session.refusal.reset();
}

void on_lookup(Core& core, Peer& peer, const wire::Lookup& lookup) {
  peer.session.skips_atomics = false;
  const auto as_seen_here = [&](wire::RegionInfo info) {
    info.access &= core.config.remote_access;
    if (core.remote_reads.counter != nullptr) info.counted |= kRemoteRead;
    if (core.remote_writes.counter != nullptr) info.counted |= kRemoteWrite;
    return info;
  };
  Region* region = core.regions.find(lookup.key);
  const wire::RegionInfo info = region != nullptr ? as_seen_here(region->info()) : wire::RegionInfo{};
  if (region == nullptr || lookup.describe != 0 || !info.covers(lookup.address, lookup.length) ||
      !info.allows(lookup.access)) {
    std::vector<wire::RegionInfo> nearest = core.regions.nearest(lookup.key, wire::kMostDescribed);
    std::transform(nearest.begin(), nearest.end(), nearest.begin(), as_seen_here);
    return send_frame(peer, wire::kRefusal, bytes_of(uint64_t{core.regions.size()}), std::as_bytes(std::span(nearest)));
  }
  const std::vector<wire::Extent> covers = covers_for(*peer.connection, *region);
  region->fetches.add_once(peer.session.fetches.try_emplace(lookup.key, peer).first->second);
  send_frame(peer, wire::kEntry, bytes_of(info), std::as_bytes(std::span(covers)));
}

void on_want_extents(Core& core, Peer& peer, uint64_t key) {
  // A peer that has not fetched the region as it is now has an invalidation coming.
  Region* region = core.regions.find(key);
  if (region == nullptr || !peer.session.fetches.contains(key)) return;
  const std::vector<wire::Extent> covers = covers_for(*peer.connection, *region);
  send_frame(peer, wire::kExtents, bytes_of(region->info()), std::as_bytes(std::span(covers)));
}

void invalidate(Region& region) {
  while (!region.fetches.empty()) {
    Peer& peer = region.fetches.front().peer;
    peer.session.fetches.erase(region.key);
    send_frame(peer, wire::kInvalidate, bytes_of(region.key));
  }
}

}  // namespace xfer
