/*
 * async.h - handlers for descriptors and timers that run while the application is away.
 *
 * One thread serves the process, from the first handler to the last. A handler runs with its
 * context blocked. If an event finds the context blocked, the thread leaves it there and goes on;
 * the holder runs the handler in its outermost unblock. So a busy context neither delays others nor
 * starves its own handlers, but do not unblock while holding a lock that one of them takes.
 *
 * A forked child has no handlers and no thread until it adds its own.
 */
#ifndef UCS_ASYNC_H
#define UCS_ASYNC_H

#include <ucs/async/async_fwd.h>
#include <ucs/datastruct/list.h>
#include <ucs/sys/compiler.h>
#include <ucs/time/time.h>

#include <pthread.h>

BEGIN_C_DECLS

enum {
    UCS_EVENT_SET_EVREAD  = UCS_BIT(0),
    UCS_EVENT_SET_EVWRITE = UCS_BIT(1),
    UCS_EVENT_SET_EVERR =
        UCS_BIT(2) /**< Error or hang-up; reported whenever anything is watched. */
};

typedef uint8_t ucs_event_set_types_t;

/** @a id is the descriptor or the timer's id. Events are level-triggered; a timer's are 0. */
typedef void (*ucs_async_event_cb_t)(int id, ucs_event_set_types_t events, void *arg);

enum {
    UCS_ASYNC_LOCKED  = UCS_BIT(0),
    UCS_ASYNC_WAITERS = UCS_BIT(1), /**< Someone may be asleep on the word. */
    UCS_ASYNC_MISSED  = UCS_BIT(2)  /**< Handlers were left for the holder. */
};

struct ucs_async_context {
    uint32_t state;  /**< A futex of the bits above; 0 when free. */
    unsigned depth;  /**< Nested blocks; the holder's own. */
    pthread_t owner; /**< 0 when free. */
    ucs_async_mode_t mode;
    ucs_list_link_t missed; /**< Under the handler table's lock. */
};

ucs_status_t ucs_async_context_init(ucs_async_context_t *async, ucs_async_mode_t mode);

/** Remove its handlers first. Not from inside one of them. */
void ucs_async_context_cleanup(ucs_async_context_t *async);

/**
 * Call @a cb whenever @a fd has one of @a events. @a async may be NULL. Remove the handler
 * before closing @a fd.
 *
 * @return UCS_OK, UCS_ERR_ALREADY_EXISTS if @a fd has a handler, or another error (logged).
 */
ucs_status_t ucs_async_set_event_handler(ucs_async_mode_t mode, int fd,
                                         ucs_event_set_types_t events, ucs_async_event_cb_t cb,
                                         void *arg, ucs_async_context_t *async);

/** Watch for other @a events; 0 pauses the handler. UCS_ERR_NO_ELEM if @a fd has none. */
ucs_status_t ucs_async_modify_handler(int fd, ucs_event_set_types_t events);

/** Call @a cb every @a interval, of 100 us at least. Its id is positive and is no descriptor. */
ucs_status_t ucs_async_add_timer(ucs_async_mode_t mode, ucs_time_t interval,
                                 ucs_async_event_cb_t cb, void *arg, ucs_async_context_t *async,
                                 int *timer_id_p);

/**
 * Start no more calls of a handler. With @a sync, also wait for one that is running in another
 * thread. That never waits inside the handler itself or while its context is held.
 *
 * @return UCS_OK, or UCS_ERR_NO_ELEM (silently).
 */
ucs_status_t ucs_async_remove_handler(int id, int sync);

/** A timer that fires once each time that it is set. */
typedef struct ucs_async_timer ucs_async_timer_t;

/** May set, stop or destroy its timer. */
typedef void (*ucs_async_timer_cb_t)(void *arg);

/**
 * Make a timer that is stopped. @a cb runs like any handler of @a async, which may be NULL. In a
 * forked child the timer never fires, but can still be set and destroyed.
 *
 * @return UCS_OK, or an error (logged) if there is no memory or the thread cannot start.
 */
ucs_status_t ucs_async_timer_create(ucs_async_context_t *async, ucs_async_timer_cb_t cb, void *arg,
                                    ucs_async_timer_t **timer_p);

/** Waits for a call that is running in another thread, as a synchronous removal does. */
void ucs_async_timer_destroy(ucs_async_timer_t *timer);

/**
 * Fire at @a when, on the clock of ucs_get_time(), in place of any earlier setting. A time in the
 * past means as soon as possible, but never inside this call. From any thread; it cannot fail.
 *
 * If the caller holds the timer's context, the earlier setting will not fire, even if it is
 * overdue. Otherwise its call may have started. This takes a mutex, and as a rule makes a system
 * call only if @a when becomes the soonest deadline in the process.
 */
void ucs_async_timer_set(ucs_async_timer_t *timer, ucs_time_t when);

/** Makes no system call. */
static inline void ucs_async_timer_stop(ucs_async_timer_t *timer)
{
    ucs_async_timer_set(timer, UCS_TIME_INFINITY);
}

/* The slow paths of block and unblock. */
void ucs_async_block_contended(ucs_async_context_t *async);
void ucs_async_unblock_contended(ucs_async_context_t *async);

/** Whether this thread holds @a async. */
static inline bool ucs_async_is_blocked(const ucs_async_context_t *async)
{
    /* Relaxed: a thread can find its own id here only if it stored it. */
    return __atomic_load_n(&async->owner, __ATOMIC_RELAXED) == pthread_self();
}

/** Like ucs_async_block(), but false at once if any thread holds @a async, even this one. */
static inline bool ucs_async_try_block(ucs_async_context_t *async)
{
    uint32_t expected = 0;

    /* Pairs with the release in ucs_async_unblock() or ucs_async_context_release(). */
    if (!__atomic_compare_exchange_n(&async->state, &expected, UCS_ASYNC_LOCKED, false,
                                     __ATOMIC_ACQUIRE, __ATOMIC_RELAXED)) {
        return false;
    }
    __atomic_store_n(&async->owner, pthread_self(), __ATOMIC_RELAXED);
    ++async->depth;
    return true;
}

/** Keep handlers and other threads out. Recursive. */
static inline void ucs_async_block(ucs_async_context_t *async)
{
    if (ucs_async_is_blocked(async)) {
        ++async->depth;
    } else if (ucs_unlikely(!ucs_async_try_block(async))) {
        ucs_async_block_contended(async);
        __atomic_store_n(&async->owner, pthread_self(), __ATOMIC_RELAXED);
        ++async->depth;
    }
}

static inline void ucs_async_unblock(ucs_async_context_t *async)
{
    if (--async->depth == 0) {
        uint32_t expected = UCS_ASYNC_LOCKED;

        __atomic_store_n(&async->owner, 0, __ATOMIC_RELAXED);
        /* Pairs with the acquire of whoever takes the context next. */
        if (ucs_unlikely(!__atomic_compare_exchange_n(&async->state, &expected, 0, false,
                                                      __ATOMIC_RELEASE, __ATOMIC_RELAXED))) {
            ucs_async_unblock_contended(async);
        }
    }
}

#define UCS_ASYNC_BLOCK(async)   ucs_async_block(async)
#define UCS_ASYNC_UNBLOCK(async) ucs_async_unblock(async)

END_C_DECLS

#endif
