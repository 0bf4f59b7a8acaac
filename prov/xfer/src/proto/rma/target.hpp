// The target's side of the directory, of the reads, writes and atomics that its CPU performs, and of their events.
//
// Every frame is checked against the region as it is now. So only a GPU's copies outlive a region, whose closing waits
// for them. target_atomics.cpp has the atomics.
#pragma once

#include <list>
#include <unordered_map>
#include <unordered_set>

#include "proto/gpu_paths.hpp"
#include "proto/rma/arithmetic.hpp"
#include "proto/rma/region_table.hpp"

namespace xfer::rma {

class Target;

// What the targets of an endpoint share: the regions, and which peers have fetched the entry of each.
class Exports {
 public:
  explicit Exports(const RegionTable& regions) : regions_(regions) {}

  void bind(const CompletionSink& reads, const CompletionSink& writes);

  // Tells every peer that has fetched the region's entry to drop it.
  void invalidate(uint64_t key);
  // Pages that have left a region must not stay within a peer's reach.
  void on_sweep() const { regions_.watch.catch_up(); }

 private:
  friend Target;

  struct Fetch : ListNode<> {
    Target& target;
    size_t extents = 0;  // in the last answer
  };

  const RegionTable& regions_;
  CompletionSink reads_;
  CompletionSink writes_;
  std::unordered_map<uint64_t, List<Fetch>> fetches_;
};

class Target {
 public:
  Target(Exports& exports, Session& session, GpuPaths& gpu) : exports_(exports), session_(session), gpu_(gpu) {}
  Target(const Target&) = delete;
  Target& operator=(const Target&) = delete;
  ~Target() { on_ended(); }

  void on_lookup(const wire::Lookup& lookup);
  void on_want_extents(uint64_t key);
  void on_write(uint8_t flags, wire::Reader reader);
  void on_write_from(uint8_t flags, wire::Reader reader);
  void on_read(uint8_t flags, wire::Reader reader);
  void on_atomic(uint8_t flags, wire::Reader reader);
  void on_notice(uint8_t flags, wire::Reader reader);
  void on_confirm(const wire::Confirm& confirm);

  // Sends the extents of regions that could not be pinned when they were looked up, once they are. Due at each sweep.
  void cover_what_is_pinned();
  [[nodiscard]] bool has_reads() const { return !reads_.empty(); }
  [[nodiscard]] bool skips_atomics() const { return skips_atomics_; }
  // Sends what has been asked for, as far as the connection has room.
  void serve_reads();
  void on_ended();

 private:
  friend Exports;

  // A read of which not all has been sent.
  struct Read {
    wire::Transaction request;
    bool event;
    GpuWork::Pointer gpu{};
  };

  // A kAtomic that is well formed.
  struct Atomic {
    wire::Atomic request;
    uint8_t flags;
    AtomicForm form;
    const Datatype* type;
    Targets targets;
    Bytes operands;                                // and then the values to compare with
    std::array<const Region*, kIovLimit> regions;  // once it has been checked
  };

  // An atomic on GPU memory, or an atomic or lookup that came behind one.
  struct Waiting {
    std::optional<wire::Lookup> lookup;
    uint8_t flags;
    std::vector<std::byte> atomic;
  };

  struct Covers {
    uint64_t changes = 0;
    std::vector<wire::Extent> extents{};
    bool may_grow = false;
  };

  [[nodiscard]] unsigned allowed_access() const;
  [[nodiscard]] const Region* region_for(const wire::Target& target, unsigned access) const;
  [[nodiscard]] wire::Status check(const Region* region, const wire::Target& part, unsigned access) const;
  [[nodiscard]] Covers covers_of(const Region& region) const;
  void send_entry(wire::Type type, const Region& region, const wire::RegionInfo& info, const Covers& covers);
  void reply(uint64_t slice, wire::Status status, Bytes payload = {});
  void announce(uint64_t action, size_t length, uint8_t flags, uint64_t data) const;
  void answer(const wire::Lookup& lookup);
  void report_failure(uint64_t slice, const Error& cause);
  void finish(const Region* region, unsigned access, uint8_t flags, const wire::Transaction& request,
              wire::Status status = wire::kPerformed);
  void finish_behind_copies(uint8_t flags, const wire::Transaction& request, wire::Status status);
  bool copy_shared(const Region& region, uint8_t flags, const wire::Transaction& request, const wire::Extent& extent,
                   unsigned access);
  bool serve(Read& read);
  void notice(const wire::Notice& notice, uint8_t flags, std::span<const wire::Touched> touched);

  static void parse(uint8_t flags, wire::Reader reader, Atomic& atomic);
  bool admit(Atomic& atomic);
  void perform(const Atomic& atomic, std::byte* results, const Staged* copy);
  void conclude(const Atomic& atomic, const std::byte* results);
  void go_on_with_waiting();
  void fetch_for_atomic();
  void update(const Staged& copy, const Error* failure);
  void end_turn();

  Exports& exports_;
  Session& session_;
  GpuPaths& gpu_;
  std::unordered_map<uint64_t, Exports::Fetch> fetches_;  // by key
  std::unordered_set<uint64_t> uncovered_;                // of those keys
  std::list<Read> reads_;
  std::list<Waiting> waiting_;
  std::unique_ptr<Turns::Turn> turn_;             // of the first of those
  wire::Status write_status_ = wire::kPerformed;  // so far, of the write whose frames are arriving
  size_t framed_length_ = 0;                      // of the large write whose frames are arriving
  bool skips_atomics_ = false;                    // from a stale one until the next lookup
};

}  // namespace xfer::rma
