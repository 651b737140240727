/*
 * favour.h - lets the one thread that is using a shared worker go past its mutex.
 *
 * A thread that has taken the mutex many times in a row becomes the favourite, and from then on
 * only counts its calls in a seat of its own. Whoever else gets the mutex ends that: it closes the
 * seat, has the kernel run a barrier on every thread, and waits until the count is 0.
 */
#ifndef UCP_FAVOUR_H
#define UCP_FAVOUR_H

#include <ucs/sys/compiler.h>

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>

/*
 * The favour is earned by as many calls in a row as would have paid for the last barrier, within
 * these bounds. A barrier is cheap while no other thread of the process is running.
 */
#define UCP_FAVOUR_MIN_STREAK 32UL
#define UCP_FAVOUR_MAX_STREAK 1024UL

/* The threads that can be favoured in a worker's life. Later ones always take the mutex. */
#define UCP_FAVOUR_SEATS 8

/* It is one thread's for good, since that may write to it long after it has lost the favour. */
typedef struct {
    _Atomic pthread_t thread; /* 0 if it is free */
    atomic_uint depth;        /* the thread's calls that hold the worker without the mutex */
} ucp_seat_t;

typedef struct ucp_favour {
    ucp_seat_t *_Atomic seat; /* the favourite's, until it has been seen to be out; else nobody */
    ucp_seat_t *_Atomic open; /* the same while it admits new calls, else NULL */

    /* Under the mutex. */
    pthread_t last;
    unsigned streak;
    unsigned price;  /* the streak that earns the favour */
    bool is_refused; /* the barrier is */
    bool is_shared;  /* a second thread has made a call */

    ucp_seat_t nobody, seats[UCP_FAVOUR_SEATS];
} ucp_favour_t;

/* NULL if there is no memory. free() releases it. */
ucp_favour_t *ucp_favour_create(void);

/* With the mutex: takes the favour away. False while its holder is still in a call. */
bool ucp_favour_end(ucp_favour_t *favour);

/* With the mutex, after the last: a call of the user's has got the worker. */
void ucp_favour_count_call(ucp_favour_t *favour);

/* With the mutex, after that has said no: sleeps until the call has ended, or for a while. */
void ucp_favour_await(ucp_favour_t *favour);
void ucp_favour_wake(ucp_seat_t *seat);

static UCS_F_ALWAYS_INLINE pthread_t ucp_favour_self(void)
{
#ifdef __x86_64__
    pthread_t self; /* The ABI keeps it there, and a call would cost as much as all the rest. */

    __asm__("mov %%fs:0, %0" : "=r"(self));
    return self;
#else
    return pthread_self();
#endif
}

/* Relaxed, here and below: only the seat's own thread can find its name in it, and it wrote that.
 */
static UCS_F_ALWAYS_INLINE ucp_seat_t *ucp_favour_own_seat(ucp_favour_t *favour)
{
    ucp_seat_t *seat = atomic_load_explicit(&favour->seat, memory_order_relaxed);

    return (atomic_load_explicit(&seat->thread, memory_order_relaxed) == ucp_favour_self()) ? seat
                                                                                            : NULL;
}

static UCS_F_ALWAYS_INLINE void ucp_favour_count_out(ucp_favour_t *favour, ucp_seat_t *seat,
                                                     unsigned depth)
{
    /* The call's work first. Pairs with the acquire in ucp_favour_end(). */
    atomic_store_explicit(&seat->depth, depth, memory_order_release);
    /* The count first, then the look. Pairs with the barrier there. */
    atomic_signal_fence(memory_order_seq_cst);
    if (ucs_unlikely(atomic_load_explicit(&favour->open, memory_order_relaxed) != seat)) {
        ucp_favour_wake(seat);
    }
}

/* Whether this thread now holds the worker. If not, it needs the mutex. */
static UCS_F_ALWAYS_INLINE bool ucp_favour_enter(ucp_favour_t *favour)
{
    ucp_seat_t *seat = ucp_favour_own_seat(favour);

    if (seat == NULL) {
        return false;
    }

    unsigned depth = atomic_load_explicit(&seat->depth, memory_order_relaxed);
    atomic_store_explicit(&seat->depth, depth + 1, memory_order_relaxed);
    /* The count first, then the look. Pairs with the barrier in ucp_favour_end(). */
    atomic_signal_fence(memory_order_seq_cst);
    if (ucs_likely(atomic_load_explicit(&favour->open, memory_order_relaxed) == seat) ||
        (depth > 0)) {
        return true;
    }
    ucp_favour_count_out(favour, seat, 0);
    return false;
}

/* Whether the call that ends had come in by the seat. If not, it has the mutex. */
static UCS_F_ALWAYS_INLINE bool ucp_favour_leave(ucp_favour_t *favour)
{
    ucp_seat_t *seat = ucp_favour_own_seat(favour);
    unsigned depth = (seat != NULL) ? atomic_load_explicit(&seat->depth, memory_order_relaxed) : 0;

    if (depth > 0) {
        ucp_favour_count_out(favour, seat, depth - 1);
    }
    return depth > 0;
}

#endif
