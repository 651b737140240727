/* Processes that connect to this one's worker, greet it, and then sleep. */
#ifndef CROWD_H
#define CROWD_H

#include "link.h"

#define CROWD     64
#define CROWD_TAG 2

static pid_t crowd[CROWD + 1];
static int crowd_size;

static void be_idle_peer(const ucp_address_t *parent)
{
    ucp_address_t *address;
    size_t length;

    prctl(PR_SET_PDEATHSIG, SIGKILL);
    open_worker(NULL);
    REQUIRE(ucp_worker_get_address(worker, &address, &length) == UCS_OK);
    ep = open_ep(parent, UCP_ERR_HANDLING_MODE_NONE);
    complete(ucp_tag_send_nbx(ep, address, length, CROWD_TAG, &plain));
    complete(ucp_tag_recv_nbx(worker, NULL, 0, CROWD_TAG, ALL_BITS, &plain));
    complete(ucp_tag_send_nbx(ep, NULL, 0, CROWD_TAG, &plain));
    for (;;) {
        pause();
    }
}

static void add_idle_peers(int count)
{
    static char theirs[sizeof(board->mail[0])];
    ucp_address_t *address;
    size_t length;

    REQUIRE(ucp_worker_get_address(worker, &address, &length) == UCS_OK);
    while (count-- > 0) {
        pid_t child = fork();

        REQUIRE(child >= 0);
        if (child == 0) {
            be_idle_peer(address);
        }
        crowd[crowd_size++] = child;
        complete(ucp_tag_recv_nbx(worker, theirs, sizeof(theirs), CROWD_TAG, ALL_BITS, &plain));
        complete(ucp_tag_send_nbx(open_ep(theirs, UCP_ERR_HANDLING_MODE_NONE), NULL, 0, CROWD_TAG,
                                  &plain));
        complete(ucp_tag_recv_nbx(worker, NULL, 0, CROWD_TAG, ALL_BITS, &plain));
    }
    ucp_worker_release_address(worker, address);
}

static void end_idle_peers(void)
{
    while (crowd_size > 0) {
        kill(crowd[--crowd_size], SIGKILL);
        waitpid(crowd[crowd_size], NULL, 0);
    }
}

#endif
