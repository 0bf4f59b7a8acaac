#pragma once

#include <stdint.h>

// An MPI keeps some high bits of the tag for its own protocols, and every receive ignores them.
static const uint64_t kIgnoredBit = UINT64_C(1) << 60;
