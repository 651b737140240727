/*
 * doctor.c - finds what would stop or slow a job on this host, and says what to change (--doctor).
 *
 * Causes come first, then the trials that they would make fail. A remedy is given only where the
 * cause is certain.
 */

#include "info.h"
#include "trial.h"

#include <tools/common/json.h>
#include <tools/common/transport.h>
#include <ucs/debug/log.h>
#include <ucs/sys/math.h>
#include <ucs/sys/sys.h>

#include <fnmatch.h>
#include <glob.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <stdarg.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/resource.h>

/* The usual default, which is enough for a few hundred peers. */
#define MIN_DESCRIPTORS 1024

/* Below this, registering an application's ordinary buffers fails. */
#define MIN_LOCKED_BYTES UCS_GBYTE

typedef enum {
    VERDICT_OK,
    VERDICT_NOTE,
    VERDICT_PROBLEM
} verdict_t;

static unsigned num_problems;
static char net_devices[1024] = "all";  /* The value of UCX_NET_DEVICES */
static char max_rails[32]     = "auto"; /* Of UCX_MAX_RNDV_RAILS */

/* @a remedy may be NULL. */
UCS_F_PRINTF(4, 5)
static void report(verdict_t verdict, const char *subject, const char *remedy, const char *format,
                   ...)
{
    static const char *const verdicts[] = {"ok", "note", "problem"};
    char finding[2048];
    va_list args;

    va_start(args, format);
    vsnprintf(finding, sizeof(finding), format, args);
    va_end(args);
    num_problems += (verdict == VERDICT_PROBLEM);

    if (info_json) {
        json_open_object(NULL);
        json_string("verdict", verdicts[verdict]);
        json_string("subject", subject);
        json_string("finding", finding);
        if (remedy != NULL) {
            json_string("remedy", remedy);
        }
        json_close();
    } else {
        printf("%-8s %-18s %s\n", verdicts[verdict], subject, finding);
        if (remedy != NULL) {
            printf("%-27s fix: %s\n", "", remedy);
        }
    }
}

static void report_unused(const char *name, const char *nearest, const char *origin, void *arg)
{
    char remedy[256];

    snprintf(remedy, sizeof(remedy), "did you mean %s?", nearest ? nearest : "");
    report(VERDICT_PROBLEM, "settings", nearest ? remedy : "remove it; ucx_info -c lists the names",
           "%s%s%s is not a setting, so it has no effect", name, origin ? " in " : "",
           origin ? origin : "");
}

static void report_setting(const char *message)
{
    report(VERDICT_PROBLEM, "settings", NULL, "%s", message);
}

static void report_device(const char *message)
{
    report(VERDICT_PROBLEM, "devices", NULL, "%s", message);
}

/* Returns false for a wrong value, with which nothing else can be tried. */
static bool check_settings(void)
{
    ucs_config_global_list_entry_t *entry;
    bool is_readable = true;

    ucs_config_for_each_unused(UCS_DEFAULT_ENV_PREFIX, report_unused, NULL);
    tool_take_warnings(report_setting);
    ucs_config_warn_unsupported(UCS_DEFAULT_ENV_PREFIX);
    ucs_list_for_each (entry, &ucs_config_global_list, list) {
        void *values = tool_alloc(1, entry->size);

        if (ucs_config_parser_fill_opts(values, entry, NULL, 0) == UCS_OK) {
            ucs_config_parser_get_value(values, entry->table, "NET_DEVICES", net_devices,
                                        sizeof(net_devices));
            ucs_config_parser_get_value(values, entry->table, "MAX_RNDV_RAILS", max_rails,
                                        sizeof(max_rails));
            ucs_config_parser_release_opts(values, entry->table);
        } else {
            is_readable = false;
        }
        free(values);
    }
    tool_take_warnings(NULL);

    if (!is_readable) {
        report(VERDICT_PROBLEM, "settings", "correct the value, and run this again",
               "nothing was tried, because a value is wrong");
    } else if (num_problems == 0) {
        report(VERDICT_OK, "settings", NULL, "every name and value is understood");
    }
    return is_readable;
}

static void check_descriptors(void)
{
    struct rlimit limit;

    getrlimit(RLIMIT_NOFILE, &limit);
    if (limit.rlim_cur < MIN_DESCRIPTORS) {
        report(VERDICT_PROBLEM, "descriptors",
               (limit.rlim_max < MIN_DESCRIPTORS)
                   ? "raise nofile in limits.conf, or LimitNOFILE for the batch system's service"
                   : "raise it with ulimit -n",
               "a process may open only %lu, and each peer takes at least one",
               (unsigned long)limit.rlim_cur);
    } else {
        report(VERDICT_OK, "descriptors", NULL, "a process may open %lu",
               (unsigned long)limit.rlim_cur);
    }
}

static bool has_ipc_lock_capability(void)
{
    const unsigned cap_ipc_lock = 14;
    char status[4096];

    const char *line = (ucs_read_file_str(status, sizeof(status), "/proc/self/status") > 0)
                           ? strstr(status, "CapEff:")
                           : NULL;
    return (line != NULL) && (strtoull(line + strlen("CapEff:"), NULL, 16) & UCS_BIT(cap_ipc_lock));
}

static void check_locked_memory(void)
{
    struct rlimit limit;

    getrlimit(RLIMIT_MEMLOCK, &limit);
    if ((limit.rlim_cur < MIN_LOCKED_BYTES) && !has_ipc_lock_capability()) {
        report(VERDICT_PROBLEM, "locked memory",
               "ulimit -l unlimited, or memlock in limits.conf, or LimitMEMLOCK for the batch "
               "system's service",
               "the limit is %lu KiB, and RDMA locks every buffer that it uses",
               (unsigned long)limit.rlim_cur / UCS_KBYTE);
    } else {
        report(VERDICT_OK, "locked memory", NULL, "the limit is high enough for RDMA");
    }
}

/* Whether UCX_NET_DEVICES mentions @a device, to choose it or to exclude it. */
static bool is_listed(const char *device)
{
    char list[sizeof(net_devices)];

    strcpy(list, net_devices + (*net_devices == '^'));
    for (char *rest = list; rest != NULL;) {
        if (fnmatch(strsep(&rest, ","), device, FNM_CASEFOLD) == 0) {
            return true;
        }
    }
    return false;
}

static bool is_requested(const char *device)
{
    return (*net_devices != '^') && is_listed(device);
}

static bool is_allowed(const char *device)
{
    return (strcmp(net_devices, "all") == 0) || (is_listed(device) == (*net_devices != '^'));
}

/* A spare port is often left unplugged, so one that is down matters only if it is needed. */
static void check_rdma_ports(void)
{
    glob_t ports = {0};
    char device[64], name[80], state[64];
    unsigned active = 0, port;

    glob("/sys/class/infiniband/*/ports/*", 0, NULL, &ports);
    for (size_t i = 0; i < ports.gl_pathc; i++) {
        if ((sscanf(ports.gl_pathv[i], "/sys/class/infiniband/%63[^/]/ports/%u", device, &port) !=
             2) ||
            (ucs_read_file_str(state, sizeof(state), "%s/state", ports.gl_pathv[i]) < 0)) {
            continue;
        }

        snprintf(name, sizeof(name), "%s:%u", device, port);
        if (strstr(state, "ACTIVE") != NULL) {
            active++;
        } else {
            report(is_requested(name) ? VERDICT_PROBLEM : VERDICT_NOTE, name,
                   strstr(state, "INIT") ? "start a subnet manager, such as opensm"
                                         : "check its cable, and that its network interface is up",
                   "the port is not active (state %s)", ucs_string_trim(state));
        }
    }

    if (ports.gl_pathc == 0) {
        report(VERDICT_NOTE, "RDMA", NULL,
               "this host has no device, so other hosts are reached by TCP");
    } else if (active == 0) {
        report(VERDICT_PROBLEM, "RDMA", NULL,
               "no port is active, so other hosts are reached by TCP");
    } else {
#ifndef HAVE_VERBS
        report(VERDICT_PROBLEM, "RDMA", "install libibverbs-dev and build Weft again",
               "this host has a device, but this build cannot use it");
#endif
        check_locked_memory();
    }
    globfree(&ports);
}

static void check_network_interfaces(void)
{
    struct ifaddrs *list;
    char remedy[128];

    if (getifaddrs(&list) != 0) {
        report(VERDICT_PROBLEM, "network", NULL, "cannot list the interfaces: %m");
        return;
    }

    for (const struct ifaddrs *entry = list; entry != NULL; entry = entry->ifa_next) {
        /* Each interface has one such entry, besides one for each of its IP addresses. */
        bool is_link   = (entry->ifa_addr == NULL) || (entry->ifa_addr->sa_family == AF_PACKET);
        bool is_needed = (entry->ifa_flags & IFF_LOOPBACK) || is_requested(entry->ifa_name);

        if (!is_link || !is_needed) {
            continue;
        } else if (!(entry->ifa_flags & IFF_UP)) {
            snprintf(remedy, sizeof(remedy), "ip link set %s up", entry->ifa_name);
            report(VERDICT_PROBLEM, entry->ifa_name, remedy, "the network interface is down");
        } else if (!(entry->ifa_flags & IFF_RUNNING)) {
            report(VERDICT_PROBLEM, entry->ifa_name, "check its cable",
                   "the network interface has no carrier");
        }
    }
    freeifaddrs(list);
}

/* Returns true if it found why CMA cannot work. */
static bool check_cma_policy(void)
{
    static const char effect[] = "large messages are copied twice";
    trial_result_t call        = trial_cma_call();
    char scope[16];

    if ((*call.failure != '\0') && (prctl(PR_GET_SECCOMP) > 0)) {
        report(VERDICT_PROBLEM, "cma",
               "allow process_vm_readv and process_vm_writev in the seccomp profile (Docker: "
               "--cap-add SYS_PTRACE)",
               "a seccomp filter refuses process_vm_readv (%s), so %s", call.failure, effect);
    } else if (*call.failure != '\0') {
        report(VERDICT_PROBLEM, "cma", "use a kernel with CONFIG_CROSS_MEMORY_ATTACH",
               "process_vm_readv does not work (%s), so %s", call.failure, effect);
    } else if ((ucs_read_file_str(scope, sizeof(scope), "/proc/sys/kernel/yama/ptrace_scope") >
                0) &&
               (atoi(scope) >= 2)) {
        report(VERDICT_PROBLEM, "cma",
               "set kernel.yama.ptrace_scope to 0 or 1 (from 3, only a reboot does)",
               "Yama's ptrace_scope is %d, so for ordinary users %s", atoi(scope), effect);
    } else {
        return false;
    }
    return true;
}

static void report_trial(const char *subject, trial_result_t result)
{
    bool has_both = (*result.failure != '\0') && (*result.warning != '\0');

    if ((*result.failure == '\0') && (*result.warning == '\0')) {
        report(VERDICT_OK, subject, NULL, "%s", result.success);
    } else {
        report(VERDICT_PROBLEM, subject, NULL, "%s%s%s", result.failure, has_both ? "; " : "",
               result.warning);
    }
}

static void report_rails(const tool_domain_t *tcp)
{
    char names[1024] = "";
    unsigned count   = 0;

    for (unsigned i = 0; i < tcp->num_resources; i++) {
        const char *name = tcp->resources[i].dev_name;

        /* A name with a colon is a further IP of a device. */
        if ((strcmp(name, "lo") != 0) && (strchr(name, ':') == NULL) && is_allowed(name)) {
            ucs_string_appendf(names, sizeof(names), "%s%s", (count++ > 0) ? ", " : "", name);
        }
    }

    if (count == 1) {
        report(VERDICT_OK, "rails", NULL, "TCP has one link to other hosts: %s", names);
    } else if ((count > 1) && (atoi(max_rails) > 0) && ((unsigned)atoi(max_rails) < count)) {
        report(VERDICT_NOTE, "rails", NULL,
               "UCX_MAX_RNDV_RAILS keeps a large message to %s of these links: %s", max_rails,
               names);
    } else if (count > 1) {
        report(VERDICT_OK, "rails", NULL,
               "TCP spreads large transfers over those of these links that lead to the peer: %s",
               names);
    }
}

static void check_transports(void)
{
    bool cma_is_refused = check_cma_policy();
    tool_domains_t all;
    char subject[64];

    tool_take_warnings(report_device);
    tool_domains_open(&all);
    tool_take_warnings(NULL);

    for (const tool_domain_t *domain = all.domains; domain < all.domains + all.count; domain++) {
        if (domain->status != UCS_OK) {
            report(VERDICT_PROBLEM, domain->name, NULL, "cannot open it: %s",
                   ucs_status_string(domain->status));
        }
        for (unsigned i = 0; i < domain->num_resources; i++) {
            const uct_tl_resource_desc_t *resource = &domain->resources[i];

            snprintf(subject, sizeof(subject), UCT_TL_RESOURCE_DESC_FMT,
                     UCT_TL_RESOURCE_DESC_ARG(resource));
            if ((resource->dev_type == UCT_DEVICE_TYPE_NET) && !is_allowed(resource->dev_name)) {
                report(VERDICT_NOTE, subject, NULL, "not tried: UCX_NET_DEVICES leaves it out");
            } else if (!cma_is_refused || (strcmp(resource->tl_name, "cma") != 0)) {
                report_trial(subject, trial_transport(resource));
            }
        }
        if (strcmp(domain->name, "tcp") == 0) {
            report_rails(domain);
        }
    }
    tool_domains_close(&all);
}

bool info_doctor(void)
{
    info_open_list("doctor");
    if (check_settings()) {
        check_descriptors();
        check_network_interfaces();
        check_rdma_ports();
        check_transports();
        report_trial("UCP", trial_ucp());
    }
    info_close();

    if (!info_json && (num_problems == 0)) {
        printf("\nNo problem found.\n");
    } else if (!info_json) {
        printf("\n%u problem%s found.\n", num_problems, (num_problems == 1) ? "" : "s");
    }
    return num_problems == 0;
}
