#include "session/paths.hpp"

#include <algorithm>

#include "base/error.hpp"

namespace xfer {
namespace {

using namespace std::chrono_literals;

// A dial in vain costs the traffic nothing, so it is soon repeated. A path that connects and then breaks stalls it.
constexpr Duration kFirstRest = 1s;
constexpr unsigned kMostDoublingsForDials = 2;
constexpr unsigned kMostDoublingsForBreaks = 8;
constexpr Duration kMemory = 10min;

}  // namespace

Paths::Paths(const Name& own, std::vector<LocalAddress> usable, Routes routes)
    : usable_(std::move(usable)), routes_(std::move(routes)) {
  std::stable_partition(usable_.begin(), usable_.end(),
                        [&](const LocalAddress& each) { return each.interface.address == own.with_port(0); });
}

const LocalAddress* Paths::local(const Name& address) const {
  const auto found = std::find_if(usable_.begin(), usable_.end(),
                                  [&](const LocalAddress& each) { return each.interface.address == address; });
  return found != usable_.end() ? &*found : nullptr;
}

// Asked with no source, the routes name only one of several NICs, and miss the tables that are chosen by source.
std::vector<Name> Paths::sources(const Name& destination) const {
  std::vector<Name> found;
  for (const LocalAddress& each : usable_) {
    if (each.interface.subnet_contains(destination)) found.push_back(each.interface.address);
  }
  if (!found.empty()) return found;
  try {
    const std::optional<Name> routed = routes_.source_for(destination);
    const LocalAddress* usual = routed ? local(*routed) : nullptr;
    if (usual != nullptr) found.push_back(*routed);
    for (const LocalAddress& each : usable_) {
      const bool is_new = usual == nullptr || each.interface.name != usual->interface.name;
      if (is_new && routes_.has_route(each.interface, destination)) found.push_back(each.interface.address);
    }
  } catch (const Error& cause) {
    XFER_DEBUG(FI_LOG_EP_CTRL, "the route to %s is unknown: %s", destination.ip_text().c_str(), cause.what());
  }
  return found;
}

std::vector<Path> Paths::towards(const Name& first, std::span<const Name> others) const {
  struct End {
    Name to;
    std::vector<Name> from;
  };
  std::vector<End> ends{{first.with_port(0), sources(first)}};
  if (ends[0].from.empty()) ends[0].from.emplace_back();
  for (const Name& other : others) {
    if (std::none_of(ends.begin(), ends.end(), [&](const End& end) { return end.to == other; }))
      ends.push_back({other, sources(other)});
  }
  std::vector<Path> paths;
  for (size_t turn = 0; turn <= usable_.size(); ++turn) {
    for (auto end = ends.begin(); end != ends.end(); ++end) {
      if (turn >= end->from.size()) continue;
      const size_t rank = std::count_if(ends.begin(), end, [&](const End& each) { return each.from == end->from; });
      paths.push_back({end->from[(rank + turn) % end->from.size()], end->to});
    }
  }
  return paths;
}

Path Paths::best(std::span<const Path> paths) const {
  const auto failed = [&](const Path& path) {
    const auto found = failures_.find(path);
    return found != failures_.end() && !found->second.has_answered ? found->second.failed : Time::min();
  };
  return *std::min_element(paths.begin(), paths.end(),
                           [&](const Path& one, const Path& other) { return failed(one) < failed(other); });
}

bool Paths::mark(const Path& path, Failure failure, Time now) {
  const auto [place, is_new] = failures_.try_emplace(path);
  Record& record = place->second;
  record.failed = now;
  record.has_answered = false;
  // The connections of many peers fail together, and count as one.
  if (is_new || now >= record.rests_until) {
    const unsigned doublings = failure == Failure::kDial ? std::min(record.dials++, kMostDoublingsForDials)
                                                         : std::min(record.breaks++, kMostDoublingsForBreaks);
    record.rests_until = now + kFirstRest * (1 << doublings);
  }
  return is_new;
}

void Paths::mark_lost(const Path& path, const Error& cause) {
  if (!mark(path, Failure::kTraffic, now())) return;
  XFER_WARN(FI_LOG_EP_CTRL, "lost the rail from %s to %s: %s", path.from.ip_text().c_str(), path.to.ip_text().c_str(),
            cause.what());
}

void Paths::on_answer(const Path& path) {
  Record& record = failures_[path];
  record.has_answered = true;
  record.rests_until = {};
  record.dials = 0;
}

bool Paths::has_answered(const Path& path) const {
  const auto found = failures_.find(path);
  return found != failures_.end() && found->second.has_answered;
}

bool Paths::is_resting(const Path& path, Time now) const {
  const auto found = failures_.find(path);
  return found != failures_.end() && now < found->second.rests_until;
}

void Paths::forget_old_failures(Time now) {
  std::erase_if(failures_, [&](const auto& entry) { return now - entry.second.failed > kMemory; });
}

}  // namespace xfer
