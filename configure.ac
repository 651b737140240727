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

dnl The options of UCX's configure, which existing recipes pass. These change nothing by themselves.
m4_foreach_w([name], [assertions backtrace-detail cma compiler-opt debug-data devel-headers doxygen-doc
                      examples frame-pointer gtest logging mt numa openmp optimizations params-check],
             [AC_ARG_ENABLE(name, [])])
m4_foreach_w([name], [avx march mcpu openmp rc sse41 sse42 ud], [AC_ARG_WITH(name, [])])

dnl Weft has none of these, so asking for one is an error.
m4_foreach_w([name], [bfd cm cuda dc devx dm efa fuse3 gaudi gdrcopy go ib-hw-tm iodemo-cuda java knem
                      mad mlx5 mlx5-dv rocm ugni xpmem ze],
             [AC_ARG_WITH(name, [], [AS_CASE([$withval], [no|guess], [],
                 [AC_MSG_ERROR([Weft has no ]name[; pass --without-]name[, and see docs/differences.md])])])])
m4_foreach_w([name], [experimental-api fault-injection tuning ucg],
             [AC_ARG_ENABLE(name, [], [AS_IF([test "$enableval" != no],
                 [AC_MSG_ERROR([Weft has no ]name[; pass --disable-]name)])])])

AS_IF([test "$enable_cma" = no || { test "$with_verbs" != no && test "$with_rc" = no -o "$with_ud" = no; }],
      [AC_MSG_WARN([cma, rc and ud are not left out one by one; UCX_TLS does that at run time])])

dnl One switch has both.
AS_IF([test "$enable_assertions" = yes || test "${enable_logging:-no}" != no], [enable_debug=yes])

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

dnl Older gcc gives this warning for a designated initializer that holds a statement expression.
AC_PREPROC_IFELSE([AC_LANG_SOURCE([[#if __GNUC__ < 12 && !defined __clang__
                                    #error
                                    #endif]])], [], [WARNINGS="$WARNINGS -Wno-missing-field-initializers"])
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

dnl gcc clears a structure of a few lines with "rep stos", which takes longer to start than memset().
weft_cflags=$CFLAGS CFLAGS="$CFLAGS -mstringop-strategy=libcall -Werror"
AC_COMPILE_IFELSE([AC_LANG_SOURCE([int x;])], [TUNING=-mstringop-strategy=libcall])
CFLAGS=$weft_cflags
AC_SUBST([TUNING])

dnl WEFT_LIBRARY(wanted, NAME, header, library, function, what to install): sets HAVE_NAME, have_NAME,
dnl NAME_LIBS, NAME_CPPFLAGS and NAME_LDFLAGS. "wanted" is no, yes, a prefix, or empty for "if found".
AC_DEFUN([WEFT_LIBRARY], [
    have_$2=no
    AS_CASE([$1], [''|no|yes|guess], [],
            [weft_prefix=`cd "$1" 2>/dev/null && pwd`
             AS_IF([test -z "$weft_prefix" || test ! -e "$weft_prefix/include/$3"],
                   [AC_MSG_ERROR([there is no $1/include/$3])])
             dnl The system's own folders are searched anyway, and naming them would reorder them.
             AS_IF([test "$weft_prefix" != /usr], [
                 weft_libdir=$weft_prefix/lib64
                 test -e "$weft_libdir/lib$4.so" || weft_libdir=$weft_prefix/lib
                 test -e "$weft_libdir/lib$4.so" || AC_MSG_ERROR([there is no lib$4.so in $1/lib or $1/lib64])
                 $2_CPPFLAGS="-isystem $weft_prefix/include"
                 $2_LDFLAGS="-L$weft_libdir -Wl,-rpath,$weft_libdir"])])
    AS_IF([test "$1" != no], [
        weft_cppflags=$CPPFLAGS CPPFLAGS="$$2_CPPFLAGS $VERBS_CPPFLAGS $CPPFLAGS"
        weft_ldflags=$LDFLAGS LDFLAGS="$$2_LDFLAGS $VERBS_LDFLAGS $LDFLAGS"
        AC_CHECK_HEADER([$3], [AC_CHECK_LIB([$4], [$5], [have_$2=yes])])
        CPPFLAGS=$weft_cppflags LDFLAGS=$weft_ldflags])
    AS_CASE([$have_$2:$1],
            [yes:*], [AC_DEFINE([HAVE_$2], [1], [Define to use lib$4.])
                      AC_SUBST([$2_LIBS], [-l$4])],
            [no:|no:no|no:guess], [],
            [AC_MSG_ERROR([lib$4 is missing or too old; install $6])])
    AC_SUBST([$2_CPPFLAGS])
    AC_SUBST([$2_LDFLAGS])
    AM_CONDITIONAL([HAVE_$2], [test "$have_$2" = yes])
])
AC_ARG_WITH([verbs], [AS_HELP_STRING([--with-verbs@<:@=DIR@:>@], [InfiniBand and RoCE; the default is if found])])
AC_ARG_WITH([rdmacm], [AS_HELP_STRING([--with-rdmacm@<:@=DIR@:>@], [their connection manager; the default is as for verbs])])
AC_ARG_WITH([numa], [AS_HELP_STRING([--with-numa@<:@=DIR@:>@], [libnuma; the default is if found])],
            [], [with_numa=$enable_numa])
WEFT_LIBRARY([$with_numa], [NUMA], [numa.h], [numa], [numa_available], [libnuma-dev or numactl-devel])
WEFT_LIBRARY([$with_verbs], [VERBS], [infiniband/verbs.h], [ibverbs], [ibv_get_device_list],
             [libibverbs-dev or rdma-core-devel])
AS_IF([test "$have_VERBS" = yes], [: ${with_rdmacm=$with_verbs}], [
    m4_foreach_w([name], [rc ud rdmacm], [
        AS_CASE([$with_]name, [''|no|guess], [], [AC_MSG_ERROR([--with-]name[ needs verbs, which this build lacks])])])
    with_rdmacm=no])
WEFT_LIBRARY([$with_rdmacm], [RDMACM], [rdma/rdma_cma.h], [rdmacm], [rdma_establish],
             [librdmacm-dev or rdma-core-devel])

dnl The sources use this header wherever the compiler finds it.
AC_ARG_WITH([valgrind], [AS_HELP_STRING([--with-valgrind@<:@=DIR@:>@], [hints for memcheck; the default is if found])])
AS_CASE([$with_valgrind], [''|no|guess], [],
        [yes|/usr], [AC_CHECK_HEADER([valgrind/memcheck.h], [],
                         [AC_MSG_ERROR([valgrind/memcheck.h is missing; install valgrind or valgrind-devel])])],
        [AS_IF([test -e "$with_valgrind/include/valgrind/memcheck.h"],
               [CPPFLAGS="$CPPFLAGS -isystem `cd "$with_valgrind" && pwd`/include"],
               [AC_MSG_ERROR([there is no $with_valgrind/include/valgrind/memcheck.h])])])

dnl The shared heap links jemalloc in. A sanitizer has a malloc of its own.
AC_ARG_WITH([jemalloc], [AS_HELP_STRING([--with-jemalloc@<:@=DIR@:>@], [for weft-run --shared-heap; the default is if found])])
AC_CHECK_TOOL([OBJCOPY], [objcopy])
have_JEMALLOC=no
AS_IF([test "$with_jemalloc" != no && test "$enable_sanitizer" = no && test "$enable_shared" = yes], [
    AC_MSG_CHECKING([for libjemalloc_pic.a, version 5 or later])
    AS_CASE([$with_jemalloc], [''|yes|guess|/usr], [JEMALLOC_ARCHIVE=`$CC -print-file-name=libjemalloc_pic.a`],
            [weft_prefix=`cd "$with_jemalloc" 2>/dev/null && pwd`
             JEMALLOC_CPPFLAGS="-isystem $weft_prefix/include"
             JEMALLOC_ARCHIVE=$weft_prefix/lib64/libjemalloc_pic.a
             test -e "$JEMALLOC_ARCHIVE" || JEMALLOC_ARCHIVE=$weft_prefix/lib/libjemalloc_pic.a])
    weft_cppflags=$CPPFLAGS CPPFLAGS="$JEMALLOC_CPPFLAGS $CPPFLAGS"
    AC_COMPILE_IFELSE([AC_LANG_PROGRAM([[#include <jemalloc/jemalloc.h>]],
                                       [[extent_hooks_t hooks; return !&mallocx + sizeof(hooks);]])],
                      [test -e "$JEMALLOC_ARCHIVE" && test -n "$OBJCOPY" && have_JEMALLOC=yes])
    CPPFLAGS=$weft_cppflags
    AC_MSG_RESULT([$have_JEMALLOC])
    AS_CASE([$have_JEMALLOC:$with_jemalloc], [yes:*|no:|no:guess], [],
            [AC_MSG_ERROR([libjemalloc_pic.a or objcopy is missing; install libjemalloc-dev and binutils])])])
AC_SUBST([JEMALLOC_ARCHIVE])
AC_SUBST([JEMALLOC_CPPFLAGS])
AM_CONDITIONAL([HAVE_JEMALLOC], [test "$have_JEMALLOC" = yes])

PKG_CHECK_MODULES([GTEST], [gtest], [have_gtest=yes], [have_gtest=no])
AS_IF([test "$enable_gtest$have_gtest" = yesno],
      [AC_MSG_ERROR([googletest is missing; install libgtest-dev or gtest-devel])])
dnl gcc 8 keeps std::filesystem apart.
AC_PREPROC_IFELSE([AC_LANG_SOURCE([[#if __GNUC__ == 8
                                    #error
                                    #endif]])], [], [GTEST_LIBS="$GTEST_LIBS -lstdc++fs"])
AM_CONDITIONAL([HAVE_GTEST], [test "$have_gtest" = yes])

dnl The simulated fabric of the tests stands in for rdma-core 35 or later.
AS_IF([test "$have_VERBS$have_gtest" = yesyes], [
    weft_cppflags=$CPPFLAGS CPPFLAGS="$VERBS_CPPFLAGS $CPPFLAGS"
    AC_CHECK_DECL([ibv_is_fork_initialized], [have_fabric=yes], [], [#include <infiniband/verbs.h>])
    CPPFLAGS=$weft_cppflags])
AM_CONDITIONAL([HAVE_FABRIC], [test "$have_fabric" = yes])

AC_CONFIG_FILES([Makefile])
AC_OUTPUT

AC_MSG_NOTICE([Weft $PACKAGE_VERSION will be installed in $prefix
    verbs: $have_VERBS, rdmacm: $have_RDMACM, libnuma: $have_NUMA, jemalloc: $have_JEMALLOC, googletest (for make check): $have_gtest
    debug: $enable_debug, profiling: $enable_profiling, stats: $enable_stats, sanitizer: $enable_sanitizer])
