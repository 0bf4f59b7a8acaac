// Recycled rkeys. Soft-RoCE hardly ever repeats a key, so the program is given aliases, which do repeat. A file that
// all processes of a test map turns an alias back into the real key when a request is posted.
// Every function needs the layer's lock.
#pragma once

#include <cstdint>

namespace strict {

// Gives aliases to registrations from now on; stops if `path` is null. False if the file cannot be mapped.
bool recycle_keys(const char* path);

uint32_t alias_key(uint32_t real);
void release_key(uint32_t key);
uint32_t real_key(uint32_t key);

}  // namespace strict
