// A benchmark that meets a fault has nothing to report, so every fault ends the process.
#pragma once

#include <stdio.h>
#include <stdlib.h>

#define CHECK(ok)                                                      \
  do {                                                                 \
    if (!(ok)) {                                                       \
      fprintf(stderr, "%s:%d: failed: %s\n", __FILE__, __LINE__, #ok); \
      exit(1);                                                         \
    }                                                                  \
  } while (0)
