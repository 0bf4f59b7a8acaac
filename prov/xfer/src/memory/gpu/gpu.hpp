// All that xfer asks of a GPU's driver. Each vendor implements it in a folder of its own.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "base/descriptor.hpp"
#include "base/error.hpp"
#include "base/pci.hpp"
#include "memory/buffer.hpp"
#include "memory/range.hpp"

namespace xfer {

struct CopyEnd {
  bool has_come = false;
  std::optional<Error> failure;
};

// Copies that run in order, and for which no call waits. One thread uses it at a time. A call that throws an Error has
// begun nothing. Destroying it waits for what is under way, and fills in no further end.
class Stream {
 public:
  virtual ~Stream() = default;

  // Host memory must be staging memory. The end comes once a kernel can read what was written.
  virtual void copy(const Piece& to, const Piece& from, CopyEnd& end) = 0;
  // The same for what a NIC has written so far to the GPU that holds `where`. Flushes between two polls are one.
  virtual void flush(const Piece& where, CopyEnd& end) = 0;
  // Fills in the ends that have come. After false they all have, and the stream is of no further use.
  virtual bool poll() = 0;
};

using IpcHandle = std::array<std::byte, 64>;

class Gpu;

struct Allocation {
  enum class Kind : uint8_t {
    kPlain,    // its id stands for all of its pages, and it has an IPC handle
    kMapped,   // its pages may be replaced, and a buffer may go on into the next allocation
    kManaged,  // its pages move, so no NIC can reach them
  };

  Gpu* gpu = nullptr;
  Range range;
  uint64_t id = 0;  // never used again in this process
  Kind kind = Kind::kPlain;
};

// One GPU, in one of the application's contexts. It lasts as long as the process, and any thread may call it.
class Gpu {
 public:
  // Whether the application has reset or destroyed that context, and with it the locks on pages.
  [[nodiscard]] virtual bool has_ended() const = 0;
  // Makes the application's synchronous copies into the allocation end before they return.
  virtual void order_copies(const Allocation& allocation) = 0;
  // These two are empty for memory that cannot be exported.
  virtual Descriptor export_dmabuf(Range pages) = 0;
  virtual std::optional<IpcHandle> export_handle(const Allocation& allocation) = 0;
  // This and the calls below throw an Error that names the driver's call.
  virtual std::unique_ptr<Stream> open_stream() = 0;

  // These may wait for the application's kernels, so no worker calls them.
  virtual std::byte* open_handle(const IpcHandle& handle, size_t length) = 0;
  virtual void close_handle(std::byte* start) noexcept = 0;
  virtual void lock_pages(std::byte* start, size_t length) = 0;
  virtual void unlock_pages(std::byte* start) noexcept = 0;

  PciPlace place;
  bool needs_flush = true;  // a kernel may miss what a NIC has written, until a flush

 protected:
  ~Gpu() = default;
};

struct GpuDetails {
  std::string name;
  std::string bus_id;
  PciPlace place;
  bool exports_dmabuf = false;
};

// Any thread may call it.
class GpuDriver {
 public:
  // Empty for host memory. Throws an Error if the driver cannot tell.
  virtual std::optional<Allocation> classify(const void* address) = 0;
  // Throws an Error unless the driver has been started, which is the application's to do.
  virtual std::vector<GpuDetails> list() = 0;
  // For a command of xfer's own.
  virtual void start() = 0;
  // Whether a kernel module lets a NIC pin GPU memory by its address.
  [[nodiscard]] virtual bool has_peer_memory() const = 0;

 protected:
  ~GpuDriver() = default;
};

}  // namespace xfer
