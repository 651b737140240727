/*
 * mm_posix.c - the "posix" mapper: a segment is a sealed memfd, or a part of one.
 *
 * A peer opens it through /proc, which works even while the owner is stopped, or else asks the
 * owner's agent. The memfd's name holds the whole id, so a reused pid or descriptor never matches.
 */
#include "mm_iface.h"
#include "mm_md.h"
#include "mm_store.h"

#include <ucs/sys/sys.h>

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#define UCT_POSIX_NAME_FMT      "weft-%016" PRIx64 "-%08" PRIx32
#define UCT_POSIX_NAME_ARG(_id) (_id)->process, (_id)->stamp
#define UCT_POSIX_PATH_MAX      64
#define UCT_POSIX_MIN_FILE_SIZE UCS_MBYTE /* The smallest inbox fits. */

/* Under strict accounting, the first touch of a sparse page can be refused, with SIGBUS. */
static bool uct_posix_may_be_sparse(void)
{
    char mode[8];

    return (ucs_read_file_str(mode, sizeof(mode), "/proc/sys/vm/overcommit_memory") < 1) ||
           (mode[0] != '2');
}

static size_t uct_posix_max_size(void)
{
    struct rlimit limit;

    return (getrlimit(RLIMIT_FSIZE, &limit) == 0) ? limit.rlim_cur : SIZE_MAX;
}

static const char *uct_posix_size_file(int fd, size_t size)
{
    /* Left to the kernel, this check raises SIGXFSZ. */
    if (size > uct_posix_max_size()) {
        errno = EFBIG;
        return "ftruncate";
    }
    if (ftruncate(fd, size) != 0) {
        return "ftruncate";
    }
    return (fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) == 0) ? NULL
                                                                                    : "sealing";
}

static const char *uct_posix_make_file(uct_mm_seg_id_t *id, size_t size, unsigned flags)
{
    char name[UCT_POSIX_PATH_MAX];

    id->stamp = ucs_random_u64();
    snprintf(name, sizeof(name), UCT_POSIX_NAME_FMT, UCT_POSIX_NAME_ARG(id));
    id->handle = memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING | flags);
    if (id->handle < 0) {
        return "memfd_create";
    }

    const char *failed = uct_posix_size_file(id->handle, size);
    if (failed != NULL) {
        int error = errno;
        close(id->handle);
        errno = error;
    }
    return failed;
}

static const char *uct_posix_make_store(uct_mm_seg_id_t *id, size_t size)
{
    return uct_posix_make_file(id, size, 0);
}

static const char *uct_posix_find_room(uct_mm_seg_t *seg, bool huge)
{
    size_t max_size = uct_posix_max_size();

    if (!huge && !seg->is_sparse && uct_mm_store_takes(seg->size, max_size)) {
        return uct_mm_store_take(seg, max_size, uct_posix_make_store);
    }

    const char *failed = uct_posix_make_file(&seg->id, seg->size, huge ? MFD_HUGETLB : 0);
    if (failed == NULL) {
        seg->file = (uct_mm_offer_t){.fd = seg->id.handle, .stamp = seg->id.stamp};
        uct_mm_offer_add(&seg->file);
    }
    return failed;
}

static void uct_posix_withdraw(uct_mm_seg_t *seg)
{
    if (seg->store != NULL) {
        uct_mm_store_give_back(seg);
    } else {
        uct_mm_offer_remove(&seg->file);
    }
}

static const char *uct_posix_map_own(uct_mm_seg_t *seg)
{
    if (!uct_posix_may_be_sparse() &&
        (TEMP_FAILURE_RETRY(fallocate(seg->id.handle, 0, seg->offset, seg->size)) != 0)) {
        return "fallocate";
    }
    return uct_mm_seg_map_file(seg, seg->id.handle) ? NULL : "mmap";
}

static const char *uct_posix_create(uct_mm_seg_t *seg, bool huge)
{
    const char *failed = uct_posix_find_room(seg, huge);
    if (failed != NULL) {
        return failed;
    }

    failed = uct_posix_map_own(seg);
    if (failed != NULL) {
        int error = errno;
        uct_posix_withdraw(seg);
        errno = error;
    } else if (seg->store != NULL) {
        uct_mm_store_note_mapping(seg);
    }
    return failed;
}

/* Looks before it opens: the descriptor may by now be a device or a pipe of another process. */
static int uct_posix_open_by_proc(const uct_mm_seg_t *seg)
{
    const uct_mm_seg_id_t *id = &seg->id;
    char path[UCT_POSIX_PATH_MAX], expected[UCT_POSIX_PATH_MAX], target[UCT_POSIX_PATH_MAX];

    snprintf(path, sizeof(path), "/proc/%d/fd/%d", uct_mm_process_pid(id->process), id->handle);
    int path_fd = open(path, O_PATH | O_CLOEXEC);
    if (path_fd < 0) {
        return -1;
    }

    snprintf(path, sizeof(path), "/proc/thread-self/fd/%d", path_fd);
    int length = uct_mm_seg_is_heap(seg)
                     ? snprintf(expected, sizeof(expected), "/memfd:" WEFT_HEAP_NAME_FMT, id->stamp)
                     : snprintf(expected, sizeof(expected), "/memfd:" UCT_POSIX_NAME_FMT,
                                UCT_POSIX_NAME_ARG(id));
    bool found = (readlink(path, target, sizeof(target)) >= length) &&
                 (memcmp(target, expected, length) == 0);
    int fd = found ? open(path, O_RDWR | O_CLOEXEC) : -1;

    close(path_fd);
    return fd;
}

static ucs_status_t uct_posix_map_peer(uct_mm_seg_t *seg, int fd)
{
    int seals = fcntl(fd, F_GET_SEALS);
    struct stat file;

    if ((seals < 0) || !(seals & F_SEAL_SHRINK) || (fstat(fd, &file) != 0) ||
        (file.st_uid != geteuid())) {
        return UCS_ERR_UNREACHABLE;
    }

    if (seg->offset == 0) {
        seg->size = file.st_size;
    } else if (uct_mm_seg_is_heap(seg)) {
        if ((seg->offset != UCT_MM_HEAP_FRONT(seg->size)) || (seg->size == 0) ||
            (seg->size > (size_t)file.st_size)) {
            return UCS_ERR_UNREACHABLE;
        }
    } else if (!uct_mm_store_has_part(fd, file.st_size, seg)) {
        return UCS_ERR_UNREACHABLE;
    }
    return uct_mm_seg_map_file(seg, fd) ? UCS_OK : uct_mm_sys_error("map a peer's shared memory");
}

static ucs_status_t uct_posix_attach(uct_mm_seg_t *seg)
{
    int fd = uct_posix_open_by_proc(seg);

    seg->was_asked_for = fd < 0;
    ucs_status_t status =
        (fd >= 0) ? UCS_OK : uct_mm_request_file(seg->id.process, seg->id.stamp, &fd);
    if (status == UCS_OK) {
        status = uct_posix_map_peer(seg, fd);
        close(fd);
    }
    return status;
}

static void uct_posix_unmap(uct_mm_seg_t *seg)
{
    munmap(seg->base, seg->mapped);
}

static const uct_mm_mapper_t uct_posix_mapper = {
    .has_descriptors = true,
    .withdraw        = uct_posix_withdraw,
    .create          = uct_posix_create,
    .attach          = uct_posix_attach,
    .unmap           = uct_posix_unmap,
    .max_size        = uct_posix_max_size,
};

const char *uct_posix_obstacle(void)
{
    /* Where a sandbox does not refuse the call, these flags are merely invalid. */
    if ((memfd_create("", UINT_MAX) < 0) && ((errno == ENOSYS) || (errno == EPERM))) {
        return "memfd_create() is refused";
    }
    return (uct_posix_max_size() < UCT_POSIX_MIN_FILE_SIZE) ? "ulimit -f is below 1 MiB" : NULL;
}

static ucs_status_t uct_posix_query_devices(uct_md_h md, uct_device_list_t *list)
{
    const char *obstacle = uct_posix_obstacle();

    if (obstacle != NULL) {
        ucs_diag("posix has no device, since %s", obstacle);
        return UCS_OK;
    }
    return uct_mm_query_devices(md, list);
}

static uct_tl_t uct_posix_tl = UCT_MM_TL("posix", "POSIX_", uct_posix_query_devices);

uct_mm_component_t uct_posix_component =
    UCT_MM_COMPONENT("posix", "POSIX_", &uct_posix_tl, &uct_posix_mapper);
