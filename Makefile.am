AM_CPPFLAGS = -I$(top_srcdir)/include -I$(top_srcdir)/prov/xfer/src -I$(top_srcdir)/prov/xfer/test \
  -I$(top_srcdir)/prov/xfer/test/cuda/include
AM_CFLAGS = $(XFER_FLAGS)
AM_CXXFLAGS = -std=c++20 -fPIC -fvisibility=hidden -fno-plt -fno-tree-slp-vectorize $(XFER_FLAGS)
XFER_LIBS = -lfabric -lrdmacm -libverbs -ldl

rdmaincludedir = $(includedir)/rdma
rdmainclude_HEADERS = include/rdma/fi_ext_xfer.h
dist_man_MANS = man/fi_xfer.7 man/xfer-info.1
# The README's links lead to these, so they are installed in the same places beside it.
nobase_dist_doc_DATA = README.md examples/hello.c man/fi_xfer.7 man/xfer-info.1 \
  docs/architecture.md docs/contributing.md docs/features.md docs/first-run.md docs/gpu.md docs/guarantees.md docs/mpi.md \
  docs/performance.md docs/programs.md docs/scale.md docs/testing.md docs/troubleshooting.md docs/tuning.md docs/wire-format.md \
  docs/bandwidth-shm.svg docs/bandwidth-verbs.svg docs/latency-shm.svg docs/latency-verbs.svg

# The default source of NAME.test is NAME_test.cpp.
AM_DEFAULT_SOURCE_EXT = _test.cpp
check_PROGRAMS =
TESTS =
EXTRA_DIST = .ci .clang-format .clang-tidy debian libfabric-xfer.spec scripts prov/xfer/test/cmocka.hpp prov/xfer/test/fuzz \
  fabtests/bench fabtests/mpi fabtests/packaging fabtests/upstream

include prov/xfer/Makefile.include
include util/Makefile.include

if WITH_TESTS
include prov/xfer/test/unit/Makefile.include
include prov/xfer/test/sim/Makefile.include
include prov/xfer/test/strict/Makefile.include
include prov/xfer/test/cuda/Makefile.include
include fabtests/scenarios/Makefile.include
include fabtests/compatible/Makefile.include
endif

.PHONY: planted-bug test-programs unit-programs update-manual

# Builds what the tests need without running them.
test-programs: all $(check_PROGRAMS)
unit-programs: all $(TESTS)

install-data-hook:
	@echo
	@echo 'Unless it is libfabric'"'"'s own plugin directory, tell libfabric where xfer is, and then check the result:'
	@echo '  export FI_PROVIDER=xfer FI_PROVIDER_PATH=$(plugindir)'
	@echo '  $(bindir)/xfer-info'
	@echo
