/*
 * ib_event.c - what an interface has to tell its user, queued until a progress call may tell it.
 *
 * An event leaves the queue before its callback runs, since a callback may destroy endpoints, and
 * with them their events.
 */
#include "ib_iface.h"

#include <ucs/sys/math.h>

#include <stdlib.h>
#include <string.h>

typedef struct {
    uct_ib_event_t event;
    uct_ib_source_t *source;
    void *data;
    uint32_t length;
    uint8_t id;
} uct_ib_message_t;

static uct_ib_iface_t *uct_ib_ep_iface(uct_ib_ep_t *ep)
{
    return uct_ib_iface(ep->super.super.iface);
}

static void uct_ib_event_queue(uct_ib_iface_t *iface, uct_ib_event_t *event, int type)
{
    event->type = type;
    ucs_list_add_tail(&iface->events, &event->list);
}

static size_t uct_ib_misalignment(const uct_base_iface_t *iface, const void *data)
{
    return -((uintptr_t)data + iface->am_align_offset) & (iface->am_alignment - 1);
}

ucs_status_t uct_ib_source_deliver(uct_ib_iface_t *iface, uct_ib_source_t *source, uint8_t id,
                                   void *data, size_t length)
{
    uct_base_iface_t *base = &iface->super;

    if (ucs_unlikely(id >= UCT_AM_ID_MAX)) {
        return UCS_ERR_INVALID_PARAM;
    }

    if (ucs_likely((source->backlog == 0) && (uct_ib_misalignment(base, data) == 0) &&
                   (!iface->deferring || (base->async_am_ids & UCS_BIT(id))))) {
        uct_iface_invoke_am(base, &source->super, id, data, length, 0);
        return UCS_OK;
    }

    uct_ib_message_t *message = malloc(sizeof(*message) + base->am_alignment + length);
    if (message == NULL) {
        ucs_error("%s: cannot allocate %zu bytes for a message", base->name, length);
        return UCS_ERR_NO_MEMORY;
    }

    message->source = source;
    message->data   = UCS_PTR_BYTE_OFFSET(message + 1, uct_ib_misalignment(base, message + 1));
    message->length = length;
    message->id     = id;
    memcpy(message->data, data, length);
    ++source->backlog;
    uct_ib_event_queue(iface, &message->event, UCT_IB_EVENT_MESSAGE);
    return UCS_OK;
}

void uct_ib_source_close(uct_ib_iface_t *iface, uct_ib_source_t *source)
{
    uct_ib_event_queue(iface, &source->closed, UCT_IB_EVENT_SOURCE_CLOSED);
}

/* Returns the completion, which is the caller's to invoke or not. */
static uct_completion_t *uct_ib_op_release(uct_ib_op_t *op)
{
    uct_completion_t *comp = op->comp;

    if (op->buffer != NULL) {
        uct_ib_buffer_put(op->buffer);
    }
    --op->ep->num_ops;
    --uct_ib_ep_iface(op->ep)->num_ops;
    ucs_mpool_put_inline(op);
    return comp;
}

static void uct_ib_event_run(uct_ib_iface_t *iface, uct_ib_event_t *event)
{
    uct_ib_message_t *message = ucs_container_of(event, uct_ib_message_t, event);
    uct_ib_source_t *source   = ucs_container_of(event, uct_ib_source_t, closed);
    uct_ib_op_t *op           = ucs_container_of(event, uct_ib_op_t, event);
    uct_ib_ep_t *ep           = ucs_container_of(event, uct_ib_ep_t, failed);
    ucs_status_t status;

    switch (event->type) {
    case UCT_IB_EVENT_MESSAGE:
        --message->source->backlog;
        uct_iface_invoke_am(&iface->super, &message->source->super, message->id, message->data,
                            message->length, 0);
        free(message);
        break;
    case UCT_IB_EVENT_SOURCE_CLOSED:
        uct_iface_source_closed(&iface->super, &source->super);
        free(source);
        break;
    case UCT_IB_EVENT_OP_DONE:
        status = op->status;
        if ((status == UCS_OK) && (op->buffer != NULL)) {
            op->unpack(op->arg, op->buffer->data, op->length);
        }
        uct_invoke_completion(uct_ib_op_release(op), status);
        break;
    case UCT_IB_EVENT_EP_FAILED:
        uct_base_ep_fail(&ep->super, ep->error);
        break;
    }
}

unsigned uct_ib_iface_run_events(uct_ib_iface_t *iface)
{
    unsigned count = 0;

    for (; !ucs_list_is_empty(&iface->events); ++count) {
        uct_ib_event_t *event = ucs_list_head(&iface->events, uct_ib_event_t, list);

        ucs_list_del_init(&event->list);
        uct_ib_event_run(iface, event);
    }
    return count;
}

/* The endpoints are gone by now, and have taken their own events with them. */
void uct_ib_iface_drop_events(uct_ib_iface_t *iface)
{
    uct_ib_event_t *event, *tmp;

    ucs_list_for_each_safe (event, tmp, &iface->events, list) {
        free((event->type == UCT_IB_EVENT_MESSAGE)
                 ? (void *)event
                 : (void *)ucs_container_of(event, uct_ib_source_t, closed));
    }
    ucs_list_head_init(&iface->events);
}

UCS_CLASS_INIT_FUNC(uct_ib_ep_t, uct_ib_iface_t *iface)
{
    UCS_CLASS_CALL_SUPER_INIT(uct_base_ep_t, &iface->super);

    ucs_list_head_init(&self->ops);
    ucs_list_head_init(&self->failed.list);
    self->num_ops = 0;
    self->error   = UCS_OK;
    if (iface->super.idle) {
        uct_base_iface_set_idle(&iface->super, false);
    }
    return UCS_OK;
}

/* Moves every operation of the endpoint to @a ops, oldest first. */
static void uct_ib_ep_take_ops(uct_ib_ep_t *ep, ucs_list_link_t *ops)
{
    uct_ib_event_t *event, *tmp;

    if (ep->num_ops == 0) {
        return;
    }

    ucs_list_for_each_safe (event, tmp, &uct_ib_ep_iface(ep)->events, list) {
        if ((event->type == UCT_IB_EVENT_OP_DONE) &&
            (ucs_container_of(event, uct_ib_op_t, event)->ep == ep)) {
            ucs_list_del(&event->list);
            ucs_list_add_tail(ops, &event->list);
        }
    }
    ucs_list_splice_tail(ops, &ep->ops);
}

static UCS_CLASS_CLEANUP_FUNC(uct_ib_ep_t)
{
    uct_ib_event_t *event;

    uct_ib_ep_cancel(self);
    ucs_list_for_each (event, &uct_ib_ep_iface(self)->events, list) {
        uct_ib_source_t *source = ucs_container_of(event, uct_ib_source_t, closed);
        if ((event->type == UCT_IB_EVENT_SOURCE_CLOSED) &&
            (source->super.ep == &self->super.super)) {
            source->super.ep = NULL;
        }
    }
    ucs_list_del_init(&self->failed.list);
}

UCS_CLASS_DEFINE(uct_ib_ep_t, uct_base_ep_t);

void uct_ib_ep_cancel(uct_ib_ep_t *ep)
{
    UCS_LIST_HEAD(ops);
    uct_ib_op_t *op, *tmp;

    uct_ib_ep_take_ops(ep, &ops);
    ucs_list_for_each_safe (op, tmp, &ops, event.list) {
        uct_invoke_completion(uct_ib_op_release(op), UCS_ERR_CANCELED);
    }
}

uct_ib_op_t *uct_ib_ep_add_op(uct_ib_ep_t *ep, uint32_t sn, uct_completion_t *comp)
{
    uct_ib_op_t *op = ucs_mpool_get_inline(&uct_ib_ep_iface(ep)->ops);

    if (op != NULL) {
        *op = (uct_ib_op_t){.ep = ep, .comp = comp, .sn = sn};
        ucs_list_add_tail(&ep->ops, &op->event.list);
        ++ep->num_ops;
        ++uct_ib_ep_iface(ep)->num_ops;
    }
    return op;
}

static void uct_ib_op_finish(uct_ib_op_t *op, ucs_status_t status)
{
    op->status = status;
    ucs_list_del(&op->event.list);
    uct_ib_event_queue(uct_ib_ep_iface(op->ep), &op->event, UCT_IB_EVENT_OP_DONE);
}

void uct_ib_ep_advance(uct_ib_ep_t *ep, uint32_t sn)
{
    uct_ib_op_t *op, *tmp;

    ucs_list_for_each_safe (op, tmp, &ep->ops, event.list) {
        if ((int32_t)(op->sn - sn) >= 0) {
            break;
        }
        uct_ib_op_finish(op, UCS_OK);
    }
}

void uct_ib_ep_fail(uct_ib_ep_t *ep, ucs_status_t status)
{
    uct_ib_op_t *op, *tmp;

    ucs_list_for_each_safe (op, tmp, &ep->ops, event.list) {
        uct_ib_op_finish(op, status);
    }
    if (ep->error == UCS_OK) {
        ep->error = status;
        uct_ib_event_queue(uct_ib_ep_iface(ep), &ep->failed, UCT_IB_EVENT_EP_FAILED);
    }
}
