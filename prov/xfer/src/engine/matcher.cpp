#include "engine/matcher.hpp"

namespace xfer {
namespace {

bool takes(const Peer* source, uint64_t wanted, uint64_t ignore, const Peer* peer, uint64_t tag) {
  return ((wanted ^ tag) & ~ignore) == 0 && (source == nullptr || source == peer);
}

}  // namespace

Receive* Matcher::find_masked(const Peer* peer, uint64_t tag, Receive* oldest) {
  for (Receive& receive : masked_) {
    if (oldest != nullptr && oldest->order < receive.order) break;
    if (takes(receive.source, receive.tag, receive.ignore, peer, tag)) return &receive;
  }
  return oldest;
}

Unexpected* Matcher::search_messages(const Peer* source, uint64_t tag, uint64_t ignore) {
  const auto accept = [&](const Unexpected& message) {
    return takes(source, tag, ignore, message.envelope.peer, message.envelope.tag);
  };
  if (ignore == 0) {
    return source == nullptr ? by_tag_.find(hash(source, tag), accept) : by_source_.find(hash(source, tag), accept);
  }
  for (Unexpected& message : messages_) {
    if (accept(message)) return &message;
  }
  return nullptr;
}

void Matcher::add(Unexpected& message) {
  by_tag_.push(message);
  by_source_.push(message);
  messages_.push_back(message);
}

void Matcher::remove(Unexpected& message) {
  by_tag_.remove(message);
  by_source_.remove(message);
  messages_.remove(message);
}

void Matcher::redirect(const Peer& from, Peer& to) {
  // Every receive is posted again, which keeps each bucket in order of age.
  List<Receive, ByAge> all;
  for (Receive& receive : receives_) {
    remove(receive);
    all.push_back(receive);
  }
  while (!all.empty()) {
    Receive& receive = all.pop_front();
    if (receive.source == &from) receive.source = &to;
    add(receive);
  }
}

}  // namespace xfer
