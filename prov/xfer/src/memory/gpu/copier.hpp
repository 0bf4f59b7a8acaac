// An endpoint's copies to and from GPU memory. No call waits for one: what is to follow it is called from a poll.
#pragma once

#include <rdma/fi_ext_xfer.h>

#include "base/list.hpp"
#include "memory/gpu/gpu_memory.hpp"

namespace xfer {

class Copier;

// A run of a buffer's bytes, on its way into staging memory.
struct Chunk {
  [[nodiscard]] size_t end() const { return offset + staged.piece.length; }

  size_t offset = 0;  // in the buffer
  Staged staged;
  CopyEnd fetched;
};

// Steps that begin and end in order. A step's failure is kept for the next then() of the same `owner`.
class CopyQueue : public ListNode<> {
 public:
  // `failure` is null if there was none.
  using Done = std::function<void(const Error* failure)>;

  // The copier is null for an endpoint that has no GPU memory, and then nothing may be added.
  explicit CopyQueue(Copier* copier) : copier_(copier) {}
  CopyQueue(const CopyQueue&) = delete;
  CopyQueue& operator=(const CopyQueue&) = delete;
  virtual ~CopyQueue() { List<CopyQueue>::remove_if_held(*this); }

  [[nodiscard]] bool has_copies() const { return !steps_.empty(); }

  void download(const void* owner, const Staged& to, const Piece& from);
  void upload(const void* owner, const Piece& to, const Staged& from);
  // Copies the bytes now. Those that follow them before the next step or poll join the same upload.
  void upload(const void* owner, const Piece& to, Bytes bytes);
  // Between local memory and the address in another process.
  void exchange(const void* owner, const Piece& local, std::shared_ptr<const Import> import, uintptr_t address,
                bool is_outward);
  // As for a Stream. The NIC matters only where the driver may not be called.
  void flush(const void* owner, const Piece& where, Nic* through);
  // Fills a chunk of up to kStagingBlock from a buffer, of which any piece may be the host's, and then calls `done`.
  void gather(const Buffer& buffer, size_t length, const std::shared_ptr<Chunk>& chunk, Done done = {});
  // No later step begins before `turn` has come.
  void then(const void* owner, Done done, const Turns::Turn* turn = nullptr);

 protected:
  [[nodiscard]] Copier& copier() const { return *copier_; }
  void forget_failures() { failures_.clear(); }

  // From a poll: the last step has ended; a `done` has thrown, and the exception is in flight.
  virtual void on_idle() {}
  virtual void on_fault();

 private:
  friend Copier;

  struct CountOff {
    void operator()(GpuMr* mr) const { --mr->copies; }
  };

  struct Step {
    enum class Kind : uint8_t { kThen, kDownload, kUpload, kImport, kExport, kFlush };

    Kind kind;
    const void* owner;
    Piece on_gpu;
    std::unique_ptr<GpuMr, CountOff> user;
    Staged staged;
    std::shared_ptr<const Import> import;
    uintptr_t address;
    Nic* nic;
    const Turns::Turn* turn;
    CopyEnd end;
    Done done;
  };

  Step& add(Step::Kind kind, const void* owner, const Piece& on_gpu = {});
  void begin_steps();
  bool begin(Step& step);
  bool end_steps();

  Copier* copier_;
  std::list<Step> steps_;
  size_t waiting_ = 0;  // the last so many have not begun
  std::list<Step>::iterator next_;
  std::map<const void*, Error> failures_;
};

// Its calls need the worker's lock.
class Copier {
 public:
  Copier(GpuMemory& shared, GpuOptions allowed, fi_xfer_counts& counts)
      : memory(shared), options(allowed), counts_(counts) {}

  // At most kStagingBlock.
  Staged stage(size_t length);

  [[nodiscard]] bool is_busy() const { return !busy_.empty(); }
  // Returns whether a step has ended.
  bool poll();
  // Waits for what is under way. Nothing is called or begun afterwards.
  void stop();

  GpuMemory& memory;
  const GpuOptions options;
  std::function<void()> on_work;  // a poll is due
  CopyQueue own_queue{this};      // for what belongs to no session

 private:
  friend CopyQueue;

  // False if `staged` is not the latest, or the block has no room.
  bool extend(Staged& staged, size_t length);
  Stream& stream_of(Gpu& gpu, Nic* nic);
  Nic& nearest_nic(const Gpu& gpu);

  fi_xfer_counts& counts_;
  bool has_stopped_ = false;
  List<CopyQueue> busy_;
  std::shared_ptr<Staging::Block> block_;  // that stage() is cutting up
  size_t used_ = 0;
  std::map<const Gpu*, Nic*> nearest_;
  std::map<std::pair<Gpu*, Nic*>, std::unique_ptr<Stream>> streams_;
};

}  // namespace xfer
