/*
 * numa.c - memory placement through libnuma.
 *
 * It uses the plain system call wrapper: the library's higher calls print when they fail.
 */
#include <ucs/sys/topo/numa.h>

#ifdef HAVE_NUMA

#include <numaif.h>
#include <sys/syscall.h>
#include <unistd.h>

#define UCS_NUMA_MAX_NODES 1024

int ucs_numa_current_node(void)
{
    unsigned cpu, node;

    /* glibc has getcpu() only from 2.29. */
    return (syscall(SYS_getcpu, &cpu, &node, NULL) == 0) ? (int)node : 0;
}

ucs_status_t ucs_numa_prefer_node(void *address, size_t length, int node)
{
    unsigned long nodes[UCS_NUMA_MAX_NODES / 64] = {0};

    if ((node < 0) || (node >= UCS_NUMA_MAX_NODES)) {
        return UCS_ERR_UNSUPPORTED;
    }
    nodes[node / 64] = UCS_BIT(node % 64);

    /* The kernel reads one bit fewer than it is told. */
    long ret = mbind(address, length, MPOL_PREFERRED, nodes, UCS_NUMA_MAX_NODES + 1, 0);
    return (ret == 0) ? UCS_OK : UCS_ERR_UNSUPPORTED;
}

#else

int ucs_numa_current_node(void)
{
    return 0;
}

ucs_status_t ucs_numa_prefer_node(void *address, size_t length, int node)
{
    return UCS_ERR_UNSUPPORTED;
}

#endif
