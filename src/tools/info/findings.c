/* findings.c - what looks wrong in the workers' reports. */

#include "status.h"

#include <stdarg.h>
#include <stdio.h>

typedef struct {
    const status_view_t *view;
    const status_worker_t *worker;
    status_finding_cb_t *take;
    size_t count;
} judge_t;

static UCS_F_PRINTF(3, 4) void find(judge_t *judge, const char *kind, const char *format, ...)
{
    char text[512];
    va_list args;

    va_start(args, format);
    vsnprintf(text, sizeof(text), format, args);
    va_end(args);
    judge->take(judge->worker, kind, text);
    judge->count++;
}

static status_name_t name_of(const judge_t *judge, uint32_t peer)
{
    return (peer == UCP_STATUS_NO_PEER)
               ? (status_name_t){"a peer that has left"}
               : status_peer_name(judge->view, &judge->worker->peers[peer]);
}

static void judge_links(judge_t *judge)
{
    for (uint32_t i = 0; i < judge->worker->report->num_lanes; i++) {
        const ucp_status_lane_t *lane = &judge->worker->lanes[i];
        bool has_address              = lane->path.remote[0] != '\0';

        if (lane->path.downtime >= STATUS_LONG_NS) {
            find(judge, "link_down", "the link to %s (%s%c%s) has been down for %.0f s",
                 name_of(judge, lane->peer).text, lane->transport, has_address ? ' ' : '/',
                 has_address ? lane->path.remote : lane->devices,
                 ucs_time_to_sec(lane->path.downtime));
        }
    }
}

static void judge_peers(judge_t *judge)
{
    for (uint32_t i = 0; i < judge->worker->report->num_peers; i++) {
        const ucp_status_peer_t *peer = &judge->worker->peers[i];
        const status_worker_t *local  = status_find_worker(judge->view, peer->uuid);

        /* One that was asked has a finding of its own, which each of its peers need not repeat. */
        if ((local != NULL) && local->is_stopped && !local->is_asked) {
            find(judge, "peer_stopped", "its peer, %s, is stopped", name_of(judge, i).text);
        } else if (peer->is_closed || (peer->flags & UCP_STATUS_PEER_SAID_BYE)) {
            continue;
        } else if (peer->flags & UCP_STATUS_PEER_HAS_LEFT) {
            find(judge, "peer_gone", "its peer, %s, is gone", name_of(judge, i).text);
        } else if (peer->status != UCS_OK) {
            find(judge, "peer_failed", "its endpoint to %s has failed: %s", name_of(judge, i).text,
                 ucs_status_string(peer->status));
        }
    }
}

static bool is_long(const ucp_status_item_t *item, ucp_status_list_t list)
{
    return (item->list == list) && (item->age >= STATUS_LONG_NS);
}

/* The pair that differs in the fewest bits is the likeliest to have been meant for each other. */
static void judge_tags(judge_t *judge)
{
    const ucp_status_item_t *first   = judge->worker->items;
    const ucp_status_item_t *end     = first + judge->worker->report->num_items;
    const ucp_status_item_t *receive = NULL, *message = NULL;
    int fewest = 65;

    for (const ucp_status_item_t *posted = first; posted < end; posted++) {
        for (const ucp_status_item_t *kept = first;
             is_long(posted, UCP_STATUS_POSTED) && (kept < end); kept++) {
            int bits = __builtin_popcountll((posted->tag ^ kept->tag) & posted->mask);

            if (is_long(kept, UCP_STATUS_UNEXPECTED) && (bits < fewest)) {
                fewest  = bits;
                receive = posted;
                message = kept;
            }
        }
    }
    if (receive != NULL) {
        find(judge, "tag_mismatch",
             "a receive for tag 0x%lx (mask 0x%lx) has waited %.0f s, beside a message with tag "
             "0x%lx from %s that no receive takes",
             receive->tag, receive->mask, ucs_time_to_sec(receive->age), message->tag,
             name_of(judge, message->peer).text);
    }
}

/* Of a peer on another host only the wait can be seen. A peer's oldest request is enough. */
static void judge_waits(judge_t *judge)
{
    uint32_t last = UCP_STATUS_NO_PEER;

    for (uint32_t i = 0; i < judge->worker->report->num_items; i++) {
        const ucp_status_item_t *item = &judge->worker->items[i];

        if (is_long(item, UCP_STATUS_REQUEST) && (item->peer != UCP_STATUS_NO_PEER) &&
            (item->peer != last) &&
            (status_find_worker(judge->view, judge->worker->peers[item->peer].uuid) == NULL)) {
            last = item->peer;
            find(judge, "long_wait", "its %s has waited %.0f s for %s; ask there too", item->kind,
                 ucs_time_to_sec(item->age), name_of(judge, item->peer).text);
        }
    }
}

size_t status_judge(const status_view_t *view, status_finding_cb_t *take)
{
    void (*const steps[])(judge_t *) = {judge_links, judge_peers, judge_tags, judge_waits};
    const status_worker_t *end       = view->workers + view->count;
    judge_t judge                    = {.view = view, .take = take};

    for (judge.worker = view->workers; judge.worker < end; judge.worker++) {
        if (judge.worker->is_asked && judge.worker->is_stopped) {
            find(&judge, "stopped", "it is stopped, by a signal or a debugger");
        } else if (judge.worker->silence != NULL) {
            find(&judge, "no_answer", "it gives no answer: %s", judge.worker->silence);
        }
    }
    for (size_t step = 0; step < ucs_static_array_size(steps); step++) {
        for (judge.worker = view->workers; judge.worker < end; judge.worker++) {
            if (judge.worker->report != NULL) {
                steps[step](&judge);
            }
        }
    }
    return judge.count;
}
