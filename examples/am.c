/*
 * am.c - active messages: a handler runs for each, and fetches the data of a large one.
 */
#include "example.h"

#define AM_ID    7
#define MESSAGES 2

static const size_t lengths[MESSAGES] = {100, 1 << 20};
static char buffers[MESSAGES][1 << 20];

typedef struct {
    ucp_worker_h worker;
    int arrived;
} inbox_t;

static void on_data(void *request, ucs_status_t status, size_t length, void *user_data)
{
    inbox_t *inbox = user_data;

    CHECK(status);
    inbox->arrived++;
    ucp_request_free(request);
}

/* Runs inside ucp_worker_progress(), so it may start operations but not wait for them. */
static ucs_status_t on_message(void *arg, const void *header, size_t header_length, void *data,
                               size_t length, const ucp_am_recv_param_t *param)
{
    inbox_t *inbox = arg;
    uint8_t index  = *(const uint8_t *)header;

    EXPECT(index < MESSAGES && length == lengths[index]);
    if (!(param->recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV)) {
        memcpy(buffers[index], data, length);
        inbox->arrived++;
        return UCS_OK;
    }

    /* The bytes are still with the sender, and go straight to where we want them. */
    ucp_request_param_t fetch = {
        .op_attr_mask =
            UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA | UCP_OP_ATTR_FLAG_NO_IMM_CMPL,
        .cb.recv_am = on_data,
        .user_data  = inbox,
    };
    EXPECT(
        UCS_PTR_IS_PTR(ucp_am_recv_data_nbx(inbox->worker, data, buffers[index], length, &fetch)));
    return UCS_OK;
}

static void receiver(int socket)
{
    side_t side                    = side_open(UCP_FEATURE_AM);
    inbox_t inbox                  = {.worker = side.worker};
    ucp_am_handler_param_t handler = {
        .field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_CB |
                      UCP_AM_HANDLER_PARAM_FIELD_ARG,
        .id  = AM_ID,
        .cb  = on_message,
        .arg = &inbox,
    };

    CHECK(ucp_worker_set_am_recv_handler(side.worker, &handler));
    side_connect(&side, socket);
    while (inbox.arrived < MESSAGES) {
        ucp_worker_progress(side.worker);
    }

    for (int i = 0; i < MESSAGES; i++) {
        printf("received %zu bytes of '%c'\n", lengths[i], buffers[i][0]);
        EXPECT(buffers[i][lengths[i] - 1] == 'a' + i);
    }
    side_close(&side, socket);
}

static void sender(int socket)
{
    side_t side               = side_open(UCP_FEATURE_AM);
    ucp_request_param_t plain = {.op_attr_mask = 0};

    side_connect(&side, socket);
    for (uint8_t index = 0; index < MESSAGES; index++) {
        memset(buffers[index], 'a' + index, lengths[index]);
        CHECK(finish(side.worker, ucp_am_send_nbx(side.ep, AM_ID, &index, sizeof(index),
                                                  buffers[index], lengths[index], &plain)));
    }
    side_close(&side, socket);
}

int main(void)
{
    return run_pair(receiver, sender);
}
