/*
 * inquiry.c - finds workers in /proc, rings their bells and reads their reports.
 *
 * See ucp/worker/status_wire.h. A process may close a descriptor and reuse its number at any time,
 * so nothing is opened for use before it is known to be the file that was meant.
 */
#include "status.h"

#include <ucs/sys/checksum.h>
#include <ucs/sys/string.h>
#include <ucs/sys/sys.h>

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#define ANSWER_TIMEOUT_NS 2000000000UL
#define ANSWER_POLL_USEC  2000

#define MAKE_PRINTABLE(field) make_printable((field), sizeof(field))

static void make_printable(char *text, size_t size)
{
    text[size - 1] = '\0';
    for (; *text != '\0'; text++) {
        if ((*text < ' ') || (*text > '~')) {
            *text = '?';
        }
    }
}

/* Fills in what all workers of the process share. Returns its pid as it sees it, or 0. */
static pid_t describe_process(status_worker_t *worker)
{
    char text[16384];

    if (ucs_read_file_str(text, sizeof(text), "/proc/%d/status", worker->pid) < 0) {
        return 0;
    }

    const char *state = strstr(text, "\nState:\t");
    char *pids        = strstr(text, "\nNSpid:\t");
    sscanf(text, "Name:\t%31[^\n]", worker->program);
    MAKE_PRINTABLE(worker->program);
    worker->is_stopped = (state != NULL) && ((state[8] == 'T') || (state[8] == 't'));
    if (pids == NULL) {
        return worker->pid;
    }
    *strchrnul(pids + 1, '\n') = '\0';
    return strtol(strrchr(pids, '\t'), NULL, 10);
}

/* Returns 0, or why the process cannot be looked into. */
static int list_workers(status_view_t *view, pid_t pid, bool is_asked)
{
    char path[32];

    snprintf(path, sizeof(path), "/proc/%d/fd", pid);
    DIR *folder = opendir(path);
    if (folder == NULL) {
        return errno;
    }

    for (const struct dirent *entry; (entry = readdir(folder)) != NULL;) {
        status_worker_t worker = {.pid = pid, .is_asked = is_asked};
        char target[256]       = "";
        struct stat file;
        pid_t maker;

        /* A forked child has its parent's descriptors, under the parent's pid. */
        if ((readlinkat(dirfd(folder), entry->d_name, target, sizeof(target) - 1) < 0) ||
            /* NOLINTNEXTLINE(cert-err34-c): a wrong number leads to no file that will be used */
            (sscanf(target, "/memfd:" UCP_STATUS_NAME, &worker.version, &worker.uuid, &maker,
                    &worker.bell_number, &worker.bell_inode) != 5) ||
            (fstatat(dirfd(folder), entry->d_name, &file, 0) != 0) ||
            (describe_process(&worker) != maker)) {
            continue;
        }
        worker.report_number = strtol(entry->d_name, NULL, 10);
        worker.report_inode  = file.st_ino;

        view->workers = reallocarray(view->workers, view->count + 1, sizeof(worker));
        if (view->workers == NULL) {
            tool_fail("out of memory");
        }
        view->workers[view->count++] = worker;
    }
    closedir(folder);
    return 0;
}

static bool is_among(pid_t pid, const pid_t *pids, size_t num_pids)
{
    return (num_pids > 0) && ((pids[0] == pid) || is_among(pid, pids + 1, num_pids - 1));
}

static void list_all_workers(status_view_t *view, const pid_t *pids, size_t num_pids, bool is_first)
{
    for (size_t i = 0; i < num_pids; i++) {
        size_t before = view->count;
        if (is_among(pids[i], pids, i)) {
            continue;
        }

        int error = list_workers(view, pids[i], true);
        if (!is_first) {
            continue; /* one that has ended is no reason to stop showing the others */
        }
        if (error == ENOENT) {
            tool_fail("there is no process %d", pids[i]);
        } else if (error != 0) {
            tool_fail("cannot look into process %d, which must be your own: %s", pids[i],
                      strerror(error));
        } else if (view->count == before) {
            tool_fail("process %d has no Weft worker that you may see", pids[i]);
        }
    }
    if ((num_pids > 0) && (view->count == 0)) {
        tool_fail("the workers that you asked about have ended");
    }

    DIR *proc = opendir("/proc");
    if (proc == NULL) {
        tool_fail("cannot read /proc: %m");
    }
    for (const struct dirent *entry; (entry = readdir(proc)) != NULL;) {
        pid_t pid = strtol(entry->d_name, NULL, 10);
        struct stat owner;

        if ((pid > 0) && !is_among(pid, pids, num_pids) &&
            (fstatat(dirfd(proc), entry->d_name, &owner, 0) == 0) && (owner.st_uid == geteuid())) {
            list_workers(view, pid, num_pids == 0);
        }
    }
    closedir(proc);
}

/* Opens a process's descriptor if it is still this file. Otherwise returns -1. */
static int open_theirs(pid_t pid, int number, mode_t type, ino_t inode, int flags)
{
    struct stat file;
    char path[64];
    int fd = -1;

    snprintf(path, sizeof(path), "/proc/%d/fd/%d", pid, number);
    int handle = open(path, O_PATH | O_CLOEXEC);
    if (handle < 0) {
        return -1;
    }
    if ((fstat(handle, &file) == 0) && ((file.st_mode & S_IFMT) == type) &&
        (file.st_ino == inode)) {
        snprintf(path, sizeof(path), "/proc/self/fd/%d", handle);
        fd = open(path, flags | O_NONBLOCK | O_CLOEXEC);
    }
    close(handle);
    return fd;
}

static int open_report(const status_worker_t *worker)
{
    return open_theirs(worker->pid, worker->report_number, S_IFREG, worker->report_inode, O_RDONLY);
}

static bool has_ended(const status_worker_t *worker)
{
    struct stat file;
    char path[64];

    snprintf(path, sizeof(path), "/proc/%d/fd/%d", worker->pid, worker->report_number);
    return (stat(path, &file) != 0) || (file.st_ino != worker->report_inode);
}

static void ring(status_worker_t *worker)
{
    ucp_status_worker_t stale = {0};

    if (worker->version != UCP_STATUS_VERSION) {
        worker->silence = "it runs another version of Weft; use the ucx_info of that one";
        return;
    }
    if (worker->is_stopped) {
        worker->silence = "it is stopped";
        return;
    }

    /* As a reader too, so that no SIGPIPE can come. A pipe that is full has been rung. */
    int report = open_report(worker);
    int bell   = open_theirs(worker->pid, worker->bell_number, S_IFIFO, worker->bell_inode, O_RDWR);
    if ((report < 0) || (bell < 0) || (read(report, &stale, sizeof(stale)) < 0) ||
        ((write(bell, "", 1) < 0) && (errno != EAGAIN))) {
        /* A worker that ends closes its report first, and that is no fault. */
        worker->is_asked = !has_ended(worker);
        worker->silence  = worker->is_asked ? "its descriptors cannot be opened" : NULL;
    }
    worker->stale_time = stale.time;
    close(report);
    close(bell);
}

/* Finds the records, and makes them safe to use. False if they are not. */
static bool take_records(status_worker_t *worker, ucp_status_worker_t *report)
{
    bool is_valid = report->activity < UCP_STATUS_ACTIVITY_LAST;

    worker->peers = (void *)(report + 1);
    worker->lanes = (void *)(worker->peers + report->num_peers);
    worker->items = (void *)(worker->lanes + report->num_lanes);
    MAKE_PRINTABLE(report->name);
    for (uint32_t i = 0; i < report->num_peers; i++) {
        MAKE_PRINTABLE(worker->peers[i].state);
        MAKE_PRINTABLE(worker->peers[i].host);
    }
    for (uint32_t i = 0; i < report->num_lanes; i++) {
        ucp_status_lane_t *lane = &worker->lanes[i];

        is_valid &= lane->peer < report->num_peers;
        MAKE_PRINTABLE(lane->role);
        MAKE_PRINTABLE(lane->transport);
        MAKE_PRINTABLE(lane->devices);
        MAKE_PRINTABLE(lane->path.local);
        MAKE_PRINTABLE(lane->path.remote);
    }
    for (uint32_t i = 0; i < report->num_items; i++) {
        ucp_status_item_t *item = &worker->items[i];

        is_valid &= (item->list < UCP_STATUS_LIST_LAST) &&
                    ((item->peer < report->num_peers) || (item->peer == UCP_STATUS_NO_PEER));
        MAKE_PRINTABLE(item->kind);
        MAKE_PRINTABLE(item->stage);
    }
    return is_valid;
}

/* Leaves the worker with a report, with a silence, or with neither if it is worth another try. */
static void read_report(status_worker_t *worker, int fd, bool is_last_try)
{
    static const char *const damaged = "its report is damaged";
    ucp_status_worker_t head;
    struct stat file;

    if ((read(fd, &head, sizeof(head)) != sizeof(head)) || (head.time == worker->stale_time)) {
        return;
    }

    size_t length = sizeof(head) + (head.num_peers * sizeof(ucp_status_peer_t)) +
                    (head.num_lanes * sizeof(ucp_status_lane_t)) +
                    (head.num_items * sizeof(ucp_status_item_t));
    char *bytes =
        ((fstat(fd, &file) == 0) && (length <= (size_t)file.st_size)) ? malloc(length) : NULL;

    /* Its writer may be at work, which only a later try can tell. */
    if ((bytes == NULL) || (pread(fd, bytes, length, 0) != (ssize_t)length) ||
        (memcmp(bytes, &head, sizeof(head)) != 0) ||
        (ucs_crc32(0, bytes + sizeof(head.checksum), length - sizeof(head.checksum)) !=
         head.checksum)) {
        worker->silence = is_last_try ? damaged : NULL;
    } else if (take_records(worker, (void *)bytes)) {
        worker->report = (void *)bytes;
        return;
    } else {
        worker->silence = damaged;
    }
    free(bytes);
}

static bool is_awaited(const status_worker_t *worker)
{
    return worker->is_asked && (worker->report == NULL) && (worker->silence == NULL);
}

static void collect(status_worker_t *worker, bool is_last_try)
{
    int fd = open_report(worker);

    if (fd < 0) {
        worker->is_asked = false; /* it has ended */
        return;
    }
    read_report(worker, fd, is_last_try);
    close(fd);
    if (is_last_try && is_awaited(worker)) {
        worker->silence = "it may be in a callback that does not return, or have no helper thread "
                          "and make no call";
    }
}

status_view_t status_inquire(const pid_t *pids, size_t num_pids, bool is_first)
{
    status_view_t view = {0};

    list_all_workers(&view, pids, num_pids, is_first);
    for (size_t i = 0; i < view.count; i++) {
        if (view.workers[i].is_asked) {
            ring(&view.workers[i]);
        }
    }

    ucs_time_t deadline = ucs_get_time() + ANSWER_TIMEOUT_NS;
    for (bool waits = true; waits;) {
        bool is_last_try = ucs_get_time() >= deadline;

        usleep(ANSWER_POLL_USEC);
        waits = false;
        for (size_t i = 0; i < view.count; i++) {
            if (is_awaited(&view.workers[i])) {
                collect(&view.workers[i], is_last_try);
                waits |= is_awaited(&view.workers[i]);
            }
        }
    }
    return view;
}

void status_release(status_view_t *view)
{
    for (size_t i = 0; i < view->count; i++) {
        free(view->workers[i].report);
    }
    free(view->workers);
    *view = (status_view_t){0};
}

const status_worker_t *status_find_worker(const status_view_t *view, uint64_t uuid)
{
    for (size_t i = 0; i < view->count; i++) {
        if (view->workers[i].uuid == uuid) {
            return &view->workers[i];
        }
    }
    return NULL;
}

status_name_t status_peer_name(const status_view_t *view, const ucp_status_peer_t *peer)
{
    const status_worker_t *local = status_find_worker(view, peer->uuid);
    status_name_t name;

    if (local != NULL) {
        snprintf(name.text, sizeof(name.text), "process %d on this host", local->pid);
    } else if (peer->pid != 0) {
        snprintf(name.text, sizeof(name.text), "process %u on %s", peer->pid, peer->host);
    } else {
        snprintf(name.text, sizeof(name.text), "worker %016lx", peer->uuid);
    }
    return name;
}
