AM_CPPFLAGS = -I$(top_srcdir)/include -I$(top_srcdir)/prov/xfer/src -I$(top_srcdir)/prov/xfer/test
AM_CFLAGS = $(XFER_FLAGS)
AM_CXXFLAGS = -std=c++20 -fPIC -fvisibility=hidden -fno-plt $(XFER_FLAGS)
XFER_LIBS = -lfabric -lrdmacm -libverbs

rdmaincludedir = $(includedir)/rdma
rdmainclude_HEADERS = include/rdma/fi_ext_xfer.h
dist_man_MANS = man/fi_xfer.7

check_PROGRAMS =
TESTS =
EXTRA_DIST = README.md docs scripts fabtests/bench fabtests/mpi fabtests/packaging fabtests/upstream prov/xfer/test/fuzz

include prov/xfer/Makefile.include

if WITH_TESTS
include prov/xfer/test/unit/Makefile.include
include prov/xfer/test/sim/Makefile.include
include prov/xfer/test/strict/Makefile.include
include fabtests/scenarios/Makefile.include
endif

# Builds what the tests need without running them.
.PHONY: test-programs
test-programs: all $(check_PROGRAMS)
