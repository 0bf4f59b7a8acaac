// Address vectors that processes share by name.
#include <unistd.h>

#include <list>

#include "fixture/host.hpp"
#include "fixture/process.hpp"

namespace scenarios {
namespace {

const char* own_name() {
  static const std::string name = "job " + std::to_string(getpid()) + "/" + std::to_string(now_ms());
  return name.c_str();
}

Options named(uint64_t flags = 0) {
  return {.caps = kMessageCaps | FI_SHARED_AV, .av_name = own_name(), .av_flags = flags};
}

int refusal_of(const char* name, uint64_t flags) {
  const Node node({.enable = false});
  fi_av_attr attributes{};
  attributes.name = name;
  attributes.flags = flags;
  fid_av* av = nullptr;
  return -fi_av_open(node.domain, &attributes, &av, nullptr);
}

SCENARIO(named_vectors_show_each_change_to_every_process_at_once, kAnyLink) {
  own_name();
  Process reader([](const Wire& wire) {
    wire.await();
    Node node(named(FI_READ));
    wire.signal();
    for (uint64_t seed = 0; seed < 2; ++seed) {
      wire.await_idle();
      node.send_and_wait(kLarge, node.av_map[0], seed);
    }
    const Address name = node.name();
    CHECK_EQ(fi_av_insert(node.av, &name, 1, nullptr, 0, nullptr), -FI_EACCES);
  });
  const Node writer(named());
  reader.signal();
  reader.await();
  std::array<Node, 2> peers{Node(), Node()};
  // The second takes the index of the first.
  for (uint64_t seed = 0; seed < peers.size(); ++seed) {
    fi_addr_t address = writer.insert(peers[seed].name());
    CHECK_EQ(address, 0);
    reader.signal();
    peers[seed].receive_and_check(kLarge, seed);
    CHECK_OK(fi_av_remove(writer.av, &address, 1, 0));
  }
  reader.join();
}

SCENARIO(named_vectors_agree_however_their_writers_race, kNoTraffic) {
  constexpr uint16_t kWriters = 4;
  constexpr uint16_t kEach = 200;
  own_name();
  std::list<Process> writers;
  for (uint16_t number = 0; number < kWriters; ++number) {
    writers.emplace_back([number](const Wire& wire) {
      wire.await();
      const Node node(named());
      Address address = node.name();
      std::array<fi_addr_t, kEach> given{};
      for (uint16_t count = 0; count < kEach; ++count) {
        address.v4.sin_port = htons(1 + number * kEach + count);
        given[count] = node.insert(address);
      }
      wire.put(&given, sizeof given);
      wire.await();
    });
  }
  for (const Process& writer : writers) writer.signal();
  const Node node(named());
  uint16_t port = 0;
  for (const Process& writer : writers) {
    std::array<fi_addr_t, kEach> given{};
    writer.get(&given, sizeof given);
    for (const fi_addr_t address : given) {
      Address found{};
      size_t size = sizeof found;
      CHECK_OK(fi_av_lookup(node.av, address, &found, &size));
      CHECK(ntohs(found.v4.sin_port) == ++port && address < kWriters * kEach);
    }
  }
  for (Process& writer : writers) {
    writer.signal();
    writer.join();
  }
}

SCENARIO(named_vectors_last_as_long_as_any_holder_and_leave_nothing, kNoTraffic) {
  own_name();
  const auto hold = [](const Wire& wire) {
    wire.await();
    const Node node(named());
    const fi_addr_t address = node.insert(node.name());
    wire.put(&address, sizeof address);
    wire.await();
  };
  std::array<Process, 3> holders{Process(hold), Process(hold), Process(hold)};
  CHECK_EQ(refusal_of(own_name(), FI_READ), FI_ENOENT);
  for (size_t index = 0; index < holders.size(); ++index) {
    holders[index].signal();
    fi_addr_t address = 0;
    holders[index].get(&address, sizeof address);
    CHECK_EQ(address, index);
    if (index != 0) holders[index - 1].kill();
  }
  CHECK(read_file("/proc/net/unix").find(own_name()) != std::string::npos);
  holders.back().kill();
  IDLE_UNTIL(read_file("/proc/net/unix").find(own_name()) == std::string::npos);
  CHECK_EQ(refusal_of(own_name(), FI_READ), FI_ENOENT);

  const std::vector<int> descriptors = open_descriptors();
  {
    const Node node(named());
    CHECK_EQ(node.insert(node.name()), 0);
  }
  CHECK(open_descriptors() == descriptors);
}

SCENARIO(named_vectors_refuse_bad_names_and_give_up_on_stopped_holders, kNoTraffic) {
  own_name();
  Process holder([](const Wire& wire) {
    const Node node(named());
    wire.signal();
    wire.await();
  });
  CHECK_EQ(refusal_of("", 0), FI_EINVAL);
  CHECK_EQ(refusal_of(std::string(81, 'x').c_str(), 0), FI_EINVAL);
  CHECK_EQ(refusal_of(nullptr, FI_READ), FI_EINVAL);
  holder.await();
  holder.stop();
  set("PEER_DEADLINE", "200ms");
  CHECK_EQ(refusal_of(own_name(), 0), FI_ETIMEDOUT);
  holder.kill();
}

}  // namespace
}  // namespace scenarios
