// What every entry point from C has in common.
#pragma once

#include <rdma/fabric.h>

#include <algorithm>
#include <atomic>
#include <new>
#include <type_traits>

#include "base/bytes.hpp"
#include "base/descriptor.hpp"
#include "base/error.hpp"

namespace xfer {

// Logs the exception in flight, and returns its negative code.
int report_exception() noexcept;

// Runs the body of a call, so that no exception crosses into C.
template <typename Body>
[[gnu::always_inline]] inline auto guarded(Body body) noexcept -> decltype(body()) {
  try {
    return body();
  } catch (...) {
    return report_exception();
  }
}

[[noreturn, gnu::cold]] void refuse(int code, const char* cause);

inline void require(bool condition, int code, const char* otherwise) {
  if (!condition) [[unlikely]]
    refuse(code, otherwise);
}

// Converts to an entry of any op table, which returns -Code. libfabric calls most entries without checking for null.
template <int Code>
struct Returns {
  template <typename Result, typename... Arguments>
  using Entry = Result (*)(Arguments...);

  template <typename Result, typename... Arguments>
  constexpr operator Entry<Result, Arguments...>() const {
    return [](Arguments...) -> Result { return -Code; };
  }
};
inline constexpr Returns<FI_ENOSYS> kUnsupported;

// An object that others depend on, and that cannot be closed before them.
class Used {
 public:
  // One such dependency.
  template <typename T>
  class Use {
   public:
    explicit Use(T& object) : object_(object) { ++object.users_; }
    Use(const Use&) = delete;
    Use& operator=(const Use&) = delete;
    ~Use() { --object_.users_; }

    T* operator->() const { return &object_; }
    T& operator*() const { return object_; }

   private:
    T& object_;
  };

  [[nodiscard]] bool in_use() const { return users_ != 0; }
  // In a forked child, what the parent made is left alone.
  [[nodiscard]] bool inherited() const { return generation_ != fork_generation(); }

 private:
  std::atomic<size_t> users_{0};
  uint32_t generation_ = fork_generation();
};

// From a `fid` to the object T whose base `Fid` starts with it.
template <typename T>
T& object_of(fid* handle) {
  return static_cast<T&>(*reinterpret_cast<typename T::Fid*>(handle));
}

// Runs `body` on the object, and returns 0 unless it throws.
template <typename T, typename Body>
int with_object(fid* handle, Body body) {
  return guarded([&] {
    body(object_of<T>(handle));
    return 0;
  });
}

template <typename T>
int close_object(fid* handle) {
  return guarded([&] {
    T& object = object_of<T>(handle);
    if (object.inherited()) return 0;
    require(!object.in_use(), FI_EBUSY, "fi_close: another object still uses this one");
    if constexpr (requires { object.before_close(); }) object.before_close();
    delete &object;
    return 0;
  });
}

template <typename T>
constexpr fi_ops object_ops(decltype(fi_ops::bind) bind = kUnsupported,
                            decltype(fi_ops::control) control = kUnsupported,
                            decltype(fi_ops::ops_open) ops_open = kUnsupported) {
  return {sizeof(fi_ops), close_object<T>, bind, control, ops_open, nullptr, nullptr};
}

// Fills in the error data of an entry: in the caller's buffer if it has given one, and else in `own`. Text stays
// terminated. Before API 1.5 the entry is not `sized`.
template <typename Entry>
void give_error_data(Entry& entry, Bytes data, bool text, std::span<std::byte> own, bool sized) {
  // Callers leave the last entry's pointer in place, which does not make it a buffer of theirs.
  const bool has_buffer =
      sized && entry.err_data_size != 0 && entry.err_data != nullptr && entry.err_data != own.data();
  const std::span<std::byte> room =
      has_buffer ? std::span(static_cast<std::byte*>(entry.err_data), entry.err_data_size) : own;
  const size_t size = std::min(data.size(), room.size());
  std::copy_n(data.begin(), size, room.begin());
  if (text) room[size - 1] = std::byte{0};
  entry.err_data = size != 0 ? room.data() : nullptr;
  if (sized) entry.err_data_size = size;
}

// For fi_cq_strerror and fi_eq_strerror. `error_data` is the text from an error entry, if there is one.
const char* describe_error(int code, const void* error_data, char* buffer, size_t length);

}  // namespace xfer
