// The operations to one peer, from their posting to their completion. Sends, RMA and atomics share it, since they
// share one order and its fences.
#pragma once

#include "proto/operation.hpp"
#include "proto/pending.hpp"
#include "session/session.hpp"

namespace xfer {

class Outbox {
 public:
  explicit Outbox(Session& session) : session_(session) {}

  // Accepts an operation, whatever the state of the connection. If that is clear, `post` gets it as in post_backlog.
  template <typename Post>
  [[gnu::always_inline]] void submit(Operation& operation, Post post) {
    operation.serial_ = ++serials_;
    if (session_.clear_connection() == nullptr || operation.attr.fence || !post()) [[unlikely]]
      return enqueue(operation);
    if (!at(Stage::kBacklog).empty()) [[unlikely]]
      session_.pump();
  }
  // Puts an operation on the backlog, in its place by age. The caller pumps.
  void requeue(Operation& operation);
  // Lets later operations pass it, until it is requeued.
  void set_aside(Operation& operation);
  // Whether an inject has to be tried again, because too many wait already.
  [[nodiscard]] bool is_full() const { return queued_inject_bytes_ >= kMaxQueuedInjectBytes; }

  // Gives `post` each operation of the backlog whose turn it is. That moves it on or ends it, or else returns false.
  template <typename Post>
  void post_backlog(Post post) {
    for (List<Operation>& backlog = at(Stage::kBacklog); !backlog.empty();) {
      Operation& operation = backlog.front();
      if (operation.attr.fence && !pass_fence()) return;
      operation.attr.fence = false;
      if (is_ordered() && !pass_order(operation)) return;
      if (!post(operation)) return;
    }
  }

  // Whether the endpoint has asked for an order that takes waiting. Every operation then goes by the backlog.
  [[nodiscard]] bool is_ordered() const { return session_.context().config.order != 0; }

  // A protocol may walk it, and changes it only through the calls here.
  List<Operation>& at(Stage stage) { return stages_[static_cast<size_t>(stage)]; }
  [[nodiscard]] const List<Operation>& at(Stage stage) const { return stages_[static_cast<size_t>(stage)]; }
  [[gnu::always_inline]] void move(Operation& operation, Stage stage) {
    unlink(operation);
    link(operation, stage);
    at(stage).push_back(operation);
  }
  // Completes an operation when its level allows, by the number of its last frame.
  void await_level(Operation& operation, uint64_t last_frame);

  // Reports success early, for an operation of the backlog that stays alive. It is not reported again.
  static void report(Operation& operation) {
    if (std::exchange(operation.reported_, true)) return;
    const CompletionSink& sink = operation.sink_;
    sink.succeed(operation.attr.report && sink.queue != nullptr, operation.attr.completion(operation.action));
  }
  void complete(Operation& operation) {
    unlink(operation);
    report(operation);
    operation.destroy();
  }
  void fail(Operation& operation, const Error& cause);
  // Cancels an operation of which nothing has left. Returns whether there was one with that context.
  bool cancel(void* context);

  // After operations have ended, which a fence may be waiting for.
  void recheck_fence() {
    if (fencing_) session_.pump();
  }
  // The next fence must ask the peer, even if no frame is sent before it.
  void forget_fence() { fenced_ = UINT64_MAX; }
  [[nodiscard]] bool is_fencing() const { return fencing_; }

  // As for a Session.
  void on_receipts();
  void on_ending();
  void on_ended(const CloseReason& reason);
  void on_merged(Outbox& other);
  void on_closing();
  [[nodiscard]] Session::Need need() const;
  // Whether an operation waits for more than the peer's application.
  [[nodiscard]] bool is_busy() const;

  // Whether an operation may still touch a buffer of the application's.
  [[nodiscard]] bool holds_buffers() const;
  // The operations go on, but their ends are not reported.
  void disown();

  // `obstacle` is why the backlog stands still. Returns how many operations there are.
  size_t describe(PendingText& text, const char* obstacle);

 private:
  static bool is_unposted(Stage stage) { return stage == Stage::kBacklog || stage == Stage::kLookingUp; }
  // Tiny injects are charged for the memory that they occupy.
  static size_t inject_charge(const Operation& operation) {
    return operation.attr.inject ? std::max(operation.buffer.length(), kShortPayload) : 0;
  }

  // The caller puts it on the stage's list.
  [[gnu::always_inline]] void link(Operation& operation, Stage stage) {
    operation.stage_ = stage;
    if (is_unposted(stage)) queued_inject_bytes_ += inject_charge(operation);
    if (stage != Stage::kBacklog && !operation.reported_) ++incomplete_;
  }
  [[gnu::always_inline]] void unlink(Operation& operation) {
    if (!operation.linked()) return;
    operation.unlink();
    if (is_unposted(operation.stage_)) queued_inject_bytes_ -= inject_charge(operation);
    if (operation.stage_ != Stage::kBacklog && !operation.reported_) --incomplete_;
  }

  void enqueue(Operation& operation);
  void move_by_age(Operation& operation, Stage stage);
  bool cancel_at(Stage stage, void* context);
  bool pass_fence();
  bool pass_order(Operation& operation);
  [[nodiscard]] bool has_one_sided() const { return !at(Stage::kIssued).empty() || !at(Stage::kLookingUp).empty(); }
  bool has_peer_handled_all();

  Session& session_;
  std::array<List<Operation>, static_cast<size_t>(Stage::kBacklog) + 1> stages_;
  uint64_t serials_ = 0;
  size_t queued_inject_bytes_ = 0;
  size_t incomplete_ = 0;     // past the backlog. An inject is complete even while its offer stands
  bool fencing_ = false;      // the front of the backlog waits for what went before it
  uint8_t unsettled_ = 0;     // the kinds of operation that an ordered one may have to wait for
  uint64_t fence_frame_ = 0;  // the number of the kFence that is unanswered
  uint64_t fenced_ = 0;       // the frames sent when the last fence was passed
};

}  // namespace xfer
