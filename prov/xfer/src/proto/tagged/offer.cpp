// The sending side of a rendezvous. The receiver asks for whatever it cannot reach, and gets a further extent or frames
// of payload. When it has enough, it says that it is done.
#include "proto/tagged/sender.hpp"

namespace xfer::tagged {
namespace {

Bytes bytes_in(const std::vector<uint64_t>& keys) { return std::as_bytes(std::span(keys)); }

}  // namespace

Piece Sender::next_piece(const Send& send) {
  return send.buffer.piece_at(send.offset, std::min(send.offer_->request.end - send.offset, kLargestExtent));
}

// Exposes the bytes at the send's offset, or their host copy, unless a frame would carry them more cheaply.
wire::Extent Sender::expose(Send& send, const Piece& piece) const {
  Send::Offer& offer = *send.offer_;
  Connection& connection = session_.connection();
  const bool on_gpu = is_on_gpu(piece);
  if (piece.length <= kMaxFramePayload || (on_gpu && connection.nic == nullptr)) return {};
  std::optional<RemoteMr> exposed = connection.expose(piece);
  if (!exposed) {
    if (!on_gpu) offer.request.direct = wire::kOnlyFrames;
    return {};
  }
  offer.piece = piece.from(0, exposed->length);
  if (on_gpu) session_.context().counts.gpu_direct_bytes += exposed->length;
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
    const Piece& piece = send.offer_->piece;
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
  std::optional<wire::Extent> shared;
  if (gpu_.may_share(send.buffer.front()) && !(shared = gpu_.share(send.buffer.front()))) return false;
  // The room comes first, since a send that waits for it would otherwise be pinned at each try.
  const size_t head = wire::head_size(attr.flags) + sizeof(wire::Offer);
  const bool is_striped = std::min(send.buffer.front().length, kLargestExtent) >= kSmallestStripe;
  const size_t key_count = is_striped ? session_.local_lane_nics().size() : 0;
  std::byte* frame = session_.connection().reserve(head + key_count * sizeof(uint64_t));
  if (frame == nullptr) return false;
  send.offer_ = Send::Offer{this, pool_.offers_.add(send), {0, 0, 0, length, 0}};
  const wire::Offer offer{length, send.offer_->id, shared ? *shared : expose(send, next_piece(send))};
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
  if (send.gpu) GpuPaths::drop_before(*send.gpu, send.offset);
  outbox_.move(send, Stage::kAnswering);
  session_.pump();
}

void Sender::send_window(Send& send, const wire::Extent& extent) {
  session_.send(wire::kWindow, bytes_of(wire::Window{send.offer_->request.pull, extent}), bytes_in(further_keys(send)));
}

// False if the rest has to wait, for room or for a GPU, or if the GPU has failed.
bool Sender::answer(Send& send) {
  const wire::Request& request = send.offer_->request;
  const bool on_gpu = is_on_gpu(send.buffer);
  const auto exposes = [&](const Piece& piece) {
    const wire::Extent extent = expose(send, piece);
    if (extent.length != 0) send_window(send, extent);
    return extent.length != 0;
  };
  while (send.offset != request.end) {
    if (request.direct == wire::kHandleToo && gpu_.may_share(next_piece(send))) {
      const std::optional<wire::Extent> shared = gpu_.share(next_piece(send));
      if (shared) send_window(send, *shared);
      return shared.has_value();
    }
    if (request.direct != wire::kOnlyFrames && exposes(next_piece(send))) return true;
    Piece fetched{nullptr, request.end - send.offset};
    if (on_gpu) {
      fetched = gpu_.fetch(GpuWork::of(send.gpu), send.buffer, send.offset, request.end);
      if (fetched.length == 0) return false;
      if (request.direct != wire::kOnlyFrames && exposes(fetched)) return true;
    }
    const size_t part = std::min<size_t>(fetched.length, kMaxFramePayload);
    const auto fill = [&](std::byte* body) {
      body = store(body, request.pull);
      on_gpu ? copy_payload(body, fetched.start, part) : send.buffer.read(send.offset, body, part);
    };
    if (!session_.try_send(wire::kData, 0, sizeof request.pull + part, fill)) return false;
    send.offset += part;
  }
  return true;
}

void Sender::answer_requests() {
  for (Operation& operation : outbox_.at(Stage::kAnswering)) {
    if (!session_.can_send()) return;
    if (auto& send = static_cast<Send&>(operation); answer(send)) {
      outbox_.move(send, Stage::kOffered);
    } else if (send.gpu && send.gpu->failure) {
      withdraw(send);
    } else {
      return;
    }
  }
}

// An older peer can only be told by the end of the session.
void Sender::withdraw(Send& send) {
  const Error cause = *send.gpu->failure;
  const uint64_t pull = send.offer_->request.pull;
  outbox_.fail(send, cause);
  if (!session_.has_feature(wire::kKnowsGpus)) return session_.end({cause});
  session_.send(wire::kWithdraw, bytes_of(pull), wire::text_of(cause));
  if (outbox_.is_fencing()) gpu_.then(nullptr, [this](const Error*) { outbox_.recheck_fence(); });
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
