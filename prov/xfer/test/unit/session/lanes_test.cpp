// Which rails a transfer of GPU memory takes.
#include "session/lanes.hpp"

#include <list>

#include "cmocka.hpp"

namespace xfer {
namespace {

PciPlace below(const char* bridges, int node) { return {std::string("/sys/devices/") + bridges + "/", node}; }

const PciPlace kGpuPlace = below("pci0000:00/0000:00:01.0/0000:01:00.0/0000:02:08.0/0000:03:00.0", 0);
const PciPlace kSameSwitch = below("pci0000:00/0000:00:01.0/0000:01:00.0/0000:02:10.0/0000:04:00.0", 0);
const PciPlace kSameRoot = below("pci0000:00/0000:00:02.0/0000:05:00.0", 0);
const PciPlace kSameNode = below("pci0000:40/0000:40:01.0/0000:41:00.0", 0);
const PciPlace kOtherNode = below("pci0000:80/0000:80:01.0/0000:81:00.0", 1);

void nearness_follows_the_bridges_and_then_the_node(void**) {
  assert_true(kGpuPlace.nearness_to(kSameSwitch) > kGpuPlace.nearness_to(kSameRoot));
  assert_true(kGpuPlace.nearness_to(kSameRoot) > kGpuPlace.nearness_to(kSameNode));
  assert_true(kGpuPlace.nearness_to(kSameNode) > kGpuPlace.nearness_to(kOtherNode));
  assert_int_equal(kGpuPlace.nearness_to(PciPlace::of("/no/such/device")), 0);
  assert_string_equal(PciPlace::of("/proc/self/root/proc").path.c_str(), "/proc/");
}

struct PlacedGpu final : Gpu {
  [[nodiscard]] bool has_ended() const override { return false; }
  void order_copies(const Allocation&) override {}
  Descriptor export_dmabuf(Range) override { return {}; }
  std::optional<IpcHandle> export_handle(const Allocation&) override { return {}; }
  std::unique_ptr<Stream> open_stream() override { return nullptr; }
  std::byte* open_handle(const IpcHandle&, size_t) override { return nullptr; }
  void close_handle(std::byte*) noexcept override {}
  void lock_pages(std::byte*, size_t) override {}
  void unlock_pages(std::byte*) noexcept override {}
};

struct Rail final : Connection {
  Rail(ChannelEvents& owner, const Path& way) : Connection(owner, messages) {
    path = way;
    most_rails = kMostRails;
  }
  void close() override {}
  std::byte* reserve(uint32_t) override { return nullptr; }
  bool commit(std::byte*, HeaderWord, bool) override { return false; }
  Start start(Transfer&) override {
    ++transfers;
    return Start::kStarted;
  }

  uint64_t messages = 0;
  size_t transfers = 0;
};

struct Rails final : Link {
  Channel* dial(const Dial& dial, ChannelEvents& owner, Error&) override { return &all.emplace_back(owner, dial.path); }

  std::list<Rail> all;
};

// Starts transfers until no rail has room. Returns a bit for each rail that took one; the first is the primary.
unsigned rails_taken(std::initializer_list<PciPlace> cards, bool on_gpu) {
  std::vector<LocalAddress> locals;
  std::vector<Name> remotes;
  for (const PciPlace& place : cards) {
    const std::string subnet = format("10.0.%zu.", locals.size());
    locals.push_back({{subnet, parse_ip(subnet + "1").value(), 24}, subnet, 1});
    locals.back().details.place = place;
    remotes.push_back(parse_ip(subnet + "2").value());
  }
  Paths paths(locals[0].interface.address, locals,
              {[](const Name&) { return std::nullopt; }, [](const Interface&, const Name&) { return false; }});
  ChannelEvents owner;
  Rails link;
  fi_xfer_counts counts{};
  Lanes lanes(link.all.emplace_back(owner, Path{locals[0].interface.address, remotes[0]}), link, paths, counts);
  PlacedGpu gpu;
  gpu.place = kGpuPlace;
  Mr mr(0, on_gpu ? &gpu : nullptr);
  Places places;
  places.add(0, 0);
  const auto start = [&] {
    Transfer transfer;
    transfer.local = transfer.whole = {nullptr, size_t{1} << 30, &mr};
    return lanes.start(transfer, places, remotes, 1);
  };
  start();  // which dials
  for (Rail& rail : link.all) {
    if (&rail != &link.all.front()) lanes.on_established(rail);
    rail.transfers = 0;
  }
  for (int tries = 0; tries < 100 && start() == Connection::Start::kStarted;) ++tries;
  unsigned taken = 0;
  for (const Rail& rail : link.all) taken |= rail.transfers != 0 ? 1U << rail.path.to.ip[2] : 0;
  return taken;
}

void gpu_memory_takes_only_the_nearest_rails(void**) {
  assert_int_equal(rails_taken({kOtherNode, kSameSwitch, kSameRoot, kSameSwitch}, true), 0b1010);
  assert_int_equal(rails_taken({kOtherNode, kSameNode}, true), 0b10);
  assert_int_equal(rails_taken({{}, {}, {}}, true), 0b111);
  assert_int_equal(rails_taken({kOtherNode, kSameSwitch, kSameRoot}, false), 0b111);
}

}  // namespace
}  // namespace xfer

int main() {
  using namespace xfer;
  const CMUnitTest tests[] = {
      cmocka_unit_test(nearness_follows_the_bridges_and_then_the_node),
      cmocka_unit_test(gpu_memory_takes_only_the_nearest_rails),
  };
  return cmocka_run_group_tests(tests, nullptr, nullptr);
}
