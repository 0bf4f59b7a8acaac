#include <algorithm>
#include <barrier>
#include <thread>

#include "memory/mr.hpp"

#include "cmocka.hpp"

namespace xfer {
namespace {

constexpr size_t kMiB = size_t{1} << 20;
constexpr uintptr_t kStart = uintptr_t{1} << 40;
constexpr uint64_t kCachedKey = UINT64_MAX;

// Nothing touches the memory, so it need not exist.
Piece piece_at(size_t offset, size_t length, Mr* mr = nullptr) {
  return {static_cast<std::byte*>(pointer_at(kStart + offset)), length, mr};
}

// A range's key is the number of the call that pinned it.
struct CountingNic final : Nic, Registration::Source {
  CountingNic() : Nic(0) {}

  std::optional<RemoteMr> pin(Piece piece, unsigned /*access*/, bool /*unique*/) override {
    const uint64_t key = ++calls;
    std::this_thread::yield();
    if (piece.length > largest || held == most) return std::nullopt;
    ++held;
    return RemoteMr{reinterpret_cast<uintptr_t>(piece.start), key, piece.length, {*this, {}}};
  }
  std::optional<RemoteMr> pin_cached(Piece piece, Piece /*whole*/, unsigned /*access*/) override {
    return RemoteMr{reinterpret_cast<uintptr_t>(piece.start), kCachedKey, piece.length};
  }
  void release() override { --held; }

  // An empty range if there is no registration.
  RemoteMr range_for(Piece piece, unsigned access = kRemoteRead) {
    return registration_of(piece, piece, access).value_or(RemoteMr{});
  }

  size_t largest = SIZE_MAX;
  size_t most = SIZE_MAX;
  std::atomic<size_t> calls{0};
  std::atomic<size_t> held{0};
};

void a_made_up_desc_leads_to_no_mr(void**) {
  MrTable table;
  Mr& mr = table.open(Buffer(piece_at(0, kMiB)));
  assert_ptr_equal(table.at(mr.desc()), &mr);
  for (const uintptr_t desc : {uintptr_t{0}, uintptr_t{2}, reinterpret_cast<uintptr_t>(&mr), UINTPTR_MAX})
    assert_null(table.at(pointer_at(desc)));
}

void a_stale_desc_counts_as_none(void**) {
  CountingNic nic;
  MrTable table;
  Mr& first = table.open(Buffer(piece_at(0, kMiB)));
  const void* desc = first.desc();
  assert_int_equal(nic.range_for(piece_at(0, 100, table.at(desc))).key, 1);

  table.close(first);
  assert_true(table.empty());
  assert_int_equal(nic.held, 0);
  assert_int_equal(nic.range_for(piece_at(0, 100, table.at(desc))).key, kCachedKey);

  // The desc now stands for other memory.
  assert_ptr_equal(table.open(Buffer(piece_at(kMiB, kMiB))).desc(), desc);
  assert_int_equal(nic.range_for(piece_at(0, 100, table.at(desc))).key, kCachedKey);
  assert_int_equal(nic.range_for(piece_at(2 * kMiB, 100, table.at(desc))).key, kCachedKey);
  assert_int_equal(nic.calls, 1);
  assert_int_equal(nic.range_for(piece_at(kMiB, 100, table.at(desc))).key, 2);
}

void a_refused_range_is_halved(void**) {
  CountingNic nic;
  nic.largest = 40 * kMiB;
  MrTable table;
  const auto& ranges = table.open(Buffer(piece_at(0, 128 * kMiB))).pinned_on(nic, kRemoteRead).ranges;
  assert_int_equal(nic.calls, 2 + 4);
  assert_int_equal(ranges.size(), 4);
  for (size_t index = 0; index < ranges.size(); ++index) {
    assert_int_equal(ranges[index].address, kStart + index * 32 * kMiB);
    assert_int_equal(ranges[index].length, 32 * kMiB);
  }
}

void an_mr_that_does_not_fit_keeps_nothing_and_is_not_tried_again(void**) {
  CountingNic nic;
  nic.largest = 16 * kMiB;
  nic.most = 3;
  MrTable table;
  Mr& mr = table.open(Buffer(piece_at(0, 64 * kMiB)));
  assert_true(mr.pinned_on(nic, kRemoteRead).ranges.empty());
  assert_int_equal(nic.held, 0);
  const size_t calls = nic.calls;
  assert_int_equal(nic.range_for(piece_at(0, 100, &mr)).key, kCachedKey);
  assert_int_equal(nic.calls, calls);
}

void a_piece_that_straddles_two_ranges_is_cut_where_they_meet(void**) {
  CountingNic nic;
  nic.largest = 16 * kMiB;
  MrTable table;
  Mr& mr = table.open(Buffer(piece_at(0, 32 * kMiB)));
  const RemoteMr before = nic.range_for(piece_at(16 * kMiB - 100, 300, &mr));
  const RemoteMr after = nic.range_for(piece_at(16 * kMiB, 200, &mr));
  assert_int_equal(before.address, kStart + 16 * kMiB - 100);
  assert_int_equal(before.length, 100);
  assert_int_equal(after.length, 200);
  assert_int_equal(after.key, before.key + 1);
  assert_int_equal(nic.range_for(piece_at(32 * kMiB - 1, 200, &mr)).length, 1);
}

void a_pin_serves_only_the_access_that_it_has(void**) {
  CountingNic nic;
  MrTable table;
  Mr& mr = table.open(Buffer(piece_at(0, kMiB)));
  const Piece piece = piece_at(0, 100, &mr);
  assert_int_equal(nic.range_for(piece, kLocalWrite).key, 1);
  assert_int_equal(nic.range_for(piece, kLocalRead).key, 1);
  assert_int_equal(nic.range_for(piece, kRemoteRead).key, 2);
  assert_int_equal(nic.range_for(piece, kRemoteWrite).key, kCachedKey);
}

void threads_pin_once_for_each_nic(void**) {
  constexpr size_t kThreads = 6;
  for (int round = 0; round < 20; ++round) {
    std::array<CountingNic, 3> nics;
    MrTable table;
    Mr& mr = table.open(Buffer(piece_at(0, kMiB)));
    std::barrier start(kThreads);
    std::atomic<size_t> found{0};
    std::vector<std::thread> threads(kThreads);
    for (size_t index = 0; index < kThreads; ++index) {
      threads[index] = std::thread([&, index] {
        start.arrive_and_wait();
        for (size_t turn = 0; turn < nics.size(); ++turn)
          found += nics[(index + turn) % nics.size()].range_for(piece_at(0, 100, &mr)).key == 1 ? 1 : 0;
      });
    }
    for (std::thread& thread : threads) thread.join();
    assert_int_equal(found, kThreads * nics.size());
    for (const CountingNic& nic : nics) assert_int_equal(nic.calls, 1);
  }
}

}  // namespace
}  // namespace xfer

int main() {
  using namespace xfer;
  const CMUnitTest tests[] = {
      cmocka_unit_test(a_made_up_desc_leads_to_no_mr),
      cmocka_unit_test(a_stale_desc_counts_as_none),
      cmocka_unit_test(a_refused_range_is_halved),
      cmocka_unit_test(an_mr_that_does_not_fit_keeps_nothing_and_is_not_tried_again),
      cmocka_unit_test(a_piece_that_straddles_two_ranges_is_cut_where_they_meet),
      cmocka_unit_test(a_pin_serves_only_the_access_that_it_has),
      cmocka_unit_test(threads_pin_once_for_each_nic),
  };
  return cmocka_run_group_tests(tests, nullptr, nullptr);
}
