/*
 * ib_watch.c - a thread that reads unmap events from a userfaultfd into a ring.
 *
 * The kernel holds whoever unmaps a watched range until the event has been read. That may be
 * malloc, with its locks, so this thread never allocates, and shares only a lock under which nobody
 * does. It is not the async thread for that reason. Ranges are registered for write protection, but
 * no page is ever protected, so no access faults.
 */
#include "ib_watch.h"

#include <ucs/debug/log.h>
#include <ucs/sys/math.h>
#include <ucs/sys/sigmask.h>
#include <ucs/sys/sys.h>

#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

/* From Linux 5.11. An older kernel refuses it, and then nothing is cached. */
#ifndef UFFD_USER_MODE_ONLY
#define UFFD_USER_MODE_ONLY 1
#endif

#define UCT_IB_WATCH_RING 256

/* Each range may split a mapping in three, and a process gets 65530 (vm.max_map_count). */
#define UCT_IB_WATCH_MAX_RANGES 8192

#define UCT_IB_PAGEMAP_PRESENT UCS_BIT(63)
#define UCT_IB_PAGEMAP_SHARED  UCS_BIT(61)

static struct {
    pthread_mutex_t users_lock;
    unsigned users;
    int fd, stop_fd;
    pthread_t thread;

    pthread_mutex_t ring_lock;
    uint64_t count;
    unsigned num_ranges; /* an estimate: up for each that is added, down for each unmapping */
    struct {
        uintptr_t start, end;
    } ring[UCT_IB_WATCH_RING];
} uct_ib_watch = {.users_lock = PTHREAD_MUTEX_INITIALIZER, .ring_lock = PTHREAD_MUTEX_INITIALIZER};

static void uct_ib_watch_read(void)
{
    struct uffd_msg msg;

    /* The read lets the unmapper go on, so it must not find the ring without its event. */
    pthread_mutex_lock(&uct_ib_watch.ring_lock);
    if (read(uct_ib_watch.fd, &msg, sizeof(msg)) == sizeof(msg)) {
        bool moved   = msg.event == UFFD_EVENT_REMAP;
        size_t index = uct_ib_watch.count++ % UCT_IB_WATCH_RING;

        uct_ib_watch.num_ranges -=
            (msg.event == UFFD_EVENT_UNMAP) && (uct_ib_watch.num_ranges != 0);
        uct_ib_watch.ring[index].start = moved ? msg.arg.remap.from : msg.arg.remove.start;
        uct_ib_watch.ring[index].end =
            moved ? (msg.arg.remap.from + msg.arg.remap.len) : msg.arg.remove.end;
    }
    pthread_mutex_unlock(&uct_ib_watch.ring_lock);
}

static void *uct_ib_watch_thread(void *arg)
{
    struct pollfd fds[] = {{.fd = uct_ib_watch.fd, .events = POLLIN},
                           {.fd = uct_ib_watch.stop_fd, .events = POLLIN}};

    while ((poll(fds, 2, -1) < 0) || (fds[1].revents == 0)) {
        uct_ib_watch_read();
    }

    /* Not left to the joiner: an exiting thread discards its stack, which may be watched. */
    close(uct_ib_watch.fd);
    return NULL;
}

/* A copy of the descriptor would keep the parent's ranges watched after its thread has ended. */
static void uct_ib_watch_after_fork(void)
{
    if (uct_ib_watch.users != 0) {
        close(uct_ib_watch.fd);
        close(uct_ib_watch.stop_fd);
    }
    uct_ib_watch.users = 0;
    pthread_mutex_init(&uct_ib_watch.users_lock, NULL);
    pthread_mutex_init(&uct_ib_watch.ring_lock, NULL);
}

static void uct_ib_watch_handle_forks(void)
{
    pthread_atfork(NULL, NULL, uct_ib_watch_after_fork);
}

static bool uct_ib_watch_spawn(void)
{
    sigset_t saved;

    ucs_sigmask_for_new_thread(&saved);
    int err = pthread_create(&uct_ib_watch.thread, NULL, uct_ib_watch_thread, NULL);
    pthread_sigmask(SIG_SETMASK, &saved, NULL);
    return err == 0;
}

static bool uct_ib_watch_open(void)
{
    struct uffdio_api api = {.api      = UFFD_API,
                             .features = UFFD_FEATURE_EVENT_UNMAP | UFFD_FEATURE_EVENT_REMOVE |
                                         UFFD_FEATURE_EVENT_REMAP};

    uct_ib_watch.num_ranges = 0;
    uct_ib_watch.fd = syscall(SYS_userfaultfd, O_CLOEXEC | O_NONBLOCK | UFFD_USER_MODE_ONLY);
    if (uct_ib_watch.fd < 0) {
        ucs_diag("memory registrations are not cached: userfaultfd: %m");
        return false;
    }

    uct_ib_watch.stop_fd = eventfd(0, EFD_CLOEXEC);
    if (uct_ib_watch.stop_fd >= 0) {
        if ((ioctl(uct_ib_watch.fd, UFFDIO_API, &api) == 0) && uct_ib_watch_spawn()) {
            return true;
        }
        close(uct_ib_watch.stop_fd);
    }
    close(uct_ib_watch.fd);
    return false;
}

bool uct_ib_watch_start(uint64_t *cursor)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, uct_ib_watch_handle_forks);
    pthread_mutex_lock(&uct_ib_watch.users_lock);
    bool started = (uct_ib_watch.users != 0) || uct_ib_watch_open();
    uct_ib_watch.users += started;
    pthread_mutex_unlock(&uct_ib_watch.users_lock);

    pthread_mutex_lock(&uct_ib_watch.ring_lock);
    *cursor = uct_ib_watch.count;
    pthread_mutex_unlock(&uct_ib_watch.ring_lock);
    return started;
}

void uct_ib_watch_stop(void)
{
    pthread_mutex_lock(&uct_ib_watch.users_lock);
    if (uct_ib_watch.users == 1) {
        eventfd_write(uct_ib_watch.stop_fd, 1);
        pthread_join(uct_ib_watch.thread, NULL);
        close(uct_ib_watch.stop_fd);
    }
    uct_ib_watch.users -= uct_ib_watch.users != 0;
    pthread_mutex_unlock(&uct_ib_watch.users_lock);
}

bool uct_ib_watch_add(uintptr_t start, uintptr_t end)
{
    struct uffdio_register request = {.range = {start, end - start},
                                      .mode  = UFFDIO_REGISTER_MODE_WP};
    bool is_new                    = !uct_ib_watch_is_current(start);

    pthread_mutex_lock(&uct_ib_watch.ring_lock);
    bool has_room = !is_new || (uct_ib_watch.num_ranges < UCT_IB_WATCH_MAX_RANGES);
    pthread_mutex_unlock(&uct_ib_watch.ring_lock);
    if (!has_room || (ioctl(uct_ib_watch.fd, UFFDIO_REGISTER, &request) != 0)) {
        return false;
    }

    pthread_mutex_lock(&uct_ib_watch.ring_lock);
    uct_ib_watch.num_ranges += is_new;
    pthread_mutex_unlock(&uct_ib_watch.ring_lock);
    return true;
}

bool uct_ib_watch_is_reliable(uintptr_t start, uintptr_t end)
{
    int fd        = open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC);
    bool reliable = fd >= 0;
    size_t page   = start / ucs_get_page_size();
    size_t last   = end / ucs_get_page_size();
    uint64_t entries[512];

    while (reliable && (page < last)) {
        size_t count = ucs_min(last - page, ucs_static_array_size(entries));
        ssize_t size = count * sizeof(*entries);

        reliable = pread(fd, entries, size, page * sizeof(*entries)) == size;
        for (size_t i = 0; reliable && (i < count); ++i) {
            reliable = (entries[i] & (UCT_IB_PAGEMAP_PRESENT | UCT_IB_PAGEMAP_SHARED)) ==
                       UCT_IB_PAGEMAP_PRESENT;
        }
        page += count;
    }
    if (fd >= 0) {
        close(fd);
    }
    return reliable;
}

/*
 * An address is free for another thread's mmap a moment before its event can be read. The kernel
 * refuses this request, which changes nothing, from the unmapping until then.
 */
bool uct_ib_watch_is_current(uintptr_t page)
{
    struct uffdio_writeprotect request = {.range = {page, ucs_get_page_size()},
                                          .mode  = UFFDIO_WRITEPROTECT_MODE_DONTWAKE};

    return ioctl(uct_ib_watch.fd, UFFDIO_WRITEPROTECT, &request) == 0;
}

bool uct_ib_watch_next(uint64_t *cursor, uintptr_t *start_p, uintptr_t *end_p)
{
    pthread_mutex_lock(&uct_ib_watch.ring_lock);
    uint64_t unread = uct_ib_watch.count - *cursor;
    if (unread > UCT_IB_WATCH_RING) {
        *start_p = 0;
        *end_p   = UINTPTR_MAX;
        *cursor  = uct_ib_watch.count;
    } else if (unread != 0) {
        *start_p = uct_ib_watch.ring[*cursor % UCT_IB_WATCH_RING].start;
        *end_p   = uct_ib_watch.ring[*cursor % UCT_IB_WATCH_RING].end;
        ++*cursor;
    }
    pthread_mutex_unlock(&uct_ib_watch.ring_lock);
    return unread != 0;
}
