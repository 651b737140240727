/*
 * silence.h - noticing that a peer on this host, which something waits for, is not polling.
 *
 * Whoever begins to wait calls ucp_silence_watch(), and whoever hears the peer ucp_silence_end().
 * In between, the endpoint's service times the silence, and does the peer's work or nudges its
 * helper. On the network there is nothing to watch for: the peer's own watchdog calls its helper.
 */
#ifndef UCP_SILENCE_H
#define UCP_SILENCE_H

#include <ucp/link/schedule.h>

/* The silence so far no longer counts, and so the next look need not wait for its deadline. */
static inline void ucp_silence_restart(ucp_ep_t *ep)
{
    if (ucs_unlikely(ep->link.silence.patience != 0)) {
        ucp_schedule_cancel_at(ep, UCP_WORK_SILENCE);
        ucp_schedule_later(ep, UCP_WORK_SILENCE);
    }
    ep->link.silence.since    = 0;
    ep->link.silence.patience = 0;
}

static inline void ucp_silence_watch(ucp_ep_t *ep)
{
    if ((ep->link.iface != NULL) && ep->link.iface->is_shm) {
        if (ucs_unlikely(ep->link.silence.patience != 0)) {
            ucp_silence_restart(ep);
        }
        ucp_schedule_later(ep, UCP_WORK_SILENCE);
    }
}

static inline void ucp_silence_end(ucp_ep_t *ep)
{
    if (ucs_unlikely(ep->link.silence.patience != 0)) {
        ucp_silence_watch(ep); /* it may fall silent again before it has done all */
    }
    ep->link.silence.since     = 0;
    ep->link.silence.is_absent = false;
}

/* Records that this side has had to do the peer's part of a transfer. */
static inline void ucp_silence_note_absence(ucp_ep_t *ep)
{
    ep->link.silence.is_absent = true;
}

/*
 * For the service: how long the peer has been silent. Sets *is_late_p when that passes what it is
 * allowed, which happens again at growing intervals. Asks for the next look.
 */
ucs_time_t ucp_silence_measure(ucp_ep_t *ep, bool *is_late_p);

/*
 * Takes back the messages that the peer has not begun, oldest first, for as long as the dispatch
 * table can do their work; with one_piece, no further than the first request to write. The results
 * are those of uct_ep_am_revoke().
 */
ucs_status_t ucp_silence_revoke(ucp_ep_t *ep, bool one_piece);

#endif
