/*
 * example.h - what the examples share: two processes, and a socket to introduce them.
 *
 * Weft leaves it to the program to carry addresses and keys to the peer. An MPI uses its launcher
 * for that; here it is a socket pair.
 */
#ifndef EXAMPLE_H
#define EXAMPLE_H

#include <ucp/api/ucp.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#define CHECK(call)       check((call), #call)
#define EXPECT(condition) check((condition) ? UCS_OK : UCS_ERR_IO_ERROR, #condition)

/* One process's end of a conversation. */
typedef struct {
    ucp_context_h context;
    ucp_worker_h worker;
    ucp_ep_h ep;
} side_t;

/* Room for any address or key. */
typedef struct {
    char bytes[4096];
} blob_t;

static inline void check(ucs_status_t status, const char *what)
{
    if (status != UCS_OK) {
        fprintf(stderr, "%s: %s\n", what, ucs_status_string(status));
        exit(EXIT_FAILURE);
    }
}

/* Run each function in a process of its own, and give both an end of one socket. */
static inline int run_pair(void (*first)(int), void (*second)(int))
{
    int sockets[2], status;

    EXPECT(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, sockets) == 0);
    pid_t child = fork();
    EXPECT(child >= 0);
    if (child == 0) {
        close(sockets[0]);
        second(sockets[1]);
        return EXIT_SUCCESS;
    }

    close(sockets[1]);
    first(sockets[0]);
    EXPECT(waitpid(child, &status, 0) == child);
    return status == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}

static inline void tell(int socket, const void *data, size_t length)
{
    EXPECT(write(socket, data, length) == (ssize_t)length);
}

static inline void hear(int socket, void *data, size_t room)
{
    EXPECT(read(socket, data, room) > 0);
}

/* Wait for the peer to get here too. Its operations may need our progress meanwhile. */
static inline void barrier(int socket, ucp_worker_h worker)
{
    char byte = 0;
    ssize_t got;

    tell(socket, &byte, 1);
    while ((got = recv(socket, &byte, 1, MSG_DONTWAIT)) < 0) {
        ucp_worker_progress(worker);
    }
    EXPECT(got == 1);
}

/* An _nbx call returns NULL if it has finished, an error, or a request to wait for. */
static inline ucs_status_t finish(ucp_worker_h worker, ucs_status_ptr_t request)
{
    ucs_status_t status;

    if (!UCS_PTR_IS_PTR(request)) {
        return UCS_PTR_STATUS(request);
    }
    while ((status = ucp_request_check_status(request)) == UCS_INPROGRESS) {
        ucp_worker_progress(worker);
    }
    ucp_request_free(request);
    return status;
}

static inline side_t side_open(uint64_t features)
{
    ucp_params_t params = {.field_mask = UCP_PARAM_FIELD_FEATURES, .features = features};
    ucp_worker_params_t worker_params = {.field_mask = 0};
    side_t side                       = {0};

    CHECK(ucp_init(&params, NULL, &side.context));
    CHECK(ucp_worker_create(side.context, &worker_params, &side.worker));
    return side;
}

/* Swap worker addresses with the peer, and make an endpoint to it. */
static inline void side_connect(side_t *side, int socket)
{
    ucp_worker_attr_t attr = {.field_mask = UCP_WORKER_ATTR_FIELD_ADDRESS};
    blob_t peer;

    CHECK(ucp_worker_query(side->worker, &attr));
    tell(socket, attr.address, attr.address_length);
    ucp_worker_release_address(side->worker, attr.address);
    hear(socket, &peer, sizeof(peer));

    ucp_ep_params_t params = {.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS,
                              .address    = (const ucp_address_t *)&peer};
    CHECK(ucp_ep_create(side->worker, &params, &side->ep));
}

static inline void side_close(side_t *side, int socket)
{
    ucp_request_param_t param = {.op_attr_mask = 0};

    CHECK(finish(side->worker, ucp_ep_close_nbx(side->ep, &param)));
    barrier(socket, side->worker);
    ucp_worker_destroy(side->worker);
    ucp_cleanup(side->context);
}

#endif
