/*
 * circle.c - see circle.h. Members are numbered as they come, and the latest numbers are inside.
 */
#include <ucp/xfer/circle.h>

#define UCP_CIRCLE_SIZE 16

bool ucp_circle_welcomes(ucp_ep_t *ep)
{
    uint64_t *admissions = &ep->worker->xfer.admissions;

    if ((ep->xfer.admission == 0) && (*admissions < UCP_CIRCLE_SIZE)) {
        ep->xfer.admission = ++*admissions;
    }
    return *admissions - ep->xfer.admission < UCP_CIRCLE_SIZE;
}

bool ucp_circle_admit(ucp_ep_t *ep)
{
    if (ucp_circle_welcomes(ep)) {
        return false;
    }
    ep->xfer.admission = ++ep->worker->xfer.admissions;
    return true;
}
