/*
 * sweep.c - see sweep.h.
 */
#include <ucp/base/sweep.h>

static bool ucp_sweep_recalls(const ucp_sweep_memory_t *memory, uintptr_t buffer, size_t length)
{
    for (unsigned i = 0; i < UCP_SWEEP_MEMORY; i++) {
        if (memory->addresses[i] - buffer < length) {
            return true;
        }
    }
    return false;
}

static void ucp_sweep_remember(ucp_sweep_memory_t *memory, uintptr_t buffer, size_t length)
{
    memory->addresses[memory->oldest] = buffer + length / 2;
    memory->oldest                    = (memory->oldest + 1) % UCP_SWEEP_MEMORY;
}

bool ucp_sweep_visit(ucp_sweep_t *sweep, uintptr_t buffer, size_t length)
{
    bool is_recent = ucp_sweep_recalls(&sweep->latest, buffer, length);

    ucp_sweep_remember(&sweep->latest, buffer, length);
    if (is_recent) {
        return false;
    }
    if (ucp_sweep_recalls(&sweep->landmarks, buffer, length)) {
        sweep->bytes = 0;
        return false;
    }

    bool is_sweep = sweep->bytes >= UCP_SWEEP_BYTES;
    sweep->bytes += length;
    sweep->unmarked += length;
    if (sweep->unmarked >= UCP_SWEEP_BYTES / UCP_SWEEP_MEMORY) {
        ucp_sweep_remember(&sweep->landmarks, buffer, length);
        sweep->unmarked = 0;
    }
    return is_sweep;
}
