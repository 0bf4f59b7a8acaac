// Short tagged messages in the usual case, in as few instructions as will do.
//
// Each function either does the whole job or changes nothing and returns false, and then the general code runs. So
// none of them allocates, throws or calls, and their callers need save no registers.
#pragma once

#include "engine/eager.hpp"
#include "link/shm/connection.hpp"

namespace xfer::express {

[[gnu::always_inline]] inline bool can_end_quietly(const Outlet& outlet, bool report) {
  return (!report || outlet.queue->is_quiet()) && outlet.counter == nullptr;
}

// The peer, if a send can leave at once and end quietly.
[[gnu::always_inline]] inline Peer* clear_peer(Core& core, fi_addr_t to, const Intent& intent, const void* payload,
                                               size_t length) {
  static_assert(kShortPayload <= kEnvelopePayload);
  Peer* peer = core.peers.known_at(to);
  const bool clear = peer != nullptr && peer->clear != nullptr && length <= kShortPayload && payload != nullptr &&
                     intent.level <= Level::kTransmit && can_end_quietly(core.sends, intent.report);
  return clear ? peer : nullptr;
}

[[gnu::always_inline]] inline bool send_by_ring(Core& core, Peer& peer, const Intent& intent, const void* payload,
                                                size_t length) {
  auto& connection = static_cast<shm::ShmConnection&>(*peer.clear);
  const size_t size = wire::head_size(intent.flags) + length;
  if (!connection.has_room_at_once(size)) [[unlikely]]
    return false;
  std::byte* frame = connection.next_frame();
  ++peer.session.sent;
  ++core.counts.shm_sends;
  ++peer.counts.eager_sends;
  peer.counts.bytes_sent += length;
  if (intent.report) core.sends.queue->push_quietly(completion_of(intent, send_action(intent)));
  copy_short(write_head(frame, intent), payload, length);
  connection.publish(frame, size, wire::kEager, intent.flags);
  return true;
}

// For an inject on another link. This one calls that link.
template <uint8_t Flags>
[[gnu::always_inline]] inline bool inject_by_call(Peer& peer, uint64_t tag, uint64_t data, const void* payload,
                                                  size_t length) {
  const HeaderWord header = HeaderWord::of(wire::head_size(Flags) + length, wire::kEager, Flags);
  const Connection::Sent sent =
      peer.clear->send_short(header, (Flags & wire::kTagged) != 0 ? tag : data, data, payload, length);
  if (sent == Connection::Sent::kNo) [[unlikely]]
    return false;
  ++peer.session.sent;
  count_eager(peer, length, sent == Connection::Sent::kInline);
  return true;
}

// `source` is FI_ADDR_UNSPEC for anyone.
[[gnu::always_inline]] inline bool post(Core& core, fi_addr_t source, uint64_t tag, uint64_t ignore, void* start,
                                        size_t length, void* context, bool report) {
  Matcher& matcher = core.matcher(true);
  if (start == nullptr || !core.receive_pool.has_spare() || matcher.may_have_message(tag, ignore)) [[unlikely]]
    return false;
  Peer* peer = nullptr;
  if (source != FI_ADDR_UNSPEC) {
    peer = core.peers.known_at(source);
    if (peer == nullptr || peer->gone) [[unlikely]]
      return false;
  }
  Receive& receive = core.receive_pool.make_from_spare();
  receive.source = peer;
  receive.tag = tag;
  receive.ignore = ignore;
  receive.context = context;
  receive.tagged = true;
  receive.report = report;
  receive.buffer.assign(start, length);
  matcher.add(receive);
  if (peer != nullptr) ++peer->directed;
  return true;
}

template <uint8_t Flags, typename Report>
[[gnu::always_inline]] inline bool receive(Core& core, Peer& peer, size_t size, const std::byte* frame, Report report) {
  const size_t length = size - wire::head_size(Flags);
  if (length > kEnvelopePayload) [[unlikely]]
    return false;
  const auto tag = load<uint64_t>(frame + sizeof(FrameHeader));
  Receive* receive = core.matcher(true).find_next(&peer, tag);
  if (receive == nullptr || length > receive->buffer.first_length() || !receive->report) [[unlikely]]
    return false;
  Matcher::take_next(*receive);
  if (receive->source != nullptr) --peer.directed;
  ++peer.session.received;
  count_arrival(peer, length);
  const uint64_t data = (Flags & wire::kHasData) != 0 ? load<uint64_t>(frame + sizeof(FrameHeader) + sizeof tag) : 0;
  std::byte* start = receive->buffer.start();
  report(receive_completion(receive->context, {&peer, tag, data, length, Flags}, start));
  core.receive_pool.destroy(*receive);
  copy_short(start, frame + wire::head_size(Flags), length);
  return true;
}

// The caller has made sure that no counter is bound, and gives the completion to the application.
template <typename Report>
[[gnu::always_inline]] inline bool receive(Core& core, Connection& connection, HeaderWord header,
                                           const std::byte* frame, Report report) {
  constexpr uint8_t kWithData = wire::kTagged | wire::kHasData;
  auto* peer = static_cast<Peer*>(connection.session);
  if (peer == nullptr) [[unlikely]]
    return false;
  if (header.is(wire::kEager, wire::kTagged)) return receive<wire::kTagged>(core, *peer, header.size(), frame, report);
  return header.is(wire::kEager, kWithData) && receive<kWithData>(core, *peer, header.size(), frame, report);
}

// Null if more than the rings that are on its list need a poll.
[[gnu::always_inline]] inline shm::Hub* only_rings(const LinkEvents& engine) {
  shm::Hub* hub = engine.rings;
  return engine.polled_links.empty() && hub != nullptr && !hub->is_marked() ? hub : nullptr;
}

// Receives up to `most` messages from a ring, which then waits for the others. Returns how many.
template <typename Report>
[[gnu::always_inline]] inline size_t receive_from(Core& core, shm::Hub& hub, shm::ShmConnection& connection,
                                                  size_t most, Report report) {
  shm::RingReader& reader = connection.reader();
  size_t count = 0;
  for (HeaderWord header{}; count != most && reader.peek(header) && reader.is_far_from_report(header.size()); ++count) {
    if (!receive(
            core, connection, header, reader.frame(), [&](const Completion& completion) __attribute__((always_inline)) {
              report(count, completion);
            }))
      break;
    reader.skip(header.size());
  }
  hub.polled.move_to_back(connection);
  return count;
}

}  // namespace xfer::express
