// A row's key is words and numbers between colons: [METRIC:]WORK[:ARGUMENT...]. With no metric the figure is a time.
#pragma once

#include <stdbool.h>
#include <string.h>

static inline bool starts_with_word(const char* key, const char* word) {
  const size_t length = strlen(word);
  return !strncmp(key, word, length) && (key[length] == ':' || !key[length]);
}

static inline bool has_word(const char* key, const char* word) {
  while (!starts_with_word(key, word)) {
    key = strchr(key, ':');
    if (!key++) return false;
  }
  return true;
}

static inline const char* without_metric(const char* key) {
  static const char* const kMetrics[] = {"instructions", "syscalls", "packets", "doorbells", "ioctls", "misses"};
  for (size_t i = 0; i < sizeof kMetrics / sizeof *kMetrics; i++) {
    if (starts_with_word(key, kMetrics[i]) && strchr(key, ':')) return strchr(key, ':') + 1;
  }
  return key;
}
