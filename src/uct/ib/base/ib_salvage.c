/*
 * ib_salvage.c - handing what a path has not acknowledged back to the user, who sends it by
 * another.
 */
#include "ib_iface.h"

#include <stdlib.h>
#include <string.h>

static unsigned uct_ib_ep_report_loss(ucs_mail_t *mail)
{
    uct_ib_ep_t *ep              = ucs_container_of(mail, uct_ib_ep_t, lost_mail);
    const uct_ext_hooks_t *hooks = &uct_ib_ep_iface(ep)->super.super.hooks;

    if ((ep->error == UCS_OK) && !hooks->path_lost(hooks->arg, &ep->super.super) &&
        (ep->loss != UCS_OK)) {
        uct_ib_ep_fail(ep, ep->loss);
    }
    return 1;
}

void uct_ib_ep_init_salvage(uct_ib_ep_t *ep)
{
    ep->remnants_end = &ep->remnants;
    ucs_mail_init(&ep->lost_mail, uct_ib_ep_report_loss);
    ucs_list_add_tail(&uct_ib_ep_iface(ep)->eps, &ep->list);
}

static void uct_ib_ep_drop_remnants(uct_ib_ep_t *ep)
{
    for (uct_remnant_t *remnant; (remnant = ep->remnants) != NULL; free(remnant)) {
        ep->remnants = remnant->next;
    }
    ep->remnants_end = &ep->remnants;
}

void uct_ib_ep_cleanup_salvage(uct_ib_ep_t *ep)
{
    ucs_mailbox_cancel(&uct_ib_ep_iface(ep)->mailbox, &ep->lost_mail);
    ucs_list_del(&ep->list);
    uct_ib_ep_drop_remnants(ep);
}

static uct_remnant_t *uct_ib_ep_add_remnant(uct_ib_ep_t *ep, size_t length)
{
    uct_remnant_t *remnant = calloc(1, sizeof(*remnant) + length);

    if (remnant == NULL) {
        ep->is_in_doubt = true;
        return NULL;
    }
    *ep->remnants_end = remnant;
    ep->remnants_end  = &remnant->next;
    return remnant;
}

void uct_ib_ep_keep(uct_ib_ep_t *ep, uint8_t id, const void *data, size_t length)
{
    uct_remnant_t *remnant = uct_ib_ep_add_remnant(ep, length);

    if (remnant != NULL) {
        remnant->id     = id;
        remnant->length = length;
        memcpy(remnant->data, data, length);
    }
}

void uct_ib_ep_collect(uct_ib_ep_t *ep)
{
    uct_ib_iface_t *iface = uct_ib_ep_iface(ep);

    if (uct_ib_iface_salvages(iface) && !ep->is_collected) {
        ep->is_collected = true;
        if (!uct_ib_iface_ops(iface)->collect(ep)) {
            ep->is_in_doubt = true;
        }
    }
}

void uct_ib_ep_lose(uct_ib_ep_t *ep, ucs_status_t status)
{
    if (!ep->is_collected) {
        uct_ib_ep_fail(ep, status);
    } else if (!ep->is_salvaged) {
        /* Behind the messages that have come since the port's own news. */
        ep->loss = status;
        ucs_mailbox_cancel(&uct_ib_ep_iface(ep)->mailbox, &ep->lost_mail);
        ucs_mailbox_post(&uct_ib_ep_iface(ep)->mailbox, &ep->lost_mail);
    }
}

void uct_ib_iface_on_port_change(uct_ib_iface_t *iface)
{
    uct_ib_ep_t *ep;

    iface->is_down    = !iface->is_down;
    iface->down_since = iface->now;
    if (iface->is_down && uct_ib_iface_salvages(iface)) {
        ucs_list_for_each (ep, &iface->eps, list) {
            ucs_mailbox_post(&iface->mailbox, &ep->lost_mail);
        }
    }
}

void uct_ib_ep_describe_path(uct_ep_h ep, const uct_source_t *source, uct_path_info_t *info)
{
    uct_ib_iface_t *iface = uct_ib_iface(ep->iface);

    uct_ib_lock(iface);
    info->downtime = iface->is_down ? ucs_get_time() - iface->down_since : 0;
    uct_ib_unlock(iface);
}

static void uct_ib_ep_keep_flushes(uct_ib_ep_t *ep, ucs_list_link_t *ops, bool is_final)
{
    uct_remnant_t *remnant;
    uct_ib_op_t *op;

    ucs_list_for_each (op, ops, list) {
        if (op->is_flush && is_final) {
            op->comp = NULL;
        } else if (op->is_flush && ((remnant = uct_ib_ep_add_remnant(ep, 0)) != NULL)) {
            remnant->flush = op->comp;
        }
    }
}

static ucs_status_t uct_ib_ep_hand_over(uct_ib_ep_t *ep, uct_remnant_t **remnants_p)
{
    uct_ib_iface_t *iface = uct_ib_ep_iface(ep);
    bool was_collected    = ep->is_collected;

    uct_ib_ep_collect(ep);
    uct_ib_ep_keep_flushes(ep, &ep->finished_ops, false);
    uct_ib_ep_keep_flushes(ep, &ep->ops, false);
    if (!ep->is_collected || ep->is_in_doubt || (ep->error != UCS_OK)) {
        /* A path that comes back may still clear the doubt. */
        uct_ib_ep_drop_remnants(ep);
        ep->is_collected = was_collected;
        ep->is_in_doubt  = was_collected;
        return UCS_ERR_UNSUPPORTED;
    }

    uct_ib_ep_keep_flushes(ep, &ep->finished_ops, true);
    uct_ib_ep_keep_flushes(ep, &ep->ops, true);
    *remnants_p     = ep->remnants;
    ep->remnants    = NULL;
    ep->is_salvaged = true;
    if (uct_ib_iface_ops(iface)->abandon != NULL) {
        uct_ib_iface_ops(iface)->abandon(ep);
    }
    return UCS_OK;
}

ucs_status_t uct_ib_ep_salvage(uct_ep_h uct_ep, uct_remnant_t **remnants_p, uint64_t *num_sent_p)
{
    uct_ib_ep_t *ep = (uct_ib_ep_t *)uct_ep;

    uct_ib_lock(uct_ib_ep_iface(ep));
    ucs_status_t status = uct_ib_ep_hand_over(ep, remnants_p);
    *num_sent_p         = ep->num_sent;
    uct_ib_unlock(uct_ib_ep_iface(ep));
    return status;
}
