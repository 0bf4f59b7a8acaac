// The linker sends the provider's calls here: see SIMULATED_CALLS in Makefile.include.
#include "sim/system.hpp"

#include <poll.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/timerfd.h>

#include <algorithm>

#include "sim/blocking_call.hpp"
#include "sim/check.hpp"
#include "sim/dice.hpp"

namespace xfer::sim {
namespace {

// Descriptors are only numbers, and are never ready, since every process that runs is given its turn in any case.
// Real ones would run out in a crowd.
constexpr int kFirstDescriptor = 1 << 20;
int next_descriptor = kFirstDescriptor;

Dice entropy(0);

Time read_clock() {
  // More readings than one look around takes: the call is spinning until it may sleep.
  constexpr unsigned kSpinning = 8;
  BlockingCall* call = BlockingCall::running();
  if (call != nullptr && ++call->clock_readings > kSpinning) present += std::chrono::microseconds(20);
  return present;
}

}  // namespace

void restart_system(uint64_t seed) {
  present = Time(std::chrono::hours(1));
  entropy = Dice(~seed);
  next_descriptor = kFirstDescriptor;
}

// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming)
extern "C" {

// std::chrono::steady_clock::now
Duration::rep __wrap__ZNSt6chrono3_V212steady_clock3nowEv() { return read_clock().time_since_epoch().count(); }

ssize_t __wrap_getrandom(void* buffer, size_t length, unsigned /*flags*/) {
  std::generate_n(static_cast<uint8_t*>(buffer), length, [] { return static_cast<uint8_t>(entropy.any()); });
  return static_cast<ssize_t>(length);
}

int __wrap_ppoll(pollfd* /*descriptors*/, nfds_t /*count*/, const timespec* /*limit*/, const sigset_t* /*mask*/) {
  SIM_CHECK(BlockingCall::running() != nullptr);
  BlockingCall::running()->sleep();
  return 0;
}

int __wrap_epoll_create1(int /*flags*/) { return next_descriptor++; }
int __wrap_epoll_ctl(int /*set*/, int /*operation*/, int /*descriptor*/, epoll_event* /*event*/) { return 0; }
int __wrap_epoll_wait(int /*set*/, epoll_event* /*events*/, int /*count*/, int /*timeout*/) { return 0; }

int __wrap_timerfd_create(int /*clock*/, int /*flags*/) { return next_descriptor++; }
int __wrap_timerfd_settime(int /*timer*/, int /*flags*/, const itimerspec* /*next*/, itimerspec* /*old*/) { return 0; }

int __wrap_eventfd(unsigned /*value*/, int /*flags*/) { return next_descriptor++; }
int __wrap_eventfd_read(int /*descriptor*/, eventfd_t* /*value*/) { return 0; }
int __wrap_eventfd_write(int /*descriptor*/, eventfd_t /*value*/) { return 0; }

int __real_close(int descriptor);
int __wrap_close(int descriptor) { return descriptor >= kFirstDescriptor ? 0 : __real_close(descriptor); }
}
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)

}  // namespace xfer::sim
