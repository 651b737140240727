/*
 * rma.c - remote memory access: one process writes, adds to and reads the memory of another.
 */
#include "example.h"

#define FEATURES (UCP_FEATURE_RMA | UCP_FEATURE_AMO64)

static void target(int socket)
{
    side_t side                 = side_open(FEATURES);
    uint64_t cell               = 0;
    uint64_t address            = (uintptr_t)&cell;
    ucp_mem_map_params_t params = {
        .field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH,
        .address    = &cell,
        .length     = sizeof(cell),
    };
    ucp_mem_h memory;
    size_t key_length;
    void *key;

    side_connect(&side, socket);
    CHECK(ucp_mem_map(side.context, &params, &memory));
    CHECK(ucp_rkey_pack(side.context, memory, &key, &key_length));
    tell(socket, &address, sizeof(address));
    tell(socket, key, key_length);
    ucp_rkey_buffer_release(key);

    barrier(socket, side.worker);
    printf("the cell now holds %d\n", (int)cell);
    EXPECT(cell == 42);
    CHECK(ucp_mem_unmap(side.context, memory));
    side_close(&side, socket);
}

static void origin(int socket)
{
    side_t side    = side_open(FEATURES);
    uint64_t start = 40, increment = 2, before = 0, after = 0, address;
    ucp_request_param_t plain    = {.op_attr_mask = 0};
    ucp_request_param_t fetching = {
        .op_attr_mask = UCP_OP_ATTR_FIELD_DATATYPE | UCP_OP_ATTR_FIELD_REPLY_BUFFER,
        .datatype     = ucp_dt_make_contig(sizeof(uint64_t)),
        .reply_buffer = &before,
    };
    ucp_rkey_h rkey;
    blob_t key;

    side_connect(&side, socket);
    hear(socket, &address, sizeof(address));
    hear(socket, &key, sizeof(key));
    CHECK(ucp_ep_rkey_unpack(side.ep, &key, &rkey));

    /* A finished put has only freed its buffer. The flush waits until the target has the data. */
    CHECK(finish(side.worker, ucp_put_nbx(side.ep, &start, sizeof(start), address, rkey, &plain)));
    CHECK(finish(side.worker, ucp_ep_flush_nbx(side.ep, &plain)));

    CHECK(finish(side.worker, ucp_atomic_op_nbx(side.ep, UCP_ATOMIC_OP_ADD, &increment, 1, address,
                                                rkey, &fetching)));
    CHECK(finish(side.worker, ucp_get_nbx(side.ep, &after, sizeof(after), address, rkey, &plain)));
    EXPECT(before == 40 && after == 42);

    ucp_rkey_destroy(rkey);
    barrier(socket, side.worker);
    side_close(&side, socket);
}

int main(void)
{
    return run_pair(target, origin);
}
