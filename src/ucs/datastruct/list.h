/*
 * list.h - an intrusive, circular, doubly linked list. The head is a link that no element owns.
 */
#ifndef UCS_LIST_H
#define UCS_LIST_H

#include <ucs/sys/compiler_def.h>

typedef struct ucs_list_link {
    struct ucs_list_link *prev;
    struct ucs_list_link *next;
} ucs_list_link_t;

/** Defines an empty list. */
#define UCS_LIST_HEAD(name) ucs_list_link_t name = {&(name), &(name)}

static inline void ucs_list_head_init(ucs_list_link_t *head)
{
    head->prev = head->next = head;
}

static inline int ucs_list_is_empty(const ucs_list_link_t *head)
{
    return head->next == head;
}

/** Put @a link right after @a head, which may also be an element's link. */
static inline void ucs_list_add_head(ucs_list_link_t *head, ucs_list_link_t *link)
{
    link->prev       = head;
    link->next       = head->next;
    head->next->prev = link;
    head->next       = link;
}

/** Put @a link right before @a head, which may also be an element's link. */
static inline void ucs_list_add_tail(ucs_list_link_t *head, ucs_list_link_t *link)
{
    ucs_list_add_head(head->prev, link);
}

/* The same two, named for a place that is an element. */
#define ucs_list_insert_after(place, link)  ucs_list_add_head(place, link)
#define ucs_list_insert_before(place, link) ucs_list_add_tail(place, link)

static inline void ucs_list_del(ucs_list_link_t *link)
{
    link->next->prev = link->prev;
    link->prev->next = link->next;
}

/** Leaves @a link as an empty list, which may be deleted again. */
static inline void ucs_list_del_init(ucs_list_link_t *link)
{
    ucs_list_del(link);
    ucs_list_head_init(link);
}

/** Move all of @a from to the end of @a head, leaving @a from empty. */
static inline void ucs_list_splice_tail(ucs_list_link_t *head, ucs_list_link_t *from)
{
    if (!ucs_list_is_empty(from)) {
        from->next->prev = head->prev;
        from->prev->next = head;
        head->prev->next = from->next;
        head->prev       = from->prev;
        ucs_list_head_init(from);
    }
}

static inline size_t ucs_list_length(const ucs_list_link_t *head)
{
    size_t length = 0;

    for (const ucs_list_link_t *link = head->next; link != head; link = link->next) {
        ++length;
    }
    return length;
}

/* The ends of a list that is not empty. */
#define ucs_list_head(head, type, member) ucs_container_of((head)->next, type, member)
#define ucs_list_tail(head, type, member) ucs_container_of((head)->prev, type, member)

/* The neighbours of a link. */
#define ucs_list_next(link, type, member) ucs_list_head(link, type, member)
#define ucs_list_prev(link, type, member) ucs_list_tail(link, type, member)

/** Delete the first link of a list that is not empty, and return it. */
static inline ucs_list_link_t *ucs_list_pull(ucs_list_link_t *head)
{
    ucs_list_link_t *first = head->next;

    ucs_list_del(first);
    return first;
}

/** The same, giving its element. */
#define ucs_list_extract_head(head, type, member) \
    ucs_container_of(ucs_list_pull(head), type, member)

/** Sets the caller's pointer @a elem to each element. */
#define ucs_list_for_each(elem, head, member)                                  \
    for (ucs_list_link_t *ucs_at_ = (head)->next;                              \
         (ucs_at_ != (head)) &&                                                \
         ((elem) = ucs_container_of(ucs_at_, __typeof__(*(elem)), member), 1); \
         ucs_at_ = ucs_at_->next)

/** The same, but the body may delete @a elem (and no other). @a tmp is a pointer like @a elem. */
#define ucs_list_for_each_safe(elem, tmp, head, member)                            \
    for (ucs_list_link_t *ucs_at_ = (head)->next;                                  \
         (ucs_at_ != (head)) &&                                                    \
         ((elem) = (tmp) = ucs_container_of(ucs_at_, __typeof__(*(elem)), member), \
         ucs_at_         = (tmp)->member.next, 1);)

#endif
