/*
 * queue.h - an intrusive, singly linked FIFO. The head points into itself, so it cannot be copied.
 */
#ifndef UCS_QUEUE_H
#define UCS_QUEUE_H

#include <ucs/sys/compiler.h>

typedef struct ucs_queue_elem {
    struct ucs_queue_elem *next;
} ucs_queue_elem_t;

typedef struct ucs_queue_head {
    ucs_queue_elem_t *head;   /**< NULL when empty. */
    ucs_queue_elem_t **ptail; /**< The pointer that holds the final NULL. */
} ucs_queue_head_t;

/** A position: the pointer that leads to an element, starting with &queue->head. */
typedef ucs_queue_elem_t **ucs_queue_iter_t;

static inline void ucs_queue_head_init(ucs_queue_head_t *queue)
{
    queue->head  = NULL;
    queue->ptail = &queue->head;
}

static inline bool ucs_queue_is_empty(const ucs_queue_head_t *queue)
{
    return queue->head == NULL;
}

static inline void ucs_queue_push(ucs_queue_head_t *queue, ucs_queue_elem_t *elem)
{
    elem->next    = NULL;
    *queue->ptail = elem;
    queue->ptail  = &elem->next;
}

static inline void ucs_queue_push_head(ucs_queue_head_t *queue, ucs_queue_elem_t *elem)
{
    elem->next  = queue->head;
    queue->head = elem;
    if (elem->next == NULL) {
        queue->ptail = &elem->next;
    }
}

/** Unlink the element at @a iter, which then leads to the next one. */
static inline void ucs_queue_del_iter(ucs_queue_head_t *queue, ucs_queue_iter_t iter)
{
    *iter = (*iter)->next;
    if (*iter == NULL) {
        queue->ptail = iter;
    }
}

/** Take the oldest element; NULL if there is none. */
static inline ucs_queue_elem_t *ucs_queue_pull(ucs_queue_head_t *queue)
{
    ucs_queue_elem_t *elem = queue->head;

    if (elem != NULL) {
        ucs_queue_del_iter(queue, &queue->head);
    }
    return elem;
}

/** Search for @a elem and unlink it. Returns whether it was there. */
static inline bool ucs_queue_remove(ucs_queue_head_t *queue, ucs_queue_elem_t *elem)
{
    for (ucs_queue_iter_t iter = &queue->head; *iter != NULL; iter = &(*iter)->next) {
        if (*iter == elem) {
            ucs_queue_del_iter(queue, iter);
            return true;
        }
    }
    return false;
}

/** Move all of @a from to the end of @a queue, leaving @a from empty. */
static inline void ucs_queue_splice(ucs_queue_head_t *queue, ucs_queue_head_t *from)
{
    if (!ucs_queue_is_empty(from)) {
        *queue->ptail = from->head;
        queue->ptail  = from->ptail;
        ucs_queue_head_init(from);
    }
}

/* Look at, or take, the oldest element of a queue that is not empty. */
#define ucs_queue_head_elem_non_empty(queue, type, member) \
    ucs_container_of((queue)->head, type, member)
#define ucs_queue_pull_elem_non_empty(queue, type, member) \
    ucs_container_of(ucs_queue_pull(queue), type, member)

/** Sets the caller's pointer @a elem to each element. The body must not unlink it and go on. */
#define ucs_queue_for_each(elem, queue, member)                                \
    for (ucs_queue_elem_t *ucs_at_ = (queue)->head;                            \
         (ucs_at_ != NULL) &&                                                  \
         ((elem) = ucs_container_of(ucs_at_, __typeof__(*(elem)), member), 1); \
         ucs_at_ = ucs_at_->next)

#endif
