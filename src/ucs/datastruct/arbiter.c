/*
 * arbiter.c - taking turns, while callbacks change the groups underneath.
 *
 * A group is off the arbiter during its turn, so a nested dispatch cannot reorder it. What a
 * callback does to that group is noted in a visit on the dispatcher's stack, which outlives it.
 */
#include <ucs/datastruct/arbiter.h>

typedef struct ucs_arbiter_visit {
    enum {
        UCS_ARBITER_UNTOUCHED,
        UCS_ARBITER_SCHEDULED,
        UCS_ARBITER_DESCHEDULED,
        UCS_ARBITER_GONE
    } fate;
} ucs_arbiter_visit_t;

void ucs_arbiter_init(ucs_arbiter_t *arbiter)
{
    ucs_list_head_init(&arbiter->groups);
}

void ucs_arbiter_group_init(ucs_arbiter_group_t *group)
{
    ucs_queue_head_init(&group->elems);
    ucs_list_head_init(&group->link);
    group->visit = NULL;
}

void ucs_arbiter_group_cleanup(ucs_arbiter_group_t *group)
{
    if (group->visit != NULL) {
        group->visit->fate = UCS_ARBITER_GONE;
    }
    ucs_list_del(&group->link);
    ucs_arbiter_group_init(group);
}

void ucs_arbiter_group_schedule(ucs_arbiter_t *arbiter, ucs_arbiter_group_t *group)
{
    if (group->visit != NULL) {
        group->visit->fate = UCS_ARBITER_SCHEDULED;
    } else if (ucs_list_is_empty(&group->link) && !ucs_arbiter_group_is_empty(group)) {
        ucs_list_add_tail(&arbiter->groups, &group->link);
    }
}

void ucs_arbiter_group_desched(ucs_arbiter_t *arbiter, ucs_arbiter_group_t *group)
{
    if (group->visit != NULL) {
        group->visit->fate = UCS_ARBITER_DESCHEDULED;
    }
    ucs_list_del_init(&group->link);
}

void ucs_arbiter_group_purge(ucs_arbiter_t *arbiter, ucs_arbiter_group_t *group,
                             ucs_arbiter_callback_t cb, void *arg)
{
    ucs_arbiter_visit_t visit = {UCS_ARBITER_UNTOUCHED}, *outer = group->visit;
    bool was_scheduled = !ucs_list_is_empty(&group->link);
    ucs_queue_head_t offered, kept;
    ucs_arbiter_elem_t *elem;

    ucs_queue_head_init(&offered);
    ucs_queue_head_init(&kept);
    ucs_queue_splice(&offered, &group->elems);
    ucs_list_del_init(&group->link);

    /* Inside the group's own turn, that turn's visit keeps the notes. */
    ucs_arbiter_visit_t *notes = group->visit = (outer != NULL) ? outer : &visit;
    while ((elem = ucs_queue_pull(&offered)) != NULL) {
        if (cb(arbiter, group, elem, arg) != UCS_ARBITER_CB_RESULT_REMOVE_ELEM) {
            ucs_queue_push(&kept, elem);
        }
    }
    if (notes->fate == UCS_ARBITER_GONE) {
        return;
    }

    group->visit = outer;
    ucs_queue_splice(&kept, &group->elems);
    ucs_queue_splice(&group->elems, &kept);
    if ((visit.fate == UCS_ARBITER_SCHEDULED) ||
        (was_scheduled && (visit.fate == UCS_ARBITER_UNTOUCHED))) {
        ucs_arbiter_group_schedule(arbiter, group);
    }
}

/* Gives a group one turn and files it for the next. Returns false to stop. */
static bool ucs_arbiter_serve(ucs_arbiter_t *arbiter, ucs_arbiter_group_t *group, unsigned quota,
                              ucs_arbiter_callback_t cb, void *arg, ucs_list_link_t *next_dispatch)
{
    ucs_arbiter_visit_t visit = {UCS_ARBITER_UNTOUCHED};
    ucs_arbiter_cb_result_t result;

    ucs_list_del_init(&group->link);
    group->visit = &visit;
    do {
        ucs_arbiter_elem_t *elem = ucs_queue_pull(&group->elems);

        result = cb(arbiter, group, elem, arg);
        if (visit.fate == UCS_ARBITER_GONE) {
            return result != UCS_ARBITER_CB_RESULT_STOP;
        }
        if (result != UCS_ARBITER_CB_RESULT_REMOVE_ELEM) {
            ucs_queue_push_head(&group->elems, elem);
        }
    } while ((result == UCS_ARBITER_CB_RESULT_REMOVE_ELEM) && (quota-- > 1) &&
             !ucs_arbiter_group_is_empty(group) && (visit.fate != UCS_ARBITER_DESCHEDULED));
    group->visit = NULL;

    if (ucs_arbiter_group_is_empty(group) || (visit.fate == UCS_ARBITER_DESCHEDULED)) {
        return result != UCS_ARBITER_CB_RESULT_STOP;
    }

    switch (result) {
    case UCS_ARBITER_CB_RESULT_STOP:
        ucs_list_add_head(&arbiter->groups, &group->link);
        return false;
    case UCS_ARBITER_CB_RESULT_DESCHED_GROUP:
        /* A wake-up that came during the callback must not be lost. */
        if (visit.fate == UCS_ARBITER_SCHEDULED) {
            ucs_list_add_tail(next_dispatch, &group->link);
        }
        return true;
    case UCS_ARBITER_CB_RESULT_RESCHED_GROUP:
        ucs_list_add_tail(next_dispatch, &group->link);
        return true;
    default:
        ucs_list_add_tail(&arbiter->groups, &group->link);
        return true;
    }
}

void ucs_arbiter_dispatch_nonempty(ucs_arbiter_t *arbiter, unsigned per_group,
                                   ucs_arbiter_callback_t cb, void *arg)
{
    UCS_LIST_HEAD(next_dispatch);
    bool more = true;

    while (more && !ucs_arbiter_is_empty(arbiter)) {
        ucs_arbiter_group_t *group = ucs_list_head(&arbiter->groups, ucs_arbiter_group_t, link);

        more = ucs_arbiter_serve(arbiter, group, per_group, cb, arg, &next_dispatch);
    }
    ucs_list_splice_tail(&arbiter->groups, &next_dispatch);
}
