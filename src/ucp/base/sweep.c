/*
 * sweep.c - see sweep.h.
 */
#include <ucp/base/sweep.h>

bool ucp_sweep_visit(ucp_sweep_t *sweep, uintptr_t buffer, size_t length)
{
    for (unsigned i = 0; i < UCP_SWEEP_LANDMARKS; i++) {
        if (sweep->landmarks[i] - buffer < length) {
            sweep->bytes = 0;
            return false;
        }
    }

    bool is_sweep = sweep->bytes >= UCP_SWEEP_BYTES;
    sweep->bytes += length;
    sweep->unmarked += length;
    if (sweep->unmarked >= UCP_SWEEP_BYTES / UCP_SWEEP_LANDMARKS) {
        sweep->landmarks[sweep->oldest] = buffer + length / 2;
        sweep->oldest                   = (sweep->oldest + 1) % UCP_SWEEP_LANDMARKS;
        sweep->unmarked                 = 0;
    }
    return is_sweep;
}
