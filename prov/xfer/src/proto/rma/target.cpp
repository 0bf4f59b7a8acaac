#include "proto/rma/target.hpp"

namespace xfer::rma {

static_assert(kMostPinnedRanges <= wire::kMostPieces);

void Exports::bind(const CompletionSink& reads, const CompletionSink& writes) {
  const bool counts_more = (reads.counter != nullptr && reads_.counter == nullptr) ||
                           (writes.counter != nullptr && writes_.counter == nullptr);
  reads_ = reads;
  writes_ = writes;
  // Peers that know a region do not know that its accesses count.
  while (counts_more && !fetches_.empty()) invalidate(fetches_.begin()->first);
}

void Exports::invalidate(uint64_t key) {
  const auto found = fetches_.find(key);
  if (found == fetches_.end()) return;
  for (Fetch& fetch : found->second) {
    Target& target = fetch.target;
    target.fetches_.erase(key);
    target.uncovered_.erase(key);
    target.gpu_.withdraw(key);
    target.session_.send(wire::kInvalidate, bytes_of(key));
  }
  fetches_.erase(found);
}

// An endpoint is no peer of its own: aws-ofi-nccl reads from its own address with no FI_REMOTE_READ.
unsigned Target::allowed_access() const {
  const EndpointConfig& config = session_.context().config;
  return session_.peer().name() == config.name && session_.is_lossless() ? kRemoteRead | kRemoteWrite
                                                                         : config.remote_access;
}

void Target::on_lookup(const wire::Lookup& lookup) {
  waiting_.empty() ? answer(lookup) : waiting_.push_back({lookup, 0, {}});
}

void Target::answer(const wire::Lookup& lookup) {
  skips_atomics_ = false;
  const auto as_seen_here = [&](wire::RegionInfo info) {
    info.access &= allowed_access();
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
  if (!session_.is_open()) return {.may_grow = true};
  Nic* const primary = session_.connection().nic;
  if (primary == nullptr || region.buffer().length() == 0) return {};
  // An older peer would not ask for its writes to be made visible to the GPU.
  if (const Piece& first = region.buffer().front();
      region.is_on_gpu() &&
      (!primary->holds_pages || !first.mr->holds(first) || !session_.has_feature(wire::kKnowsGpus) ||
       session_.context().config.gpu_options.only_stages()))
    return {};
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
  if (region.is_on_gpu() && !covers.extents.empty() && (region.access & kRemoteWrite) != 0)
    gpu_.expose(region.key, region.buffer().front());
  const bool is_watched = !region.memory->is_allocated() && !covers.extents.empty();
  std::array<std::byte, sizeof info + sizeof covers.changes> head;
  store(store(head.data(), info), covers.changes);
  session_.send(type, {head.data(), is_watched ? head.size() : sizeof info}, std::as_bytes(std::span(covers.extents)),
                (is_watched ? wire::kWatched : 0) | (region.is_on_gpu() ? wire::kOnGpu : 0));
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
      ((access & ~session_.context().config.remote_access) != 0 && (access & ~allowed_access()) != 0))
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

void Target::report_failure(uint64_t slice, const Error& cause) {
  session_.has_feature(wire::kKnowsGpus) ? reply(slice, wire::kFailed, wire::text_of(cause))
                                         : reply(slice, wire::kStale);
}

// Ends a read or write whose bytes have moved. The region is null if it has been closed since.
void Target::finish(const Region* region, unsigned access, uint8_t flags, const wire::Transaction& request,
                    wire::Status status) {
  if ((flags & wire::kEvent) != 0) {
    if (region != nullptr) region->count(access);
    announce(FI_RMA | (access == kRemoteWrite ? FI_REMOTE_WRITE : FI_REMOTE_READ), request.event_length, flags,
             request.data);
  }
  reply(request.slice, status);
}

[[gnu::noinline]] void Target::finish_behind_copies(uint8_t flags, const wire::Transaction& request,
                                                    wire::Status status) {
  if ((flags & wire::kEvent) != 0) gpu_.after_arrivals([] {});
  gpu_.then(this, [this, flags, request, status](const Error* failure) {
    if (status != wire::kPerformed) return reply(request.slice, status);
    if (failure != nullptr) return report_failure(request.slice, *failure);
    finish(region_for(request.target, kRemoteWrite), kRemoteWrite, flags, request);
  });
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
  if (write_status_ == wire::kPerformed) {
    const size_t offset = request.target.address - region->base;
    region->is_on_gpu() ? gpu_.write(this, region->buffer(), offset, payload) : region->buffer().write(offset, payload);
  }
  if (payload.size() != request.target.length) return;
  if (framed_length_ != 0) session_.connection().on_framed(std::exchange(framed_length_, 0));
  const wire::Status outcome = std::exchange(write_status_, wire::kPerformed);
  if (!gpu_.is_settled()) [[unlikely]]
    return finish_behind_copies(flags, request, outcome);
  outcome == wire::kPerformed ? finish(region, kRemoteWrite, flags, request) : reply(request.slice, outcome);
}

// Between a region and GPU memory that the peer has shared. False if it has not begun.
[[gnu::noinline]] bool Target::copy_shared(const Region& region, uint8_t flags, const wire::Transaction& request,
                                           const wire::Extent& extent, unsigned access) {
  const bool is_outward = access == kRemoteRead;
  size_t begun = 0;
  bool can = true;
  region.for_each_piece(request.target, [&](const Piece& piece) {
    can = can && gpu_.copy_shared(&reads_, piece, extent.address + begun, extent.key, is_outward);
    begun += can ? piece.length : 0;
  });
  if (begun == 0) return false;
  gpu_.then(&reads_, [this, flags, request, access, can](const Error* failure) {
    if (!gpu_.has_shared_copy_held(failure) || !can) return reply(request.slice, wire::kUnreadable);
    finish(region_for(request.target, access), access, flags, request,
           access == kRemoteRead ? wire::kCopied : wire::kPerformed);
  });
  return true;
}

void Target::on_write_from(uint8_t flags, wire::Reader reader) {
  const auto request = reader.take<wire::Transaction>();
  const auto source = reader.take<wire::Extent>();
  wire::require(session_.is_lossless() && source.length == request.target.length, "a single-copy write is impossible");
  const Region* region = region_for(request.target, kRemoteWrite);
  if (const wire::Status status = check(region, request.target, kRemoteWrite); status != wire::kPerformed)
    return reply(request.slice, status);
  if (const bool by_handle = (source.key & wire::kByHandle) != 0; by_handle || region->is_on_gpu()) [[unlikely]] {
    if (!by_handle || !copy_shared(*region, flags, request, source, kRemoteWrite))
      reply(request.slice, wire::kUnreadable);
    return;
  }
  Transfer transfer;
  transfer.address = source.address;
  transfer.key = source.key;
  bool copied = true;
  region->for_each_piece(request.target, [&](Piece piece) {
    transfer.address += std::exchange(transfer.local, piece).length;
    copied = copied && session_.connection().start(transfer) == Connection::Start::kFinished;
  });
  if (!copied) return reply(request.slice, wire::kUnreadable);
  session_.context().counts.direct_bytes += source.length;
  gpu_.is_settled() ? finish(region, kRemoteWrite, flags, request)
                    : finish_behind_copies(flags, request, wire::kPerformed);
}

void Target::on_read(uint8_t flags, wire::Reader reader) {
  Read read{reader.take<wire::Transaction>(), (flags & wire::kEvent) != 0};
  if (!reader.rest().empty()) [[unlikely]] {
    const Region* region = region_for(read.request.target, kRemoteRead);
    if (region != nullptr &&
        copy_shared(*region, flags & wire::kEvent, read.request, reader.take<wire::Extent>(), kRemoteRead))
      return;
  }
  if (!session_.can_send() || !reads_.empty() || !serve(read)) reads_.push_back(std::move(read));
}

void Target::serve_reads() {
  while (!reads_.empty() && session_.can_send() && serve(reads_.front())) reads_.pop_front();
}

// False if the rest has to wait, for room or for a GPU.
bool Target::serve(Read& read) {
  wire::Target& target = read.request.target;
  const Region* region = region_for(target, kRemoteRead);
  for (wire::Status status = wire::kMore; status == wire::kMore;) {
    size_t part = std::min<size_t>(target.length, kMaxFramePayload);
    Piece fetched;
    status = check(region, {0, 0, target.address, part}, kRemoteRead);
    if (status != wire::kPerformed) {
      region = nullptr;
      part = 0;
    } else if (region->is_on_gpu() && part != 0) [[unlikely]] {
      GpuWork& work = GpuWork::of(read.gpu);
      const size_t offset = target.address - region->base;
      fetched = gpu_.fetch(work, region->buffer(), offset, offset + target.length);
      if (work.failure) report_failure(read.request.slice, *work.failure);
      if (fetched.length == 0) return work.failure.has_value();
      part = std::min(part, fetched.length);
    }
    if (region != nullptr && part != target.length) status = wire::kMore;
    const auto fill = [&](std::byte* body) {
      body = store(body, wire::Reply{read.request.slice, status});
      if (fetched.length != 0) return copy_payload(body, fetched.start, part);
      if (region != nullptr) region->buffer().read(target.address - region->base, body, part);
    };
    if (!session_.try_send(wire::kReply, 0, sizeof(wire::Reply) + part, fill)) return false;
    target.address += part;
    target.length -= part;
  }
  if (region != nullptr && read.event) {
    region->count(kRemoteRead);
    announce(FI_RMA | FI_REMOTE_READ, read.request.event_length, 0, 0);
  }
  return true;
}

void Target::on_notice(uint8_t flags, wire::Reader reader) {
  const auto head = reader.take<wire::Notice>();
  wire::require(head.access == kRemoteRead || head.access == kRemoteWrite,
                "a notice is neither of a read nor of a write");
  std::array<wire::Touched, kIovLimit> touched;
  size_t count = 0;
  while (count < kIovLimit && !reader.rest().empty()) touched[count++] = reader.take<wire::Touched>();
  if (gpu_.is_settled()) [[likely]]
    return notice(head, flags, {touched.data(), count});
  gpu_.after_arrivals([this, head, flags, touched, count] { notice(head, flags, {touched.data(), count}); });
}

[[gnu::always_inline]] inline void Target::notice(const wire::Notice& notice, uint8_t flags,
                                                  std::span<const wire::Touched> touched) {
  for (const auto& [key, generation] : touched) {
    const Region* region = exports_.regions_.find(key);
    // The key may have passed to another region since the bytes moved.
    if (region != nullptr && (generation == 0 || generation == region->generation)) region->count(notice.access);
  }
  announce(FI_RMA | (notice.access == kRemoteWrite ? FI_REMOTE_WRITE : FI_REMOTE_READ), notice.length, flags,
           notice.data);
}

void Target::on_ended() {
  for (auto& [key, fetch] : fetches_) fetch.unlink();
  fetches_ = decltype(fetches_)();
  uncovered_ = decltype(uncovered_)();
  reads_.clear();
  waiting_.clear();
  turn_.reset();
  write_status_ = wire::kPerformed;
  framed_length_ = 0;
  skips_atomics_ = false;
}

}  // namespace xfer::rma
