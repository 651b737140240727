/*
 * context.c - a context's life, and the slow paths of its lock.
 *
 * The lock is a futex of our own because its word also says that handlers were missed: the one
 * step that frees it cannot overlook an event.
 */
#include <ucs/async/async_int.h>

#include <ucs/debug/log.h>

#include <errno.h>
#include <linux/futex.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#define UCS_ASYNC_SPINS 200

_Static_assert(sizeof(ucs_async_context_t) <= 80, "programs set aside UCX's size for a context");

static void ucs_async_futex(ucs_async_context_t *async, int op, uint32_t value)
{
    syscall(SYS_futex, &async->state, op, value, NULL, NULL, 0);
}

void ucs_async_context_release(ucs_async_context_t *async)
{
    /* Pairs with the acquire of whoever takes the context next. */
    if (__atomic_exchange_n(&async->state, 0, __ATOMIC_RELEASE) & UCS_ASYNC_WAITERS) {
        ucs_async_futex(async, FUTEX_WAKE_PRIVATE, 1);
    }
}

/* Acquires pair with the release in ucs_async_unblock() or ucs_async_context_release(). */
static bool ucs_async_swap_state(ucs_async_context_t *async, uint32_t from, uint32_t to)
{
    return __atomic_compare_exchange_n(&async->state, &from, to, false, __ATOMIC_ACQ_REL,
                                       __ATOMIC_RELAXED);
}

void ucs_async_block_contended(ucs_async_context_t *async)
{
    uint32_t taken = UCS_ASYNC_LOCKED;

    for (unsigned spins = 0;; ++spins) {
        uint32_t state = __atomic_load_n(&async->state, __ATOMIC_RELAXED);

        if (state == 0) {
            if (ucs_async_swap_state(async, 0, taken)) {
                return;
            }
        } else if (spins < UCS_ASYNC_SPINS) {
            ucs_cpu_relax();
        } else if (ucs_async_swap_state(async, state, state | UCS_ASYNC_WAITERS)) {
            ucs_async_futex(async, FUTEX_WAIT_PRIVATE, state | UCS_ASYNC_WAITERS);
            taken |= UCS_ASYNC_WAITERS; /* only one is woken; it must wake the next */
        }
    }
}

void ucs_async_unblock_contended(ucs_async_context_t *async)
{
    int saved_errno = errno;

    if (ucs_async_swap_state(async, UCS_ASYNC_LOCKED | UCS_ASYNC_WAITERS, 0)) {
        ucs_async_futex(async, FUTEX_WAKE_PRIVATE, 1);
    } else {
        ucs_async_serve_missed(async);
    }
    errno = saved_errno;
}

ucs_status_t ucs_async_context_init(ucs_async_context_t *async, ucs_async_mode_t mode)
{
    if ((unsigned)mode >= UCS_ASYNC_MODE_LAST) {
        ucs_error("there is no async mode %d", mode);
        return UCS_ERR_INVALID_PARAM;
    }
    *async = (ucs_async_context_t){.mode = mode};
    ucs_list_head_init(&async->missed);
    return UCS_OK;
}

void ucs_async_context_cleanup(ucs_async_context_t *async)
{
    /* The thread may still be on its way out of a handler that has been removed. */
    ucs_async_block(async);
    ucs_async_unblock(async);
}

ucs_status_t ucs_async_context_create(ucs_async_mode_t mode, ucs_async_context_t **async_p)
{
    ucs_async_context_t *async = malloc(sizeof(*async));

    if (async == NULL) {
        ucs_error("out of memory for an async context");
        return UCS_ERR_NO_MEMORY;
    }

    ucs_status_t status = ucs_async_context_init(async, mode);
    if (status != UCS_OK) {
        free(async);
        return status;
    }
    *async_p = async;
    return UCS_OK;
}

void ucs_async_context_destroy(ucs_async_context_t *async)
{
    ucs_async_context_cleanup(async);
    free(async);
}
