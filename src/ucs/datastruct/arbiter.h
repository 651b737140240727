/*
 * arbiter.h - serves groups of waiting work in turn, each group in its own order. Not thread-safe.
 *
 * An element is off its group while a callback has it, so the callback may free it or queue it
 * anywhere. A callback may also push to, schedule, deschedule, purge or clean up any group, its own
 * included. If it cleans up its own, the element stays the callback's whatever it returns.
 */
#ifndef UCS_ARBITER_H
#define UCS_ARBITER_H

#include <ucs/datastruct/list.h>
#include <ucs/datastruct/queue.h>

BEGIN_C_DECLS

typedef enum {
    UCS_ARBITER_CB_RESULT_REMOVE_ELEM,   /**< The element is done. The others keep it first in line:
                                          */
    UCS_ARBITER_CB_RESULT_NEXT_GROUP,    /**< come back after the other groups, in this dispatch; */
    UCS_ARBITER_CB_RESULT_DESCHED_GROUP, /**< leave the group until it is scheduled again; */
    UCS_ARBITER_CB_RESULT_RESCHED_GROUP, /**< come back in the next dispatch; */
    UCS_ARBITER_CB_RESULT_STOP           /**< end this dispatch, and start the next one here. */
} ucs_arbiter_cb_result_t;

/** Needs no initialisation. */
typedef ucs_queue_elem_t ucs_arbiter_elem_t;

typedef struct ucs_arbiter {
    ucs_list_link_t groups;
} ucs_arbiter_t;

typedef struct ucs_arbiter_group {
    ucs_queue_head_t elems;
    ucs_list_link_t link;            /**< Points to itself unless scheduled. */
    struct ucs_arbiter_visit *visit; /**< Set while a callback has one of its elements. */
} ucs_arbiter_group_t;

typedef ucs_arbiter_cb_result_t (*ucs_arbiter_callback_t)(ucs_arbiter_t *arbiter,
                                                          ucs_arbiter_group_t *group,
                                                          ucs_arbiter_elem_t *elem, void *arg);

void ucs_arbiter_init(ucs_arbiter_t *arbiter);
void ucs_arbiter_group_init(ucs_arbiter_group_t *group);

/** Deschedule @a group and forget its elements. Required before its memory is freed. */
void ucs_arbiter_group_cleanup(ucs_arbiter_group_t *group);

/** Give @a group turns until it is empty. Does nothing if it is empty or scheduled already. */
void ucs_arbiter_group_schedule(ucs_arbiter_t *arbiter, ucs_arbiter_group_t *group);

void ucs_arbiter_group_desched(ucs_arbiter_t *arbiter, ucs_arbiter_group_t *group);

/**
 * Offer @a cb each element that is in @a group now, in order. Those for which it returns
 * anything but UCS_ARBITER_CB_RESULT_REMOVE_ELEM stay.
 */
void ucs_arbiter_group_purge(ucs_arbiter_t *arbiter, ucs_arbiter_group_t *group,
                             ucs_arbiter_callback_t cb, void *arg);

void ucs_arbiter_dispatch_nonempty(ucs_arbiter_t *arbiter, unsigned per_group,
                                   ucs_arbiter_callback_t cb, void *arg);

/** Whether no group is waiting for a turn. */
static inline bool ucs_arbiter_is_empty(const ucs_arbiter_t *arbiter)
{
    return ucs_list_is_empty(&arbiter->groups);
}

/** Does not count an element that a callback has. */
static inline bool ucs_arbiter_group_is_empty(const ucs_arbiter_group_t *group)
{
    return ucs_queue_is_empty(&group->elems);
}

/** Whether a callback has one of its elements: the one send that may pass the queue. */
static inline bool ucs_arbiter_group_is_dispatching(const ucs_arbiter_group_t *group)
{
    return group->visit != NULL;
}

/* Neither push schedules the group. */
static inline void ucs_arbiter_group_push_elem(ucs_arbiter_group_t *group, ucs_arbiter_elem_t *elem)
{
    ucs_queue_push(&group->elems, elem);
}

static inline void ucs_arbiter_group_push_head_elem(ucs_arbiter_group_t *group,
                                                    ucs_arbiter_elem_t *elem)
{
    ucs_queue_push_head(&group->elems, elem);
}

/** Go round the groups, up to @a per_group elements a turn, until none is left or @a cb stops. */
static inline void ucs_arbiter_dispatch(ucs_arbiter_t *arbiter, unsigned per_group,
                                        ucs_arbiter_callback_t cb, void *arg)
{
    if (ucs_unlikely(!ucs_arbiter_is_empty(arbiter))) {
        ucs_arbiter_dispatch_nonempty(arbiter, per_group, cb, arg);
    }
}

END_C_DECLS

#endif
