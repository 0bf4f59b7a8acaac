#include "proto/tagged/inbox.hpp"

namespace xfer::tagged {
namespace {

bool is_posted(const Receive& receive) { return List<Receive, ByAge>::holds(receive); }

std::string message_text(const Envelope& envelope) {
  return format("%s of %zu bytes", is_tagged(envelope) ? "tagged message" : "message", envelope.length) +
         PendingText::tag_text(is_tagged(envelope), envelope.tag);
}

std::string receive_text(const Receive& receive) {
  std::string text =
      format("%s of up to %zu bytes", receive.tagged ? "tagged receive" : "receive", receive.buffer.length());
  text += PendingText::tag_text(receive.tagged, receive.tag);
  if (receive.tagged && receive.ignore != 0) text += format(", ignore %#" PRIx64, receive.ignore);
  return text + format(", context %p: waits for a message from ", receive.context) +
         (receive.source != nullptr ? PendingText::peer_text(receive.source->session.peer()) : "anyone");
}

}  // namespace

std::string describe_arrival(const Envelope& envelope, const Receive& receive) {
  return message_text(envelope) + format(", matched by context %p: waits for its payload", receive.context);
}

void Inbox::withdraw(Receive& receive) {
  matcher(receive.tagged).receives.remove(receive);
  if (receive.source != nullptr) --receive.source->directed_;
}

Receive* Inbox::take(const Envelope& envelope) {
  while (Receive* receive = matcher(is_tagged(envelope)).receives.find(envelope.source, envelope.tag)) {
    if (!receive->is_multi()) {
      withdraw(*receive);
      return receive;
    }
    if (Receive* part = slice(*receive, envelope.length)) return part;
  }
  return nullptr;
}

Receive* Inbox::slice(Receive& whole, size_t length) {
  const size_t room = whole.buffer.length() - whole.used;
  if (length > room && whole.used != 0) {
    // An empty buffer may hold the message, so it is not truncated here.
    withdraw(whole);
    if (whole.landing == 0) {
      report_release(sink_, whole.context);
      receives_.destroy(whole);
    }
    return nullptr;
  }
  Receive& part = make(nullptr, {0, 0, whole.context, false, false});
  part.manner = whole.manner;
  part.whole = &whole;
  part.buffer.assign({whole.buffer.front().start + whole.used, std::min(length, room), whole.buffer.front().mr});
  whole.used += part.buffer.length();
  ++whole.landing;
  if (room - part.buffer.length() < std::max<size_t>(min_multi_receive_, 1)) withdraw(whole);
  return &part;
}

// Destroys a receive that has ended. Returns FI_MULTI_RECV if that gives a multi-receive buffer back.
uint64_t Inbox::retire(Receive& receive) {
  Receive* whole = receive.tagged ? nullptr : receive.whole;
  const bool multi = receive.is_multi();
  receives_.destroy(receive);
  if (whole == nullptr) return multi ? FI_MULTI_RECV : 0;
  if (--whole->landing != 0 || is_posted(*whole)) return 0;
  receives_.destroy(*whole);
  return FI_MULTI_RECV;
}

void Inbox::report_release(const CompletionSink& sink, void* context) {
  if (sink.queue != nullptr) sink.queue->push(Completion{{context, FI_MULTI_RECV, 0, nullptr, 0, 0}, FI_ADDR_NOTAVAIL});
}

[[gnu::noinline]] void Inbox::land(Receive& receive, const Envelope& envelope) {
  envelope.source->gpu.land(&receive, receive.buffer, [this, &receive, envelope](const Error* failure) {
    failure != nullptr
        ? report_failure(receive, envelope.source->sink, failure->after("GPU memory could not be written"))
        : report(receive, envelope);
  });
}

void Inbox::report(Receive& receive, const Envelope& envelope) {
  Completion completion = completion_of(receive.context, envelope, receive.buffer.front().start);
  const ReceiveSink& sink = envelope.source->sink;
  const size_t room = receive.buffer.length();
  const bool is_reported = receive.is_reported() && sink.queue != nullptr;  // there is none once it has begun to close
  const uint64_t released = retire(receive);
  completion.entry.flags |= released;
  if (envelope.length > room || (sink.reports_strangers && completion.source == FI_ADDR_NOTAVAIL)) [[unlikely]]
    return report_fault(completion, *envelope.source, room);
  sink.succeed(is_reported, completion);
  if (!is_reported && released != 0) report_release(sink, completion.entry.op_context);
}

// For a message that is longer than `room`, or else from a stranger.
void Inbox::report_fault(Completion completion, const Source& source, size_t room) {
  const Peer& peer = source.session.peer();
  if (const size_t length = completion.entry.len; length > room) {
    completion.entry.len = room;
    const std::string cause =
        format("a message of %zu bytes from %s met a receive buffer of %zu", length, peer.text().c_str(), room);
    return source.sink.fail({completion.entry, length - room, {FI_ETRUNC, cause}, {}, completion.source});
  }
  // The message has arrived all the same, so it counts.
  if (source.sink.queue != nullptr) source.sink.queue->push({completion.entry, 0, {FI_EADDRNOTAVAIL, ""}, peer.name()});
  source.sink.count_success();
}

void Inbox::fail(Receive& receive, const Source& source, const Error& cause) {
  if (!receive.is_on_gpu()) return report_failure(receive, source.sink, cause);
  source.gpu.then(&receive,
                  [this, &receive, &sink = source.sink, cause](const Error*) { report_failure(receive, sink, cause); });
}

void Inbox::report_failure(Receive& receive, const CompletionSink& sink, const Error& cause) {
  fi_cq_tagged_entry entry{receive.context, receive_flags(receive.tagged), 0, receive.buffer.front().start, 0,
                           receive.tag};
  entry.flags |= retire(receive);
  sink.fail({.entry = entry, .error = cause});
}

// Ends a posted receive early.
void Inbox::abandon(Receive& receive, const Error& cause) {
  withdraw(receive);
  if (!receive.is_multi() || receive.landing == 0) return report_failure(receive, sink_, cause);
  // The last slice to land gives the buffer back.
  sink_.fail({.entry = {receive.context, receive_flags(false), 0, nullptr, 0, 0}, .error = cause});
}

bool Inbox::cancel(void* context) {
  for (const bool tagged : {true, false}) {
    for (Receive& receive : matcher(tagged).receives.all()) {
      if (receive.context != context) continue;
      abandon(receive, {FI_ECANCELED, "cancelled"});
      return true;
    }
  }
  return false;
}

void Inbox::fail_posted(const Source* source, const Error& cause) {
  for (Matcher& each : matchers_) {
    for (Receive& receive : each.receives.all()) {
      if (source != nullptr && source->directed_ == 0) return;
      if (source == nullptr || receive.source == source) abandon(receive, cause);
    }
  }
}

void Inbox::redirect(Source& from, Source& to) {
  for (Matcher& each : matchers_) each.receives.redirect(from, to);
  to.directed_ += std::exchange(from.directed_, 0);
}

[[gnu::flatten]] Unexpected& Inbox::hold(const Envelope& envelope, Unexpected::Form form) {
  Unexpected& message = messages_.make();
  message.envelope = envelope;
  message.form = form;
  if (form != Unexpected::Form::kOffered) message.payload.allocate(envelope.length);
  matcher(is_tagged(envelope)).messages.add(message);
  return message;
}

void Inbox::forget(Unexpected& message) {
  if (!message.claimed) matcher(is_tagged(message.envelope)).messages.remove(message);
  messages_.destroy(message);
}

void Inbox::claim(Unexpected& message, void* context) {
  claims_.emplace(context, &message);
  matcher(true).messages.remove(message);
  message.claimed = true;
}

Unexpected* Inbox::take_claim(void* context) {
  const auto claim = claims_.extract(context);
  return claim ? claim.mapped() : nullptr;
}

std::vector<Unexpected*> Inbox::take_claims(const ReceiveSink& at) {
  std::vector<Unexpected*> taken;
  std::erase_if(claims_, [&](const auto& claim) {
    if (&claim.second->envelope.source->sink != &at) return false;
    taken.push_back(claim.second);
    return true;
  });
  return taken;
}

void Inbox::clear() {
  sink_ = {};
  fail_posted(nullptr, {});
  for_each_message([&](Unexpected& message) {
    forget(message);
    return true;
  });
}

bool Inbox::shrink() {
  for (Matcher& each : matchers_) {
    each.receives.shrink();
    each.messages.shrink();
  }
  const bool has_many_receives = receives_.shrink();
  return messages_.shrink() || has_many_receives;
}

std::pair<size_t, size_t> Inbox::describe(PendingText& text) {
  std::pair<size_t, size_t> counts;
  for (Matcher& each : matchers_) counts.first += text.list("  ", each.receives.all(), receive_text);
  for (Matcher& each : matchers_) {
    counts.second += text.list("  ", each.messages.all(), [](const Unexpected& message) {
      return message_text(message.envelope) + ", from " +
             PendingText::peer_text(message.envelope.source->session.peer()) + ": waits for a receive here";
    });
  }
  return counts;
}

}  // namespace xfer::tagged
