// Choosing paths to a peer, and sharing a transfer among them.
#include <deque>

#include "base/numa.hpp"
#include "session/pace.hpp"
#include "session/paths.hpp"

#include "cmocka.hpp"

namespace xfer {
namespace {

using namespace std::chrono_literals;

constexpr Time kStart{1h};
constexpr size_t kMiB = 1 << 20;

Name ip(const char* text) { return parse_ip(text).value(); }

// The first address is the endpoint's name. The main table routes only 172.0.0.0/8, by the last. Each address
// 10.0.N.1 has a table of its own, which leads to 100.0.N.0/24.
Paths host_with(std::initializer_list<const char*> addresses) {
  std::vector<LocalAddress> usable;
  for (const char* address : addresses) usable.insert(usable.begin(), {{address, ip(address), 24}, address, 1});
  const Name gateway_side = usable.front().interface.address;
  const auto source_for = [=](const Name& to) { return to.ip[0] == 172 ? gateway_side : ip("192.0.2.1"); };
  const auto has_route = [](const Interface& from, const Name& to) {
    return to.ip[0] == 100 && to.ip[2] == from.address.ip[2];
  };
  return {ip(*addresses.begin()).with_port(7), usable, {source_for, has_route}};
}

std::string text_of(std::span<const Path> paths) {
  std::string text;
  for (const Path& path : paths)
    text += (path.from.is_wildcard() ? "*" : path.from.ip_text()) + ">" + path.to.ip_text() + " ";
  return text;
}

void subnets_and_routes_pair_the_rails(void**) {
  const std::vector others{ip("10.0.1.2"), ip("10.0.0.2"), ip("10.9.9.2"), ip("172.16.0.2")};
  const Paths paths = host_with({"10.0.0.1", "10.0.1.1", "10.0.5.1"});
  assert_string_equal(text_of(paths.towards(ip("10.0.0.2").with_port(9), others)).c_str(),
                      "10.0.0.1>10.0.0.2 10.0.1.1>10.0.1.2 10.0.5.1>172.16.0.2 ");
  assert_string_equal(text_of(paths.towards(ip("10.9.9.2"), {})).c_str(), "*>10.9.9.2 ");
}

void tables_chosen_by_source_pair_the_rails(void**) {
  const std::vector others{ip("100.0.0.2"), ip("100.0.1.2")};
  assert_string_equal(text_of(host_with({"10.0.0.1", "10.0.1.1"}).towards(ip("100.0.1.2"), others)).c_str(),
                      "10.0.1.1>100.0.1.2 10.0.0.1>100.0.0.2 ");
}

void nics_on_one_subnet_first_get_an_address_each(void**) {
  const std::vector others{ip("10.0.0.4")};
  assert_string_equal(text_of(host_with({"10.0.0.1", "10.0.0.2"}).towards(ip("10.0.0.3"), others)).c_str(),
                      "10.0.0.1>10.0.0.3 10.0.0.2>10.0.0.4 10.0.0.2>10.0.0.3 10.0.0.1>10.0.0.4 ");
}

void paths_that_fail_take_turns(void**) {
  Paths paths = host_with({"10.0.0.1", "10.0.0.2", "10.0.0.3"});
  const std::vector<Path> all = paths.towards(ip("10.0.0.9"), {});
  for (size_t turn = 0; turn < 7; ++turn) {
    assert_true(paths.best(all) == all[turn % 3]);
    assert_int_equal(paths.mark(paths.best(all), Paths::Failure::kDial, kStart + turn * 1ms), turn < 3);
  }
  paths.forget_old_failures(kStart + 11min);
  assert_true(paths.best(all) == all[0]);
}

void a_path_that_keeps_breaking_rests_ever_longer(void**) {
  const Path path{ip("10.0.0.1"), ip("10.0.0.2")};
  for (const auto failure : {Paths::Failure::kDial, Paths::Failure::kTraffic}) {
    Paths paths = host_with({"10.0.0.1"});
    Time time = kStart;
    Duration rest{};
    for (int round = 0; round < 12; ++round) {
      for (int peer = 0; peer < 5; ++peer) paths.mark(path, failure, time);
      for (rest = {}; paths.is_resting(path, time); time += 1s) rest += 1s;
      if (round == 0) assert_true(rest == 1s);
    }
    assert_true(rest == (failure == Paths::Failure::kDial ? 4s : 256s));
  }
}

struct Wire {
  double rate;
  bool far = false;
  Pace pace{};
  std::deque<std::pair<Time, size_t>> slices{};  // with when each ends
  size_t carried = 0;
};

// Moves messages, one at a time, over wires of fixed rates. Returns the bytes a second.
double carry(std::vector<Wire>& wires, size_t size, int messages, Time& time) {
  std::vector<Contender> contenders;
  contenders.reserve(wires.size());
  for (Wire& wire : wires) contenders.push_back({&wire.pace, wire.far});
  const Time start = time;
  for (int message = 0; message < messages; ++message) {
    for (size_t left = size, missing = size; missing != 0;) {
      if (const auto share = left != 0 ? next_share(contenders, left, time) : std::nullopt) {
        Wire& wire = wires[share->contender];
        const std::chrono::duration<double> takes(static_cast<double>(share->length) / wire.rate);
        const Time free = wire.slices.empty() ? time : wire.slices.back().first;
        wire.slices.emplace_back(free + std::chrono::duration_cast<Duration>(takes), share->length);
        wire.pace.start(share->length, time);
        left -= share->length;
        continue;
      }
      const auto ends = [](const Wire& wire) { return wire.slices.empty() ? Time::max() : wire.slices.front().first; };
      Wire& first = *std::min_element(wires.begin(), wires.end(),
                                      [&](auto& one, auto& other) { return ends(one) < ends(other); });
      const auto [end, length] = first.slices.front();
      first.slices.pop_front();
      first.pace.end(length, time = end);
      first.carried += length;
      missing -= length;
    }
  }
  return static_cast<double>(size) * messages / std::chrono::duration<double>(time - start).count();
}

void rails_of_any_speed_add_up(void**) {
  for (const double rate : {5e6, 1.25e9, 50e9}) {
    for (const double slower : {1, 4}) {
      for (const size_t size : {kMiB, 64 * kMiB}) {
        std::vector<Wire> wires{{rate}, {rate / slower}};
        Time time = kStart;
        carry(wires, size, 3, time);
        assert_true(carry(wires, size, 10, time) > 0.93 * (rate + rate / slower));
      }
    }
  }
}

void a_rail_that_recovers_gets_its_share_back(void**) {
  std::vector<Wire> wires{{1e9}, {1e6}};
  Time time = kStart;
  carry(wires, kMiB, 3, time);
  assert_true(carry(wires, kMiB, 500, time) > 0.95e9);
  wires[1].rate = 1e9;
  carry(wires, kMiB, 2000, time);
  assert_true(carry(wires, kMiB, 10, time) > 1.9e9);
}

void the_rail_near_the_buffer_is_preferred(void**) {
  std::vector<Wire> wires{{1e9, true}, {1e9}};
  Time time = kStart;
  carry(wires, kMiB, 10, time);
  assert_true(wires[1].carried > wires[0].carried * 3 / 2 && wires[0].carried != 0);
  assert_int_equal(numa_node_of_device("/proc/self"), -1);
}

}  // namespace
}  // namespace xfer

int main() {
  using namespace xfer;
  const CMUnitTest tests[] = {
      cmocka_unit_test(subnets_and_routes_pair_the_rails),
      cmocka_unit_test(tables_chosen_by_source_pair_the_rails),
      cmocka_unit_test(nics_on_one_subnet_first_get_an_address_each),
      cmocka_unit_test(paths_that_fail_take_turns),
      cmocka_unit_test(a_path_that_keeps_breaking_rests_ever_longer),
      cmocka_unit_test(rails_of_any_speed_add_up),
      cmocka_unit_test(a_rail_that_recovers_gets_its_share_back),
      cmocka_unit_test(the_rail_near_the_buffer_is_preferred),
  };
  return cmocka_run_group_tests(tests, nullptr, nullptr);
}
