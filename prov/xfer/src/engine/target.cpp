#include "engine/target.hpp"

#include "engine/arithmetic.hpp"
#include "engine/transmit.hpp"

namespace xfer {
namespace {

// Null unless the target stands, and allows the access.
Region* region_for(const Core& core, const wire::Target& target, unsigned access) {
  Region* region = core.regions.find(target.key);
  if (region == nullptr || region->generation != target.generation || (access & ~core.config.remote_access) != 0)
    return nullptr;
  const wire::RegionInfo info = region->info();
  return info.covers(target.address, target.length) && info.allows(access) ? region : nullptr;
}

void reply(Peer& peer, uint64_t slice, wire::Status status, Bytes payload = {}) {
  send_frame(peer, wire::kReply, bytes_of(wire::Reply{slice, status}), payload);
}

void count_on(const Region* region, unsigned access) {
  if (region != nullptr && (region->counted & access) != 0)
    region->counter->set_successes(region->counter->successes() + 1);
}

// `action` is FI_RMA or FI_ATOMIC, with FI_REMOTE_READ or FI_REMOTE_WRITE.
void announce(const Core& core, const Peer& peer, uint64_t action, size_t length, uint8_t flags, uint64_t data) {
  const Outlet& outlet = (action & FI_REMOTE_WRITE) != 0 ? core.remote_writes : core.remote_reads;
  const bool report = (flags & wire::kHasData) != 0 && outlet.queue != nullptr;
  outlet.succeed(report, {{nullptr, action | FI_REMOTE_CQ_DATA, length, nullptr, data, 0}, peer.address});
}

void finish_write(Core& core, Peer& peer, const Region& region, uint8_t flags, const wire::Transaction& request) {
  if ((flags & wire::kEvent) != 0) {
    count_on(&region, kRemoteWrite);
    announce(core, peer, FI_RMA | FI_REMOTE_WRITE, request.event_length, flags, request.data);
  }
  reply(peer, request.slice, wire::kPerformed);
}

// False if the connection has no room for the rest.
bool serve(Core& core, Peer& peer, ServedRead& read) {
  wire::Target& target = read.request.target;
  const Region* region = region_for(core, target, kRemoteRead);
  for (bool more = true; more;) {
    const size_t part = region != nullptr ? std::min<size_t>(target.length, kMaxFramePayload) : 0;
    const size_t size = sizeof(FrameHeader) + sizeof(wire::Reply) + part;
    std::byte* frame = peer.connection->reserve(size);
    if (frame == nullptr) return false;
    more = region != nullptr && part != target.length;
    const wire::Status status = region == nullptr ? wire::kStale : more ? wire::kMore : wire::kPerformed;
    std::byte* payload = store(frame + sizeof(FrameHeader), wire::Reply{read.request.slice, status});
    if (region != nullptr) region->buffer.read(target.address - region->base, payload, part);
    target.address += part;
    target.length -= part;
    commit_frame(peer, *peer.connection, frame_header(wire::kReply, size), false);
  }
  if (region != nullptr && read.event) {
    count_on(region, kRemoteRead);
    announce(core, peer, FI_RMA | FI_REMOTE_READ, read.request.event_length, 0, 0);
  }
  return true;
}

// Calls `visit` on each contiguous part of a target.
template <typename Visit>
void for_each_piece(const Region& region, const wire::Target& target, Visit visit) {
  for (size_t done = 0; done != target.length;) {
    const auto piece = region.buffer.piece_at(target.address - region.base + done, target.length - done);
    visit(piece);
    done += piece.size();
  }
}

// The targets of an atomic, all of which are checked before any is changed.
struct AtomicTargets {
  wire::Status check(const Core& core, unsigned access, const Datatype& type) {
    bool aligned = true;
    for (size_t index = 0; index < count; ++index) {
      if (targets[index].length == 0) continue;
      regions[index] = region_for(core, targets[index], access);
      if (regions[index] == nullptr) return wire::kStale;
      for_each_piece(*regions[index], targets[index], [&](std::span<std::byte> piece) {
        aligned =
            aligned && reinterpret_cast<uintptr_t>(piece.data()) % type.alignment == 0 && piece.size() % type.size == 0;
      });
    }
    return aligned ? wire::kPerformed : wire::kMisaligned;
  }

  size_t count = 0;
  size_t length = 0;
  std::array<wire::Target, kIovLimit> targets;
  std::array<const Region*, kIovLimit> regions{};
};

}  // namespace

void on_write(Core& core, Peer& peer, uint8_t flags, wire::Reader reader) {
  const auto request = reader.take<wire::Transaction>();
  const Bytes payload = reader.rest();
  wire::require(payload.size() <= request.target.length, "a write is longer than its target");
  // A region that has gone does not come back, so the last frame's fate is that of the whole.
  const Region* region = region_for(core, request.target, kRemoteWrite);
  if (region != nullptr) region->buffer.write(request.target.address - region->base, payload);
  if (payload.size() != request.target.length) return;
  if (region == nullptr) return reply(peer, request.slice, wire::kStale);
  finish_write(core, peer, *region, flags, request);
}

void on_write_from(Core& core, Peer& peer, uint8_t flags, wire::Reader reader) {
  const auto request = reader.take<wire::Transaction>();
  const auto source = reader.take<wire::Extent>();
  wire::require(peer.session.lossless && source.length == request.target.length, "a single-copy write is impossible");
  const Region* region = region_for(core, request.target, kRemoteWrite);
  if (region == nullptr) return reply(peer, request.slice, wire::kStale);
  Transfer transfer;
  transfer.address = source.address;
  transfer.key = source.key;
  bool copied = true;
  for_each_piece(*region, request.target, [&](std::span<std::byte> piece) {
    transfer.address += std::exchange(transfer.length, piece.size());
    transfer.local = piece.data();
    copied = copied && peer.connection->start(transfer) == Connection::Start::kFinished;
  });
  if (!copied) return reply(peer, request.slice, wire::kUnreadable);
  core.counts.direct_bytes += source.length;
  finish_write(core, peer, *region, flags, request);
}

void on_read(Core& core, Peer& peer, uint8_t flags, wire::Reader reader) {
  ServedRead read{reader.take<wire::Transaction>(), (flags & wire::kEvent) != 0};
  const bool at_once = peer.is_open() && peer.session.queued.empty() && peer.session.reads.empty();
  if (!at_once || !serve(core, peer, read)) peer.session.reads.push_back(read);
}

void serve_reads(Core& core, Peer& peer) {
  auto& reads = peer.session.reads;
  while (!reads.empty() && peer.session.queued.empty() && serve(core, peer, reads.front())) reads.pop_front();
}

void on_atomic(Core& core, Peer& peer, uint8_t flags, wire::Reader reader) {
  const auto request = reader.take<wire::Atomic>();
  const bool fetches = request.fetches != 0;
  const AtomicForm form = !fetches                      ? AtomicForm::kPlain
                          : compares(request.operation) ? AtomicForm::kCompare
                                                        : AtomicForm::kFetch;
  const Datatype* type = find_datatype(request.datatype, request.operation, form);
  wire::require(type != nullptr && request.targets <= kIovLimit, "an atomic is undefined");
  AtomicTargets all;
  for (; all.count < request.targets; ++all.count) {
    all.targets[all.count] = reader.take<wire::Target>();
    wire::require(all.targets[all.count].length <= most_atomic_bytes(form) - all.length, "an atomic is too long");
    all.length += all.targets[all.count].length;
  }
  const size_t operand_bytes = request.operation == FI_ATOMIC_READ ? 0 : all.length;
  wire::require(reader.rest().size() == operand_bytes + (form == AtomicForm::kCompare ? all.length : 0),
                "an atomic has the wrong operands");

  const unsigned access = access_of_atomic(request.operation, fetches);
  const wire::Status status = peer.session.skips_atomics ? wire::kSkipped : all.check(core, access, *type);
  if (status == wire::kStale) peer.session.skips_atomics = true;
  if (status != wire::kPerformed) return reply(peer, request.slice, status);

  std::array<std::byte, kMaxAtomicBytes> results;
  size_t done = 0;
  for (size_t index = 0; index < all.count; ++index) {
    const Region* region = all.regions[index];
    if (region == nullptr) continue;
    for_each_piece(*region, all.targets[index], [&](std::span<std::byte> piece) {
      const std::byte* operands = operand_bytes != 0 ? reader.rest().data() + done : nullptr;
      type->apply(static_cast<fi_op>(request.operation), piece, operands,
                  form == AtomicForm::kCompare ? operands + all.length : nullptr, &results[done]);
      done += piece.size();
    });
    if (std::count(all.regions.data(), &all.regions[index], region) == 0) count_on(region, access);
  }
  announce(core, peer, FI_ATOMIC | (fetches ? FI_REMOTE_READ : FI_REMOTE_WRITE), all.length, flags, request.data);
  reply(peer, request.slice, wire::kPerformed, {results.data(), fetches ? all.length : 0});
}

void on_notice(Core& core, Peer& peer, uint8_t flags, wire::Reader reader) {
  const auto notice = reader.take<wire::Notice>();
  wire::require(notice.access == kRemoteRead || notice.access == kRemoteWrite,
                "a notice is neither of a read nor of a write");
  for (size_t keys = 0; keys < kIovLimit && !reader.rest().empty(); ++keys) {
    const auto touched = reader.take<wire::Touched>();
    const Region* region = core.regions.find(touched.key);
    // The key may have passed to another region since the bytes moved.
    if (region != nullptr && (touched.generation == 0 || touched.generation == region->generation))
      count_on(region, notice.access);
  }
  announce(core, peer, FI_RMA | (notice.access == kRemoteWrite ? FI_REMOTE_WRITE : FI_REMOTE_READ), notice.length,
           flags, notice.data);
}

}  // namespace xfer
