// Also what the linker takes in place of link/link_set.cpp.
#include "sim/crowd.hpp"

#include "link/link_set.hpp"
#include "sim/check.hpp"
#include "sim/system.hpp"

namespace xfer::sim {
namespace {

Crowd* current_crowd = nullptr;

size_t number_of(const Name& name) { return (name.ip[1] << 16 | name.ip[2] << 8 | name.ip[3]) - 1; }

}  // namespace

Name Crowd::name_of(size_t number) {
  const auto byte = [&](int shift) { return static_cast<uint8_t>((number + 1) >> shift); };
  return {{10, byte(16), byte(8), byte(0)}, 1000, 4};
}

Crowd& Crowd::current() { return *current_crowd; }

Crowd::Crowd(LinkContext& context, size_t size) : members(size + 1), context_(context) {
  context.polled.push_back(*this);
  current_crowd = this;
}

Crowd::End::End(Crowd& of, ChannelEvents& owner, size_t to, uint64_t numbered)
    : Connection(owner, of.context_.counts.verbs_sends), crowd(of), member(to), dial(numbered) {}

bool Crowd::End::commit(std::byte* /*frame*/, HeaderWord header, bool /*want_receipt*/) {
  crowd.answer(*this, header);
  return false;
}

void Crowd::End::close(Ending ending) {
  if (!std::exchange(is_closed, true)) crowd.closed_.emplace_back(this, ending);
}

void Crowd::End::probe() {
  if (!is_established && !std::exchange(is_probing, true)) crowd.ask({dial, true});
}

std::byte* Crowd::room_for(uint32_t size) {
  SIM_CHECK(size <= frame_.size());
  return frame_.data();
}

void Crowd::answer(End& end, HeaderWord header) {
  Member& member = members[end.member];
  Reply& reply = replies_.emplace_back();
  reply.end = &end;
  if (header.type() == wire::kHello) {
    auto welcome = load<wire::Greeting>(&frame_[sizeof header]);
    welcome.incarnation = end.member;
    welcome.received = member.received;
    welcome.name = name_of(end.member);
    welcome.address_count = 1;
    store(store(&reply.frame[sizeof header], welcome), welcome.name.with_port(0));
    reply.header = HeaderWord::of(reply.frame.size(), wire::kWelcome);
    return;
  }
  ++member.received;
  if (header.type() == wire::kWantRest) reply.header = HeaderWord::of(sizeof header, wire::kRest);
  if (header.type() != wire::kEager) return;
  SIM_CHECK(header.size() <= reply.frame.size());
  std::copy_n(frame_.begin(), header.size(), reply.frame.begin());
  reply.header = header;
}

Channel* Crowd::dial(const Dial& dial, ChannelEvents& owner, Error& /*why_not*/) {
  ++dials;
  End& end = ends_.try_emplace(dials, *this, owner, number_of(dial.path.to), dials).first->second;
  end.path = dial.path;
  most_connections = std::max(most_connections, ends_.size());
  ask({dials, false});
  return &end;
}

void Crowd::ask(Request request) {
  if (backlog_.empty()) manager_free_at_ = std::max(manager_free_at_, present);
  if (backlog_.size() < kBacklog) return backlog_.push_back(request);
  ++overflows;
  repeats_.emplace_back(present + kRepeat, request);
}

void Crowd::serve(Request request) {
  const auto found = ends_.find(request.dial);
  if (found == ends_.end() || found->second.is_closed || found->second.is_established) return;
  End& end = found->second;
  Member& member = members[end.member];
  if (request.is_probe) {
    end.is_probing = false;
    end.events->on_host_reply(end, HostReply::kAlive);
  } else if (member.is_dead) {
    end.close(Ending::kRefused);
  } else if (member.drops != 0) {
    --member.drops;
    repeats_.emplace_back(present + kRepeat, request);
  } else {
    end.is_established = true;
    end.events->on_established(end);
  }
}

[[gnu::noinline]] bool Crowd::manage_connections() {
  for (; !repeats_.empty() && repeats_.front().first <= present; repeats_.pop_front()) ask(repeats_.front().second);
  bool any = !closed_.empty();
  for (; !backlog_.empty() && manager_free_at_ + kTimeToConnect <= present; any = true) {
    manager_free_at_ += kTimeToConnect;
    const Request request = backlog_.front();
    backlog_.pop_front();
    serve(request);
  }
  // An end goes only once its replies have.
  for (; !closed_.empty() && replies_.empty(); closed_.pop_front()) {
    const auto [end, ending] = closed_.front();
    const auto held = ends_.extract(end->dial);
    end->events->on_closed(*end, ending, {ending == Ending::kRefused ? FI_ECONNREFUSED : FI_ECONNABORTED, "simulated"});
  }
  return any;
}

bool Crowd::poll() {
  const bool any = !replies_.empty();
  for (; !replies_.empty(); replies_.pop_front()) {
    const Reply& reply = replies_.front();
    End& end = *reply.end;
    end.events->on_transmitted(1);
    if (reply.header.size() != 0) end.events->on_frame(end, reply.header, reply.frame.data());
  }
  return (!(backlog_.empty() && repeats_.empty() && closed_.empty()) && manage_connections()) || any;
}

}  // namespace xfer::sim

namespace xfer {

struct DomainNics::State {};

DomainNics::DomainNics(const Settings& /*settings*/, Reactor& /*reactor*/) {}
DomainNics::~DomainNics() = default;
std::vector<Nic*> DomainNics::usable() { return {}; }
CacheCounts DomainNics::cache_counts() const { return {}; }
NetworkWatch::Scan DomainNics::look(Time /*now*/) { return nullptr; }
bool DomainNics::is_current(const NetworkWatch::Scan& /*scan*/) { return true; }

struct LinkSet::Ports {};

LinkSet::LinkSet(const std::optional<Name>& /*wanted*/, const Settings& /*settings*/)
    : name_(sim::Crowd::name_of(0)), rails_{{{"sim0", name_.with_port(0), 8}, "sim0", 1}} {}
LinkSet::~LinkSet() = default;
LocalNetwork LinkSet::network() const { return {rails_, {name_.with_port(0)}}; }
bool LinkSet::is_held(const Name& /*name*/) { return false; }
void LinkSet::rebind(const Settings& /*settings*/) {}

std::vector<std::unique_ptr<Link>> LinkSet::open(LinkContext& context, DomainNics& /*nics*/,
                                                 uint32_t /*traffic_class*/) {
  std::vector<std::unique_ptr<Link>> links;
  links.push_back(std::make_unique<sim::Crowd>(context, sim::Crowd::next_size));
  return links;
}

}  // namespace xfer
