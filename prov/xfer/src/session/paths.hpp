// The pairs of addresses by which a peer may be reached, and which of them have failed lately.
#pragma once

#include <functional>
#include <map>
#include <span>
#include <vector>

#include "link/addresses.hpp"
#include "link/link.hpp"

namespace xfer {

class Paths {
 public:
  enum class Failure : uint8_t { kDial, kTraffic };
  struct Routes {
    std::function<std::optional<Name>(const Name&)> source_for;
    std::function<bool(const Interface&, const Name&)> has_route;
  };

  Paths(const Name& own, std::vector<LocalAddress> usable, Routes routes = {source_for, has_route});
  void add(const LocalAddress& usable) { usable_.push_back(usable); }

  // Never empty. Paths that share neither end come first, and the very first leads to `first`.
  [[nodiscard]] std::vector<Path> towards(const Name& first, std::span<const Name> others) const;

  // The first that has not failed, or else the one that failed longest ago.
  [[nodiscard]] Path best(std::span<const Path> paths) const;

  // Returns whether it is news.
  bool mark(const Path& path, Failure failure, Time now);
  // For a connection that has ended with Ending::kPathLost.
  void mark_lost(const Path& path, const Error& cause);
  // A path that has failed has carried a question and its answer.
  void on_answer(const Path& path);
  [[nodiscard]] bool has_answered(const Path& path) const;
  // Whether it is too soon to open a lane there, or to prefer it to another link.
  [[nodiscard]] bool is_resting(const Path& path, Time now) const;
  void forget_old_failures(Time now);

  // Null if it is not a usable address.
  [[nodiscard]] const LocalAddress* local(const Name& address) const;
  [[nodiscard]] std::span<const LocalAddress> usable() const { return usable_; }

 private:
  struct Record {
    Time failed;
    Time rests_until;
    unsigned dials = 0;
    unsigned breaks = 0;
    bool has_answered = false;  // since then
  };

  [[nodiscard]] std::vector<Name> sources(const Name& destination) const;

  std::vector<LocalAddress> usable_;  // the one with our name first
  Routes routes_;
  std::map<Path, Record> failures_;
};

}  // namespace xfer
