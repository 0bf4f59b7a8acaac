#include <thread>
#include <vector>

#include "base/biased_lock.hpp"

#include "cmocka.hpp"

namespace xfer {
namespace {

constexpr int kEnoughForBias = 1000;

class Guard {
 public:
  explicit Guard(BiasedLock& lock) : lock_(lock), slot_(lock.lock_by_bias()) {
    if (slot_ == nullptr) slot_ = lock.lock();
  }
  Guard(const Guard&) = delete;
  Guard& operator=(const Guard&) = delete;
  ~Guard() { slot_ != nullptr ? BiasedLock::unlock(*slot_) : lock_.unlock(); }

  [[nodiscard]] bool has_bias() const { return slot_ != nullptr; }

 private:
  BiasedLock& lock_;
  BiasedLock::Slot* slot_;
};

void use_often(BiasedLock& lock) {
  for (int count = 0; count < kEnoughForBias; ++count) const Guard guard(lock);
}

bool another_thread_gets(BiasedLock& lock) {
  bool got = false;
  std::thread([&] {
    got = lock.try_lock();
    if (got) lock.unlock();
  }).join();
  return got;
}

void try_lock_fails_only_while_it_is_held(void**) {
  BiasedLock lock;
  for (int round = 0; round < 3; ++round) {
    {
      const Guard guard(lock);
      assert_false(another_thread_gets(lock));
      assert_false(another_thread_gets(lock));
    }
    assert_true(another_thread_gets(lock));
    use_often(lock);
  }
}

void a_visitor_is_told_once_that_the_owner_is_back(void**) {
  struct Counting final : BiasedLock::Visitor {
    void on_owner_back() override { ++calls; }
    int calls = 0;
  } visitor;
  BiasedLock lock;
  for (int round = 0; round < 3; ++round) {
    use_often(lock);
    assert_true(lock.try_lock());
    lock.tell(visitor);
    lock.unlock();
    assert_int_equal(visitor.calls, round);
    const Guard guard(lock);
    assert_int_equal(visitor.calls, round + 1);
  }
}

// Each turn is long enough to win the bias of a new lock.
void threads_that_take_turns_end_up_without_the_bias(void**) {
  constexpr int kTurns = 20;
  BiasedLock lock;
  std::array<bool, kTurns> biased{};
  std::atomic<int> current{0};
  const auto play = [&](int first) {
    for (int turn = first; turn < kTurns; turn += 2) {
      while (current != turn) std::this_thread::yield();
      use_often(lock);
      biased[turn] = Guard(lock).has_bias();
      ++current;
    }
  };
  std::thread other(play, 1);
  play(0);
  other.join();
  if (!biased[0]) skip();  // the kernel has no membarrier
  for (int turn = kTurns / 2; turn < kTurns; ++turn) assert_false(biased[turn]);
}

// Bursts are long enough to win the bias, and some threads leave the processor while they hold the lock.
void contend(int threads, int bursts) {
  BiasedLock lock;
  uint64_t total = 0;
  const auto add_one = [&](bool slowly) {
    const uint64_t seen = total;
    if (slowly) std::this_thread::yield();
    total = seen + 1;
  };
  std::atomic<int> running{threads};
  std::vector<std::thread> owners(threads);
  for (std::thread& owner : owners) {
    owner = std::thread([&] {
      for (int burst = 0; burst < bursts; ++burst) {
        for (int count = 1; count <= kEnoughForBias; ++count) {
          const Guard guard(lock);
          add_one(count == kEnoughForBias / 2);
        }
        std::this_thread::sleep_for(std::chrono::microseconds(50));
      }
      --running;
    });
  }
  uint64_t visits = 0;
  for (; running != 0; std::this_thread::sleep_for(std::chrono::microseconds(20))) {
    if (!lock.try_lock()) continue;
    add_one(++visits % 8 == 0);
    lock.unlock();
  }
  for (std::thread& owner : owners) owner.join();
  assert_int_equal(total, visits + static_cast<uint64_t>(threads) * bursts * kEnoughForBias);
}

void an_owner_and_a_helper_exclude_each_other(void**) { contend(1, 200); }
void several_owners_exclude_each_other(void**) { contend(3, 60); }
void more_threads_than_slots_exclude_each_other(void**) { contend(24, 8); }

}  // namespace
}  // namespace xfer

int main() {
  using namespace xfer;
  const CMUnitTest tests[] = {
      cmocka_unit_test(try_lock_fails_only_while_it_is_held),
      cmocka_unit_test(a_visitor_is_told_once_that_the_owner_is_back),
      cmocka_unit_test(threads_that_take_turns_end_up_without_the_bias),
      cmocka_unit_test(an_owner_and_a_helper_exclude_each_other),
      cmocka_unit_test(several_owners_exclude_each_other),
      cmocka_unit_test(more_threads_than_slots_exclude_each_other),
  };
  return cmocka_run_group_tests(tests, nullptr, nullptr);
}
