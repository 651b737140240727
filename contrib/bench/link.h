/* A UCP connection between the two ranks, and what several programs do over it. */
#ifndef LINK_H
#define LINK_H

#include "pair.h"

#include <ucp/api/ucp.h>

#define ALL_BITS   (~(ucp_tag_t)0)
#define ANY_SOURCE (ALL_BITS << 24) /* an MPI tag keeps the source in low bits */
#define ACK_TAG    ALL_BITS

static ucp_context_h context;
static ucp_worker_h worker;
static ucp_ep_h ep;
static ucp_rkey_h rkey;
static ucp_mem_h memh;
static char *exposed;
static uint64_t remote_address;
static int window = WINDOW;
static const void *peer_address;

/* For the worker that is opened next. */
static uint64_t more_features;
static ucs_thread_mode_t thread_mode = UCS_THREAD_MODE_SINGLE;

static const ucp_request_param_t plain;

static void idle(void)
{
    if (worker != NULL) {
        ucp_worker_progress(worker);
    }
}

static inline void complete(ucs_status_ptr_t request)
{
    ucs_status_t status;

    REQUIRE(!UCS_PTR_IS_ERR(request));
    if (request != NULL) {
        while ((status = ucp_request_check_status(request)) == UCS_INPROGRESS) {
            ucp_worker_progress(worker);
        }
        REQUIRE(status == UCS_OK);
        ucp_request_free(request);
    }
}

static inline void detach(ucs_status_ptr_t request)
{
    REQUIRE(!UCS_PTR_IS_ERR(request));
    if (request != NULL) {
        ucp_request_free(request);
    }
}

static inline void acknowledge(void)
{
    complete(rank ? ucp_tag_send_nbx(ep, NULL, 0, ACK_TAG, &plain)
                  : ucp_tag_recv_nbx(worker, NULL, 0, ACK_TAG, ALL_BITS, &plain));
}

static inline void tag_lat(void)
{
    for (int turn = 0; turn < 2; turn++) {
        if (turn == rank) {
            produce();
            complete(ucp_tag_send_nbx(ep, send_buffer, size, 1, &plain));
        } else {
            complete(ucp_tag_recv_nbx(worker, recv_buffer, size, 1, ALL_BITS, &plain));
            consume();
        }
    }
}

static inline void tag_bw(void)
{
    ucs_status_ptr_t requests[WINDOW];

    for (int i = 0; i < window; i++) {
        if (rank == 0) {
            produce();
            requests[i] = ucp_tag_send_nbx(ep, send_buffer, size, 1, &plain);
        } else {
            requests[i] = ucp_tag_recv_nbx(worker, recv_buffer, size, 1, ALL_BITS, &plain);
        }
    }
    for (int i = 0; i < window; i++) {
        complete(requests[i]);
        if (rank == 1) {
            consume();
        }
    }
    acknowledge();
}

static inline void get(void)
{
    if (rank == 0) {
        complete(ucp_get_nbx(ep, recv_buffer, size, remote_address, rkey, &plain));
    }
}

static inline void fetch_add(void)
{
    static uint64_t adds;
    uint64_t one              = 1, before;
    ucp_request_param_t param = {.op_attr_mask =
                                     UCP_OP_ATTR_FIELD_DATATYPE | UCP_OP_ATTR_FIELD_REPLY_BUFFER,
                                 .datatype     = ucp_dt_make_contig(sizeof(one)),
                                 .reply_buffer = &before};

    if (rank == 0) {
        complete(ucp_atomic_op_nbx(ep, UCP_ATOMIC_OP_ADD, &one, 1, remote_address, rkey, &param));
        REQUIRE(before == adds++);
    }
}

static inline void open_worker(const ucp_config_t *config)
{
    ucp_params_t params = {.field_mask = UCP_PARAM_FIELD_FEATURES | UCP_PARAM_FIELD_TAG_SENDER_MASK,
                           .features   = UCP_FEATURE_TAG | UCP_FEATURE_AM | UCP_FEATURE_RMA |
                                       UCP_FEATURE_AMO64 | more_features,
                           .tag_sender_mask = ~ANY_SOURCE};
    ucp_worker_params_t worker_params = {.field_mask  = UCP_WORKER_PARAM_FIELD_THREAD_MODE,
                                         .thread_mode = thread_mode};

    REQUIRE(ucp_init(&params, config, &context) == UCS_OK);
    REQUIRE(ucp_worker_create(context, &worker_params, &worker) == UCS_OK);
}

static inline ucp_ep_h open_ep(const void *address, ucp_err_handling_mode_t mode)
{
    ucp_ep_params_t params = {.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS |
                                            UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE,
                              .address  = address,
                              .err_mode = mode};
    ucp_ep_h opened;

    REQUIRE(ucp_ep_create(worker, &params, &opened) == UCS_OK);
    return opened;
}

static inline void connect_ranks(const ucp_config_t *config, ucp_err_handling_mode_t mode)
{
    ucp_address_t *address;
    size_t length;

    open_worker(config);
    REQUIRE(ucp_worker_get_address(worker, &address, &length) == UCS_OK);
    peer_address = exchange(address, length);
    ep           = open_ep(peer_address, mode);
    ucp_worker_release_address(worker, address);
    complete(ucp_ep_flush_nbx(ep, &plain));
}

/* Exposes memory that the library allocates, or the program's own heap. */
static inline void expose_memory(int heap)
{
    ucp_mem_map_params_t params = {.field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS |
                                                 UCP_MEM_MAP_PARAM_FIELD_LENGTH |
                                                 UCP_MEM_MAP_PARAM_FIELD_FLAGS,
                                   .address = heap ? aligned_alloc(4096, size + 4096) : NULL,
                                   .length  = size,
                                   .flags   = heap ? 0 : UCP_MEM_MAP_ALLOCATE};
    ucp_mem_attr_t attr         = {.field_mask = UCP_MEM_ATTR_FIELD_ADDRESS};
    size_t length;
    void *packed;

    REQUIRE(ucp_mem_map(context, &params, &memh) == UCS_OK);
    REQUIRE(ucp_mem_query(memh, &attr) == UCS_OK);
    REQUIRE(ucp_rkey_pack(context, memh, &packed, &length) == UCS_OK);
    exposed = memset(attr.address, 0, size);
    REQUIRE(ucp_ep_rkey_unpack(ep, exchange(packed, length), &rkey) == UCS_OK);
    remote_address = *(uint64_t *)exchange(&exposed, sizeof(exposed));
    ucp_rkey_buffer_release(packed);
}

static inline void disconnect_ranks(void)
{
    barrier();
    if (memh != NULL) {
        ucp_rkey_destroy(rkey);
        ucp_mem_unmap(context, memh);
    }
    complete(ucp_ep_close_nbx(ep, &plain));
    barrier();
    ucp_worker_destroy(worker);
    ucp_cleanup(context);
    worker = NULL;
}

#endif
