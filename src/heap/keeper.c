/*
 * keeper.c - see keeper.h.
 */
#include <heap/keeper.h>

#include <heap/arena.h>

#include <semaphore.h>
#include <signal.h>
#include <sys/mman.h>
#include <time.h>

/* From Linux 6.1. An older kernel refuses it, and the pages stay small. */
#ifndef MADV_COLLAPSE
#define MADV_COLLAPSE 25
#endif

/* A huge page, where small ones have this size. Larger small pages need no help. */
#define HEAP_CHUNK      (UINT64_C(2) << 20)
#define HEAP_SMALL_PAGE 4096

/* Rounds are a second apart, and twice as far after each that finds nothing to do. */
#define HEAP_KEEPER_MAX_PAUSE_SEC 64

static pthread_mutex_t heap_keeper_lock = PTHREAD_MUTEX_INITIALIZER;

static struct {
    unsigned holders; /* these three are under the lock */
    bool has_thread;
    pthread_t thread;
    atomic_bool is_stopping;
    sem_t stop;
    atomic_bool is_listening; /* the next to use a range is to post the semaphore */
    sem_t news;
    atomic_bool is_candidate[HEAP_MAX_SIZE / HEAP_CHUNK];
} heap_keeper;

void heap_keeper_note(const char *start, size_t length, bool is_used)
{
    size_t offset = start - heap_space.heap.base;

    for (size_t i = offset / HEAP_CHUNK; i * HEAP_CHUNK < offset + length; i++) {
        /* Relaxed: it is a hint, and the kernel is asked for the facts. */
        atomic_store_explicit(&heap_keeper.is_candidate[i], is_used, memory_order_relaxed);
    }
    if (is_used && atomic_exchange(&heap_keeper.is_listening, false)) {
        sem_post(&heap_keeper.news);
    }
}

static bool heap_keeper_is_resident(char *start, size_t length)
{
    unsigned char pages[HEAP_CHUNK / HEAP_SMALL_PAGE];
    bool is_resident = mincore(start, length, pages) == 0;

    for (size_t i = 0; is_resident && (i < length / HEAP_SMALL_PAGE); i++) {
        is_resident = pages[i] & 1;
    }
    return is_resident;
}

/* Returns whether any chunk was ready. One that the kernel refuses is not tried again. */
static bool heap_keeper_collapse(void)
{
    bool has_found = false;

    for (size_t i = 0; (i < heap_space_used() / HEAP_CHUNK) && !heap_keeper.is_stopping; i++) {
        char *chunk = heap_space.heap.base + i * HEAP_CHUNK;

        /* One page first, since a sparse array may have very many chunks. */
        if (heap_keeper.is_candidate[i] && heap_keeper_is_resident(chunk, HEAP_SMALL_PAGE) &&
            heap_keeper_is_resident(chunk, HEAP_CHUNK)) {
            heap_keeper.is_candidate[i] = false;
            heap_advise(chunk, HEAP_CHUNK, MADV_COLLAPSE);
            has_found = true;
        }
    }
    return has_found;
}

/* Returns whether the semaphore was posted in time. */
static bool heap_keeper_await(sem_t *semaphore, time_t seconds)
{
    struct timespec deadline;

    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec += seconds;
    return sem_timedwait(semaphore, &deadline) == 0;
}

static void *heap_keeper_run(void *arg)
{
    char mode       = heap_read_setting("/sys/kernel/mm/transparent_hugepage/enabled");
    bool wants_huge = (mode != '\0') && (mode != 'n') && (heap_space.page == HEAP_SMALL_PAGE);

    pthread_setname_np(pthread_self(), "weft-heap");
    for (time_t pause = 1; !heap_keeper_await(&heap_keeper.stop, 1);) {
        heap_keeper.is_listening = true;
        heap_arena_purge(false);
        if (wants_huge && heap_keeper_collapse()) {
            pause = 1;
        } else if (pause < HEAP_KEEPER_MAX_PAUSE_SEC) {
            pause *= 2;
        }
        if (heap_keeper_await(&heap_keeper.news, pause - 1)) {
            pause = 1;
        }
    }
    return NULL;
}

/* Without the thread the heap still works, on small pages. */
void heap_keeper_hold(void)
{
    sigset_t all, before;

    pthread_mutex_lock(&heap_keeper_lock);
    if (heap_keeper.holders++ == 0) {
        heap_keeper.is_stopping = false;
        sigfillset(&all);
        pthread_sigmask(SIG_SETMASK, &all, &before);
        heap_keeper.has_thread =
            pthread_create(&heap_keeper.thread, NULL, heap_keeper_run, NULL) == 0;
        pthread_sigmask(SIG_SETMASK, &before, NULL);
    }
    pthread_mutex_unlock(&heap_keeper_lock);
}

void heap_keeper_release(void)
{
    pthread_mutex_lock(&heap_keeper_lock);
    if ((--heap_keeper.holders == 0) && heap_keeper.has_thread) {
        heap_keeper.is_stopping = true;
        sem_post(&heap_keeper.stop);
        sem_post(&heap_keeper.news);
        pthread_join(heap_keeper.thread, NULL);
    }
    pthread_mutex_unlock(&heap_keeper_lock);
}

__attribute__((constructor)) static void heap_keeper_init(void)
{
    sem_init(&heap_keeper.stop, 0, 0);
    sem_init(&heap_keeper.news, 0, 0);
}

void heap_keeper_forget(void)
{
    heap_keeper_lock         = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    heap_keeper.holders      = 0;
    heap_keeper.is_listening = false;
    heap_keeper_init();
    heap_keeper_note(heap_space.heap.base, heap_space_used(), true);
}
