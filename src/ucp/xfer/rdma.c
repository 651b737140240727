/*
 * rdma.c - zero-copy transfers through cards that reach registered memory, and the mover that reads
 * an offer so, through the lane and the stripes at once.
 */
#include <ucp/xfer/xfer.h>

#include <ucp/link/stripes.h>
#include <ucs/debug/valgrind.h>

#include <stdlib.h>

/* A part of a payload, and the way that it is read by. */
typedef struct {
    ucp_stripe_t way; /* its uct is NULL for the lane */
    uct_mem_h memh;
    uct_rkey_bundle_t key;
    size_t end;
} ucp_share_t;

typedef struct ucp_reading {
    uint64_t address;
    unsigned count;
    ucp_share_t shares[UCP_MAX_STRIPES];
} ucp_reading_t;

/* The registration in the handle that the user gave, if that will do. */
static uct_mem_h ucp_rdma_given_handle(const ucp_request_t *req, const ucp_md_t *md,
                                       unsigned access)
{
    const ucp_mem_t *region      = (req->flags & UCP_REQUEST_HAS_REGION) ? req->region : NULL;
    const ucp_context_t *context = req->worker->context;
    unsigned prot = ((access & UCT_MD_MEM_ACCESS_LOCAL_WRITE) ? UCP_MEM_MAP_PROT_LOCAL_WRITE : 0) |
                    ((access & UCT_MD_MEM_ACCESS_REMOTE_GET) ? UCP_MEM_MAP_PROT_REMOTE_READ : 0);

    return ((region != NULL) && (region->context == context) && (region->region != 0) &&
            (region->registrations != NULL) && !(prot & ~region->prot) &&
            ucp_range_contains((uintptr_t)region->address, region->length,
                               (uintptr_t)req->cursor.buffer, req->cursor.length))
               ? region->registrations[md - context->mds]
               : UCT_MEM_HANDLE_NULL;
}

uct_mem_h ucp_rdma_register(const ucp_request_t *req, const ucp_md_t *md, unsigned access)
{
    uct_mem_h memh = ucp_rdma_given_handle(req, md, access);
    unsigned flags = access | UCT_MD_MEM_FLAG_HIDE_ERRORS | UCT_MD_MEM_FLAG_TRANSFER;

    if ((memh != UCT_MEM_HANDLE_NULL) && uct_md_mem_share(md->md, memh)) {
        return memh;
    }
    if ((md->traits & UCT_MD_TRAIT_NO_CACHE) && (req->cursor.length < UCP_PIN_THRESH) &&
        (req->worker->context->config.zcopy_thresh == UCS_MEMUNITS_AUTO)) {
        flags |= UCT_MD_MEM_FLAG_IF_PINNED;
    }
    return (uct_md_mem_reg(md->md, req->cursor.buffer, req->cursor.length, flags, &memh) == UCS_OK)
               ? memh
               : UCT_MEM_HANDLE_NULL;
}

static void ucp_rdma_expose_on(ucp_request_t *req, const ucp_iface_t *iface)
{
    ucp_offer_t *offer = &req->offer;
    uint8_t md_index   = iface->resource->md_index;
    size_t size =
        sizeof(ucp_offer_hdr_t) + ((offer->num_keys + 1) * (1 + iface->md->attr.rkey_packed_size));

    if ((size > UCP_OFFER_MAX) || (memchr(offer->md_indexes, md_index, offer->num_keys) != NULL)) {
        return;
    }

    uct_mem_h memh = ucp_rdma_register(req, iface->md,
                                       UCT_MD_MEM_ACCESS_LOCAL_READ | UCT_MD_MEM_ACCESS_REMOTE_GET);
    if (memh != UCT_MEM_HANDLE_NULL) {
        offer->md_indexes[offer->num_keys] = md_index;
        offer->memhs[offer->num_keys++]    = memh;
    }
}

/* The peer reads through its own lane, which may end at another port than this side's. */
static const ucp_iface_t *ucp_rdma_peers_way(const ucp_ep_t *ep)
{
    const ucp_worker_t *worker = ep->worker;

    for (unsigned i = 0; i < worker->num_ifaces; i++) {
        if ((worker->ifaces[i]->uct == ep->link.source_iface) &&
            ucp_md_needs_registration(worker->ifaces[i]->md)) {
            return worker->ifaces[i];
        }
    }
    return ep->link.iface;
}

bool ucp_rdma_peer_may_read(const ucp_ep_t *ep)
{
    return ucp_ep_has_rdma(ep) || ucp_rdma_peers_way(ep)->has_rdma;
}

bool ucp_rdma_expose(ucp_request_t *req)
{
    const ucp_ep_t *ep         = req->ep;
    const ucp_worker_t *worker = req->worker;

    if (!ucp_rdma_peer_may_read(ep)) {
        return false;
    }

    const ucp_iface_t *first = ucp_rdma_peers_way(ep);
    ucp_rdma_expose_on(req, first);
    for (unsigned i = 0, left = ucp_stripes_limit(ep, req->cursor.length) - 1;
         (left > 0) && (i < worker->num_ifaces); i++) {
        const ucp_iface_t *iface = worker->ifaces[i];

        if (iface->has_rdma && (ep->wireup.reachable & UCS_BIT(i)) &&
            !ucp_iface_shares_port(iface, first) && !uct_iface_is_down(iface->uct)) {
            ucp_rdma_expose_on(req, iface);
            left--;
        }
    }
    return req->offer.num_keys != 0;
}

ucs_status_t ucp_rdma_pack_keys(const ucp_request_t *req, void *offer, size_t *size_p)
{
    ucs_status_t status = UCS_OK;

    for (unsigned i = 0; (i < req->offer.num_keys) && (status == UCS_OK); i++) {
        const ucp_md_t *md = &req->worker->context->mds[req->offer.md_indexes[i]];
        uint8_t *key       = (uint8_t *)offer + *size_p;

        *key = req->offer.md_indexes[i];
        *size_p += 1 + md->attr.rkey_packed_size;
        status = uct_md_mkey_pack(md->md, req->offer.memhs[i], key + 1);
    }
    return status;
}

void ucp_rdma_conceal(ucp_request_t *req)
{
    for (unsigned i = 0; i < req->offer.num_keys; i++) {
        uct_md_h md = req->worker->context->mds[req->offer.md_indexes[i]].md;

        /* The peer may still have the offer, and must not read what the buffer holds next. */
        if (req->comp.status != UCS_OK) {
            uct_md_mem_retire(md, req->offer.memhs[i], UCT_MD_MEM_FLAG_TRANSFER);
        }
        uct_md_mem_dereg(md, req->offer.memhs[i]);
    }
    req->offer.num_keys = 0;
}

ucs_status_t ucp_rdma_post(ucp_request_t *req, uct_ep_h way, uct_mem_h memh, size_t max,
                           uint64_t address, uct_rkey_t rkey, ucp_dt_direction_t direction)
{
    ucp_dt_cursor_t *cursor = &req->cursor;
    bool is_put             = direction == UCP_DT_SEND;
    uct_iov_t iov = ucp_iov(ucp_dt_position(cursor), ucs_min(ucp_dt_remaining(cursor), max));

    address += cursor->offset;
    iov.memh = memh;
    if (!is_put) {
        ucs_valgrind_expect_write(iov.buffer, iov.length);
    }
    ucs_status_t status = is_put ? uct_ep_put_zcopy(way, &iov, 1, address, rkey, &req->comp)
                                 : uct_ep_get_zcopy(way, &iov, 1, address, rkey, &req->comp);
    if (UCS_STATUS_IS_ERR(status)) {
        return status;
    }
    if (status == UCS_INPROGRESS) {
        ucp_request_ref(req);
    }
    cursor->offset += iov.length;
    return (ucp_dt_remaining(cursor) > 0) ? UCS_INPROGRESS : UCS_OK;
}

/* The connection that a share was planned for; NULL if that has gone since. */
static uct_ep_h ucp_rdma_find_way(const ucp_ep_t *ep, const ucp_stripe_t *way)
{
    if (way->uct == NULL) {
        return ((ep->link.iface == way->iface) && (ep->link.peer_md_index == way->peer_md_index))
                   ? ep->link.lane
                   : NULL;
    }
    for (unsigned i = 0; i < ucp_stripes_count(ep); i++) {
        const ucp_stripe_t *stripe = &ep->link.stripes->open[i];

        if ((stripe->iface == way->iface) && (stripe->peer_md_index == way->peer_md_index)) {
            return stripe->uct;
        }
    }
    return NULL;
}

static ucs_status_t ucp_rdma_read_step(ucp_request_t *reader)
{
    const ucp_share_t *share = reader->reading->shares;

    while (share->end <= reader->cursor.offset) {
        share++;
    }

    uct_ep_h way = ucp_rdma_find_way(reader->ep, &share->way);
    size_t max =
        ucs_min(share->end - reader->cursor.offset, share->way.iface->attr.cap.get.max_zcopy);
    ucs_status_t status =
        (way == NULL) ? UCS_ERR_CANCELED
                      : ucp_rdma_post(reader, way, share->memh, max, reader->reading->address,
                                      share->key.rkey, UCP_DT_RECV);

    if ((way == reader->ep->link.lane) || !UCS_STATUS_IS_ERR(status)) {
        return status;
    }
    if (status == UCS_ERR_NO_RESOURCE) {
        return UCS_ERR_NO_PROGRESS; /* the lane has room, and would not call back for a stripe's */
    }
    ucp_request_set_error(reader, status);
    return UCS_OK;
}

static void ucp_rdma_free_reading(ucp_reading_t *reading)
{
    for (ucp_share_t *share = reading->shares; share < reading->shares + reading->count; share++) {
        uct_rkey_release(share->way.iface->md->component, &share->key);
        uct_md_mem_dereg(share->way.iface->md->md, share->memh);
    }
    free(reading);
}

static void ucp_rdma_read_finish(uct_completion_t *comp)
{
    ucp_request_t *reader = ucp_request_of_comp(comp);
    ucp_request_t *req    = reader->parent;
    ucp_plan_t *plan      = &req->transfer.plan;
    ucp_range_t range     = plan->missing[UCP_MOVER_RDMA];
    bool has_failed       = comp->status != UCS_OK;

    /* A sender that has left may have reused its buffer. */
    ucs_status_t status = ucp_ep_status(reader->ep);

    ucp_rdma_free_reading(reader->reading);
    ucp_request_complete(reader, status);

    if (has_failed && (status == UCS_OK)) {
        /* Only a path may have failed. If it is more, no push will come, and the lane says why. */
        ucp_plan_give_back(plan, UCP_MOVER_RDMA);
        ucp_plan_ban(plan, UCP_MOVER_RDMA);
    } else {
        ucp_plan_land(plan, UCP_MOVER_RDMA, &range);
    }
    if ((status == UCS_OK) && (req->id != 0)) {
        ucp_transfer_advance(req);
    }
    ucp_request_unref(req, status);
}

static void ucp_rdma_add_share(ucp_reading_t *reading, const ucp_request_t *req, ucp_stripe_t way,
                               const uint8_t *keys, size_t size)
{
    const ucp_md_t *md = way.iface->md;
    size_t stride      = 1 + md->attr.rkey_packed_size;
    ucp_share_t *share = &reading->shares[reading->count];

    for (; (size >= stride) && (*keys != way.peer_md_index); size -= stride) {
        keys += stride;
    }
    if ((size < stride) || (uct_rkey_unpack(md->component, keys + 1, &share->key) != UCS_OK)) {
        return;
    }

    share->way  = way;
    share->memh = ucp_rdma_register(req, md, UCT_MD_MEM_ACCESS_LOCAL_WRITE);
    if (share->memh != UCT_MEM_HANDLE_NULL) {
        reading->count++;
    } else {
        uct_rkey_release(md->component, &share->key);
    }
}

static void ucp_rdma_add_stripes(ucp_reading_t *reading, const ucp_request_t *req,
                                 const uint8_t *keys, size_t size)
{
    ucp_ep_t *ep      = req->ep;
    unsigned limit    = ucp_stripes_limit(ep, req->cursor.length);
    size_t stride     = 1 + ep->link.iface->md->attr.rkey_packed_size;
    uint64_t peer_mds = 0;

    for (unsigned i = 0; (i < ucp_stripes_count(ep)) && (reading->count < limit); i++) {
        ucp_rdma_add_share(reading, req, ep->link.stripes->open[i], keys, size);
    }
    if (1 + ucp_stripes_count(ep) < limit) {
        for (size_t at = 0; at + stride <= size; at += stride) {
            peer_mds |= UCS_BIT(keys[at] % UCP_MAX_MDS);
        }
        ucp_stripes_ask(ep, peer_mds);
    }
}

bool ucp_rdma_prepare(ucp_request_t *req, const uint8_t *keys, size_t size)
{
    ucp_ep_t *ep = req->ep;
    ucp_reading_t *reading;
    ucp_request_t *reader;

    if (!ucp_ep_has_rdma(ep) || (req->cursor.kind != UCP_DT_CONTIG) ||
        ((reading = malloc(sizeof(*reading))) == NULL)) {
        return false;
    }

    reading->count = 0;
    ucp_rdma_add_share(reading, req, (ucp_stripe_t){NULL, ep->link.iface, ep->link.peer_md_index},
                       keys, size);
    if (reading->count != 0) {
        ucp_rdma_add_stripes(reading, req, keys, size);
    }
    if ((reading->count == 0) || ((reader = ucp_request_get_internal(ep->worker)) == NULL)) {
        ucp_rdma_free_reading(reading);
        return false;
    }
    reader->ep           = ep;
    reader->cursor       = req->cursor;
    reader->reading      = reading;
    req->transfer.reader = reader;
    return true;
}

static double ucp_rdma_bandwidth(const ucp_share_t *share)
{
    const uct_iface_attr_t *attr = &share->way.iface->attr;

    return ucs_max(attr->bandwidth.dedicated + attr->bandwidth.shared, 1.0);
}

ucs_status_t ucp_rdma_start(ucp_request_t *req, ucp_range_t range)
{
    ucp_request_t *reader  = req->transfer.reader;
    ucp_reading_t *reading = reader->reading;
    double total = 0, so_far = 0;

    for (unsigned i = 0; i < reading->count; i++) {
        total += ucp_rdma_bandwidth(&reading->shares[i]);
    }
    for (unsigned i = 0; i < reading->count; i++) {
        so_far += ucp_rdma_bandwidth(&reading->shares[i]);
        reading->shares[i].end =
            range.start +
            ucs_align_down((size_t)(ucp_range_length(range) * (so_far / total)), 4 * UCS_KBYTE);
    }
    reading->shares[reading->count - 1].end = range.end;
    reading->address                        = req->transfer.address;

    reader->parent        = req;
    reader->cursor.offset = range.start;
    reader->cursor.length = range.end;
    reader->comp.func     = ucp_rdma_read_finish;
    ucp_request_ref(req);
    ucp_send_enqueue(req->ep, reader, ucp_rdma_read_step, UCP_QUEUE_PUSHES);
    return UCS_OK;
}
