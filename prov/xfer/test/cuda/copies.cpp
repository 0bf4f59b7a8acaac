// The stand-in's copies, streams and events.
#include <cstring>

#include "cuda/state.hpp"

using namespace stand_in;

namespace {

// Where the CPU finds those bytes, or null if they go beyond their allocation.
char* bytes_at(const Call& call, CUdeviceptr start, size_t size, bool is_asynchronous) {
  if (const Allocation* allocation = call->allocation_at(start)) {
    const bool is_ordered = allocation->is_ordered || allocation->kind == Allocation::Kind::kManaged ||
                            (allocation->context->flags & CU_CTX_SYNC_MEMOPS) != 0;
    if (is_asynchronous && !is_ordered) call.violate(rule::unordered, "SYNC_MEMOPS is not set");
    const size_t offset = start - allocation->start;
    return size <= allocation->size - offset ? allocation->bytes + offset : nullptr;
  }
  const auto next = call->registered.upper_bound(start);
  if (is_asynchronous &&
      (next == call->registered.begin() || start + size > std::prev(next)->first + std::prev(next)->second))
    call.violate(rule::pageable, "the host memory is not registered");
  return reinterpret_cast<char*>(start);
}

void run(CUstream_st& stream, uint64_t up_to) {
  for (; stream.finished < up_to && !stream.waiting.empty(); ++stream.finished, stream.waiting.pop_front()) {
    const CUstream_st::Copy& copy = stream.waiting.front();
    std::memmove(copy.to, copy.from, copy.size);
  }
}

CUstream_st& stream_of(const Call& call, CUstream stream) {
  if (stream != nullptr && stream->resets != call->resets) call.violate(rule::context, "the stream's has been reset");
  if (stream != nullptr) return *stream;
  call.violate(rule::stream, "it is the default one");
  static auto* const defaults = new std::map<CUcontext, CUstream_st>;
  return defaults->try_emplace(context_stack().back(), CUstream_st{context_stack().back(), 0}).first->second;
}

// A failure is the whole stream's.
void drop_copies(CUstream_st& stream) {
  stream.finished += stream.waiting.size();
  stream.waiting.clear();
}

// An address that the driver does not know is the host's, unless the call says that it is `on_device`.
CUresult queue_copy(const void* caller, CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream,
                    std::initializer_list<CUdeviceptr> on_device) {
  const Call call("cuMemcpyAsync", caller, Call::kContext);
  if (call.refusal != CUDA_SUCCESS) return call.refusal;
  CUstream_st& on = stream_of(call, stream);
  if (on.context != context_stack().back()) call.violate(rule::context, "the stream belongs to another");
  for (const CUdeviceptr address : on_device) {
    if (call->allocation_at(address) == nullptr) return CUDA_ERROR_INVALID_VALUE;
  }
  const CUstream_st::Copy copy{bytes_at(call, to, size, true), bytes_at(call, from, size, true), size};
  if (copy.to == nullptr || copy.from == nullptr) return CUDA_ERROR_INVALID_VALUE;
  on.waiting.push_back(copy);
  return CUDA_SUCCESS;
}

}  // namespace

CUresult cuMemcpy(CUdeviceptr to, CUdeviceptr from, size_t size) {
  STAND_IN_CALL(kContext);
  call.violate(rule::waits, "it is a synchronous copy");
  if (size == 0) return CUDA_SUCCESS;
  char* target = bytes_at(call, to, size, false);
  const char* source = bytes_at(call, from, size, false);
  if (target == nullptr || source == nullptr) return CUDA_ERROR_INVALID_VALUE;
  std::memmove(target, source, size);
  return CUDA_SUCCESS;
}

CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream) {
  return queue_copy(__builtin_return_address(0), to, from, size, stream, {});
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void* from, size_t size, CUstream stream) {
  return queue_copy(__builtin_return_address(0), to, reinterpret_cast<uintptr_t>(from), size, stream, {to});
}

CUresult cuMemcpyDtoHAsync(void* to, CUdeviceptr from, size_t size, CUstream stream) {
  return queue_copy(__builtin_return_address(0), reinterpret_cast<uintptr_t>(to), from, size, stream, {from});
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream) {
  return queue_copy(__builtin_return_address(0), to, from, size, stream, {to, from});
}

CUresult cuStreamCreate(CUstream* stream, unsigned flags) {
  STAND_IN_CALL(kContext);
  if ((flags & CU_STREAM_NON_BLOCKING) == 0) call.violate(rule::stream, "it would wait for the default one");
  *stream = new CUstream_st{context_stack().back(), call->resets};
  return CUDA_SUCCESS;
}

CUresult cuStreamSynchronize(CUstream stream) {
  STAND_IN_CALL(kContext);
  CUstream_st& on = stream_of(call, stream);
  if (!on.waiting.empty()) call.violate(rule::waits, "copies are under way");
  run(on, UINT64_MAX);
  return CUDA_SUCCESS;
}

CUresult cuStreamDestroy(CUstream stream) {
  STAND_IN_CALL(kStart);
  run(stream_of(call, stream), UINT64_MAX);
  delete stream;
  return CUDA_SUCCESS;
}

CUresult cuEventCreate(CUevent* event, unsigned /*flags*/) {
  STAND_IN_CALL(kContext);
  *event = new CUevent_st;
  return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
  STAND_IN_CALL(kContext);
  CUstream_st& on = stream_of(call, stream);
  *event = {&on, on.finished + on.waiting.size(), 0};
  return CUDA_SUCCESS;
}

CUresult cuEventQuery(CUevent event) {
  const Call call(__func__, __builtin_return_address(0), Call::kStart);
  if (event->stream == nullptr) return call.refusal;
  if (call.refusal != CUDA_SUCCESS) drop_copies(*event->stream);
  if (event->stream->finished >= event->copies) return call.refusal;
  if (call->holds_copies || ++event->queries < 2) return CUDA_ERROR_NOT_READY;
  run(*event->stream, event->copies);
  return CUDA_SUCCESS;
}

CUresult cuEventDestroy(CUevent event) {
  STAND_IN_CALL(kStart);
  delete event;
  return CUDA_SUCCESS;
}
