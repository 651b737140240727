/*
 * ib_library.h - rdma-core is loaded only on a host that has a device.
 *
 * Linking with it would bring the system's copy into every process first, and an MPI that ships its
 * own, as conda-forge's do, would then fail to start. This way Weft uses the copy that is there.
 */
#ifndef UCT_IB_LIBRARY_H
#define UCT_IB_LIBRARY_H

#include <infiniband/verbs.h>
#include <stdbool.h>
#include <sys/types.h>

/* The values of rdma-core 35, whose header may not be the one here. */
enum {
    UCT_IB_GID_TYPE_ROCE_V2      = 2,
    UCT_IB_TRANSPORT_UNSPECIFIED = 4,
    UCT_IB_FORK_DISABLED         = 0,
    UCT_IB_ACCESS_RELAXED        = 1 << 20
};

/** struct ibv_gid_entry. */
typedef struct {
    union ibv_gid gid;
    uint32_t index;
    uint32_t port;
    uint32_t type;
    uint32_t ifindex; /**< Of its network device, or 0. */
} uct_ib_gid_t;

/** The functions that an older rdma-core lacks. Each may be NULL. */
extern struct uct_ib_newer {
    ssize_t (*query_gid_table)(struct ibv_context *context, uct_ib_gid_t *entries, size_t room,
                               uint32_t flags, size_t entry_size);
    struct ibv_mr *(*reg_mr_iova2)(struct ibv_pd *pd, void *address, size_t length, uint64_t iova,
                                   unsigned access);
    int (*is_fork_initialized)(void);
} uct_ib_newer;

/** Whether ibv_* functions may be called. */
bool uct_ib_load_verbs(void);

/** The same for rdma_* functions too. */
bool uct_ib_load_rdmacm(void);

#endif
