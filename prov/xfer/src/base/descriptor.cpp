#include "base/descriptor.hpp"

#include <fcntl.h>
#include <pthread.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <atomic>
#include <mutex>
#include <vector>

#include "base/error.hpp"

namespace xfer {
namespace {

std::atomic<uint32_t> generation{0};

// A child that kept a socket open would hide its parent's death from the peers.
class Marks {
 public:
  static Marks& instance() {
    static Marks& marks = *new Marks;  // never destroyed: threads may outlive static destructors
    return marks;
  }

  void set(int fd, bool marked) {
    const std::lock_guard lock(mutex_);
    const auto index = static_cast<size_t>(fd);
    if (index >= marked_.size()) marked_.resize(index + 1);
    marked_[index] = marked;
  }

 private:
  Marks() {
    pthread_atfork([] { instance().mutex_.lock(); }, [] { instance().mutex_.unlock(); },
                   [] { instance().close_all_in_child(); });
  }

  void close_all_in_child() {
    for (size_t fd = 0; fd < marked_.size(); ++fd) {
      if (marked_[fd]) close(static_cast<int>(fd));
    }
    marked_.clear();
    ++generation;
    mutex_.unlock();
  }

  std::mutex mutex_;
  std::vector<bool> marked_;
};

}  // namespace

uint32_t fork_generation() {
  Marks::instance();
  return generation.load(std::memory_order_relaxed);
}

ClosedInChild::ClosedInChild(int fd) : fd_(fd) {
  if (fd >= 0) Marks::instance().set(fd, true);
}

ClosedInChild::~ClosedInChild() {
  if (fd_ >= 0) Marks::instance().set(fd_, false);
}

Descriptor::Descriptor(int fd, const char* call) : mark_(fd) {
  if (fd < 0) throw Error::from_errno(call);
}

Descriptor::~Descriptor() {
  const int fd = get();
  if (fd < 0) return;
  mark_ = ClosedInChild();  // first, since another thread can be given the number once it is closed
  close(fd);
}

Doorbell::Doorbell() : event_(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "eventfd") {}

void Doorbell::ring() const { eventfd_write(fd(), 1); }

void Doorbell::clear() const {
  eventfd_t rings = 0;
  eventfd_read(fd(), &rings);
}

void set_nonblocking(int fd) {
  const int flags = fcntl(fd, F_GETFL);
  if (flags < 0 || fcntl(fd, F_SETFL, flags | O_NONBLOCK) < 0) throw Error::from_errno("fcntl");
}

}  // namespace xfer
