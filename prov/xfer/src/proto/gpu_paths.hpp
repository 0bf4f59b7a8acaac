// How the protocols move GPU memory to and from one peer: by a NIC, by an IPC handle, or through staging memory.
//
// The CPU never touches it, and no call waits for it. What must follow a copy is queued behind it.
#pragma once

#include <list>
#include <map>

#include "session/session.hpp"

namespace xfer {

// What an operation on GPU memory has besides.
struct GpuWork {
  struct Delete {
    [[gnu::cold]] void operator()(GpuWork* work) const;
  };
  using Pointer = std::unique_ptr<GpuWork, Delete>;

  static GpuWork& of(Pointer& work);

  // Whether a copy out of its source has yet to end.
  [[nodiscard]] bool is_fetching() const { return !ahead.empty() && !ahead.back()->fetched.has_come; }

  std::vector<std::shared_ptr<Chunk>> ahead;  // of its source, in order
  std::optional<Error> failure;
};

// An `owner` is as for the CopyQueue: any address that stands for the operation.
class GpuPaths final : public CopyQueue {
 public:
  explicit GpuPaths(Session& session) : CopyQueue(session.context().copier.get()), session_(session) {}
  ~GpuPaths() override;

  // Whether nothing that has arrived can still be on its way to a GPU.
  [[nodiscard]] bool is_settled() const { return !has_copies() && exposed_.empty(); }

  // Staging.

  // A host copy of the bytes from `offset` on, as many as are ready, which the next call may withdraw. It fetches ahead
  // up to `end`. Empty if `work` has failed, or else until the session is pumped.
  Piece fetch(GpuWork& work, const Buffer& buffer, size_t offset, size_t end);
  // Frees what has been fetched before `offset`.
  static void drop_before(GpuWork& work, size_t offset);
  // As Buffer::write.
  void write(const void* owner, const Buffer& buffer, size_t offset, Bytes bytes);
  Staged stage(size_t length) { return copier().stage(length); }
  Turns& turns() { return copier().memory.turns; }

  // Transfers whose local side is GPU memory. These three are as Session::start.

  // kRefused unless the NIC reaches it.
  Connection::Start start_directly(Transfer& transfer, const Places& places, bool spreads);
  // Directly, or else through staging memory. It ends before the GPU has the bytes.
  Connection::Start start_read(const void* owner, Transfer& transfer, const Places& places, bool spreads);
  // From what fetch() has just returned.
  Connection::Start start_write(Transfer& transfer, const Piece& fetched, const GpuWork& work, const Places& places);
  // Calls `done` once a kernel can read all that has been written or read into the buffer.
  void land(const void* owner, const Buffer& buffer, Done done);

  // IPC handles.

  // Whether the peer could open the piece.
  [[nodiscard]] bool may_share(const Piece& piece) const { return is_on_gpu(piece) && has_handle(piece); }
  // While can_send(): sends its handle. Empty if the connection has no room.
  std::optional<wire::Extent> share(const Piece& piece);
  // The peer could not open one, so none is sent again.
  void on_handle_refused() { are_handles_refused_ = true; }
  void on_handle(const SharedAllocation& shared);
  [[nodiscard]] bool opens_handles() const;
  // Copies between GPU memory here and what the peer has shared. False if it has done nothing, since it cannot.
  bool copy_shared(const void* owner, const Piece& local, uint64_t address, uint64_t key, bool is_outward);
  // For the then() behind those: whether they have worked, while the peer still stood by its offer.
  bool has_shared_copy_held(const Error* failure);

  // Regions that the peer's NIC can write to.

  void expose(uint64_t key, const Piece& region);
  void withdraw(uint64_t key);
  // Calls `done` once a kernel can read all that has come from the peer so far. If that fails, the session ends.
  template <typename Arrived>
  void after_arrivals(Arrived done) {
    flush_exposed();
    then(this, [this, done](const Error* failure) { failure != nullptr ? session_.end({*failure}) : done(); });
  }

  void on_ended();

 private:
  // A transfer that stands in for one whose local side is GPU memory.
  struct Proxy final : Transfer {
    Proxy(GpuPaths& of, Transfer& standing_for, const void* owned_by, std::shared_ptr<Chunk> through)
        : paths(of), original(standing_for), owner(owned_by), chunk(std::move(through)) {}
    void on_end(Outcome outcome) override;

    GpuPaths& paths;
    Transfer& original;
    const void* owner;
    std::shared_ptr<Chunk> chunk;
    std::list<Proxy>::iterator place;
  };

  // Chunks may outlive the session, in its queue.
  struct Holdings {
    GpuPaths* starved = nullptr;
    size_t sources = 0;
    size_t sinks = 0;
  };

  void on_idle() override { session_.on_copies_ended(); }
  void on_fault() override { session_.end({current_error()}); }

  [[nodiscard]] bool has_handle(const Piece& piece) const;
  Holdings& holdings();
  std::shared_ptr<Chunk> make_chunk(size_t Holdings::*kind, size_t length);
  Connection::Start start_proxy(Proxy& proxy, const Piece& host, const Places& places);
  void retire(Proxy& proxy, bool has_moved);
  void flush(const void* owner, const Piece& where);
  void flush_exposed();

  Session& session_;
  std::shared_ptr<Holdings> holdings_;
  std::list<Proxy> proxies_;
  std::vector<SharedAllocation> handles_;  // the peer's latest
  bool do_handles_fail_ = false;
  bool are_handles_refused_ = false;
  std::map<const Gpu*, std::map<uint64_t, Piece>> exposed_;
};

}  // namespace xfer
