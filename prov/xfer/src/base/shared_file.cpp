#include "base/shared_file.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/process_limits.hpp"

namespace xfer {

Descriptor make_shared_file(size_t size) {
  // The kernel would answer with SIGXFSZ.
  if (const uint64_t limit = soft_limit(RLIMIT_FSIZE); limit < size) {
    throw Error(
        FI_ENOSPC,
        format("RLIMIT_FSIZE (ulimit -f) is %ju bytes, and shared memory needs a file of %zu", uintmax_t{limit}, size),
        "raise ulimit -f");
  }
  Descriptor file(memfd_create("xfer", MFD_CLOEXEC | MFD_ALLOW_SEALING), "memfd_create");
  if (ftruncate(file.get(), static_cast<off_t>(size)) != 0) throw Error::from_errno("ftruncate");
  if (fcntl(file.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0)
    throw Error::from_errno("sealing");
  return file;
}

Mapping map_shared_file(const Descriptor& file, size_t size) {
  struct stat status {};
  const int seals = fcntl(file.get(), F_GET_SEALS);
  if (seals < 0 || (seals & F_SEAL_SHRINK) == 0 || fstat(file.get(), &status) != 0 ||
      static_cast<size_t>(status.st_size) != size) {
    throw Error(FI_EIO, "its shared memory is missing, unsealed or of the wrong size");
  }
  return Mapping(size, file.get());
}

}  // namespace xfer
