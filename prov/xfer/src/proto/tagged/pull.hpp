// The receiving side of a rendezvous: fetching the payload of a matched offer, directly or in frames.
#pragma once

#include "base/id_table.hpp"
#include "proto/tagged/inbox.hpp"

namespace xfer::tagged {

class Puller;

// What the pullers of an endpoint share.
class PullPool {
 public:
  // As for a Pool.
  bool shrink() {
    ids_.shrink();
    slices_.shrink();
    return pulls_.shrink();
  }

 private:
  friend Puller;
  struct Pull;

  // One transfer of a pull.
  struct Slice final : ListNode<>, Transfer {
    Slice(Pull& of, size_t from) : pull(of), offset(from) {}
    void on_end(Outcome outcome) override;

    Pull& pull;
    size_t offset;  // in the message
  };

  struct Pull : ListNode<> {
    static constexpr size_t kNothing = SIZE_MAX;

    Pull(Puller& by, Receive& into, const Envelope& matched, uint64_t offered)
        : puller(by),
          receive(into),
          envelope(matched),
          offer(offered),
          end(std::min(matched.length, into.buffer.length())) {}

    Puller& puller;
    Receive& receive;
    Envelope envelope;
    uint64_t offer;
    size_t end;
    size_t offset = 0;            // of the next byte to fetch
    size_t settled = 0;           // all before it has arrived
    size_t redo_from = kNothing;  // the first byte of a slice that failed
    List<Slice> slices;
    uint64_t id = 0;
    bool direct = true;
    bool framed = false;   // because the link prefers that
    bool asked = false;    // a request is unanswered
    bool stalled = false;  // which list it is on

    // What the sender has exposed.
    uint64_t origin = 0;  // the address that the first byte of the message would have
    size_t exposed_end = 0;
    NicSet keyed = 0;
    NicSet wanted = 0;  // that a kWantKeys has asked for
    size_t key_count = 0;
    std::array<uint64_t, kMostRails> keys;
  };

  Pool<Pull> pulls_;
  Pool<Slice> slices_;
  IdTable<Pull> ids_;
};

// The pulls from one peer.
class Puller {
 public:
  Puller(PullPool& pool, Inbox& inbox, Source& source)
      : pool_(pool), inbox_(&inbox), source_(source), session_(source.session) {}

  void use(Inbox& inbox) { inbox_ = &inbox; }
  // `offer` reads a wire::Offer and further keys.
  void begin(Receive& receive, const Envelope& envelope, wire::Reader offer);
  // Goes on with those that have waited for a connection, or for room on it.
  void resume();
  // No transfer may be running.
  void fail_all(const Error& cause);

  [[nodiscard]] bool empty() const { return running_.empty() && stalled_.empty(); }
  [[nodiscard]] bool has_transfers() const { return transfers_ != 0; }
  [[nodiscard]] bool has_inject(uint64_t offer) const { return injects_.contains(offer); }
  size_t describe(PendingText& text) const;

  void on_window(wire::Reader reader);
  void on_keys(wire::Reader reader);
  void on_data(wire::Reader reader);
  void on_withdraw(wire::Reader reader);
  // For an inject that is being pulled. Any other has been received already.
  void on_handover(uint64_t offer, Bytes payload);

 private:
  friend PullPool;
  using Pull = PullPool::Pull;
  using Slice = PullPool::Slice;

  static void add_keys(Pull& pull, wire::Reader keys);
  static void take_extent(Pull& pull, const wire::Extent& extent, wire::Reader further_keys);
  void advance(Pull& pull);
  bool fetch(Pull& pull);
  void copy_shared(Slice& slice);
  [[nodiscard]] wire::Directness directness_of(const Pull& pull) const;
  void on_slice_ended(Slice& slice, Transfer::Outcome outcome);
  void drop(Slice& slice);
  void stall(Pull& pull);
  uint64_t id_of(Pull& pull);
  Pull& asking(uint64_t id) const;
  Receive& retire(Pull& pull);
  void finish(Pull& pull);

  PullPool& pool_;
  Inbox* inbox_;
  Source& source_;
  Session& session_;
  List<Pull> running_;
  List<Pull> stalled_;
  size_t transfers_ = 0;
  std::unordered_map<uint64_t, Pull*> injects_;  // by their offers, which a kHandover names
};

inline bool is_injected(const Envelope& envelope) { return (envelope.flags & wire::kInjected) != 0; }

}  // namespace xfer::tagged
