/*
 * memory.c - protection domains, registrations and address handles.
 */
#include "state.h"

#include <errno.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#undef ibv_reg_mr

#define FABRIC_POPULATE_READ  22 /* from Linux 5.14 */
#define FABRIC_POPULATE_WRITE 23
#define FABRIC_MOST_TRIED     (1 << 20)

static rlim_t fabric_first_limit;

static rlim_t fabric_locked_limit(void)
{
    struct rlimit limit;

    return (getrlimit(RLIMIT_MEMLOCK, &limit) == 0) ? limit.rlim_cur : RLIM_INFINITY;
}

__attribute__((constructor)) static void fabric_note_limit(void)
{
    fabric_first_limit = fabric_locked_limit();
}

struct ibv_pd *ibv_alloc_pd(struct ibv_context *context)
{
    FABRIC_LOCKED;
    fabric_pd_t *pd = fabric_alloc(sizeof(*pd));

    *pd = (fabric_pd_t){.ibv.context = context};
    return &pd->ibv;
}

int ibv_dealloc_pd(struct ibv_pd *pd)
{
    FABRIC_LOCKED;

    if (((fabric_pd_t *)pd)->users != 0) {
        return fabric_abuse(EBUSY, "a protection domain is freed while in use");
    }
    fabric_free(pd, sizeof(fabric_pd_t));
    return 0;
}

/* Pinning fails on the same pages. Of a long range, only the start is tried, to save time. */
static bool fabric_can_pin(void *address, size_t length, bool for_writing)
{
    size_t offset = (uintptr_t)address % getpagesize();
    char *start   = (char *)address - offset;

    length += offset;
    return (msync(start, length, MS_ASYNC) == 0) &&
           (fabric->profile.is_lazy || (madvise(NULL, 0, FABRIC_POPULATE_READ) != 0) ||
            (madvise(start, (length < FABRIC_MOST_TRIED) ? length : FABRIC_MOST_TRIED,
                     for_writing ? FABRIC_POPULATE_WRITE : FABRIC_POPULATE_READ) == 0));
}

/* As rdma-core does after ibv_fork_init(). It is undone at once, since tests fork. */
static bool fabric_can_keep_from_forks(void *address, size_t length)
{
    size_t offset = (uintptr_t)address % getpagesize();
    char *start   = (char *)address - offset;

    if (fabric_counts().fork_inits == 0) {
        return true;
    }

    bool is_kept = madvise(start, length + offset, MADV_DONTFORK) == 0;
    if (is_kept) {
        madvise(start, length + offset, MADV_DOFORK); /* Linux 7 refuses this for hugetlb pages. */
    }
    return is_kept;
}

struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *address, size_t length, uint64_t iova,
                                unsigned access)
{
    if ((length == 0) || (iova != (uintptr_t)address) ||
        ((access & (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC)) &&
         !(access & IBV_ACCESS_LOCAL_WRITE))) {
        errno = EINVAL;
        return NULL;
    }
    if (fabric->profile.is_efa &&
        (access & ~(IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_OPTIONAL_RANGE))) {
        fabric_abuse(EOPNOTSUPP, "this card has no remote access");
        return NULL;
    }
    if (!fabric_can_keep_from_forks(address, length)) {
        return NULL;
    }
    /* Only a limit that a test has lowered counts, so that the tests need no privilege. */
    if ((fabric_locked_limit() < fabric_first_limit) &&
        (fabric_counts().pinned + length > fabric_locked_limit())) {
        errno = ENOMEM;
        return NULL;
    }
    if (!fabric_can_pin(address, length, access & IBV_ACCESS_LOCAL_WRITE)) {
        errno = EFAULT;
        return NULL;
    }

    FABRIC_LOCKED;
    for (unsigned tries = 0; fabric->mrs[++fabric->last_key % FABRIC_TABLE_SIZE] != NULL; tries++) {
        if (tries == FABRIC_TABLE_SIZE) {
            errno = ENOMEM;
            return NULL;
        }
    }

    fabric_mr_t *mr = fabric_alloc(sizeof(*mr));
    uint32_t key    = fabric->last_key;

    *mr = (fabric_mr_t){
        {pd->context, pd, address, length, 0, key, fabric->profile.is_efa ? 0 : key}, access};
    fabric->mrs[key % FABRIC_TABLE_SIZE] = mr;
    ((fabric_pd_t *)pd)->users++;
    fabric_own.pinned += length;
    fabric_own.registrations++;
    fabric_own.relaxed_registrations += !!(access & IBV_ACCESS_RELAXED_ORDERING);
    return &mr->ibv;
}

struct ibv_mr *ibv_reg_mr(struct ibv_pd *pd, void *address, size_t length, int access)
{
    if (access & IBV_ACCESS_OPTIONAL_RANGE) {
        fabric_abuse(EINVAL, "an optional access flag needs ibv_reg_mr_iova2()");
        return NULL;
    }
    return ibv_reg_mr_iova2(pd, address, length, (uintptr_t)address, access);
}

int ibv_dereg_mr(struct ibv_mr *mr)
{
    FABRIC_LOCKED;

    fabric->mrs[mr->lkey % FABRIC_TABLE_SIZE] = NULL;
    ((fabric_pd_t *)mr->pd)->users--;
    fabric_own.pinned -= mr->length;
    fabric_free(mr, sizeof(fabric_mr_t));
    return 0;
}

bool fabric_key_allows(const struct ibv_pd *pd, uint32_t key, uint64_t address, size_t length,
                       unsigned access)
{
    const fabric_mr_t *mr = fabric->mrs[key % FABRIC_TABLE_SIZE];

    if ((mr == NULL) || (mr->ibv.lkey != key) || (mr->ibv.pd != pd) || (access & ~mr->access)) {
        return false;
    }

    uint64_t offset = address - (uintptr_t)mr->ibv.addr;
    return (offset <= mr->ibv.length) && (length <= mr->ibv.length - offset);
}

struct ibv_ah *ibv_create_ah(struct ibv_pd *pd, struct ibv_ah_attr *attr)
{
    FABRIC_LOCKED;

    if (!fabric_path_is_valid(pd->context, attr)) {
        fabric_abuse(EINVAL, "an address handle's path is not valid");
        return NULL;
    }

    fabric_ah_t *ah = fabric_alloc(sizeof(*ah));
    *ah             = (fabric_ah_t){{pd->context, pd, 0}, *attr};
    ((fabric_pd_t *)pd)->users++;
    return &ah->ibv;
}

int ibv_destroy_ah(struct ibv_ah *ah)
{
    FABRIC_LOCKED;

    ((fabric_pd_t *)ah->pd)->users--;
    fabric_free(ah, sizeof(fabric_ah_t));
    return 0;
}
