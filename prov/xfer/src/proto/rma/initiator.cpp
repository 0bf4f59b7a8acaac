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

RmaOperation::RmaOperation(RmaPool& pool, const TxAttr& asked, uint64_t flags, const Targets& where)
    : Operation(asked, flags, (flags & FI_READ) != 0 ? pool.reads_ : pool.writes_),
      pool_(pool),
      query_{writes() ? "write" : "read", writes() ? kRemoteWrite : kRemoteRead, pool.lookups_, false} {
  for (const wire::Target& target : where.all()) targets_.add(target);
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

void Initiator::queue_rma(const TxAttr& attr, uint64_t action, const Buffer& local, const Targets& targets) {
  RmaOperation& operation = pool_.operations_.make(pool_, attr, FI_RMA | action, targets);
  operation.take_buffer(local);
  // With no bytes there is nothing to resolve, and the event is all that is left.
  if (targets.length == 0) operation.step_ = RmaOperation::Step::kNoticing;
  outbox_.enqueue(operation);
}

void Initiator::queue_atomic(const TxAttr& attr, const AtomicRequest& request, const Targets& targets) {
  RmaOperation& operation =
      pool_.operations_.make(pool_, attr, FI_ATOMIC | (request.fetches ? FI_READ : FI_WRITE), targets);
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
  outbox_.enqueue(operation);
}

bool Initiator::post(RmaOperation& operation) {
  if (operation.step_ == RmaOperation::Step::kNoticing) return post_notice(operation);
  if (operation.offset == 0 && operation.streaming_ == nullptr) {
    Error failure;
    const Directory::Resolution resolution = directory_.resolve(operation.targets_, operation.query_, failure);
    if (resolution == Directory::Resolution::kFailed) outbox_.fail(operation, failure);
    if (resolution != Directory::Resolution::kResolved) return resolution == Directory::Resolution::kFailed;
  }
  if (!((operation.action & FI_ATOMIC) != 0 ? issue_atomic(operation) : issue_rma(operation))) return false;
  outbox_.move(operation, Stage::kIssued);
  operation.step_ = RmaOperation::Step::kIssued;
  settle(operation);
  return true;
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
    if (operation.repeat_) return true;

    const bool event = operation.data_flag() != 0 || (view->info.counted & operation.query_.access) != 0;
    operation.notice_due_ = operation.notice_due_ || event;
    // The target's CPU is needed for an event in any case, and one frame is quicker than a transfer and a notice.
    const bool one_frame = event && operation.targets_.length <= kMaxFramePayload;
    if (!operation.direct_ || view->covers.empty() || one_frame) {
      if (!request(operation, target)) return false;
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
  slice.write = operation.writes();
  slice.until_visible = slice.write && operation.attr.level >= Level::kDelivery;
  if (slice.whole.length >= kSmallestStripe) directory_.widen(target.key);
  const Start started = session_.start(slice, places);
  if (started == Start::kStarted || started == Start::kFinished) {
    operation.offset += slice.local.length;
    count_once(operation, &fi_xfer_peer_counts::rma_direct);
    // What follows a fence may take another rail, and so cannot count on pushing this write ahead of it.
    if (slice.write && !slice.until_visible && session_.remote_lane_nics() != 0) outbox_.forget_fence();
  }
  if (started != Start::kStarted) drop(slice);
  return started;
}

// A request that is the whole operation carries its event, and so saves a notice.
uint8_t Initiator::event_flags(RmaOperation& operation, size_t slice_length) {
  if (slice_length != operation.targets_.length) return 0;
  operation.notice_due_ = false;
  return wire::kEvent | operation.data_flag();
}

// Asks the target's CPU for the next part.
bool Initiator::request(RmaOperation& operation, wire::Target target) {
  std::optional<RemoteMr> source;
  if (operation.writes()) {
    // Within a host, the target copies a large source straight out of this process.
    const Piece piece =
        operation.buffer.piece_at(operation.offset, std::min(target.length, session_.connection().max_transfer));
    if (operation.direct_ && session_.is_lossless() && piece.length > session_.context().settings().eager_limit)
      source = session_.connection().expose(piece);
    if (!source) {
      operation.streaming_ = &make_slice(operation, target.length, true);
      return true;
    }
    target.length = source->length;
  }
  const auto fill = [&](std::byte* body) {
    Slice& slice = make_slice(operation, target.length, true);
    body = store(body, wire::Transaction{slice.id_, target, operation.targets_.length, operation.attr.data});
    operation.offset = slice.end_;
    if (!source) return;
    store(body, wire::Extent{source->address, source->key, source->length});
    slice.registration = std::move(source->registration);
  };
  return session_.try_send(source ? wire::kWriteFrom : wire::kRead, event_flags(operation, target.length),
                           sizeof(wire::Transaction) + (source ? sizeof(wire::Extent) : 0), fill);
}

bool Initiator::stream_write(RmaOperation& operation) {
  for (const Slice& slice = *operation.streaming_; operation.offset != slice.end_;) {
    const size_t part = std::min<size_t>(slice.end_ - operation.offset, kMaxFramePayload);
    const uint8_t flags =
        operation.offset + part == slice.end_ ? event_flags(operation, slice.end_ - slice.offset_) : 0;
    const auto fill = [&](std::byte* body) {
      const wire::Transaction head{slice.id_, operation.rest_of_target(), operation.targets_.length,
                                   operation.attr.data};
      operation.buffer.read(operation.offset, store(body, head), part);
    };
    if (!session_.try_send(wire::kWrite, flags, sizeof(wire::Transaction) + part, fill)) return false;
    operation.offset += part;
  }
  operation.streaming_ = nullptr;
  return true;
}

bool Initiator::issue_atomic(RmaOperation& operation) {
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

bool Initiator::post_notice(RmaOperation& operation) {
  std::array<wire::Touched, kIovLimit> touched{};
  size_t count = 0;
  for (const wire::Target& target : operation.targets_.all()) {
    size_t index = 0;
    while (index < count && touched[index].key != target.key) ++index;
    touched[index] = {target.key, std::max(touched[index].generation, target.generation)};
    count = std::max(count, index + 1);
  }
  TxAttr& attr = operation.attr;
  attr.level = std::min(attr.level, Level::kDelivery);
  const wire::Notice notice{operation.targets_.length, attr.data, operation.query_.access};
  const size_t size = count * sizeof(wire::Touched);
  const auto fill = [&](std::byte* body) { copy_payload(store(body, notice), touched.data(), size); };
  if (!session_.try_send(wire::kNotice, operation.data_flag() | attr.ack_flag(), sizeof notice + size, fill,
                         attr.level == Level::kTransmit))
    return false;
  count_once(operation, &fi_xfer_peer_counts::rma_served);
  outbox_.await_level(operation);
  return true;
}

// Counts an operation once, under the count for the way that its first slice went.
void Initiator::count_once(RmaOperation& operation, uint64_t fi_xfer_peer_counts::*way) {
  if (std::exchange(operation.has_begun, true)) return;
  ++(session_.peer().counts.*way);
  session_.peer().counts.rma_bytes += operation.targets_.length;
}

Slice& Initiator::make_slice(RmaOperation& operation, size_t length, bool awaits_reply) {
  Slice& slice = pool_.slices_.make(*this, operation, operation.offset, length);
  slices_.push_back(slice);
  ++operation.slices_;
  if (awaits_reply) slice.id_ = pool_.ids_.add(slice);
  return slice;
}

void Initiator::drop(Slice& slice) {
  --slice.operation_.slices_;
  if (slice.id_ != 0) pool_.ids_.remove(slice.id_);
  slice.unlink();
  pool_.slices_.destroy(slice);
}

void Initiator::on_reply(wire::Reader reader) {
  const auto reply = reader.take<wire::Reply>();
  Slice* slice = pool_.ids_.find(reply.slice);
  wire::require(slice != nullptr && &slice->initiator_ == this && slice->operation_.streaming_ != slice,
                "it replied to a request that was not made");
  RmaOperation& operation = slice->operation_;
  const size_t expected = operation.writes() ? 0 : slice->end_ - slice->offset_;
  const Bytes payload = reader.rest();
  wire::require(reply.status == wire::kPerformed ? payload.size() == expected : payload.size() <= expected,
                "a reply has the wrong length");
  operation.buffer.write(slice->offset_, payload);
  slice->offset_ += payload.size();
  switch (reply.status) {
    case wire::kMore: return;
    case wire::kMisaligned: operation.misaligned_ = true; [[fallthrough]];
    case wire::kPerformed: return on_slice_ended(*slice, Transfer::Outcome::kDone);
    case wire::kStale: return on_slice_ended(*slice, Transfer::Outcome::kRejected);
    case wire::kUnreadable: operation.direct_ = false; [[fallthrough]];
    case wire::kSkipped: return on_slice_ended(*slice, Transfer::Outcome::kInterrupted);
    default: wire::violated("a reply has an unknown status");
  }
}

void Slice::on_end(Outcome outcome) { initiator_.on_slice_ended(*this, outcome); }

void Initiator::on_slice_ended(Slice& slice, Transfer::Outcome outcome) {
  RmaOperation& operation = slice.operation_;
  drop(slice);
  if (outcome != Transfer::Outcome::kDone) operation.repeat_ = true;
  if (outcome == Transfer::Outcome::kRejected) {
    operation.stale_ = true;
    for (const wire::Target& target : operation.targets_.all()) {
      if (directory_.view_of(target) != nullptr) directory_.forget(target.key);
    }
  }
  settle(operation);
  if (!outbox_.at(Stage::kBacklog).empty()) session_.pump();
}

// Decides what becomes of an operation that has been issued, once its last slice has ended.
void Initiator::settle(RmaOperation& operation) {
  if (operation.step_ != RmaOperation::Step::kIssued || operation.slices_ != 0) return;
  if (operation.misaligned_) {
    return outbox_.fail(
        operation,
        {FI_EINVAL, session_.peer().text() + " refused an atomic whose target is not aligned for its datatype",
         "align the region and the offset"});
  }
  if (!operation.repeat_ && !operation.notice_due_) return outbox_.complete(operation);
  if (session_.is_ending()) return;  // it fails with its session

  operation.step_ = operation.repeat_ ? RmaOperation::Step::kIssuing : RmaOperation::Step::kNoticing;
  operation.query_.has_failed = std::exchange(operation.stale_, false) && std::exchange(operation.was_stale_, true);
  operation.query_.lookups_before = pool_.lookups_;
  if (std::exchange(operation.repeat_, false)) operation.notice_due_ = false;
  operation.offset = 0;
  outbox_.requeue(operation);
}

void Initiator::on_ended() {
  for (Slice& slice : slices_) drop(slice);
  directory_.clear();
}

}  // namespace xfer::rma
