// File descriptors that do not outlive exec or stay open in a forked child.
#pragma once

#include <cstdint>
#include <utility>

namespace xfer {

// Changes in a forked child. An object made under another value belongs to the parent, and must be left alone.
uint32_t fork_generation();

// Marks a descriptor that a library owns as one that a forked child closes.
class ClosedInChild {
 public:
  ClosedInChild() = default;
  explicit ClosedInChild(int fd);
  ClosedInChild(ClosedInChild&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
  ClosedInChild& operator=(ClosedInChild&& other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  ~ClosedInChild();

  [[nodiscard]] int get() const { return fd_; }

 private:
  int fd_ = -1;
};

// Owns a descriptor, which its maker opened as close-on-exec.
class Descriptor {
 public:
  Descriptor() = default;
  // Empty if `fd` is negative, with errno unchanged.
  explicit Descriptor(int fd) : mark_(fd) {}
  // Throws an Error that names `call` if `fd` is negative.
  Descriptor(int fd, const char* call);
  Descriptor(Descriptor&&) noexcept = default;
  Descriptor& operator=(Descriptor&&) noexcept = default;
  ~Descriptor();

  [[nodiscard]] int get() const { return mark_.get(); }
  explicit operator bool() const { return get() >= 0; }

 private:
  ClosedInChild mark_;
};

// A descriptor that is readable from ring() until clear().
class Doorbell {
 public:
  Doorbell();
  void ring() const;
  void clear() const;
  [[nodiscard]] int fd() const { return event_.get(); }

 private:
  Descriptor event_;
};

void set_nonblocking(int fd);

}  // namespace xfer
