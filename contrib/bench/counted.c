/*
 * Repeats the hottest operations between two workers of one process, for callgrind to count.
 *
 * Each operation has a function named count_*, which calls nothing but the library. The command
 * "instructions" adds up those calls, and has callgrind write its counts at each end_batch().
 * Prints the number of operations in a batch.
 */
#include "link.h"

#define COUNTED_BATCHES 15
#define OPERATIONS      1024
#define SEPARATE        __attribute__((noipa))

static ucp_worker_h receiver;
static uint64_t sent, received;

SEPARATE static void count_send(void)
{
    REQUIRE(ucp_tag_send_nbx(ep, &sent, sizeof(sent), 1, &plain) == NULL);
}

SEPARATE static void *count_post(void)
{
    return ucp_tag_recv_nbx(receiver, &received, sizeof(received), 1, ALL_BITS, &plain);
}

SEPARATE static void count_deliver(void)
{
    ucp_worker_progress(receiver);
}

SEPARATE static void count_free(void *request)
{
    ucp_request_free(request);
}

SEPARATE static void count_put(void)
{
    REQUIRE(ucp_put_nbx(ep, &sent, sizeof(sent), remote_address, rkey, &plain) == NULL);
}

SEPARATE static void count_idle(void)
{
    ucp_worker_progress(receiver);
}

SEPARATE static void end_batch(void)
{
}

static void complete_on_both(ucs_status_ptr_t request)
{
    while (UCS_PTR_IS_PTR(request) && (ucp_request_check_status(request) == UCS_INPROGRESS)) {
        ucp_worker_progress(worker);
        ucp_worker_progress(receiver);
    }
    complete(request);
}

static void connect_workers(void)
{
    ucp_mem_map_params_t params = {.field_mask = UCP_MEM_MAP_PARAM_FIELD_LENGTH |
                                                 UCP_MEM_MAP_PARAM_FIELD_FLAGS,
                                   .length = sizeof(sent),
                                   .flags  = UCP_MEM_MAP_ALLOCATE};
    ucp_mem_attr_t attr         = {.field_mask = UCP_MEM_ATTR_FIELD_ADDRESS};
    ucp_address_t *address;
    size_t length;
    void *key;

    open_worker(NULL);
    receiver = worker;
    REQUIRE(ucp_worker_get_address(receiver, &address, &length) == UCS_OK);
    REQUIRE(ucp_mem_map(context, &params, &memh) == UCS_OK);
    REQUIRE(ucp_mem_query(memh, &attr) == UCS_OK);
    REQUIRE(ucp_rkey_pack(context, memh, &key, &length) == UCS_OK);
    exposed        = attr.address;
    remote_address = (uintptr_t)exposed;

    open_worker(NULL);
    ep = open_ep(address, UCP_ERR_HANDLING_MODE_NONE);
    REQUIRE(ucp_ep_rkey_unpack(ep, key, &rkey) == UCS_OK);
    complete_on_both(ucp_tag_send_nbx(ep, NULL, 0, ACK_TAG, &plain));
    complete_on_both(ucp_tag_recv_nbx(receiver, NULL, 0, ACK_TAG, ALL_BITS, &plain));
    complete_on_both(ucp_put_nbx(ep, &sent, sizeof(sent), remote_address, rkey, &plain));
    complete_on_both(ucp_ep_flush_nbx(ep, &plain));
}

static void run_batch(void)
{
    for (int i = 0; i < OPERATIONS; i++) {
        void *request = count_post();

        sent++;
        count_send();
        while (ucp_request_check_status(request) == UCS_INPROGRESS) {
            count_deliver();
        }
        count_free(request);
        REQUIRE(received == sent);
        ucp_worker_progress(worker);
    }
    for (int i = 0; i < OPERATIONS; i++) {
        count_put();
    }
    complete_on_both(ucp_ep_flush_nbx(ep, &plain));
    REQUIRE(memcmp(exposed, &sent, sizeof(sent)) == 0);
    for (int i = 0; i < OPERATIONS; i++) {
        count_idle();
    }
    end_batch();
}

int main(void)
{
    alarm(10 * HANG_SECONDS);
    connect_workers();
    for (int i = 0; i < COUNTED_BATCHES; i++) {
        run_batch();
    }
    printf("%d\n", OPERATIONS);
    return 0;
}
