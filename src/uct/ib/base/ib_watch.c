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

#include <errno.h>
#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

/* From Linux 5.11. An older kernel refuses it, and then nothing is cached. */
#ifndef UFFD_USER_MODE_ONLY
#define UFFD_USER_MODE_ONLY 1
#endif

/* From Linux 5.7. */
#ifndef UFFDIO_WRITEPROTECT
struct uffdio_writeprotect {
    struct uffdio_range range;
    __u64 mode;
};
#define UFFDIO_WRITEPROTECT               _IOWR(UFFDIO, 0x06, struct uffdio_writeprotect)
#define UFFDIO_WRITEPROTECT_MODE_DONTWAKE ((__u64)1 << 1)
#endif

#define UCT_IB_WATCH_RING 1024

/* The process's mappings are counted once in so many watches. */
#define UCT_IB_WATCH_CENSUS 4096

/* Too few mappings can be this large to use up the kernel's count. */
#define UCT_IB_WATCH_LARGE (64UL << 20)

static struct {
    pthread_mutex_t users_lock;
    unsigned users;
    int fd, stop_fd;
    void *page; /* for uct_ib_watch_is_current() */
    pthread_t thread;
    atomic_uint num_added;
    atomic_bool is_crowded;

    pthread_mutex_t ring_lock;
    uint64_t count;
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
    if (err == 0) {
        pthread_setname_np(uct_ib_watch.thread, "weft-watch");
    }
    return err == 0;
}

static bool uct_ib_watch_register(int fd, uintptr_t start, uintptr_t end)
{
    struct uffdio_register request = {.range = {start, end - start},
                                      .mode  = UFFDIO_REGISTER_MODE_WP};

    return ioctl(fd, UFFDIO_REGISTER, &request) == 0;
}

/* Makes a descriptor that watches one page of its own. Returns NULL, or why it cannot. */
static const char *uct_ib_watch_create(int *fd_p, void **page_p)
{
    struct uffdio_api api = {.api      = UFFD_API,
                             .features = UFFD_FEATURE_EVENT_UNMAP | UFFD_FEATURE_EVENT_REMOVE |
                                         UFFD_FEATURE_EVENT_REMAP};
    size_t size           = ucs_get_page_size();

    *fd_p = syscall(SYS_userfaultfd, O_CLOEXEC | O_NONBLOCK | UFFD_USER_MODE_ONLY);
    if (*fd_p < 0) {
        return (errno == EINVAL) ? "this kernel is older than 5.11" : "userfaultfd is refused";
    }

    *page_p = mmap(NULL, size, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if ((*page_p != MAP_FAILED) && (ioctl(*fd_p, UFFDIO_API, &api) == 0) &&
        uct_ib_watch_register(*fd_p, (uintptr_t)*page_p, (uintptr_t)*page_p + size)) {
        return NULL;
    }
    close(*fd_p);
    if (*page_p != MAP_FAILED) {
        munmap(*page_p, size);
    }
    return "this kernel's userfaultfd has no write protection";
}

/* A child that another thread forks may hold the descriptor too, so closing it is not enough. */
static void uct_ib_watch_free_page(int fd, void *page)
{
    struct uffdio_range range = {(uintptr_t)page, ucs_get_page_size()};

    if (ioctl(fd, UFFDIO_UNREGISTER, &range) == 0) {
        munmap(page, range.len);
    }
}

const char *uct_ib_watch_why_not(void)
{
    void *page;
    int fd;

    const char *reason = uct_ib_watch_create(&fd, &page);
    if (reason == NULL) {
        uct_ib_watch_free_page(fd, page);
        close(fd);
    }
    return reason;
}

static bool uct_ib_watch_open(void)
{
    if (uct_ib_watch_create(&uct_ib_watch.fd, &uct_ib_watch.page) != NULL) {
        return false;
    }

    uct_ib_watch.stop_fd = eventfd(0, EFD_CLOEXEC);
    if (uct_ib_watch.stop_fd >= 0) {
        if (uct_ib_watch_spawn()) {
            return true;
        }
        close(uct_ib_watch.stop_fd);
    }
    uct_ib_watch_free_page(uct_ib_watch.fd, uct_ib_watch.page);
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
        uct_ib_watch_free_page(uct_ib_watch.fd, uct_ib_watch.page);
        eventfd_write(uct_ib_watch.stop_fd, 1);
        pthread_join(uct_ib_watch.thread, NULL);
        close(uct_ib_watch.stop_fd);
    }
    uct_ib_watch.users -= uct_ib_watch.users != 0;
    pthread_mutex_unlock(&uct_ib_watch.users_lock);
}

/* Changes nothing. It fails for a range that is not watched, and while any event is unread. */
static bool uct_ib_watch_probe(uintptr_t start, size_t length)
{
    struct uffdio_writeprotect request = {.range = {start, length},
                                          .mode  = UFFDIO_WRITEPROTECT_MODE_DONTWAKE};

    return ioctl(uct_ib_watch.fd, UFFDIO_WRITEPROTECT, &request) == 0;
}

/*
 * The kernel never extends a watched mapping, so a growing heap leaves one behind at each step.
 * Those must not use up what malloc and mmap need.
 */
bool uct_ib_watch_add(const uct_ib_mapping_t *mapping)
{
    size_t length = mapping->end - mapping->start;

    if (uct_ib_watch.num_added++ % UCT_IB_WATCH_CENSUS == UCT_IB_WATCH_CENSUS - 1) {
        uct_ib_watch.is_crowded = uct_ib_mapping_is_scarce();
    }
    return (!uct_ib_watch.is_crowded || (length >= UCT_IB_WATCH_LARGE) ||
            uct_ib_watch_probe(mapping->start, length)) &&
           uct_ib_watch_register(uct_ib_watch.fd, mapping->start, mapping->end);
}

/* An address is free for another thread's mmap a moment before its event can be read. */
bool uct_ib_watch_is_current(void)
{
    return uct_ib_watch_probe((uintptr_t)uct_ib_watch.page, ucs_get_page_size());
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
