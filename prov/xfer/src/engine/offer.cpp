#include "engine/eager.hpp"
#include "engine/rendezvous.hpp"

namespace xfer {
namespace {

// The contiguous bytes at the operation's offset.
std::span<std::byte> next_piece(const Operation& operation) {
  return operation.buffer.piece_at(operation.offset,
                                   std::min(operation.request.end - operation.offset, kLargestExtent));
}

// Exposes the next piece, unless a frame would carry it more cheaply.
wire::Extent expose(Operation& operation) {
  const auto piece = next_piece(operation);
  if (piece.size() <= kMaxFramePayload) return {};
  auto exposure = operation.peer->connection->expose(piece.data(), piece.size());
  if (!exposure) {
    operation.request.direct = 0;
    return {};
  }
  operation.exposure = std::move(*exposure);
  return {operation.exposure.address, operation.exposure.key, piece.size()};
}

// Keys to an operation's next piece for the peer's lanes.
class FurtherKeys {
 public:
  explicit FurtherKeys(Operation& operation)
      : operation_(operation), cards_(operation.peer->connection->further_cards) {
    if (!cards_.empty() && next_piece(operation).size() < kSmallestStripe) cards_ = {};
  }

  [[nodiscard]] size_t size_bytes() const { return cards_.size() * sizeof(uint64_t); }

  // The first key stands in for one that cannot be had.
  Bytes expose() {
    for (size_t index = 0; index < cards_.size(); ++index) keys_[index] = key_on(*cards_[index]);
    return std::as_bytes(std::span(keys_.data(), cards_.size()));
  }

 private:
  uint64_t key_on(Card& card) {
    const Exposure& first = operation_.exposure;
    if (!first.registration || card_of(first.key) == card_set(card.number)) return first.key;
    std::vector<Exposure>& held = operation_.further_exposures;
    for (const Exposure& exposure : held) {
      if (card_of(exposure.key) == card_set(card.number)) return exposure.key;
    }
    const auto piece = next_piece(operation_);
    auto exposure = card.expose_source(piece.data(), piece.size());
    return exposure ? held.emplace_back(std::move(*exposure)).key : first.key;
  }

  Operation& operation_;
  std::span<Card* const> cards_;
  std::array<uint64_t, kMostRails> keys_;
};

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
      const wire::Window window{request.pull, expose(operation)};
      if (window.extent.length != 0) {
        send_frame(peer, wire::kWindow, bytes_of(window), FurtherKeys(operation).expose());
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
  const size_t length = operation.request.end = operation.buffer.length();
  FurtherKeys keys(operation);
  const size_t size = wire::head_size(intent.flags) + sizeof(wire::Offer) + keys.size_bytes();
  std::byte* frame = peer.connection->reserve(size);
  if (frame == nullptr) return false;
  operation.id = core.operation_ids.add(operation);
  std::byte* rest = store(write_head(frame, intent), wire::Offer{length, operation.id, expose(operation)});
  copy_payload(rest, keys.expose().data(), keys.size_bytes());
  commit_frame(peer, *peer.connection,
               frame_header(wire::kOffer, size, intent.flags | (intent.inject ? wire::kInjected : 0)), false);
  ++*peer.link_sends;
  ++peer.counts.rendezvous_sends;
  peer.counts.bytes_sent += length;
  leave_backlog(operation);
  peer.offered.push_back(operation);
  // The copy is all that this level waits for.
  if (intent.inject && intent.level == Level::kInject) report_early(core, operation);
  if (!operation.reported) ++peer.session.incomplete_offers;
  return true;
}

void on_request(Core& core, Peer& peer, const wire::Request& request) {
  Operation& operation = offered_operation(core, peer, request.offer);
  wire::require(request.offset < request.end && request.end <= operation.buffer.length(),
                "it asked for bytes outside a message");
  operation.request = request;
  operation.offset = request.offset;
  operation.exposure = {};
  operation.further_exposures.clear();
  operation.unlink();
  peer.answering.push_back(operation);
  pump(core, peer);
}

void on_want_keys(Core& core, Peer& peer, const wire::WantKeys& want) {
  if (core.closing) return;
  Operation& operation = offered_operation(core, peer, want.offer);
  if (operation.exposure.registration)
    send_frame(peer, wire::kKeys, bytes_of(want.pull), FurtherKeys(operation).expose());
}

void answer_requests(Peer& peer) {
  while (!peer.answering.empty() && peer.session.queued.empty() && answer(peer, peer.answering.front())) {
    peer.offered.push_back(peer.answering.pop_front());
  }
}

void on_done(Core& core, Peer& peer, uint64_t offer) {
  Operation& operation = offered_operation(core, peer, offer);
  operation.unlink();
  if (!operation.reported) --peer.session.incomplete_offers;
  complete(core, operation);
  recheck_fence(core, peer);
}

}  // namespace xfer
