/*
 * barrier.c - membarrier(2). The kernel keeps all the state, so a fork leaves nothing stale here.
 */
#include <ucs/sys/barrier.h>

#include <linux/membarrier.h>
#include <sys/syscall.h>
#include <unistd.h>

static bool ucs_membarrier(int command)
{
    return syscall(SYS_membarrier, command, 0, 0) == 0;
}

bool ucs_barrier_init(void)
{
    return ucs_membarrier(MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED);
}

bool ucs_barrier_threads(void)
{
    return ucs_membarrier(MEMBARRIER_CMD_PRIVATE_EXPEDITED);
}
