/* Times one UCP operation through the public API, on whichever libucp the
 * loader finds, checks the data that it moved, and prints nanoseconds. */
#include "link.h"

#define AM_ID 1

static unsigned long am_arrived, am_taken;

/* SIZE any-source receives are posted, and the messages come in reverse. */
static void match(void)
{
    ucs_status_ptr_t *requests = malloc(size * sizeof(*requests));

    for (size_t i = 0; (rank == 1) && (i < size); i++) {
        requests[i] = ucp_tag_recv_nbx(worker, recv_buffer + i, 1, i << 24, ANY_SOURCE, &plain);
    }
    acknowledge();
    for (size_t i = size; i-- > 0;) {
        complete(rank ? requests[i]
                      : ucp_tag_send_nbx(ep, send_buffer + i, 1, i << 24 | 5, &plain));
    }
    free(requests);
}

static ucs_status_t on_am(void *arg, const void *header, size_t header_length, void *data,
                          size_t length, const ucp_am_recv_param_t *param)
{
    REQUIRE(length == size);
    memcpy(recv_buffer, data, length);
    am_arrived++;
    return UCS_OK;
}

static void am_lat(void)
{
    static const ucp_request_param_t eager = {.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS,
                                              .flags        = UCP_AM_SEND_FLAG_EAGER};

    for (int turn = 0; turn < 2; turn++) {
        if (turn == rank) {
            complete(ucp_am_send_nbx(ep, AM_ID, NULL, 0, send_buffer, size, &eager));
        } else {
            for (am_taken++; am_arrived < am_taken;) {
                ucp_worker_progress(worker);
            }
        }
    }
}

static void put(void)
{
    if (rank == 0) {
        for (int i = 0; i < WINDOW; i++) {
            detach(ucp_put_nbx(ep, send_buffer, size, remote_address, rkey, &plain));
        }
        complete(ucp_ep_flush_nbx(ep, &plain));
    }
}

int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        void (*round)(void);
        size_t operations; /* in a round; 0 stands for SIZE */
    } tests[]                      = {{"tag_lat", tag_lat, 2}, {"tag_bw", tag_bw, WINDOW},
                                      {"match", match, 0},     {"am_lat", am_lat, 2},
                                      {"put", put, WINDOW},    {"get", get, 1},
                                      {"fadd", fetch_add, 1},  {NULL, NULL, 0}},
      *test                        = tests;
    ucp_am_handler_param_t handler = {.field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID |
                                                    UCP_AM_HANDLER_PARAM_FIELD_CB,
                                      .id = AM_ID,
                                      .cb = on_am};
    ucp_mem_h mapped_source        = NULL;
    double seconds;

    pair_start(argc, argv);
    while (strncmp(argv[1], test->name, strlen(test->name)) != 0) {
        REQUIRE((++test)->name != NULL);
    }
    connect_ranks(NULL, UCP_ERR_HANDLING_MODE_NONE);
    REQUIRE(ucp_worker_set_am_recv_handler(worker, &handler) == UCS_OK);
    if ((test->round == put) || (test->round == get) || (test->round == fetch_add)) {
        expose_memory(strstr(argv[1], "_heap") != NULL);
    }

    if (strstr(argv[1], "_mapped") != NULL) {
        ucp_mem_map_params_t source = {.field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS |
                                                     UCP_MEM_MAP_PARAM_FIELD_LENGTH,
                                       .address = send_buffer,
                                       .length  = size};

        REQUIRE(ucp_mem_map(context, &source, &mapped_source) == UCS_OK);
    }

    fill((test->round == get) ? exposed : send_buffer, 1);
    seconds = time_round(test->round);

    /* One more round with other bytes, so that nothing stale can pass. */
    fill((test->round == get) ? exposed : send_buffer, 2);
    time_batch(test->round, 1);
    if ((test->round != fetch_add) && (rank == (test->round != get))) {
        verify((test->round == put) ? exposed : recv_buffer, 2);
    }
    if (mapped_source != NULL) {
        ucp_mem_unmap(context, mapped_source);
    }
    disconnect_ranks();
    return pair_finish(seconds * 1e9 / (test->operations ? test->operations : size));
}
