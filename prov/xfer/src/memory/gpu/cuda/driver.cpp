#include "memory/gpu/cuda/driver.hpp"

#include <dlfcn.h>
#include <fcntl.h>

#include <cctype>
#include <map>
#include <mutex>

#include "base/per_process.hpp"
#include "memory/gpu/cuda/stream.hpp"

namespace xfer::cuda {
namespace {

constexpr const char* kInstallDriver = "install NVIDIA's driver, and let a container see it";

// The library stays loaded, since the application may be using it too.
Api load_api() {
  void* library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  // NOLINTNEXTLINE(concurrency-mt-unsafe): glibc keeps one for each thread
  if (library == nullptr) throw Error(FI_ENODATA, format("CUDA's driver does not load: %s", dlerror()), kInstallDriver);
  const auto find = [&]<typename Function>(Function*& function, const char* name) {
    return (function = reinterpret_cast<Function*>(dlsym(library, name))) != nullptr;
  };
  const auto need = [&](auto& function, const char* name) {
    if (!find(function, name)) throw Error(FI_ENODATA, format("libcuda.so.1 has no %s", name), "update the driver");
  };
  Api api{};
  need(api.init, "cuInit");
  need(api.driver_version, "cuDriverGetVersion");
  need(api.error_name, "cuGetErrorName");
  need(api.device_count, "cuDeviceGetCount");
  need(api.device_at, "cuDeviceGet");
  need(api.device_name, "cuDeviceGetName");
  need(api.device_bus_id, "cuDeviceGetPCIBusId");
  need(api.device_attribute, "cuDeviceGetAttribute");
  need(api.primary_state, "cuDevicePrimaryCtxGetState");
  need(api.retain_primary, "cuDevicePrimaryCtxRetain");
  need(api.push_context, "cuCtxPushCurrent_v2");
  need(api.pop_context, "cuCtxPopCurrent_v2");
  need(api.exchange_capture_mode, "cuThreadExchangeStreamCaptureMode");
  need(api.pointer_attributes, "cuPointerGetAttributes");
  need(api.set_pointer_attribute, "cuPointerSetAttribute");
  need(api.address_range, "cuMemGetAddressRange_v2");
  need(api.register_host, "cuMemHostRegister_v2");
  need(api.unregister_host, "cuMemHostUnregister");
  need(api.get_handle, "cuIpcGetMemHandle");
  need(api.open_handle, "cuIpcOpenMemHandle_v2");
  need(api.close_handle, "cuIpcCloseMemHandle");
  need(api.create_queue, "cuStreamCreate");
  need(api.await_queue, "cuStreamSynchronize");
  need(api.destroy_queue, "cuStreamDestroy_v2");
  need(api.upload, "cuMemcpyHtoDAsync_v2");
  need(api.download, "cuMemcpyDtoHAsync_v2");
  need(api.copy, "cuMemcpyDtoDAsync_v2");
  need(api.create_event, "cuEventCreate");
  need(api.record_event, "cuEventRecord");
  need(api.query_event, "cuEventQuery");
  need(api.destroy_event, "cuEventDestroy_v2");
  find(api.export_range, "cuMemGetHandleForAddressRange");
  find(api.flush_writes, "cuFlushGPUDirectRDMAWrites");
  find(api.context_id, "cuCtxGetId");
  find(api.context_flags, "cuCtxGetFlags");
  find(api.set_context_flags, "cuCtxSetFlags");
  // The toolkit's stub for linking loads too, and fails every call.
  int version = 0;
  if (const Result result = api.driver_version(&version); result != kSuccess)
    throw Error(FI_ENODATA, format("libcuda.so.1 is no working driver: cuDriverGetVersion gives %d", result),
                kInstallDriver);
  return api;
}

// 0 for one that the driver does not know.
int attribute_of(const Api& api, Device device, int attribute) {
  int value = 0;
  return api.device_attribute(&value, attribute, device) == kSuccess ? value : 0;
}

GpuDetails details_of(const Api& api, Device device) {
  std::array<char, 128> name{};
  std::array<char, 32> id{};
  api.check(api.device_name(name.data(), name.size() - 1, device), "cuDeviceGetName");
  api.check(api.device_bus_id(id.data(), id.size() - 1, device), "cuDeviceGetPCIBusId");
  std::ranges::transform(id, id.begin(), [](unsigned char letter) { return std::tolower(letter); });
  return {name.data(), id.data(), PciPlace::of(std::string("/sys/bus/pci/devices/") + id.data()),
          api.export_range != nullptr && attribute_of(api, device, kHasDmabuf) != 0};
}

class CudaGpu final : public Gpu {
 public:
  CudaGpu(const Api& api, Life context, Device device) : api_(api), context_(context) {
    const GpuDetails details = details_of(api, device);
    place = details.place;
    exports_dmabuf_ = details.exports_dmabuf;
    needs_flush = attribute_of(api, device, kWritesOrdering) < kToOwner;
    can_flush_ = api.flush_writes != nullptr && (attribute_of(api, device, kFlushOptions) & kFlushByHost) != 0;
  }

  void order_copies(const Allocation& allocation) override {
    const unsigned yes = 1;
    if (allocation.kind == Allocation::Kind::kPlain) {
      const InContext current(api_, context_);
      api_.check(api_.set_pointer_attribute(&yes, kSyncMemops, allocation.range.start), "cuPointerSetAttribute");
    }
    // Mapped memory refuses the attribute, and only its context can be told.
    if (allocation.kind != Allocation::Kind::kMapped || api_.set_context_flags == nullptr || is_ordered_.exchange(true))
      return;
    const InContext current(api_, context_);
    unsigned flags = 0;
    if (current && api_.context_flags(&flags) == kSuccess) api_.set_context_flags(flags | kContextSyncMemops);
  }

  Descriptor export_dmabuf(Range pages) override {
    if (!exports_dmabuf_) return {};
    const InContext current(api_, context_);
    int fd = -1;
    if (api_.export_range(&fd, pages.start, pages.length(), kDmabufHandle, 0) != kSuccess) return {};
    fcntl(fd, F_SETFD, FD_CLOEXEC);
    return Descriptor(fd);
  }

  std::optional<IpcHandle> export_handle(const Allocation& allocation) override {
    const InContext current(api_, context_);
    Handle handle{};
    if (api_.get_handle(&handle, allocation.range.start) != kSuccess) return std::nullopt;
    return std::bit_cast<IpcHandle>(handle);
  }

  [[nodiscard]] bool has_ended() const override { return context_.has_ended(api_); }

  std::unique_ptr<Stream> open_stream() override { return cuda::open_stream(api_, context_, can_flush_); }

  std::byte* open_handle(const IpcHandle& handle, size_t length) override {
    const InContext current(api_, context_);
    current.check();
    Pointer start = 0;
    api_.check(api_.open_handle(&start, std::bit_cast<Handle>(handle), kLazyPeerAccess), "cuIpcOpenMemHandle");
    Pointer first = 0;
    size_t size = 0;
    if (api_.address_range(&first, &size, start) == kSuccess && length <= size - (start - first))
      return pointer_at(start);
    api_.close_handle(start);
    throw Error(FI_EIO, "an IPC handle opens less memory than its sender said");
  }

  void close_handle(std::byte* start) noexcept override {
    const InContext current(api_, context_);
    if (current) api_.close_handle(reinterpret_cast<uintptr_t>(start));
  }

  void lock_pages(std::byte* start, size_t length) override {
    const InContext current(api_, context_);
    current.check();
    api_.check(api_.register_host(start, length, kPortable), "cuMemHostRegister");
  }

  void unlock_pages(std::byte* start) noexcept override {
    const InContext current(api_, context_);
    if (current) api_.unregister_host(start);
  }

 private:
  const Api& api_;
  Life context_;
  bool exports_dmabuf_;
  bool can_flush_;
  std::atomic<bool> is_ordered_{false};
};

class CudaDriver final : public GpuDriver {
 public:
  // A failure is not remembered, so that a driver which is installed later is found.
  void load() {
    const std::lock_guard lock(mutex_);
    if (api_.init == nullptr) api_ = load_api();
  }

  std::optional<Allocation> classify(const void* address) override {
    Context context = nullptr;
    unsigned type = 0;
    unsigned long long id = 0;
    unsigned is_managed = 0;
    int ordinal = 0;
    Pointer start = 0;
    size_t size = 0;
    std::array attributes{kContext, kMemoryType, kBufferId, kIsManaged, kOrdinal, kRangeStart, kRangeSize};
    std::array<void*, attributes.size()> values{&context, &type, &id, &is_managed, &ordinal, &start, &size};
    const Result result = api_.pointer_attributes(attributes.size(), attributes.data(), values.data(),
                                                  reinterpret_cast<uintptr_t>(address));
    // Without a running driver there is no GPU memory.
    if (result == kNotInitialised || result == kDeinitialised || result == kNoDevice) return std::nullopt;
    api_.check(result, "cuPointerGetAttributes");
    if (type != kDeviceMemory && is_managed == 0) return std::nullopt;
    using Kind = Allocation::Kind;
    const Kind kind = is_managed != 0 ? Kind::kManaged : context != nullptr ? Kind::kPlain : Kind::kMapped;
    return Allocation{&gpu_of(context, ordinal), {start, start + size}, id, kind};
  }

  std::vector<GpuDetails> list() override {
    int count = 0;
    api_.check(api_.device_count(&count), "cuDeviceGetCount");
    std::vector<GpuDetails> all;
    all.reserve(count);
    for (int ordinal = 0; ordinal < count; ++ordinal) all.push_back(details_of(api_, device_at(ordinal)));
    return all;
  }

  void start() override { api_.check(api_.init(0), "cuInit"); }

  [[nodiscard]] bool has_peer_memory() const override {
    return access("/sys/module/nvidia_peermem/version", F_OK) == 0;
  }

 private:
  [[nodiscard]] Device device_at(int ordinal) const {
    Device device = 0;
    api_.check(api_.device_at(&device, ordinal), "cuDeviceGet");
    return device;
  }

  // Mapped memory has no context. To make the primary one would take hundreds of megabytes from the application.
  [[nodiscard]] Context primary_of(Device device) const {
    unsigned flags = 0;
    int is_active = 0;
    api_.check(api_.primary_state(device, &flags, &is_active), "cuDevicePrimaryCtxGetState");
    if (is_active == 0)
      throw Error(FI_EINVAL, "a buffer belongs to no CUDA context, and its GPU has no primary one",
                  "call cudaSetDevice for that GPU first");
    Context context = nullptr;
    api_.check(api_.retain_primary(&context, device), "cuDevicePrimaryCtxRetain");
    return context;
  }

  Gpu& gpu_of(Context context, int ordinal) {
    const std::lock_guard lock(mutex_);
    if (context == nullptr) {
      if (!primaries_.contains(ordinal)) primaries_.emplace(ordinal, primary_of(device_at(ordinal)));
      context = primaries_.at(ordinal);
    }
    const Life life = Life::of(api_, context);
    if (const auto found = gpus_.find(life); found != gpus_.end()) return found->second;
    return gpus_.try_emplace(life, api_, life, device_at(ordinal)).first->second;
  }

  std::mutex mutex_;
  Api api_{};
  std::map<int, Context> primaries_;
  std::map<Life, CudaGpu> gpus_;
};

}  // namespace

GpuDriver& driver() {
  auto& loaded = per_process<CudaDriver>();
  loaded.load();
  return loaded;
}

}  // namespace xfer::cuda
