AC_PREREQ([2.69])
AC_INIT([Weft], [0.1.0], [], [weft])
AC_CONFIG_SRCDIR([src/ucs/module.am])
AC_CONFIG_AUX_DIR([build-aux])
AC_CONFIG_MACRO_DIR([build-aux/m4])
AC_CONFIG_HEADERS([config.h])
AC_DEFINE_UNQUOTED([CONFIGURE_FLAGS], ["`echo "$ac_configure_args" | sed 's/^ *//; s/[["\\]]//g'`"],
                   [The arguments that configure was given.])
AM_INIT_AUTOMAKE([1.14 foreign subdir-objects tar-ustar -Wall -Wno-portability])
AM_SILENT_RULES([yes])

dnl Only the tests are C++, and they take far longer to compile than to run.
: ${CFLAGS="-O2 -g"}
: ${CXXFLAGS="-O0 -g1"}
AC_PROG_CC
AC_PROG_CXX
LT_INIT([disable-static])
AC_SEARCH_LIBS([dlopen], [dl])
PKG_PROG_PKG_CONFIG
AS_CASE([$host_os], [linux*], [], [AC_MSG_ERROR([Weft runs on Linux only])])

dnl WEFT_FEATURE(name, MACRO, help): --enable-name sets a define and a conditional.
AC_DEFUN([WEFT_FEATURE], [
    AC_ARG_ENABLE([$1], [AS_HELP_STRING([--enable-$1], [$3])], [], [enable_$1=no])
    AS_IF([test "$enable_$1" = yes], [AC_DEFINE([$2], [1], [Define to $3.])])
    AM_CONDITIONAL([$2], [test "$enable_$1" = yes])
])
WEFT_FEATURE([debug], [ENABLE_DEBUG], [add assertions and tracing])
WEFT_FEATURE([profiling], [ENABLE_PROFILING], [record calls for UCX_PROFILE_MODE])
WEFT_FEATURE([stats], [ENABLE_STATS], [count operations for UCX_STATS_DEST])

WARNINGS="-Wall -Wextra -Wno-unused-parameter"
AC_ARG_ENABLE([werror], [AS_HELP_STRING([--enable-werror], [make compiler warnings fatal])])
AS_IF([test "$enable_werror" = yes], [WARNINGS="$WARNINGS -Werror"])
AC_SUBST([WARNINGS])

AC_ARG_ENABLE([sanitizer],
              [AS_HELP_STRING([--enable-sanitizer=address|thread],
                              [build with a sanitizer; address includes undefined behaviour])],
              [], [enable_sanitizer=no])
AS_CASE([$enable_sanitizer],
        [address], [SANITIZER="-fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer"],
        [thread], [SANITIZER="-fsanitize=thread"
                   dnl gcc warns at each atomic_thread_fence, which ThreadSanitizer does not model.
                   AS_IF([$CC -Werror -Wtsan -E - </dev/null >/dev/null 2>&1],
                         [WARNINGS="$WARNINGS -Wno-tsan"])],
        [no], [SANITIZER=],
        [AC_MSG_ERROR([--enable-sanitizer takes address or thread, not '$enable_sanitizer'])])
AC_SUBST([SANITIZER])
AM_CONDITIONAL([ENABLE_SANITIZER], [test "$enable_sanitizer" != no])

dnl UCP's protocols are many small functions in many files. Only gcc needs no special linker for it.
AC_ARG_ENABLE([lto], [AS_HELP_STRING([--disable-lto], [do not optimise across files])])
AS_IF([test "$enable_lto" != no && test "$enable_debug$enable_sanitizer" = nono], [
    AC_MSG_CHECKING([whether $CC optimises across files])
    weft_cflags=$CFLAGS CFLAGS="$CFLAGS -flto=auto -fno-fat-lto-objects -fuse-linker-plugin -Werror"
    AC_LINK_IFELSE([AC_LANG_SOURCE([int main(void) { return 0; }])], [LTO=-flto=auto])
    CFLAGS=$weft_cflags
    AC_MSG_RESULT([${LTO:-no}])
    dnl An archive must also hold machine code, for those who link it with another compiler.
    AS_IF([test -n "$LTO" && test "$enable_static" = yes], [LTO="$LTO -ffat-lto-objects"])
])
AC_SUBST([LTO])

dnl WEFT_LIBRARY(wanted, NAME, header, library, function, Debian package): sets HAVE_NAME, NAME_LIBS
dnl and have_NAME. A library that was asked for by name must be there.
AC_DEFUN([WEFT_LIBRARY], [
    have_$2=no
    AS_IF([test "$1" != no], [AC_CHECK_HEADER([$3], [AC_CHECK_LIB([$4], [$5], [have_$2=yes])])])
    AS_IF([test "$have_$2" = yes],
          [AC_DEFINE([HAVE_$2], [1], [Define to use lib$4.])
           AC_SUBST([$2_LIBS], [-l$4])],
          [test "$1" = yes], [AC_MSG_ERROR([lib$4 was not found; on Debian, install $6])])
    AM_CONDITIONAL([HAVE_$2], [test "$have_$2" = yes])
])
AC_ARG_WITH([verbs], [AS_HELP_STRING([--without-verbs], [leave out InfiniBand and RoCE])])
AC_ARG_WITH([numa], [AS_HELP_STRING([--without-numa], [do not use libnuma])])
WEFT_LIBRARY([$with_numa], [NUMA], [numa.h], [numa], [numa_available], [libnuma-dev])
WEFT_LIBRARY([$with_verbs], [VERBS], [infiniband/verbs.h], [ibverbs], [ibv_open_device],
             [libibverbs-dev])
AS_IF([test "$have_VERBS" = yes], [with_rdmacm=$with_verbs], [with_rdmacm=no])
WEFT_LIBRARY([$with_rdmacm], [RDMACM], [rdma/rdma_cma.h], [rdmacm], [rdma_establish],
             [librdmacm-dev])

PKG_CHECK_MODULES([GTEST], [gtest], [have_gtest=yes], [have_gtest=no])
AM_CONDITIONAL([HAVE_GTEST], [test "$have_gtest" = yes])

AC_CONFIG_FILES([Makefile])
AC_OUTPUT

AC_MSG_NOTICE([Weft $PACKAGE_VERSION will be installed in $prefix
    verbs: $have_VERBS, rdmacm: $have_RDMACM, libnuma: $have_NUMA, googletest (for make check): $have_gtest
    debug: $enable_debug, profiling: $enable_profiling, stats: $enable_stats, sanitizer: $enable_sanitizer])
