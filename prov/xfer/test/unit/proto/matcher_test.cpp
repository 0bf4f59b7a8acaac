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

bool takes(const Source* source, uint64_t wanted, uint64_t ignore, const Source* peer, uint64_t tag) {
  return (source == nullptr || source == peer) && (wanted | ignore) == (tag | ignore);
}

// The model is a list in order of age, searched from its start.
class Trial {
 public:
  Trial(uint64_t seed, uint64_t tags) : random_(seed), tags_(tags) {}

  void add_receive() {
    Receive& receive = receives_.emplace_back();
    receive.source = any_source();
    receive.tag = any_tag();
    receive.ignore = any_ignore();
    matcher_.add(receive);
  }

  void add_message() {
    Unexpected& message = messages_.emplace_back();
    message.envelope = {any_peer(), any_tag(), 0, 0, 0};
    matcher_.add(message);
  }

  void take_receive() {
    const Source* peer = any_peer();
    const uint64_t tag = any_tag();
    const auto oldest = std::find_if(receives_.begin(), receives_.end(), [&](const Receive& receive) {
      return takes(receive.source, receive.tag, receive.ignore, peer, tag);
    });
    check_and_remove(receives_, oldest, matcher_.find_receive(peer, tag));
  }

  void take_message() {
    const Source* source = any_source();
    const uint64_t tag = any_tag();
    const uint64_t ignore = any_ignore();
    const auto oldest = std::find_if(messages_.begin(), messages_.end(), [&](const Unexpected& message) {
      return takes(source, tag, ignore, message.envelope.source, message.envelope.tag);
    });
    check_and_remove(messages_, oldest, matcher_.find_message(source, tag, ignore));
  }

  void cancel_receive() {
    if (receives_.empty()) return;
    const auto chosen = std::next(receives_.begin(), static_cast<ptrdiff_t>(random_() % receives_.size()));
    matcher_.remove(*chosen);
    receives_.erase(chosen);
  }

  // Matcher::redirect changes the receives that the model reads too, so the outcome is worked out first.
  void redirect() {
    std::vector<const Source*> expected;
    expected.reserve(receives_.size());
    for (const Receive& receive : receives_) expected.push_back(receive.source == &one_ ? &two_ : receive.source);
    matcher_.redirect(one_, two_);
    auto source = expected.begin();
    for (const Receive& receive : receives_) assert_ptr_equal(receive.source, *source++);
  }

  size_t matches = 0;

 private:
  template <typename T>
  void check_and_remove(std::list<T>& items, typename std::list<T>::iterator expected, T* found) {
    assert_ptr_equal(found, expected == items.end() ? nullptr : &*expected);
    if (expected == items.end()) return;
    matcher_.remove(*expected);
    items.erase(expected);
    ++matches;
  }

  Source* any_peer() { return random_() % 2 == 0 ? &one_ : &two_; }
  Source* any_source() { return random_() % 3 == 0 ? nullptr : any_peer(); }
  uint64_t any_tag() { return random_() % tags_ << (random_() % 2 * 48); }
  uint64_t any_ignore() { return random_() % 8 != 0 ? 0 : random_() % 8 != 0 ? 3 : UINT64_MAX; }

  std::mt19937_64 random_;
  uint64_t tags_;
  std::array<StandIn, 2> stand_ins_;
  Source& one_ = stand_ins_[0].source();
  Source& two_ = stand_ins_[1].source();
  std::list<Receive> receives_;
  std::list<Unexpected> messages_;
  Matcher matcher_;
};

// The queues grow until the tables have been enlarged twice, and then shrink.
void matching_agrees_with_a_plain_list(void**) {
  for (const uint64_t tags : {1, 4, 50, 2000}) {
    Trial trial(tags, tags);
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
    assert_true(trial.matches > 1000);
  }
}

// An exact search starts with a hash and ends with a walk along one bucket, so the work that could grow is the number
// of items in that bucket. Buckets are rings of nodes, which can be counted from outside.
template <typename Tag, typename T>
double mean_bucket(std::vector<T>& items) {
  size_t total = 0;
  for (const ListNode<Tag>& first : items) {
    ++total;
    for (const ListNode<Tag>* node = first.next; node != &first; node = node->next) ++total;
  }
  return static_cast<double>(total) / static_cast<double>(items.size());
}

void exact_matching_walks_few_items_among_ten_thousand(void**) {
  constexpr size_t kItems = 10000;
  constexpr double kFew = 4;
  StandIn stand_in;
  Source& peer = stand_in.source();
  // MPI libraries count in the low bits, and put ranks and communicators higher up.
  for (const unsigned shift : {0, 4, 16, 20, 32, 48}) {
    for (Source* source : {static_cast<Source*>(nullptr), &peer}) {
      std::vector<Receive> receives(kItems);
      std::vector<Unexpected> messages(kItems);
      Matcher matcher;
      for (uint64_t index = 0; index < kItems; ++index) {
        receives[index].source = source;
        receives[index].tag = index << shift;
        matcher.add(receives[index]);
        messages[index].envelope = {&peer, index << shift, 0, 0, 0};
        matcher.add(messages[index]);
      }
      assert_null(matcher.find_receive(&peer, UINT64_MAX));  // which has them all hashed
      const double worst =
          std::max({mean_bucket<ByTag>(receives), mean_bucket<ByTag>(messages), mean_bucket<BySource>(messages)});
      if (worst > kFew) fail_msg("tags shifted by %u share a bucket with %g others", shift, worst - 1);

      // With the lists by age cut short, a search that walked them would find nothing.
      for (size_t index = 1; index < kItems; ++index) List<Receive, ByAge>::remove(receives[index]);
      for (size_t index = 1; index < kItems; ++index) List<Unexpected, ByAge>::remove(messages[index]);
      for (uint64_t index = 0; index < kItems; ++index) {
        assert_ptr_equal(matcher.find_receive(&peer, index << shift), &receives[index]);
        assert_ptr_equal(matcher.find_message(source, index << shift, 0), &messages[index]);
      }
    }
  }
}

}  // namespace
}  // namespace xfer::tagged

int main() {
  using namespace xfer::tagged;
  const CMUnitTest tests[] = {
      cmocka_unit_test(matching_agrees_with_a_plain_list),
      cmocka_unit_test(exact_matching_walks_few_items_among_ten_thousand),
  };
  return cmocka_run_group_tests(tests, nullptr, nullptr);
}
