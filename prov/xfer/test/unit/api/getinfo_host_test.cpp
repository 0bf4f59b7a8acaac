// What fi_getinfo does on this host, with or without an RDMA device, while FI_LOG_LEVEL is unset.
#include <algorithm>
#include <filesystem>
#include <fstream>
#include <set>

#include "base/network.hpp"

#include "unit/api/getinfo_query.hpp"

namespace xfer::test {
namespace {

namespace fs = std::filesystem;

std::vector<fs::path> children(const fs::path& directory) {
  std::error_code absent;
  return {fs::directory_iterator(directory, absent), fs::directory_iterator()};
}

std::string first_line(const fs::path& file) {
  std::string line;
  std::getline(std::ifstream(file), line);
  return line;
}

bool has_device(const fi_info* entry) {
  return fs::exists(fs::path("/sys/class/infiniband") / entry->domain_attr->name);
}

std::vector<std::string> domains(const Query& query, bool with_device_only = false) {
  std::vector<std::string> names;
  const Answer answer = ask(query);
  for (const fi_info* entry : answer.entries) {
    if (!with_device_only || has_device(entry)) names.emplace_back(entry->domain_attr->name);
  }
  return names;
}

void devices_come_first_and_are_those_that_sysfs_shows(void**) {
  const Info hints = named_hints();
  hints->ep_attr->type = FI_EP_RDM;
  const Answer answer = ask({hints.get()});
  assert_false(answer.entries.empty());
  assert_true(std::is_partitioned(answer.entries.begin(), answer.entries.end(), has_device));
  assert_true(answer.log.empty());

  std::set<std::string> interfaces;
  for (const Interface& interface : list_interfaces()) interfaces.insert(interface.name);
  for (const fs::path& device : children("/sys/class/infiniband")) {
    const std::string name = device.filename();
    for (const fs::path& port : children(device / "ports")) {
      const std::string interface = first_line(port / "gid_attrs/ndevs/0");
      if (first_line(port / "state") != "4: ACTIVE" || !interfaces.contains(interface)) continue;
      for (const std::string& item : {name, name + ":" + port.filename().string(), interface}) {
        const Variable devices("FI_XFER_DEVICES", item);
        assert_string_equal(granted({hints.get()})->domain_attr->name, name.c_str());
      }
      const Variable devices("FI_XFER_DEVICES", name + ":200");
      assert_refused({hints.get()}, {name + ":200", "matches nothing", name + ":" + port.filename().string()});
    }
  }
}

void only_entries_with_a_device_have_a_nic(void**) {
  const Info hints = named_hints();
  const Answer answer = ask({hints.get()});
  assert_false(answer.entries.empty());
  for (const fi_info* entry : answer.entries) {
    assert_int_equal(entry->nic != nullptr, has_device(entry));
    if (entry->nic == nullptr) continue;
    assert_string_equal(entry->nic->device_attr->name, entry->domain_attr->name);
    const fi_link_attr& link = *entry->nic->link_attr;
    assert_int_equal(link.state, FI_LINK_UP);
    assert_in_range(link.mtu, 256, 4096);
    assert_non_null(link.address);
    const std::vector<fs::path> ports =
        children(fs::path("/sys/class/infiniband") / entry->domain_attr->name / "ports");
    assert_true(std::any_of(ports.begin(), ports.end(), [&](const fs::path& port) {
      return first_line(port / "link_layer") == link.network_type &&
             std::stod(first_line(port / "rate")) * 1e9 == static_cast<double>(link.speed);
    }));
  }
}

void addresses_without_a_device_are_offered_only_by_name(void**) {
  const Info hints = named_hints();
  const std::vector<std::string> all = domains({hints.get()});
  const std::vector<std::string> devices = domains({hints.get()}, true);
  assert_true(devices.size() < all.size());
  assert_true(domains({}) == devices);
  for (const char* providers : {"xfer", "XFER", "tcp,xfer"}) {
    const Variable filter("FI_PROVIDER", providers);
    assert_true(domains({}) == all);
  }
  for (const char* providers : {"^tcp", "^tcp,xfer", "xfer2"}) {
    const Variable filter("FI_PROVIDER", providers);
    assert_true(domains({}) == devices);
  }
}

void links_restrict_the_entries(void**) {
  const Info hints = named_hints();
  const std::vector<std::string> devices = domains({hints.get()}, true);
  const Variable shm("FI_XFER_LINKS", "shm");
  assert_false(domains({hints.get()}).empty());
  assert_true(domains({hints.get()}, true).empty());
  assert_true(domains({}).empty());
  const Variable verbs("FI_XFER_LINKS", "verbs");
  {
    // First, since a message is shown once, and a host without a device gives this one below too.
    const Variable loopback("FI_XFER_DEVICES", "127.0.0.1");
    assert_refused({hints.get()}, {"FI_XFER_LINKS allows only verbs, but ", "Remedy: "});
  }
  assert_true(domains({hints.get()}) == devices);
}

void assert_fails_silently(const Query& query) {
  const Answer answer = ask(query);
  assert_true(answer.entries.empty());
  assert_true(answer.log.empty());
}

void a_bad_setting_is_shown_once_to_those_who_name_xfer(void**) {
  const Info hints = named_hints();
  const Variable limit("FI_XFER_EAGER_LIMIT", "64q");
  assert_fails_silently({});
  assert_refused({hints.get()}, {"FI_XFER_EAGER_LIMIT", "64q", "from 4k to 16m"});
  assert_fails_silently({hints.get()});

  const Variable filter("FI_PROVIDER", "xfer");
  const Variable mended("FI_XFER_EAGER_LIMIT", "64k");
  granted({});
  const Variable devices("FI_XFER_DEVICES", "%n%s");
  assert_refused({}, {"FI_XFER_DEVICES", "%n%s", "127.0.0.1/8 (lo)"});
}

void a_refused_hint_is_not_shown_unasked(void**) {
  const Info hints = named_hints();
  const Variable no_gpu("FI_XFER_GPU", "never");
  hints->caps = FI_HMEM;  // Open MPI 5 always tries this first
  assert_fails_silently({hints.get()});
}

// Before any call. An emulator has threads of its own.
const size_t kThreadsAtStart = children("/proc/self/task").size();

void calls_leave_no_descriptor_or_thread(void**) {
  const Info hints = named_hints();
  granted({hints.get()});  // librdmacm keeps a device open from its first use
  const size_t descriptors = children("/proc/self/fd").size();
  for (int round = 0; round < 3; ++round) granted({hints.get(), "127.0.0.1", "7"});
  assert_int_equal(children("/proc/self/fd").size(), descriptors);
  assert_int_equal(children("/proc/self/task").size(), kThreadsAtStart);
}

void settings_are_listed_with_their_help(void**) {
  fi_param* parameters = nullptr;
  int count = 0;
  assert_int_equal(fi_getparams(&parameters, &count), 0);
  std::string help;
  for (int index = 0; index < count; ++index) {
    if (!std::string_view(parameters[index].name).starts_with("FI_XFER_")) continue;
    assert_int_equal(parameters[index].type, FI_PARAM_STRING);
    if (std::string_view(parameters[index].name) == "FI_XFER_EAGER_LIMIT") help = parameters[index].help_string;
  }
  fi_freeparams(parameters);
  assert_true(help.find("from 4k to 16m") != std::string::npos && help.ends_with("(default: 32k)"));
}

}  // namespace
}  // namespace xfer::test

int main() {
  using namespace xfer::test;
  start_libfabric(nullptr);
  const auto clear = clear_fabric_variables;
  const CMUnitTest tests[] = {
      cmocka_unit_test_setup(devices_come_first_and_are_those_that_sysfs_shows, clear),
      cmocka_unit_test_setup(only_entries_with_a_device_have_a_nic, clear),
      cmocka_unit_test_setup(addresses_without_a_device_are_offered_only_by_name, clear),
      cmocka_unit_test_setup(links_restrict_the_entries, clear),
      cmocka_unit_test_setup(a_bad_setting_is_shown_once_to_those_who_name_xfer, clear),
      cmocka_unit_test_setup(a_refused_hint_is_not_shown_unasked, clear),
      cmocka_unit_test_setup(calls_leave_no_descriptor_or_thread, clear),
      cmocka_unit_test_setup(settings_are_listed_with_their_help, clear),
  };
  return cmocka_run_group_tests(tests, nullptr, nullptr);
}
