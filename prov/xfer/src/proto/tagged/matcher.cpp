#include "proto/tagged/matcher.hpp"

namespace xfer::tagged {

void Matcher::index_fresh() {
  while (!fresh_.empty()) {
    Receive& receive = fresh_.front();
    if (receive.ignore != 0) {
      masked_.push_back(receive);
    } else {
      exact_.push(receive);
      ++exact_count(receive);
    }
    receive.order = ++posts_;
    indexed_.push_back(fresh_.pop_front());
  }
}

void Matcher::remove_from_index(Receive& receive) {
  if (receive.ignore != 0) return masked_.remove(receive);
  exact_.remove(receive);
  --exact_count(receive);
}

Receive* Matcher::index_and_find(const Source* peer, uint64_t tag) {
  index_fresh();
  Receive* oldest = undirected_ != 0 ? find_exact(nullptr, tag) : nullptr;
  if (directed_ != 0) {
    Receive* other = find_exact(peer, tag);
    if (other != nullptr && (oldest == nullptr || other->order < oldest->order)) oldest = other;
  }
  return find_masked(peer, tag, oldest);
}

Receive* Matcher::find_masked(const Source* peer, uint64_t tag, Receive* oldest) {
  for (Receive& receive : masked_) {
    if (oldest != nullptr && oldest->order < receive.order) break;
    if (takes(receive.source, receive.tag, receive.ignore, peer, tag)) return &receive;
  }
  return oldest;
}

Unexpected* Matcher::search_messages(const Source* source, uint64_t tag, uint64_t ignore) {
  const auto accept = [&](const Unexpected& message) {
    return takes(source, tag, ignore, message.envelope.source, message.envelope.tag);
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

void Matcher::redirect(const Source& from, Source& to) {
  // Every receive is posted again, which keeps each bucket in order of age.
  List<Receive, ByAge> all;
  for (Receive& receive : receives()) {
    remove(receive);
    all.push_back(receive);
  }
  while (!all.empty()) {
    Receive& receive = all.pop_front();
    if (receive.source == &from) receive.source = &to;
    add(receive);
  }
}

}  // namespace xfer::tagged
