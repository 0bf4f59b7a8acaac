#include "proto/rma/target.hpp"

#include "proto/rma/arithmetic.hpp"

namespace xfer::rma {
namespace {

static_assert(kMostPinnedRanges <= wire::kMostPieces);

void count_on(const Region* region, unsigned access) {
  if (region != nullptr && (region->counted & access) != 0) region->counter->add(1, 0);
}

// Calls `visit` on each contiguous part of a target.
template <typename Visit>
void for_each_piece(const Region& region, const wire::Target& target, Visit visit) {
  for (size_t done = 0; done != target.length;) {
    const Piece piece = region.buffer().piece_at(target.address - region.base + done, target.length - done);
    visit(piece);
    done += piece.length;
  }
}

}  // namespace

void Exports::invalidate(uint64_t key) {
  const auto found = fetches_.find(key);
  if (found == fetches_.end()) return;
  for (Fetch& fetch : found->second) {
    Target& target = fetch.target;
    target.fetches_.erase(key);
    target.uncovered_.erase(key);
    target.session_.send(wire::kInvalidate, bytes_of(key));
  }
  fetches_.erase(found);
}

void Target::on_lookup(const wire::Lookup& lookup) {
  skips_atomics_ = false;
  const auto as_seen_here = [&](wire::RegionInfo info) {
    info.access &= session_.context().config.remote_access;
    if (exports_.reads_.counter != nullptr) info.counted |= kRemoteRead;
    if (exports_.writes_.counter != nullptr) info.counted |= kRemoteWrite;
    return info;
  };
  const RegionTable& regions = exports_.regions_;
  const Region* region = regions.find(lookup.key);
  const wire::RegionInfo info = region != nullptr ? as_seen_here(region->info()) : wire::RegionInfo{};
  if (region == nullptr || lookup.describe != 0 || !info.covers(lookup.address, lookup.length) ||
      !info.allows(lookup.access)) {
    std::vector<wire::RegionInfo> nearest = regions.nearest(lookup.key, wire::kMostDescribed);
    std::ranges::transform(nearest, nearest.begin(), as_seen_here);
    return session_.send(wire::kRefusal, bytes_of(uint64_t{regions.size()}), std::as_bytes(std::span(nearest)));
  }
  exports_.fetches_[lookup.key].add_once(fetches_.try_emplace(lookup.key, Exports::Fetch{{}, *this}).first->second);
  send_entry(wire::kEntry, *region, info, covers_of(*region));
}

void Target::on_want_extents(uint64_t key) {
  // A peer that has not fetched the region as it is now has an invalidation coming.
  const Region* region = exports_.regions_.find(key);
  if (region != nullptr && fetches_.contains(key))
    send_entry(wire::kExtents, *region, region->info(), covers_of(*region));
}

// The region is pinned only now, on the NICs that the peer reaches. So one that only local peers use is never pinned.
Target::Covers Target::covers_of(const Region& region) const {
  RegionMemory& memory = *region.memory;
  Nic* const primary = session_.connection().nic;
  if (primary == nullptr || region.buffer().length() == 0) return {};
  if (!memory.is_allocated() && !session_.has_feature(wire::kChecksChanges)) return {};
  Covers covers{memory.is_allocated() ? 0 : exports_.regions_.watch.catch_up()};
  const bool in_order = !session_.context().settings().relaxed_ordering || !session_.has_feature(wire::kFencesWrites);
  const auto add_cover = [&](Nic& nic) {
    const std::vector<RemoteMr> ranges = memory.ranges_on(nic, in_order);
    covers.may_grow = covers.may_grow || ranges.empty();
    if (covers.extents.size() + ranges.size() > wire::kMostPieces) return;
    for (const RemoteMr& range : ranges) covers.extents.push_back({range.address, range.key, range.length});
  };
  add_cover(*primary);
  if (!covers.extents.empty() && region.buffer().length() >= kSmallestStripe) {
    for (Nic* nic : session_.local_lane_nics()) add_cover(*nic);
  }
  return covers;
}

void Target::send_entry(wire::Type type, const Region& region, const wire::RegionInfo& info, const Covers& covers) {
  fetches_.at(region.key).extents = covers.extents.size();
  if (covers.may_grow) uncovered_.insert(region.key);
  const bool is_watched = !region.memory->is_allocated() && !covers.extents.empty();
  std::array<std::byte, sizeof info + sizeof covers.changes> head;
  store(store(head.data(), info), covers.changes);
  session_.send(type, {head.data(), is_watched ? head.size() : sizeof info}, std::as_bytes(std::span(covers.extents)),
                is_watched ? wire::kWatched : 0);
}

void Target::cover_what_is_pinned() {
  if (uncovered_.empty()) return;
  for (const uint64_t key : std::exchange(uncovered_, {})) {
    const Region& region = *exports_.regions_.find(key);
    const Covers covers = covers_of(region);
    if (covers.may_grow) uncovered_.insert(key);
    if (covers.extents.size() > fetches_.at(key).extents) send_entry(wire::kExtents, region, region.info(), covers);
  }
}

// A region that has been closed since was still open for the transfer, or the NIC would have rejected that.
void Target::on_confirm(const wire::Confirm& confirm) {
  const Region* region = exports_.regions_.find(confirm.key);
  const bool has_moved = region != nullptr && region->generation == confirm.generation &&
                         !region->memory->has_stood_since(confirm.changes);
  reply(confirm.slice, has_moved ? wire::kMoved : wire::kPerformed);
}

// Null unless the target stands, and allows the access.
const Region* Target::region_for(const wire::Target& target, unsigned access) const {
  const Region* region = exports_.regions_.find(target.key);
  if (region == nullptr || region->generation != target.generation ||
      (access & ~session_.context().config.remote_access) != 0)
    return nullptr;
  const wire::RegionInfo info = region->info();
  return info.covers(target.address, target.length) && info.allows(access) ? region : nullptr;
}

// Whether the CPU can perform that part of a target, whose region_for has been found.
wire::Status Target::check(const Region* region, const wire::Target& part, unsigned access) const {
  if (region == nullptr) return wire::kStale;
  if (region->memory->can_touch(part.address - region->base, part.length, (access & kRemoteWrite) != 0))
    return wire::kPerformed;
  // A peer that knows no better status refreshes its entry, tries again, and then fails.
  return session_.has_feature(wire::kChecksChanges) ? wire::kUnmapped : wire::kStale;
}

void Target::reply(uint64_t slice, wire::Status status, Bytes payload) {
  session_.send(wire::kReply, bytes_of(wire::Reply{slice, status}), payload);
}

// `action` is FI_RMA or FI_ATOMIC, with FI_REMOTE_READ or FI_REMOTE_WRITE.
void Target::announce(uint64_t action, size_t length, uint8_t flags, uint64_t data) const {
  const CompletionSink& sink = (action & FI_REMOTE_WRITE) != 0 ? exports_.writes_ : exports_.reads_;
  const bool report = (flags & wire::kHasData) != 0 && sink.queue != nullptr;
  sink.succeed(report, {{nullptr, action | FI_REMOTE_CQ_DATA, length, nullptr, data, 0}, session_.peer().address()});
}

void Target::finish_write(const Region& region, uint8_t flags, const wire::Transaction& request) {
  if ((flags & wire::kEvent) != 0) {
    count_on(&region, kRemoteWrite);
    announce(FI_RMA | FI_REMOTE_WRITE, request.event_length, flags, request.data);
  }
  reply(request.slice, wire::kPerformed);
}

void Target::on_write(uint8_t flags, wire::Reader reader) {
  const auto request = reader.take<wire::Transaction>();
  const Bytes payload = reader.rest();
  wire::require(payload.size() <= request.target.length, "a write is longer than its target");
  if (framed_length_ == 0 && request.target.length > session_.context().settings().eager_limit) {
    framed_length_ = request.target.length;
    session_.connection().on_framing();
  }
  const Region* region = region_for(request.target, kRemoteWrite);
  const wire::Status status = check(region, {0, 0, request.target.address, payload.size()}, kRemoteWrite);
  if (status != wire::kPerformed) write_status_ = status;
  if (write_status_ == wire::kPerformed) region->buffer().write(request.target.address - region->base, payload);
  if (payload.size() != request.target.length) return;
  if (framed_length_ != 0) session_.connection().on_framed(std::exchange(framed_length_, 0));
  if (write_status_ == wire::kPerformed) return finish_write(*region, flags, request);
  reply(request.slice, std::exchange(write_status_, wire::kPerformed));
}

void Target::on_write_from(uint8_t flags, wire::Reader reader) {
  const auto request = reader.take<wire::Transaction>();
  const auto source = reader.take<wire::Extent>();
  wire::require(session_.is_lossless() && source.length == request.target.length, "a single-copy write is impossible");
  const Region* region = region_for(request.target, kRemoteWrite);
  if (const wire::Status status = check(region, request.target, kRemoteWrite); status != wire::kPerformed)
    return reply(request.slice, status);
  Transfer transfer;
  transfer.address = source.address;
  transfer.key = source.key;
  bool copied = true;
  for_each_piece(*region, request.target, [&](Piece piece) {
    transfer.address += std::exchange(transfer.local, piece).length;
    copied = copied && session_.connection().start(transfer) == Connection::Start::kFinished;
  });
  if (!copied) return reply(request.slice, wire::kUnreadable);
  session_.context().counts.direct_bytes += source.length;
  finish_write(*region, flags, request);
}

void Target::on_read(uint8_t flags, wire::Reader reader) {
  Read read{reader.take<wire::Transaction>(), (flags & wire::kEvent) != 0};
  if (!session_.can_send() || !reads_.empty() || !serve(read)) reads_.push_back(read);
}

void Target::serve_reads() {
  while (!reads_.empty() && session_.can_send() && serve(reads_.front())) reads_.pop_front();
}

// False if the connection has no room for the rest.
bool Target::serve(Read& read) {
  wire::Target& target = read.request.target;
  const Region* region = region_for(target, kRemoteRead);
  for (wire::Status status = wire::kMore; status == wire::kMore;) {
    size_t part = std::min<size_t>(target.length, kMaxFramePayload);
    status = check(region, {0, 0, target.address, part}, kRemoteRead);
    if (status != wire::kPerformed) {
      region = nullptr;
      part = 0;
    } else if (part != target.length) {
      status = wire::kMore;
    }
    const auto fill = [&](std::byte* body) {
      body = store(body, wire::Reply{read.request.slice, status});
      if (region != nullptr) region->buffer().read(target.address - region->base, body, part);
    };
    if (!session_.try_send(wire::kReply, 0, sizeof(wire::Reply) + part, fill)) return false;
    target.address += part;
    target.length -= part;
  }
  if (region != nullptr && read.event) {
    count_on(region, kRemoteRead);
    announce(FI_RMA | FI_REMOTE_READ, read.request.event_length, 0, 0);
  }
  return true;
}

void Target::on_atomic(uint8_t flags, wire::Reader reader) {
  const auto request = reader.take<wire::Atomic>();
  const bool fetches = request.fetches != 0;
  const AtomicForm fetching_form = compares(request.operation) ? AtomicForm::kCompare : AtomicForm::kFetch;
  const AtomicForm form = fetches ? fetching_form : AtomicForm::kPlain;
  const Datatype* type = find_datatype(request.datatype, request.operation, form);
  wire::require(type != nullptr && request.targets <= kIovLimit, "an atomic is undefined");
  Targets targets;
  while (targets.count < request.targets) {
    const auto target = reader.take<wire::Target>();
    wire::require(target.length <= most_atomic_bytes(form) - targets.length, "an atomic is too long");
    targets.add(target);
  }
  const size_t operand_bytes = request.operation == FI_ATOMIC_READ ? 0 : targets.length;
  wire::require(reader.rest().size() == operand_bytes + (form == AtomicForm::kCompare ? targets.length : 0),
                "an atomic has the wrong operands");
  if (skips_atomics_) return reply(request.slice, wire::kSkipped);

  // All the targets are checked before any is changed.
  const unsigned access = access_of_atomic(request.operation, fetches);
  std::array<const Region*, kIovLimit> regions{};
  bool aligned = true;
  for (size_t index = 0; index < targets.count; ++index) {
    if (targets.all()[index].length == 0) continue;
    regions[index] = region_for(targets.all()[index], access);
    const wire::Status status = check(regions[index], targets.all()[index], access);
    skips_atomics_ = status == wire::kStale;
    if (status != wire::kPerformed) return reply(request.slice, status);
    for_each_piece(*regions[index], targets.all()[index], [&](Piece piece) {
      aligned =
          aligned && reinterpret_cast<uintptr_t>(piece.start) % type->alignment == 0 && piece.length % type->size == 0;
    });
  }
  if (!aligned) return reply(request.slice, wire::kMisaligned);

  std::array<std::byte, kMaxAtomicBytes> results;
  for (size_t index = 0, done = 0; index < targets.count; ++index) {
    if (regions[index] == nullptr) continue;
    for_each_piece(*regions[index], targets.all()[index], [&](Piece piece) {
      const std::byte* operands = operand_bytes != 0 ? reader.rest().data() + done : nullptr;
      type->apply(static_cast<fi_op>(request.operation), {piece.start, piece.length}, operands,
                  form == AtomicForm::kCompare ? operands + targets.length : nullptr, &results[done]);
      done += piece.length;
    });
    if (std::count(regions.data(), &regions[index], regions[index]) == 0) count_on(regions[index], access);
  }
  announce(FI_ATOMIC | (fetches ? FI_REMOTE_READ : FI_REMOTE_WRITE), targets.length, flags, request.data);
  reply(request.slice, wire::kPerformed, {results.data(), fetches ? targets.length : 0});
}

void Target::on_notice(uint8_t flags, wire::Reader reader) {
  const auto notice = reader.take<wire::Notice>();
  wire::require(notice.access == kRemoteRead || notice.access == kRemoteWrite,
                "a notice is neither of a read nor of a write");
  for (size_t keys = 0; keys < kIovLimit && !reader.rest().empty(); ++keys) {
    const auto touched = reader.take<wire::Touched>();
    const Region* region = exports_.regions_.find(touched.key);
    // The key may have passed to another region since the bytes moved.
    if (region != nullptr && (touched.generation == 0 || touched.generation == region->generation))
      count_on(region, notice.access);
  }
  announce(FI_RMA | (notice.access == kRemoteWrite ? FI_REMOTE_WRITE : FI_REMOTE_READ), notice.length, flags,
           notice.data);
}

void Target::on_ended() {
  for (auto& [key, fetch] : fetches_) fetch.unlink();
  fetches_ = decltype(fetches_)();
  uncovered_ = decltype(uncovered_)();
  reads_.clear();
  write_status_ = wire::kPerformed;
  framed_length_ = 0;
  skips_atomics_ = false;
}

}  // namespace xfer::rma
