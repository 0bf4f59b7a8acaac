#include "proto/rma/directory.hpp"

#include <algorithm>
#include <cinttypes>

namespace xfer::rma {
namespace {

constexpr size_t kMostLookups = 64;

const char* rights_text(unsigned access) {
  constexpr unsigned kBoth = kRemoteRead | kRemoteWrite;
  if ((access & kBoth) == kBoth) return "read and write";
  return (access & kRemoteRead) != 0 ? "read" : (access & kRemoteWrite) != 0 ? "write" : "none";
}

std::string request_text(const char* kind, const wire::Target& target) {
  return format("%s of %" PRIu64 " bytes at %#" PRIx64 " with key %#" PRIx64, kind, target.length, target.address,
                target.key);
}

template <typename T>
std::vector<T> take_all(wire::Reader& reader, size_t most) {
  std::vector<T> items;
  while (!reader.rest().empty() && items.size() < most) items.push_back(reader.take<T>());
  return items;
}

View take_view(uint8_t flags, wire::Reader reader) {
  View view{reader.take<wire::RegionInfo>(), {}};
  view.is_on_gpu = (flags & wire::kOnGpu) != 0;
  if ((flags & wire::kWatched) != 0) view.changes = reader.take<uint64_t>();
  uint64_t uncovered = 0;
  for (const wire::Extent& extent : take_all<wire::Extent>(reader, wire::kMostPieces)) {
    if (uncovered == 0) {
      wire::require(view.covers.size() < kMostRails, "a region is on too many NICs");
      view.covers.emplace_back();
      view.known |= nic_of(extent.key);
      uncovered = view.info.length;
    }
    wire::require(extent.length <= uncovered, "the pieces of a region are longer than the region");
    view.covers.back().push_back(extent);
    wire::require(nic_of(extent.key) == nic_of(view.covers.back().front().key), "a region's pieces change NICs");
    uncovered -= extent.length;
  }
  wire::require(uncovered == 0, "the pieces of a region do not cover it");
  if (!view.changes && !view.covers.empty() && view.covers.front().size() == 1)
    view.whole = view.covers.front().front();
  return view;
}

}  // namespace

View* Directory::search(uint64_t key) {
  const auto found = views_.find(key);
  return recent_ = found != views_.end() ? &found->second : nullptr;
}

// At most one lookup is out for a key, so misses share it.
Directory::Miss Directory::miss(const wire::Target& target, const Query& query, Error& failure) {
  const auto refusal = std::ranges::find(refusals_, target.key, &Refusal::key);
  if (refusal != refusals_.end() && refusal->number > query.lookups_before) {
    if (auto error = objection(*refusal, target, query)) {
      failure = std::move(*error);
      dump(*refusal, failure);
      return Miss::kFailed;
    }
  }
  if (std::ranges::find(unanswered_, target.key, &Lookup::key) != unanswered_.end()) return Miss::kAsked;
  if (unanswered_.size() == kMostLookups) return Miss::kFull;
  if (!query.has_failed) ++session_.peer().counts.refreshes;
  XFER_DEBUG(FI_LOG_MR, "asking %s about the %s", session_.peer().name().text().c_str(),
             request_text(query.kind, target).c_str());
  unanswered_.push_back({target.key, ++lookups_});
  session_.send(wire::kLookup, bytes_of(wire::Lookup{target.key, target.address, target.length, query.access,
                                                     query.has_failed ? 1U : 0U}));
  return Miss::kAsked;
}

// Why the regions in the refusal do not allow the query. Empty if they do, and it was another query that was refused.
std::optional<Error> Directory::objection(const Refusal& refusal, const wire::Target& target,
                                          const Query& query) const {
  const auto refused = [&](int code, const std::string& reason) {
    return Error(code, session_.peer().text() + " refused the " + request_text(query.kind, target) + ": " + reason);
  };
  const auto region = std::ranges::find(refusal.nearest, target.key, &wire::RegionInfo::key);
  if (region == refusal.nearest.end())
    return refused(FI_EKEYREJECTED, "it has no region with that key and remote rights");
  if (!region->covers(target.address, target.length))
    return refused(FI_EACCES, format("the region has %" PRIu64 " bytes at %#" PRIx64, region->length, region->base));
  if (!region->allows(query.access))
    return refused(FI_EACCES, std::string("the region's remote rights are: ") + rights_text(region->access));
  if (!query.has_failed) return std::nullopt;
  return refused(FI_EKEYREJECTED, "its entry was stale, and again after a refresh");
}

// The rkeys are left out, since a log may be read by others.
void Directory::dump(const Refusal& refusal, const Error& failure) {
  Dumps& dumps = session_.context().dumps;
  if (!dumps.admit(NameHash()(session_.peer().name()) ^ refusal.key)) return;
  ++session_.peer().counts.dumps;
  dumps.write(std::string("failed after one refresh: ") + failure.what());
  dumps.write("  from " + session_.context().config.name.text() + " over " + session_.describe_rails());
  dumps.write(format("  the peer has %" PRIu64 " regions; the %zu with the nearest keys:", refusal.region_count,
                     refusal.nearest.size()));
  for (const wire::RegionInfo& region : refusal.nearest) {
    dumps.write(format("    key %#" PRIx64 ": %" PRIu64 " bytes at %#" PRIx64 ", rights: %s, generation %" PRIu64,
                       region.key, region.length, region.base, rights_text(region.access), region.generation));
  }
}

const View* Directory::view_of(const wire::Target& target) {
  const View* view = find(target.key);
  // The range is checked again, since the peer may have replaced the entry and kept its generation.
  const bool stands =
      view != nullptr && view->info.generation == target.generation && view->info.covers(target.address, target.length);
  return stands ? view : nullptr;
}

void Directory::widen(uint64_t key) {
  NicSet& known = find(key)->known;
  const NicSet lacking = session_.remote_lane_nics() & ~known;
  known |= lacking;
  if (lacking != 0) session_.send(wire::kWantExtents, bytes_of(key));
}

// With no rights, it resolves nothing.
void Directory::expire(uint64_t key) {
  if (View* view = find(key)) view->info.access = 0;
}

void Directory::expire_all() {
  for (auto& [key, view] : views_) view.info.access = 0;
}

void Directory::clear() {
  views_ = decltype(views_)();
  recent_ = nullptr;
  unanswered_ = decltype(unanswered_)();
  refusals_ = decltype(refusals_)();
}

Directory::Lookup Directory::take_lookup() {
  wire::require(is_waiting(), "it answered a lookup that was not made");
  const Lookup oldest = unanswered_.front();
  unanswered_.erase(unanswered_.begin());
  return oldest;
}

uint64_t Directory::on_entry(uint8_t flags, wire::Reader reader) {
  View view = take_view(flags, reader);
  const Lookup lookup = take_lookup();
  wire::require(lookup.key == view.info.key, "it answered a lookup with another key");
  views_.insert_or_assign(lookup.key, std::move(view));
  return lookup.number;
}

uint64_t Directory::on_refusal(wire::Reader reader) {
  const auto region_count = reader.take<uint64_t>();
  const Lookup lookup = take_lookup();
  std::erase_if(refusals_, [&](const Refusal& each) { return each.key == lookup.key; });
  if (refusals_.size() == kMostLookups) refusals_.erase(refusals_.begin());
  refusals_.push_back({lookup, region_count, take_all<wire::RegionInfo>(reader, wire::kMostDescribed)});
  return lookup.number;
}

void Directory::on_extents(uint8_t flags, wire::Reader reader) {
  View wider = take_view(flags, reader);
  View* view = find(wider.info.key);
  if (view == nullptr || view->info.generation != wider.info.generation || view->info.length != wider.info.length)
    return;
  view->covers = std::move(wider.covers);
  view->changes = wider.changes;
  view->whole = wider.whole;
  view->known |= wider.known;
  session_.pump();
}

void Directory::on_invalidate(uint64_t key) {
  forget(key);
  std::erase_if(refusals_, [&](const Refusal& each) { return each.key == key; });
}

}  // namespace xfer::rma
