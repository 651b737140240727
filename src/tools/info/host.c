/* host.c - facts about this build of Weft and about the machine (-v, -b, -s and -T). */

#include "info.h"

#include <tools/common/json.h>
#include <ucs/sys/string.h>
#include <ucs/sys/sys.h>

#include <glob.h>
#include <link.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/utsname.h>
#include <unistd.h>

static int print_library_path(struct dl_phdr_info *object, size_t size, void *arg)
{
    if (strstr(object->dlpi_name, "/libucp.so") == NULL) {
        return 0;
    }
    info_text("Library path", "%s", object->dlpi_name);
    return 1;
}

void info_print_version(void)
{
    info_open("version", 0);
    info_text("Library version", "%s", ucp_get_version_string());
    dl_iterate_phdr(print_library_path, NULL);
    info_text("API headers version", "%d.%d.0", UCP_API_MAJOR, UCP_API_MINOR);
    info_text("Weft version", "%s", PACKAGE_VERSION);
    info_text("Configured with", "%s", CONFIGURE_FLAGS);
    info_close();
}

/* A macro of config.h expands to "1" if it is set, and otherwise stays its own name. */
#define EXPANDED(macro) #macro
#define IS_SET(macro)   (strcmp(EXPANDED(macro), "1") == 0)
#define SWITCH(macro)   print_switch(#macro, strcmp(EXPANDED(macro), "1") == 0)

static void print_switch(const char *name, bool is_on)
{
    if (info_json) {
        json_bool(name, is_on);
    } else {
        printf("#define %-25s %d\n", name, is_on);
    }
}

void info_print_build(void)
{
    info_open("build", 0);
    SWITCH(ENABLE_DEBUG);
    SWITCH(ENABLE_PROFILING);
    SWITCH(ENABLE_STATS);
    SWITCH(HAVE_NUMA);
    SWITCH(HAVE_RDMACM);
    SWITCH(HAVE_VERBS);

    /* Package managers such as Spack learn what an installation can do from UCX's names. */
    print_switch("ENABLE_ASSERT", IS_SET(ENABLE_DEBUG));
    print_switch("ENABLE_DEBUG_DATA", IS_SET(ENABLE_DEBUG));
    print_switch("ENABLE_MT", true);
    print_switch("ENABLE_PARAMS_CHECK", true);
    print_switch("HAVE_IB", IS_SET(HAVE_VERBS));
    print_switch("HAVE_TL_RC", IS_SET(HAVE_VERBS));
    print_switch("HAVE_TL_UD", IS_SET(HAVE_VERBS));
    if (!info_json) {
        printf("#define %-25s UCS_LOG_LEVEL_%s\n", "UCS_MAX_LOG_LEVEL",
               IS_SET(ENABLE_DEBUG) ? "TRACE_POLL" : "DEBUG");
        printf("#define %-25s \"%s\"\n", "UCX_CONFIGURE_FLAGS", CONFIGURE_FLAGS);
        printf("#define %-25s \"%s%s:cma\"\n", "uct_MODULES", IS_SET(HAVE_VERBS) ? ":ib" : "",
               IS_SET(HAVE_RDMACM) ? ":rdmacm" : "");
    }
    info_text("Compiler", "%s", __VERSION__);
    info_close();
}

static void print_cpu_field(const char *label, const char *field)
{
    char text[4096];

    if (ucs_read_file_str(text, sizeof(text), "/proc/cpuinfo") < 0) {
        return;
    }
    for (char *rest = text; rest != NULL;) {
        char *value = strsep(&rest, "\n");
        char *name  = strsep(&value, ":");

        if ((value != NULL) && (strcmp(ucs_string_trim(name), field) == 0)) {
            info_text(label, "%s", ucs_string_trim(value));
            return;
        }
    }
}

void info_print_system(void)
{
    struct utsname system;
    cpu_set_t allowed;

    info_open("system", 0);
    info_text("Host", "%s", ucs_get_host_name());
    if (uname(&system) == 0) {
        info_text("Kernel", "%s %s %s", system.sysname, system.release, system.machine);
    }
    print_cpu_field("CPU vendor", "vendor_id");
    print_cpu_field("CPU model", "model name");
    info_number("CPUs online", sysconf(_SC_NPROCESSORS_ONLN), "");
    if (sched_getaffinity(0, sizeof(allowed), &allowed) == 0) {
        info_number("CPUs allowed", CPU_COUNT(&allowed), "");
    }
    info_number("Page size", ucs_get_page_size(), "bytes");
    info_number("Huge page size", ucs_get_huge_page_size(), "bytes");
    info_close();
}

static void print_file(const char *label, const char *folder, const char *name)
{
    char text[1024];

    if (ucs_read_file_str(text, sizeof(text), "%s/%s", folder, name) > 0) {
        info_text(label, "%s", ucs_string_trim(text));
    }
}

static void print_node(const char *folder)
{
    info_text("NUMA node", "%s", basename(folder) + strlen("node"));
    print_file("CPUs", folder, "cpulist");
    print_file("Distances", folder, "distance");
}

static void print_device(const char *folder)
{
    info_text("Device", "%s", basename(folder));
    print_file("NUMA node", folder, "device/numa_node");
    print_file("Near CPUs", folder, "device/local_cpulist");
    print_file("PCIe speed", folder, "device/current_link_speed");
    print_file("PCIe lanes", folder, "device/current_link_width");
}

static void print_each(const char *label, const char *pattern, void (*print)(const char *folder))
{
    glob_t found = {0};

    glob(pattern, GLOB_BRACE | GLOB_ONLYDIR, NULL, &found);
    info_open_list(label);
    for (size_t i = 0; i < found.gl_pathc; i++) {
        info_open(NULL, 10);
        print(found.gl_pathv[i]);
        info_close();
    }
    info_close();
    globfree(&found);
}

void info_print_topology(void)
{
    info_open("topology", 0);
    print_each("nodes", "/sys/devices/system/node/node[0-9]*", print_node);
    print_each("devices", "/sys/class/{infiniband,net}/*", print_device);
    info_close();
}
