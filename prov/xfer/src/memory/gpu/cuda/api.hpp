// The part of CUDA's driver API that xfer calls. It is declared here so that xfer builds without NVIDIA's headers.
#pragma once

#include <cstddef>
#include <cstdint>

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
  Result (*copy)(Pointer to, Pointer from, size_t size, Queue queue);
  Result (*create_event)(Event* event, unsigned flags);
  Result (*record_event)(Event event, Queue queue);
  Result (*query_event)(Event event);
  Result (*destroy_event)(Event event);

  // Older drivers lack these.
  Result (*export_range)(void* handle, Pointer start, size_t size, int type, unsigned long long flags);
  Result (*flush_writes)(int target, int scope);
  Result (*context_flags)(unsigned* flags);
  Result (*set_context_flags)(unsigned flags);
};

// Makes a context current on this thread for a while. The service thread has none, and the application may have
// another.
class InContext {
 public:
  InContext(const Api& api, Context context) : api_(api), result_(api.push_context(context)) {}
  InContext(const InContext&) = delete;
  InContext& operator=(const InContext&) = delete;
  ~InContext() {
    Context popped = nullptr;
    if (result_ == kSuccess) api_.pop_context(&popped);
  }

  explicit operator bool() const { return result_ == kSuccess; }
  void check() const { api_.check(result_, "cuCtxPushCurrent"); }

 private:
  const Api& api_;
  Result result_;
};

}  // namespace xfer::cuda
