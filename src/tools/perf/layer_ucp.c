/* layer_ucp.c - the operations of the UCP tests. */

#include "run.h"

#include <tools/common/channel.h>
#include <tools/common/protocol.h>

#include <stdlib.h>
#include <string.h>

#define AM_ID 0
#define TAG   0x1337

/* An add returns no request, so nothing else would ever drain a queue of them. */
#define ADDS_PER_PROGRESS 256

/* One direction of a lane. */
typedef struct {
    ucp_request_param_t param;
    char *buffer;
    ucp_dt_iov_t *iov; /* The pieces of every slot, or NULL for contiguous data */
    size_t count;
} direction_t;

typedef struct {
    ucp_worker_h worker;
    ucp_ep_h ep;
    ucp_mem_h memh;
    ucp_rkey_h rkey;
    uint64_t remote_address;
    int event_fd; /* -1 unless waits sleep */
    direction_t out, in;
    unsigned in_flight;
    size_t stream_bytes; /* Read with -r recv_data, and not yet counted as a message */
    void *am_header;
} perf_ucp_t;

static unsigned progress(perf_lane_t *lane)
{
    perf_ucp_t *ucp = lane->layer;

    return ucp_worker_progress(ucp->worker);
}

static inline unsigned progress_or_sleep(perf_lane_t *lane)
{
    perf_ucp_t *ucp = lane->layer;
    unsigned events = ucp_worker_progress(ucp->worker);

    if ((events == 0) && (ucp->event_fd >= 0)) {
        ucs_status_t status = ucp_worker_arm(ucp->worker);
        if (status != UCS_ERR_BUSY) {
            tool_check(status, "arm the worker");
            channel_watch(lane->run->channel, ucp->event_fd, -1);
        }
    }
    return events;
}

static inline void *slot_of(const perf_run_t *run, const direction_t *direction, uint64_t sn)
{
    if (direction->iov != NULL) {
        return direction->iov + ((run->num_slots > 1) ? sn * direction->count : 0);
    }
    return direction->buffer + perf_slot(run, sn);
}

static void sent(void *request, ucs_status_t status, void *user_data)
{
    perf_ucp_t *ucp = ((perf_lane_t *)user_data)->layer;

    tool_check(status, "complete an operation");
    ucp->in_flight--;
    ucp_request_free(request);
}

static void check_length(const perf_lane_t *lane, size_t length)
{
    if (length != lane->run->size) {
        tool_fail("wrong data: a message has %zu bytes, not %zu", length, lane->run->size);
    }
}

static void received(void *request, ucs_status_t status, size_t length, void *user_data)
{
    perf_lane_t *lane = user_data;

    tool_check(status, "receive");
    check_length(lane, length);
    lane->received++;
    ucp_request_free(request);
}

static void tag_received(void *request, ucs_status_t status, const ucp_tag_recv_info_t *info,
                         void *user_data)
{
    received(request, status, info->length, user_data);
}

static inline void track_send(perf_ucp_t *ucp, ucs_status_ptr_t request)
{
    if (request != NULL) {
        tool_check(UCS_PTR_STATUS(request), "start an operation");
        ucp->in_flight++;
    }
}

static inline void track_recv(perf_lane_t *lane, ucs_status_ptr_t request)
{
    tool_check(UCS_PTR_STATUS(request), "receive");
    lane->posted++;
    lane->received += (request == NULL);
}

static ucs_status_ptr_t start_atomic(perf_lane_t *lane, uint64_t sn, uint64_t target)
{
    const perf_run_t *run = lane->run;
    perf_ucp_t *ucp       = lane->layer;
    char *operand         = lane->send_buffer + perf_slot(run, sn);
    char *reply           = operand + PERF_REPLY_OFFSET;
    ucp_atomic_op_t code  = UCP_ATOMIC_OP_ADD;

    if (run->test->op >= PERF_OP_SWAP) {
        perf_store_word(run, reply, ~perf_load_word(run, operand));
        code    = (run->test->op == PERF_OP_SWAP) ? UCP_ATOMIC_OP_SWAP : UCP_ATOMIC_OP_CSWAP;
        operand = (run->test->op == PERF_OP_SWAP) ? reply : operand;
    } else if ((run->test->op == PERF_OP_ADD) && (sn % ADDS_PER_PROGRESS == 0)) {
        progress(lane);
    }
    ucp->out.param.reply_buffer = reply;
    return ucp_atomic_op_nbx(ucp->ep, code, operand, 1, target, ucp->rkey, &ucp->out.param);
}

static inline ucs_status_ptr_t start(perf_lane_t *lane, uint64_t sn)
{
    const perf_run_t *run            = lane->run;
    perf_ucp_t *ucp                  = lane->layer;
    const ucp_request_param_t *param = &ucp->out.param;
    void *data                       = slot_of(run, &ucp->out, sn);
    size_t count                     = ucp->out.count;
    uint64_t peer_send               = ucp->remote_address + perf_slot(run, sn);
    uint64_t peer_recv               = peer_send + run->buffer_size;

    switch (run->test->op) {
    case PERF_OP_TAG:
        return ucp_tag_send_nbx(ucp->ep, data, count, TAG, param);
    case PERF_OP_TAG_SYNC:
        return ucp_tag_send_sync_nbx(ucp->ep, data, count, TAG, param);
    case PERF_OP_STREAM:
        return ucp_stream_send_nbx(ucp->ep, data, count, param);
    case PERF_OP_AM:
        return ucp_am_send_nbx(ucp->ep, AM_ID, ucp->am_header, run->params.am_header, data, count,
                               param);
    case PERF_OP_PUT:
        perf_stamp_put(lane, sn);
        return ucp_put_nbx(ucp->ep, data, count, peer_recv, ucp->rkey, param);
    case PERF_OP_GET:
        return ucp_get_nbx(ucp->ep, data, count, peer_send, ucp->rkey, param);
    default:
        return start_atomic(lane, sn, peer_recv);
    }
}

static void send_one(perf_lane_t *lane, uint64_t sn)
{
    perf_ucp_t *ucp = lane->layer;

    PERF_WAIT(lane, progress_or_sleep(lane), ucp->in_flight < lane->run->params.window);
    track_send(ucp, start(lane, sn));
}

static ucs_status_t am_arrived(void *arg, const void *header, size_t header_length, void *data,
                               size_t length, const ucp_am_recv_param_t *param)
{
    perf_lane_t *lane     = arg;
    const perf_run_t *run = lane->run;
    perf_ucp_t *ucp       = lane->layer;

    check_length(lane, length);
    if (lane->posted >= lane->round_length) {
        tool_fail("wrong data: more messages arrived than were sent");
    }

    if (param->recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV) {
        track_recv(lane,
                   ucp_am_recv_data_nbx(ucp->worker, data, slot_of(run, &ucp->in, lane->posted),
                                        ucp->in.count, &ucp->in.param));
        return UCS_OK;
    }

    if ((run->params.flags & (PERF_FLAG_AM_COPY | PERF_FLAG_CHECK)) && (length > 0)) {
        memcpy(lane->recv_buffer + perf_slot(run, lane->posted), data, length);
    }
    track_recv(lane, NULL);
    return UCS_OK;
}

/* Takes what has arrived of the stream without copying it. Returns whether there was any. */
static bool take_stream_data(perf_lane_t *lane)
{
    const perf_run_t *run = lane->run;
    perf_ucp_t *ucp       = lane->layer;
    size_t length;

    void *data = ucp_stream_recv_data_nb(ucp->ep, &length);
    if (data == NULL) {
        return false;
    }
    tool_check(UCS_PTR_STATUS(data), "receive");

    if (run->params.flags & PERF_FLAG_CHECK) {
        size_t offset = perf_slot(run, lane->received) + ucp->stream_bytes;
        if (offset + length > perf_slot(run, lane->round_length)) {
            tool_fail("wrong data: more bytes arrived than were sent");
        }
        memcpy(lane->recv_buffer + offset, data, length);
    }
    ucp_stream_data_release(ucp->ep, data);

    length += ucp->stream_bytes;
    lane->received += length / run->size;
    ucp->stream_bytes = length % run->size;
    return true;
}

static inline ucs_status_ptr_t post_receive(perf_lane_t *lane)
{
    const perf_run_t *run = lane->run;
    perf_ucp_t *ucp       = lane->layer;
    void *buffer          = slot_of(run, &ucp->in, lane->posted);
    ucp_tag_t mask        = (run->params.flags & PERF_FLAG_WILDCARD) ? 0 : UINT64_MAX;
    ucp_tag_message_h message;
    ucp_tag_recv_info_t info;
    size_t length;

    if (run->test->op == PERF_OP_STREAM) {
        return ucp_stream_recv_nbx(ucp->ep, buffer, ucp->in.count, &length, &ucp->in.param);
    }
    if (run->params.flags & PERF_FLAG_PROBE) {
        PERF_WAIT(lane, progress_or_sleep(lane),
                  (message = ucp_tag_probe_nb(ucp->worker, TAG, mask, 1, &info)) != NULL);
        return ucp_tag_msg_recv_nbx(ucp->worker, buffer, ucp->in.count, message, &ucp->in.param);
    }
    return ucp_tag_recv_nbx(ucp->worker, buffer, ucp->in.count, TAG, mask, &ucp->in.param);
}

static void recv_one(perf_lane_t *lane, uint64_t sn)
{
    const perf_run_t *run = lane->run;

    if ((run->test->op == PERF_OP_STREAM) && (run->params.flags & PERF_FLAG_STREAM_DATA)) {
        PERF_WAIT(lane, take_stream_data(lane) || progress_or_sleep(lane), lane->received > sn);
        return;
    }

    if (run->test->op != PERF_OP_AM) {
        /* A probe waits for its message, so it must not run ahead of the sender. */
        uint64_t ahead = (run->params.flags & PERF_FLAG_PROBE) ? 1 : run->params.window;

        while ((lane->posted < sn + ahead) && (lane->posted < lane->round_length)) {
            track_recv(lane, post_receive(lane));
        }
    }
    PERF_WAIT(lane, progress_or_sleep(lane), lane->received > sn);
}

static void flush(perf_lane_t *lane)
{
    perf_ucp_t *ucp           = lane->layer;
    ucp_request_param_t param = {
        .op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA,
        .cb.send      = sent,
        .user_data    = lane,
    };

    track_send(ucp, ucp_ep_flush_nbx(ucp->ep, &param));
    PERF_WAIT(lane, progress(lane), ucp->in_flight == 0);
}

static void init_direction(direction_t *direction, perf_lane_t *lane, char *buffer, bool is_iov)
{
    const perf_run_t *run       = lane->run;
    const perf_params_t *params = &run->params;
    ucp_request_param_t *param  = &direction->param;

    param->op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA |
                          ((params->flags & PERF_FLAG_MEMH) ? UCP_OP_ATTR_FIELD_MEMH : 0) |
                          ((params->window > 1) ? UCP_OP_ATTR_FLAG_MULTI_SEND : 0);
    param->user_data  = lane;
    param->memh       = ((perf_ucp_t *)lane->layer)->memh;
    direction->buffer = buffer;
    direction->count  = run->size;
    if (!is_iov) {
        return;
    }

    param->op_attr_mask |= UCP_OP_ATTR_FIELD_DATATYPE;
    param->datatype  = ucp_dt_make_iov();
    direction->count = params->num_pieces;
    direction->iov   = tool_alloc(run->num_slots * direction->count, sizeof(ucp_dt_iov_t));
    for (size_t i = 0; i < run->num_slots * direction->count; i++) {
        size_t slot = i / direction->count, piece = i % direction->count;

        direction->iov[i].buffer =
            buffer + perf_slot(run, slot) + perf_params_piece_offset(params, piece);
        direction->iov[i].length = params->pieces[piece];
    }
}

static void init_directions(perf_lane_t *lane)
{
    perf_run_t *run = lane->run;
    perf_ucp_t *ucp = lane->layer;
    perf_op_t op    = run->test->op;

    init_direction(&ucp->out, lane, (op == PERF_OP_GET) ? lane->recv_buffer : lane->send_buffer,
                   (op < PERF_OP_ADD) && (run->params.flags & PERF_FLAG_SEND_IOV));
    ucp->out.param.cb.send = sent;
    if (op >= PERF_OP_ADD) {
        ucp->out.param.datatype = ucp_dt_make_contig(run->size);
        ucp->out.param.op_attr_mask |=
            UCP_OP_ATTR_FIELD_DATATYPE | ((op == PERF_OP_ADD) ? 0 : UCP_OP_ATTR_FIELD_REPLY_BUFFER);
    } else if (ucp->out.iov != NULL) {
        const ucp_dt_iov_t *last = &ucp->out.iov[ucp->out.count - 1];

        run->last_byte = (char *)last->buffer + last->length - 1 - ucp->out.buffer;
    }

    init_direction(&ucp->in, lane, lane->recv_buffer, run->params.flags & PERF_FLAG_RECV_IOV);
    if (op == PERF_OP_STREAM) {
        ucp->in.param.op_attr_mask |= UCP_OP_ATTR_FIELD_FLAGS;
        ucp->in.param.flags          = UCP_STREAM_RECV_FLAG_WAITALL;
        ucp->in.param.cb.recv_stream = received;
    } else if (op == PERF_OP_AM) {
        ucp->in.param.cb.recv_am = received;
    } else {
        ucp->in.param.cb.recv = tag_received;
    }
}

static void map_buffers(perf_lane_t *lane)
{
    const perf_run_t *run       = lane->run;
    perf_ucp_t *ucp             = lane->layer;
    ucp_mem_attr_t attr         = {.field_mask = UCP_MEM_ATTR_FIELD_ADDRESS};
    ucp_mem_map_params_t params = {
        .field_mask = UCP_MEM_MAP_PARAM_FIELD_LENGTH | UCP_MEM_MAP_PARAM_FIELD_FLAGS,
        .length     = 2 * run->buffer_size,
        .flags      = UCP_MEM_MAP_ALLOCATE |
                 ((run->params.flags & PERF_FLAG_NONBLOCK) ? UCP_MEM_MAP_NONBLOCK : 0),
    };

    tool_check(ucp_mem_map(run->context, &params, &ucp->memh), "allocate the buffers");
    tool_check(ucp_mem_query(ucp->memh, &attr), "find the buffers");
    lane->send_buffer = attr.address;
    lane->recv_buffer = lane->send_buffer + run->buffer_size;
}

static void trade_keys(perf_lane_t *lane)
{
    const perf_run_t *run = lane->run;
    perf_ucp_t *ucp       = lane->layer;
    uint64_t address      = (uintptr_t)lane->send_buffer;
    size_t length;
    void *key;

    uint64_t *peer_address = channel_exchange(run->channel, &address, sizeof(address));
    ucp->remote_address    = *peer_address;
    free(peer_address);

    tool_check(ucp_rkey_pack(run->context, ucp->memh, &key, &length), "pack a memory key");
    void *peer_key = channel_exchange(run->channel, key, length);
    tool_check(ucp_ep_rkey_unpack(ucp->ep, peer_key, &ucp->rkey), "unpack a memory key");
    free(peer_key);
    ucp_rkey_buffer_release(key);
}

static void set_am_handler(perf_lane_t *lane)
{
    perf_ucp_t *ucp              = lane->layer;
    ucp_am_handler_param_t param = {
        .field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_CB |
                      UCP_AM_HANDLER_PARAM_FIELD_ARG,
        .id  = AM_ID,
        .cb  = am_arrived,
        .arg = lane,
    };

    tool_check(ucp_worker_set_am_recv_handler(ucp->worker, &param), "set a handler");
    ucp->am_header = tool_alloc(1, lane->run->params.am_header);
}

static void open_lane(perf_lane_t *lane)
{
    const perf_run_t *run      = lane->run;
    perf_ucp_t *ucp            = tool_alloc(1, sizeof(*ucp));
    ucp_worker_params_t params = {
        .field_mask  = UCP_WORKER_PARAM_FIELD_THREAD_MODE,
        .thread_mode = run->params.thread_mode,
    };

    /* The main thread sets a worker up and another one uses it, which SINGLE forbids. */
    if ((lane->index > 0) && (params.thread_mode == UCS_THREAD_MODE_SINGLE)) {
        params.thread_mode = UCS_THREAD_MODE_SERIALIZED;
    }

    lane->layer   = ucp;
    ucp->event_fd = -1;
    tool_check(ucp_worker_create(run->context, &params, &ucp->worker), "create a worker");
    if (run->params.flags & PERF_FLAG_SLEEP) {
        tool_check(ucp_worker_get_efd(ucp->worker, &ucp->event_fd), "get the worker's descriptor");
    }

    map_buffers(lane);
    init_directions(lane);
    ucp->ep =
        tool_ep_connect(ucp->worker, run->channel,
                        (run->params.flags & PERF_FLAG_PEER_ERRORS) ? UCP_ERR_HANDLING_MODE_PEER
                                                                    : UCP_ERR_HANDLING_MODE_NONE,
                        0);
    if (run->test->op >= PERF_OP_PUT) {
        trade_keys(lane);
    } else if (run->test->op == PERF_OP_AM) {
        set_am_handler(lane);
    }
}

static uint64_t feature_of(const perf_run_t *run)
{
    switch (run->test->op) {
    case PERF_OP_AM:
        return UCP_FEATURE_AM;
    case PERF_OP_TAG:
    case PERF_OP_TAG_SYNC:
        return UCP_FEATURE_TAG;
    case PERF_OP_STREAM:
        return UCP_FEATURE_STREAM;
    case PERF_OP_PUT:
    case PERF_OP_GET:
        return UCP_FEATURE_RMA;
    default:
        return (run->size == 4) ? UCP_FEATURE_AMO32 : UCP_FEATURE_AMO64;
    }
}

static void open_run(perf_run_t *run)
{
    ucp_params_t params = {
        .field_mask        = UCP_PARAM_FIELD_FEATURES | UCP_PARAM_FIELD_MT_WORKERS_SHARED,
        .features          = feature_of(run),
        .mt_workers_shared = (run->params.threads > 1),
    };
    ucp_context_h context;

    if (run->params.flags & (PERF_FLAG_WAKEUP | PERF_FLAG_SLEEP)) {
        params.features |= UCP_FEATURE_WAKEUP;
    }
    tool_check(ucp_init(&params, NULL, &context), "create a context");
    run->context = context;
    for (unsigned i = 0; i < run->params.threads; i++) {
        open_lane(&run->lanes[i]);
    }
}

static void close_run(perf_run_t *run)
{
    for (unsigned i = 0; i < run->params.threads; i++) {
        perf_ucp_t *ucp = run->lanes[i].layer;

        if (ucp->rkey != NULL) {
            ucp_rkey_destroy(ucp->rkey);
        }
        ucp_worker_destroy(ucp->worker);
        ucp_mem_unmap(run->context, ucp->memh);
        free(ucp->am_header);
        free(ucp->in.iov);
        free(ucp->out.iov);
        free(ucp);
    }
    ucp_cleanup(run->context);
}

static void describe(perf_lane_t *lane, char *text, size_t max)
{
    tool_ep_transports(((perf_ucp_t *)lane->layer)->ep, text, max);
}

const perf_layer_t perf_ucp_layer = {
    .open     = open_run,
    .close    = close_run,
    .send     = send_one,
    .recv     = recv_one,
    .flush    = flush,
    .progress = progress,
    .describe = describe,
};
