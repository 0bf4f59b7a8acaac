// Registering memory for peers: the two styles, and memory that is hard to register.
#include <sys/mman.h>
#include <unistd.h>

#include "fixture/host.hpp"
#include "fixture/process.hpp"
#include "fixture/region.hpp"
#include "fixture/strict.hpp"

namespace scenarios {
namespace {

constexpr int kVerbsStyle = FI_MR_VIRT_ADDR | FI_MR_PROV_KEY | FI_MR_ALLOCATED;

Options offering(int mr_mode) {
  Options options = kOneSidedOptions;
  options.mr_mode = mr_mode;
  return options;
}

void use_region(Pair& pair, Bytes window, Remote remote) {
  write_and_wait(pair.a, window.size - 8, remote + 8, 1);
  check_pattern(window.data + 8, window.size - 8, 1);
  read_and_check(pair.a, window.size - 8, remote + 8, 1);
}

SCENARIO(regions_use_offsets_and_the_callers_keys_whatever_is_offered, kOneSided) {
  for (const int offered : {0, kVerbsStyle}) {
    Pair pair(offering(offered));
    CHECK_EQ(pair.b.info->domain_attr->mr_mode, offered & FI_MR_ALLOCATED);
    CHECK_EQ(pair.b.info->domain_attr->mr_key_size, 8);
    Buffer window(kLarge);
    for (const uint64_t key : {uint64_t{0}, uint64_t{1} << 63, reinterpret_cast<uint64_t>(&window)}) {
      const Region region(pair.b, window, key);
      CHECK_EQ(fi_mr_key(region.mr), key);
      use_region(pair, window, {pair.to_b, 0, key});
      window.blank();
      fid_mr* twin = nullptr;
      CHECK_EQ(fi_mr_reg(pair.b.domain, window.data(), 8, kRemoteAccess, 0, key, 0, &twin, nullptr), -FI_ENOKEY);
    }
  }
}

void use_addresses_and_provider_keys(int offered) {
  Pair pair(offering(offered));
  CHECK_EQ(pair.b.info->domain_attr->mr_mode, offered);
  std::array<Buffer, 2> windows = {Buffer(kLarge), Buffer(kLarge)};
  const Region first(pair.b, windows[0], 7);
  const Region second(pair.b, windows[1], 7);
  CHECK(fi_mr_key(first.mr) != fi_mr_key(second.mr));
  use_region(pair, windows[1], {pair.to_b, reinterpret_cast<uint64_t>(windows[1].data()), fi_mr_key(second.mr)});

  set("DUMP", "0");
  Node initiator(offering(offered));
  Buffer source(kSmall, 1);
  start_write(initiator, source, {initiator.insert(pair.b.name()), 0, fi_mr_key(first.mr)});
  initiator.failed(source.data(), FI_EACCES);
  windows[0].check_untouched();
}

SCENARIO(regions_in_the_basic_style, kOneSided) { use_addresses_and_provider_keys(FI_MR_BASIC); }

SCENARIO(regions_use_addresses_and_provider_keys_when_the_setting_asks, kOneSided) {
  set("MR_BASIC", "1");
  use_addresses_and_provider_keys(kVerbsStyle);
}

SCENARIO(regions_must_be_mapped, kNoTraffic) {
  Node node(kOneSidedOptions);
  const auto page = static_cast<size_t>(getpagesize());
  uint8_t* pages = secluded_pages(3 * page);
  CHECK_OK(munmap(pages + page, page));
  fid_mr* mr = nullptr;
  CHECK_LE(fi_mr_reg(node.domain, pages, 3 * page, kRemoteAccess, 0, 1, 0, &mr, nullptr), -1);
  // What MPICH tries for a dynamic window.
  set("MR_BASIC", "1");
  const Node basic({.caps = kOneSidedCaps, .mr_mode = FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY});
  CHECK_LE(fi_mr_reg(basic.domain, nullptr, UINTPTR_MAX, kRemoteAccess, 0, 1, 0, &mr, nullptr), -1);
  const Region region(node, {pages, page}, 1);
}

SCENARIO(regions_keep_their_domain_open, kNoTraffic) {
  Node node(kOneSidedOptions);
  fid_domain* domain = nullptr;
  fid_mr* mr = nullptr;
  Buffer window(kSmall);
  CHECK_OK(fi_domain(node.fabric, node.info, &domain, nullptr));
  CHECK_OK(fi_mr_reg(domain, window.data(), window.size(), kRemoteAccess, 0, 1, 0, &mr, nullptr));
  CHECK_EQ(fi_close(&domain->fid), -FI_EBUSY);
  CHECK_OK(fi_close(&mr->fid));
  CHECK_OK(fi_close(&domain->fid));
}

SCENARIO(regions_refuse_an_auth_key_that_would_not_guard_them, kNoTraffic) {
  const Node node(kOneSidedOptions);
  std::array<uint8_t, 3> key{'j', 'o', 'b'};
  std::array<uint8_t, 3> another{'j', 'o', 'g'};
  fi_info* info = fi_dupinfo(node.info);
  info->domain_attr->auth_key = key.data();
  info->domain_attr->auth_key_size = key.size();
  fid_domain* keyed = nullptr;
  CHECK_OK(fi_domain(node.fabric, info, &keyed, nullptr));
  info->domain_attr->auth_key = nullptr;
  fi_freeinfo(info);

  Buffer window(kSmall);
  const iovec piece{window.data(), window.size()};
  fi_mr_attr attributes{};
  attributes.mr_iov = &piece;
  attributes.iov_count = 1;
  attributes.access = kRemoteAccess;
  attributes.auth_key_size = key.size();
  attributes.auth_key = another.data();
  fid_mr* mr = nullptr;
  for (fid_domain* domain : {node.domain, keyed}) CHECK_EQ(fi_mr_regattr(domain, &attributes, 0, &mr), -FI_EINVAL);
  attributes.auth_key = key.data();
  CHECK_OK(fi_mr_regattr(keyed, &attributes, 0, &mr));
  CHECK_OK(fi_close(&mr->fid));
  CHECK_OK(fi_close(&keyed->fid));
}

SCENARIO(regions_may_be_read_only_memory, kOneSided) {
  Pair pair(kOneSidedOptions);
  const Pages window(kLarge);
  fill(window.data(), kLarge, 1);
  CHECK_OK(mprotect(window.data(), kLarge, PROT_READ));
  const Region region(pair.b, window, 1, FI_REMOTE_READ);
  for (const size_t size : kTierSizes) read_and_check(pair.a, size, region.at(pair.to_b), 1);
  if (on_verbs()) CHECK_EQ(pair.a.counts().rma_direct, kTierSizes.size());

  // A peer's write would kill the process where its CPU carries it out.
  fid_mr* writable = nullptr;
  CHECK_LE(fi_mr_reg(pair.b.domain, window.data(), kLarge, FI_REMOTE_WRITE, 0, 2, 0, &writable, nullptr), -1);
}

constexpr size_t kHuge = 2 * kMiB;

void use_huge_page(uint8_t* start) {
  Pair pair(kOneSidedOptions);
  const Bytes window = {start + 4096, kMiB};
  const Region region(pair.b, window, 1);
  use_region(pair, window, region.at(pair.to_b));
}

SCENARIO(regions_may_be_reserved_huge_pages, kOneSided) {
  void* start = mmap(nullptr, kHuge, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_HUGETLB, -1, 0);
  if (start == MAP_FAILED) skip("this host has no reserved huge page free (vm.nr_hugepages)");
  use_huge_page(static_cast<uint8_t*>(start));
}

SCENARIO(regions_may_be_transparent_huge_pages, kOneSided) {
  const auto huge_kib = [] {
    const std::string sums = read_file("/proc/self/smaps_rollup");
    return std::stoull(sums.substr(sums.find(':', sums.find("AnonHugePages")) + 1));
  };
  const Pages room(3 * kHuge);
  uint8_t* start = room.data() + (kHuge - reinterpret_cast<uintptr_t>(room.data()) % kHuge);
  const auto before = huge_kib();
  madvise(start, kHuge, MADV_HUGEPAGE);
  fill(start, kHuge, 0);
  if (huge_kib() <= before) skip("the kernel gave no transparent huge page");
  use_huge_page(start);
}

SCENARIO(regions_that_cannot_be_pinned_are_served_by_the_cpu, kOneSided | kNotOnTcp) {
  constexpr size_t kSize = 16 * kMiB;
  const Process target([](const Wire& wire) {
    limit_locked_memory(kSize / 2);
    Node node(kOneSidedOptions);
    const Pages window(kSize);
    const Region region(node, window, 1);
    wire.meet(node);
    wire.await();
    check_pattern(window.data() + kSize - kLarge, kLarge, kLarge);
  });
  Node node(kOneSidedOptions);
  const Remote remote = {target.meet(node), kSize - kLarge, 1};
  for (const size_t size : kTierSizes) {
    write_and_wait(node, size, remote, size);
    read_and_check(node, size, remote, size);
  }
  CHECK_EQ(node.counts().rma_served, 2 * kTierSizes.size());
  target.signal();
}

SCENARIO(regions_are_split_where_the_nic_refuses_them_whole, kOneSided | kVerbsOnly) {
  set("RAILS", "1");  // each NIC would refuse, and have keys to look up
  constexpr size_t kHalf = 17 * kMiB;
  Pair pair(kOneSidedOptions);
  const Pages window(2 * kHalf);
  const Region region(pair.b, window, 1);
  strict().fail_registrations(kHalf, STRICT_VERBS_FOREVER);
  const size_t offset = kHalf - kLarge / 2;
  write_and_wait(pair.a, kLarge, region.at(pair.to_b) + offset, 1);
  check_pattern(window.data() + offset, kLarge, 1);
  read_and_check(pair.a, kLarge, region.at(pair.to_b) + offset, 1);
  CHECK_EQ(pair.b.counts().pin_failures, 1);
  CHECK_EQ(pair.a.counts().rma_direct, 2);
  CHECK_EQ(pair.a.counts().lookups, 1);
}

SCENARIO(regions_beyond_4_gib_have_one_key, kOneSided | kFullOnly) {
  Pair pair(kOneSidedOptions);
  // One block again and again, but for pages of their own around each multiple of 512 MiB.
  constexpr size_t kBlock = 4 * kMiB;
  constexpr size_t kStride = 512 * kMiB;
  const Pages window(4 * kGiB + 2 * kBlock);
  const int fd = memfd_create("block", MFD_CLOEXEC);
  CHECK_OK(ftruncate(fd, kBlock));
  for (size_t at = 0; at < 4 * kGiB; at += kBlock) {
    if (at % kStride == 0 || (at + kBlock) % kStride == 0) continue;
    CHECK(mmap(window.data() + at, kBlock, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, fd, 0) != MAP_FAILED);
  }
  close(fd);
  const Region region(pair.b, window, 1);
  for (size_t edge = kStride; edge <= 4 * kGiB; edge += kStride) {
    const Note note("across offset", edge);
    const size_t offset = edge - kLarge / 2;
    write_and_wait(pair.a, kLarge, region.at(pair.to_b) + offset, edge);
    check_pattern(window.data() + offset, kLarge, edge);
    read_and_check(pair.a, kLarge, region.at(pair.to_b) + offset, edge);
  }
}

}  // namespace
}  // namespace scenarios
