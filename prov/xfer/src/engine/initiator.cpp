#include "engine/initiator.hpp"

#include "engine/directory.hpp"
#include "engine/eager.hpp"

namespace xfer {
namespace {

using Stage = RemoteOperation::Stage;

bool is_atomic(const Operation& operation) { return (operation.action & FI_ATOMIC) != 0; }
bool writes(const Operation& operation) { return (operation.action & FI_WRITE) != 0; }
uint8_t data_flag(const Operation& operation) { return operation.intent.flags & wire::kHasData; }

Slice& make_slice(Core& core, RemoteOperation& operation, size_t length) {
  Slice& slice = core.slice_pool.make(operation, operation.offset, length);
  operation.peer->slices.push_back(slice);
  ++operation.slices;
  return slice;
}

Slice& make_request(Core& core, RemoteOperation& operation, size_t length) {
  Slice& slice = make_slice(core, operation, length);
  slice.id = core.slice_ids.add(slice);
  return slice;
}

void drop_slice(Core& core, Slice& slice) {
  --slice.operation->slices;
  if (slice.id != 0) core.slice_ids.remove(slice.id);
  slice.unlink();
  core.slice_pool.destroy(slice);
}

void count_once(RemoteOperation& operation, uint64_t fi_xfer_peer_counts::*way) {
  if (std::exchange(operation.counted, true)) return;
  ++(operation.peer->counts.*way);
  operation.peer->counts.rma_bytes += operation.length;
}

// What is left of the target that the operation's offset lies in.
wire::Target rest_of_target(RemoteOperation& operation) {
  size_t offset = operation.offset;
  for (const wire::Target& target : operation.targets()) {
    if (offset < target.length) return {target.key, target.generation, target.address + offset, target.length - offset};
    offset -= target.length;
  }
  return {};
}

// What is left, from `offset` in the region on, of the piece that it lies in.
wire::Extent rest_of_piece(const View::Cover& cover, uint64_t offset) {
  const wire::Extent* extent = cover.data();
  for (; offset >= extent->length; ++extent) offset -= extent->length;
  return {extent->address + offset, extent->key, extent->length - offset};
}

Connection::Start start_striped(Slice& slice, const wire::Target& target, const View& view,
                                std::span<std::byte> whole) {
  Peer& peer = *slice.operation->peer;
  widen_view(peer, target.key);
  Stripe stripe;
  stripe.whole = whole;
  for (const View::Cover& cover : view.covers) {
    const wire::Extent extent = rest_of_piece(cover, target.address - view.info.base);
    stripe.add(extent.address, extent.key);
    slice.length = std::min(slice.length, extent.length);
  }
  return peer.connection->stripe(slice, stripe);
}

Connection::Start start_transfer(Core& core, RemoteOperation& operation, const wire::Target& target, const View& view,
                                 const View::Cover& cover) {
  Connection& connection = *operation.peer->connection;
  const wire::Extent extent = rest_of_piece(cover, target.address - view.info.base);
  const auto piece =
      operation.buffer.piece_at(operation.offset, std::min({target.length, extent.length, connection.max_transfer}));

  Slice& slice = make_slice(core, operation, piece.size());
  slice.local = piece.data();
  slice.length = piece.size();
  slice.address = extent.address;
  slice.key = extent.key;
  slice.write = writes(operation);
  slice.until_visible = slice.write && operation.intent.level >= Level::kDelivery;
  const auto whole = operation.length < kSmallestStripe
                         ? piece
                         : operation.buffer.piece_around(operation.offset, operation.length, kLargestExtent);
  const Connection::Start started =
      whole.size() >= kSmallestStripe ? start_striped(slice, target, view, whole) : connection.start(slice);
  if (started == Connection::Start::kStarted || started == Connection::Start::kFinished) {
    operation.offset += slice.length;
    count_once(operation, &fi_xfer_peer_counts::rma_direct);
    // What follows a fence may take another rail, and so cannot count on pushing this write ahead of it.
    if (slice.write && !slice.until_visible && connection.lane_cards != 0)
      operation.peer->session.fenced = Session::kUnfenced;
  }
  if (started != Connection::Start::kStarted) drop_slice(core, slice);
  return started;
}

// A request that is the whole operation carries its event, and so saves a notice.
uint8_t event_flags(RemoteOperation& operation, const Slice& slice) {
  if (slice.end - slice.offset != operation.length) return 0;
  operation.notice_due = false;
  return wire::kEvent | data_flag(operation);
}

std::byte* write_transaction(std::byte* frame, const RemoteOperation& operation, const Slice& slice,
                             const wire::Target& target) {
  return store(frame + sizeof(FrameHeader),
               wire::Transaction{slice.id, target, operation.length, operation.intent.data});
}

constexpr size_t kTransactionHead = sizeof(FrameHeader) + sizeof(wire::Transaction);

// The next three return false if the connection has no room.

bool request_read(Core& core, RemoteOperation& operation, const wire::Target& target) {
  Peer& peer = *operation.peer;
  std::byte* frame = peer.connection->reserve(kTransactionHead);
  if (frame == nullptr) return false;
  const Slice& slice = make_request(core, operation, target.length);
  write_transaction(frame, operation, slice, target);
  commit_frame(peer, *peer.connection, frame_header(wire::kRead, kTransactionHead, event_flags(operation, slice)),
               false);
  operation.offset = slice.end;
  return true;
}

bool stream_write(RemoteOperation& operation) {
  Peer& peer = *operation.peer;
  const Slice& slice = *operation.streaming;
  while (operation.offset != slice.end) {
    const size_t part = std::min<size_t>(slice.end - operation.offset, kMaxFramePayload);
    std::byte* frame = peer.connection->reserve(kTransactionHead + part);
    if (frame == nullptr) return false;
    operation.buffer.read(operation.offset, write_transaction(frame, operation, slice, rest_of_target(operation)),
                          part);
    operation.offset += part;
    const uint8_t flags = operation.offset == slice.end ? event_flags(operation, slice) : 0;
    commit_frame(peer, *peer.connection, frame_header(wire::kWrite, kTransactionHead + part, flags), false);
  }
  operation.streaming = nullptr;
  return true;
}

bool request_write(Core& core, RemoteOperation& operation, wire::Target target) {
  Peer& peer = *operation.peer;
  const auto piece =
      operation.buffer.piece_at(operation.offset, std::min(target.length, peer.connection->max_transfer));
  // Within a host, the target copies a large source straight out of this process.
  const bool single_copy = operation.direct && peer.session.lossless && piece.size() > core.config.settings.eager_limit;
  auto exposure = single_copy ? peer.connection->expose(piece.data(), piece.size()) : std::nullopt;
  if (!exposure) {
    operation.streaming = &make_request(core, operation, target.length);
    return true;
  }
  constexpr size_t kSize = kTransactionHead + sizeof(wire::Extent);
  std::byte* frame = peer.connection->reserve(kSize);
  if (frame == nullptr) return false;
  Slice& slice = make_request(core, operation, piece.size());
  slice.registration = std::move(exposure->registration);
  target.length = piece.size();
  store(write_transaction(frame, operation, slice, target),
        wire::Extent{exposure->address, exposure->key, piece.size()});
  commit_frame(peer, *peer.connection, frame_header(wire::kWriteFrom, kSize, event_flags(operation, slice)), false);
  operation.offset = slice.end;
  return true;
}

bool issue_rma(Core& core, RemoteOperation& operation) {
  while (operation.offset != operation.length) {
    if (operation.streaming != nullptr) {
      if (!stream_write(operation)) return false;
      continue;
    }
    const wire::Target target = rest_of_target(operation);
    const View* view = view_of(operation.peer->session, target);
    if (view == nullptr) operation.repeat = true;
    if (operation.repeat) return true;
    const bool event = data_flag(operation) != 0 || (view->info.counted & operation.access) != 0;
    operation.notice_due = operation.notice_due || event;
    // The target's CPU is needed for an event in any case, and one frame is quicker than a transfer and a notice.
    const bool one_frame = event && operation.length <= kMaxFramePayload;
    if (operation.direct && !view->covers.empty() && !one_frame) {
      const View::Cover* cover = own_cover(*view, *operation.peer->connection);
      if (cover == nullptr) {
        // The session has moved to another rail. If a fresh entry names no usable card either, the CPU serves it.
        if (std::exchange(operation.lacked_cover, true)) operation.direct = false;
        if (operation.direct) operation.peer->session.directory.erase(target.key);
        continue;
      }
      const Connection::Start started = start_transfer(core, operation, target, *view, *cover);
      if (started == Connection::Start::kBusy) return false;
      if (started == Connection::Start::kRefused) operation.direct = false;
      continue;
    }
    if (!(writes(operation) ? request_write(core, operation, target) : request_read(core, operation, target)))
      return false;
    count_once(operation, &fi_xfer_peer_counts::rma_served);
  }
  return true;
}

bool issue_atomic(Core& core, RemoteOperation& operation) {
  Peer& peer = *operation.peer;
  const Bytes targets = std::as_bytes(operation.targets());
  const size_t size = sizeof(FrameHeader) + sizeof(wire::Atomic) + targets.size() + operation.operand_bytes;
  std::byte* frame = peer.connection->reserve(size);
  if (frame == nullptr) return false;
  operation.atomic.slice = make_request(core, operation, operation.length).id;
  std::byte* next = store(frame + sizeof(FrameHeader), operation.atomic);
  copy_payload(next, targets.data(), targets.size());
  copy_payload(next + targets.size(), operation.copy.data(), operation.operand_bytes);
  commit_frame(peer, *peer.connection, frame_header(wire::kAtomic, size, data_flag(operation)), false);
  operation.offset = operation.length;
  count_once(operation, &fi_xfer_peer_counts::atomics);
  return true;
}

bool post_notice(Core& core, RemoteOperation& operation) {
  std::array<wire::Touched, kIovLimit> touched{};
  size_t count = 0;
  for (const wire::Target& target : operation.targets()) {
    size_t index = 0;
    while (index < count && touched[index].key != target.key) ++index;
    touched[index] = {target.key, std::max(touched[index].generation, target.generation)};
    count = std::max(count, index + 1);
  }
  Peer& peer = *operation.peer;
  const size_t size = sizeof(FrameHeader) + sizeof(wire::Notice) + count * sizeof(wire::Touched);
  std::byte* frame = peer.connection->reserve(size);
  if (frame == nullptr) return false;
  const wire::Notice notice{operation.length, operation.intent.data, operation.access};
  copy_payload(store(frame + sizeof(FrameHeader), notice), touched.data(), count * sizeof(wire::Touched));
  Intent& intent = operation.intent;
  intent.level = std::min(intent.level, Level::kDelivery);
  commit_frame(peer, *peer.connection, frame_header(wire::kNotice, size, data_flag(operation) | ack_flag(intent)),
               intent.level == Level::kTransmit);
  count_once(operation, &fi_xfer_peer_counts::rma_served);
  leave_backlog(operation);
  await_level(core, operation);
  return true;
}

// Decides what becomes of an operation that has been issued, once its last slice has ended.
void settle(Core& core, RemoteOperation& operation) {
  if (operation.stage != Stage::kIssued || operation.slices != 0) return;
  const bool finished = operation.misaligned || (!operation.repeat && !operation.notice_due);
  if (!finished && operation.peer->fate) return;  // it fails with its session
  operation.unlink();
  if (operation.misaligned) {
    return fail(core, operation,
                {FI_EINVAL, operation.peer->text() + " refused an atomic whose target is not aligned for its datatype",
                 "align the region and the offset"});
  }
  if (finished) return complete(core, operation);
  operation.stage = operation.repeat ? Stage::kIssuing : Stage::kNoticing;
  if (std::exchange(operation.stale, false) && std::exchange(operation.was_stale, true))
    operation.stage = Stage::kDescribing;
  if (std::exchange(operation.repeat, false)) operation.notice_due = false;
  operation.offset = 0;
  operation.lookups_before = core.counts.lookups;
  requeue(operation);
}

void end_slice(Core& core, Slice& slice) {
  RemoteOperation& operation = *slice.operation;
  Peer& peer = *operation.peer;
  drop_slice(core, slice);
  settle(core, operation);
  if (!peer.backlog.empty()) pump(core, peer);
}

void mark_stale(RemoteOperation& operation) {
  operation.repeat = operation.stale = true;
  forget_views(operation);
}

RemoteOperation& make_remote(Core& core, Peer& peer, const Intent& intent, uint64_t action,
                             std::span<const wire::Target> targets) {
  RemoteOperation& operation = core.remote_pool.make(peer, intent);
  operation.action = action;
  operation.access = (action & FI_WRITE) != 0 ? kRemoteWrite : kRemoteRead;
  operation.lookups_before = core.counts.lookups;
  for (const wire::Target& target : targets) {
    operation.target_storage[operation.target_count++] = target;
    operation.length += target.length;
  }
  return operation;
}

}  // namespace

void queue_rma(Core& core, Peer& peer, const Intent& intent, uint64_t action, std::span<const iovec> pieces,
               std::span<const wire::Target> targets) {
  RemoteOperation& operation = make_remote(core, peer, intent, FI_RMA | action, targets);
  operation.buffer.assign(pieces);
  if (intent.inject) operation.keep_copy();
  // With no bytes there is nothing to resolve, and the event is all that is left.
  if (operation.length == 0) operation.stage = Stage::kNoticing;
  enqueue(core, operation);
}

void queue_atomic(Core& core, Peer& peer, const Intent& intent, const AtomicRequest& request,
                  std::span<const wire::Target> targets) {
  RemoteOperation& operation =
      make_remote(core, peer, intent, FI_ATOMIC | (request.fetches ? FI_READ : FI_WRITE), targets);
  operation.access = access_of_atomic(request.operation, request.fetches);
  operation.atomic = {0,
                      intent.data,
                      static_cast<uint16_t>(request.datatype),
                      static_cast<uint16_t>(request.operation),
                      request.fetches ? uint16_t{1} : uint16_t{0},
                      static_cast<uint16_t>(targets.size())};
  operation.operand_bytes = request.operands.length() + request.compared.length();
  std::byte* copy = operation.copy.allocate(operation.operand_bytes);
  request.operands.read(0, copy, request.operands.length());
  request.compared.read(0, copy + request.operands.length(), request.compared.length());
  operation.buffer = request.results;
  if (!request.fetches) operation.buffer.assign(copy, operation.operand_bytes);
  enqueue(core, operation);
}

bool post_remote(Core& core, RemoteOperation& operation) {
  if (operation.stage == Stage::kNoticing) return post_notice(core, operation);
  if (operation.offset == 0 && operation.streaming == nullptr) {
    Error failure;
    const Resolution resolution = resolve(core, operation, failure);
    if (resolution == Resolution::kWaiting) return false;
    if (resolution == Resolution::kFailed) {
      leave_backlog(operation);
      fail(core, operation, failure);
      return true;
    }
  }
  if (!(is_atomic(operation) ? issue_atomic(core, operation) : issue_rma(core, operation))) return false;
  leave_backlog(operation);
  operation.peer->issued.push_back(operation);
  operation.stage = Stage::kIssued;
  settle(core, operation);
  return true;
}

void on_slice_transfer(Core& core, Slice& slice, Transfer::Outcome outcome) {
  if (outcome == Transfer::Outcome::kRejected) mark_stale(*slice.operation);
  if (outcome == Transfer::Outcome::kInterrupted) slice.operation->repeat = true;
  end_slice(core, slice);
}

void on_reply(Core& core, Peer& peer, wire::Reader reader) {
  const auto reply = reader.take<wire::Reply>();
  Slice* slice = core.slice_ids.find(reply.slice);
  wire::require(slice != nullptr && slice->operation->peer == &peer && slice->operation->streaming != slice,
                "it replied to a request that was not made");
  RemoteOperation& operation = *slice->operation;
  const size_t expected = writes(operation) ? 0 : slice->end - slice->offset;
  const Bytes payload = reader.rest();
  wire::require(reply.status == wire::kPerformed ? payload.size() == expected : payload.size() <= expected,
                "a reply has the wrong length");
  operation.buffer.write(slice->offset, payload);
  slice->offset += payload.size();
  switch (reply.status) {
    case wire::kMore: return;
    case wire::kPerformed: break;
    case wire::kStale: mark_stale(operation); break;
    case wire::kUnreadable: operation.direct = false; [[fallthrough]];
    case wire::kSkipped: operation.repeat = true; break;
    case wire::kMisaligned: operation.misaligned = true; break;
    default: wire::violated("a reply has an unknown status");
  }
  end_slice(core, *slice);
}

void drop_slices(Core& core, Peer& peer) {
  for (Slice& slice : peer.slices) drop_slice(core, slice);
}

}  // namespace xfer
