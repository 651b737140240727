/*
 * favour.c - see favour.h. The mutex orders all that is relaxed here.
 */
#include <ucp/base/favour.h>

#include <ucs/sys/barrier.h>
#include <ucs/sys/math.h>
#include <ucs/time/time.h>

#include <linux/futex.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

/* No store stays unseen for this long, so it can stand in, once, for a barrier that is refused. */
#define UCP_FAVOUR_SETTLE_USEC 20000

/* About what a call gains by going past the mutex. */
#define UCP_FAVOUR_GAIN_NS 10

ucp_favour_t *ucp_favour_create(void)
{
    ucp_favour_t *favour = calloc(1, sizeof(*favour));

    if (favour != NULL) {
        atomic_init(&favour->seat, &favour->nobody);
        favour->price = UCP_FAVOUR_MIN_STREAK;
    }
    return favour;
}

static void ucp_favour_run_barrier(ucp_favour_t *favour)
{
    ucs_time_t start = ucs_get_time();

    if (!ucs_barrier_threads()) {
        favour->is_refused = true;
        usleep(UCP_FAVOUR_SETTLE_USEC);
    }

    unsigned long calls = (ucs_get_time() - start) / UCP_FAVOUR_GAIN_NS;
    favour->price       = ucs_min(ucs_max(calls, UCP_FAVOUR_MIN_STREAK), UCP_FAVOUR_MAX_STREAK);
}

bool ucp_favour_end(ucp_favour_t *favour)
{
    ucp_seat_t *seat = atomic_load_explicit(&favour->seat, memory_order_relaxed);

    if (seat == &favour->nobody) {
        return true;
    }

    /* The closing first, then the count. Pairs with the fence in ucp_favour_enter(). */
    if (atomic_exchange(&favour->open, NULL) != NULL) {
        ucp_favour_run_barrier(favour);
    }
    /* Pairs with the release in ucp_favour_count_out(). */
    if (atomic_load_explicit(&seat->depth, memory_order_acquire) != 0) {
        return false;
    }
    atomic_store_explicit(&favour->seat, &favour->nobody, memory_order_relaxed);
    favour->streak = 0;
    return true;
}

void ucp_favour_await(ucp_favour_t *favour)
{
    ucp_seat_t *seat = atomic_load_explicit(&favour->seat, memory_order_relaxed);
    unsigned depth   = atomic_load_explicit(&seat->depth, memory_order_relaxed);

    if (depth != 0) {
        syscall(SYS_futex, &seat->depth, FUTEX_WAIT_PRIVATE, depth,
                &(struct timespec){.tv_nsec = UCP_FAVOUR_SETTLE_USEC * 1000L});
    }
}

void ucp_favour_wake(ucp_seat_t *seat)
{
    syscall(SYS_futex, &seat->depth, FUTEX_WAKE_PRIVATE, 1);
}

void ucp_favour_count_call(ucp_favour_t *favour)
{
    pthread_t self = ucp_favour_self();

    /* Only a barrier sets the price, so one that was slow by chance must not stand for ever. */
    favour->price -= (favour->last != self) && (favour->price > UCP_FAVOUR_MIN_STREAK);
    favour->is_shared |= (favour->last != 0) && (favour->last != self);
    favour->streak = (favour->last == self) ? (favour->streak + 1) : 1;
    favour->last   = self;
    if ((favour->streak != favour->price) || favour->is_refused) {
        return;
    }

    for (ucp_seat_t *seat = favour->seats; seat < favour->seats + UCP_FAVOUR_SEATS; seat++) {
        pthread_t thread = atomic_load_explicit(&seat->thread, memory_order_relaxed);

        if ((thread == self) || (thread == 0)) {
            atomic_store_explicit(&seat->thread, self, memory_order_relaxed);
            atomic_store_explicit(&favour->open, seat, memory_order_relaxed);
            atomic_store_explicit(&favour->seat, seat, memory_order_relaxed);
            return;
        }
    }
}
