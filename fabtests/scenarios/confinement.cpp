// Processes that are allowed little: lockable memory, descriptors, system calls, cores, or a view of the host.
#include <fcntl.h>
#include <sched.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>

#include <algorithm>

#include "fixture/host.hpp"
#include "fixture/log.hpp"
#include "fixture/process.hpp"
#include "fixture/region.hpp"
#include "fixture/two_hosts.hpp"

namespace scenarios {
namespace {

constexpr uid_t kSomeUser = 47001;

void become(uid_t user) {
  CHECK_OK(setresgid(user, user, user));
  CHECK_OK(setresuid(user, user, user));
}

// Both sides call it: each tier, a write and a read of `largest` bytes, and an atomic.
void use_everything(const Wire& wire, size_t largest) {
  Node node(kOneSidedOptions);
  Buffer memory(largest);
  const Region region(node, memory, 1);
  const fi_addr_t peer = wire.meet(node);
  for (const size_t size : {kTierSizes[0], kTierSizes[1], kTierSizes[2], kTierSizes[3], largest}) {
    Buffer source(size, size);
    node.send(source, peer, size);
    node.receive_and_check(size, size);
    node.done(source);
  }
  write_and_wait(node, largest, region.at(peer), 1);
  read_and_check(node, largest, region.at(peer), 1);
  uint64_t fetched = 0;
  start_fetch_add(node, &fetched, region.at(peer));
  node.done(&fetched);
  wire.signal();
  wire.await();
}

// `confine` returns in the process that is to go on.
void run_confined(const std::function<void(int side)>& confine, size_t largest = kMiB) {
  const Process other([&](const Wire& wire) {
    confine(1);
    use_everything(wire, largest);
  });
  confine(0);
  use_everything(other, largest);
}

SCENARIO(confined_to_an_ordinary_user_with_8_mib_to_lock, kNeedsRoot) {
  run_confined(
      [](int) {
        limit_locked_memory(8 * kMiB);
        become(kSomeUser);
      },
      on_verbs() ? 9 * kMiB : 32 * kMiB);
}

SCENARIO(confined_to_8_mib_a_32_mib_message_arrives, kVerbsOnly | kFullOnly) {
  run_confined([](int) { limit_locked_memory(8 * kMiB); }, 32 * kMiB);
}

// Traffic of every kind would pin all that there is, and leave nothing for a newcomer.
SCENARIO(confined_to_8_mib_a_busy_process_still_takes_peers, kVerbsOnly) {
  limit_locked_memory(8 * kMiB);
  Pair pair;
  for (const size_t size : {3 * kMiB / 2, kMiB, 2 * kMiB}) pair.transfer(size);
  std::deque<Node> newcomers(2);
  for (Node& node : newcomers) transfer(node, node.insert(pair.b.name()), pair.b, kLarge, 1);
}

SCENARIO(confined_without_cross_memory_attach_or_userfaultfd, kAnyLink) {
  run_confined([](int) {
    for (const long call : {SYS_process_vm_readv, SYS_process_vm_writev, SYS_userfaultfd, SYS_membarrier})
      forbid_system_call(call);
  });
}

SCENARIO(confined_to_one_core, kAnyLink) {
  cpu_set_t cores;
  CPU_ZERO(&cores);
  CPU_SET(sched_getcpu(), &cores);
  CHECK_OK(sched_setaffinity(0, sizeof cores, &cores));
  run_confined([](int) {});
}

void enter_namespaces(int kinds) {
  CHECK_OK(unshare(kinds));
  const pid_t child = fork();
  if (child != 0) _exit(reap(child, patience_ms()) == 0 ? 0 : 1);
}

SCENARIO(confined_to_another_pid_namespace, kNeedsRoot) {
  run_confined([](int side) {
    if (side == 1) enter_namespaces(CLONE_NEWPID | CLONE_NEWIPC | CLONE_NEWNS);
  });
}

SCENARIO(confined_to_another_user_namespace, kAnyLink) {
  const pid_t probe = fork_dependent();
  if (probe == 0) _exit(unshare(CLONE_NEWUSER));
  if (reap(probe, patience_ms()) != 0) skip("the kernel gives this user no user namespace");
  run_confined([](int side) {
    if (side == 1) enter_namespaces(CLONE_NEWUSER);
  });
}

// Shared memory does not lead from one to the other, so verbs is chosen. Each host does this by itself.
SCENARIO(confined_to_two_network_namespaces, kTwoHosts | kNeedsRoot | kNotOnIwarp) {
  const std::array containers{Container(1), Container(2)};
  Process([&](const Wire& /*wire*/) { run_confined([&](int side) { containers.at(side).enter(); }); }).join();
}

SCENARIO(another_users_endpoint_shares_no_memory, kShmOnly | kNeedsRoot | kNoTraffic) {
  const auto expect_refusal = [](const Wire& wire) {
    Node node;
    CHECK_OK(node.sendmsg({.peer = wire.meet(node), .context = context(0)}, 0));
    check_says(cause_of(node, node.failed(context(0), FI_EACCES)), "belongs to user");
    wire.signal();
    wire.await();
    CHECK_EQ(node.counts().sessions, 0);
  };
  const Process stranger([&](const Wire& wire) {
    become(kSomeUser);
    expect_refusal(wire);
  });
  expect_refusal(stranger);
}

// A caller that skips xfer's own check of whom it calls.
SCENARIO(another_users_call_is_hung_up_on, kShmOnly | kNeedsRoot | kNoTraffic) {
  const Process stranger([](const Wire& wire) {
    become(kSomeUser);
    Address name{};
    wire.get(&name, sizeof name);
    const std::string path = "xfer/ipv4/" + std::to_string(ntohs(name.v4.sin_port));
    sockaddr_un address{AF_UNIX, {}};
    path.copy(&address.sun_path[1], path.size());
    const int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0);
    CHECK_OK(connect(fd, reinterpret_cast<sockaddr*>(&address), offsetof(sockaddr_un, sun_path) + 1 + path.size()));
    char byte = 0;
    IDLE_UNTIL(recv(fd, &byte, 1, 0) == 0);
    wire.signal();
  });
  const Node node;
  const Address name = node.name();
  stranger.put(&name, sizeof name);
  stranger.await();
}

void leave_descriptors(int count) {
  for (int fd = 0; fd < open_descriptors().back(); fd = open("/dev/null", O_RDONLY)) {
  }
  const rlim_t most = open_descriptors().back() + 1 + count;
  const rlimit limit{most, most};
  CHECK_OK(setrlimit(RLIMIT_NOFILE, &limit));
}

// Whichever side runs out, and at whichever step, it is the sender that hears.
SCENARIO(running_out_of_descriptors_fails_at_once_and_names_the_limit, kMeasuresMemory | kUncounted) {
  set("PEER_DEADLINE", "0");
  for (int round = 0; round < (on_shm() ? 4 : 2); ++round) {
    const Note note("round", round);
    const bool sender_lacks = round % 2 == 0;
    const Process both([&](const Wire& /*wire*/) {
      const Process receiver([&](const Wire& wire) {
        const Node node;
        if (!sender_lacks) leave_descriptors(round / 2);
        wire.meet(node);
        wire.await();
      });
      Node node;
      if (sender_lacks) leave_descriptors(round / 2);
      CHECK_OK(node.sendmsg({.peer = receiver.meet(node), .context = context(0)}, FI_DELIVERY_COMPLETE));
      check_says(cause_of(node, node.failed(context(0), FI_EMFILE)), "RLIMIT_NOFILE (ulimit -n) is ");
      receiver.signal();
    });
  }
}

SCENARIO(running_out_of_lockable_memory_fails_at_once_and_names_the_limit, kVerbsOnly | kNoTraffic) {
  set("PEER_DEADLINE", "0");
  const Process poor([](const Wire& wire) {
    limit_locked_memory(64 * kKiB);
    Node node;
    CHECK_OK(node.sendmsg({.peer = wire.meet(node), .context = context(0)}, 0));
    const std::string cause = cause_of(node, node.failed(context(0), FI_ENOMEM));
    check_says(cause, "KiB more");
    check_says(cause, "RLIMIT_MEMLOCK (ulimit -l) is 64 KiB");
    wire.await();
  });
  Node node;
  CHECK_OK(node.sendmsg({.peer = poor.meet(node), .context = context(0)}, 0));
  check_says(cause_of(node, node.failed(context(0), FI_ENOMEM)), "its RLIMIT_MEMLOCK (ulimit -l) is 64 KiB");
  poor.signal();
}

// Then nothing can be left behind, however the process ends.
SCENARIO(no_file_has_a_name, kAnyLink) {
  const std::vector<int> before = open_descriptors();
  Pair pair;
  pair.transfer(kLarge);
  for (const int fd : open_descriptors()) {
    if (std::count(before.begin(), before.end(), fd) != 0) continue;
    const std::string name = target_of(fd);
    const Note note(name.c_str());
    CHECK(!name.starts_with('/') || name.starts_with("/memfd:") || name.starts_with("/dev/infiniband/") ||
          name.starts_with("/proc/"));
  }
  CHECK(read_file("/proc/self/maps").find("/dev/shm/") == std::string::npos);
  check_says(read_file("/proc/net/unix"), "@xfer/ipv4/" + std::to_string(ntohs(pair.a.name().v4.sin_port)));
}

}  // namespace
}  // namespace scenarios
