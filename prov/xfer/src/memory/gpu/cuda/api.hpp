// The part of CUDA's driver API that xfer calls. It is declared here so that xfer builds without NVIDIA's headers.
#pragma once

#include <cstddef>
#include <cstdint>
#include <tuple>

#include "base/error.hpp"

namespace xfer::cuda {

using Result = int;
using Device = int;
using Pointer = unsigned long long;
using Context = struct ContextObject*;
using Queue = struct QueueObject*;  // CUDA's stream
using Event = struct EventObject*;

struct Handle {
  std::byte bytes[64];
};

inline constexpr Result kSuccess = 0;
inline constexpr Result kNotInitialised = 3;
inline constexpr Result kDeinitialised = 4;
inline constexpr Result kNoDevice = 100;
inline constexpr Result kNotReady = 600;
inline constexpr Result kContextIsDestroyed = 709;

// Attributes of a pointer.
inline constexpr int kContext = 1;
inline constexpr int kMemoryType = 2;
inline constexpr int kSyncMemops = 6;
inline constexpr int kBufferId = 7;
inline constexpr int kIsManaged = 8;
inline constexpr int kOrdinal = 9;
inline constexpr int kRangeStart = 11;
inline constexpr int kRangeSize = 12;

// Attributes of a device.
inline constexpr int kFlushOptions = 117;
inline constexpr int kWritesOrdering = 118;
inline constexpr int kHasDmabuf = 124;

inline constexpr unsigned kDeviceMemory = 2;
inline constexpr unsigned kContextSyncMemops = 0x80;
inline constexpr unsigned kNonBlocking = 1;
inline constexpr unsigned kNoTiming = 2;
inline constexpr unsigned kPortable = 1;
inline constexpr unsigned kLazyPeerAccess = 1;
inline constexpr int kDmabufHandle = 1;
inline constexpr int kFlushByHost = 1;
inline constexpr int kCurrentContext = 0;
inline constexpr int kRelaxedCapture = 2;
inline constexpr int kToOwner = 100;  // a scope of flushes, and of ordering

struct Api {
  // Throws an Error that names `call`.
  void check(Result result, const char* call) const {
    if (result != kSuccess) throw failure(result, call);
  }
  [[nodiscard]] Error failure(Result result, const char* call) const {
    const char* name = nullptr;
    if (error_name(result, &name) != kSuccess || name == nullptr) name = "an unknown error";
    return {FI_EIO, format("%s: %s (%d)", call, name, result), "look for an earlier CUDA error in this process"};
  }

  Result (*init)(unsigned flags);
  Result (*driver_version)(int* version);
  Result (*error_name)(Result result, const char** name);
  Result (*device_count)(int* count);
  Result (*device_at)(Device* device, int ordinal);
  Result (*device_name)(char* name, int size, Device device);
  Result (*device_bus_id)(char* id, int size, Device device);
  Result (*device_attribute)(int* value, int attribute, Device device);
  Result (*primary_state)(Device device, unsigned* flags, int* is_active);
  Result (*retain_primary)(Context* context, Device device);
  Result (*push_context)(Context context);
  Result (*pop_context)(Context* context);
  Result (*exchange_capture_mode)(int* mode);
  Result (*pointer_attributes)(unsigned count, int* attributes, void** values, Pointer pointer);
  Result (*set_pointer_attribute)(const void* value, int attribute, Pointer pointer);
  Result (*address_range)(Pointer* start, size_t* size, Pointer pointer);
  Result (*register_host)(void* start, size_t size, unsigned flags);
  Result (*unregister_host)(void* start);
  Result (*get_handle)(Handle* handle, Pointer start);
  Result (*open_handle)(Pointer* start, Handle handle, unsigned flags);
  Result (*close_handle)(Pointer start);
  Result (*create_queue)(Queue* queue, unsigned flags);
  Result (*await_queue)(Queue queue);
  Result (*destroy_queue)(Queue queue);
  // cuMemcpyAsync would take GPU memory that has been freed for the host's, and touch it.
  Result (*upload)(Pointer to, const void* from, size_t size, Queue queue);
  Result (*download)(void* to, Pointer from, size_t size, Queue queue);
  Result (*copy)(Pointer to, Pointer from, size_t size, Queue queue);
  Result (*create_event)(Event* event, unsigned flags);
  Result (*record_event)(Event event, Queue queue);
  Result (*query_event)(Event event);
  Result (*destroy_event)(Event event);

  // Older drivers lack these.
  Result (*export_range)(void* handle, Pointer start, size_t size, int type, unsigned long long flags);
  Result (*flush_writes)(int target, int scope);
  Result (*context_id)(Context context, unsigned long long* id);
  Result (*context_flags)(unsigned* flags);
  Result (*set_context_flags)(unsigned flags);
};

// One life of a context. A primary one keeps its handle when it is reset, but loses all that was made in it.
struct Life {
  static Life of(const Api& api, Context context) {
    Life life{context};
    if (api.context_id != nullptr) api.check(api.context_id(context, &life.id), "cuCtxGetId");
    return life;
  }

  [[nodiscard]] bool has_ended(const Api& api) const {
    unsigned long long present = 0;
    return api.context_id != nullptr && (api.context_id(context, &present) != kSuccess || present != id);
  }
  bool operator<(const Life& other) const { return std::tie(id, context) < std::tie(other.id, other.context); }

  Context context;
  unsigned long long id = 0;
};

// Makes a context current on this thread for a while. The service thread has none, and the application may have
// another. Calls are then relaxed, or they would fail while any thread captures a graph, and spoil that.
class InContext {
 public:
  InContext(const Api& api, const Life& life)
      : api_(api), result_(life.has_ended(api) ? kContextIsDestroyed : api.push_context(life.context)) {
    if (result_ == kSuccess) api_.exchange_capture_mode(&capture_mode_);
  }
  InContext(const InContext&) = delete;
  InContext& operator=(const InContext&) = delete;
  ~InContext() {
    if (result_ != kSuccess) return;
    api_.exchange_capture_mode(&capture_mode_);
    Context popped = nullptr;
    api_.pop_context(&popped);
  }

  explicit operator bool() const { return result_ == kSuccess; }
  [[nodiscard]] Result result() const { return result_; }
  void check() const { api_.check(result_, "cuCtxPushCurrent"); }

 private:
  const Api& api_;
  Result result_;
  int capture_mode_ = kRelaxedCapture;
};

}  // namespace xfer::cuda
