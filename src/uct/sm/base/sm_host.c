/*
 * sm_host.c - the identity of this host and process.
 *
 * /proc may be absent, may hide other processes, or may belong to another pid namespace. A process
 * is then judged by its pid alone, since calling a live peer dead is the worse mistake.
 */
#include <uct/sm/base/sm_host.h>

#include <ucs/sys/sys.h>

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

ucs_status_t uct_sm_query_devices(uct_md_h md, uct_device_list_t *list)
{
    return uct_device_list_add(list, UCT_SM_DEVICE_NAME, UCT_DEVICE_TYPE_SHM,
                               UCS_SYS_DEVICE_ID_UNKNOWN);
}

uint64_t uct_sm_host_id(void)
{
    return ucs_get_system_id();
}

uint32_t uct_sm_namespace_id(const char *kind)
{
    char path[64];
    struct stat info;

    snprintf(path, sizeof(path), "/proc/self/ns/%s", kind);
    return (stat(path, &info) == 0) ? (uint32_t)info.st_ino : 0;
}

static bool uct_sm_proc_has_our_pids(void)
{
    char text[16] = "";

    return (readlink("/proc/self", text, sizeof(text) - 1) > 0) && (atoi(text) == getpid());
}

uint32_t uct_sm_start_time(void)
{
    uint64_t start_time;

    if (!uct_sm_proc_has_our_pids() ||
        (ucs_sys_get_proc_start_time(getpid(), &start_time) != UCS_OK)) {
        return 0;
    }
    return start_time;
}

bool uct_sm_process_is_alive(pid_t pid, uint32_t start_time)
{
    if ((pid <= 0) || ((kill(pid, 0) != 0) && (errno == ESRCH))) {
        return false;
    }
    if (!uct_sm_proc_has_our_pids()) {
        return true;
    }

    uint64_t actual;
    ucs_status_t status = ucs_sys_get_proc_start_time(pid, &actual);
    if (status == UCS_OK) {
        return (start_time == 0) || (start_time == (uint32_t)actual);
    }

    /* The pid is taken, so it is a zombie's if /proc shows it, and is otherwise hidden from us. */
    char path[32];
    snprintf(path, sizeof(path), "/proc/%d", pid);
    return (status != UCS_ERR_NO_ELEM) || (access(path, F_OK) != 0);
}
