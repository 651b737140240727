/*
 * fork.c - gives a forked child a heap of its own.
 *
 * The heap's handlers must be the first that are registered. Then the copy is taken when all others
 * hold their locks, and is in place before any of them writes in the child. The order of
 * constructors cannot ensure that, so this file stands in for the call behind pthread_atfork().
 */
#include <heap/keeper.h>
#include <heap/snapshot.h>

#include <dlfcn.h>
#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>

/* For fork() and everybody's handlers. */
#define HEAP_FORK_STACK_SIZE (UINT64_C(1) << 20)

typedef void heap_handler_t(void);
typedef int heap_register_t(heap_handler_t *prepare, heap_handler_t *parent, heap_handler_t *child,
                            void *library);

heap_register_t __register_atfork; /* NOLINT: glibc's name */

/* Set before there is a second thread: making one allocates, and jemalloc then registers. */
static heap_register_t *heap_libc_register;
static pid_t (*heap_libc_fork)(void);

/* Under the space's lock. */
static heap_snapshot_t heap_fork_snapshot;
static sigset_t heap_fork_signals;

static __thread pid_t heap_fork_result __attribute__((tls_model("initial-exec")));
static __thread bool heap_fork_has_no_copy __attribute__((tls_model("initial-exec")));

/* A signal handler in the child would write to the parent's heap, so signals wait. */
static void heap_fork_prepare(void)
{
    int error = errno;
    sigset_t all;

    pthread_mutex_lock(&heap_space.lock);
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &heap_fork_signals);
    if (heap_space.is_shared) {
        heap_snapshot_take(&heap_fork_snapshot);
        heap_fork_has_no_copy = heap_fork_snapshot.copy == NULL;
    }
    errno = error;
}

static void heap_fork_finish(int error)
{
    sigset_t signals = heap_fork_signals;

    pthread_mutex_unlock(&heap_space.lock);
    pthread_sigmask(SIG_SETMASK, &signals, NULL);
    errno = error;
}

static void heap_fork_parent(void)
{
    int error = errno;

    if (heap_space.is_shared) {
        heap_snapshot_drop(&heap_fork_snapshot);
    }
    heap_fork_finish(error);
}

static void heap_fork_child(void)
{
    static const char message[] = "weft: a forked child has no memory for a copy of the heap\n";
    int error                   = errno;

    if (heap_space.is_shared && !heap_snapshot_install(&heap_fork_snapshot)) {
        (void)!write(STDERR_FILENO, message, sizeof(message) - 1);
        _exit(127);
    }
    heap_keeper_forget();
    heap_fork_finish(error);
}

/* dlsym() may allocate, and so come back here through jemalloc's start. */
static void heap_fork_init(void)
{
    if (heap_libc_register != NULL) {
        return;
    }

    heap_libc_fork         = dlsym(RTLD_NEXT, "fork");
    heap_register_t *found = dlsym(RTLD_NEXT, "__register_atfork");
    if (heap_libc_register == NULL) {
        heap_libc_register = found;
        found(heap_fork_prepare, heap_fork_parent, heap_fork_child, NULL);

        /* jemalloc's must be next, or another's would run while it holds its locks. */
        free(malloc(1));
    }
}

/* NOLINTNEXTLINE: glibc's name */
int __register_atfork(heap_handler_t *prepare, heap_handler_t *parent, heap_handler_t *child,
                      void *library)
{
    heap_fork_init();
    return heap_libc_register(prepare, parent, child, library);
}

/* A handler cannot call a fork off, so a child that gets no copy exits, and is reaped here. */
static void heap_fork_run(void)
{
    heap_fork_has_no_copy = false;
    heap_fork_result      = heap_libc_fork();
    if ((heap_fork_result > 0) && heap_fork_has_no_copy) {
        TEMP_FAILURE_RETRY(waitpid(heap_fork_result, NULL, 0));
        heap_fork_result = -1;
        errno            = ENOMEM;
    }
}

/* A coroutine's stack may come from malloc, and the two processes would then both run on it. */
static __attribute__((noinline)) pid_t heap_fork_on_private_stack(void)
{
    ucontext_t caller, detour;

    getcontext(&detour);
    detour.uc_link = &caller;
    detour.uc_stack =
        (stack_t){.ss_sp   = heap_map(NULL, HEAP_FORK_STACK_SIZE, MAP_PRIVATE | MAP_ANONYMOUS, -1),
                  .ss_size = HEAP_FORK_STACK_SIZE};
    if (detour.uc_stack.ss_sp == NULL) {
        return -1;
    }
    makecontext(&detour, heap_fork_run, 0);
    swapcontext(&caller, &detour);
    heap_unmap(detour.uc_stack.ss_sp, HEAP_FORK_STACK_SIZE);
    return heap_fork_result;
}

pid_t fork(void)
{
    heap_fork_init();
    if (!heap_space.is_shared || !heap_space_contains(__builtin_frame_address(0))) {
        heap_fork_run();
        return heap_fork_result;
    }
    /* The thread's own record lies on a stack that was given to pthread_attr_setstackaddr(). */
    if (heap_space_contains((void *)pthread_self())) {
        errno = ENOSYS;
        return -1;
    }
    return heap_fork_on_private_stack();
}

/*
 * A thread's record lies on its stack, and a child's C library writes to those of all threads
 * before any handler runs. So in place of a shared stack, the thread gets an ordinary one of that
 * size.
 */
int pthread_attr_setstack(pthread_attr_t *attributes, void *stack, size_t size)
{
    int (*set)(pthread_attr_t *, void *, size_t) = dlsym(RTLD_NEXT, "pthread_attr_setstack");
    size_t earlier_size;
    void *earlier;

    if (!heap_space_contains(stack)) {
        return set(attributes, stack, size);
    }
    pthread_attr_getstack(attributes, &earlier, &earlier_size);
    if ((earlier == NULL) || ((uintptr_t)earlier + earlier_size == 0)) {
        return pthread_attr_setstacksize(attributes, size);
    }

    /* No call takes an earlier address back, nor tells when this stack could be unmapped. */
    stack = heap_map(NULL, size, MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK, -1);
    return (stack != NULL) ? set(attributes, stack, size) : ENOMEM;
}
