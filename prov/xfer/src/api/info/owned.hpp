// An fi_info, and the parts of one that fi_freeinfo is to free.
#pragma once

#include <rdma/fabric.h>

#include <cstdlib>
#include <cstring>
#include <memory>
#include <string>

namespace xfer {

struct InfoDeleter {
  void operator()(fi_info* info) const { fi_freeinfo(info); }
};
using OwnedInfo = std::unique_ptr<fi_info, InfoDeleter>;

inline void* copy_bytes(const void* bytes, size_t size) {
  void* copy = std::malloc(size);
  if (copy == nullptr) throw std::bad_alloc();
  return std::memcpy(copy, bytes, size);
}

inline char* copy_text(const std::string& text) {
  return static_cast<char*>(copy_bytes(text.c_str(), text.size() + 1));
}

}  // namespace xfer
