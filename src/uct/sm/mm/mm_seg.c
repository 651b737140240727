/*
 * mm_seg.c - the segments that this process maps.
 */
#include "mm_seg.h"

#include <ucs/datastruct/hash.h>
#include <ucs/debug/log.h>
#include <ucs/sys/math.h>
#include <ucs/sys/sys.h>

#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Each is a mapping, and the kernel allows a process 65,530 by default. */
#define UCT_MM_MAX_ATTACHED_PARTS 16384

static struct {
    pthread_mutex_t lock;
    ucs_hash_t shared; /* Those that an attach may use. One that is missing is mapped again. */
    atomic_uint attached_parts;
} uct_mm_segs = {.lock = PTHREAD_MUTEX_INITIALIZER};

static void uct_mm_fork_prepare(void)
{
    pthread_mutex_lock(&uct_mm_segs.lock);
}

static void uct_mm_fork_finish(void)
{
    pthread_mutex_unlock(&uct_mm_segs.lock);
}

static void uct_mm_fork_child(void)
{
    ucs_hash_cleanup(&uct_mm_segs.shared);
    uct_mm_fork_finish();
}

__attribute__((constructor)) static void uct_mm_fork_init(void)
{
    pthread_atfork(uct_mm_fork_prepare, uct_mm_fork_finish, uct_mm_fork_child);
}

static uct_mm_seg_t *uct_mm_seg_new(const uct_mm_mapper_t *mapper)
{
    uct_mm_seg_t *seg = malloc(sizeof(*seg));
    if (seg == NULL) {
        ucs_error("cannot allocate a record of shared memory");
        return NULL;
    }

    *seg = (uct_mm_seg_t){.mapper = mapper, .refs = 1};
    return seg;
}

bool uct_mm_seg_map_file(uct_mm_seg_t *seg, int fd)
{
    const int access = PROT_READ | PROT_WRITE;

    /* Under mlockall(), the kernel fills a new mapping at once unless it is inaccessible. */
    seg->base = mmap(seg->base, seg->size, seg->is_sparse ? PROT_NONE : access,
                     MAP_SHARED | (seg->fixed ? MAP_FIXED : 0), fd,
                     uct_mm_seg_is_heap(seg) ? 0 : seg->offset);
    if ((seg->base == MAP_FAILED) || !seg->is_sparse) {
        return seg->base != MAP_FAILED;
    }

    syscall(SYS_munlock, seg->base, seg->size); /* Sanitizers make the function do nothing. */
    if (mprotect(seg->base, seg->size, access) != 0) {
        munmap(seg->base, seg->size);
        return false;
    }
    return true;
}

static uint64_t uct_mm_seg_key(const uct_mm_seg_id_t *id, size_t offset)
{
    return id->process +
           ((((uint64_t)id->stamp << 32) | (uint32_t)id->handle) + offset) * 0x9e3779b97f4a7c15;
}

/* Needs the lock. */
static void uct_mm_seg_unlist(const uct_mm_seg_t *seg)
{
    uint64_t key = uct_mm_seg_key(&seg->id, seg->offset);

    if (ucs_hash_get(&uct_mm_segs.shared, key) == seg) {
        ucs_hash_del(&uct_mm_segs.shared, key);
    }
    if (uct_mm_segs.shared.count == 0) {
        ucs_hash_cleanup(&uct_mm_segs.shared);
    }
}

/* A segment that has just been mapped. */
static void uct_mm_seg_list(uct_mm_seg_t *seg)
{
    seg->mapped = seg->size;
    if (seg->is_sparse) {
        madvise(seg->base, seg->size, MADV_DONTDUMP);
    }
    if (!seg->fixed) {
        pthread_mutex_lock(&uct_mm_segs.lock);
        ucs_hash_put(&uct_mm_segs.shared, uct_mm_seg_key(&seg->id, seg->offset), seg);
        pthread_mutex_unlock(&uct_mm_segs.lock);
    }
}

/* Returns what failed, as the mapper does. */
static const char *uct_mm_seg_try(uct_mm_seg_t *seg, const uct_mm_seg_params_t *params, bool huge)
{
    size_t page = huge ? ucs_get_huge_page_size() : ucs_get_page_size();

    errno = (params->size > PTRDIFF_MAX) ? ENOMEM : EINVAL;
    if ((page == 0) || (params->size > PTRDIFF_MAX)) {
        return "sizing";
    }

    /* A fixed segment must not spill over its neighbours in order to fill a huge page. */
    if (seg->fixed && (((uintptr_t)params->address | (huge ? params->size : 0)) % page != 0)) {
        return "aligning";
    }

    seg->base = params->address;
    seg->size = ucs_align_up(params->size, page);
    return seg->mapper->create(seg, huge);
}

static const char *uct_mm_seg_remedy(int error, bool huge)
{
    if (error == EFBIG) {
        return "; raise the limit on file size (ulimit -f)";
    }
    if (huge && (error != EMFILE)) {
        return "; add huge pages (vm.nr_hugepages) or set UCX_MM_HUGETLB_MODE=try";
    }
    if (error == ENOSPC) {
        return "; see the limits kernel.shmmni, kernel.shmall and vm.overcommit_memory";
    }
    return ucs_errno_hint(error);
}

static ucs_status_t uct_mm_seg_map_new(uct_mm_seg_t *seg, const uct_mm_seg_params_t *params)
{
    bool must_be_huge = params->hugetlb == UCS_YES;

    if ((params->hugetlb == UCS_TRY) && (uct_mm_seg_try(seg, params, true) == NULL)) {
        return UCS_OK;
    }

    const char *failed = uct_mm_seg_try(seg, params, must_be_huge);
    if (failed == NULL) {
        return UCS_OK;
    }

    int error = errno;
    ucs_log(params->quiet ? UCS_LOG_LEVEL_DIAG : UCS_LOG_LEVEL_ERROR,
            "cannot allocate %zu bytes of shared memory: %s failed: %s%s", params->size, failed,
            strerror(error), uct_mm_seg_remedy(error, must_be_huge));
    return (error == EMFILE) ? ucs_errno_status(error) : UCS_ERR_NO_MEMORY;
}

/* The program needs the last quarter more than it needs its memory to be shared. */
static bool uct_mm_seg_takes_last_descriptors(const uct_mm_seg_t *seg)
{
    static atomic_bool has_warned;
    struct rlimit limit;

    if (!seg->mapper->has_descriptors || (getrlimit(RLIMIT_NOFILE, &limit) != 0) ||
        ((rlim_t)seg->id.handle < limit.rlim_cur - limit.rlim_cur / 4)) {
        return false;
    }
    if (!atomic_exchange(&has_warned, true)) {
        ucs_warn("descriptors are running short, so further allocations are not in shared memory, "
                 "and peers reach them more slowly; raise ulimit -n");
    }
    return true;
}

ucs_status_t uct_mm_seg_create(const uct_mm_mapper_t *mapper, const uct_mm_seg_params_t *params,
                               uct_mm_seg_t **seg_p)
{
    uct_mm_seg_t *seg = uct_mm_seg_new(mapper);
    if (seg == NULL) {
        return UCS_ERR_NO_MEMORY;
    }

    ucs_status_t status = uct_mm_agent_hold(params->dir, &seg->id.process);
    if (status != UCS_OK) {
        goto err_free;
    }

    seg->is_own    = true;
    seg->is_sparse = params->is_inbox;
    seg->fixed     = params->address != NULL;
    status         = uct_mm_seg_map_new(seg, params);
    if (status != UCS_OK) {
        goto err_release_agent;
    }

    uct_mm_seg_list(seg);
    if (!params->is_inbox && !seg->fixed && uct_mm_seg_takes_last_descriptors(seg)) {
        uct_mm_seg_destroy(seg);
        return UCS_ERR_NO_MEMORY;
    }
    *seg_p = seg;
    return UCS_OK;

err_release_agent:
    uct_mm_agent_release();
err_free:
    free(seg);
    return status;
}

bool uct_mm_seg_is_inherited(const uct_mm_seg_t *seg)
{
    return uct_mm_agent_is_inherited(seg->id.process);
}

void uct_mm_seg_destroy(uct_mm_seg_t *seg)
{
    pthread_mutex_lock(&uct_mm_segs.lock);
    uct_mm_seg_unlist(seg);
    pthread_mutex_unlock(&uct_mm_segs.lock);

    if (seg->mapper->withdraw != NULL) {
        seg->mapper->withdraw(seg);
    }
    if (!uct_mm_seg_is_inherited(seg)) {
        uct_mm_agent_release();
    }
    uct_mm_seg_detach(seg);
}

static uct_mm_seg_t *uct_mm_seg_find(const uct_mm_mapper_t *mapper, const uct_mm_seg_id_t *id,
                                     size_t offset)
{
    pthread_mutex_lock(&uct_mm_segs.lock);
    uct_mm_seg_t *seg = ucs_hash_get(&uct_mm_segs.shared, uct_mm_seg_key(id, offset));
    bool found        = (seg != NULL) && (memcmp(&seg->id, id, sizeof(*id)) == 0) &&
                 (seg->offset == offset) && (seg->mapper == mapper);
    if (found) {
        ++seg->refs;
    }
    pthread_mutex_unlock(&uct_mm_segs.lock);
    return found ? seg : NULL;
}

static bool uct_mm_seg_may_attach_part(void)
{
    static atomic_bool has_warned;

    if (atomic_load(&uct_mm_segs.attached_parts) < UCT_MM_MAX_ATTACHED_PARTS) {
        return true;
    }
    if (!atomic_exchange(&has_warned, true)) {
        ucs_warn("%d regions of peers are mapped already; further ones are reached more slowly",
                 UCT_MM_MAX_ATTACHED_PARTS);
    }
    return false;
}

/* Holds no lock while it attaches, since the owner may be asking us for a segment meanwhile. Two
 * threads that race therefore get a mapping each, which does no harm. */
ucs_status_t uct_mm_seg_attach_part(const uct_mm_mapper_t *mapper, const uct_mm_seg_id_t *id,
                                    size_t offset, size_t size, uct_mm_seg_t **seg_p)
{
    *seg_p = uct_mm_seg_find(mapper, id, offset);
    if (*seg_p != NULL) {
        return UCS_OK;
    }
    if ((offset != 0) && (!mapper->has_descriptors || !uct_mm_seg_may_attach_part())) {
        return UCS_ERR_UNREACHABLE;
    }

    uct_mm_seg_t *seg = uct_mm_seg_new(mapper);
    if (seg == NULL) {
        return UCS_ERR_NO_MEMORY;
    }

    seg->id             = *id;
    seg->offset         = offset;
    seg->size           = size;
    seg->is_sparse      = true;
    ucs_status_t status = mapper->attach(seg);
    if (status != UCS_OK) {
        ucs_diag("cannot attach shared memory of process %d: %s", uct_mm_process_pid(id->process),
                 (status == UCS_ERR_UNREACHABLE)
                     ? "it is gone, or belongs to another user or container"
                     : ucs_status_string(status));
        free(seg);
        return status;
    }

    atomic_fetch_add(&uct_mm_segs.attached_parts, offset != 0);
    uct_mm_seg_list(seg);
    *seg_p = seg;
    return UCS_OK;
}

ucs_status_t uct_mm_seg_attach(const uct_mm_mapper_t *mapper, const uct_mm_seg_id_t *id,
                               uct_mm_seg_t **seg_p)
{
    return uct_mm_seg_attach_part(mapper, id, 0, 0, seg_p);
}

static void uct_mm_view_unmap(uct_mm_view_t view)
{
    size_t skew = (uintptr_t)view.address % ucs_get_page_size();

    if (view.address != NULL) {
        munmap((char *)view.address - skew, skew + view.size);
    }
}

void uct_mm_seg_detach(uct_mm_seg_t *seg)
{
    pthread_mutex_lock(&uct_mm_segs.lock);
    bool last = --seg->refs == 0;
    if (last) {
        uct_mm_seg_unlist(seg);
    }
    pthread_mutex_unlock(&uct_mm_segs.lock);

    if (last) {
        atomic_fetch_sub(&uct_mm_segs.attached_parts, !seg->is_own && (seg->offset != 0));
        if (seg->wide != NULL) {
            munmap(seg->wide, seg->wide_size);
        }
        for (unsigned i = 0; i < UCT_MM_SPARE_VIEWS; ++i) {
            uct_mm_view_unmap(seg->spare_views[i]);
        }
        seg->mapper->unmap(seg);
        free(seg);
    }
}

/* Maps a range anew, with no descriptor. Its first page must be mapped already. */
static char *uct_mm_seg_map_again(const uct_mm_seg_t *seg, size_t start, size_t end)
{
    char *address = mremap((char *)seg->base + start, 0, end - start, MREMAP_MAYMOVE);

    return (address != MAP_FAILED) ? address : NULL;
}

/* Cutting the tail off would leave a gap after each peer, and so a page table for each. */
void uct_mm_seg_narrow(uct_mm_seg_t *seg, size_t size)
{
    char *front;

    size = ucs_align_up(size, ucs_get_page_size());
    pthread_mutex_lock(&uct_mm_segs.lock);
    /* Huge pages, valgrind and emulators allow no second mapping. */
    if (!seg->is_own && (seg->refs == 1) && (seg->mapped == seg->size) && (size < seg->size) &&
        ((front = uct_mm_seg_map_again(seg, 0, size)) != NULL)) {
        seg->mapper->unmap(seg);
        seg->base   = front;
        seg->mapped = size;
    }
    pthread_mutex_unlock(&uct_mm_segs.lock);
}

void *uct_mm_seg_widen(uct_mm_seg_t *seg, size_t size)
{
    pthread_mutex_lock(&uct_mm_segs.lock);
    if (seg->wide == NULL) {
        seg->wide      = uct_mm_seg_map_again(seg, 0, size);
        seg->wide_size = size;
    }

    void *wide = (size <= seg->wide_size) ? seg->wide : NULL;
    pthread_mutex_unlock(&uct_mm_segs.lock);
    return wide;
}

void uct_mm_seg_shut(uct_mm_seg_t *seg, size_t offset)
{
    offset = ucs_align_up(offset, ucs_get_page_size());
    if ((offset < seg->size) &&
        (mprotect((char *)seg->base + offset, seg->size - offset, PROT_NONE) == 0)) {
        atomic_store(&seg->shut, seg->size - offset);
    }
}

/* Threads that race may leave the count too high, which only costs another call. */
void *uct_mm_seg_reach(uct_mm_seg_t *seg, size_t offset, size_t size)
{
    if (offset + size > seg->size - atomic_load(&seg->shut)) {
        size_t end = ucs_align_up(offset + size, ucs_get_page_size());

        /* It moves the border between two mappings, and so runs into no limit. */
        if (mprotect(seg->base, end, PROT_READ | PROT_WRITE) != 0) {
            ucs_fatal("cannot make shared memory accessible: %m");
        }
        atomic_store(&seg->shut, seg->size - end);
    }
    return (char *)seg->base + offset;
}

static void *uct_mm_seg_take_spare_view(uct_mm_seg_t *seg, size_t offset, size_t size)
{
    void *address = NULL;

    pthread_mutex_lock(&uct_mm_segs.lock);
    for (unsigned i = 0; (i < UCT_MM_SPARE_VIEWS) && (address == NULL); ++i) {
        uct_mm_view_t *view = &seg->spare_views[i];

        if ((view->offset == offset) && (view->size == size)) {
            address = view->address;
            *view   = (uct_mm_view_t){0};
        }
    }
    pthread_mutex_unlock(&uct_mm_segs.lock);
    return address;
}

void *uct_mm_seg_view(uct_mm_seg_t *seg, size_t offset, size_t size, bool *is_new_p)
{
    size_t page = ucs_get_page_size();

    *is_new_p = offset + size > seg->mapped;
    if (!*is_new_p) {
        return uct_mm_seg_reach(seg, offset, size);
    }

    char *address = uct_mm_seg_take_spare_view(seg, offset, size);
    if (address != NULL) {
        return address;
    }

    size_t first = ucs_align_down(offset, page);
    size_t start = ucs_min(first, seg->mapped - page);
    address      = uct_mm_seg_map_again(seg, start, ucs_align_up(offset + size, page));
    if (address == NULL) {
        return NULL;
    }
    if (start < first) {
        munmap(address, first - start);
    }
    return address + (offset - start);
}

/* Senders take the lowest ring that is free, so the view that lies furthest on is let go. */
void uct_mm_seg_unview(uct_mm_seg_t *seg, uct_mm_view_t view)
{
    pthread_mutex_lock(&uct_mm_segs.lock);
    for (unsigned i = 0; (i < UCT_MM_SPARE_VIEWS) && (view.address != NULL); ++i) {
        uct_mm_view_t spare = seg->spare_views[i];

        if ((spare.address == NULL) || (spare.offset > view.offset)) {
            seg->spare_views[i] = view;
            view                = spare;
        }
    }
    pthread_mutex_unlock(&uct_mm_segs.lock);
    uct_mm_view_unmap(view);
}
