/*
 * survey.c - see survey.h.
 *
 * The fast paths read no clock, so an age counts from the first survey that met a request or a
 * message. A worker that polls in vain makes one every second, and so a stuck job's ages are right
 * to about that.
 */
#include <ucp/worker/survey.h>

#include <ucp/link/link.h>
#include <ucp/link/rails.h>
#include <ucp/link/stripes.h>
#include <ucs/sys/checksum.h>

#include <stdlib.h>

/* The records of one kind. */
typedef struct {
    char *bytes;
    size_t length, capacity;
} ucp_survey_part_t;

typedef struct {
    ucp_survey_memory_t *memory;
    ucs_time_t now;
    bool is_report; /* otherwise it only starts ages, and skips what would not be listed */
    bool is_short;  /* of memory */
    uint32_t peer;  /* whose requests are being visited */
    uint64_t count; /* in the list that is being visited */
    ucp_survey_part_t peers, lanes, items;
} ucp_survey_t;

#define UCP_SURVEY_TEXT(_field, _text) ucs_strncpy_safe((_field), (_text), sizeof(_field))

static void ucp_survey_add(ucp_survey_t *survey, ucp_survey_part_t *part, const void *record,
                           size_t length)
{
    if (part->length + length > part->capacity) {
        size_t capacity = 2 * (part->length + length);
        char *bytes     = realloc(part->bytes, capacity);

        if (bytes == NULL) {
            survey->is_short = true;
            return;
        }
        part->bytes    = bytes;
        part->capacity = capacity;
    }
    ucp_copy(part->bytes + part->length, record, length);
    part->length += length;
}

static bool ucp_survey_has_enough(const ucp_survey_t *survey)
{
    return !survey->is_report && (survey->count >= UCP_STATUS_MAX_LISTED);
}

/* Counts an entry of the list, and returns whether it is to have a record. */
static bool ucp_survey_count(ucp_survey_t *survey)
{
    return (survey->count++ < UCP_STATUS_MAX_LISTED) && survey->is_report;
}

static const char *ucp_survey_stage(const ucp_request_t *req)
{
    if ((req->stage == UCP_STAGE_ACTIVE) && (req->kind == UCP_REQUEST_TAG_SEND) && (req->id != 0)) {
        return "waiting for its receiver";
    }
    return ucp_stage_names[req->stage];
}

/* Visits a request, which may be in several lists. The kind is NULL for the request's own. */
static void ucp_survey_request(ucp_survey_t *survey, ucp_request_t *req, const char *kind)
{
    bool is_new = !(req->flags & UCP_REQUEST_SURVEYED);

    if (is_new) {
        req->flags |= UCP_REQUEST_SURVEYED;
        req->first_seen = survey->now;
    } else if (survey->is_report && (req->last_report == survey->memory->serial)) {
        return;
    }
    req->last_report = survey->memory->serial;
    if (!ucp_survey_count(survey)) {
        return;
    }

    ucp_status_item_t item = {.peer   = survey->peer,
                              .list   = UCP_STATUS_REQUEST,
                              .length = req->cursor.length,
                              .age    = survey->now - req->first_seen};
    item.has_tag = (req->kind == UCP_REQUEST_TAG_SEND) || (req->kind == UCP_REQUEST_TAG_RECV);
    if (req->kind == UCP_REQUEST_TAG_SEND) {
        item.tag = req->tag.tag;
    } else if (item.has_tag && (req->stage == UCP_STAGE_POSTED)) {
        item.list = UCP_STATUS_POSTED;
        item.tag  = req->posted.tag;
        item.mask = req->posted.mask;
    } else if (item.has_tag) {
        item.tag = req->info.sender_tag;
    }
    UCP_SURVEY_TEXT(item.kind, kind ?: ucp_request_kind_names[req->kind]);
    UCP_SURVEY_TEXT(item.stage, ucp_survey_stage(req));
    ucp_survey_add(survey, &survey->items, &item, sizeof(item));
}

/* The user's sends and receives in a list. The rest are RMA, or the library's own. */
static void ucp_survey_messages(ucp_survey_t *survey, const ucs_list_link_t *list, size_t offset)
{
    for (ucs_list_link_t *link = list->next; (link != list) && !ucp_survey_has_enough(survey);
         link                  = link->next) {
        ucp_request_t *req = (ucp_request_t *)((char *)link - offset);

        if (ucp_request_is_send(req) || ucp_request_is_recv(req)) {
            ucp_survey_request(survey, req, NULL);
        }
    }
}

static void ucp_survey_queue(ucp_survey_t *survey, const ucs_list_link_t *queue)
{
    ucp_survey_messages(survey, queue, offsetof(ucp_request_t, link));
}

static void ucp_survey_rma(ucp_survey_t *survey, const ucs_list_link_t *list)
{
    ucp_request_t *req;

    ucs_list_for_each (req, list, rma.link) {
        if (ucp_survey_has_enough(survey)) {
            break;
        }
        ucp_survey_request(survey, req,
                           (req->kind == UCP_REQUEST_FLUSH) ? NULL : "one-sided operation");
    }
}

static void ucp_survey_requests(ucp_survey_t *survey, ucp_ep_t *ep)
{
    if (ep->user.close.request != NULL) {
        ucp_survey_request(survey, ep->user.close.request, "close");
    }
    if ((ep->link.arriving != NULL) && ucp_request_is_recv(ep->link.arriving)) {
        ucp_survey_request(survey, ep->link.arriving, NULL);
    }
    ucp_survey_messages(survey, &ep->link.waiting, offsetof(ucp_request_t, wait_link));
    for (ucp_queue_t queue = 0; queue < UCP_QUEUE_LAST; queue++) {
        ucp_survey_queue(survey, &ep->link.queues[queue]);
    }
    for (size_t state = 0; state < ucs_static_array_size(ep->xfer.transfers); state++) {
        ucp_survey_queue(survey, &ep->xfer.transfers[state]);
    }
    ucp_survey_queue(survey, &ep->stream.receives);
    ucp_survey_rma(survey, &ep->rma.issued);
    ucp_survey_rma(survey, &ep->rma.delayed);
}

static void ucp_survey_index(ucp_survey_t *survey, const ucp_tag_index_t *index)
{
    for (size_t bucket = 0, keys = 0; (keys < index->num_keys) && !ucp_survey_has_enough(survey);
         bucket++) {
        for (ucp_tag_node_t *first = index->buckets[bucket]; first != NULL; first = first->chain) {
            ucp_tag_node_t *node = first;

            keys++;
            do {
                ucp_survey_request(survey, ucs_container_of(node, ucp_request_t, posted.node),
                                   NULL);
                node = ucs_container_of(node->ring.next, ucp_tag_node_t, ring);
            } while ((node != first) && !ucp_survey_has_enough(survey));
        }
    }
}

static uint64_t ucp_survey_posted(ucp_survey_t *survey, ucp_worker_t *worker)
{
    ucp_tag_index_t *index;

    survey->peer  = UCP_STATUS_NO_PEER;
    survey->count = 0;
    ucs_list_for_each (index, &worker->tag.posted_indexes, link) {
        ucp_survey_index(survey, index);
    }
    ucp_survey_queue(survey, &worker->tag.posted);
    return survey->count;
}

/* The age of the next listed message, whose mark it carries over from the survey before. */
static ucs_time_t ucp_survey_age_of_arrival(ucp_survey_t *survey, const ucp_survey_memory_t *before,
                                            unsigned *cursor, uint64_t arrival)
{
    ucp_survey_memory_t *memory = survey->memory;

    while ((*cursor < before->num_marks) && (before->marks[*cursor].arrivals <= arrival)) {
        ++*cursor;
    }

    ucs_time_t time = (*cursor < before->num_marks) ? before->marks[*cursor].time : survey->now;
    memory->marks[memory->num_marks].arrivals = arrival + 1;
    memory->marks[memory->num_marks++].time   = time;
    return survey->now - time;
}

/* A peer's index in the report: its place among the worker's endpoints. */
static uint32_t ucp_survey_peer_index(const ucp_worker_t *worker, uint64_t ep_id)
{
    uint32_t index = 0;
    const ucp_ep_t *ep;

    for (size_t iter = 0; (ep = ucs_handle_table_next(&worker->eps, &iter)) != NULL; index++) {
        if (ep->id == ep_id) {
            return index;
        }
    }
    return UCP_STATUS_NO_PEER;
}

static uint64_t ucp_survey_unexpected(ucp_survey_t *survey, ucp_worker_t *worker)
{
    static const char *const states[] = {[UCP_DESC_WHOLE]    = "here",
                                         [UCP_DESC_ARRIVING] = "arriving",
                                         [UCP_DESC_OFFERED]  = "with its sender",
                                         [UCP_DESC_HELD]     = "held back by its sender"};
    ucp_survey_memory_t before        = *survey->memory;
    unsigned cursor                   = 0;
    const ucp_recv_desc_t *desc;

    survey->count             = 0;
    survey->memory->num_marks = 0;
    ucs_list_for_each (desc, &worker->tag.unexpected, link) {
        if (ucp_survey_has_enough(survey)) {
            break;
        }

        ucs_time_t age = (survey->count < UCP_STATUS_MAX_LISTED)
                             ? ucp_survey_age_of_arrival(survey, &before, &cursor, desc->arrival)
                             : 0;
        if (ucp_survey_count(survey)) {
            ucp_status_item_t item = {.peer    = ucp_survey_peer_index(worker, desc->ep_id),
                                      .list    = UCP_STATUS_UNEXPECTED,
                                      .has_tag = true,
                                      .tag     = desc->tag,
                                      .length  = desc->length,
                                      .age     = age,
                                      .kind    = "message"};

            UCP_SURVEY_TEXT(item.stage, states[desc->state]);
            ucp_survey_add(survey, &survey->items, &item, sizeof(item));
        }
    }
    return survey->count;
}

/* The path is NULL if the transport tells nothing of it. */
static void ucp_survey_lane(ucp_survey_t *survey, const char *role, const ucp_iface_t *iface,
                            const char *devices, const uct_path_info_t *path)
{
    ucp_status_lane_t lane = {.peer = survey->peer};

    if (path != NULL) {
        lane.path = *path;
    }
    UCP_SURVEY_TEXT(lane.role, role);
    UCP_SURVEY_TEXT(lane.transport, iface->resource->desc.tl_name);
    UCP_SURVEY_TEXT(lane.devices, devices);
    ucp_survey_add(survey, &survey->lanes, &lane, sizeof(lane));
}

static void ucp_survey_rails(ucp_survey_t *survey, const ucp_ep_t *ep)
{
    ucp_rail_facts_t rail;

    for (unsigned index = 0; ucp_rails_query(ep, index, &rail); index++) {
        uct_path_info_t path = {0};

        if (rail.uct != NULL) {
            uct_ep_describe_path(rail.uct, NULL, &path);
        }
        ucp_survey_lane(survey, rail.role, ep->link.iface, rail.device, &path);
    }
    for (unsigned index = 0; index < ucp_stripes_count(ep); index++) {
        const ucp_stripe_t *stripe = &ep->link.stripes->open[index];
        uct_path_info_t path       = {0};

        uct_ep_describe_path(stripe->uct, NULL, &path);
        ucp_survey_lane(survey, "stripe", stripe->iface, stripe->iface->devices, &path);
    }
}

static void ucp_survey_peer(ucp_survey_t *survey, const ucp_ep_t *ep)
{
    static const char *const states[UCP_EP_LAST] = {
        [UCP_EP_DEAD] = "ended",       [UCP_EP_CONNECTING] = "connecting",
        [UCP_EP_OPEN] = "open",        [UCP_EP_DRAINING] = "closing",
        [UCP_EP_LINGERING] = "closed", [UCP_EP_FAILED] = "failed"};
    const ucp_ep_link_t *link = &ep->link;
    bool has_lane             = link->is_connected && (link->lane != NULL);
    uct_path_info_t path      = {0};
    ucp_status_peer_t peer    = {.uuid      = link->peer_uuid,
                                 .messages  = link->messages_sent,
                                 .bytes     = link->bytes_sent,
                                 .pid       = link->peer_name.pid,
                                 .status    = ucp_ep_status(ep),
                                 .is_closed = link->life.handle >= UCP_HANDLE_CLOSING};

    if (has_lane) {
        uct_ep_describe_path(link->lane,
                             (link->source_iface == link->iface->uct) ? link->source : NULL, &path);
    }
    if (link->life.heard_bye) {
        peer.flags = UCP_STATUS_PEER_SAID_BYE;
    } else if ((peer.status == UCS_ERR_CONNECTION_RESET) ||
               (has_lane && uct_ep_peer_has_left(link->lane))) {
        peer.flags = UCP_STATUS_PEER_HAS_LEFT;
    }
    peer.flags |= link->is_throttled ? UCP_STATUS_PEER_IS_FULL : 0;

    /* A peer that has only listened has sent no hello, but its transport may know it. */
    memcpy(peer.host, (peer.pid != 0) ? link->peer_name.host : path.host, sizeof(peer.host));
    peer.pid = peer.pid ?: path.pid;
    UCP_SURVEY_TEXT(peer.state, states[link->life.state]);
    ucp_survey_add(survey, &survey->peers, &peer, sizeof(peer));

    if (link->iface != NULL) {
        ucp_survey_lane(survey, "messages", link->iface, link->iface->devices, &path);
        ucp_survey_rails(survey, ep);
    }
    if ((ep->xfer.copy_iface != NULL) && (ep->xfer.copy_iface != link->iface)) {
        ucp_survey_lane(survey, "copies", ep->xfer.copy_iface, ep->xfer.copy_iface->devices, NULL);
    }
}

static void ucp_survey_run(ucp_survey_t *survey, ucp_worker_t *worker, ucp_status_worker_t *head)
{
    ucp_ep_t *ep;

    for (size_t iter = 0; (ep = ucs_handle_table_next(&worker->eps, &iter)) != NULL;
         survey->peer++) {
        if (survey->is_report) {
            ucp_survey_peer(survey, ep);
        }
        survey->count = 0;
        ucp_survey_requests(survey, ep);
        head->num_requests += survey->count;
    }
    head->num_posted     = ucp_survey_posted(survey, worker);
    head->num_unexpected = ucp_survey_unexpected(survey, worker);

    survey->count = 0;
    ucp_survey_queue(survey, &worker->postponed);
    head->num_requests += survey->count;
}

void ucp_survey_note_ages(ucp_worker_t *worker, ucp_survey_memory_t *memory)
{
    ucp_survey_run(&(ucp_survey_t){.memory = memory, .now = ucs_get_time()}, worker,
                   &(ucp_status_worker_t){0});
}

void *ucp_survey_report(ucp_worker_t *worker, ucp_survey_memory_t *memory,
                        ucp_status_activity_t activity, size_t *length_p)
{
    ucp_survey_t survey        = {.memory = memory, .now = ucs_get_time(), .is_report = true};
    ucp_status_worker_t head   = {.activity = activity, .time = survey.now};
    ucp_survey_part_t *parts[] = {&survey.peers, &survey.lanes, &survey.items};
    ucp_survey_part_t report   = {0};

    memory->serial++;
    ucp_survey_run(&survey, worker, &head);
    head.num_peers = survey.peers.length / sizeof(ucp_status_peer_t);
    head.num_lanes = survey.lanes.length / sizeof(ucp_status_lane_t);
    head.num_items = survey.items.length / sizeof(ucp_status_item_t);
    UCP_SURVEY_TEXT(head.name, worker->name);

    ucp_survey_add(&survey, &report, &head, sizeof(head));
    for (size_t i = 0; i < ucs_static_array_size(parts); i++) {
        if (parts[i]->length > 0) {
            ucp_survey_add(&survey, &report, parts[i]->bytes, parts[i]->length);
        }
        free(parts[i]->bytes);
    }
    if (survey.is_short) {
        free(report.bytes);
        return NULL;
    }

    head.checksum =
        ucs_crc32(0, report.bytes + sizeof(head.checksum), report.length - sizeof(head.checksum));
    memcpy(report.bytes, &head.checksum, sizeof(head.checksum));
    *length_p = report.length;
    return report.bytes;
}
