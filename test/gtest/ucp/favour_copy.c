/* The lock's favour is not exported from libucp, and its header is not C++. */
#include <ucp/base/favour.c>

#include "favour_copy.h"

unsigned calls_to_earn_favour(unsigned price, unsigned handovers)
{
    ucp_favour_t *favour = ucp_favour_create();
    unsigned calls       = 0;

    favour->price = price;
    for (; handovers > 0; --handovers) {
        ucp_favour_count_call(favour);
        favour->last = 1; /* another thread has made a call */
    }
    for (; (ucp_favour_own_seat(favour) == NULL) && (calls <= price); ++calls) {
        ucp_favour_count_call(favour);
    }
    free(favour);
    return calls;
}
