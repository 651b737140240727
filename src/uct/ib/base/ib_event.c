/*
 * ib_event.c - what an interface has to tell its user, kept as mail until progress may tell it.
 *
 * A callback may destroy endpoints, and an endpoint takes its mail back when it goes. So each
 * handler is done with its endpoint before it calls the user.
 */
#include "ib_iface.h"

#include <ucs/sys/math.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    ucs_mail_t mail;
    uct_ib_source_t *source;
    void *data;
    uint32_t length;
    uint8_t id;
} uct_ib_message_t;

typedef struct {
    char text[160];
} uct_ib_failure_t;

/* Shows a fault, unless NULL, to the user's callbacks. The caller then clears "failure". */
static void uct_ib_iface_explain(uct_ib_iface_t *iface, const char *fault,
                                 uct_ib_failure_t *failure)
{
    if (fault != NULL) {
        snprintf(failure->text, sizeof(failure->text), "lost its peer on %s: %s", iface->super.name,
                 fault);
        iface->super.super.failure        = failure->text;
        iface->super.super.failure_status = UCS_ERR_CONNECTION_RESET;
    }
}

static void uct_ib_source_invoke(uct_ib_source_t *source, uint8_t id, void *data, size_t length)
{
    if (ucs_likely(!source->is_cut)) {
        ++source->state.count;
        uct_iface_invoke_am(&source->iface->super, &source->super, id, data, length, 0);
    }
}

/* Whether a piece of the source's mail has to wait. Its link is free while it is not posted. */
static bool uct_ib_source_holds(uct_ib_source_t *source, ucs_mail_t *mail)
{
    if (ucs_likely(!source->is_paused && ucs_list_is_empty(&source->held))) {
        return false;
    }
    ucs_list_add_tail(&source->held, &mail->link);
    return true;
}

static void uct_ib_message_finish(uct_ib_message_t *message)
{
    --message->source->backlog;
    if (!message->source->iface->dropping_mail) {
        uct_ib_source_invoke(message->source, message->id, message->data, message->length);
    }
    free(message);
}

static unsigned uct_ib_message_deliver(ucs_mail_t *mail)
{
    uct_ib_message_t *message = ucs_container_of(mail, uct_ib_message_t, mail);

    if (!uct_ib_source_holds(message->source, mail)) {
        uct_ib_message_finish(message);
    }
    return 1;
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

    if (ucs_likely((source->backlog == 0) && !source->is_paused &&
                   (uct_ib_misalignment(base, data) == 0) &&
                   (!iface->deferring || (base->async_am_ids & UCS_BIT(id))))) {
        uct_ib_source_invoke(source, id, data, length);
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
    ucs_mail_init(&message->mail, uct_ib_message_deliver);
    ucs_mailbox_post(&iface->mailbox, &message->mail);
    return UCS_OK;
}

static void uct_ib_source_finish(uct_ib_source_t *source)
{
    ucs_assert(source->backlog == 0);
    ucs_list_del(&source->list);
    if (!source->iface->dropping_mail && !source->is_cut) {
        uct_ib_failure_t failure;

        uct_ib_iface_explain(source->iface, source->fault, &failure);
        uct_iface_source_closed(&source->iface->super, &source->super);
        source->iface->super.super.failure = NULL;
    }
    ucs_mailbox_cancel(&source->iface->mailbox, &source->resume_mail);
    free(source);
}

static unsigned uct_ib_source_report_closed(ucs_mail_t *mail)
{
    uct_ib_source_t *source = ucs_container_of(mail, uct_ib_source_t, closed_mail);

    if (!uct_ib_source_holds(source, mail)) {
        uct_ib_source_finish(source);
    }
    return 1;
}

static unsigned uct_ib_source_resume(ucs_mail_t *mail)
{
    uct_ib_source_t *source = ucs_container_of(mail, uct_ib_source_t, resume_mail);

    while (!source->is_paused && !ucs_list_is_empty(&source->held)) {
        ucs_mail_t *next = ucs_list_head(&source->held, ucs_mail_t, link);

        ucs_list_del_init(&next->link);
        if (next == &source->closed_mail) {
            uct_ib_source_finish(source);
            break;
        }
        uct_ib_message_finish(ucs_container_of(next, uct_ib_message_t, mail));
    }
    return 1;
}

void uct_ib_source_init(uct_ib_iface_t *iface, uct_ib_source_t *source)
{
    source->iface = iface;
    source->fault = NULL;
    ucs_list_head_init(&source->held);
    ucs_list_head_init(&source->paused);
    ucs_mail_init(&source->resume_mail, uct_ib_source_resume);
}

/* Returns whether that has made mail. */
static bool uct_ib_source_unpause(uct_ib_source_t *source)
{
    source->is_paused = false;
    ucs_list_del_init(&source->paused);
    if (ucs_list_is_empty(&source->held)) {
        return false;
    }
    ucs_mailbox_post(&source->iface->mailbox, &source->resume_mail);
    return true;
}

void uct_ib_source_pause(uct_source_t *uct_source, bool is_paused)
{
    uct_ib_source_t *source = ucs_derived_of(uct_source, uct_ib_source_t);

    uct_ib_lock(source->iface);
    if (is_paused && !source->is_paused) {
        source->is_paused = true;
        ucs_list_add_tail(&source->iface->paused_sources, &source->paused);
    } else if (!is_paused && uct_ib_source_unpause(source)) {
        uct_base_iface_set_idle(&source->iface->super, false);
    }
    uct_ib_unlock(source->iface);
}

uct_source_state_t uct_ib_source_state(uct_source_t *uct_source)
{
    uct_ib_source_t *source = ucs_derived_of(uct_source, uct_ib_source_t);

    uct_ib_lock(source->iface);
    uct_source_state_t state = source->state;
    uct_ib_unlock(source->iface);
    return state;
}

void uct_ib_source_cut(uct_source_t *uct_source)
{
    uct_ib_source_t *source = ucs_derived_of(uct_source, uct_ib_source_t);

    uct_ib_lock(source->iface);
    source->is_cut = true;
    uct_ib_source_pause(uct_source, false);
    uct_ib_unlock(source->iface);
}

void uct_ib_source_close(uct_ib_source_t *source, uct_source_fate_t fate)
{
    source->state.fate = fate;
    ucs_list_head_init(&source->list);
    if (source->super.ep != NULL) {
        ucs_list_add_tail(&((uct_ib_ep_t *)source->super.ep)->closed_sources, &source->list);
    }
    ucs_mail_init(&source->closed_mail, uct_ib_source_report_closed);
    ucs_mailbox_post(&source->iface->mailbox, &source->closed_mail);
}

unsigned uct_ib_iface_run_mail(uct_ib_iface_t *iface)
{
    unsigned count = 0;

    while (ucs_mailbox_has_mail(&iface->mailbox)) {
        count += ucs_mailbox_run(&iface->mailbox);
    }
    return count;
}

void uct_ib_iface_drop_mail(uct_ib_iface_t *iface)
{
    iface->dropping_mail = true;
    while (!ucs_list_is_empty(&iface->paused_sources)) {
        uct_ib_source_unpause(ucs_list_head(&iface->paused_sources, uct_ib_source_t, paused));
    }
    uct_ib_iface_run_mail(iface);
}

/* Frees @a op, which must not be in the mailbox, and then tells the user. */
static void uct_ib_op_complete(uct_ib_op_t *op, ucs_status_t status)
{
    uct_completion_t *comp = op->comp;

    ucs_list_del(&op->list);
    --op->ep->num_ops;
    --uct_ib_ep_iface(op->ep)->num_ops;
    if (op->buffer != NULL) {
        if (status == UCS_OK) {
            op->unpack(op->arg, op->buffer->data, op->length);
        }
        uct_ib_buffer_put(op->buffer);
    }
    ucs_mpool_put_inline(op);
    uct_invoke_completion(comp, status);
}

static unsigned uct_ib_op_report(ucs_mail_t *mail)
{
    uct_ib_op_t *op = ucs_container_of(mail, uct_ib_op_t, mail);

    uct_ib_op_complete(op, op->status);
    return 1;
}

uct_ib_op_t *uct_ib_ep_add_op(uct_ib_ep_t *ep, uint32_t sn, uct_completion_t *comp)
{
    uct_ib_op_t *op = ucs_mpool_get_inline(&uct_ib_ep_iface(ep)->ops);

    if (op != NULL) {
        *op = (uct_ib_op_t){.ep = ep, .comp = comp, .sn = sn};
        ucs_mail_init(&op->mail, uct_ib_op_report);
        ucs_list_add_tail(&ep->ops, &op->list);
        ++ep->num_ops;
        ++uct_ib_ep_iface(ep)->num_ops;
    }
    return op;
}

bool uct_ib_ep_add_flush(uct_ib_ep_t *ep, uint32_t sn, uct_completion_t *comp)
{
    uct_ib_op_t *op = uct_ib_ep_add_op(ep, sn, comp);

    if (op != NULL) {
        op->is_flush = true;
    }
    return op != NULL;
}

static void uct_ib_op_finish(uct_ib_op_t *op, ucs_status_t status)
{
    op->status = status;
    ucs_list_del(&op->list);
    ucs_list_add_tail(&op->ep->finished_ops, &op->list);
    ucs_mailbox_post(&uct_ib_ep_iface(op->ep)->mailbox, &op->mail);
}

void uct_ib_ep_advance(uct_ib_ep_t *ep, uint32_t sn)
{
    uct_ib_op_t *op, *tmp;

    ucs_list_for_each_safe (op, tmp, &ep->ops, list) {
        if ((int32_t)(op->sn - sn) >= 0) {
            break;
        }
        uct_ib_op_finish(op, UCS_OK);
    }
}

void uct_ib_ep_cancel(uct_ib_ep_t *ep)
{
    /* A completion that sends on another endpoint may poll, and so finish operations of this one.
     */
    while (ep->num_ops != 0) {
        ucs_list_link_t *older =
            ucs_list_is_empty(&ep->finished_ops) ? &ep->ops : &ep->finished_ops;
        uct_ib_op_t *op = ucs_list_head(older, uct_ib_op_t, list);

        ucs_mailbox_cancel(&uct_ib_ep_iface(ep)->mailbox, &op->mail);
        uct_ib_op_complete(op, UCS_ERR_CANCELED);
    }
}

static unsigned uct_ib_ep_report_failure(ucs_mail_t *mail)
{
    uct_ib_ep_t *ep       = ucs_container_of(mail, uct_ib_ep_t, failed_mail);
    uct_ib_iface_t *iface = uct_ib_ep_iface(ep);
    uct_ib_failure_t failure;

    uct_ib_iface_explain(iface, ep->fault, &failure);
    uct_base_ep_fail(&ep->super, ep->error);
    iface->super.super.failure = NULL;
    return 1;
}

void uct_ib_ep_fail(uct_ib_ep_t *ep, ucs_status_t status)
{
    uct_ib_op_t *op, *tmp;

    ucs_list_for_each_safe (op, tmp, &ep->ops, list) {
        uct_ib_op_finish(op, status);
    }
    uct_ib_ep_fail_only(ep, status);
}

void uct_ib_ep_fail_only(uct_ib_ep_t *ep, ucs_status_t status)
{
    if (ep->error == UCS_OK) {
        ep->error = status;
        ucs_mailbox_post(&uct_ib_ep_iface(ep)->mailbox, &ep->failed_mail);
    }
}

UCS_CLASS_INIT_FUNC(uct_ib_ep_t, uct_ib_iface_t *iface)
{
    UCS_CLASS_CALL_SUPER_INIT(uct_base_ep_t, &iface->super);

    ucs_list_head_init(&self->ops);
    ucs_list_head_init(&self->finished_ops);
    ucs_list_head_init(&self->closed_sources);
    ucs_mail_init(&self->failed_mail, uct_ib_ep_report_failure);
    self->num_ops = 0;
    self->error   = UCS_OK;
    self->fault   = NULL;
    uct_ib_ep_init_salvage(self);
    if (iface->super.idle) {
        uct_base_iface_set_idle(&iface->super, false);
    }
    return UCS_OK;
}

static UCS_CLASS_CLEANUP_FUNC(uct_ib_ep_t)
{
    uct_ib_source_t *source, *tmp;

    uct_ib_ep_cancel(self);
    uct_ib_ep_cleanup_salvage(self);
    ucs_mailbox_cancel(&uct_ib_ep_iface(self)->mailbox, &self->failed_mail);
    ucs_list_for_each_safe (source, tmp, &self->closed_sources, list) {
        source->super.ep = NULL;
        ucs_list_del_init(&source->list);
    }
}

UCS_CLASS_DEFINE(uct_ib_ep_t, uct_base_ep_t);
