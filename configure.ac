AC_PREREQ([2.69])
AC_INIT([xfer], [0.2.0])
AC_CONFIG_AUX_DIR([build-aux])
AC_CONFIG_SRCDIR([include/rdma/fi_ext_xfer.h])
AM_INIT_AUTOMAKE([1.14 foreign subdir-objects -Wall -Wno-portability])
AM_SILENT_RULES([yes])

AC_PROG_CC
AC_PROG_CXX
: "${AR_FLAGS=cr}"
AM_PROG_AR
AC_PROG_RANLIB
AC_LANG([C++])

AC_MSG_CHECKING([whether $CXX compiles C++20])
xfer_user_cxxflags=$CXXFLAGS
CXXFLAGS="$CXXFLAGS -std=c++20"
AC_COMPILE_IFELSE([AC_LANG_PROGRAM([[#include <span>]], [[std::span<int> none; return int(none.size());]])],
  [AC_MSG_RESULT([yes])],
  [AC_MSG_RESULT([no])
   AC_MSG_ERROR([xfer needs a C++20 compiler, such as GCC 11 or Clang 14 (apt: g++; dnf: gcc-c++, or on RHEL 8 gcc-toolset-12)])])
dnl The hot paths are flattened within their files. Across files, GCC takes many minutes over that.
CXXFLAGS="$xfer_user_cxxflags -fno-lto"

dnl XFER_NEED(HEADER, LIBRARY, FUNCTION, DEB, RPM): everything that is missing is named in one message.
xfer_debs= xfer_rpms=
AC_DEFUN([XFER_LACK], [xfer_debs="$xfer_debs $1" xfer_rpms="${xfer_rpms% $2} $2"])
AC_DEFUN([XFER_NEED],
  [AC_CHECK_HEADER([$1], [AC_CHECK_LIB([$2], [$3], [:], [XFER_LACK([$4], [$5])])], [XFER_LACK([$4], [$5])], [
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
])])

AC_ARG_ENABLE([tests], [AS_HELP_STRING([--disable-tests], [do without cmocka, and so without 'make check'])])
AC_ARG_ENABLE([werror], [AS_HELP_STRING([--enable-werror], [treat compiler warnings as errors])])
AC_ARG_ENABLE([sanitizers],
  [AS_HELP_STRING([--enable-sanitizers=LIST], [build with -fsanitize=LIST, such as address,undefined])])

XFER_NEED([rdma/providers/fi_prov.h], [fabric], [fi_getinfo], [libfabric-dev], [libfabric-devel])
XFER_NEED([infiniband/verbs.h], [ibverbs], [ibv_get_device_list], [libibverbs-dev], [rdma-core-devel])
XFER_NEED([rdma/rdma_cma.h], [rdmacm], [rdma_create_id], [librdmacm-dev], [rdma-core-devel])
AS_IF([test "x$enable_tests" != xno],
  [XFER_NEED([cmocka.h], [cmocka], [_cmocka_run_group_tests], [libcmocka-dev], [libcmocka-devel])])
AS_IF([test -n "$xfer_debs"], [AC_MSG_ERROR([development packages are missing. Run one of:
  apt-get install$xfer_debs
  dnf install$xfer_rpms])])
AM_CONDITIONAL([WITH_TESTS], [test "x$enable_tests" != xno])

XFER_FLAGS="-Wall -Wextra -pthread"
AS_IF([test "x$enable_werror" = xyes], [XFER_FLAGS="$XFER_FLAGS -Werror"])
AS_CASE([$enable_sanitizers],
  [""|no], [
    dnl The plugin loads into other people's processes, so it brings its own C++ run time where it can.
    AC_MSG_CHECKING([whether the C++ run time can be linked into the plugin])
    xfer_user_ldflags=$LDFLAGS
    PLUGIN_RUNTIME="-static-libstdc++ -static-libgcc"
    LDFLAGS="$LDFLAGS -shared -fPIC $PLUGIN_RUNTIME"
    AC_LINK_IFELSE([AC_LANG_PROGRAM([[#include <string>]], [[throw std::string("x");]])],
      [AC_MSG_RESULT([yes])], [AC_MSG_RESULT([no]); PLUGIN_RUNTIME=])
    LDFLAGS=$xfer_user_ldflags],
  [yes], [AC_MSG_ERROR([--enable-sanitizers needs a list, such as address,undefined])],
  [XFER_FLAGS="$XFER_FLAGS -fsanitize=$enable_sanitizers -fno-sanitize-recover=all -fno-omit-frame-pointer"])
AC_SUBST([XFER_FLAGS])
AC_SUBST([PLUGIN_RUNTIME])

AC_CONFIG_FILES([Makefile])
AC_OUTPUT
