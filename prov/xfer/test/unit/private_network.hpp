// A network namespace with known interfaces and routes, and no RDMA device behind any of them.
#pragma once

#include <sched.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <string>

namespace xfer::test {

inline bool unshare_network() {
  if (unshare(CLONE_NEWNET) == 0) return true;
  const uid_t user = geteuid();
  if (unshare(CLONE_NEWUSER | CLONE_NEWNET) != 0) return false;
  std::ofstream map("/proc/self/uid_map");
  return static_cast<bool>(map << "0 " << user << " 1" << std::flush);
}

// Moves this process there. The best default routes leave by "wan", which the kernel lists after "lan".
//   lan   10.1.0.5/24   fd00:1::5/64   fe80::5/64
//   wan   10.2.0.5/20   fd00:2::5/64   fe80::6/64
//   twin  10.1.0.6/24
//   off   10.3.0.5/24, down
inline bool enter_private_network() {
  constexpr const char* kScript = R"(
    set -e
    PATH=$PATH:/usr/sbin:/sbin
    for name in lan wan twin off; do
      ip link add $name type dummy 2>/dev/null || { ip link add $name type veth peer name $name-end; ip link set $name-end addrgenmode none; ip link set $name-end up; }
    done
    for name in lan wan twin; do ip link set $name addrgenmode none; done
    for name in lo lan wan twin; do ip link set $name up; done
    ip address add 10.1.0.5/24 dev lan
    ip address add 10.2.0.5/20 dev wan
    ip address add 10.1.0.6/24 dev twin
    ip address add 10.3.0.5/24 dev off
    ip address add fd00:1::5/64 dev lan nodad
    ip address add fe80::5/64 dev lan nodad
    ip address add fe80::6/64 dev wan nodad
    ip address add fd00:2::5/64 dev wan nodad
    ip route add default via 10.1.0.1 dev lan metric 100
    ip route add default via 10.2.0.1 dev wan metric 20
    ip route add default via fd00:1::1 metric 256
    ip route add default via fd00:2::1 metric 26
    ip route add unreachable 10.9.0.0/16
  )";
  if (unshare_network() && std::system(kScript) == 0) return true;
  std::puts("no private network: it needs network namespaces, IPv6, veth or dummy interfaces, and iproute2");
  return false;
}

// The exit status that the test harness counts as a skip.
inline constexpr int kSkipped = 77;

}  // namespace xfer::test
