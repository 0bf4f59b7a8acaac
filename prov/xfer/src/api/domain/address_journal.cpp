#include "api/domain/address_journal.hpp"

#include <poll.h>

#include "api/call.hpp"
#include "base/local_socket.hpp"
#include "base/shared_file.hpp"
#include "base/thread.hpp"

namespace xfer {
namespace {

constexpr size_t kLongestName = 80;
constexpr Duration kPause = std::chrono::milliseconds(1);
// The one message on the socket. It changes with the layout of the file.
constexpr uint32_t kLayout = 1;

}  // namespace

// Only the pages that are written take memory.
struct AddressJournal::Shared {
  pthread_mutex_t writing;
  std::atomic<uint64_t> length;
  std::array<Change, kMostChanges> changes;
  std::array<fi_addr_t, kMostChanges> map;
};

AddressJournal::AddressJournal(const std::string& name, bool may_create, Duration patience) {
  require(!name.empty() && name.size() <= kLongestName, FI_EINVAL, "fi_av_open: a name has 1 to 80 bytes");
  const std::string socket_name = format("xfer/av/%u/", geteuid()) + name;
  // Another process may be making it, or closing it, at this moment.
  for (const Time end = now() + patience; !try_to_join(socket_name, patience); std::this_thread::sleep_for(kPause)) {
    require(may_create, FI_ENOENT, "fi_av_open: with FI_READ, a process of this user must have that name open");
    if (try_to_create(socket_name)) break;
    require(now() < end, FI_EADDRINUSE, "fi_av_open: another program holds the socket of that name");
  }
  server_ = start_thread("xfer-av", [this] { serve(); });
}

AddressJournal::~AddressJournal() {
  stop_.ring();
  server_.join();
}

bool AddressJournal::try_to_join(const std::string& socket_name, Duration patience) {
  const Descriptor socket = make_local_socket(SOCK_SEQPACKET);
  for (const Time end = now() + patience; !LocalName(socket_name).connect(socket);
       std::this_thread::sleep_for(kPause)) {
    if (errno == ECONNREFUSED) return false;
    // EAGAIN: more are calling than the kernel queues.
    if (errno != EAGAIN || now() >= end) throw Error::from_errno("fi_av_open: connecting to the holders of that name");
  }
  check_peer(socket);
  pollfd answer{socket.get(), POLLIN, 0};
  for (const Time end = now() + patience; poll(&answer, 1, 100) <= 0;)
    require(now() < end, FI_ETIMEDOUT, "fi_av_open: no process that has that name open answers; are they stopped?");
  uint32_t layout = 0;
  Received received = receive_with_files(socket, std::as_writable_bytes(std::span(&layout, 1)));
  if (received.size <= 0) return false;
  require(!received.lacks_files, FI_EMFILE, "fi_av_open: no descriptor is left for a named vector");
  require(layout == kLayout, FI_EOPNOTSUPP, "fi_av_open: another release of xfer has that name open");
  mapping_ = map_shared_file(received.files[0], sizeof(Shared));
  file_ = std::move(received.files[0]);
  listener_ = std::move(received.files[1]);
  return true;
}

bool AddressJournal::try_to_create(const std::string& socket_name) {
  Descriptor socket = make_local_socket(SOCK_SEQPACKET);
  if (!LocalName(socket_name).bind(socket)) {
    if (errno == EADDRINUSE) return false;
    throw Error::from_errno("fi_av_open: binding the name");
  }
  if (listen(socket.get(), INT32_MAX) != 0) throw Error::from_errno("listen");
  listener_ = std::move(socket);
  file_ = make_shared_file(sizeof(Shared));
  mapping_ = map_shared_file(file_, sizeof(Shared));
  pthread_mutexattr_t attributes;
  pthread_mutexattr_init(&attributes);
  pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
  pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
  pthread_mutex_init(&shared().writing, &attributes);
  return true;
}

void AddressJournal::serve() const {
  std::array<pollfd, 2> watched{{{stop_.fd(), POLLIN, 0}, {listener_.get(), POLLIN, 0}}};
  while (poll(watched.data(), watched.size(), -1) < 0 || watched[0].revents == 0) {
    guarded([&] {
      const Descriptor caller(accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
      if (!caller) {
        std::this_thread::sleep_for(kPause);  // another holder has taken it, or no descriptor is left
        return 0;
      }
      check_peer(caller);
      if (!send_with_files(caller, bytes_of(kLayout), std::array{file_.get(), listener_.get()}))
        throw Error::from_errno("passing a named vector on");
      return 0;
    });
  }
}

// A change counts only once it is whole, so a writer that has died leaves nothing to mend.
AddressJournal::Writing::Writing(AddressJournal& journal) : journal_(journal) {
  if (pthread_mutex_lock(&journal.shared().writing) == EOWNERDEAD) pthread_mutex_consistent(&journal.shared().writing);
}

AddressJournal::Writing::~Writing() { pthread_mutex_unlock(&journal_.shared().writing); }

void AddressJournal::append(const Change& change) {
  Shared& file = shared();
  const uint64_t length = file.length;
  require(length < kMostChanges, FI_ENOSPC, "a named address vector takes 4,194,304 inserts and removals in all");
  file.changes[length] = change;
  file.map[length] = length;
  file.length = length + 1;
}

bool AddressJournal::has_news() const { return shared().length != replayed_; }

fi_addr_t AddressJournal::replay(AddressTable& table) {
  fi_addr_t address = FI_ADDR_NOTAVAIL;
  for (const uint64_t length = std::min<uint64_t>(shared().length, kMostChanges); replayed_ < length; ++replayed_) {
    const Change change = shared().changes[replayed_];
    address = change.inserted.is_complete() ? table.insert(change.inserted) : change.removed;
    if (!change.inserted.is_complete()) table.remove(address);
  }
  return address;
}

void* AddressJournal::map() const { return shared().map.data(); }

}  // namespace xfer
