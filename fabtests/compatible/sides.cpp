#include "sides.hpp"

#include <fcntl.h>

#include <cstdlib>
#include <string>

#include "../scenarios/fixture/host.hpp"
#include "../scenarios/fixture/loading.hpp"
#include "../scenarios/fixture/log.hpp"

namespace scenarios {
namespace {

// Held as descriptors, because a case's user may have no way to them by name.
int initiators_directory = -1;
int targets_directory = -1;

int open_directory(const char* variable) {
  const char* path = std::getenv(variable);
  const int fd = path == nullptr ? -1 : open(path, O_PATH | O_DIRECTORY);
  if (fd < 0) fail_at(Here(), "%s must name the directory of a plugin", variable);
  return fd;
}

void run_side(const char* name, int directory, const Side& side, const Wire& other) {
  const Note note(name);
  CHECK_OK(setenv("FI_PROVIDER_PATH", ("/proc/self/fd/" + std::to_string(directory)).c_str(), 1));
  side(other);
  const std::string maps = read_file("/proc/self/maps");
  const size_t own = occurrences(maps, target_of(directory) + "/libxfer-fi.so");
  CHECK(own != 0 && own == occurrences(maps, "/libxfer-fi.so"));
}

}  // namespace

// A process has libfabric load providers only once, so that is left to each side.
void load_providers() {
  initiators_directory = open_directory("XFER_TEST_INITIATOR");
  targets_directory = open_directory("XFER_TEST_TARGET");
  CHECK(target_of(initiators_directory) != target_of(targets_directory));
}

void run_sides(const Side& initiator, const Side& target) {
  const Process other([&](const Wire& wire) { run_side("the target", targets_directory, target, wire); });
  run_side("the initiator", initiators_directory, initiator, other);
}

void meet_again(const Wire& other, Here here) {
  other.signal();
  other.await(here);
}

}  // namespace scenarios
