// The sending side of a rendezvous. The receiver asks for whatever it cannot reach, and gets a further extent or frames
// of payload. When it has enough, it says that it is done.
#include "proto/tagged/sender.hpp"

namespace xfer::tagged {
namespace {

Bytes bytes_in(const std::vector<uint64_t>& keys) { return std::as_bytes(std::span(keys)); }

}  // namespace

// Exposes the contiguous bytes at the send's offset, unless a frame would carry them more cheaply.
wire::Extent Sender::expose(Send& send) const {
  Send::Offer& offer = *send.offer_;
  const Piece piece = send.buffer.piece_at(send.offset, std::min(offer.request.end - send.offset, kLargestExtent));
  if (piece.length <= kMaxFramePayload) return {};
  std::optional<RemoteMr> exposed = session_.connection().expose(piece);
  if (!exposed) {
    offer.request.direct = 0;
    return {};
  }
  const RemoteMr& kept = offer.exposed.emplace_back(std::move(*exposed));
  return {kept.address, kept.key, kept.length};
}

// Keys to what is exposed, for the NICs that the peer's lanes lead to.
std::vector<uint64_t> Sender::further_keys(Send& send) const {
  std::vector<RemoteMr>& exposed = send.offer_->exposed;
  std::vector<uint64_t> keys;
  if (exposed.empty() || exposed[0].length < kSmallestStripe) return keys;
  for (Nic* nic : session_.local_lane_nics()) {
    const auto held =
        std::ranges::find(exposed, nic_set(nic->number), [](const RemoteMr& each) { return nic_of(each.key); });
    const Piece piece = send.buffer.piece_at(send.offset, exposed[0].length);
    if (held != exposed.end()) {
      keys.push_back(held->key);
    } else if (auto more = nic->registration_of(piece, {}, kRemoteRead); more && more->length == piece.length) {
      keys.push_back(exposed.emplace_back(std::move(*more)).key);
    }
  }
  return keys;
}

bool Sender::post_offer(Send& send) {
  const TxAttr& attr = send.attr;
  const size_t length = send.buffer.length();
  // The room comes first, since a send that waits for it would otherwise be pinned at each try.
  const size_t head = wire::head_size(attr.flags) + sizeof(wire::Offer);
  const bool is_striped = std::min(send.buffer.front().length, kLargestExtent) >= kSmallestStripe;
  const size_t key_count = is_striped ? session_.local_lane_nics().size() : 0;
  std::byte* frame = session_.connection().reserve(head + key_count * sizeof(uint64_t));
  if (frame == nullptr) return false;
  send.offer_ = Send::Offer{this, pool_.offers_.add(send), {0, 0, 0, length, 0}};
  const wire::Offer offer{length, send.offer_->id, expose(send)};
  std::vector<uint64_t> keys = further_keys(send);
  keys.resize(key_count, offer.extent.key);  // the first key stands in for one that cannot be had
  copy_payload(store(write_head(frame + sizeof(FrameHeader), attr), offer), keys.data(), bytes_in(keys).size());
  const uint8_t flags = attr.flags | (attr.inject ? wire::kInjected : 0);
  session_.commit(session_.connection(), frame, HeaderWord::of(head + bytes_in(keys).size(), wire::kOffer, flags),
                  false);
  ++session_.connection().sends;
  ++session_.peer().counts.rendezvous_sends;
  session_.peer().counts.bytes_sent += length;
  // The copy is all that this level waits for.
  if (attr.inject && attr.level == Level::kInject) Outbox::report(send);
  outbox_.move(send, Stage::kOffered);
  return true;
}

Send& Sender::offered(uint64_t id) const {
  Send* send = pool_.offers_.find(id);
  wire::require(send != nullptr && send->offer_->sender == this, "it named an offer that does not stand");
  return *send;
}

void Sender::on_request(const wire::Request& request) {
  Send& send = offered(request.offer);
  wire::require(request.offset < request.end && request.end <= send.buffer.length(),
                "it asked for bytes outside a message");
  send.offer_->request = request;
  send.offer_->exposed.clear();
  send.offset = request.offset;
  outbox_.move(send, Stage::kAnswering);
  session_.pump();
}

// False if the connection has no room for the rest.
bool Sender::answer(Send& send) {
  const wire::Request& request = send.offer_->request;
  while (send.offset != request.end) {
    if (const wire::Extent extent = request.direct != 0 ? expose(send) : wire::Extent{}; extent.length != 0) {
      session_.send(wire::kWindow, bytes_of(wire::Window{request.pull, extent}), bytes_in(further_keys(send)));
      return true;
    }
    const size_t part = std::min<size_t>(request.end - send.offset, kMaxFramePayload);
    const auto fill = [&](std::byte* body) { send.buffer.read(send.offset, store(body, request.pull), part); };
    if (!session_.try_send(wire::kData, 0, sizeof request.pull + part, fill)) return false;
    send.offset += part;
  }
  return true;
}

void Sender::answer_requests() {
  for (Operation& operation : outbox_.at(Stage::kAnswering)) {
    if (!session_.can_send() || !answer(static_cast<Send&>(operation))) return;
    outbox_.move(operation, Stage::kOffered);
  }
}

void Sender::on_want_keys(const wire::WantKeys& want) {
  session_.send(wire::kKeys, bytes_of(want.pull), bytes_in(further_keys(offered(want.offer))));
}

void Sender::on_done(uint64_t offer) {
  outbox_.complete(offered(offer));
  outbox_.recheck_fence();
}

void Sender::hand_over_injects() {
  for (Operation& operation : outbox_.at(Stage::kAnswering)) outbox_.move(operation, Stage::kOffered);
  for (Operation& operation : outbox_.at(Stage::kOffered)) {
    auto& send = static_cast<Send&>(operation);
    if (send.attr.inject)
      session_.send(wire::kHandover, bytes_of(send.offer_->id), {send.copy.data(), send.buffer.length()});
  }
}

}  // namespace xfer::tagged
