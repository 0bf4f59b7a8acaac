// Pinning memory for a NIC, without naming the NIC's library.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>

namespace xfer {

// What the NIC may do beyond reading locally, as bits. kInOrder forbids relaxed ordering.
enum Access : unsigned { kLocalRead = 0, kLocalWrite = 1, kRemoteRead = 2, kRemoteWrite = 4, kInOrder = 8 };

struct Pin {
  void* handle = nullptr;
  uint32_t local_key = 0;
  uint32_t remote_key = 0;
};

class Registrar {
 public:
  // Empty, with errno set, if the kernel or the NIC refuses.
  virtual std::optional<Pin> pin(void* start, size_t length, unsigned access) = 0;
  virtual void unpin(const Pin& pin) = 0;

 protected:
  ~Registrar() = default;
};

// One use of pinned memory, which stays pinned at least until this is destroyed.
class Registration {
 public:
  class Source {
   public:
    virtual void release() = 0;

   protected:
    ~Source() = default;
  };

  Registration() = default;
  Registration(Source& source, const Pin& pin)
      : source_(&source), local_key_(pin.local_key), remote_key_(pin.remote_key) {}
  Registration(Registration&& other) noexcept { *this = std::move(other); }
  Registration& operator=(Registration&& other) noexcept {
    std::swap(source_, other.source_);
    std::swap(local_key_, other.local_key_);
    std::swap(remote_key_, other.remote_key_);
    return *this;
  }
  ~Registration() {
    if (source_ != nullptr) source_->release();
  }

  explicit operator bool() const { return source_ != nullptr; }
  [[nodiscard]] uint32_t local_key() const { return local_key_; }
  [[nodiscard]] uint32_t remote_key() const { return remote_key_; }

 private:
  Source* source_ = nullptr;
  uint32_t local_key_ = 0;
  uint32_t remote_key_ = 0;
};

}  // namespace xfer
