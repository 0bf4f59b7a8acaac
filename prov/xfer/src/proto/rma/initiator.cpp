#include "proto/rma/initiator.hpp"

namespace xfer::rma {
namespace {

using Start = Connection::Start;

// What is left, from `offset` in the region on, of the extent that it lies in.
wire::Extent rest_of_extent(const View::Cover& cover, uint64_t offset) {
  const wire::Extent* extent = cover.data();
  for (; offset >= extent->length; ++extent) offset -= extent->length;
  return {extent->address + offset, extent->key, extent->length - offset};
}

}  // namespace

[[gnu::always_inline]] inline RmaOperation::RmaOperation(RmaPool& pool, const TxAttr& asked, uint64_t flags,
                                                         std::span<const wire::Target> where)
    : Operation(asked, flags, (flags & FI_READ) != 0 ? pool.reads_ : pool.writes_),
      pool_(pool),
      query_{writes() ? "write" : "read", writes() ? kRemoteWrite : kRemoteRead, pool.lookups_, false} {
  for (const wire::Target& target : where) targets_.add(target);
}

void RmaOperation::destroy() { pool_.operations_.destroy(*this); }

std::string RmaOperation::describe() const {
  return format("%zu bytes", targets_.length) +
         (targets_.count != 0 ? format(", key %#" PRIx64, targets_.all()[0].key) : "");
}

wire::Target RmaOperation::rest_of_target() const {
  size_t skipped = offset;
  for (const wire::Target& target : targets_.all()) {
    if (skipped < target.length)
      return {target.key, target.generation, target.address + skipped, target.length - skipped};
    skipped -= target.length;
  }
  return {};
}

// Counts an operation once, under the count for the way that its first slice went.
[[gnu::always_inline]] inline void Initiator::count_once(RmaOperation& operation, uint64_t fi_xfer_peer_counts::*way) {
  if (std::exchange(operation.has_begun, true)) return;
  ++(session_.peer().counts.*way);
  session_.peer().counts.rma_bytes += operation.targets_.length;
}

[[gnu::always_inline]] inline Slice& Initiator::make_slice(RmaOperation& operation, size_t length, bool awaits_reply) {
  Slice& slice = pool_.slices_.make(*this, operation, operation.offset, length);
  slices_.push_back(slice);
  ++operation.slices_;
  if (awaits_reply) slice.id_ = pool_.ids_.add(slice);
  return slice;
}

[[gnu::always_inline]] inline void Initiator::drop(Slice& slice) {
  --slice.operation_.slices_;
  if (slice.id_ != 0) pool_.ids_.remove(slice.id_);
  slice.unlink();
  pool_.slices_.destroy(slice);
}

[[gnu::always_inline]] inline bool Initiator::is_worth_spreading(const TxAttr& attr, size_t length) const {
  if (!session_.has_rails()) return false;
  const bool is_one_of_many = attr.more || moving_bytes_ >= kSmallestStripe;
  return length >= (is_one_of_many ? kSmallestPage : kSmallestStripe);
}

// `begin` gives the slice to a connection.
template <typename Begin>
[[gnu::always_inline]] inline Start Initiator::start(Slice& slice, Begin begin) {
  RmaOperation& operation = slice.operation_;
  slice.write = operation.writes();
  slice.until_visible = slice.watched || (slice.write && operation.attr.level >= Level::kDelivery);
  const Start started = begin();
  if (started == Start::kStarted || started == Start::kFinished) [[likely]] {
    operation.offset += slice.local.length;
    if (!slice.write || slice.on_lane) operation.leads_frames_ = false;
    count_once(operation, &fi_xfer_peer_counts::rma_direct);
    // A write behind a fence could pass this one: on another rail, or by relaxed ordering.
    if (slice.write && !slice.until_visible) outbox_.forget_fence();
  }
  if (started == Start::kStarted) [[likely]] {
    moving_bytes_ += slice.local.length;
    stray_slices_ += slice.on_lane || slice.watched ? 1 : 0;
  } else {
    drop(slice);
  }
  return started;
}

// All its slices have been started or asked for.
[[gnu::always_inline]] inline void Initiator::on_issued(RmaOperation& operation, bool is_rma) {
  if (is_rma && operation.leads_frames_ && !operation.repeat_) {
    operation.next_frame_ = session_.sent() + 1;
    if (operation.notice_due_ && stray_slices_ == 0 && send_notice(operation)) {
      operation.has_noticed_ = true;
      operation.notice_due_ = false;
    }
  }
  outbox_.move(operation, Stage::kIssued);
  operation.step_ = RmaOperation::Step::kIssued;
  if (operation.slices_ == 0) [[unlikely]]
    settle_unusual(operation);
}

// The usual case is one transfer on the primary, and needs none of the searches that issue_rma makes.
void Initiator::submit_rma(const TxAttr& attr, uint64_t action, const Piece& local, uint64_t address, uint64_t key) {
  const wire::Target asked{key, 0, address, local.length};
  RmaOperation& operation = pool_.operations_.make(pool_, attr, FI_RMA | action, std::span(&asked, 1));
  operation.take_buffer(local);
  if (action == FI_READ) operation.landing_due_ = is_on_gpu(local);
  if (local.length == 0) [[unlikely]]
    operation.step_ = RmaOperation::Step::kNoticing;
  outbox_.submit(
      operation, [&]() __attribute__((always_inline)) {
        Connection& connection = session_.connection();
        const View* view =
            local.length != 0 ? directory_.resolve(operation.targets_.storage[0], operation.query_) : nullptr;
        if (view == nullptr || view->whole.length == 0 || !connection.reaches(view->whole.key) ||
            local.length > std::min(connection.max_transfer, kLargestExtent) || is_worth_spreading(attr, local.length))
            [[unlikely]]
          return post(operation);
        if (is_event(operation, *view)) {
          if (suits_one_frame(operation, *view) || directory_.is_waiting()) return post(operation);
          operation.notice_due_ = true;
        }
        Slice& slice = make_slice(operation, local.length, false);
        slice.whole = slice.local = operation.buffer.front();
        slice.address = view->whole.address + (address - view->info.base);
        slice.key = view->whole.key;
        const Start started = start(slice, [&] { return connection.start(slice); });
        if (operation.offset != local.length) [[unlikely]] {
          if (started == Start::kRefused && !is_on_gpu(local)) operation.direct_ = false;
          return started != Start::kBusy && post(operation);
        }
        on_issued(operation, true);
        return true;
      });
}

void Initiator::submit_rma(const TxAttr& attr, uint64_t action, const Buffer& local, const Targets& targets) {
  RmaOperation& operation = pool_.operations_.make(pool_, attr, FI_RMA | action, targets.all());
  operation.take_buffer(local);
  operation.landing_due_ = action == FI_READ && is_on_gpu(local);
  // With no bytes there is nothing to resolve, and the event is all that is left.
  if (targets.length == 0) operation.step_ = RmaOperation::Step::kNoticing;
  outbox_.submit(operation, [&] { return post(operation); });
}

void Initiator::submit_atomic(const TxAttr& attr, const AtomicRequest& request, const Targets& targets) {
  RmaOperation& operation =
      pool_.operations_.make(pool_, attr, FI_ATOMIC | (request.fetches ? FI_READ : FI_WRITE), targets.all());
  operation.query_.kind = "atomic";
  operation.query_.access = access_of_atomic(request.operation, request.fetches);
  operation.atomic_ = {.slice = 0,
                       .data = attr.data,
                       .datatype = static_cast<uint16_t>(request.datatype),
                       .operation = static_cast<uint16_t>(request.operation),
                       .fetches = static_cast<uint16_t>(request.fetches),
                       .targets = static_cast<uint16_t>(targets.count)};
  operation.operand_bytes_ = request.operands.length() + request.compared.length();
  std::byte* copy = operation.copy.allocate(operation.operand_bytes_);
  request.operands.read(0, copy, request.operands.length());
  request.compared.read(0, copy + request.operands.length(), request.compared.length());
  operation.buffer = request.fetches ? request.results : Buffer({copy, operation.operand_bytes_});
  operation.landing_due_ = is_on_gpu(operation.buffer);
  outbox_.submit(operation, [&] { return post(operation); });
}

bool Initiator::post(RmaOperation& operation) {
  if (operation.step_ == RmaOperation::Step::kNoticing) return post_notice(operation);
  if (operation.offset == 0 && operation.streaming_ == nullptr) {
    for (wire::Target& target : operation.targets_.all()) {
      if (target.length != 0 && directory_.resolve(target, operation.query_) == nullptr) [[unlikely]]
        return on_miss(operation, target);
    }
    if (follows_lookup(operation)) [[unlikely]]
      return await_lookups(operation);
  }
  const bool is_atomic = (operation.action & FI_ATOMIC) != 0;
  if (!(is_atomic ? issue_atomic(operation) : issue_rma(operation))) return false;
  on_issued(operation, !is_atomic);
  return true;
}

[[gnu::noinline]] bool Initiator::on_miss(RmaOperation& operation, const wire::Target& target) {
  Error failure;
  const Directory::Miss miss = directory_.miss(target, operation.query_, failure);
  if (miss == Directory::Miss::kFailed) outbox_.fail(operation, failure);
  return miss == Directory::Miss::kAsked ? await_lookups(operation) : miss == Directory::Miss::kFailed;
}

// Atomics keep their order. A target skips those behind a stale one until any lookup comes, so none is sent while a
// lookup is out. And programs take CQ data to mean that their earlier writes have landed.
bool Initiator::follows_lookup(const RmaOperation& operation) const {
  if (!directory_.is_waiting()) [[likely]]
    return false;
  List<Operation>& aside = outbox_.at(Stage::kLookingUp);
  return (operation.action & FI_ATOMIC) != 0 ||
         (operation.data_flag() != 0 && !aside.empty() && aside.front().is_older_than(operation));
}

// An atomic that has waited once holds up the backlog instead, or new lookups could keep it waiting for ever.
[[gnu::noinline]] bool Initiator::await_lookups(RmaOperation& operation) {
  if (std::exchange(operation.has_been_set_aside_, true) && (operation.action & FI_ATOMIC) != 0) return false;
  operation.awaited_lookup_ = directory_.newest_lookup();
  outbox_.set_aside(operation);
  return true;
}

void Initiator::on_answer(uint64_t lookup) {
  for (Operation& operation : outbox_.at(Stage::kLookingUp)) {
    if (static_cast<RmaOperation&>(operation).awaited_lookup_ > lookup) break;
    outbox_.requeue(operation);
  }
  session_.pump();
}

// The calls that issue return false, or kBusy, if the connection has no room.

bool Initiator::issue_rma(RmaOperation& operation) {
  while (operation.offset != operation.targets_.length) {
    if (operation.streaming_ != nullptr) {
      if (!stream_write(operation)) return false;
      continue;
    }
    const wire::Target target = operation.rest_of_target();
    const View* view = directory_.view_of(target);
    if (view == nullptr) operation.repeat_ = true;
    if (operation.repeat_ || operation.fault_ == wire::kFailed) return true;

    const bool event = is_event(operation, *view);
    operation.notice_due_ = operation.notice_due_ || event;
    if (!operation.direct_ || view->covers.empty() || (event && suits_one_frame(operation, *view))) {
      operation.leads_frames_ = false;
      if (!request(operation, target, *view)) return false;
      count_once(operation, &fi_xfer_peer_counts::rma_served);
    } else if (const std::optional<Start> started = start_transfer(operation, target, *view)) {
      if (started == Start::kBusy) return false;
      if (started == Start::kRefused) operation.direct_ = false;
    } else if (std::exchange(operation.lacked_cover_, true)) {
      operation.direct_ = false;  // a fresh entry names no usable NIC either
    } else {
      directory_.forget(target.key);  // the session has moved to another rail
    }
  }
  return true;
}

// Empty if the view has no cover for the NIC that the connection leads to.
std::optional<Start> Initiator::start_transfer(RmaOperation& operation, const wire::Target& target, const View& view) {
  Places places;
  size_t length = target.length;
  for (const View::Cover& cover : view.covers) {
    const wire::Extent extent = rest_of_extent(cover, target.address - view.info.base);
    places.add(extent.address, extent.key);
    length = std::min(length, extent.length);
  }
  if (places.reached_by(session_.connection()) == nullptr) return std::nullopt;

  Slice& slice = make_slice(operation, length, false);
  slice.local = operation.buffer.piece_at(operation.offset, length);
  slice.whole = operation.buffer.piece_around(operation.offset, operation.targets_.length);
  slice.watched = view.changes.has_value();
  if (slice.watched) slice.confirm_ = {0, target.key, target.generation, *view.changes};
  const bool spreads = is_worth_spreading(operation.attr, slice.whole.length);
  if (spreads) directory_.widen(target.key);
  if (view.is_on_gpu) outbox_.forget_fence();  // a lane's flush does not reach a GPU
  return start(slice, [&] {
    return is_on_gpu(slice.local) ? start_from_gpu(slice, places, spreads) : session_.start(slice, places, spreads);
  });
}

[[gnu::noinline]] Start Initiator::start_from_gpu(Slice& slice, const Places& places, bool spreads) {
  RmaOperation& operation = slice.operation_;
  if (!slice.write) return gpu_.start_read(&operation, slice, places, spreads);
  if (const Start started = gpu_.start_directly(slice, places, spreads); started != Start::kRefused) return started;
  const Piece fetched = fetch(operation);
  if (fetched.length == 0) return operation.fault_ == wire::kFailed ? Start::kRefused : Start::kBusy;
  return gpu_.start_write(slice, fetched, *operation.gpu, places);
}

// As for GpuPaths, at a write's offset.
Piece Initiator::fetch(RmaOperation& operation) {
  GpuWork& work = GpuWork::of(operation.gpu);
  const Piece fetched = gpu_.fetch(work, operation.buffer, operation.offset, operation.targets_.length);
  if (work.failure) {
    operation.fault_ = wire::kFailed;
    operation.leads_frames_ = false;
  }
  return fetched;
}

// A request that is the whole operation carries its event, and so saves a notice, unless it could overtake a lane.
uint8_t Initiator::event_flags(RmaOperation& operation, size_t slice_length) const {
  if (slice_length != operation.targets_.length || stray_slices_ != 0) return 0;
  operation.notice_due_ = false;
  return wire::kEvent | operation.data_flag();
}

// Asks the target's CPU for the next part.
[[gnu::noinline]] bool Initiator::request(RmaOperation& operation, wire::Target target, const View& view) {
  Connection& connection = session_.connection();
  const Piece piece = operation.buffer.piece_at(operation.offset, std::min(target.length, connection.max_transfer));
  // Within a host, the target copies straight out of this process, or between two GPU buffers either way.
  std::optional<RemoteMr> local;
  if (view.is_on_gpu && operation.direct_ && gpu_.may_share(piece)) {
    const std::optional<wire::Extent> shared = gpu_.share(piece);
    if (!shared) return false;
    local = RemoteMr{shared->address, shared->key, shared->length};
    operation.is_lent = !operation.writes();
  } else if (operation.writes()) {
    if (is_on_gpu(operation.buffer)) {
      // A slice cannot be taken back once it has begun, so it is no more than has been fetched.
      target.length = std::min(target.length, fetch(operation).length);
      if (target.length == 0) return operation.fault_ == wire::kFailed;
    } else if (operation.direct_ && session_.is_lossless() &&
               piece.length > session_.context().settings().eager_limit && !view.is_on_gpu &&
               !connection.prefers_frames(Connection::Way::kToPeer)) {
      local = connection.expose(piece);
    }
    if (!local) {
      operation.streaming_ = &make_slice(operation, target.length, true);
      return true;
    }
  }
  if (local) target.length = local->length;
  const auto fill = [&](std::byte* body) {
    Slice& slice = make_slice(operation, target.length, true);
    body = store(body, wire::Transaction{slice.id_, target, operation.targets_.length, operation.attr.data});
    operation.offset = slice.end_;
    if (!local) return;
    store(body, wire::Extent{local->address, local->key, local->length});
    slice.registration = std::move(local->registration);
  };
  return session_.try_send(operation.writes() ? wire::kWriteFrom : wire::kRead, event_flags(operation, target.length),
                           sizeof(wire::Transaction) + (local ? sizeof(wire::Extent) : 0), fill);
}

[[gnu::noinline]] bool Initiator::stream_write(RmaOperation& operation) {
  for (const Slice& slice = *operation.streaming_; operation.offset != slice.end_;) {
    const size_t part = std::min<size_t>(slice.end_ - operation.offset, kMaxFramePayload);
    const uint8_t flags =
        operation.offset + part == slice.end_ ? event_flags(operation, slice.end_ - slice.offset_) : 0;
    const auto fill = [&](std::byte* body) {
      wire::Transaction head{slice.id_, operation.rest_of_target(), operation.targets_.length, operation.attr.data};
      head.target.length = slice.end_ - operation.offset;
      if (!is_on_gpu(operation.buffer)) return operation.buffer.read(operation.offset, store(body, head), part);
      const Chunk& chunk = *operation.gpu->ahead.front();
      copy_payload(store(body, head), chunk.staged.piece.start + (operation.offset - chunk.offset), part);
    };
    if (!session_.try_send(wire::kWrite, flags, sizeof(wire::Transaction) + part, fill)) return false;
    operation.offset += part;
  }
  operation.streaming_ = nullptr;
  return true;
}

[[gnu::noinline]] bool Initiator::issue_atomic(RmaOperation& operation) {
  const Bytes targets = std::as_bytes(operation.targets_.all());
  return session_.try_send(wire::kAtomic, operation.data_flag(),
                           sizeof(wire::Atomic) + targets.size() + operation.operand_bytes_, [&](std::byte* body) {
                             operation.atomic_.slice = make_slice(operation, operation.targets_.length, true).id_;
                             body = store(body, operation.atomic_);
                             copy_payload(body, targets.data(), targets.size());
                             copy_payload(body + targets.size(), operation.copy.data(), operation.operand_bytes_);
                             operation.offset = operation.targets_.length;
                             count_once(operation, &fi_xfer_peer_counts::atomics);
                           });
}

[[gnu::noinline]] bool Initiator::send_notice(RmaOperation& operation) {
  std::array<wire::Touched, kIovLimit> touched;
  size_t count = 0;
  for (const wire::Target& target : operation.targets_.all()) {
    size_t index = 0;
    while (index < count && touched[index].key != target.key) ++index;
    touched[index] = {target.key, std::max(index < count ? touched[index].generation : 0, target.generation)};
    count = std::max(count, index + 1);
  }
  TxAttr& attr = operation.attr;
  attr.level = std::min(attr.level, Level::kDelivery);
  const wire::Notice notice{operation.targets_.length, attr.data, operation.query_.access};
  const size_t size = count * sizeof(wire::Touched);
  const auto fill = [&](std::byte* body) { copy_payload(store(body, notice), touched.data(), size); };
  return session_.try_send(wire::kNotice, operation.data_flag() | attr.ack_flag(), sizeof notice + size, fill,
                           attr.level == Level::kTransmit);
}

[[gnu::noinline]] bool Initiator::post_notice(RmaOperation& operation) {
  if (follows_lookup(operation)) return await_lookups(operation);
  const auto is_older = [&](const Operation& each) { return each.is_older_than(operation); };
  if (stray_slices_ != 0 && outbox_.at(Stage::kIssued).find(is_older) != nullptr) {
    operation.notice_due_ = holds_notices_ = true;
    operation.step_ = RmaOperation::Step::kIssued;
    count_once(operation, &fi_xfer_peer_counts::rma_served);
    outbox_.move(operation, Stage::kIssued);
    return true;
  }
  if (!send_notice(operation)) return false;
  count_once(operation, &fi_xfer_peer_counts::rma_served);
  outbox_.await_level(operation, session_.sent());
  return true;
}

void Initiator::on_reply(wire::Reader reader) {
  const auto reply = reader.take<wire::Reply>();
  Slice* slice = pool_.ids_.find(reply.slice);
  wire::require(slice != nullptr && &slice->initiator_ == this && slice->operation_.streaming_ != slice,
                "it replied to a request that was not made");
  RmaOperation& operation = slice->operation_;
  const size_t expected = operation.writes() || slice->watched ? 0 : slice->end_ - slice->offset_;
  if (reply.status == wire::kFailed) [[unlikely]] {
    GpuWork::of(operation.gpu).failure = {
        FI_EIO, session_.peer().text() + " could not reach its region: " + wire::take_text(reader),
        "look for an earlier CUDA error at the target"};
    reader = wire::Reader(Bytes());
  }
  const Bytes payload = reader.rest();
  wire::require(reply.status != wire::kCopied || operation.is_lent, "a reply has the wrong status");
  wire::require(reply.status == wire::kPerformed ? payload.size() == expected : payload.size() <= expected,
                "a reply has the wrong length");
  operation.landing_due_ ? gpu_.write(&operation, operation.buffer, slice->offset_, payload)
                         : operation.buffer.write(slice->offset_, payload);
  slice->offset_ += payload.size();
  if (slice->watched) {
    wire::require(reply.status == wire::kPerformed || reply.status == wire::kMoved, "a reply has the wrong status");
    --stray_slices_;
  }
  if (reply.status == wire::kUnreadable && is_on_gpu(operation.buffer)) gpu_.on_handle_refused();
  switch (reply.status) {
    case wire::kMore: return;
    case wire::kFailed:
    case wire::kMisaligned:
    case wire::kUnmapped: operation.fault_ = static_cast<uint8_t>(reply.status); [[fallthrough]];
    case wire::kCopied:
    case wire::kPerformed: return on_slice_ended(*slice, Transfer::Outcome::kDone);
    case wire::kStale: return on_slice_ended(*slice, Transfer::Outcome::kRejected);
    case wire::kMoved:
      // It has not landed, whatever frames have followed it.
      operation.leads_frames_ = false;
      operation.next_frame_ = 0;
      [[fallthrough]];
    case wire::kUnreadable: operation.direct_ = false; [[fallthrough]];
    case wire::kSkipped: return on_slice_ended(*slice, Transfer::Outcome::kInterrupted);
    default: wire::violated("a reply has an unknown status");
  }
}

[[gnu::flatten]] void Slice::on_end(Outcome outcome) {
  initiator_.moving_bytes_ -= local.length;
  if (watched) [[unlikely]]
    return initiator_.on_watched_slice_ended(*this, outcome);
  initiator_.stray_slices_ -= on_lane ? 1 : 0;
  initiator_.on_slice_ended(*this, outcome);
}

[[gnu::noinline]] void Initiator::on_watched_slice_ended(Slice& slice, Transfer::Outcome outcome) {
  if (outcome == Transfer::Outcome::kDone && slice.changes != slice.confirm_.changes) {
    slice.confirm_.slice = slice.id_ = pool_.ids_.add(slice);
    directory_.expire(slice.confirm_.key);
    return session_.send(wire::kConfirm, bytes_of(slice.confirm_));
  }
  // The pages may be replaced again before a second try, and that must not count as a second stale entry.
  if (outcome == Transfer::Outcome::kRejected) slice.operation_.direct_ = false;
  --stray_slices_;
  on_slice_ended(slice, outcome);
}

void Initiator::on_slice_ended(Slice& slice, Transfer::Outcome outcome) {
  RmaOperation& operation = slice.operation_;
  drop(slice);
  if (outcome != Transfer::Outcome::kDone) [[unlikely]]
    on_failed(operation, outcome);
  if (operation.step_ == RmaOperation::Step::kIssued && operation.slices_ == 0) settle(operation);
  if (holds_notices_) [[unlikely]]
    settle_oldest();
  if (has_requeued_ || outbox_.is_fencing()) [[unlikely]] {
    has_requeued_ = false;
    session_.pump();
  }
}

[[gnu::noinline]] void Initiator::on_failed(RmaOperation& operation, Transfer::Outcome outcome) {
  operation.repeat_ = true;
  if (outcome != Transfer::Outcome::kRejected) return;
  operation.stale_ = true;
  for (const wire::Target& target : operation.targets_.all()) {
    if (directory_.view_of(target) != nullptr) directory_.forget(target.key);
  }
}

// Decides what becomes of an operation that has been issued, once its last slice has ended.
void Initiator::settle(RmaOperation& operation) {
  static_assert(wire::kPerformed == 0);
  if ((operation.fault_ | uint8_t{operation.repeat_} | uint8_t{operation.notice_due_} |
       uint8_t{operation.landing_due_}) != 0) [[unlikely]]
    return settle_unusual(operation);
  operation.has_noticed_ ? outbox_.await_level(operation, operation.next_frame_) : outbox_.complete(operation);
}

// The wait is one more slice.
void Initiator::land(RmaOperation& operation) {
  operation.landing_due_ = false;
  Slice& slice = make_slice(operation, 0, false);
  gpu_.land(&operation, operation.buffer, [this, &slice](const Error* failure) {
    if (failure != nullptr) {
      GpuWork::of(slice.operation_.gpu).failure = failure->after("GPU memory could not be written");
      slice.operation_.fault_ = wire::kFailed;
    }
    on_slice_ended(slice, Transfer::Outcome::kDone);
  });
}

[[gnu::noinline]] void Initiator::settle_unusual(RmaOperation& operation) {
  if (operation.landing_due_) return land(operation);
  if (operation.fault_ == wire::kFailed) return outbox_.fail(operation, Error(*operation.gpu->failure));
  if (operation.fault_ == wire::kUnmapped) {
    return outbox_.fail(operation,
                        {FI_EFAULT,
                         format("%s has no memory mapped for the %s at %#" PRIx64, session_.peer().text().c_str(),
                                operation.query_.kind, operation.targets_.all()[0].address),
                         "check the address, and that the target has not freed or protected that memory"});
  }
  if (operation.fault_ == wire::kMisaligned) {
    return outbox_.fail(
        operation,
        {FI_EINVAL, session_.peer().text() + " refused an atomic whose target is not aligned for its datatype",
         "align the region and the offset"});
  }
  if (!operation.repeat_ && !operation.notice_due_) return settle(operation);
  // It fails with its session. Or else on_resumed learns whether it has landed.
  if (session_.is_ending() || (operation.repeat_ && operation.next_frame_ != 0)) return;
  // On one rail a notice follows all earlier writes, and programs rely on that.
  if (!operation.repeat_ && (stray_slices_ != 0 || holds_notices_) &&
      &outbox_.at(Stage::kIssued).front() != &operation) {
    holds_notices_ = true;
    return;
  }

  operation.step_ = operation.repeat_ ? RmaOperation::Step::kIssuing : RmaOperation::Step::kNoticing;
  operation.query_.has_failed = std::exchange(operation.stale_, false) && std::exchange(operation.was_stale_, true);
  operation.query_.lookups_before = pool_.lookups_;
  if (std::exchange(operation.repeat_, false)) {
    operation.notice_due_ = false;
    operation.landing_due_ = !operation.writes() && is_on_gpu(operation.buffer);
  }
  operation.leads_frames_ = true;
  operation.next_frame_ = 0;
  operation.offset = 0;
  if (operation.gpu) operation.gpu->ahead.clear();  // or an older one that is repeated too might get no staging memory
  outbox_.requeue(operation);
  has_requeued_ = true;
}

[[gnu::noinline]] void Initiator::settle_oldest() {
  const auto has_ended = [](const Operation& each) { return static_cast<const RmaOperation&>(each).slices_ == 0; };
  List<Operation>& issued = outbox_.at(Stage::kIssued);
  for (Operation& operation : issued) {
    if (&operation != &issued.front() || !has_ended(operation)) break;
    settle(static_cast<RmaOperation&>(operation));
  }
  holds_notices_ = stray_slices_ != 0 || issued.find(has_ended) != nullptr;
}

// A later frame that has arrived proves that a write has landed, and the target may have changed those bytes since. Any
// other write is repeated, and its notice must not arrive before that.
void Initiator::on_resumed() {
  for (Operation& each : outbox_.at(Stage::kIssued)) {
    auto& operation = static_cast<RmaOperation&>(each);
    if (operation.next_frame_ == 0 || !operation.repeat_) continue;
    operation.repeat_ = operation.next_frame_ > session_.sent();
    if (operation.repeat_ && std::exchange(operation.has_noticed_, false)) session_.annul(operation.next_frame_);
    if (!operation.has_noticed_) operation.next_frame_ = 0;
    settle(operation);
  }
  if (holds_notices_) settle_oldest();
}

void Initiator::on_ended() {
  for (Slice& slice : slices_) drop(slice);
  directory_.clear();
  moving_bytes_ = stray_slices_ = 0;
  holds_notices_ = false;
}

}  // namespace xfer::rma
