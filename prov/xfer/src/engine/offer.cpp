#include "engine/eager.hpp"
#include "engine/rendezvous.hpp"

namespace xfer {
namespace {

// Bounds what one send keeps pinned, and stays below what cards and kernels register in one piece.
constexpr size_t kLargestExtent = size_t{256} << 20;

// Exposes the contiguous bytes at the operation's offset, unless a frame would carry them more cheaply.
wire::Extent expose(Operation& operation, size_t end) {
  const auto piece = operation.buffer.piece_at(operation.offset, std::min(end - operation.offset, kLargestExtent));
  if (piece.size() <= kMaxFramePayload) return {};
  auto exposure = operation.peer->connection->expose(piece.data(), piece.size());
  if (!exposure) {
    operation.request.direct = 0;
    return {};
  }
  operation.exposure = std::move(*exposure);
  return {operation.exposure.address, operation.exposure.key, piece.size()};
}

Operation& offered_operation(Core& core, const Peer& peer, uint64_t offer) {
  Operation* operation = core.operation_ids.find(offer);
  wire::require(operation != nullptr && operation->peer == &peer, "it named an offer that does not stand");
  return *operation;
}

// False if the connection has no room for the rest.
bool answer(Peer& peer, Operation& operation) {
  const wire::Request& request = operation.request;
  while (operation.offset != request.end) {
    if (request.direct != 0) {
      const wire::Window window{request.pull, expose(operation, request.end)};
      if (window.extent.length != 0) {
        send_frame(peer, wire::kWindow, bytes_of(window));
        return true;
      }
    }
    const size_t part = std::min<size_t>(request.end - operation.offset, kMaxFramePayload);
    const size_t size = sizeof(FrameHeader) + sizeof request.pull + part;
    std::byte* frame = peer.connection->reserve(size);
    if (frame == nullptr) return false;
    operation.buffer.read(operation.offset, store(frame + sizeof(FrameHeader), request.pull), part);
    operation.offset += part;
    commit_frame(peer, *peer.connection, frame_header(wire::kData, size), false);
  }
  return true;
}

}  // namespace

bool post_offer(Core& core, Operation& operation) {
  Peer& peer = *operation.peer;
  const Intent& intent = operation.intent;
  const size_t size = wire::head_size(intent.flags) + sizeof(wire::Offer);
  std::byte* frame = peer.connection->reserve(size);
  if (frame == nullptr) return false;
  operation.id = core.operation_ids.add(operation);
  const size_t length = operation.buffer.length();
  store(write_head(frame, intent), wire::Offer{length, operation.id, expose(operation, length)});
  commit_frame(peer, *peer.connection,
               frame_header(wire::kOffer, size, intent.flags | (intent.inject ? wire::kInjected : 0)), false);
  ++*peer.link_sends;
  ++core.counts.rendezvous_sends;
  leave_backlog(operation);
  peer.offered.push_back(operation);
  // The copy is all that this level waits for.
  if (intent.inject && intent.level == Level::kInject) report_early(core, operation);
  return true;
}

void on_request(Core& core, Peer& peer, const wire::Request& request) {
  Operation& operation = offered_operation(core, peer, request.offer);
  wire::require(request.offset < request.end && request.end <= operation.buffer.length(),
                "it asked for bytes outside a message");
  operation.request = request;
  operation.offset = request.offset;
  operation.exposure = {};
  operation.unlink();
  peer.answering.push_back(operation);
  pump(core, peer);
}

void answer_requests(Peer& peer) {
  while (!peer.answering.empty() && peer.session.queued.empty() && answer(peer, peer.answering.front())) {
    peer.offered.push_back(peer.answering.pop_front());
  }
}

void on_done(Core& core, Peer& peer, uint64_t offer) {
  Operation& operation = offered_operation(core, peer, offer);
  operation.unlink();
  complete(core, operation);
  recheck_fence(core, peer);
}

}  // namespace xfer
