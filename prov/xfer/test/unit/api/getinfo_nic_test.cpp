// The nic attributes, read from a directory tree that stands in for sysfs.
#include <malloc.h>
#include <rdma/fi_errno.h>

#include <array>
#include <cstring>
#include <filesystem>
#include <fstream>

#include "api/info/nic.hpp"

#include "cmocka.hpp"

namespace xfer::test {
namespace {

namespace fs = std::filesystem;

using Info = std::unique_ptr<fi_info, decltype(&fi_freeinfo)>;

class Sysfs {
 public:
  Sysfs() {
    std::string pattern = fs::temp_directory_path() / "xfer-sysfs-XXXXXX";
    assert_non_null(mkdtemp(pattern.data()));
    root_ = pattern;
  }
  Sysfs(const Sysfs&) = delete;
  Sysfs& operator=(const Sysfs&) = delete;
  ~Sysfs() { fs::remove_all(root_); }

  void write(const std::string& file, const std::string& line) const {
    fs::create_directories((root_ / file).parent_path());
    std::ofstream(root_ / file) << line << '\n';
  }

  void link(const std::string& from, const std::string& to) const {
    fs::create_directories(root_ / to);
    fs::create_directories((root_ / from).parent_path());
    fs::create_directory_symlink(fs::relative(root_ / to, (root_ / from).parent_path()), root_ / from);
  }

  void add_nic(const std::string& name, const std::string& parent) const {
    link("class/infiniband/" + name, "devices/" + parent + "/infiniband/" + name);
    link("devices/" + parent + "/infiniband/" + name + "/device", "devices/" + parent);
  }

  [[nodiscard]] std::vector<OwnedNic> describe(const std::vector<LocalAddress>& locals) const {
    return describe_nics(locals, root_);
  }
  [[nodiscard]] OwnedNic describe_one(const LocalAddress& local) const { return std::move(describe({local})[0]); }

 private:
  fs::path root_;
};

LocalAddress on(const char* device, const char* ip = "10.1.0.5") {
  return {{"ib0:1", parse_ip(ip).value(), 24}, device, 2, {0x2c9, 0x101b, 3, "20.31.1014", 4096, false}};
}

OwnedNic full_nic() {
  const Sysfs sysfs;
  sysfs.add_nic("mlx5_0", "pci00a1:3a/00a1:3a:00.0/00a1:3b:1f.7");
  sysfs.link("devices/pci00a1:3a/00a1:3a:00.0/00a1:3b:1f.7/driver", "bus/pci/drivers/mlx5_core");
  sysfs.write("class/infiniband/mlx5_0/ports/1/rate", "10 Gb/sec (4X SDR)");
  sysfs.write("class/infiniband/mlx5_0/ports/2/rate", "200 Gb/sec (4X HDR)");
  sysfs.write("class/net/ib0/address", "00:00:10:87:fe:80:00:00:00:00:00:00:0c:42:a1:03:00:01:02:03");
  return sysfs.describe_one(on("mlx5_0"));
}

constexpr const char* kFullText = R"(    nic:
        fi_device_attr:
            name: mlx5_0
            device_id: 0x101b
            device_version: 3
            vendor_id: 0x02c9
            driver: mlx5_core
            firmware: 20.31.1014
        fi_bus_attr:
            bus_type: FI_BUS_PCI
            fi_pci_attr:
                domain_id: a1
                bus_id: 3b
                device_id: 1f
                function_id: 7
        fi_link_attr:
            address: 00:00:10:87:fe:80:00:00:00:00:00:00:0c:42:a1:03:00:01:02:03
            mtu: 4096
            speed: 200000000000
            state: FI_LINK_UP
            network_type: InfiniBand
)";

// Or "none".
std::string pci_text(const OwnedNic& nic) {
  if (nic->bus_attr->bus_type == FI_BUS_UNSPEC) return "none";
  assert_int_equal(nic->bus_attr->bus_type, FI_BUS_PCI);
  const fi_pci_attr& pci = nic->bus_attr->attr.pci;
  std::array<char, 32> text{};
  std::snprintf(text.data(), text.size(), "%04x:%02x:%02x.%x", pci.domain_id, pci.bus_id, pci.device_id,
                pci.function_id);
  return text.data();
}

Info info_with(OwnedNic nic) {
  Info info(fi_allocinfo(), fi_freeinfo);
  info->nic = nic.release();
  return info;
}

void a_nic_is_described_in_full(void**) {
  OwnedNic nic = full_nic();
  assert_int_equal(nic->fid.fclass, FI_CLASS_NIC);
  assert_true(pci_text(nic) == "00a1:3b:1f.7");
  assert_string_equal(fi_tostr(&nic->fid, FI_TYPE_FID), kFullText);
  const std::string text = fi_tostr(info_with(std::move(nic)).get(), FI_TYPE_INFO);
  assert_true(text.starts_with("fi_info:") && text.ends_with(kFullText));
}

void what_sysfs_lacks_is_left_empty(void**) {
  LocalAddress local = on("rxe0");
  local.details.firmware = "";
  local.details.ethernet = true;
  const OwnedNic nic = Sysfs().describe_one(local);
  assert_string_equal(nic->device_attr->name, "rxe0");
  assert_null(nic->device_attr->driver);
  assert_null(nic->device_attr->firmware);
  assert_true(pci_text(nic) == "none");
  assert_null(nic->link_attr->address);
  assert_int_equal(nic->link_attr->speed, 0);
  assert_int_equal(nic->link_attr->state, FI_LINK_UP);
  assert_string_equal(nic->link_attr->network_type, "Ethernet");
  assert_non_null(std::strstr(fi_tostr(&copy_nic(*nic)->fid, FI_TYPE_FID), "driver: (null)\n"));
  assert_null(Sysfs().describe_one(on("")).get());
}

void the_nearest_pci_function_counts(void**) {
  for (const auto& [parent, expected] : std::initializer_list<std::pair<const char*, const char*>>{
           {"pci0000:00/0000:00:02.0/0000:08:00.1/mlx5_core.sf.2", "0000:08:00.1"},
           {"pci0000:00/0000:00:0e.0/pci10000:e0/10000:e1:00.0", "0000:00:0e.0"},  // too wide for domain_id
           {"pci0000:00/0000:0g:00.0", "none"},
           {"platform/HISI00D1:00", "none"}}) {
    const Sysfs sysfs;
    sysfs.add_nic("nic", parent);
    assert_string_equal(pci_text(sysfs.describe_one(on("nic"))).c_str(), expected);
  }
}

void rates_are_bits_per_second(void**) {
  const Sysfs sysfs;
  for (const auto& [rate, expected] :
       std::initializer_list<std::pair<const char*, size_t>>{{"2.5 Gb/sec (1X SDR)", 2'500'000'000},
                                                             {"800 Gb/sec (4X XDR)", 800'000'000'000},
                                                             {"", 0},
                                                             {"fast", 0},
                                                             {"100 Mb/sec", 0},
                                                             {"-1 Gb/sec", 0},
                                                             {"1e300 Gb/sec", 0},
                                                             {"nan Gb/sec", 0}}) {
    sysfs.write("class/infiniband/nic/ports/2/rate", rate);
    assert_int_equal(sysfs.describe_one(on("nic"))->link_attr->speed, expected);
  }
}

void the_ports_own_speed_stands_in_for_a_missing_rate(void**) {
  LocalAddress local = on("nic");
  local.details.speed = 25'000'000'000;
  assert_int_equal(Sysfs().describe_one(local)->link_attr->speed, 25'000'000'000);
}

void each_pci_address_first_appears_with_the_leading_ip_version(void**) {
  const Sysfs sysfs;
  sysfs.add_nic("a", "0000:0a:00.0");
  sysfs.add_nic("b", "0000:0b:00.0");
  std::string text;
  for (const OwnedNic& nic :
       sysfs.describe({on("a"), on("a", "fd00:1::5"), on("b", "fd00:2::5"), on("b", "10.2.0.5")})) {
    text += pci_text(nic) + " ";
  }
  assert_string_equal(text.c_str(), "0000:0a:00.0 0000:0a:00.0 none 0000:0b:00.0 ");
}

void a_copy_outlives_its_original(void**) {
  Info original = info_with(full_nic());
  const Info copy(fi_dupinfo(original.get()), fi_freeinfo);
  assert_ptr_not_equal(copy->nic, original->nic);
  assert_ptr_not_equal(copy->nic->link_attr->address, original->nic->link_attr->address);
  original.reset();
  assert_string_equal(fi_tostr(&copy->nic->fid, FI_TYPE_FID), kFullText);
  assert_int_equal(fi_control(&copy->nic->fid, FI_DUP, nullptr), -FI_EINVAL);
  assert_int_equal(fi_control(&copy->nic->fid, FI_ENABLE, nullptr), -FI_ENOSYS);
}

void copies_leave_nothing_behind(void**) {
  const Info original = info_with(full_nic());
  const auto heap_after_copies = [&] {
    for (int round = 0; round < 1000; ++round) fi_freeinfo(fi_dupinfo(original.get()));
    return mallinfo2().uordblks;
  };
  const size_t settled = heap_after_copies();
  assert_in_range(heap_after_copies(), 0, settled + 8000);  // the smallest block, once a round, is twice that
}

void text_stays_within_the_buffer(void**) {
  const OwnedNic nic = full_nic();
  const std::string whole = std::string("before") + kFullText;
  for (size_t size = 7; size <= whole.size() + 1; ++size) {
    std::string buffer = std::string("before") + '\0' + std::string(whole.size(), '#');
    assert_int_equal(nic->fid.ops->tostr(&nic->fid, buffer.data(), size), 0);
    assert_string_equal(buffer.c_str(), whole.substr(0, size - 1).c_str());
    assert_int_equal(buffer.find_first_not_of('#', size), std::string::npos);
  }
}

}  // namespace
}  // namespace xfer::test

int main() {
  using namespace xfer::test;
  const CMUnitTest tests[] = {
      cmocka_unit_test(a_nic_is_described_in_full),
      cmocka_unit_test(what_sysfs_lacks_is_left_empty),
      cmocka_unit_test(the_nearest_pci_function_counts),
      cmocka_unit_test(rates_are_bits_per_second),
      cmocka_unit_test(the_ports_own_speed_stands_in_for_a_missing_rate),
      cmocka_unit_test(each_pci_address_first_appears_with_the_leading_ip_version),
      cmocka_unit_test(a_copy_outlives_its_original),
      cmocka_unit_test(copies_leave_nothing_behind),
      cmocka_unit_test(text_stays_within_the_buffer),
  };
  return cmocka_run_group_tests(tests, nullptr, nullptr);
}
