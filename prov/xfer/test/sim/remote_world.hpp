// A world with regions, and a model of reads, writes and atomics.
//
// No two operations share a byte of a key, so each can be judged alone. Once it has been, its bytes are put back, and
// whatever differs at the end is a stray or late access.
#pragma once

#include <deque>

#include "sim/world.hpp"

namespace xfer::sim {

inline constexpr unsigned kBothRights = kRemoteRead | kRemoteWrite;

struct AreaOptions {
  uint64_t key = 1;
  size_t length = 100000;
  unsigned access = kBothRights;
  unsigned counted = 0;
  size_t pieces = 1;
};

// A region, and its memory.
struct Area : AreaOptions {
  int node = 0;
  unsigned shade = 0;  // makes each of its bytes differ from that of the key's other regions
  uint64_t opened_at = 0;
  uint64_t closed_at = UINT64_MAX;
  Memory memory{};
  Owned<fid_cntr> counter{};
  Owned<fid_mr> region{};
  std::vector<std::byte> remains{};  // what it held when it was closed
  uint64_t events = 0;
  uint64_t doubtful_events = 0;

  [[nodiscard]] bool is_open() const { return closed_at == UINT64_MAX; }
};

enum class Verb : uint8_t { kWrite, kRead, kAdd, kFetchAdd };

struct Part {
  uint64_t key = 1;
  size_t length = 8;
  size_t skip = 0;  // bytes left out before it
};

struct AccessOptions {
  Verb verb = Verb::kWrite;
  std::vector<Part> parts{Part{}};
  Level level = Level::kTransmit;
  bool has_data = false;
  bool inject = false;
  bool fence = false;
  size_t pieces = 1;
};

struct Accessed : AccessOptions {
  uint64_t id = 0;  // also its CQ data
  int from = 0;
  int to = 0;
  unsigned from_life = 0;
  unsigned to_life = 0;
  uint64_t posted_at = 0;
  size_t length = 0;
  std::vector<wire::Target> targets{};
  Memory memory{};
  Memory operands{};  // of an atomic that fetches into `memory`
  int outcome = kPending;
  bool judged = false;
  bool announced = false;  // by its CQ data

  [[nodiscard]] bool is_atomic() const { return verb == Verb::kAdd || verb == Verb::kFetchAdd; }
  [[nodiscard]] bool fetches() const { return verb == Verb::kRead || verb == Verb::kFetchAdd; }
  [[nodiscard]] unsigned rights() const {
    return (fetches() ? kRemoteRead : 0U) | (verb != Verb::kRead ? kRemoteWrite : 0U);
  }
};

class RemoteWorld final : public World, Observer {
 public:
  static constexpr uint64_t kBase = 0x7000;  // of every region

  // With `counting`, each endpoint counts what its peers do.
  RemoteWorld(int count, const Weather& weather, bool counting = false, Settings chosen = {}, uint64_t seed = 1);
  ~RemoteWorld() override { halt(); }

  Area& open_area(int node, const AreaOptions& options = {});
  void close_area(Area& area);
  Area* find_area(int node, uint64_t key);
  Area& reopen_area(Area& area);

  Accessed& access(int from, int to, const AccessOptions& options = {});
  // The bytes of the key that operations have taken.
  size_t used(int node, uint64_t key) { return used_[{node, key}]; }

  // Includes finish().
  void finish_all();

 private:
  struct Side {
    uint64_t events = 0;
    uint64_t doubtful_events = 0;
    std::map<std::pair<int, unsigned>, uint64_t> next_atomic;  // by initiator and life: the lowest id
  };

  void on_entry(int node, const Ended& ended) override;
  void on_collect(int node) override;
  void on_gone(int node) override;

  void release(Accessed& accessed);
  void on_ended(const fi_cq_tagged_entry& entry, int code);
  void on_announced(int node, const Ended& completion);
  void check_fence(const Accessed& fenced);
  std::vector<Area*> candidates(const Accessed& accessed, const wire::Target& target);
  Area* landing(const Accessed& accessed, const wire::Target& target, size_t offset);
  bool is_hopeless(const Accessed& accessed) const;
  bool is_undisturbed(const Accessed& accessed);
  bool is_owed(const Accessed& accessed);
  void judge(Accessed& accessed);

  uint64_t moment_ = 0;
  std::deque<Side> sides_;
  std::deque<Area> areas_;
  std::deque<Accessed> accesses_;
  std::map<std::pair<int, uint64_t>, size_t> used_;
};

}  // namespace xfer::sim
