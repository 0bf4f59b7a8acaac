// Moving between the rails and the link that stands in for them. Either way it is a break and a replay like any other.
//
// A session without a connection dials a few paths, then the fallback, and so on in turn. One that is open on the
// fallback and in use sends scouts along the paths, and breaks its connection once one has answered.
#include "session/session.hpp"

namespace xfer {
namespace {

using namespace std::chrono_literals;

// All the paths between two hosts with many NICs would use up the deadline. The next turn takes others.
constexpr size_t kMostPathsInTurn = 3;
// A link may need a few dials to find the peer's listener.
constexpr unsigned kMostHangUps = 3;
// A first contact may take the fallback only because the peer was starting, or its name is on no rail.
constexpr Duration kQuietStart = 2s;
// A rail may answer and yet carry no connection, or none for long. Each try holds the traffic up, so they get rarer.
constexpr Duration kLastingClimb = 1min;
constexpr unsigned kMostDoublings = 8;

Duration pause_after(unsigned climbs) { return 1s * ((1 << std::min(climbs, kMostDoublings)) - 1); }

bool is_final(Ending ending) {
  return ending == Ending::kRefused || ending == Ending::kNoRoute || ending == Ending::kFatal;
}

}  // namespace

bool Session::can_fall_back() const {
  return context_.fallback_ != nullptr && (!has_been_open() || has_feature(wire::kTakesFallback));
}

// Than that of the dial which is under way.
bool Session::has_other_link() const {
  return attempt_.is_fallback ? !context_.network_.rails.empty() : attempt_.paths != 0 && can_fall_back();
}

// With a fallback, the peer's name need not be on a rail.
std::vector<Path> Session::rail_paths() const {
  const std::vector<Name>& rails = state_.addresses;
  const Name to = address_to_dial();
  const bool is_off_rails = can_fall_back() && !rails.empty() && std::ranges::count(rails, to) == 0;
  return context_.paths_.towards(is_off_rails ? rails.front() : to, rails);
}

bool Session::passes_over_rails() {
  if (!can_fall_back() || context_.network_.rails.empty()) return false;
  if (has_been_open() && state_.addresses.empty()) return true;
  if (choice_.next != Choice::kByPaths) return choice_.next == Choice::kFallback;
  const auto is_resting = [&, time = now()](const Path& path) { return context_.paths_.is_resting(path, time); };
  if (!std::ranges::all_of(rail_paths(), is_resting)) return false;
  choice_.next = Choice::kFallback;
  choice_.failures = 0;
  choice_.are_rails_hopeless = false;
  return true;
}

// A failure on one of the two links is final only if the other leaves no hope. A firewall may refuse for a live peer.
void Session::on_failed_dial(Ending ending, const Error& cause, bool was_established) {
  if (!can_fall_back() || ending == Ending::kBusy || (attempt_.paths == 0 && !attempt_.is_fallback))
    return retry(ending, cause);
  ++choice_.failures;
  if (!attempt_.is_fallback) {
    choice_.rails_failure = cause;
    choice_.are_rails_hopeless = is_final(ending) && (ending != Ending::kNoRoute || !has_been_open());
    const bool falls = is_final(ending) || choice_.failures >= std::min(attempt_.paths, kMostPathsInTurn);
    choice_.next = falls ? Choice::kFallback : Choice::kByPaths;
    if (falls) choice_.failures = 0;
    return retry(Ending::kBroken, cause);
  }
  if (!was_established || choice_.failures >= kMostHangUps) {
    choice_.next = Choice::kRails;
    choice_.failures = 0;
  }
  if (!choice_.are_rails_hopeless && !state_.is_on_fallback) ending = Ending::kBroken;
  if (choice_.rails_failure.code() == 0) return retry(ending, cause);
  retry(ending, cause.after(format("over %s: %s; over %s", context_.rails_->medium(), choice_.rails_failure.what(),
                                   context_.fallback_->medium())));
}

// For the last failure of a session.
Error Session::with_advice(const Error& cause) const {
  if (has_been_open() || gone_ || attempt_.paths == 0 || context_.fallback_ != nullptr) return cause;
  return {cause.code(),
          format("%s; if it has no RDMA, TCP could reach it, with FI_XFER_LINKS=all on both sides", cause.what()),
          cause.remedy()};
}

// The connection is about to open.
void Session::on_link(bool is_first) {
  const bool was_on_fallback = std::exchange(state_.is_on_fallback, connection_->is_fallback);
  choice_.next = Choice::kByPaths;
  choice_.failures = 0;
  choice_.are_rails_hopeless = true;
  if (!state_.is_on_fallback) choice_.rails_failure = {};
  if (was_on_fallback == state_.is_on_fallback && !is_first) return;
  const Duration stay = context_.time_ - std::exchange(choice_.moved, context_.time_);
  if (is_first) return;
  ++(was_on_fallback ? context_.counts.moves_up : context_.counts.moves_down);
  if (!was_on_fallback) {
    choice_.climbs = stay < kLastingClimb ? choice_.climbs + 1 : 0;
    choice_.next_climb = context_.time_ + pause_after(choice_.climbs);
    return warn_of_fallback();
  }
  XFER_LOG(state_.has_warned ? FI_LOG_WARN : FI_LOG_INFO, FI_LOG_EP_CTRL,
           "peer %s is reached by %s from now on, and no longer by %s", peer_.name().text().c_str(),
           context_.rails_->medium(), context_.fallback_->medium());
  state_.has_warned = false;
}

void Session::warn_of_fallback() {
  if (std::exchange(state_.has_warned, true)) return;
  const Error& cause = choice_.rails_failure;
  XFER_WARN(FI_LOG_EP_CTRL, "peer %s is reached by %s, which is slower, until a rail works: %s",
            peer_.name().text().c_str(), context_.fallback_->medium(),
            cause.code() != 0 ? cause.what() : "none leads to it");
}

// At each sweep on the fallback.
void Session::look_for_rail() {
  if (context_.rails_ == nullptr || context_.network_.rails.empty() || state_.addresses.empty()) return;
  if (context_.time_ < choice_.next_climb || std::exchange(choice_.activity, activity()) == activity()) return;
  Paths& paths = context_.paths_;
  const std::vector<Path> all = rail_paths();
  if (std::ranges::any_of(all, [&](const Path& path) { return paths.has_answered(path); })) {
    choice_.next_climb = context_.time_ + pause_after(++choice_.climbs);
    return drain();
  }
  if (context_.time_ - choice_.moved >= kQuietStart) warn_of_fallback();
  for (const Path& path : all) {
    if (const Time time = now(); !paths.is_resting(path, time)) context_.scouts_.send(*context_.rails_, path, time);
  }
}

}  // namespace xfer
