#include "proto/outbox.hpp"

namespace xfer {
namespace {

// Tiny injects are charged for the memory that they occupy.
size_t inject_charge(const Operation& operation) {
  return operation.attr.inject ? std::max(operation.buffer.length(), kShortPayload) : 0;
}

}  // namespace

// The caller puts it on the stage's list.
void Outbox::link(Operation& operation, Stage stage) {
  operation.stage_ = stage;
  if (stage == Stage::kBacklog) queued_inject_bytes_ += inject_charge(operation);
  if (stage != Stage::kBacklog && !operation.reported_) ++incomplete_;
}

void Outbox::unlink(Operation& operation) {
  if (!operation.linked()) return;
  operation.unlink();
  if (operation.stage_ == Stage::kBacklog) queued_inject_bytes_ -= inject_charge(operation);
  if (operation.stage_ != Stage::kBacklog && !operation.reported_) --incomplete_;
}

void Outbox::move(Operation& operation, Stage stage) {
  unlink(operation);
  link(operation, stage);
  at(stage).push_back(operation);
}

void Outbox::enqueue(Operation& operation) {
  const bool first = at(Stage::kBacklog).empty();
  operation.serial_ = ++serials_;
  move(operation, Stage::kBacklog);
  if (first) session_.pump();
  session_.begin();
}

void Outbox::requeue(Operation& operation) {
  unlink(operation);
  link(operation, Stage::kBacklog);
  at(Stage::kBacklog).insert_sorted(operation, [](const Operation& one, const Operation& other) {
    return one.serial_ < other.serial_;
  });
  session_.hold_back();
}

// Transfers go around the peer's CPU, so a fence also waits until that has handled every frame before it.
bool Outbox::pass_fence() {
  fencing_ = true;
  if (!at(Stage::kIssued).empty()) return false;
  if (!session_.context().is_closing()) {
    if (incomplete_ != 0) return false;
    if (fence_frame_ == 0 && session_.sent() != fenced_ &&
        session_.try_send(wire::kFence, wire::kAckWanted, 0, [](std::byte*) {}))
      fence_frame_ = session_.sent();
    if (fence_frame_ != 0 || session_.sent() != fenced_) return false;
  }
  fencing_ = false;
  return true;
}

void Outbox::await_level(Operation& operation) {
  operation.last_frame_ = session_.sent();
  if (operation.attr.level == Level::kDelivery) return move(operation, Stage::kAck);
  if (operation.attr.level == Level::kTransmit && !session_.is_lossless()) return move(operation, Stage::kReceipt);
  complete(operation);
}

void Outbox::on_receipts() {
  const auto complete_up_to = [&](List<Operation>& operations, uint64_t frame) {
    while (!operations.empty() && operations.front().last_frame_ <= frame) complete(operations.front());
  };
  complete_up_to(at(Stage::kReceipt), std::max(session_.transmitted(), session_.acknowledged()));
  complete_up_to(at(Stage::kAck), session_.acknowledged());
  if (fence_frame_ != 0 && session_.acknowledged() >= fence_frame_) {
    // The backlog has stood still, so only control frames have followed the kFence, and they need no fence.
    fence_frame_ = 0;
    fenced_ = session_.sent();
  }
  recheck_fence();
}

void Outbox::report(Operation& operation) {
  if (std::exchange(operation.reported_, true)) return;
  const CompletionSink& sink = operation.sink_;
  sink.succeed(operation.attr.report && sink.queue != nullptr, operation.attr.completion(operation.action));
}

void Outbox::complete(Operation& operation) {
  unlink(operation);
  report(operation);
  operation.destroy();
}

void Outbox::fail(Operation& operation, const Error& cause) {
  unlink(operation);
  if (!operation.reported_)
    operation.sink_.fail({.entry = operation.attr.completion(operation.action).entry, .error = cause});
  operation.destroy();
}

bool Outbox::cancel(void* context) {
  List<Operation>& backlog = at(Stage::kBacklog);
  for (Operation& operation : backlog) {
    if (operation.attr.context != context || operation.has_begun || (context == nullptr && !operation.attr.report))
      continue;
    // What came behind a fence still waits for what came before it.
    if (Operation* next = backlog.after(operation)) next->attr.fence = next->attr.fence || operation.attr.fence;
    fail(operation, {FI_ECANCELED, "cancelled"});
    if (backlog.empty()) {
      fencing_ = false;
      fence_frame_ = 0;
    }
    session_.pump();
    return true;
  }
  return false;
}

void Outbox::on_ending() {
  for (Operation& operation : at(Stage::kBacklog)) move(operation, Stage::kDoomed);
}

void Outbox::on_ended(const CloseReason& reason) {
  for (List<Operation>& operations : std::span(stages_).first(static_cast<size_t>(Stage::kBacklog))) {
    for (Operation& operation : operations) {
      unlink(operation);
      // Programs close without a barrier, and cannot place an error that has no context. Only a counter shows it.
      if (reason.orderly && operation.attr.inject && !operation.attr.report &&
          !std::exchange(operation.reported_, true))
        operation.sink_.count_error();
      fail(operation, reason.cause);
    }
  }
  fencing_ = false;
  fence_frame_ = fenced_ = 0;
}

void Outbox::on_merged(Outbox& other) {
  for (Operation& operation : at(Stage::kBacklog)) {
    unlink(operation);
    other.enqueue(operation);
  }
}

void Outbox::on_closing() {
  for (Operation& operation : at(Stage::kBacklog)) {
    if (!operation.attr.inject && !operation.has_begun) fail(operation, {FI_ECANCELED, "the connection was shut down"});
  }
}

Session::Need Outbox::need() const {
  if (!at(Stage::kBacklog).empty()) return Session::Need::kSession;
  if (session_.context().is_closing()) {
    for (const Operation& operation : at(Stage::kIssued)) {
      if (operation.attr.inject) return Session::Need::kDelivery;
    }
  }
  return std::ranges::all_of(stages_, &List<Operation>::empty) ? Session::Need::kNothing : Session::Need::kAnswer;
}

size_t Outbox::describe(PendingText& text, const char* obstacle) {
  const std::array awaited{"the peer or its NIC to perform it",
                           "the peer's NIC to acknowledge it",
                           "the peer to acknowledge delivery",
                           "the peer to post a matching receive and take it",
                           "room to send its payload",
                           "the connection to close",
                           obstacle};
  size_t count = 0;
  for (size_t stage = 0; stage < stages_.size(); ++stage) {
    count += text.list(PendingText::kUnderPeer, stages_[stage], [&](const Operation& each) {
      return format("%s of %s, context %p: waits for %s", operation_name(each.action), each.describe().c_str(),
                    each.attr.context, awaited[stage]);
    });
  }
  return count;
}

}  // namespace xfer
