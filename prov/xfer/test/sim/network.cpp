#include "sim/network.hpp"

#include <algorithm>

namespace xfer::sim {
namespace {

constexpr std::byte kRubbish{0xdb};

Network* current_network = nullptr;

// Rail N is the subnet 10.2N.0.0/15.
constexpr unsigned kRailPrefix = 15;

size_t rail_of(const Name& address) { return address.ip[1] / 2; }

}  // namespace

Name name_of(int node, bool alias) {
  return {
      {10, static_cast<uint8_t>(alias ? 1 : 0), static_cast<uint8_t>(node >> 8), static_cast<uint8_t>(node)}, 1000, 4};
}

int node_of(const Name& name) { return name.ip[2] << 8 | name.ip[3]; }

End::End(Network& network, SimLink& link, ChannelEvents& owner, const Path& taken)
    : Connection(owner, network.weather.lossless ? link.context_.counts.shm_sends : link.context_.counts.verbs_sends),
      network_(network),
      link_(link),
      node_(node_of(link.name_)),
      tap_(network.accounts) {
  lossless = network.weather.lossless;
  max_transfer = network.weather.max_transfer;
  if (!lossless) {
    path = taken;
    nic = &link.nic_at(path.from);
    most_rails = link.context_.settings.rails;
  }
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

void End::sever() {
  down_ = true;
  ending_.emplace(Ending::kFatal, FI_ECONNABORTED);
  inbox_.clear();
}

void End::vanish() {
  down_ = gone_ = true;
  for (const Running& running : running_) running.transfer->registration = {};
  running_.clear();
}

bool End::has_credit() const {
  return unconfirmed_.size() - carried_ + other_->inbox_.size() < network_.weather.credits;
}

std::byte* End::reserve(uint32_t size) {
  check_usable();
  SIM_CHECK(!is_lane());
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

bool End::commit(std::byte* frame, HeaderWord header, bool want_receipt) {
  check_usable();
  SIM_CHECK(!reserved_.empty() && frame == reserved_.data() && header.size() == reserved_.size());
  header.bits |= static_cast<uint32_t>(network_.activity);  // the link's own word
  store(reserved_.data(), header);
  tap_.on_sent(reserved_);
  if (lossless) {
    other_->inbox_.push_back(std::exchange(reserved_, {}));
    network_.count_carried();
    return false;
  }
  unconfirmed_.push_back(std::exchange(reserved_, {}));
  ++committed_;
  unrung_ = is_held();
  if (want_receipt) awaited_ = unconfirmed_.size();
  return header.size() <= 64;
}

std::optional<RemoteMr> End::expose(Piece piece) {
  check_usable();
  return lossless ? network_.nics[0].pin_cached(piece, {}, kRemoteRead) : Connection::expose(piece);
}

// False if the peer's NIC rejects it.
bool End::copy(const Transfer& transfer, size_t offset, size_t length) {
  std::byte* remote = network_.nics[transfer.key >> kNicShift].translate(transfer);
  // On a connection that works, the provider has no excuse for missing a message's payload.
  SIM_CHECK(remote != nullptr || SimNic::is_region(transfer.key));
  if (remote == nullptr) return false;
  std::byte* local = transfer.local.start;
  std::memcpy((transfer.write ? remote : local) + offset, (transfer.write ? local : remote) + offset, length);
  network_.count_carried();
  return true;
}

Connection::Start End::start(Transfer& transfer) {
  Piece& local = transfer.local;
  const Piece& whole = transfer.whole;
  check_usable();
  SIM_CHECK(reaches(transfer.key) && local.length != 0 && local.length <= max_transfer);
  SIM_CHECK(!transfer.write || SimNic::is_region(transfer.key));  // a message's payload is only read
  SIM_CHECK(!is_lane() || (dialled_ && transfer.timed && transfer.until_visible == transfer.write));
  SIM_CHECK(!transfer.timed ||
            (local.start >= whole.start && local.start + local.length <= whole.start + whole.length));
  for (const Running& running : running_) SIM_CHECK(running.transfer != &transfer);
  const bool refused = network_.dice.chance(network_.weather.refused_transfers);
  if (lossless) {
    std::fill_n(local.start, local.length, kRubbish);
    if (refused || !is_whole()) return Start::kRefused;
    copy(transfer, 0, local.length);
    return Start::kFinished;
  }
  if (refused) return Start::kRefused;
  if (ending_ || running_.size() >= network_.weather.transfer_slots) {
    wants_slot_ = true;
    return Start::kBusy;
  }
  // Short slices give the rails more chances to overtake each other.
  if (transfer.timed) local.length = std::min<size_t>(local.length, 1 + network_.dice.below(30000));
  if (local.length > kLargestBounce) {
    std::optional<RemoteMr> pinned = nic->registration_of(local, whole, transfer.write ? kLocalRead : kLocalWrite);
    if (!pinned) return Start::kRefused;
    local.length = pinned->length;
    transfer.registration = std::move(pinned->registration);
  }
  if (is_lane()) ++network_.lane_transfers;
  running_.push_back({&transfer, committed_});
  unrung_ = is_held();
  return Start::kStarted;
}

bool End::delays_ack() { return !lossless && network_.dice.chance(network_.weather.stray_receipts); }

bool End::prefers_frames(Way /*way*/) { return lossless && network_.dice.chance(network_.weather.refused_transfers); }

void End::probe() {
  if (!announced_ && dialled_) return;  // a dial is left waiting only where no host answers
  check_usable();
  probing_ = !lossless;
  unrung_ = false;
}

bool End::transfers_into(Bytes memory) const {
  return std::any_of(running_.begin(), running_.end(), [&](const Running& running) {
    return overlap({running.transfer->local.start, running.transfer->local.length}, memory);
  });
}

bool End::connect() {
  if (network_.partitioned) return false;
  SimLink* listener = network_.listener_at(*dialled_);
  if (listener == nullptr) {
    stop(Ending::kRefused, FI_ECONNREFUSED);
    return true;
  }
  if (!lossless && !is_lane() && !listener->context_.callers.has_room_for_caller()) {
    stop(Ending::kBusy, FI_EAGAIN);
    return true;
  }
  other_ = &listener->add_end(listener->context_.callers, {path.to, path.from}, is_lane() ? primary_->other_ : nullptr);
  other_->other_ = this;
  if (!lossless) {
    peer_nic = nic_set(other_->nic->number);
    other_->peer_nic = nic_set(nic->number);
  }
  if (!lossless && network_.dice.chance(network_.weather.failed_dials)) cut();
  return true;
}

bool End::carry() {
  if (carried_ == unconfirmed_.size()) {
    return std::exchange(probing_, false) && std::exchange(awaited_, carried_) < carried_;
  }
  const uint64_t frames_before = committed_ - unconfirmed_.size() + carried_;
  for (const Running& running : running_) {
    if (running.transfer->write && !running.outcome && running.frames_before <= frames_before) return false;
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
  const size_t part = std::min(transfer.local.length - running.moved, transfer.local.length / 2 + 1);
  if (part == 0) {
    running.outcome = Transfer::Outcome::kDone;
  } else if (SimNic::is_region(transfer.key)) {
    if (copy(transfer, std::exchange(running.moved, running.moved + part), part)) return true;
    running.outcome = Transfer::Outcome::kRejected;
    ++network_.rejections;
    cut();
    stop(Ending::kBroken, FI_EACCES);
  } else if (running.moved == 0 && network_.dice.chance(network_.weather.rejected_transfers)) {
    running.outcome = Transfer::Outcome::kRejected;
    if (network_.dice.chance(50)) cut();  // as a NIC does
  } else {
    copy(transfer, std::exchange(running.moved, running.moved + part), part);
  }
  return true;
}

bool End::move() {
  if (gone_ || ending_) return false;
  if (other_ == nullptr && !down_) return connect();
  const auto running = std::find_if(running_.begin(), running_.end(), [](const Running& one) { return !one.outcome; });
  if (is_whole()) {
    if (unrung_) return false;
    if (running != running_.end() && network_.dice.chance(50)) return advance(*running);
    return carry() || (running != running_.end() && advance(*running));
  }
  const bool waiting = awaited_ != 0 || carried_ != unconfirmed_.size() || running != running_.end();
  if (deaf_ && announced_ && !probing_ && !waiting) return false;
  // A path that is blamed makes the session take another rail.
  const bool blames_path = !lossless && network_.nics.size() > 1 && network_.dice.chance(50);
  stop(lossless ? Ending::kRefused : blames_path ? Ending::kPathLost : Ending::kBroken, FI_ECONNRESET);
  return true;
}

bool End::report_receipts(size_t count) {
  if (count == 0) return false;
  unconfirmed_.erase(unconfirmed_.begin(), unconfirmed_.begin() + static_cast<ptrdiff_t>(count));
  carried_ -= count;
  awaited_ -= std::min(awaited_, count);
  events->on_transmitted(count);
  return true;
}

bool End::report_transfer() {
  if (running_.empty() || (!running_.front().outcome && !ending_)) return false;
  Running running = running_.front();
  running_.pop_front();
  // The acknowledgement of a write may be lost with its connection.
  if (down_ && running.transfer->write && running.outcome == Transfer::Outcome::kDone && network_.dice.chance(50)) {
    stop(Ending::kBroken, FI_ECONNRESET);
    running.outcome.reset();
  }
  if (!running.outcome && !running.transfer->write)
    std::fill_n(running.transfer->local.start, running.moved / 2, kRubbish);
  running.transfer->registration = {};
  events->on_transfer(*this, *running.transfer, running.outcome.value_or(Transfer::Outcome::kInterrupted));
  return true;
}

void End::report_closed() {
  if (carried_ != 0 && network_.dice.chance(network_.weather.last_receipts))
    report_receipts(1 + network_.dice.below(carried_));
  for (const Frame& frame : std::exchange(unconfirmed_, {})) events->on_unconfirmed(frame);
  carried_ = 0;
  if (!is_lane()) --link_.connections_;
  if (announced_ || dialled_ || lane_taken_) events->on_closed(*this, ending_->first, {ending_->second, "simulated"});
  gone_ = true;
}

// The acceptor's end of a lane goes to the owner of its connection, who may refuse it.
void End::offer_lane() {
  if (down_ || primary_->gone_ || primary_->ending_ || !primary_->announced_) return close();
  try {
    primary_->events->on_lane(*this);
    lane_taken_ = true;
  } catch (const Error&) {
    close();
  }
}

// The next event of an end that is not established yet.
bool End::announce() {
  const bool awaits_lane = is_lane() && !lane_taken_ && (other_ == nullptr || !other_->lane_taken_);
  if (ending_ && inbox_.empty() && (other_ == nullptr || awaits_lane || network_.dice.chance(50))) {
    report_closed();
  } else if (other_ == nullptr || (awaits_lane && dialled_)) {
    return false;
  } else if (awaits_lane) {
    offer_lane();
  } else {
    announced_ = true;
    events->on_established(*this);
  }
  return true;
}

bool End::deliver() {
  if (gone_) return false;
  if (!announced_) return announce();
  Dice& dice = network_.dice;
  // Frames, receipts, transfers and room come in any order among themselves.
  const uint64_t first = network_.weather.pace == 100 ? 0 : dice.below(4);
  for (uint64_t turn = first; turn < first + 4; ++turn) {
    if (turn % 4 == 0 && !inbox_.empty()) {
      const Frame frame = std::move(inbox_.front());
      inbox_.pop_front();
      tap_.on_received(frame);
      events->on_frame(*this, load<HeaderWord>(frame.data()), frame.data());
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
      events->on_writable();
      return true;
    }
  }
  if (!ending_) return false;
  report_closed();
  return true;
}

SimLink::SimLink(Network& network, const Name& name, LinkContext& context)
    : network_(network),
      name_(name),
      context_(context),
      first_nic_(network.nics.size() == 1 ? 0 : network.dice.below(network.nics.size())) {
  SIM_CHECK(network.listener_at(name) == nullptr);
  context.polled.push_back(*this);
  network.links_[node_of(name)].push_back(this);
}

SimLink::~SimLink() {
  std::erase(network_.links_[node_of(name_)], this);
  for (End* end : ends_) end->vanish();
}

bool SimLink::has_rails() const { return !network_.weather.lossless; }

SimNic& SimLink::nic_at(const Name& address) const {
  return network_.nics[(first_nic_ + rail_of(address)) % network_.nics.size()];
}

size_t SimLink::connection_limit() const {
  const size_t set = context_.settings.max_connections;
  return network_.weather.lossless ? 0 : set != 0 ? set : 4096;
}

End& SimLink::add_end(ChannelEvents& owner, const Path& path, End* primary) {
  End& end = network_.ends.emplace_back(network_, *this, owner, path);
  end.primary_ = primary;
  if (primary == nullptr) ++connections_;
  ends_.push_back(&end);
  network_.live_.push_back(&end);
  return end;
}

Channel* SimLink::dial(const Dial& dial, ChannelEvents& owner, Error& why_not) {
  if (severed_) return nullptr;
  const Name name = dial.path.to.with_port(dial.port);
  if (dial.primary == nullptr) ++network_.dials;
  ++network_.activity;
  const bool at_once = network_.weather.lossless;
  if (at_once && network_.listener_at(name) == nullptr) {
    why_not = {FI_ECONNREFUSED, "nothing listens"};
    return nullptr;
  }
  if (at_once && network_.dice.chance(network_.weather.failed_dials)) {
    why_not = {FI_EAGAIN, "its queue of callers is full"};
    return nullptr;
  }
  End& end = add_end(owner, dial.path, static_cast<End*>(dial.primary));
  end.dialled_ = name;
  if (at_once) end.connect();
  return &end;
}

bool SimLink::poll() {
  if (!std::exchange(has_turn_, false) && !severed_) return false;
  const uint64_t before = network_.activity;
  std::erase_if(ends_, [](const End* end) { return end->is_gone(); });
  for (End* end : std::vector(ends_)) {
    if (std::exchange(end->unrung_, false)) ++network_.activity;
    if (network_.favoured == nullptr) {
      while ((severed_ || network_.dice.chance(network_.weather.pace)) && end->deliver()) ++network_.activity;
    } else if (end == network_.favoured && end->deliver()) {
      ++network_.activity;
    }
  }
  return network_.activity != before;
}

void Network::Turn::set(bool has_turn) {
  for (SimLink* link : network_.links_[node_]) link->has_turn_ = has_turn;
}

Network::Network(int nodes, const Weather& chosen, uint64_t seed) : weather(chosen), dice(seed), links_(nodes) {
  while (nics.size() < weather.nics) nics.emplace_back(*this, nics.size());
  current_network = this;
}

Network& Network::current() { return *current_network; }

std::vector<Nic*> Network::usable_nics() {
  std::vector<Nic*> usable;
  if (weather.lossless) return usable;
  for (SimNic& nic : nics) usable.push_back(&nic);
  return usable;
}

std::vector<LocalAddress> Network::rails_of(int node) const {
  std::vector<LocalAddress> rails;
  for (size_t rail = 0; rail < nics.size() && !weather.lossless; ++rail) {
    const std::string device = "sim" + std::to_string(rail);
    Name address = name_of(node).with_port(0);
    address.ip[1] = static_cast<uint8_t>(2 * rail);
    rails.push_back({{device, address, kRailPrefix}, device, 1});
  }
  return rails;
}

SimLink* Network::listener_at(const Name& name) const {
  const auto node = static_cast<size_t>(node_of(name));
  if (node >= links_.size()) return nullptr;
  for (SimLink* link : links_[node]) {
    if (link->name_.port == name.port) return link;
  }
  return nullptr;
}

void Network::sever(int node) {
  for (SimLink* link : links_[node]) link->severed_ = true;
  for (End* end : ends_of(node)) end->sever();
}

End& Network::intrude(int node) {
  SimLink& link = *links_[node].front();
  const Name address = name_of(node).with_port(0);
  End& stranger =
      ends.emplace_back(*this, link, link.context_.callers, Path{address, address});  // which no poll visits
  End& end = link.add_end(link.context_.callers, stranger.path);
  end.other_ = &stranger;
  return end;
}

std::vector<End*> Network::ends_of(int node) const {
  std::vector<End*> found;
  for (const SimLink* link : links_[node])
    std::copy_if(link->ends_.begin(), link->ends_.end(), std::back_inserter(found),
                 [](End* end) { return !end->gone_; });
  return found;
}

End* Network::open_end(int node, int other) const {
  for (End* end : ends_of(node)) {
    if (end->is_open() && node_of(end->tap().theirs->name) == other) return end;
  }
  return nullptr;
}

uint64_t Network::granted_by(int node) const {
  uint64_t granted = 0;
  for (const SimLink* link : links_[node]) {
    for (const End* end : link->ends_) granted += end->is_open() ? end->tap().account().granted : 0;
  }
  return granted;
}

size_t Network::count(SimNic::Use use) const {
  size_t total = 0;
  for (const SimNic& nic : nics) total += nic.count(use);
  return total;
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
  const auto holds = [&](const SimNic& nic) {
    return nic.holds(SimNic::Use::kTransfer, memory) || nic.holds(SimNic::Use::kDesc, memory);
  };
  return std::ranges::any_of(nics, holds) ||
         std::any_of(live_.begin(), live_.end(), [&](const End* end) { return end->transfers_into(memory); });
}

}  // namespace xfer::sim
