// What the parts of the stand-in share.
#pragma once

#include <cuda.h>

#include <array>
#include <deque>
#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "cuda/stand_in.hpp"

struct CUctx_st {
  int ordinal;
  bool is_active = false;
  unsigned flags = 0;
};

struct CUstream_st {
  struct Copy {
    char* to;
    const char* from;
    size_t size;
  };

  CUcontext context;
  uint64_t resets;  // before it was made
  std::deque<Copy> waiting{};
  uint64_t finished = 0;
};

struct CUevent_st {
  CUstream stream = nullptr;
  uint64_t copies = 0;  // on that stream, before it
  unsigned queries = 0;
};

namespace stand_in {

struct Allocation {
  enum class Kind : uint8_t { kPlain, kManaged, kPooled, kImported };

  Kind kind;
  uintptr_t start;
  size_t size;
  uint64_t id;
  CUcontext context;
  char* bytes;
  size_t offset;  // in the file
  bool is_ordered = false;
  // Of an import.
  int owner = 0;
  uintptr_t owners_start = 0;
};

struct State {
  struct Failure {
    uint64_t after;
    uint64_t count;
  };

  // Null for host memory.
  Allocation* allocation_at(uintptr_t address);

  std::mutex mutex;
  bool is_started = false;
  std::array<CUctx_st, 2> contexts{{{0}, {1}}};

  int file = -1;          // whose pages are those of all device memory
  char* bytes = nullptr;  // the same, writable
  size_t used_bytes = 0;
  uintptr_t addresses = 0;  // the next that is new
  std::map<size_t, std::vector<uintptr_t>> freed;
  std::map<uintptr_t, Allocation> allocations;
  std::map<uintptr_t, size_t> registered;  // host memory
  uint64_t ids = 0;
  uint64_t resets = 0;

  bool tests_rules = false;
  bool is_forbidden = false;
  bool holds_copies = false;
  std::map<std::string, uint64_t, std::less<>> violations;
  std::map<std::string, uint64_t, std::less<>> calls;
  std::map<std::string, Failure, std::less<>> failures;
  std::map<const void*, bool> is_plugin;  // by return address
};

// A forked child has a new one.
State& state();
std::vector<CUcontext>& context_stack();
CUstreamCaptureMode& capture_mode();
int open_pages(uintptr_t page);

// One call of the API, with the lock.
class Call {
 public:
  enum Needs : uint8_t { kNothing, kStart, kContext };

  Call(const char* name, const void* caller, Needs needs);

  State* operator->() const { return &state_; }
  // Does nothing unless the rules bind the caller.
  void violate(const char* rule, const char* what) const;

  CUresult refusal = CUDA_SUCCESS;

 private:
  State& state_ = state();
  std::lock_guard<std::mutex> lock_{state_.mutex};
  std::string_view name_;
  bool is_bound_ = false;
};

}  // namespace stand_in

// Begins each function of the API.
#define STAND_IN_CALL(needs)                                                                   \
  const ::stand_in::Call call(__func__, __builtin_return_address(0), ::stand_in::Call::needs); \
  if (call.refusal != CUDA_SUCCESS) return call.refusal
