#include "engine/pending.hpp"

#include <cinttypes>

namespace xfer {
namespace {

constexpr size_t kMostOfAKind = 16;
constexpr size_t kMostPeers = 64;

using Lines = std::vector<std::string>;

// Appends a line for each of the first items, and one that counts the rest. Returns how many there are.
template <typename Items, typename Describe>
size_t list(Lines& lines, const char* indent, Items& items, Describe describe) {
  size_t count = 0;
  for (auto& item : items) {
    if (++count <= kMostOfAKind) lines.push_back(indent + describe(item));
  }
  if (count > kMostOfAKind) lines.push_back(format("%sand %zu more like that", indent, count - kMostOfAKind));
  return count;
}

std::string peer_text(const Peer& peer) {
  return peer.name.text() + (peer.address == FI_ADDR_NOTAVAIL ? "" : format(" (fi_addr %" PRIu64 ")", peer.address));
}

std::string tag_text(bool tagged, uint64_t tag) { return tagged ? format(", tag %#" PRIx64, tag) : ""; }

std::string operation_text(Operation& operation, const char* awaited) {
  std::string text = operation_name(operation.action);
  if (operation.is_remote()) {
    auto& remote = static_cast<RemoteOperation&>(operation);
    text += format(" of %zu bytes", remote.length);
    if (remote.target_count != 0) text += format(", key %#" PRIx64, remote.targets().front().key);
  } else {
    text += format(" of %zu bytes", operation.buffer.length()) +
            tag_text((operation.action & FI_TAGGED) != 0, operation.intent.tag);
  }
  return text + format(", context %p: waits for %s", operation.intent.context, awaited);
}

std::string receive_text(const Receive& receive) {
  std::string text =
      format("%s of up to %zu bytes", receive.tagged ? "tagged receive" : "receive", receive.buffer.length());
  text += tag_text(receive.tagged, receive.tag);
  if (receive.tagged && receive.ignore != 0) text += format(", ignore %#" PRIx64, receive.ignore);
  return text + format(", context %p: waits for a message from %s", receive.context,
                       receive.source != nullptr ? peer_text(*receive.source).c_str() : "anyone");
}

std::string message_text(const Envelope& envelope) {
  const bool tagged = (envelope.flags & wire::kTagged) != 0;
  return format("%s of %zu bytes", tagged ? "tagged message" : "message", envelope.length) +
         tag_text(tagged, envelope.tag);
}

std::string arrival_text(const Envelope& envelope, const Receive& receive) {
  return message_text(envelope) + format(", matched by context %p: waits for its payload", receive.context);
}

// Why the first queued operation has not left.
const char* obstacle(const Peer& peer) {
  const Session& session = peer.session;
  if (!peer.is_open()) return "the connection";
  if (session.lookup) return "the peer to look up a key";
  if (session.fencing) return "the operations before its fence";
  if (session.awaits_grant) return "the peer to grant room for unexpected payload";
  return "the peer to take what has been sent";
}

std::string state_text(const Peer& peer) {
  if (peer.is_open()) return "connected";
  if (peer.phase == Peer::Phase::kGreeting) return "has not answered our greeting";
  return format("%s, because %s", peer.session.confirmed ? "reconnecting" : "not reached yet",
                peer.last_failure.what());
}

size_t list_operations(Lines& lines, Peer& peer) {
  constexpr const char* kIndent = "    ";
  size_t count = 0;
  const std::initializer_list<std::pair<List<Operation>*, const char*>> stages = {
      {&peer.issued, "the peer or its card to perform it"},
      {&peer.awaiting_transmit, "the peer's card to acknowledge it"},
      {&peer.awaiting_ack, "the peer to acknowledge delivery"},
      {&peer.offered, "the peer to post a matching receive and take it"},
      {&peer.answering, "room to send its payload"},
      {&peer.condemned, "the connection to close"},
      {&peer.backlog, obstacle(peer)}};
  for (const auto& stage : stages)
    count += list(lines, kIndent, *stage.first, [&](Operation& each) { return operation_text(each, stage.second); });
  for (List<Pull>* pulls : {&peer.pulls, &peer.stalled_pulls})
    count += list(lines, kIndent, *pulls, [](const Pull& pull) { return arrival_text(pull.envelope, *pull.receive); });
  if (const auto& inbound = peer.session.inbound; inbound.receive != nullptr) {
    lines.push_back(kIndent + arrival_text(inbound.envelope, *inbound.receive));
    ++count;
  }
  return count;
}

size_t list_peers(Lines& lines, Core& core) {
  std::vector<Peer*> peers;
  core.peers.for_each([&](Peer& peer) { peers.push_back(&peer); });
  std::sort(peers.begin(), peers.end(), [](const Peer* one, const Peer* other) {
    return std::tie(one->address, one->name) < std::tie(other->address, other->name);
  });
  size_t operations = 0;
  size_t busy = 0;
  for (Peer* peer : peers) {
    Lines own;
    operations += list_operations(own, *peer);
    if (own.empty() || ++busy > kMostPeers) continue;
    lines.push_back("  peer " + peer_text(*peer) + peer->route_text() + ": " + state_text(*peer));
    lines.insert(lines.end(), own.begin(), own.end());
  }
  if (busy > kMostPeers) lines.push_back(format("  and %zu more peers", busy - kMostPeers));
  return operations;
}

// A number that changes whenever a frame or a transfer moves.
uint64_t movement_of(Core& core) {
  uint64_t sum = core.transfers_ended;
  core.peers.for_each([&](const Peer& peer) { sum += peer.session.sent + peer.session.received; });
  return sum;
}

}  // namespace

const char* operation_name(uint64_t flags) {
  if ((flags & FI_ATOMIC) != 0) return "atomic";
  if ((flags & FI_RMA) != 0) return (flags & FI_READ) != 0 ? "RMA read" : "RMA write";
  if ((flags & FI_TAGGED) != 0) return (flags & FI_SEND) != 0 ? "tagged send" : "tagged receive";
  return (flags & FI_SEND) != 0 ? "send" : "receive";
}

Lines describe_pending(Core& core) {
  Lines lines(1);
  const size_t operations = list_peers(lines, core);
  size_t receives = 0;
  size_t messages = 0;
  for (Matcher& matcher : core.matchers) receives += list(lines, "  ", matcher.receives(), receive_text);
  for (Matcher& matcher : core.matchers) {
    messages += list(lines, "  ", matcher.messages(), [](const Unexpected& message) {
      return message_text(message.envelope) + ", from " + peer_text(*message.envelope.peer) +
             ": waits for a receive here";
    });
  }
  if (operations + receives + messages == 0) return {};
  lines.front() = format("pending on %s: %zu under way, %zu posted, %zu unexpected", core.config.name.text().c_str(),
                         operations, receives, messages);
  return lines;
}

void StallWatch::tick(Core& core, Time now) {
  const Duration patience = core.config.settings.stall_dump;
  if (patience == Duration::zero()) return;
  if (const uint64_t movement = movement_of(core); std::exchange(movement_, movement) != movement || !still_since_) {
    still_since_ = now;
    next_look_ = now + patience;
    shown_.clear();
  }
  if (now < next_look_) return;
  next_look_ = now + patience;
  Lines lines = describe_pending(core);
  if (lines.empty() || lines == shown_) return;
  log_always(format("nothing has moved for %.1f s", std::chrono::duration<double>(now - *still_since_).count()));
  for (const std::string& line : lines) log_always(line);
  shown_ = std::move(lines);
}

}  // namespace xfer
