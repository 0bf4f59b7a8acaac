// One endpoint and up to 100,000 peers. With the arguments "costs PEERS" it runs no test, and has callgrind count the
// instructions of a message and of an idle poll. With "can-count" its status says whether this build can do that.
#include <malloc.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_tagged.h>
#include <rdma/providers/fi_prov.h>

#include <cstdio>

#if __has_include(<valgrind/callgrind.h>) && !defined(__SANITIZE_ADDRESS__)
#include <valgrind/callgrind.h>
constexpr bool kCanCount = true;
#else
constexpr bool kCanCount = false;
#define CALLGRIND_START_INSTRUMENTATION
#define CALLGRIND_ZERO_STATS
#define CALLGRIND_DUMP_STATS_AT(text)
#endif

#include "sim/blocking_call.hpp"
#include "sim/check.hpp"
#include "sim/crowd.hpp"
#include "sim/system.hpp"

#include "cmocka.hpp"

extern "C" fi_provider* fi_prov_ini();

namespace xfer::sim {
namespace {

using namespace std::chrono_literals;

constexpr size_t kConnected = 1000;

size_t heap_bytes() { return mallinfo2().uordblks + mallinfo2().hblkhd; }

double seconds(Duration time) { return std::chrono::duration<double>(time).count(); }

// Its address N stands for member N + 1 of the crowd.
class Rank {
 public:
  explicit Rank(size_t most_peers) {
    restart_system(1);
    setenv("FI_XFER_PROGRESS_THREAD", "no", 1);
    setenv("FI_XFER_MAX_CONNECTIONS", std::to_string(kConnected).c_str(), 1);
    Crowd::next_size = most_peers;
    static const fi_provider* const xfer = fi_prov_ini();
    fi_fabric_attr fabric_attributes{};
    fabric_attributes.api_version = FI_VERSION(1, 17);
    fi_info info{};
    info.caps = FI_TAGGED | FI_DIRECTED_RECV;
    info.addr_format = FI_SOCKADDR_IN;
    fi_av_attr address_attributes{};
    fi_cq_attr queue_attributes{};
    queue_attributes.format = FI_CQ_FORMAT_TAGGED;
    SIM_CHECK(
        xfer->fabric(&fabric_attributes, &fabric_, nullptr) == 0 && fi_domain(fabric_, &info, &domain_, nullptr) == 0 &&
        fi_av_open(domain_, &address_attributes, &addresses_, nullptr) == 0 &&
        fi_cq_open(domain_, &queue_attributes, &queue_, nullptr) == 0 &&
        fi_endpoint(domain_, &info, &endpoint_, nullptr) == 0 && fi_ep_bind(endpoint_, &addresses_->fid, 0) == 0 &&
        fi_ep_bind(endpoint_, &queue_->fid, FI_TRANSMIT | FI_RECV) == 0 && fi_enable(endpoint_) == 0);
  }
  Rank(const Rank&) = delete;
  Rank& operator=(const Rank&) = delete;
  ~Rank() {
    close([] {});
    for (fid* object : {&queue_->fid, &addresses_->fid, &domain_->fid, &fabric_->fid}) fi_close(object);
  }

  // `meanwhile` runs at each pause of fi_close.
  void close(const std::function<void()>& meanwhile) {
    if (endpoint_ == nullptr) return;
    BlockingCall closing([endpoint = std::exchange(endpoint_, nullptr)] { fi_close(&endpoint->fid); });
    for (; !closing.has_returned(); closing.resume()) {
      meanwhile();
      present += 20ms;
    }
  }

  void insert_up_to(size_t peers) {
    for (; inserted_ < peers; ++inserted_) {
      const SocketAddress address = Crowd::name_of(inserted_ + 1).to_sockaddr();
      SIM_CHECK(fi_av_insert(addresses_, &address, 1, nullptr, 0, nullptr) == 1);
    }
  }

  void post(fi_addr_t from) { SIM_CHECK(fi_trecv(endpoint_, &word_, sizeof word_, nullptr, from, from, 0, this) == 0); }
  void inject(fi_addr_t to) { SIM_CHECK(fi_tinject(endpoint_, &to, sizeof to, to, to) == 0); }

  // A message to each of these peers and back, all at once. Returns how long it took.
  Duration exchange(fi_addr_t first, fi_addr_t end) {
    const Time began = present;
    insert_up_to(end);
    const uint64_t awaited = completions + end - first;
    for (fi_addr_t peer = first; peer < end; ++peer) {
      post(peer);
      inject(peer);
    }
    while (completions != awaited && failures == 0) {
      SIM_CHECK(present - began < 10min);
      pass(1ms);
    }
    return present - began;
  }

  void poll() {
    fi_cq_tagged_entry entry;
    const ssize_t result = fi_cq_read(queue_, &entry, 1);
    if (result == 1) {
      ++completions;
    } else if (result != -FI_EAGAIN) {
      fi_cq_err_entry error{};
      SIM_CHECK(fi_cq_readerr(queue_, &error, 0) == 1);
      ++failures;
    }
  }

  // A tick is due once in so many idle polls.
  void pass(Duration time) {
    for (const Time end = present + time; present < end; present += 1ms) {
      for (int polls = 0; polls < 34; ++polls) poll();
    }
  }

  [[nodiscard]] fi_xfer_counts counts() const {
    void* ops = nullptr;
    fi_xfer_counts result;
    SIM_CHECK(fi_open_ops(&endpoint_->fid, FI_XFER_OPS, 0, &ops, nullptr) == 0 &&
              static_cast<fi_xfer_ops*>(ops)->counts(endpoint_, &result, sizeof result) == 0);
    return result;
  }

  uint64_t completions = 0;
  uint64_t failures = 0;

 private:
  fid_fabric* fabric_ = nullptr;
  fid_domain* domain_ = nullptr;
  fid_av* addresses_ = nullptr;
  fid_cq* queue_ = nullptr;
  fid_ep* endpoint_ = nullptr;
  size_t inserted_ = 0;
  uint64_t word_ = 0;
};

// Every rank of the job begins with the same peers, whose backlogs overflow for 40 s.
void a_first_all_to_all_fails_no_healthy_peer(void**) {
  constexpr size_t kPeers = 10000;
  Rank rank(kPeers);
  Crowd& crowd = Crowd::current();
  for (size_t member = 1; member <= 100; ++member) crowd.members[member].drops = member % 11;
  const Duration took = rank.exchange(0, kPeers);
  std::printf("%zu peers took %.1f s\n", kPeers, seconds(took));
  assert_int_equal(rank.failures, 0);
  assert_int_equal(crowd.overflows, 0);
  assert_int_equal(crowd.dials, kPeers);
  assert_true(took < 55s);  // 10 s for the last to get its turn, 40 s of drops, and what slow dials hold up
  assert_in_range(crowd.most_connections, kConnected, kConnected + 100);
}

void a_closed_session_costs_under_a_kibibyte(void**) {
  if (heap_bytes() == 0) skip();  // a sanitizer's allocator does not say
  for (const size_t peers : {10000, 100000}) {
    Rank rank(peers);
    rank.exchange(0, 1);
    const size_t with_one = heap_bytes();
    rank.exchange(1, kConnected);
    rank.pass(1s);
    const size_t with_connected = heap_bytes();
    const Duration took = rank.exchange(kConnected, peers);
    rank.pass(2s);
    const size_t each = (heap_bytes() - with_connected) / (peers - kConnected);
    std::printf("%zu peers: %zu bytes for a connected one, %zu for a closed one, and %.1f s to reach all\n", peers,
                (with_connected - with_one) / (kConnected - 1), each, seconds(took));
    assert_in_range(each, 1, 1023);

    // Each goes on where it was.
    rank.exchange(0, std::min<size_t>(peers, 5000));
    const fi_xfer_counts counts = rank.counts();
    assert_int_equal(rank.failures, 0);
    assert_int_equal(counts.sessions, peers);
    assert_int_equal(counts.reconnects, 0);
    assert_int_equal(counts.messages_received, rank.completions);
    assert_in_range(counts.connections, kConnected - 64, kConnected);
  }
}

void directed_receives_learn_of_deaths_behind_closed_connections(void**) {
  constexpr size_t kPeers = 3000;
  Rank rank(kPeers);
  rank.exchange(0, kConnected);
  rank.pass(1s);
  rank.exchange(kConnected, kPeers);
  rank.pass(1s);
  for (fi_addr_t peer = 0; peer < kConnected; ++peer) {
    rank.post(peer);
    Crowd::current().members[peer + 1].is_dead = peer % 10 == 0;
  }
  rank.pass(10s);
  assert_int_equal(rank.failures, kConnected / 10);
}

// That takes longer than the deadline, which is for one peer.
void closing_hands_over_injects_that_wait_for_their_turn(void**) {
  constexpr size_t kPeers = 15000;
  Rank rank(kPeers);
  rank.insert_up_to(kPeers);
  for (fi_addr_t peer = 0; peer < kPeers; ++peer) rank.inject(peer);
  const auto has_it = [](const Crowd::Member& member) { return member.received != 0; };
  size_t reached = 0;
  rank.close([&] { reached = std::ranges::count_if(Crowd::current().members, has_it); });
  assert_in_range(reached, kPeers - 64, kPeers);  // the last few leave after the last pause
}

// The time that passes takes in two sweeps each.
void count_costs(size_t peers) {
  constexpr size_t kRounds = 100000;
  constexpr Duration kRound = 5us;
  const size_t connected = std::min(peers, kConnected);
  Rank rank(peers);
  rank.exchange(connected, peers);
  rank.pass(1s);
  // Some of these are closed to make room for the others, until all the rest have been idle for longer.
  uint64_t dials = 0;
  do {
    dials = Crowd::current().dials;
    rank.exchange(0, connected);
    rank.pass(1s);
  } while (dials != Crowd::current().dials);
  const uint64_t completions = rank.completions;
  CALLGRIND_START_INSTRUMENTATION;
  CALLGRIND_ZERO_STATS;
  for (size_t round = 0; round < kRounds; ++round, present += kRound) {
    rank.post(round % connected);
    rank.inject(round % connected);
    rank.poll();
  }
  CALLGRIND_DUMP_STATS_AT("message");
  for (size_t round = 0; round < kRounds; ++round, present += kRound) rank.poll();
  CALLGRIND_DUMP_STATS_AT("idle");
  SIM_CHECK(rank.completions == completions + kRounds && Crowd::current().dials == dials);
}

}  // namespace
}  // namespace xfer::sim

int main(int count, char** arguments) {
  using namespace xfer::sim;
  if (count == 2 && std::string_view(arguments[1]) == "can-count") return kCanCount ? 0 : 1;
  if (count == 3 && std::string_view(arguments[1]) == "costs") {
    count_costs(std::stoul(arguments[2]));
    return 0;
  }
  const CMUnitTest tests[] = {
      cmocka_unit_test(a_first_all_to_all_fails_no_healthy_peer),
      cmocka_unit_test(a_closed_session_costs_under_a_kibibyte),
      cmocka_unit_test(directed_receives_learn_of_deaths_behind_closed_connections),
      cmocka_unit_test(closing_hands_over_injects_that_wait_for_their_turn),
  };
  return cmocka_run_group_tests(tests, nullptr, nullptr);
}
