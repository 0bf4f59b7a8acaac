#include "sim/wiretap.hpp"

#include <algorithm>

namespace xfer::sim {
namespace {

Bytes body_of(Bytes frame) {
  const auto header = load<FrameHeader>(frame.data());
  const bool begins_message = header.type >= wire::kEager && header.type <= wire::kOffer;
  return frame.subspan(std::min<size_t>(frame.size(), wire::head_size(begins_message ? header.flags : 0)));
}

uint64_t first_word(Bytes body) { return body.size() >= sizeof(uint64_t) ? load<uint64_t>(body.data()) : 0; }

// The allowance that a frame uses up or gives back.
uint64_t cost_of(Bytes frame) {
  const auto header = load<FrameHeader>(frame.data());
  const Bytes body = body_of(frame);
  if (header.type == wire::kReturn) return first_word(body);
  if ((header.flags & wire::kClosing) != 0) return 0;
  if (header.type == wire::kEagerFirst) return first_word(body);
  return header.type == wire::kEager && body.size() > kShortPayload ? body.size() : 0;
}

}  // namespace

void Wiretap::on_greeting(std::optional<wire::Greeting>& greeting, Bytes frame) {
  const Bytes body = body_of(frame);
  if (greeting || body.size() < sizeof(wire::Greeting)) return;
  greeting = load<wire::Greeting>(body.data());
  if (!ours || !theirs || greeting->verdict != wire::kAccepted) return;
  account_ = &accounts_[{ours->session, ours->incarnation}];
  number_ = theirs->received;
  if (ours->has_forgotten != 0) account_->described.clear();
  // Later greetings include grants that are still to be sent.
  if (ours->received == 0) account_->granted = ours->allowance;
}

void Wiretap::on_sent(Bytes frame) {
  if (!ours) return on_greeting(ours, frame);
  SIM_CHECK(has_session() && !has_left_);
  has_left_ = load<FrameHeader>(frame.data()).type == wire::kRest;
  if (has_left_) return;
  if (++number_ <= account_->sent) return;
  account_->sent = number_;
  const uint8_t type = load<FrameHeader>(frame.data()).type;
  const Bytes body = body_of(frame);
  Account::Kind& kind = account_->kinds[type];
  ++kind.count;
  std::copy_n(body.begin(), std::min(body.size(), kind.latest.size()), kind.latest.begin());
  if (type == wire::kGrant) account_->granted += first_word(body);
  if (type == wire::kEntry || type == wire::kInvalidate) account_->described[first_word(body)] = type == wire::kEntry;
}

void Wiretap::on_received(Bytes frame) {
  if (!has_session()) return on_greeting(theirs, frame);
  if (load<FrameHeader>(frame.data()).type == wire::kRest) return;
  ++account_->received;
  account_->granted -= std::min(account_->granted, cost_of(frame));
}

}  // namespace xfer::sim
