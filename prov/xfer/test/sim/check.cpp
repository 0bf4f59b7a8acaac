#include "sim/check.hpp"

#include <cstdlib>

#include "sim/blocking_call.hpp"

#include "cmocka.hpp"

namespace xfer::sim {

void broken(const char* what, const char* file, int line) {
  print_error("%s: not true: %s\n", situation.c_str(), what);
  // cmocka leaves by longjmp, which must not cross stacks.
  BlockingCall::escape([=] { _fail(file, line); });
  std::abort();
}

}  // namespace xfer::sim
