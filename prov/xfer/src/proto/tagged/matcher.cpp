#include "proto/tagged/matcher.hpp"

namespace xfer::tagged {

// The entry of its mask, or else the first that is not in use.
PostedReceives::UsedMask& PostedReceives::entry_for(const Receive& receive) {
  UsedMask* used = masks_.data();
  while (used->receives != 0 && used->mask != Mask::of(receive.source, receive.ignore)) ++used;
  return *used;
}

void PostedReceives::index_fresh() {
  while (!fresh_.empty()) {
    Receive& receive = fresh_.front();
    UsedMask& used = entry_for(receive);
    receive.hashed = &used != &masks_.back();
    if (receive.hashed) {
      hashed_.push(receive);
      used = {Mask::of(receive.source, receive.ignore), used.receives + 1};
    } else {
      unhashed_.push_back(receive);
    }
    receive.order = ++posts_;
    indexed_.push_back(fresh_.pop_front());
  }
}

void PostedReceives::remove_from_index(Receive& receive) {
  if (!receive.hashed) return unhashed_.remove(receive);
  hashed_.remove(receive);
  UsedMask& used = entry_for(receive);
  if (--used.receives == 0) std::copy(&used + 1, masks_.data() + masks_.size(), &used);
}

Receive* PostedReceives::find_indexed(const Source* peer, uint64_t tag) const {
  Receive* oldest = nullptr;
  for (const UsedMask* used = masks_.data(); used->receives != 0; ++used) {
    Receive* found = find_hashed(used->mask, peer, tag);
    if (found != nullptr && (oldest == nullptr || found->order < oldest->order)) oldest = found;
  }
  for (Receive& receive : unhashed_) {
    if (oldest != nullptr && oldest->order < receive.order) break;
    if (accepts(receive, peer, tag)) return &receive;
  }
  return oldest;
}

void PostedReceives::redirect(const Source& from, Source& to) {
  // Every receive is posted again, which keeps each bucket in order of age.
  List<Receive, ByAge> receives;
  for (Receive& receive : all()) {
    remove(receive);
    receives.push_back(receive);
  }
  while (!receives.empty()) {
    Receive& receive = receives.pop_front();
    if (receive.source == &from) receive.source = &to;
    add(receive);
  }
}

void UnexpectedMessages::add(Unexpected& message) {
  for (Table& table : tables_) table.push(message);
  messages_.push_back(message);
  ++count_;
}

void UnexpectedMessages::remove(Unexpected& message) {
  for (Table& table : tables_) table.remove(message);
  messages_.remove(message);
  --count_;
}

Unexpected* UnexpectedMessages::search(const Source* source, uint64_t tag, uint64_t ignore) {
  const Mask mask = Mask::of(source, ignore);
  if (const Table* table = table_for(mask)) return find_in(*table, source, tag, ignore);
  const size_t walked_before = walked_;
  Unexpected* found = messages_.find([&](const Unexpected& each) {
    const bool taken = takes(source, tag, ignore, each.envelope.source, each.envelope.tag);
    walked_ += taken ? 0 : 1;
    return taken;
  });
  // Another mask loses its table only once the walks have cost several times as much as to make one.
  constexpr size_t kWalksPerTable = 32;
  const bool has_room = tables_.size() < KeyNodes().size();
  if (walked_ != walked_before && (has_room || walked_ > kWalksPerTable * (count_ + kWalksPerTable))) hash_under(mask);
  return found;
}

// The new table takes the place of the oldest.
void UnexpectedMessages::hash_under(const Mask& mask) {
  const size_t place = tables_made_ % KeyNodes().size();
  Table table({mask, place});
  table.reserve(count_);
  if (place == tables_.size()) tables_.emplace_back();
  // Nothing can fail from here on.
  for (Unexpected& message : messages_) table.push(message);
  tables_[place] = std::move(table);
  ++tables_made_;
  walked_ = 0;
}

}  // namespace xfer::tagged
