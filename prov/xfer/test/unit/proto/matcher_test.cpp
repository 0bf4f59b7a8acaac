#include <algorithm>
#include <list>
#include <random>

#include "proto/tagged/matcher.hpp"

#include "cmocka.hpp"

namespace xfer::tagged {
namespace {

// The matcher only compares the addresses of sources, so any object can stand for one.
struct alignas(void*) StandIn {
  Source& source() { return *reinterpret_cast<Source*>(this); }
};

bool matches(const Source* source, uint64_t wanted, uint64_t ignore, const Source* peer, uint64_t tag) {
  return (source == nullptr || source == peer) && (wanted | ignore) == (tag | ignore);
}

// The model is a list in order of age, searched from its start.
class Trial {
 public:
  Trial(uint64_t tags, uint64_t masks) : random_(tags * 100 + masks), tags_(tags), masks_(masks) {}

  void add_receive() {
    Receive& receive = receives_.emplace_back();
    receive.source = any_source();
    receive.tag = any_tag();
    receive.ignore = any_ignore();
    matcher_.receives.add(receive);
  }

  void add_message() {
    Unexpected& message = messages_.emplace_back();
    message.envelope = {any_peer(), any_tag(), 0, 0, 0};
    matcher_.messages.add(message);
  }

  void take_receive() {
    const Source* peer = any_peer();
    const uint64_t tag = any_tag();
    const auto oldest = std::find_if(receives_.begin(), receives_.end(), [&](const Receive& receive) {
      return matches(receive.source, receive.tag, receive.ignore, peer, tag);
    });
    check_and_remove(receives_, matcher_.receives, oldest, matcher_.receives.find(peer, tag));
  }

  void take_message() {
    const Source* source = any_source();
    const uint64_t tag = any_tag();
    const uint64_t ignore = any_ignore();
    const auto oldest = std::find_if(messages_.begin(), messages_.end(), [&](const Unexpected& message) {
      return matches(source, tag, ignore, message.envelope.source, message.envelope.tag);
    });
    assert_true(oldest == messages_.end() || matcher_.messages.may_have(source, tag, ignore));
    check_and_remove(messages_, matcher_.messages, oldest, matcher_.messages.find(source, tag, ignore));
  }

  void cancel_receive() {
    if (receives_.empty()) return;
    const auto chosen = std::next(receives_.begin(), static_cast<ptrdiff_t>(random_() % receives_.size()));
    matcher_.receives.remove(*chosen);
    receives_.erase(chosen);
  }

  // Matcher::redirect changes the receives that the model reads too, so the outcome is worked out first.
  void redirect() {
    std::vector<const Source*> expected;
    expected.reserve(receives_.size());
    for (const Receive& receive : receives_) expected.push_back(receive.source == &one_ ? &two_ : receive.source);
    matcher_.receives.redirect(one_, two_);
    auto source = expected.begin();
    for (const Receive& receive : receives_) assert_ptr_equal(receive.source, *source++);
  }

  size_t matched = 0;

 private:
  template <typename T>
  void check_and_remove(std::list<T>& items, auto& queue, typename std::list<T>::iterator expected, T* found) {
    assert_ptr_equal(found, expected == items.end() ? nullptr : &*expected);
    if (expected == items.end()) return;
    queue.remove(*expected);
    items.erase(expected);
    ++matched;
  }

  Source* any_peer() { return random_() % 2 == 0 ? &one_ : &two_; }
  Source* any_source() { return random_() % 3 == 0 ? nullptr : any_peer(); }
  uint64_t any_tag() { return random_() % tags_ << (random_() % 2 * 48); }
  uint64_t any_ignore() { return random_() % 64 != 0 ? random_() % masks_ : UINT64_MAX; }

  std::mt19937_64 random_;
  uint64_t tags_;
  uint64_t masks_;
  std::array<StandIn, 2> stand_ins_;
  Source& one_ = stand_ins_[0].source();
  Source& two_ = stand_ins_[1].source();
  std::list<Receive> receives_;
  std::list<Unexpected> messages_;
  Matcher matcher_;
};

// The queues grow until the tables have been enlarged twice, and then shrink.
void matching_agrees_with_a_plain_list(void**) {
  // The last ones have more masks than are hashed.
  for (const auto& [tags, masks] : {std::pair(1, 1), {4, 2}, {50, 1}, {2000, 1}, {2000, 3}, {50, 12}, {2000, 12}}) {
    Trial trial(tags, masks);
    for (int round = 0; round < 4000; ++round) {
      for (int count = round < 1000 ? 2 : round % 2; count > 0; --count) {
        trial.add_receive();
        trial.add_message();
      }
      trial.take_receive();
      trial.take_message();
      if (round % 16 == 0) trial.cancel_receive();
      if (round % 700 == 0) trial.redirect();
    }
    assert_true(trial.matched > 1000);
  }
}

// A search starts with a hash and ends with a walk along one bucket, so the work that could grow is the number of items
// in that bucket. Buckets are rings of nodes, which can be counted from outside.
size_t bucket_of(const ListNode<ByKey>& first) {
  size_t count = 1;
  for (const ListNode<ByKey>* node = first.next; node != &first; node = node->next) ++count;
  return count;
}

void check_ten_thousand(Source& peer, Source* source, unsigned shift, uint64_t ignore) {
  constexpr size_t kItems = 10000;
  constexpr size_t kFew = 4;
  std::vector<Receive> receives(kItems);
  std::vector<Unexpected> messages(kItems);
  Matcher matcher;
  for (uint64_t index = 0; index < kItems; ++index) {
    receives[index].source = source;
    receives[index].tag = index << shift;
    receives[index].ignore = ignore;
    matcher.receives.add(receives[index]);
    messages[index].envelope = {&peer, index << shift | (index % 2 * ignore), 0, 0, 0};
    matcher.messages.add(messages[index]);
  }
  // A search that passes them all by has them hashed.
  assert_null(matcher.receives.find(&peer, UINT64_MAX));
  assert_null(matcher.messages.find(source, UINT64_MAX, ignore));
  size_t sharing = 0;
  for (size_t index = 0; index < kItems; ++index)
    sharing += std::max(bucket_of(receives[index]), bucket_of(messages[index].front()));
  if (sharing > kFew * kItems) fail_msg("tags shifted by %u share a bucket with %zu others", shift, sharing / kItems);

  // With the lists by age cut short, a search that walked them would find nothing.
  for (size_t index = 1; index < kItems; ++index) List<Receive, ByAge>::remove(receives[index]);
  for (size_t index = 1; index < kItems; ++index) List<Unexpected, ByAge>::remove(messages[index]);
  for (uint64_t index = 0; index < kItems; ++index) {
    assert_ptr_equal(matcher.receives.find(&peer, messages[index].envelope.tag), &receives[index]);
    assert_ptr_equal(matcher.messages.find(source, index << shift, ignore), &messages[index]);
  }
}

void matching_walks_few_items_among_ten_thousand(void**) {
  StandIn stand_in;
  Source& peer = stand_in.source();
  // MPI libraries count in the low bits, put ranks and communicators higher up, and ignore a bit or two of their own.
  for (const unsigned shift : {0, 4, 16, 20, 32, 48}) {
    for (Source* source : {static_cast<Source*>(nullptr), &peer}) {
      for (const uint64_t ignore : {uint64_t{0}, uint64_t{1} << 62}) check_ten_thousand(peer, source, shift, ignore);
    }
  }
}

// Shrinking joins buckets, and so mixes the ages of receives with different masks.
void the_oldest_receive_matches_after_the_table_has_shrunk(void**) {
  constexpr uint64_t kCrowd = 200000;
  constexpr uint64_t kMasks = 8;
  constexpr uint64_t kTags = 500;
  StandIn stand_in;
  std::vector<Receive> receives(kCrowd + kTags * kMasks);
  std::mt19937_64 random(1);
  for (int round = 0; round < 8; ++round) {
    PostedReceives posted;
    std::array<uint64_t, kMasks> masks{};
    for (uint64_t& mask : masks) mask = random() & 0xffffff;
    uint64_t tag = 0;
    for (uint64_t index = 0; index < receives.size(); ++index) {
      if (index % kMasks == 0 || index < kCrowd) tag = random();
      receives[index].source = nullptr;
      receives[index].tag = tag;
      receives[index].ignore = masks[index < kCrowd ? 0 : index % kMasks];
      posted.add(receives[index]);
    }
    assert_null(posted.find(&stand_in.source(), 1));
    for (uint64_t index = 0; index < kCrowd; ++index) posted.remove(receives[index]);
    posted.shrink();
    for (uint64_t index = kCrowd; index < receives.size(); ++index) {
      assert_ptr_equal(posted.find(&stand_in.source(), receives[index].tag), &receives[index]);
      posted.remove(receives[index]);
    }
  }
}

void a_busy_mask_takes_the_table_of_one_that_is_no_longer_used(void**) {
  StandIn stand_in;
  std::vector<Unexpected> messages(1000);
  UnexpectedMessages queue;
  for (uint64_t index = 0; index < messages.size(); ++index) {
    messages[index].envelope = {&stand_in.source(), index << 8, 0, 0, 0};
    queue.add(messages[index]);
  }
  constexpr uint64_t kAbsent = UINT64_MAX;
  for (const uint64_t ignore : {1, 2, 4, 8}) assert_null(queue.find(nullptr, kAbsent, ignore));
  // Only a table lets may_have say no.
  assert_false(queue.may_have(nullptr, kAbsent, 1));
  assert_true(queue.may_have(nullptr, kAbsent, 8));
  for (int search = 0; search < 40; ++search) assert_null(queue.find(nullptr, kAbsent, 8));
  assert_false(queue.may_have(nullptr, kAbsent, 8));
  assert_ptr_equal(queue.find(nullptr, 999 << 8, 8), &messages.back());
}

}  // namespace
}  // namespace xfer::tagged

int main() {
  using namespace xfer::tagged;
  const CMUnitTest tests[] = {
      cmocka_unit_test(matching_agrees_with_a_plain_list),
      cmocka_unit_test(matching_walks_few_items_among_ten_thousand),
      cmocka_unit_test(the_oldest_receive_matches_after_the_table_has_shrunk),
      cmocka_unit_test(a_busy_mask_takes_the_table_of_one_that_is_no_longer_used),
  };
  return cmocka_run_group_tests(tests, nullptr, nullptr);
}
