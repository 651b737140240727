/* layer_uct.c - the operations of the UCT tests. There is only one lane. */

#include "run.h"

#include <tools/common/transport.h>

#include <stdlib.h>
#include <string.h>

#define AM_ID 0

typedef struct {
    tool_domains_t domains;
    const uct_tl_resource_desc_t *resource;
    tool_link_t link;
    uct_completion_t completion; /* Its count is 1 more than the operations in flight */
    uct_iov_t iov[PERF_MAX_PIECES];
    size_t offsets[PERF_MAX_PIECES]; /* Of those pieces in a slot */
    size_t iov_count;
    size_t size;
    const char *to_pack;
} perf_uct_t;

static unsigned progress(perf_lane_t *lane)
{
    perf_uct_t *uct = lane->layer;

    return uct_worker_progress(uct->link.worker);
}

static ucs_status_t am_arrived(void *arg, void *data, size_t length, unsigned flags)
{
    perf_lane_t *lane     = arg;
    const perf_run_t *run = lane->run;

    if (run->params.flags & PERF_FLAG_CHECK) {
        if ((length != run->size) || (lane->received >= lane->round_length)) {
            tool_fail("wrong data: an unexpected message of %zu bytes arrived", length);
        }
        memcpy(lane->recv_buffer + perf_slot(run, lane->received), data, length);
    }
    lane->received++;
    return UCS_OK;
}

static size_t pack(void *dest, void *arg)
{
    perf_uct_t *uct = arg;

    memcpy(dest, uct->to_pack, uct->size);
    return uct->size;
}

static void unpack(void *arg, const void *data, size_t length)
{
    memcpy(arg, data, length);
}

static const uct_iov_t *pieces_of(perf_uct_t *uct, char *slot)
{
    for (size_t i = 0; i < uct->iov_count; i++) {
        uct->iov[i].buffer = slot + uct->offsets[i];
    }
    return uct->iov;
}

static ucs_status_t bcopy_status(ssize_t packed)
{
    return (packed < 0) ? (ucs_status_t)packed : UCS_OK;
}

static ucs_status_t try_am(perf_uct_t *uct, const perf_params_t *params, char *data)
{
    uct_ep_h ep = uct->link.ep;
    uint64_t header;

    switch (params->layout) {
    case PERF_LAYOUT_SHORT:
        memcpy(&header, data, sizeof(header));
        return uct_ep_am_short(ep, AM_ID, header, data + sizeof(header),
                               uct->size - sizeof(header));
    case PERF_LAYOUT_SHORT_IOV:
        return uct_ep_am_short_iov(ep, AM_ID, pieces_of(uct, data), uct->iov_count);
    case PERF_LAYOUT_BCOPY:
        uct->to_pack = data;
        return bcopy_status(uct_ep_am_bcopy(ep, AM_ID, pack, uct, 0));
    default:
        return uct_ep_am_zcopy(ep, AM_ID, data, params->am_header, pieces_of(uct, data),
                               uct->iov_count, 0, &uct->completion);
    }
}

static ucs_status_t try_put(perf_uct_t *uct, perf_layout_t layout, char *data, uint64_t target)
{
    uct_ep_h ep     = uct->link.ep;
    uct_rkey_t rkey = uct->link.remote_key.rkey;

    switch (layout) {
    case PERF_LAYOUT_SHORT:
        return uct_ep_put_short(ep, data, uct->size, target, rkey);
    case PERF_LAYOUT_BCOPY:
        uct->to_pack = data;
        return bcopy_status(uct_ep_put_bcopy(ep, pack, uct, target, rkey));
    default:
        return uct_ep_put_zcopy(ep, pieces_of(uct, data), uct->iov_count, target, rkey,
                                &uct->completion);
    }
}

static ucs_status_t try_get(perf_uct_t *uct, perf_layout_t layout, char *data, uint64_t source)
{
    uct_ep_h ep     = uct->link.ep;
    uct_rkey_t rkey = uct->link.remote_key.rkey;

    switch (layout) {
    case PERF_LAYOUT_SHORT:
        return uct_ep_get_short(ep, data, uct->size, source, rkey);
    case PERF_LAYOUT_BCOPY:
        return uct_ep_get_bcopy(ep, unpack, data, uct->size, source, rkey, &uct->completion);
    default:
        return uct_ep_get_zcopy(ep, pieces_of(uct, data), uct->iov_count, source, rkey,
                                &uct->completion);
    }
}

static ucs_status_t try_atomic(perf_uct_t *uct, const perf_run_t *run, char *data, uint64_t target)
{
    uct_ep_h ep            = uct->link.ep;
    uct_rkey_t rkey        = uct->link.remote_key.rkey;
    uct_completion_t *comp = &uct->completion;
    uint64_t x             = perf_load_word(run, data);
    void *reply            = data + PERF_REPLY_OFFSET;
    bool narrow            = (uct->size == 4);

    switch (run->test->op) {
    case PERF_OP_ADD:
        return narrow ? uct_ep_atomic32_post(ep, UCT_ATOMIC_OP_ADD, x, target, rkey)
                      : uct_ep_atomic64_post(ep, UCT_ATOMIC_OP_ADD, x, target, rkey);
    case PERF_OP_FADD:
        return narrow ? uct_ep_atomic32_fetch(ep, UCT_ATOMIC_OP_ADD, x, reply, target, rkey, comp)
                      : uct_ep_atomic64_fetch(ep, UCT_ATOMIC_OP_ADD, x, reply, target, rkey, comp);
    case PERF_OP_SWAP:
        return narrow
                   ? uct_ep_atomic32_fetch(ep, UCT_ATOMIC_OP_SWAP, ~x, reply, target, rkey, comp)
                   : uct_ep_atomic64_fetch(ep, UCT_ATOMIC_OP_SWAP, ~x, reply, target, rkey, comp);
    default:
        return narrow ? uct_ep_atomic_cswap32(ep, x, ~x, target, rkey, reply, comp)
                      : uct_ep_atomic_cswap64(ep, x, ~x, target, rkey, reply, comp);
    }
}

static ucs_status_t try_send(perf_lane_t *lane, uint64_t sn)
{
    const perf_run_t *run = lane->run;
    perf_uct_t *uct       = lane->layer;
    size_t slot           = perf_slot(run, sn);
    uint64_t peer_send    = uct->link.remote_address + slot;
    uint64_t peer_recv    = peer_send + run->buffer_size;

    switch (run->test->op) {
    case PERF_OP_AM:
        return try_am(uct, &run->params, lane->send_buffer + slot);
    case PERF_OP_PUT:
        perf_stamp_put(lane, sn);
        return try_put(uct, run->params.layout, lane->send_buffer + slot, peer_recv);
    case PERF_OP_GET:
        return try_get(uct, run->params.layout, lane->recv_buffer + slot, peer_send);
    default:
        return try_atomic(uct, run, lane->send_buffer + slot, peer_recv);
    }
}

static void send_one(perf_lane_t *lane, uint64_t sn)
{
    perf_uct_t *uct = lane->layer;
    ucs_status_t status;

    PERF_WAIT(lane, progress(lane), uct->completion.count <= (int)lane->run->params.window);
    PERF_WAIT(lane, progress(lane), (status = try_send(lane, sn)) != UCS_ERR_NO_RESOURCE);
    tool_check(status, "start an operation");
    uct->completion.count += (status == UCS_INPROGRESS);
}

static void recv_one(perf_lane_t *lane, uint64_t sn)
{
    PERF_WAIT(lane, progress(lane), lane->received > sn);
}

static void flush(perf_lane_t *lane)
{
    perf_uct_t *uct = lane->layer;
    ucs_status_t status;

    PERF_WAIT(lane, progress(lane),
              (status = uct_ep_flush(uct->link.ep, 0, &uct->completion)) != UCS_ERR_NO_RESOURCE);
    tool_check(status, "flush");
    uct->completion.count += (status == UCS_INPROGRESS);
    PERF_WAIT(lane, progress(lane), uct->completion.count == 1);
    tool_check(uct->completion.status, "complete an operation");
}

typedef struct {
    uint64_t flag; /* 0 if the operation has no such layout */
    size_t min, max, max_pieces;
} limits_t;

static limits_t limits_of(const uct_iface_attr_t *attr, perf_op_t op, perf_layout_t layout)
{
    const __typeof__(attr->cap) *cap = &attr->cap;
    const size_t any                 = PERF_MAX_PIECES;

    const limits_t am[] = {
        {UCT_IFACE_FLAG_AM_SHORT, sizeof(uint64_t), cap->am.max_short, any},
        {UCT_IFACE_FLAG_AM_SHORT, 0, cap->am.max_short, any},
        {UCT_IFACE_FLAG_AM_BCOPY, 0, cap->am.max_bcopy, any},
        {UCT_IFACE_FLAG_AM_ZCOPY, cap->am.min_zcopy, cap->am.max_zcopy, cap->am.max_iov},
    };
    const limits_t put[] = {
        {UCT_IFACE_FLAG_PUT_SHORT, 0, cap->put.max_short, any},
        {0},
        {UCT_IFACE_FLAG_PUT_BCOPY, 0, cap->put.max_bcopy, any},
        {UCT_IFACE_FLAG_PUT_ZCOPY, cap->put.min_zcopy, cap->put.max_zcopy, cap->put.max_iov},
    };
    const limits_t get[] = {
        {UCT_IFACE_FLAG_GET_SHORT, 0, cap->get.max_short, any},
        {0},
        {UCT_IFACE_FLAG_GET_BCOPY, 0, cap->get.max_bcopy, any},
        {UCT_IFACE_FLAG_GET_ZCOPY, cap->get.min_zcopy, cap->get.max_zcopy, cap->get.max_iov},
    };

    return ((op == PERF_OP_AM) ? am : (op == PERF_OP_PUT) ? put : get)[layout];
}

/* Returns true, or false with the rest of a sentence about the transport in @a why. */
static bool layout_fits(const perf_run_t *run, const uct_iface_attr_t *attr, perf_layout_t layout,
                        char *why, size_t max)
{
    limits_t limits  = limits_of(attr, run->test->op, layout);
    const char *name = perf_layout_names[layout];

    if (!(attr->cap.flags & limits.flag)) {
        return false;
    } else if ((run->size < limits.min) || (run->size > limits.max)) {
        snprintf(why, max, ": %s takes %zu to %zu bytes, not %zu", name, limits.min, limits.max,
                 run->size);
    } else if (run->params.num_pieces > limits.max_pieces) {
        snprintf(why, max, ": %s takes at most %zu pieces", name, limits.max_pieces);
    } else if ((run->test->op == PERF_OP_AM) && (layout == PERF_LAYOUT_ZCOPY) &&
               (run->params.am_header > attr->cap.am.max_hdr)) {
        snprintf(why, max, ": its header (-H) is at most %zu bytes", attr->cap.am.max_hdr);
    } else {
        return true;
    }
    return false;
}

static bool atomic_fits(const perf_run_t *run, const uct_iface_attr_t *attr, perf_layout_t layout)
{
    const __typeof__(attr->cap.atomic32) *cap =
        (run->size == 4) ? &attr->cap.atomic32 : &attr->cap.atomic64;
    perf_op_t op         = run->test->op;
    uct_atomic_op_t code = (op == PERF_OP_SWAP)    ? UCT_ATOMIC_OP_SWAP
                           : (op == PERF_OP_CSWAP) ? UCT_ATOMIC_OP_CSWAP
                                                   : UCT_ATOMIC_OP_ADD;

    return (layout == PERF_LAYOUT_SHORT) &&
           (((op == PERF_OP_ADD) ? cap->op_flags : cap->fop_flags) & UCS_BIT(code));
}

static perf_layout_t choose_layout(const perf_run_t *run, const perf_uct_t *uct)
{
    perf_layout_t wanted = run->params.layout;
    bool is_auto         = (wanted == PERF_LAYOUT_AUTO);
    char why[128]        = "";

    for (perf_layout_t layout = 0; layout < PERF_LAYOUT_AUTO; layout++) {
        if ((is_auto || (layout == wanted)) &&
            ((run->test->op >= PERF_OP_ADD)
                 ? atomic_fits(run, &uct->link.attr, layout)
                 : layout_fits(run, &uct->link.attr, layout, why, sizeof(why)))) {
            return layout;
        }
    }
    tool_exit(TOOL_EXIT_UNSUPPORTED, UCT_TL_RESOURCE_DESC_FMT " cannot run %s%s%s%s",
              UCT_TL_RESOURCE_DESC_ARG(uct->resource), run->test->name, is_auto ? "" : " with -D ",
              is_auto ? "" : perf_layout_names[wanted], why);
}

static void plan_pieces(perf_run_t *run, perf_uct_t *uct)
{
    const perf_params_t *params = &run->params;
    bool is_zcopy               = (params->layout == PERF_LAYOUT_ZCOPY);
    size_t header = (is_zcopy && (run->test->op == PERF_OP_AM)) ? params->am_header : 0;

    if (header > params->pieces[0]) {
        tool_usage_error("-H cannot exceed the first size of -s");
    }
    for (unsigned i = 0; i < params->num_pieces; i++, header = 0) {
        uct->offsets[i] = perf_params_piece_offset(params, i) + header;
        uct->iov[i]     = (uct_iov_t){
                .length = params->pieces[i] - header, .memh = uct->link.memory.memh, .count = 1};
        if (is_zcopy) {
            run->last_byte = uct->offsets[i] + uct->iov[i].length - 1;
        }
    }
    uct->iov_count = params->num_pieces;
}

static void open_run(perf_run_t *run)
{
    perf_params_t *params = &run->params;
    perf_lane_t *lane     = &run->lanes[0];
    perf_uct_t *uct       = tool_alloc(1, sizeof(*uct));
    const tool_domain_t *domain;

    tool_domains_open(&uct->domains);
    uct->resource = tool_domains_find(&uct->domains, params->transport, params->device, &domain);
    tool_check(tool_link_open(&uct->link, domain, uct->resource, params->async_mode),
               "open the interface");
    params->layout = choose_layout(run, uct);
    if (run->test->op == PERF_OP_AM) {
        tool_check(uct_iface_set_am_handler(uct->link.iface, AM_ID, am_arrived, lane, 0),
                   "set a handler");
    }

    tool_link_connect(&uct->link, run->channel, 2 * run->buffer_size,
                      (params->flags & PERF_FLAG_NONBLOCK) ? UCT_MD_MEM_FLAG_NONBLOCK : 0);
    plan_pieces(run, uct);
    uct->size             = run->size;
    uct->completion.count = 1;
    lane->layer           = uct;
    lane->send_buffer     = uct->link.memory.address;
    lane->recv_buffer     = lane->send_buffer + run->buffer_size;
}

static void close_run(perf_run_t *run)
{
    perf_uct_t *uct = run->lanes[0].layer;

    tool_link_close(&uct->link);
    tool_domains_close(&uct->domains);
    free(uct);
}

static void describe(perf_lane_t *lane, char *text, size_t max)
{
    perf_uct_t *uct = lane->layer;

    snprintf(text, max, UCT_TL_RESOURCE_DESC_FMT, UCT_TL_RESOURCE_DESC_ARG(uct->resource));
}

const perf_layer_t perf_uct_layer = {
    .open     = open_run,
    .close    = close_run,
    .send     = send_one,
    .recv     = recv_one,
    .flush    = flush,
    .progress = progress,
    .describe = describe,
};
