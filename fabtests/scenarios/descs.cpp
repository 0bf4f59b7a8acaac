// Local buffers that come with the desc of a registered region.
#include <sys/mman.h>

#include "fixture/region.hpp"
#include "fixture/strict.hpp"

namespace scenarios {
namespace {

constexpr uint64_t kLocalAccess = FI_SEND | FI_RECV | FI_READ | FI_WRITE;
constexpr size_t kPage = 128 * kKiB;
constexpr size_t kPages = 6;

// Shared memory, which the registration cache never keeps.
struct Pool {
  explicit Pool(const Node& owner, uint64_t access = kLocalAccess) : region(owner, all, 0, access) {}
  Pool(const Pool&) = delete;
  Pool& operator=(const Pool&) = delete;
  ~Pool() { munmap(all.data, all.size); }

  [[nodiscard]] uint8_t* page(size_t index) const { return all.data + index * kPage; }
  [[nodiscard]] void* desc() const { return fi_mr_desc(region.mr); }

  Bytes all{
      static_cast<uint8_t*>(mmap(nullptr, kPages* kPage, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0)),
      kPages* kPage};
  Region region;
};

void send_page(Pair& pair, uint8_t* from, void* from_desc, uint8_t* to, void* to_desc, uint64_t seed) {
  fill(from, kPage, seed);
  CHECK_OK(fi_trecv(pair.b.ep, to, kPage, to_desc, FI_ADDR_UNSPEC, seed, 0, to));
  CHECK_OK(fi_tsend(pair.a.ep, from, kPage, from_desc, pair.to_b, seed, from));
  pair.a.done(from);
  pair.b.done(to);
  check_pattern(to, kPage, seed);
}

uint64_t cache_uses(const Node& node) { return node.counts().cache_hits + node.counts().cache_misses; }

SCENARIO(with_a_desc_no_transfer_pins_or_asks_the_cache, kVerbsOnly | kNotOnIwarp | kAlsoOnGpu) {
  set("RAILS", "1");  // a new lane would pin buffers of its own
  Pair pair(kOneSidedOptions);
  Buffer remote(2 * kPage);
  const Region target(pair.b, remote, 7);
  const Pool source(pair.a);
  const Pool sink(pair.b);
  write_and_wait(pair.a, kSmall, target.at(pair.to_b), 1);
  pair.transfer(kFramePayload);
  pair.round_trip();

  // The link's own buffers may grow meanwhile, and each is a slab of less than a page of the pool.
  strict().fail_registrations(2 * kPage, STRICT_VERBS_FOREVER);
  const uint64_t before = strict_stats().registrations;
  for (size_t index = 0; index < kPages; ++index) {
    uint8_t* page = source.page(index);
    send_page(pair, page, source.desc(), sink.page(index), sink.desc(), index);

    CHECK_OK(fi_write(pair.a.ep, page, kPage, source.desc(), pair.to_b, 0, 7, page));
    pair.a.done(page);
    check_pattern(remote.data(), kPage, index);

    const std::array<iovec, 2> halves{{{page + kPage / 2, kPage / 2}, {page, kPage / 2}}};
    std::array<void*, 2> descs{source.desc(), source.desc()};
    CHECK_OK(fi_readv(pair.a.ep, halves.data(), descs.data(), 2, pair.to_b, 0, 7, page));
    pair.a.done(page);
    check_pattern(page + kPage / 2, kPage / 2, index);
  }
  CHECK_LE(strict_stats().registrations - before, 4);
  CHECK_EQ(strict_stats().injected, 0);
  CHECK_EQ(cache_uses(pair.a) + cache_uses(pair.b), 0);
  CHECK_EQ(pair.b.counts().direct_bytes, kPages * kPage);
  CHECK_EQ(pair.a.counts().rma_direct, 1 + 2 * kPages);
}

SCENARIO(a_desc_unpins_when_its_region_closes, kVerbsOnly | kAlsoOnGpu) {
  Pair pair;
  pair.round_trip();
  const uint64_t before = strict_stats().registrations_live;
  {
    const Pool pool(pair.a);
    CHECK_GE(strict_stats().registrations_live, before + 1);
  }
  CHECK_LE(strict_stats().registrations_live, before + 1);  // a NIC that was opened for it keeps one byte pinned
}

SCENARIO(a_desc_that_does_not_fit_its_buffer_is_ignored, kAlsoOnGpu) {
  Pair pair;
  Buffer from(kPage);
  Buffer to(kPage);
  const Pool elsewhere(pair.a);
  void* closed = Pool(pair.a).desc();
  uint64_t seed = 0;
  for (void* desc : {elsewhere.desc(), closed, context(5), static_cast<void*>(from.data())})
    send_page(pair, from.data(), desc, to.data(), desc, ++seed);

  // The region ends inside the buffer.
  const Region half(pair.a, {from.data(), kPage / 2}, 0, kLocalAccess);
  const Region other_half(pair.b, {to.data(), kPage / 2}, 0, kLocalAccess);
  send_page(pair, from.data(), fi_mr_desc(half.mr), to.data(), fi_mr_desc(other_half.mr), ++seed);
}

SCENARIO(a_desc_serves_a_use_that_its_region_did_not_name, kNotOnIwarp | kAlsoOnGpu) {
  Pair pair;
  const Pool source(pair.a, FI_RECV);
  const Pool sink(pair.b, FI_WRITE);
  send_page(pair, source.page(1), source.desc(), sink.page(2), sink.desc(), 1);
  CHECK_EQ(cache_uses(pair.a) + cache_uses(pair.b), 0);
}

SCENARIO(a_desc_that_cannot_be_pinned_still_carries_its_bytes, kVerbsOnly | kAlsoOnGpu) {
  Pair pair;
  pair.round_trip();
  strict().fail_registrations(2 * kPage, STRICT_VERBS_FOREVER);
  const Pool source(pair.a);
  const Pool sink(pair.b);
  send_page(pair, source.page(1), source.desc(), sink.page(2), sink.desc(), 1);
  CHECK_GE(cache_uses(pair.a), 1);
}

}  // namespace
}  // namespace scenarios
