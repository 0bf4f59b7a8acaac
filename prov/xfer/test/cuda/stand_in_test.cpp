// Shows that the stand-in driver is as hostile as it claims, and that each of its rules fires. It also holds xfer's own
// declarations against cuda.h, which the tests do with NVIDIA's header too.
#include <cuda.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <tuple>

#include "cuda/stand_in.hpp"
#include "memory/gpu/cuda/api.hpp"

#include "cmocka.hpp"

namespace {

namespace own = xfer::cuda;
namespace rule = stand_in::rule;

static_assert(own::kSuccess == CUDA_SUCCESS && own::kNotInitialised == CUDA_ERROR_NOT_INITIALIZED &&
              own::kDeinitialised == CUDA_ERROR_DEINITIALIZED && own::kNoDevice == CUDA_ERROR_NO_DEVICE &&
              own::kNotReady == CUDA_ERROR_NOT_READY && own::kContextIsDestroyed == CUDA_ERROR_CONTEXT_IS_DESTROYED);
static_assert(own::kContext == CU_POINTER_ATTRIBUTE_CONTEXT && own::kMemoryType == CU_POINTER_ATTRIBUTE_MEMORY_TYPE &&
              own::kSyncMemops == CU_POINTER_ATTRIBUTE_SYNC_MEMOPS &&
              own::kBufferId == CU_POINTER_ATTRIBUTE_BUFFER_ID && own::kIsManaged == CU_POINTER_ATTRIBUTE_IS_MANAGED &&
              own::kOrdinal == CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL &&
              own::kRangeStart == CU_POINTER_ATTRIBUTE_RANGE_START_ADDR &&
              own::kRangeSize == CU_POINTER_ATTRIBUTE_RANGE_SIZE);
static_assert(own::kFlushOptions == CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_FLUSH_WRITES_OPTIONS &&
              own::kWritesOrdering == CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WRITES_ORDERING &&
              own::kHasDmabuf == CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED);
static_assert(own::kDeviceMemory == CU_MEMORYTYPE_DEVICE && own::kContextSyncMemops == CU_CTX_SYNC_MEMOPS &&
              own::kNonBlocking == CU_STREAM_NON_BLOCKING && own::kNoTiming == CU_EVENT_DISABLE_TIMING &&
              own::kPortable == CU_MEMHOSTREGISTER_PORTABLE &&
              own::kLazyPeerAccess == CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS &&
              own::kDmabufHandle == CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD &&
              own::kFlushByHost == CU_FLUSH_GPU_DIRECT_RDMA_WRITES_OPTION_HOST &&
              own::kCurrentContext == CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TARGET_CURRENT_CTX &&
              own::kRelaxedCapture == CU_STREAM_CAPTURE_MODE_RELAXED &&
              own::kToOwner == CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TO_OWNER);

// Whether the two take arguments of the same sizes.
template <typename... Ours, typename... Theirs>
constexpr bool agree(own::Result (*own::Api::* /*ours*/)(Ours...), CUresult (* /*theirs*/)(Theirs...)) {
  return ((sizeof(std::tuple<Ours>) == sizeof(std::tuple<Theirs>) &&
           std::is_pointer_v<Ours> == std::is_pointer_v<Theirs>)&&...);
}
using own::Api;
static_assert(agree(&Api::init, cuInit) && agree(&Api::driver_version, cuDriverGetVersion) &&
              agree(&Api::error_name, cuGetErrorName) && agree(&Api::device_count, cuDeviceGetCount) &&
              agree(&Api::device_at, cuDeviceGet) && agree(&Api::device_name, cuDeviceGetName) &&
              agree(&Api::device_bus_id, cuDeviceGetPCIBusId) && agree(&Api::device_attribute, cuDeviceGetAttribute) &&
              agree(&Api::primary_state, cuDevicePrimaryCtxGetState) &&
              agree(&Api::retain_primary, cuDevicePrimaryCtxRetain) && agree(&Api::push_context, cuCtxPushCurrent) &&
              agree(&Api::pop_context, cuCtxPopCurrent) && agree(&Api::pointer_attributes, cuPointerGetAttributes) &&
              agree(&Api::set_pointer_attribute, cuPointerSetAttribute) &&
              agree(&Api::address_range, cuMemGetAddressRange) && agree(&Api::register_host, cuMemHostRegister) &&
              agree(&Api::unregister_host, cuMemHostUnregister) && agree(&Api::get_handle, cuIpcGetMemHandle) &&
              agree(&Api::open_handle, cuIpcOpenMemHandle) && agree(&Api::close_handle, cuIpcCloseMemHandle) &&
              agree(&Api::create_queue, cuStreamCreate) && agree(&Api::await_queue, cuStreamSynchronize) &&
              agree(&Api::destroy_queue, cuStreamDestroy) && agree(&Api::copy, cuMemcpyDtoDAsync) &&
              agree(&Api::upload, cuMemcpyHtoDAsync) && agree(&Api::download, cuMemcpyDtoHAsync) &&
              agree(&Api::context_id, cuCtxGetId) &&
              agree(&Api::exchange_capture_mode, cuThreadExchangeStreamCaptureMode) &&
              agree(&Api::create_event, cuEventCreate) && agree(&Api::record_event, cuEventRecord) &&
              agree(&Api::query_event, cuEventQuery) && agree(&Api::destroy_event, cuEventDestroy) &&
              agree(&Api::export_range, cuMemGetHandleForAddressRange) &&
              agree(&Api::flush_writes, cuFlushGPUDirectRDMAWrites) && agree(&Api::context_flags, cuCtxGetFlags) &&
              agree(&Api::set_context_flags, cuCtxSetFlags));

const stand_in::Control* control = nullptr;
std::array<CUcontext, 2> contexts;
CUstream stream = nullptr;
CUevent event = nullptr;
std::array<char, 8> host;  // registered

CUdeviceptr address_of(const void* pointer) { return reinterpret_cast<uintptr_t>(pointer); }

CUdeviceptr allocate(bool is_ordered = true) {
  CUdeviceptr start = 0;
  const unsigned value = is_ordered ? 1 : 0;
  assert_int_equal(cuMemAlloc(&start, 8192), CUDA_SUCCESS);
  assert_int_equal(cuPointerSetAttribute(&value, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, start), CUDA_SUCCESS);
  return start;
}

void finish_copies() {
  cuEventRecord(event, stream);
  while (cuEventQuery(event) == CUDA_ERROR_NOT_READY) {
  }
}

void assert_fired(const char* name) {
  assert_int_equal(control->violations(name), 1);
  assert_int_equal(control->violations(nullptr), 1);
  control->reset_violations();
}

void the_cpu_faults_on_device_memory(void** /*unused*/) {
  auto* byte = reinterpret_cast<volatile char*>(allocate());
  for (const bool writes : {false, true}) {
    const pid_t child = fork();
    if (child == 0) {
      std::signal(SIGSEGV, SIG_DFL);
      if (writes) *byte = 1;
      _exit(writes ? 0 : *byte);
    }
    int status = 0;
    waitpid(child, &status, 0);
    assert_true(WIFSIGNALED(status) && WTERMSIG(status) == SIGSEGV);
  }
}

void copies_run_late_and_not_while_held(void** /*unused*/) {
  const CUdeviceptr device = allocate();
  host[0] = 1;
  cuMemcpyAsync(device, address_of(host.data()), 1, stream);
  cuMemcpyAsync(address_of(&host[1]), device, 1, stream);
  cuEventRecord(event, stream);
  assert_int_equal(cuEventQuery(event), CUDA_ERROR_NOT_READY);
  control->hold_copies(true);
  for (int query = 0; query < 10; ++query) assert_int_equal(cuEventQuery(event), CUDA_ERROR_NOT_READY);
  control->hold_copies(false);
  assert_int_equal(host[1], 0);
  host[0] = 2;
  assert_int_equal(cuEventQuery(event), CUDA_SUCCESS);
  assert_int_equal(host[1], 2);
  assert_int_equal(control->violations(nullptr), 0);
}

void an_address_returns_with_a_new_id_and_new_pages(void** /*unused*/) {
  std::array<unsigned long long, 2> ids{};
  std::array<CUdeviceptr, 2> starts{};
  std::array<off_t, 2> pages{};
  for (const int round : {0, 1}) {
    starts[round] = allocate();
    cuPointerGetAttribute(&ids[round], CU_POINTER_ATTRIBUTE_BUFFER_ID, starts[round]);
    const int file = control->open_pages(starts[round]);
    pages[round] = lseek(file, 0, SEEK_CUR);
    close(file);
    assert_int_equal(cuMemFree(starts[round]), CUDA_SUCCESS);
  }
  assert_int_equal(starts[0], starts[1]);
  assert_int_not_equal(ids[0], ids[1]);
  assert_int_not_equal(pages[0], pages[1]);
  assert_int_equal(cuMemcpyHtoDAsync(starts[0], host.data(), 1, stream), CUDA_ERROR_INVALID_VALUE);
  assert_int_equal(cuMemcpyAsync(allocate() + 8191, address_of(host.data()), 2, stream), CUDA_ERROR_INVALID_VALUE);
}

void each_rule_of_copies_fires(void** /*unused*/) {
  const CUdeviceptr device = allocate();
  const CUdeviceptr registered = address_of(host.data());
  const char pageable = 0;
  cuMemcpyAsync(device, address_of(&pageable), 1, stream);
  assert_fired(rule::pageable);
  cuStreamSynchronize(stream);
  assert_fired(rule::waits);
  cuMemcpy(device, registered, 1);
  assert_fired(rule::waits);
  cuMemcpyAsync(device, registered, 1, nullptr);
  assert_fired(rule::stream);
  CUstream blocking = nullptr;
  cuStreamCreate(&blocking, 0);
  cuStreamDestroy(blocking);
  assert_fired(rule::stream);
  cuMemcpyAsync(allocate(false), registered, 1, stream);
  assert_fired(rule::unordered);
  cuCtxSetCurrent(contexts[1]);
  cuMemcpyAsync(device, registered, 1, stream);
  assert_fired(rule::context);
  cuCtxSetCurrent(nullptr);
  assert_int_equal(cuMemcpyAsync(device, registered, 1, stream), CUDA_ERROR_INVALID_CONTEXT);
  assert_fired(rule::context);
  cuCtxSetCurrent(contexts[0]);
  finish_copies();
}

void each_other_rule_fires(void** /*unused*/) {
  CUdeviceptr device = allocate();
  cuInit(0);
  assert_fired(rule::starts);
  int file = -1;
  cuMemGetHandleForAddressRange(&file, device + 512, getpagesize(), CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD, 0);
  assert_fired(rule::alignment);
  CUipcMemHandle handle;
  assert_int_equal(cuIpcGetMemHandle(&handle, device), CUDA_SUCCESS);
  assert_int_not_equal(cuIpcOpenMemHandle(&device, handle, 0), CUDA_SUCCESS);
  assert_fired(rule::own_handle);
  control->forbid_calls(true);
  cuEventQuery(event);
  control->forbid_calls(false);
  assert_fired(rule::forbidden);
  CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
  cuThreadExchangeStreamCaptureMode(&mode);
  cuEventQuery(event);
  cuThreadExchangeStreamCaptureMode(&mode);
  assert_fired(rule::capture);
  control->reset_contexts();
  cuEventRecord(event, stream);
  assert_fired(rule::context);
}

void calls_are_counted_and_fail_when_told(void** /*unused*/) {
  int count = 0;
  control->fail_call("cuDeviceGetCount", 1, 1);
  for (const CUresult result : {CUDA_SUCCESS, CUDA_ERROR_UNKNOWN, CUDA_SUCCESS})
    assert_int_equal(cuDeviceGetCount(&count), result);
  assert_int_equal(control->calls("cuDeviceGetCount"), 3);
}

}  // namespace

int main() {
  control = stand_in::find();
  if (control == nullptr) {
    print_error("This test needs the stand-in as its libcuda.so.1.\n");
    return 1;
  }
  cuInit(0);
  for (const int ordinal : {0, 1}) cuDevicePrimaryCtxRetain(&contexts[ordinal], ordinal);
  cuCtxSetCurrent(contexts[0]);
  cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING);
  cuEventCreate(&event, 0);
  cuMemHostRegister(host.data(), host.size(), 0);
  CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
  cuThreadExchangeStreamCaptureMode(&mode);
  control->test_rules();
  const std::array<CMUnitTest, 6> cases{
      {cmocka_unit_test(the_cpu_faults_on_device_memory), cmocka_unit_test(copies_run_late_and_not_while_held),
       cmocka_unit_test(an_address_returns_with_a_new_id_and_new_pages), cmocka_unit_test(each_rule_of_copies_fires),
       cmocka_unit_test(each_other_rule_fires), cmocka_unit_test(calls_are_counted_and_fail_when_told)}};
  return _cmocka_run_group_tests("stand-in", cases.data(), cases.size(), nullptr, nullptr) == 0 ? 0 : 1;
}
