// Control of a stand-in for libcuda.so.1, which is for tests only. It has two GPUs.
//
// The CPU faults on its device memory. An address is used again as soon as it is freed, with new pages and a new id. A
// copy on a stream runs only once its end has been asked for twice. Breaking a rule writes one line, "cuda-stand-in:
// RULE: what happened", and never aborts.
//
//   CUDA_STAND_IN_REPORT    a file to which violations are appended, as well as to stderr
//   CUDA_STAND_IN_STUB      if set, it fails every call, as the toolkit's stub does
//   CUDA_STAND_IN_PINNABLE  if set, device memory is readable, so that any NIC pins it as by a peer-memory module
#pragma once

#include <dlfcn.h>

#include <cstddef>
#include <cstdint>

namespace stand_in {

// They bind xfer's plugin. Programs and MPI libraries may do as they like.
namespace rule {
constexpr const char* starts = "starts";          // cuInit is the application's
constexpr const char* context = "context";        // the right one is current, and has not been reset
constexpr const char* pageable = "pageable";      // a copy's host memory is registered, or the call would wait
constexpr const char* stream = "stream";          // a stream is private, and never waits for the default one
constexpr const char* waits = "waits";            // no call waits for a copy
constexpr const char* unordered = "unordered";    // SYNC_MEMOPS is set before memory is copied
constexpr const char* alignment = "alignment";    // a dmabuf is whole pages, with no flags
constexpr const char* own_handle = "own-handle";  // a process does not open its own IPC handle
constexpr const char* capture = "capture";        // what would spoil another thread's capture of a graph is relaxed
constexpr const char* forbidden = "forbidden";    // no call at all, while that is so
}  // namespace rule

// Every call acts on the calling process alone.
struct Control {
  // Of that rule since the last reset, or of all if it is null.
  uint64_t (*violations)(const char* rule);
  void (*reset_violations)();
  // The rules bind every caller, and violations are not written anywhere.
  void (*test_rules)();

  // The plugin's calls of that name without its "_v2", or all of them if it is null. Here and in fail_call,
  // "cuMemcpyAsync" stands for every asynchronous copy.
  uint64_t (*calls)(const char* name);
  size_t (*open_handles)();

  void (*forbid_calls)(bool forbidden);
  // While held, no copy on a stream runs, as behind a kernel that fills the GPU.
  void (*hold_copies)(bool held);
  // Lets `after` of the plugin's calls of that name through, and fails the next `count`.
  void (*fail_call)(const char* name, uint64_t after, uint64_t count);

  // As cudaDeviceReset and a new start: streams and host registrations are gone. The caller has freed its memory.
  void (*reset_contexts)();

  // A dmabuf of the device memory from that page on, or -1 for other memory. The stand-in's dmabufs are files whose
  // position is that of their first byte.
  int (*open_pages)(uintptr_t page);
};

// Null unless the stand-in is loaded.
inline const Control* find() {
  void* library = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
  return library != nullptr ? static_cast<const Control*>(dlsym(library, "cuda_stand_in")) : nullptr;
}

}  // namespace stand_in
