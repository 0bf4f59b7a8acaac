#include "engine/receive.hpp"

#include "engine/session.hpp"
#include "engine/unexpected.hpp"

namespace xfer {
namespace {

bool is_posted(const Receive& receive) { return List<Receive, ByAge>::holds(receive); }

// Destroys a receive that has ended. Returns FI_MULTI_RECV if that gives a multi-receive buffer back.
uint64_t retire(Core& core, Receive& receive) {
  Receive* whole = receive.whole;
  const bool multi = receive.multi;
  core.receive_pool.destroy(receive);
  if (whole == nullptr) return multi ? FI_MULTI_RECV : 0;
  if (--whole->landing != 0 || is_posted(*whole)) return 0;
  core.receive_pool.destroy(*whole);
  return FI_MULTI_RECV;
}

void report_release(Core& core, void* context) {
  if (core.receives.queue != nullptr)
    core.receives.queue->push(Completion{{context, FI_MULTI_RECV, 0, nullptr, 0, 0}, FI_ADDR_NOTAVAIL});
}

// Ends a posted receive early.
void abandon(Core& core, Receive& receive, const Error& cause) {
  withdraw(core.matcher(receive.tagged), receive);
  if (receive.multi && receive.landing != 0) {
    // The last slice to land gives the buffer back.
    core.receives.fail({.entry = {receive.context, receive_flags(false), 0, nullptr, 0, 0}, .error = cause});
  } else {
    fail(core, receive, cause);
  }
}

}  // namespace

Receive* slice(Core& core, Receive& whole, size_t length) {
  Matcher& matcher = core.matcher(whole.tagged);
  const size_t room = whole.buffer.length() - whole.used;
  if (length > room && whole.used != 0) {
    // An empty buffer may hold the message, so it is not truncated here.
    withdraw(matcher, whole);
    if (whole.landing == 0) {
      report_release(core, whole.context);
      core.receive_pool.destroy(whole);
    }
    return nullptr;
  }
  Receive& part = core.receive_pool.make();
  part.context = whole.context;
  part.tag = whole.tag;
  part.tagged = whole.tagged;
  part.report = whole.report;
  part.whole = &whole;
  part.buffer.assign(whole.buffer.start() + whole.used, std::min(length, room));
  whole.used += part.buffer.length();
  ++whole.landing;
  if (room - part.buffer.length() < std::max<size_t>(core.min_multi_receive, 1)) withdraw(matcher, whole);
  return &part;
}

void post_against_unexpected(Core& core, Receive& receive) {
  Matcher& matcher = core.matcher(receive.tagged);
  Peer* const source = receive.source;
  Unexpected* message = matcher.find_message(source, receive.tag, receive.ignore);
  if (message != nullptr && !receive.multi) {
    deliver(core, *message, receive);
    return;
  }
  receive.used = receive.landing = 0;
  matcher.add(receive);
  if (source != nullptr) ++source->directed;
  while (message != nullptr) {
    Receive* part = slice(core, receive, message->envelope.length);
    const bool room_left = part != nullptr && is_posted(receive);
    if (part != nullptr) deliver(core, *message, *part);
    if (!room_left) return;
    message = matcher.find_message(source, receive.tag, receive.ignore);
  }
  // Nothing else would end a receive from a peer that has died.
  if (source != nullptr && source->gone && !source->left_in_order && !source->has_session())
    begin_session(core, *source);
}

void match_again(Core& core, const Peer& peer) {
  for (Matcher& matcher : core.matchers) {
    for (Unexpected& message : matcher.messages()) {
      if (message.envelope.peer != &peer) continue;
      if (Receive* receive = take_receive(core, message.envelope)) deliver(core, message, *receive);
    }
  }
}

void complete_unusual(Core& core, Receive& receive, const Envelope& envelope) {
  Completion completion = receive_completion(receive.context, envelope, receive.buffer.start());
  const size_t room = receive.buffer.length();
  const bool report = receive.report;
  const uint64_t released = retire(core, receive);
  completion.entry.flags |= released;
  if (envelope.length <= room && is_from_stranger(core, envelope)) {
    // The message has arrived all the same, so it counts.
    core.receives.queue->push({completion.entry, 0, {FI_EADDRNOTAVAIL, ""}, envelope.peer->name});
    core.receives.count_success();
    return;
  }
  if (envelope.length <= room) {
    core.receives.succeed(report, completion);
    if (!report && released != 0) report_release(core, completion.entry.op_context);
    return;
  }
  completion.entry.len = room;
  const std::string cause = format("a message of %zu bytes from %s met a receive buffer of %zu", envelope.length,
                                   envelope.peer->text().c_str(), room);
  core.receives.fail({completion.entry, envelope.length - room, {FI_ETRUNC, cause}, {}, completion.source});
}

void fail(Core& core, Receive& receive, const Error& cause) {
  fi_cq_tagged_entry entry{receive.context, receive_flags(receive.tagged), 0, receive.buffer.start(), 0, receive.tag};
  entry.flags |= retire(core, receive);
  core.receives.fail({.entry = entry, .error = cause});
}

bool cancel_receive(Core& core, void* context) {
  for (const bool tagged : {true, false}) {
    for (Receive& receive : core.matcher(tagged).receives()) {
      if (receive.context != context) continue;
      abandon(core, receive, {FI_ECANCELED, "cancelled"});
      return true;
    }
  }
  return false;
}

void fail_receives(Core& core, const Error& cause) {
  for (Matcher& matcher : core.matchers) {
    for (Receive& receive : matcher.receives()) abandon(core, receive, cause);
  }
}

void fail_directed_receives(Core& core, Peer& peer, const Error& cause) {
  for (Matcher& matcher : core.matchers) {
    for (Receive& receive : matcher.receives()) {
      if (peer.directed == 0) return;
      if (receive.source == &peer) abandon(core, receive, cause);
    }
  }
}

}  // namespace xfer
