#pragma once

#include <pthread.h>

#include <csignal>
#include <system_error>
#include <thread>
#include <utility>

#include "base/error.hpp"

namespace xfer {

// Starts a thread with every signal blocked, so that the application's handlers run only on its own threads.
template <typename Body>
std::thread start_thread(const char* name, Body body) {
  struct SignalsBlocked {
    sigset_t before{};
    SignalsBlocked() {
      sigset_t all;
      sigfillset(&all);
      pthread_sigmask(SIG_SETMASK, &all, &before);
    }
    ~SignalsBlocked() { pthread_sigmask(SIG_SETMASK, &before, nullptr); }
  } const blocked;
  try {
    std::thread thread(std::move(body));
    pthread_setname_np(thread.native_handle(), name);
    return thread;
  } catch (const std::system_error& failure) {
    throw Error(FI_ENOMEM, format("cannot start the thread %s: %s", name, failure.what()));
  }
}

}  // namespace xfer
