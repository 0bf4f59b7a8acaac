#include "sim/network.hpp"

#include <algorithm>
#include <cstdlib>

#include "cmocka.hpp"

namespace xfer::sim {
namespace {

constexpr std::byte kRubbish{0xdb};

bool overlap(Bytes one, Bytes other) {
  const auto first = [](Bytes bytes) { return reinterpret_cast<uintptr_t>(bytes.data()); };
  return first(one) < first(other) + other.size() && first(other) < first(one) + one.size();
}

}  // namespace

void broken(const char* what, const char* file, int line) {
  print_error("%s: not true: %s\n", situation.c_str(), what);
  _fail(file, line);
  std::abort();
}

std::optional<Exposure> SimCard::expose_region(void* start, size_t length, unsigned access) {
  SIM_CHECK(length != 0);
  if (length > network_.weather.largest_pin || network_.dice.chance(network_.weather.refused_pins)) return std::nullopt;
  uint64_t key = uint64_t{number} << kCardShift | kFirstKey;
  while (pinned_.contains(key)) ++key;
  Pinned& pinned = pinned_[key];
  pinned.card = this;
  pinned.key = key;
  pinned.address = std::exchange(next_address_, next_address_ + length);
  pinned.memory = {static_cast<std::byte*>(start), length};
  pinned.access = access;
  return Exposure{pinned.address, key, Registration(pinned, {})};
}

std::optional<Exposure> SimCard::expose_source(const void* start, size_t length) {
  if (network_.dice.chance(network_.weather.refused_exposures)) return std::nullopt;
  const uint64_t key = uint64_t{number} << kCardShift | ++network_.last_key_;
  const Bytes memory(static_cast<const std::byte*>(start), length);
  auto& exposed = network_.exposed_.try_emplace(key, network_, key, memory).first->second;
  return Exposure{reinterpret_cast<uintptr_t>(start), key, Registration(exposed, {})};
}

std::byte* SimCard::translate(const Transfer& transfer) const {
  const auto found = pinned_.find(transfer.key);
  if (found == pinned_.end() || transfer.address < found->second.address) return nullptr;
  // Only a stale address excuses a rejection.
  const Pinned& pinned = found->second;
  SIM_CHECK(transfer.address - pinned.address + transfer.length <= pinned.memory.size());
  SIM_CHECK((pinned.access & (transfer.write ? kRemoteWrite : kRemoteRead)) != 0);
  return &pinned.memory[transfer.address - pinned.address];
}

End::End(Network& network, SimLink& link) : network_(network), link_(link) {
  lossless = network.weather.lossless;
  kind = lossless ? LinkKind::kShm : LinkKind::kVerbs;
  max_transfer = network.weather.max_transfer;
  if (!lossless) card = &network.cards[network.cards.size() == 1 ? 0 : network.dice.below(network.cards.size())];
  deaf_ = !lossless && network.dice.chance(network.weather.silent_failures);
}

void End::check_usable() const {
  SIM_CHECK(!gone_);
  SIM_CHECK(announced_);
}

void End::stop(Ending ending, int code) {
  down_ = true;
  if (!ending_) ending_.emplace(ending, code);
}

void End::close() {
  SIM_CHECK(!gone_);
  stop(Ending::kBroken, FI_ECONNABORTED);
}

void End::cut() {
  down_ = true;
  if (other_ != nullptr) other_->down_ = true;
}

void End::vanish() {
  down_ = gone_ = true;
  running_.clear();
}

bool End::has_credit() const {
  return unconfirmed_.size() - carried_ + other_->inbox_.size() < network_.weather.credits;
}

std::byte* End::reserve(uint32_t size) {
  check_usable();
  SIM_CHECK(size >= sizeof(FrameHeader) && size <= kMaxFrame);
  reserved_.clear();
  if (lossless && !is_whole()) stop(Ending::kRefused, FI_ECONNRESET);
  if (ending_ || !has_credit()) {
    wants_credit_ = true;
    return nullptr;
  }
  reserved_.assign(size, kRubbish);
  return reserved_.data();
}

bool End::commit(FrameHeader header, bool want_receipt) {
  check_usable();
  SIM_CHECK(!reserved_.empty() && header.size == reserved_.size());
  header.link_word = static_cast<uint32_t>(network_.activity);
  store(reserved_.data(), header);
  if (lossless) {
    other_->inbox_.push_back(std::exchange(reserved_, {}));
    network_.count_carried();
    return false;
  }
  unconfirmed_.push_back(std::exchange(reserved_, {}));
  if (want_receipt) awaited_ = unconfirmed_.size();
  return header.size <= 64;
}

std::optional<Exposure> End::expose(const void* start, size_t length) {
  check_usable();
  return (card != nullptr ? *card : network_.cards[0]).expose_source(start, length);
}

// On a connection that works, an engine has no excuse for missing an exposure.
void End::copy(const Transfer& transfer, size_t offset, size_t length) {
  const auto exposed = network_.exposed_.find(transfer.key);
  SIM_CHECK(exposed != network_.exposed_.end());
  const Bytes memory = exposed->second.memory;
  const uint64_t start = transfer.address - reinterpret_cast<uintptr_t>(memory.data());
  SIM_CHECK(start <= memory.size() && transfer.length <= memory.size() - start);
  std::memcpy(transfer.local + offset, memory.data() + start + offset, length);
  network_.count_carried();
}

bool End::copy_pinned(const Transfer& transfer, size_t offset, size_t length) {
  std::byte* remote = network_.cards[transfer.key >> kCardShift].translate(transfer);
  if (remote == nullptr) return false;
  std::memcpy((transfer.write ? remote : transfer.local) + offset, (transfer.write ? transfer.local : remote) + offset,
              length);
  network_.count_carried();
  return true;
}

Connection::Start End::start(Transfer& transfer) {
  SIM_CHECK(reaches(transfer.key));
  return run(transfer);
}

// The peer knows of a lane before its dialler does.
void End::open_lane() {
  Card* target = &network_.cards[network_.dice.below(network_.cards.size())];
  std::vector<Card*>& theirs = other_->further_cards;
  if (target != other_->card && std::find(theirs.begin(), theirs.end(), target) == theirs.end())
    theirs.push_back(target);
  lane_cards |= card_set(target->number);
}

Connection::Start End::stripe(Transfer& transfer, const Stripe& stripe) {
  SIM_CHECK(reaches(transfer.key) && stripe.whole.size() >= kSmallestStripe);
  SIM_CHECK(transfer.local >= stripe.whole.data() &&
            transfer.local + transfer.length <= std::to_address(stripe.whole.end()));
  if (lossless || network_.cards.size() == 1) return run(transfer);
  Dice& dice = network_.dice;
  if (dice.chance(20)) open_lane();
  if (dice.chance(2)) lane_cards = 0;
  const Stripe::Place place = stripe.places()[dice.below(stripe.count)];
  if ((card_of(place.key) & lane_cards) != 0) {
    transfer.address = place.address;
    transfer.key = place.key;
    ++network_.lane_transfers;
  }
  transfer.length = std::min<size_t>(transfer.length, 1 + dice.below(30000));
  return run(transfer);
}

Connection::Start End::run(Transfer& transfer) {
  check_usable();
  SIM_CHECK(transfer.length != 0 && transfer.length <= max_transfer);
  SIM_CHECK(!transfer.write || SimCard::is_region(transfer.key));  // an exposure grants only reading
  for (const Running& running : running_) SIM_CHECK(running.transfer != &transfer);
  const bool refused = network_.dice.chance(network_.weather.refused_transfers);
  if (lossless) {
    std::fill_n(transfer.local, transfer.length, kRubbish);
    if (refused || !is_whole()) return Start::kRefused;
    copy(transfer, 0, transfer.length);
    return Start::kFinished;
  }
  if (refused) return Start::kRefused;
  if (ending_ || running_.size() >= network_.weather.transfer_slots) {
    wants_slot_ = true;
    return Start::kBusy;
  }
  running_.push_back({&transfer});
  return Start::kStarted;
}

bool End::prefers_frames() { return lossless && network_.dice.chance(network_.weather.refused_transfers); }

void End::probe() {
  if (!announced_ && dialled_) return;  // a dial is left waiting only where no host answers
  check_usable();
  probing_ = !lossless;
}

bool End::transfers_into(Bytes memory) const {
  return std::any_of(running_.begin(), running_.end(), [&](const Running& running) {
    return overlap({running.transfer->local, running.transfer->length}, memory);
  });
}

bool End::connect() {
  if (network_.partitioned) return false;
  const auto listener = network_.listeners_.find(*dialled_);
  if (listener == network_.listeners_.end()) {
    stop(Ending::kRefused, FI_ECONNREFUSED);
    return true;
  }
  other_ = &listener->second->add_end();
  other_->other_ = this;
  if (!lossless) {
    peer_card = card_set(other_->card->number);
    other_->peer_card = card_set(card->number);
  }
  if (!lossless && network_.dice.chance(network_.weather.failed_dials)) cut();
  return true;
}

bool End::carry() {
  if (carried_ == unconfirmed_.size()) {
    return std::exchange(probing_, false) && std::exchange(awaited_, carried_) < carried_;
  }
  if (unconfirmed_[carried_].size() > network_.longest_frame) {
    cut();
    return true;
  }
  other_->inbox_.push_back(unconfirmed_[carried_++]);
  network_.count_carried();
  return true;
}

bool End::advance(Running& running) {
  const Transfer& transfer = *running.transfer;
  const size_t part = std::min(transfer.length - running.moved, transfer.length / 2 + 1);
  if (part == 0) {
    running.outcome = Transfer::Outcome::kDone;
  } else if (SimCard::is_region(transfer.key)) {
    if (copy_pinned(transfer, std::exchange(running.moved, running.moved + part), part)) return true;
    running.outcome = Transfer::Outcome::kRejected;
    ++network_.rejections;
    cut();
    stop(Ending::kBroken, FI_EACCES);
  } else if (running.moved == 0 && network_.dice.chance(network_.weather.rejected_transfers)) {
    running.outcome = Transfer::Outcome::kRejected;
    if (network_.dice.chance(50)) cut();  // as a card does
  } else {
    copy(transfer, std::exchange(running.moved, running.moved + part), part);
  }
  return true;
}

bool End::move() {
  if (gone_ || ending_) return false;
  if (other_ == nullptr && !down_) return connect();
  // Transfers by different rails overtake each other.
  if (lane_cards != 0 && running_.size() > 1 && !running_[0].outcome && !running_[1].outcome &&
      network_.dice.chance(30) && card_of(running_[0].transfer->key) != card_of(running_[1].transfer->key))
    std::swap(running_[0], running_[1]);
  const auto running = std::find_if(running_.begin(), running_.end(), [](const Running& one) { return !one.outcome; });
  if (is_whole()) {
    if (running != running_.end() && network_.dice.chance(50)) return advance(*running);
    return carry() || (running != running_.end() && advance(*running));
  }
  const bool waiting = awaited_ != 0 || carried_ != unconfirmed_.size() || running != running_.end();
  if (deaf_ && announced_ && !probing_ && !waiting) return false;
  stop(lossless ? Ending::kRefused : Ending::kBroken, FI_ECONNRESET);
  return true;
}

bool End::report_receipts(size_t count) {
  if (count == 0) return false;
  unconfirmed_.erase(unconfirmed_.begin(), unconfirmed_.begin() + static_cast<ptrdiff_t>(count));
  carried_ -= count;
  awaited_ -= std::min(awaited_, count);
  link_.events_.on_transmitted(*this, count);
  return true;
}

bool End::report_transfer() {
  if (running_.empty() || (!running_.front().outcome && !ending_)) return false;
  const Running running = running_.front();
  running_.pop_front();
  if (!running.outcome && !running.transfer->write) std::fill_n(running.transfer->local, running.moved / 2, kRubbish);
  link_.events_.on_transfer(*running.transfer, running.outcome.value_or(Transfer::Outcome::kInterrupted));
  return true;
}

void End::report_closed() {
  if (carried_ != 0 && network_.dice.chance(network_.weather.last_receipts))
    report_receipts(1 + network_.dice.below(carried_));
  for (const Frame& frame : std::exchange(unconfirmed_, {})) link_.events_.on_unconfirmed(*this, frame);
  carried_ = 0;
  if (announced_ || dialled_) link_.events_.on_closed(*this, ending_->first, {ending_->second, "simulated"});
  gone_ = true;
}

bool End::deliver() {
  if (gone_) return false;
  Dice& dice = network_.dice;
  if (!announced_) {
    if (ending_ && inbox_.empty() && (other_ == nullptr || dice.chance(50))) {
      report_closed();
      return true;
    }
    if (other_ == nullptr) return false;
    announced_ = true;
    link_.events_.on_established(*this);
    return true;
  }
  // Frames, receipts, transfers and room come in any order among themselves.
  const uint64_t first = network_.weather.pace == 100 ? 0 : dice.below(4);
  for (uint64_t turn = first; turn < first + 4; ++turn) {
    if (turn % 4 == 0 && !inbox_.empty()) {
      const Frame frame = std::move(inbox_.front());
      inbox_.pop_front();
      link_.events_.on_frame(*this, load<FrameHeader>(frame.data()), frame.data());
      return true;
    }
    if (turn % 4 == 1 && is_whole() && carried_ != 0) {
      const bool stray = dice.chance(network_.weather.stray_receipts);
      if (report_receipts(stray ? 1 + dice.below(carried_) : std::min(awaited_, carried_))) return true;
    }
    if (turn % 4 == 2 && report_transfer()) return true;
    const bool room = (wants_credit_ && is_whole() && has_credit()) ||
                      (wants_slot_ && !ending_ && running_.size() < network_.weather.transfer_slots);
    if (turn % 4 == 3 && room) {
      wants_credit_ = wants_credit_ && !has_credit();
      wants_slot_ = wants_slot_ && running_.size() >= network_.weather.transfer_slots;
      link_.events_.on_writable(*this);
      return true;
    }
  }
  if (!ending_) return false;
  report_closed();
  return true;
}

SimLink::SimLink(Network& network, std::vector<Name> names, LinkEvents& events)
    : network_(network), names_(std::move(names)), events_(events) {
  events.polled_links.push_back(*this);
  for (const Name& name : names_) network.listeners_[name] = this;
}

SimLink::~SimLink() {
  for (const Name& name : names_) network_.listeners_.erase(name);
  for (End* end : ends) end->vanish();
}

End& SimLink::add_end() {
  End& end = network_.ends.emplace_back(network_, *this);
  ends.push_back(&end);
  network_.live_.push_back(&end);
  return end;
}

Channel* SimLink::dial(const Destination& to, Error& why_not) {
  const Name& name = to.route;
  ++network_.dials;
  const bool at_once = network_.weather.lossless;
  if (at_once && !network_.listeners_.contains(name)) {
    why_not = {FI_ECONNREFUSED, "nothing listens"};
    return nullptr;
  }
  if (at_once && network_.dice.chance(network_.weather.failed_dials)) {
    why_not = {FI_EAGAIN, "its queue of callers is full"};
    return nullptr;
  }
  End& end = add_end();
  end.dialled_ = name;
  if (at_once) end.connect();
  return &end;
}

bool SimLink::poll() {
  const uint64_t before = network_.activity;
  std::erase_if(ends, [](const End* end) { return end->is_gone(); });
  for (End* end : std::vector(ends)) {
    while (network_.dice.chance(network_.weather.pace) && end->deliver()) ++network_.activity;
  }
  return network_.activity != before;
}

Network::Network(const Weather& chosen, uint64_t seed) : weather(chosen), dice(seed) {
  while (cards.size() < weather.cards) cards.emplace_back(*this, cards.size());
}

size_t Network::pins() const {
  size_t count = 0;
  for (const SimCard& card : cards) count += card.pins();
  return count;
}

void Network::move() {
  std::erase_if(live_, [](const End* end) { return end->is_gone(); });
  for (End* end : std::vector(live_)) {
    while (dice.chance(weather.pace) && end->move()) ++activity;
  }
}

void Network::cut() {
  for (End* end : live_) end->cut();
}

void Network::count_carried() {
  ++carried;
  if (on_carried) on_carried();
}

bool Network::reaches(Bytes memory) const {
  return std::any_of(exposed_.begin(), exposed_.end(),
                     [&](const auto& entry) { return overlap(entry.second.memory, memory); }) ||
         std::any_of(live_.begin(), live_.end(), [&](const End* end) { return end->transfers_into(memory); });
}

}  // namespace xfer::sim
