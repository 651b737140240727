/*
 * tag.c - tagged messages: the receiver picks by tag, whatever the order of sending.
 */
#include "example.h"

enum {
    TAG_GREETING = 1,
    TAG_ANSWER
};

static const ucp_tag_t all_bits        = UINT64_MAX;
static const ucp_request_param_t plain = {.op_attr_mask = 0};

static void sender(int socket)
{
    side_t side           = side_open(UCP_FEATURE_TAG);
    const char greeting[] = "hello";
    const int answer      = 42;

    side_connect(&side, socket);
    /* Start both before waiting: a send is allowed to last until it is received. */
    void *first  = ucp_tag_send_nbx(side.ep, greeting, sizeof(greeting), TAG_GREETING, &plain);
    void *second = ucp_tag_send_nbx(side.ep, &answer, sizeof(answer), TAG_ANSWER, &plain);
    CHECK(finish(side.worker, first));
    CHECK(finish(side.worker, second));
    side_close(&side, socket);
}

static void receive(ucp_worker_h worker, void *buffer, size_t room, ucp_tag_t tag)
{
    CHECK(finish(worker, ucp_tag_recv_nbx(worker, buffer, room, tag, all_bits, &plain)));
}

static void receiver(int socket)
{
    side_t side       = side_open(UCP_FEATURE_TAG);
    char greeting[16] = "";
    int answer        = 0;

    side_connect(&side, socket);
    receive(side.worker, &answer, sizeof(answer), TAG_ANSWER);
    receive(side.worker, greeting, sizeof(greeting), TAG_GREETING);
    printf("received %d, then \"%s\"\n", answer, greeting);
    EXPECT(answer == 42 && strcmp(greeting, "hello") == 0);
    side_close(&side, socket);
}

int main(void)
{
    return run_pair(receiver, sender);
}
