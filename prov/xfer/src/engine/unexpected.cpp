#include "engine/unexpected.hpp"

#include "engine/budget.hpp"
#include "engine/envelope_limit.hpp"
#include "engine/receive.hpp"
#include "engine/rendezvous.hpp"
#include "engine/transmit.hpp"

namespace xfer {
namespace {

using Form = Unexpected::Form;

Matcher& matcher_of(Core& core, const Unexpected& message) {
  return core.matcher((message.envelope.flags & wire::kTagged) != 0);
}

bool is_unresolved(Form form) { return form == Form::kArriving || form == Form::kOffered; }

size_t cost(const Unexpected& message) {
  return message.form == Form::kWhole || message.form == Form::kArriving ? budget_cost(message.envelope.length) : 0;
}

void forget(Core& core, Unexpected& message) {
  core.counts.unexpected_bytes -= cost(message);
  if (is_unresolved(message.form)) resolve(message, Form::kLost);
  if (!message.claimed) matcher_of(core, message).remove(message);
  Peer& peer = *message.envelope.peer;
  --peer.messages;
  core.unexpected_pool.destroy(message);
  if (!core.paused.empty()) [[unlikely]]
    resume_senders(core, peer);
}

}  // namespace

Unexpected& hold(Core& core, const Envelope& envelope, Form form) {
  Unexpected& message = core.unexpected_pool.make();
  message.envelope = envelope;
  message.form = form;
  if (form != Form::kOffered) message.payload.allocate(envelope.length);
  matcher_of(core, message).add(message);
  ++envelope.peer->messages;
  if (is_unresolved(form)) ++envelope.peer->session.unresolved;
  ++core.counts.unexpected_messages;
  core.counts.unexpected_bytes += cost(message);
  if (core.unexpected_pool.size() >= core.config.settings.unexpected_messages) [[unlikely]]
    pause_sender(core, *envelope.peer);
  return message;
}

void resolve(Unexpected& message, Form form) {
  Session& session = message.envelope.peer->session;
  if (message.form == Form::kArriving) session.inbound.unexpected = nullptr;
  if (message.form == Form::kOffered && (message.envelope.flags & wire::kInjected) != 0) {
    session.offered_injects.erase(message.offer().offer);
  }
  --session.unresolved;
  message.form = form;
}

void deliver(Core& core, Unexpected& message, Receive& receive) {
  const Envelope& envelope = message.envelope;
  auto& inbound = envelope.peer->session.inbound;
  switch (message.form) {
    case Form::kWhole:
      receive.buffer.write(0, {message.payload.data(), envelope.length});
      complete(core, receive, envelope);
      break;
    case Form::kArriving:
      receive.buffer.write(0, {message.payload.data(), inbound.offset});
      inbound.receive = &receive;
      break;
    case Form::kOffered:
      begin_pull(core, receive, envelope, wire::Reader({message.payload.data(), kEnvelopePayload}));
      break;
    case Form::kLost:
      fail(core, receive, {FI_ECONNRESET, envelope.peer->text() + ": it went away before it sent the payload"});
      break;
  }
  forget(core, message);
}

void drop(Core& core, Unexpected& message) {
  if (message.form == Form::kOffered) send_frame(*message.envelope.peer, wire::kDone, bytes_of(message.offer().offer));
  forget(core, message);
}

void take_handover(Core& core, Unexpected& message, Bytes payload) {
  wire::require(payload.size() == message.envelope.length, "it handed over another length than it offered");
  resolve(message, Form::kWhole);
  copy_payload(message.payload.allocate(payload.size()), payload.data(), payload.size());
  core.counts.unexpected_bytes += cost(message);
}

void drop_unresolved(Core& core, Peer& peer) {
  const auto lost = [&](const Unexpected& message) {
    return message.envelope.peer == &peer && is_unresolved(message.form);
  };
  for (Matcher& matcher : core.matchers) {
    for (Unexpected& message : matcher.messages()) {
      if (peer.session.unresolved == 0) return;
      if (lost(message)) forget(core, message);
    }
  }
  // The application has seen these, so it is told when it comes for them.
  for (auto& [context, message] : core.claims) {
    if (!lost(*message)) continue;
    core.counts.unexpected_bytes -= cost(*message);
    resolve(*message, Form::kLost);
  }
}

void peek(Core& core, const Peek& request) {
  Matcher& matcher = core.matcher(true);
  Unexpected* message = matcher.find_message(request.source, request.tag, request.ignore);
  if (message == nullptr) {
    core.receives.fail({.entry = {request.context, receive_flags(true), 0, nullptr, 0, request.tag},
                        .error = {FI_ENOMSG, "no match"}});
  } else if (request.discard) {
    discard(core, *message, request.context, request.report);
  } else {
    if (request.claim) {
      core.claims.emplace(request.context, message);
      matcher.remove(*message);
      message->claimed = true;
    }
    core.receives.succeed(request.report, receive_completion(request.context, message->envelope, nullptr));
  }
}

Unexpected* take_claim(Core& core, void* context) {
  const auto claim = core.claims.extract(context);
  return claim ? claim.mapped() : nullptr;
}

void discard(Core& core, Unexpected& message, void* context, bool report) {
  core.receives.succeed(report, receive_completion(context, message.envelope, nullptr));
  drop(core, message);
}

}  // namespace xfer
