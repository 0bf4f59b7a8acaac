// The functions that the layer hides.
#pragma once

#include <dlfcn.h>

#include <cstring>

namespace strict {

// RTLD_NEXT would miss libraries that a plugin brought in with local scope. Asking by soname finds the copy already
// loaded, and dlsym picks each symbol's default version.
inline void* find_real(const char* name) {
  const char* library = std::strncmp(name, "rdma_", 5) == 0 ? "librdmacm.so.1" : "libibverbs.so.1";
  return dlsym(dlopen(library, RTLD_LAZY | RTLD_LOCAL), name);
}

}  // namespace strict

// Looks the function up on first use, and never links to it: most processes that preload the layer have no verbs.
#define REAL(function)                                                                               \
  ([] {                                                                                              \
    static const auto found = reinterpret_cast<decltype(&(function))>(strict::find_real(#function)); \
    return found;                                                                                    \
  }())
