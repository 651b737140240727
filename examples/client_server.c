/*
 * client_server.c - connecting by IP address and port, and talking over a byte stream.
 */
#include "example.h"

#include <netinet/in.h>

static const ucp_request_param_t plain = {.op_attr_mask = 0};
static const ucp_request_param_t whole = {.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS,
                                          .flags        = UCP_STREAM_RECV_FLAG_WAITALL};

static void send_number(side_t *side, int number)
{
    CHECK(finish(side->worker, ucp_stream_send_nbx(side->ep, &number, sizeof(number), &plain)));
}

static int receive_number(side_t *side)
{
    int number = 0;
    size_t length;

    CHECK(finish(side->worker,
                 ucp_stream_recv_nbx(side->ep, &number, sizeof(number), &length, &whole)));
    return number;
}

/* Runs once, when the peer closes or dies. Requests under way fail by themselves. */
static void on_peer_gone(void *arg, ucp_ep_h ep, ucs_status_t status)
{
    *(int *)arg = 1;
}

static void create_endpoint(side_t *side, ucp_ep_params_t *params, int *peer_gone)
{
    params->field_mask |= UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE | UCP_EP_PARAM_FIELD_ERR_HANDLER;
    params->err_mode        = UCP_ERR_HANDLING_MODE_PEER;
    params->err_handler.cb  = on_peer_gone;
    params->err_handler.arg = peer_gone;
    CHECK(ucp_ep_create(side->worker, params, &side->ep));
}

static void on_connection(ucp_conn_request_h request, void *arg)
{
    *(ucp_conn_request_h *)arg = request;
}

static void server(int socket)
{
    side_t side                = side_open(UCP_FEATURE_STREAM);
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    ucp_ep_params_t accept     = {.field_mask = UCP_EP_PARAM_FIELD_CONN_REQUEST};
    ucp_listener_attr_t attr   = {.field_mask = UCP_LISTENER_ATTR_FIELD_SOCKADDR};
    ucp_listener_params_t params = {
        .field_mask   = UCP_LISTENER_PARAM_FIELD_SOCK_ADDR | UCP_LISTENER_PARAM_FIELD_CONN_HANDLER,
        .sockaddr     = {(struct sockaddr *)&address, sizeof(address)},
        .conn_handler = {on_connection, &accept.conn_request},
    };
    ucp_listener_h listener;
    int client_gone = 0;

    /* Port 0 takes any free port. A real server would use one that its clients know. */
    CHECK(ucp_listener_create(side.worker, &params, &listener));
    CHECK(ucp_listener_query(listener, &attr));
    tell(socket, &attr.sockaddr, sizeof(address));

    while (accept.conn_request == NULL) {
        ucp_worker_progress(side.worker);
    }
    create_endpoint(&side, &accept, &client_gone);
    send_number(&side, 2 * receive_number(&side));

    while (!client_gone) {
        ucp_worker_progress(side.worker);
    }
    ucp_request_param_t force = {.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS,
                                 .flags        = UCP_EP_CLOSE_FLAG_FORCE};
    finish(side.worker, ucp_ep_close_nbx(side.ep, &force));
    barrier(socket, side.worker);
    ucp_listener_destroy(listener);
    ucp_worker_destroy(side.worker);
    ucp_cleanup(side.context);
}

static void client(int socket)
{
    side_t side = side_open(UCP_FEATURE_STREAM);
    struct sockaddr_in address;
    ucp_ep_params_t params = {
        .field_mask = UCP_EP_PARAM_FIELD_FLAGS | UCP_EP_PARAM_FIELD_SOCK_ADDR,
        .flags      = UCP_EP_PARAMS_FLAGS_CLIENT_SERVER,
        .sockaddr   = {(struct sockaddr *)&address, sizeof(address)},
    };
    int server_gone = 0;

    hear(socket, &address, sizeof(address));
    create_endpoint(&side, &params, &server_gone);
    send_number(&side, 21);

    int answer = receive_number(&side);
    printf("the server at port %d answered %d\n", ntohs(address.sin_port), answer);
    EXPECT(answer == 42);
    side_close(&side, socket);
}

int main(void)
{
    return run_pair(server, client);
}
