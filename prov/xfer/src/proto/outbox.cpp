#include "proto/outbox.hpp"

#include "proto/order.hpp"

namespace xfer {

void Outbox::move_by_age(Operation& operation, Stage stage) {
  unlink(operation);
  link(operation, stage);
  at(stage).insert_sorted(operation,
                          [](const Operation& one, const Operation& other) { return one.is_older_than(other); });
}

void Outbox::enqueue(Operation& operation) {
  const bool first = at(Stage::kBacklog).empty();
  requeue(operation);
  if (first) session_.pump();
  session_.begin();
}

void Outbox::requeue(Operation& operation) {
  move_by_age(operation, Stage::kBacklog);
  session_.hold_back();
}

void Outbox::set_aside(Operation& operation) { move_by_age(operation, Stage::kLookingUp); }

// Asks the peer, unless that is known. A closing endpoint cannot wait for the answer.
bool Outbox::has_peer_handled_all() {
  if (session_.context().is_closing()) return true;
  if (fence_frame_ == 0 && session_.sent() != fenced_ &&
      session_.try_send(wire::kFence, wire::kAckWanted, 0, [](std::byte*) {}))
    fence_frame_ = session_.sent();
  return fence_frame_ == 0 && session_.sent() == fenced_;
}

// Transfers go around the peer's CPU, so a fence also waits until that has handled every frame before it.
bool Outbox::pass_fence() {
  fencing_ = true;
  if (has_one_sided() || (incomplete_ != 0 && !session_.context().is_closing()) || !has_peer_handled_all())
    return false;
  fencing_ = false;
  return true;
}

// A read or write may be repeated until it ends, so only waiting for that keeps an order across a failure. Unlike a
// fence, this never waits for a match.
bool Outbox::pass_order(Operation& operation) {
  const uint64_t bits = session_.context().config.order;
  const unsigned kinds = order::kinds_of(operation.action);
  if (!operation.has_begun) {
    const unsigned awaited = order::awaited_by(kinds, bits) & unsettled_;
    fencing_ = true;
    if ((awaited & ~order::kSend) != 0) {
      if (has_one_sided()) return false;
      unsettled_ &= order::kSend;
    }
    if ((awaited & order::kSend) != 0) {
      if (!has_peer_handled_all()) return false;
      unsettled_ &= ~order::kSend;
    }
    fencing_ = false;
    // So that its end shows it to be visible.
    if ((kinds & order::kWrite & order::awaited_by(order::kAll, bits)) != 0)
      operation.attr.level = std::max(operation.attr.level, Level::kDelivery);
  }
  unsettled_ |= kinds;
  return true;
}

void Outbox::await_level(Operation& operation, uint64_t last_frame) {
  const Level level = operation.attr.level;
  const bool needs_receipt =
      level == Level::kTransmit && !session_.is_lossless() && last_frame > session_.transmitted();
  if ((level != Level::kDelivery && !needs_receipt) || last_frame <= session_.acknowledged())
    return complete(operation);
  const Stage stage = needs_receipt ? Stage::kReceipt : Stage::kAck;
  operation.last_frame_ = last_frame;
  unlink(operation);
  link(operation, stage);
  at(stage).insert_sorted(
      operation, [](const Operation& one, const Operation& other) { return one.last_frame_ < other.last_frame_; });
}

[[gnu::flatten]] void Outbox::on_receipts() {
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

void Outbox::fail(Operation& operation, const Error& cause) {
  unlink(operation);
  if (!operation.reported_)
    operation.sink_.fail({.entry = operation.attr.completion(operation.action).entry, .error = cause});
  operation.destroy();
}

bool Outbox::cancel(void* context) {
  return cancel_at(Stage::kLookingUp, context) || cancel_at(Stage::kBacklog, context);
}

bool Outbox::cancel_at(Stage stage, void* context) {
  List<Operation>& backlog = at(Stage::kBacklog);
  for (Operation& operation : at(stage)) {
    if (operation.attr.context != context || operation.has_begun || (context == nullptr && !operation.attr.report))
      continue;
    if (operation.gpu && operation.gpu->is_fetching()) continue;
    // What came behind a fence still waits for what came before it.
    if (Operation* next = at(stage).after(operation)) next->attr.fence = next->attr.fence || operation.attr.fence;
    // A kFence that was sent for it does not cover what may leave now.
    const bool was_first = backlog.empty() || &backlog.front() == &operation;
    fail(operation, {FI_ECANCELED, "cancelled"});
    if (was_first) {
      fencing_ = false;
      fence_frame_ = 0;
    }
    session_.pump();
    return true;
  }
  return false;
}

void Outbox::on_ending() {
  for (Operation& operation : at(Stage::kLookingUp)) move(operation, Stage::kDoomed);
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
    other.submit(operation, [] { return false; });
  }
}

void Outbox::on_closing() {
  for (const Stage stage : {Stage::kLookingUp, Stage::kBacklog}) {
    for (Operation& operation : at(stage)) {
      if (!operation.attr.inject && !operation.has_begun)
        fail(operation, {FI_ECANCELED, "the connection was shut down"});
    }
  }
}

Session::Need Outbox::need() const {
  if (!at(Stage::kBacklog).empty() || !at(Stage::kLookingUp).empty()) return Session::Need::kSession;
  if (session_.context().is_closing()) {
    for (const Operation& operation : at(Stage::kIssued)) {
      if (operation.attr.inject || operation.is_lent) return Session::Need::kDelivery;
    }
  }
  return std::ranges::all_of(stages_, &List<Operation>::empty) ? Session::Need::kNothing : Session::Need::kAnswer;
}

bool Outbox::is_busy() const {
  return std::ranges::any_of(stages_,
                             [&](const auto& stage) { return !stage.empty() && &stage != &at(Stage::kOffered); });
}

bool Outbox::holds_buffers() const {
  const auto holds = [](const Operation& each) {
    return (!each.attr.inject || (each.action & FI_READ) != 0) && each.buffer.length() != 0;
  };
  return std::ranges::any_of(
      std::array{Stage::kIssued, Stage::kOffered, Stage::kAnswering, Stage::kLookingUp, Stage::kBacklog},
      [&](Stage stage) { return at(stage).find(holds) != nullptr; });
}

void Outbox::disown() {
  for (List<Operation>& operations : stages_) {
    for (Operation& operation : operations) operation.reported_ = true;
  }
  incomplete_ = 0;
  recheck_fence();
}

size_t Outbox::describe(PendingText& text, const char* obstacle) {
  const std::array awaited{"the peer or its NIC to perform it", "the peer's NIC to acknowledge it",
                           "the peer to acknowledge delivery",  "the peer to post a matching receive and take it",
                           "room to send its payload",          "the peer to look up a key",
                           "the connection to close",           obstacle};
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
