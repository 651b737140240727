/*
 * mm_porch.c - both sides of a porch. Nothing here is hot, so every access is sequentially
 * consistent.
 */
#include "mm_porch.h"

#include <ucs/debug/log.h>
#include <ucs/sys/sigmask.h>
#include <ucs/time/time.h>

#include <errno.h>
#include <limits.h>
#include <linux/futex.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Together these tell a porch from any other segment. Nothing is executed from it. */
#define UCT_MM_PORCH_SIZE 3571
#define UCT_MM_PORCH_MODE 0700

#define UCT_MM_PORCH_TRIES      8
#define UCT_MM_PORCH_STACK_SIZE (256 * UCS_KBYTE)
#define UCT_MM_PORCH_POLL_NSEC  50000000

enum {
    UCT_MM_PORCH_QUIET,
    UCT_MM_PORCH_KNOCKED,
    UCT_MM_PORCH_DONE
};

typedef struct uct_mm_porch_page {
    _Atomic uct_mm_process_t process;
    _Atomic uint32_t state;
} uct_mm_porch_page_t;

static void uct_mm_porch_wait(uct_mm_porch_page_t *page, uint32_t state,
                              const struct timespec *timeout)
{
    syscall(SYS_futex, &page->state, FUTEX_WAIT, state, timeout, NULL, 0);
}

static void uct_mm_porch_wake(uct_mm_porch_page_t *page)
{
    syscall(SYS_futex, &page->state, FUTEX_WAKE, INT_MAX, NULL, NULL, 0);
}

static void uct_mm_porch_finish(uct_mm_porch_page_t *page)
{
    atomic_store(&page->state, UCT_MM_PORCH_DONE);
    uct_mm_porch_wake(page);
}

/* The kernel's table of segments is walked from this slot down. */
static int uct_mm_porch_last_slot(void)
{
    struct shm_info table;

    return shmctl(0, SHM_INFO, (struct shmid_ds *)&table);
}

/* The id of this user's porch in @a slot, or -1. */
static int uct_mm_porch_in_slot(int slot, struct shmid_ds *info)
{
    int id = shmctl(slot, SHM_STAT, info);

    return ((id >= 0) && (info->shm_segsz == UCT_MM_PORCH_SIZE) &&
            (info->shm_perm.cuid == geteuid()) && (info->shm_perm.__key == IPC_PRIVATE) &&
            ((info->shm_perm.mode & 0777) == UCT_MM_PORCH_MODE))
               ? id
               : -1;
}

/* A process that is killed before it attaches and removes its new porch leaves it behind. One that
 * is merely about to attach it makes another. */
static void uct_mm_porch_clear_dead(void)
{
    struct shmid_ds info;

    for (int slot = uct_mm_porch_last_slot(); slot >= 0; --slot) {
        int id = uct_mm_porch_in_slot(slot, &info);

        if ((id >= 0) && (info.shm_nattch == 0)) {
            shmctl(id, IPC_RMID, NULL);
        }
    }
}

static bool uct_mm_porch_make(uct_mm_porch_t *porch)
{
    for (unsigned i = 0; i < UCT_MM_PORCH_TRIES; ++i) {
        porch->id = shmget(IPC_PRIVATE, UCT_MM_PORCH_SIZE, UCT_MM_PORCH_MODE);
        if (porch->id < 0) {
            return false;
        }

        porch->page = shmat(porch->id, NULL, 0);
        shmctl(porch->id, IPC_RMID, NULL);
        if (porch->page != (void *)-1) {
            madvise(porch->page, UCT_MM_PORCH_SIZE, MADV_DONTFORK);
            madvise(porch->page, UCT_MM_PORCH_SIZE, MADV_DONTDUMP);
            return true;
        }
    }
    return false;
}

static void *uct_mm_porch_main(void *arg)
{
    uct_mm_porch_t *porch = arg;
    uint32_t state;

    pthread_setname_np(pthread_self(), "weft-porch");
    while ((state = atomic_load(&porch->page->state)) == UCT_MM_PORCH_QUIET) {
        uct_mm_porch_wait(porch->page, state, NULL);
    }
    if (state == UCT_MM_PORCH_KNOCKED) {
        porch->on_knock();
        uct_mm_porch_finish(porch->page);
    }
    return NULL;
}

static bool uct_mm_porch_start_thread(uct_mm_porch_t *porch)
{
    pthread_attr_t attr;
    sigset_t saved;

    ucs_sigmask_for_new_thread(&saved);
    pthread_attr_init(&attr);
    pthread_attr_setstacksize(&attr, UCT_MM_PORCH_STACK_SIZE);

    int error = pthread_create(&porch->thread, &attr, uct_mm_porch_main, porch);
    if (error == EINVAL) { /* The program's thread-local data needs a larger stack. */
        error = pthread_create(&porch->thread, NULL, uct_mm_porch_main, porch);
    }
    pthread_attr_destroy(&attr);
    pthread_sigmask(SIG_SETMASK, &saved, NULL);
    errno = error;
    return error == 0;
}

void uct_mm_porch_open(uct_mm_porch_t *porch, uct_mm_process_t process, void (*on_knock)(void))
{
    uct_mm_porch_clear_dead();
    if (uct_mm_porch_make(porch)) {
        porch->on_knock = on_knock;
        atomic_store(&porch->page->process, process);
        if (uct_mm_porch_start_thread(porch)) {
            return;
        }
        shmdt(porch->page);
    }
    ucs_diag(
        "cannot wait on System V memory, so other network namespaces get no shared memory: %m");
    porch->id = UCT_MM_NO_PORCH;
}

void uct_mm_porch_close(uct_mm_porch_t *porch)
{
    if (porch->id != UCT_MM_NO_PORCH) {
        uct_mm_porch_finish(porch->page);
        pthread_join(porch->thread, NULL);
        shmdt(porch->page);
        porch->id = UCT_MM_NO_PORCH;
    }
}

static void uct_mm_porch_await_answer(int32_t id, uct_mm_porch_page_t *page)
{
    ucs_time_t deadline = ucs_get_time() + ucs_time_from_sec(UCT_MM_ASK_TIMEOUT_SEC);
    uint32_t quiet      = UCT_MM_PORCH_QUIET;
    struct shmid_ds info;

    atomic_compare_exchange_strong(&page->state, &quiet, UCT_MM_PORCH_KNOCKED);
    uct_mm_porch_wake(page);
    while ((atomic_load(&page->state) == UCT_MM_PORCH_KNOCKED) && (ucs_get_time() < deadline) &&
           (shmctl(id, IPC_STAT, &info) == 0) && (info.shm_nattch > 1)) {
        uct_mm_porch_wait(page, UCT_MM_PORCH_KNOCKED,
                          &(struct timespec){.tv_nsec = UCT_MM_PORCH_POLL_NSEC});
    }
}

/* An address has no room for the id, so the porch is searched for. */
void uct_mm_porch_knock(uct_mm_process_t process)
{
    struct shmid_ds info;
    bool found = false;

    for (int slot = uct_mm_porch_last_slot(); !found && (slot >= 0); --slot) {
        int id                    = uct_mm_porch_in_slot(slot, &info);
        uct_mm_porch_page_t *page = (id >= 0) ? shmat(id, NULL, 0) : (void *)-1;

        if (page != (void *)-1) {
            found = atomic_load(&page->process) == process;
            if (found) {
                uct_mm_porch_await_answer(id, page);
            }
            shmdt(page);
        }
    }
}
