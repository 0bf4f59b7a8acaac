#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <utility>

#include "cuda/state.hpp"

namespace stand_in {
namespace {

State* current = nullptr;

[[gnu::constructor]] void begin() {
  current = new State;
  pthread_atfork(nullptr, nullptr, [] {
    static std::vector<State*>* const parents = new std::vector<State*>;
    parents->push_back(std::exchange(current, new State));
    context_stack().clear();
  });
}

template <typename Use>
auto locked(Use use) {
  const std::lock_guard lock(state().mutex);
  return use(state());
}

uint64_t total(const std::map<std::string, uint64_t, std::less<>>& counts, const char* name) {
  uint64_t sum = 0;
  for (const auto& [each, count] : counts) sum += name == nullptr || each == name ? count : 0;
  return sum;
}

void reset_contexts() {
  locked([](State& all) {
    ++all.resets;
    all.registered.clear();
  });
}

size_t open_handles() {
  return locked([](State& all) {
    return std::ranges::count(all.allocations, Allocation::Kind::kImported,
                              [](const auto& entry) { return entry.second.kind; });
  });
}

}  // namespace

State& state() { return *current; }

std::vector<CUcontext>& context_stack() {
  thread_local std::vector<CUcontext> stack;
  return stack;
}

CUstreamCaptureMode& capture_mode() {
  thread_local CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
  return mode;
}

Call::Call(const char* name, const void* caller, Needs needs) : name_(name) {
  if (name_.ends_with("_v2")) name_.remove_suffix(3);
  const auto [known, is_new] = state_.is_plugin.try_emplace(caller);
  if (Dl_info place{}; is_new) known->second = dladdr(caller, &place) != 0 && strstr(place.dli_fname, "libxfer-fi");
  is_bound_ = known->second || state_.tests_rules;
  static const bool is_stub = std::getenv("CUDA_STAND_IN_STUB") != nullptr;
  if (is_stub) refusal = CUDA_ERROR_STUB_LIBRARY;
  if (!is_stub && needs != kNothing && !state_.is_started) refusal = CUDA_ERROR_NOT_INITIALIZED;
  if (refusal == CUDA_SUCCESS && needs == kContext && context_stack().empty()) {
    violate(rule::context, "none is current");
    refusal = CUDA_ERROR_INVALID_CONTEXT;
  }
  if (!is_bound_) return;
  static constexpr std::array kUnsafe{"cuEventQuery",        "cuStreamSynchronize", "cuMemHostRegister",
                                      "cuMemHostUnregister", "cuIpcOpenMemHandle",  "cuIpcCloseMemHandle"};
  if (capture_mode() != CU_STREAM_CAPTURE_MODE_RELAXED && std::count(kUnsafe.begin(), kUnsafe.end(), name_) != 0)
    violate(rule::capture, "the thread's mode is not relaxed");
  ++state_.calls[std::string(name_)];
  if (state_.is_forbidden) violate(rule::forbidden, "the application has forbidden CUDA");
  const auto failure = state_.failures.find(name_);
  if (failure == state_.failures.end() || failure->second.count == 0) return;
  if (failure->second.after == 0) refusal = CUDA_ERROR_UNKNOWN;
  --(failure->second.after != 0 ? failure->second.after : failure->second.count);
}

void Call::violate(const char* rule, const char* what) const {
  if (!is_bound_) return;
  ++state_.violations[rule];
  if (state_.tests_rules) return;
  const std::string line = std::string("cuda-stand-in: ") + rule + ": " + std::string(name_) + ": " + what + "\n";
  std::fputs(line.c_str(), stderr);
  const char* path = std::getenv("CUDA_STAND_IN_REPORT");
  if (FILE* report = path != nullptr ? std::fopen(path, "ae") : nullptr) {
    std::fputs(line.c_str(), report);
    std::fclose(report);
  }
}

}  // namespace stand_in

using namespace stand_in;

extern "C" constinit const Control cuda_stand_in = {
    .violations = [](const char* rule) { return locked([&](State& all) { return total(all.violations, rule); }); },
    .reset_violations = [] { locked([](State& all) { all.violations.clear(); }); },
    .test_rules = [] { locked([](State& all) { all.tests_rules = true; }); },
    .calls = [](const char* name) { return locked([&](State& all) { return total(all.calls, name); }); },
    .open_handles = open_handles,
    .forbid_calls = [](bool forbidden) { locked([&](State& all) { all.is_forbidden = forbidden; }); },
    .hold_copies = [](bool held) { locked([&](State& all) { all.holds_copies = held; }); },
    .fail_call = [](const char* name, uint64_t after,
                    uint64_t count) { locked([&](State& all) {
                                        all.failures[name] = {after, count};
                                      }); },
    .reset_contexts = reset_contexts,
    .open_pages = [](uintptr_t page) { return locked([&](State&) { return open_pages(page); }); },
};
