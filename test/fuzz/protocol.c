/*
 * protocol.c - any messages from a peer, to a worker with operations of every kind under way.
 *
 * The input is a row of steps: an action byte, a length byte, and that many bytes. An action below
 * 128 sends the bytes as a message; its low five bits are the id, and the next two say how to fill
 * in what no fuzzer would guess. The others are the user's calls. The worker talks to itself by
 * the self transport alone, so that no hello can name another process.
 */
#include "ucp_fuzz.h"

#include <sys/uio.h>
#include <unistd.h>

#define BUFFER_SIZE 300
#define MAX_STEPS   64

enum {
    FILL_NOTHING,
    FILL_REGION,
    FILL_REQUEST,
    FILL_HELLO
};

static ucp_context_h context;
static ucp_mem_h memh;
static char *buffer; /* of every operation, and also the region */

static struct {
    ucp_worker_h worker;
    ucp_ep_h ep;
    ucp_rkey_h rkey;
    void *am_data;
} run;

static const ucp_request_param_t plain;

/* A peer may announce a message as large as the machine's memory. Here there is less. */
const char *__asan_default_options(void)
{
    return "allocator_may_return_null=1:max_allocation_size_mb=64";
}

static void let_go(ucs_status_ptr_t request)
{
    if (UCS_PTR_IS_PTR(request)) {
        ucp_request_free(request);
    }
}

static ucs_status_t on_am(void *arg, const void *header, size_t header_length, void *data,
                          size_t length, const ucp_am_recv_param_t *param)
{
    if (header_length > 0) {
        (void)((const volatile char *)header)[header_length - 1];
    }
    if (!(param->recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV) && (length > 0)) {
        (void)((volatile char *)data)[length - 1];
    }
    if (run.am_data != NULL) {
        return UCS_OK;
    }
    run.am_data = data;
    return UCS_INPROGRESS;
}

/* A real peer's addresses are in another process, where the kernel checks them. */
static ucs_status_t checked_get(uct_ep_h ep, const uct_iov_t *iov, size_t iovcnt, uint64_t address,
                                uct_rkey_t rkey, uct_completion_t *comp)
{
    struct iovec local = {iov->buffer, iov->length}, remote = {(void *)address, iov->length};

    return (process_vm_readv(getpid(), &local, 1, &remote, 1, 0) == (ssize_t)iov->length)
               ? UCS_OK
               : UCS_ERR_CONNECTION_RESET;
}

static ucs_status_t checked_put(uct_ep_h ep, const uct_iov_t *iov, size_t iovcnt, uint64_t address,
                                uct_rkey_t rkey, uct_completion_t *comp)
{
    if (!ucp_range_contains((uintptr_t)buffer, BUFFER_SIZE, address, iov->length)) {
        return UCS_ERR_CONNECTION_RESET;
    }
    memmove((void *)address, iov->buffer, iov->length);
    return UCS_OK;
}

static void fill(uint8_t *message, size_t *length, unsigned how)
{
    uint64_t words[2];

    memcpy(words, message, sizeof(words));
    if (how == FILL_REGION) {
        words[0] = memh->region;
        words[1] += (uintptr_t)buffer;
    } else if (how == FILL_REQUEST) {
        size_t iter        = words[0] % 8;
        ucp_request_t *req = ucs_handle_table_next(&run.worker->link.waiting, &iter);

        words[0] = (req != NULL) ? req->id : 0;
    } else if (how == FILL_HELLO) {
        size_t size;

        require(ucp_address_pack(run.worker, 0, message + sizeof(ucp_hello_hdr_t), &size) ==
                UCS_OK);
        *length = sizeof(ucp_hello_hdr_t) + size;
    }
    memcpy(message, words, sizeof(words));
}

static void inject(uint8_t action, const uint8_t *data, size_t length)
{
    uint8_t message[sizeof(ucp_hello_hdr_t) + UCP_ADDRESS_MAX] = {0};

    memcpy(message, data, length);
    fill(message, &length, action >> 5);
    if ((run.ep != NULL) && (ucp_ep_status(run.ep) == UCS_OK) && ((action & 31) < UCP_MSG_LAST)) {
        uct_iov_t iov = {.buffer = message, .length = length, .count = 1};

        uct_ep_am_short_iov(run.ep->link.lane, action & 31, &iov, 1);
    }
}

static ucs_status_ptr_t call(uint8_t action, size_t length)
{
    static const ucp_dt_iov_t entries[] = {{"a payload", 9}, {NULL, 0}, {" for a rendezvous", 17}};
    static const ucp_request_param_t scattered = {.op_attr_mask = UCP_OP_ATTR_FIELD_DATATYPE,
                                                  .datatype     = UCP_DATATYPE_IOV};
    ucp_request_param_t param = {.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS, .flags = length & 1};
    ucp_ep_h ep               = run.ep;
    size_t received;

    switch ((ep == NULL) ? 0 : action % 11) {
    case 1:
        return (action & 16)
                   ? ucp_tag_send_nbx(ep, entries, 3, length, &scattered)
                   : ucp_tag_send_nbx(ep, "a payload for a rendezvous", 26, length, &plain);
    case 2:
        return ucp_tag_send_sync_nbx(ep, "sync", 4, length, &plain);
    case 3:
        return ucp_tag_recv_nbx(run.worker, buffer, length, 0, action & 16, &plain);
    case 4:
        return ucp_get_nbx(ep, buffer, length % 100, (uintptr_t)buffer + 100, run.rkey, &plain);
    case 5:
        return ucp_put_nbx(ep, "put", 3, (uintptr_t)buffer, run.rkey, &plain);
    case 6:
        return ucp_ep_flush_nbx(ep, &plain);
    case 7:
        return ucp_stream_recv_nbx(ep, buffer, length, &received, &param);
    case 8: {
        void *data  = run.am_data;
        run.am_data = NULL;
        return (data != NULL) ? ucp_am_recv_data_nbx(run.worker, data, buffer, length, &plain)
                              : NULL;
    }
    case 10: {
        ucs_status_ptr_t send = ucp_tag_send_sync_nbx(ep, buffer, length, length, &plain);

        if (UCS_PTR_IS_PTR(send)) {
            ucp_request_cancel(run.worker, send);
        }
        return send;
    }
    case 9:
        run.ep = NULL;
        return ucp_ep_close_nbx(ep, &param);
    default:
        ucp_worker_progress(run.worker);
        return NULL;
    }
}

static void set_up(void)
{
    setenv("UCX_RNDV_THRESH", "20", 1);
    setenv("UCX_UNEXPECTED_LIMIT", "1k", 1);
    context = fuzz_context("self");
    buffer  = calloc(1, BUFFER_SIZE);

    ucp_mem_map_params_t params = {.field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS |
                                                 UCP_MEM_MAP_PARAM_FIELD_LENGTH,
                                   .address = buffer,
                                   .length  = BUFFER_SIZE};
    require(ucp_mem_map(context, &params, &memh) == UCS_OK);
}

static void begin_run(void)
{
    ucp_am_handler_param_t handler = {.field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID |
                                                    UCP_AM_HANDLER_PARAM_FIELD_CB |
                                                    UCP_AM_HANDLER_PARAM_FIELD_FLAGS,
                                      .flags = UCP_AM_FLAG_PERSISTENT_DATA,
                                      .cb    = on_am};
    void *key;
    size_t key_size;

    run.worker  = fuzz_worker(context);
    run.ep      = fuzz_loopback(run.worker);
    run.am_data = NULL;

    run.ep->link.lane->iface->ops.ep_get_zcopy = checked_get;
    run.ep->link.lane->iface->ops.ep_put_zcopy = checked_put;
    require(ucp_worker_set_am_recv_handler(run.worker, &handler) == UCS_OK);
    require(ucp_rkey_pack(context, memh, &key, &key_size) == UCS_OK);
    require(ucp_ep_rkey_unpack(run.ep, key, &run.rkey) == UCS_OK);
    ucp_rkey_buffer_release(key);
    run.rkey->mapped   = NULL; /* so that access is emulated */
    run.rkey->is_plain = false;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (context == NULL) {
        set_up();
    }

    begin_run();
    for (unsigned step = 0; (step < MAX_STEPS) && (size >= 2); step++) {
        size_t used = (data[0] < 128) ? ucs_min((size_t)data[1], size - 2) : 0;

        if (data[0] < 128) {
            inject(data[0], data + 2, used);
        } else {
            let_go(call(data[0], data[1]));
        }
        data += 2 + used;
        size -= 2 + used;
    }
    for (unsigned calls = 0; ucp_worker_progress(run.worker) > 0; calls++) {
        require(calls < 10000);
    }
    ucp_rkey_destroy(run.rkey);
    ucp_worker_destroy(run.worker);
    return 0;
}
