# One makefile builds everything. Each folder's module.am appends to the lists that start here.

ACLOCAL_AMFLAGS = -I build-aux/m4

AM_CPPFLAGS = -D_GNU_SOURCE -include config.h -I$(srcdir)/src -Isrc -I$(srcdir)/test/gtest \
              -DSYSCONFDIR='"$(sysconfdir)"' $(NUMA_CPPFLAGS) $(VERBS_CPPFLAGS) $(RDMACM_CPPFLAGS)
AM_CFLAGS   = -std=gnu11 -pthread -fno-semantic-interposition -fno-plt $(LTO) $(TUNING) \
              $(WARNINGS) $(SANITIZER)
AM_CXXFLAGS = -std=gnu++17 -pthread $(GTEST_CFLAGS) $(WARNINGS) -Wno-missing-field-initializers \
              $(SANITIZER)

bin_PROGRAMS    =
bin_SCRIPTS     =
noinst_PROGRAMS =
check_PROGRAMS  =
dist_man_MANS   =
public_headers  =
TESTS           =
CLEANFILES      =
EXTRA_DIST      = CONTRIBUTING.md LICENSE autogen.sh contrib debian test/adios2 test/fuzz test/mpi \
                  test/sharded $(srcdir)/docs/*.md $(srcdir)/docs/*.svg

# Libraries

lib_LTLIBRARIES = libucs.la libucm.la libuct.la libucp.la

# $ORIGIN makes each library load its own siblings, never those of a UCX on the same machine.
# nodelete keeps the code mapped after dlclose(), since a worker's threads may still be running it.
library_flags = -version-info 0:0:0 -Wl,-Bsymbolic-functions -Wl,-rpath,'$$ORIGIN' -Wl,-z,nodelete
if !ENABLE_SANITIZER
library_flags += -Wl,-z,defs
endif

# A sibling is named by its file, behind -Wl. Given the .la, libtool would record the build tree
# as a run path and link again during make install, where it can pick up the system's UCX.
libucs_la_SOURCES      =
libucs_la_LDFLAGS      = $(library_flags) -Wl,--version-script=$(srcdir)/src/ucs/libucs.map
libucs_la_LIBADD       = $(NUMA_LDFLAGS) $(NUMA_LIBS) -lm
libucs_la_DEPENDENCIES = src/ucs/libucs.map

libucm_la_SOURCES      =
libucm_la_LDFLAGS      = $(library_flags) -Wl,--version-script=$(srcdir)/src/ucm/libucm.map
libucm_la_DEPENDENCIES = src/ucm/libucm.map

libuct_la_SOURCES      =
libuct_la_LDFLAGS      = $(library_flags) -Wl,--version-script=$(srcdir)/src/uct/libuct.map \
                         -Wl,.libs/libucs.so,.libs/libucm.so
libuct_la_LIBADD       = $(VERBS_LDFLAGS) $(RDMACM_LDFLAGS) -lm
libuct_la_DEPENDENCIES = src/uct/libuct.map libucs.la libucm.la

libucp_la_SOURCES      =
libucp_la_LDFLAGS      = $(library_flags) -Wl,--version-script=$(srcdir)/src/ucp/libucp.map \
                         -Wl,.libs/libuct.so,.libs/libucs.so,.libs/libucm.so
libucp_la_LIBADD       = -lm
libucp_la_DEPENDENCIES = src/ucp/libucp.map libuct.la libucs.la libucm.la

EXTRA_DIST += src/ucs/libucs.map src/ucm/libucm.map src/uct/libuct.map src/ucp/libucp.map

# What a program links with to use each layer.
ucs_libs = libucs.la libucm.la
uct_libs = libuct.la $(ucs_libs)
ucp_libs = libucp.la $(uct_libs)

# Installed files find each other by relative paths, so the tree can be moved.
relative   = $$(realpath -ms --relative-to="$(1)" "$(2)")
tool_flags = -Wl,-rpath,\$$ORIGIN/$(call relative,$(bindir),$(libdir))
substitute = sed -e 's|@VERSION[@]|$(VERSION)|; s|@UCX_VERSION[@]|1.22.0|' \
                 -e 's|@STATIC_LIBS[@]|$(NUMA_LDFLAGS) $(NUMA_LIBS) -lm $(LIBS) -pthread|' \
                 -e 's|@prefix[@]|$(prefix)|; s|@libdir[@]|$(libdir)|' \
                 -e "s|@libdir_from_bindir[@]|$(call relative,$(bindir),$(libdir))|" \
                 -e "s|@bindir_from_prefix[@]|$(call relative,$(prefix),$(bindir))|" \
                 -e "s|@prefix_from_moduledir[@]|$(call relative,$(moduledir),$(prefix))|" \
                 -e "s|@libdir_from_prefix[@]|$(call relative,$(prefix),$(libdir))|" \
                 -e "s|@includedir_from_prefix[@]|$(call relative,$(prefix),$(includedir))|" \
                 -e "s|@includedir_from_libdir[@]|$(call relative,$(libdir),$(includedir))|"

include src/ucs/module.am
include src/ucm/module.am
include src/uct/module.am
include src/ucp/module.am
include src/heap/module.am
include src/tools/module.am
include src/tools/run/module.am
include contrib/packaging/module.am

# Tests

LOG_COMPILER = timeout --foreground 1200 $(srcdir)/test/sharded

test_common = test/gtest/common/fabric.h test/gtest/common/main.cc test/gtest/common/old_linux.cc \
              test/gtest/common/old_linux.h test/gtest/common/test.cc test/gtest/common/test.h

test_ucs_SOURCES = $(test_common)
test_ucs_LDADD   = $(ucs_libs) $(GTEST_LIBS)
test_ucs_LDFLAGS = -no-install

test_uct_SOURCES = $(test_common)
test_uct_LDADD   = $(uct_libs) $(GTEST_LIBS)
test_uct_LDFLAGS = -no-install

test_ucp_SOURCES = $(test_common)
test_ucp_LDADD   = $(ucp_libs) $(GTEST_LIBS)
test_ucp_LDFLAGS = -no-install

include test/gtest/ucs/module.am
include test/gtest/ucm/module.am
include test/gtest/uct/module.am
include test/gtest/ucp/module.am
include test/gtest/heap/module.am
include test/gtest/tools/module.am
include examples/module.am
include test/fabric/module.am

if HAVE_GTEST
check_PROGRAMS += test_ucs test_uct test_ucp
TESTS          += test_ucs test_uct test_ucp
else
check-local:
	@echo "make check needs googletest: install it (libgtest-dev) and run configure again" >&2
	@exit 1
endif

# For contrib/fuzz. A target comes first, so it may include a source file or replace a function.
library_objects = $(libucs_la_OBJECTS) $(libucm_la_OBJECTS) $(libuct_la_OBJECTS) $(libucp_la_OBJECTS)

targets/objects.a: $(library_objects)
	$(AM_V_GEN)$(MKDIR_P) $(@D) && rm -f $@ && \
	    $(AR) qcs $@ $(foreach object,$^,$(dir $(object)).libs/$(notdir $(object:.lo=.o)))

targets/%: test/fuzz/%.c targets/objects.a
	$(AM_V_CCLD)$(COMPILE) -fsanitize=fuzzer -o $@ $^ $(libuct_la_LIBADD) $(libucs_la_LIBADD)

# Headers keep their path below src/, which automake's own rules cannot do.

EXTRA_DIST += $(public_headers)

install-data-local:
	@for header in $(public_headers:src/%=%); do \
	    $(MKDIR_P) "$(DESTDIR)$(includedir)/$${header%/*}" && \
	    $(INSTALL_HEADER) "$(srcdir)/src/$$header" "$(DESTDIR)$(includedir)/$$header" || exit 1; \
	done

uninstall-local:
	for header in $(public_headers:src/%=%); do rm -f "$(DESTDIR)$(includedir)/$$header"; done
