// Reads, writes and atomics, on the side that asks for them.
//
// An operation is cut into slices. The link moves a slice by itself where the region is pinned; otherwise the target's
// CPU does, and replies. If a slice is stale or interrupted, the whole operation starts again.
//
// A write's notice follows its slices at once if they are all on the primary, and otherwise once they have ended.
//
// A transfer to a region whose pages may be replaced is watched: it also reads the target's count of changes. If that
// has moved, the target's CPU says whether the transfer stands.
#pragma once

#include "base/id_table.hpp"
#include "base/pool.hpp"
#include "proto/outbox.hpp"
#include "proto/rma/arithmetic.hpp"
#include "proto/rma/directory.hpp"

namespace xfer::rma {

class Initiator;
class RmaOperation;
class RmaPool;

struct AtomicRequest {
  fi_datatype datatype;
  fi_op operation;
  Buffer operands;  // empty for FI_ATOMIC_READ
  Buffer compared;  // empty unless it compares
  Buffer results;
  bool fetches;
};

// A part of an operation that is one transfer, or one request to the target's CPU.
class Slice final : public ListNode<>, Transfer {
 public:
  Slice(Initiator& by, RmaOperation& of, size_t from, size_t length)
      : initiator_(by), operation_(of), offset_(from), end_(from + length) {}

 private:
  friend Initiator;

  void on_end(Outcome outcome) override;

  Initiator& initiator_;
  RmaOperation& operation_;
  size_t offset_;  // in the operation: of the next byte that a reply brings
  size_t end_;
  uint64_t id_ = 0;        // if it awaits a reply
  wire::Confirm confirm_;  // if it is watched
};

// Its `buffer` is the source of a write and the destination of a read or a fetch. An atomic's operands are its `copy`.
class RmaOperation final : public Operation {
 public:
  RmaOperation(RmaPool& pool, const TxAttr& asked, uint64_t flags, std::span<const wire::Target> where);

  void destroy() override;
  [[nodiscard]] std::string describe() const override;

 private:
  friend Initiator;

  enum class Step : uint8_t {
    kIssuing,   // on the backlog, or set aside for a lookup
    kIssued,    // waiting for its slices
    kNoticing,  // on the backlog again, to tell the target
  };

  [[nodiscard]] bool writes() const { return (action & FI_WRITE) != 0; }
  [[nodiscard]] uint8_t data_flag() const { return attr.flags & wire::kHasData; }
  // What is left of the target that the offset lies in.
  [[nodiscard]] wire::Target rest_of_target() const;

  RmaPool& pool_;
  Directory::Query query_;
  Step step_ = Step::kIssuing;
  size_t slices_ = 0;           // that have not ended
  Slice* streaming_ = nullptr;  // a write whose frames have not all gone
  bool direct_ = true;          // the link may move its bytes
  bool lacked_cover_ = false;
  bool has_been_set_aside_ = false;
  bool leads_frames_ = true;  // its slices so far are writes that a frame cannot overtake
  bool notice_due_ = false;
  bool landing_due_ = false;  // it reads into GPU memory, which has yet to be waited for
  bool repeat_ = false;
  bool stale_ = false;
  bool was_stale_ = false;
  uint8_t fault_ = wire::kPerformed;  // or the status with which the target has refused it for good
  bool has_noticed_ = false;          // in the next frame, without waiting for its slices
  uint64_t next_frame_ = 0;           // the number of the first frame behind its slices, if they lead frames
  uint64_t awaited_lookup_;           // while it is set aside
  wire::Atomic atomic_;               // these two only for an atomic
  size_t operand_bytes_;
  Targets targets_;
};

// What the initiators of an endpoint share.
class RmaPool {
 public:
  void bind(const CompletionSink& reads, const CompletionSink& writes) {
    reads_ = reads;
    writes_ = writes;
  }

  [[nodiscard]] uint64_t lookups() const { return lookups_; }

  // As for a Pool.
  bool shrink() {
    ids_.shrink();
    slices_.shrink();
    return operations_.shrink();
  }

 private:
  friend Initiator;
  friend RmaOperation;

  CompletionSink reads_;
  CompletionSink writes_;
  Pool<RmaOperation> operations_;
  Pool<Slice> slices_;
  IdTable<Slice> ids_;
  uint64_t lookups_ = 0;
};

class Initiator {
 public:
  Initiator(RmaPool& pool, Session& session, Outbox& outbox, GpuPaths& gpu)
      : pool_(pool), session_(session), outbox_(outbox), gpu_(gpu), directory_(session, pool.lookups_) {}

  Directory& directory() { return directory_; }
  [[nodiscard]] bool is_looking_up() const { return directory_.is_waiting(); }
  [[nodiscard]] bool has_transfers() const { return moving_bytes_ != 0; }

  // `action` is FI_READ or FI_WRITE. An inject is host memory, and is copied before this returns.
  void submit_rma(const TxAttr& attr, uint64_t action, const Buffer& local, const Targets& targets);
  // The same for one piece and one range.
  void submit_rma(const TxAttr& attr, uint64_t action, const Piece& local, uint64_t address, uint64_t key);
  // The operands are host memory, and are copied before this returns.
  void submit_atomic(const TxAttr& attr, const AtomicRequest& request, const Targets& targets);
  // Posts the operation whose turn it is. False if some of it must wait, and all behind it too.
  bool post(RmaOperation& operation);

  // The directory has had the answer to the lookup with that number.
  void on_answer(uint64_t lookup);
  void on_reply(wire::Reader reader);
  // As for a Session.
  void on_resumed();
  // Before the outbox fails the operations.
  void on_ended();

 private:
  friend Slice;

  // Only the target can make a NIC's write visible to its GPU, so delivery there takes a notice too.
  static bool is_event(const RmaOperation& operation, const View& view) {
    return operation.data_flag() != 0 || (view.info.counted & operation.query_.access) != 0 ||
           (operation.attr.level >= Level::kDelivery && view.is_on_gpu && operation.writes() && !view.covers.empty());
  }
  // The target's CPU is needed for an event in any case, and one frame is quicker than to pin or bounce, and notify.
  [[nodiscard]] bool suits_one_frame(const RmaOperation& operation, const View& view) const {
    return operation.targets_.length <= kMaxFramePayload && stray_slices_ == 0 &&
           !(operation.writes() && operation.buffer.front().mr != nullptr) && !view.is_on_gpu &&
           !is_on_gpu(operation.buffer);
  }
  [[nodiscard]] bool is_worth_spreading(const TxAttr& attr, size_t length) const;
  template <typename Begin>
  Connection::Start start(Slice& slice, Begin begin);
  void on_issued(RmaOperation& operation, bool is_rma);
  void on_failed(RmaOperation& operation, Transfer::Outcome outcome);

  bool on_miss(RmaOperation& operation, const wire::Target& target);
  [[nodiscard]] bool follows_lookup(const RmaOperation& operation) const;
  bool await_lookups(RmaOperation& operation);
  bool issue_rma(RmaOperation& operation);
  std::optional<Connection::Start> start_transfer(RmaOperation& operation, const wire::Target& target,
                                                  const View& view);
  Connection::Start start_from_gpu(Slice& slice, const Places& places, bool spreads);
  Piece fetch(RmaOperation& operation);
  bool request(RmaOperation& operation, wire::Target target, const View& view);
  bool stream_write(RmaOperation& operation);
  uint8_t event_flags(RmaOperation& operation, size_t slice_length) const;
  bool issue_atomic(RmaOperation& operation);
  bool send_notice(RmaOperation& operation);
  bool post_notice(RmaOperation& operation);
  void count_once(RmaOperation& operation, uint64_t fi_xfer_peer_counts::*way);

  Slice& make_slice(RmaOperation& operation, size_t length, bool awaits_reply);
  void drop(Slice& slice);
  void on_slice_ended(Slice& slice, Transfer::Outcome outcome);
  void on_watched_slice_ended(Slice& slice, Transfer::Outcome outcome);
  void settle(RmaOperation& operation);
  void land(RmaOperation& operation);
  void settle_unusual(RmaOperation& operation);
  void settle_oldest();

  RmaPool& pool_;
  Session& session_;
  Outbox& outbox_;
  GpuPaths& gpu_;
  Directory directory_;
  List<Slice> slices_;
  size_t moving_bytes_ = 0;     // in transfers
  size_t stray_slices_ = 0;     // that a frame sent now could overtake: those on lanes, and watched ones
  bool has_requeued_ = false;   // since the session was last pumped for that
  bool holds_notices_ = false;  // one may wait for older operations
};

}  // namespace xfer::rma
