/*
 * mm_posix.c - the "posix" mapper: a segment is a sealed memfd.
 *
 * A peer opens it through /proc, which works even while the owner is stopped, or else asks the
 * owner's agent. The memfd's name holds the whole id, so a reused pid or descriptor never matches.
 */
#include "mm_iface.h"
#include "mm_md.h"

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

static const char *uct_posix_size_and_map(uct_mm_seg_t *seg, int fd)
{
    /* Left to the kernel, this check raises SIGXFSZ. */
    if (seg->size > uct_posix_max_size()) {
        errno = EFBIG;
        return "ftruncate";
    }
    if (ftruncate(fd, seg->size) != 0) {
        return "ftruncate";
    }
    if (!uct_posix_may_be_sparse() && (TEMP_FAILURE_RETRY(fallocate(fd, 0, 0, seg->size)) != 0)) {
        return "fallocate";
    }
    if (fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0) {
        return "sealing";
    }

    return uct_mm_seg_map_file(seg, fd) ? NULL : "mmap";
}

static const char *uct_posix_create(uct_mm_seg_t *seg, bool huge)
{
    char name[UCT_POSIX_PATH_MAX];

    seg->id.stamp = ucs_random_u64();
    snprintf(name, sizeof(name), UCT_POSIX_NAME_FMT, UCT_POSIX_NAME_ARG(&seg->id));

    int fd = memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING | (huge ? MFD_HUGETLB : 0));
    if (fd < 0) {
        return "memfd_create";
    }

    const char *failed = uct_posix_size_and_map(seg, fd);
    if (failed != NULL) {
        int error = errno;
        close(fd);
        errno = error;
        return failed;
    }

    seg->file.fd = seg->id.handle = fd;
    return NULL;
}

/* Looks before it opens: the descriptor may by now be a device or a pipe of another process. */
static int uct_posix_open_by_proc(const uct_mm_seg_id_t *id)
{
    char path[UCT_POSIX_PATH_MAX], expected[UCT_POSIX_PATH_MAX], target[UCT_POSIX_PATH_MAX];

    snprintf(path, sizeof(path), "/proc/%d/fd/%d", uct_mm_process_pid(id->process), id->handle);
    int path_fd = open(path, O_PATH | O_CLOEXEC);
    if (path_fd < 0) {
        return -1;
    }

    snprintf(path, sizeof(path), "/proc/thread-self/fd/%d", path_fd);
    int length =
        snprintf(expected, sizeof(expected), "/memfd:" UCT_POSIX_NAME_FMT, UCT_POSIX_NAME_ARG(id));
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

    seg->size = file.st_size;
    return uct_mm_seg_map_file(seg, fd) ? UCS_OK : uct_mm_sys_error("map a peer's shared memory");
}

static ucs_status_t uct_posix_attach(uct_mm_seg_t *seg)
{
    int fd = uct_posix_open_by_proc(&seg->id);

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
    .create   = uct_posix_create,
    .attach   = uct_posix_attach,
    .unmap    = uct_posix_unmap,
    .max_size = uct_posix_max_size,
};

/* A sandbox may refuse the call. Where it does not, these flags are merely invalid. */
static ucs_status_t uct_posix_query_devices(uct_md_h md, uct_device_list_t *list)
{
    if ((memfd_create("", UINT_MAX) < 0) && ((errno == ENOSYS) || (errno == EPERM))) {
        ucs_diag("posix has no device, since memfd_create() is refused: %m");
        return UCS_OK;
    }
    return uct_sm_query_devices(md, list);
}

static uct_tl_t uct_posix_tl = UCT_MM_TL("posix", "POSIX_", uct_posix_query_devices);

uct_mm_component_t uct_posix_component =
    UCT_MM_COMPONENT("posix", "POSIX_", &uct_posix_tl, &uct_posix_mapper);
