/*
 * mm_sysv.c - the "sysv" mapper: a segment is System V shared memory, removed as soon as it is
 * made.
 *
 * Linux lets peers attach a removed segment for as long as somebody has it attached. Ids are small
 * and repeat in every IPC namespace, so the stamp digests what the kernel knows of the segment.
 */
#include "mm_iface.h"
#include "mm_md.h"

#include <errno.h>
#include <sys/shm.h>
#include <unistd.h>

static uint32_t uct_sysv_stamp(const struct shmid_ds *info)
{
    const uint64_t facts[] = {uct_sm_namespace_id("ipc"), info->shm_ctime, info->shm_segsz};
    uint64_t digest        = 0;

    for (size_t i = 0; i < ucs_static_array_size(facts); ++i) {
        digest = (digest ^ facts[i]) * 0x9e3779b97f4a7c15;
    }
    return digest >> 32;
}

static void uct_sysv_note_standing_in(void)
{
    static atomic_bool has_warned;
    const char *obstacle = uct_posix_obstacle();

    if ((obstacle != NULL) && !atomic_exchange(&has_warned, true)) {
        ucs_warn("shared memory uses sysv in place of posix, since %s", obstacle);
    }
}

static const char *uct_sysv_create(uct_mm_seg_t *seg, bool huge)
{
    struct shmid_ds info;

    uct_sysv_note_standing_in();

    /* Huge pages are reserved now, since touching one that the pool lacks raises SIGBUS. */
    int id = shmget(IPC_PRIVATE, seg->size, 0600 | (huge ? SHM_HUGETLB : SHM_NORESERVE));
    if (id < 0) {
        return "shmget";
    }

    seg->base = shmat(id, seg->base, seg->fixed ? SHM_REMAP : 0);
    int error = errno;
    shmctl(id, IPC_RMID, NULL);
    if (seg->base == (void *)-1) {
        errno = error;
        return "shmat";
    }
    if (shmctl(id, IPC_STAT, &info) != 0) {
        shmdt(seg->base);
        return "shmctl";
    }

    seg->id.handle = id;
    seg->id.stamp  = uct_sysv_stamp(&info);
    return NULL;
}

/* Once the owner has gone, even the number of its namespace may have passed to another. */
static ucs_status_t uct_sysv_check_owner(uct_mm_process_t process)
{
    int fd;

    ucs_status_t status = uct_mm_socket_open(&fd);
    if (status == UCS_OK) {
        status = uct_mm_process_is_gone(fd, process) ? UCS_ERR_UNREACHABLE : UCS_OK;
        close(fd);
    }
    return status;
}

static ucs_status_t uct_sysv_attach(uct_mm_seg_t *seg)
{
    struct shmid_ds info;

    if ((shmctl(seg->id.handle, IPC_STAT, &info) != 0) || (info.shm_perm.cuid != geteuid()) ||
        (uct_sysv_stamp(&info) != seg->id.stamp)) {
        return UCS_ERR_UNREACHABLE;
    }

    ucs_status_t status = uct_sysv_check_owner(seg->id.process);
    if (status != UCS_OK) {
        return status;
    }

    seg->size = info.shm_segsz;
    seg->base = shmat(seg->id.handle, NULL, 0);
    if (seg->base == (void *)-1) {
        return (errno == ENOMEM) ? uct_mm_sys_error("map a peer's shared memory")
                                 : UCS_ERR_UNREACHABLE;
    }
    return UCS_OK;
}

static void uct_sysv_unmap(uct_mm_seg_t *seg)
{
    shmdt(seg->base);
}

static const uct_mm_mapper_t uct_sysv_mapper = {
    .needs_ipc_namespace = true,
    .create              = uct_sysv_create,
    .attach              = uct_sysv_attach,
    .unmap               = uct_sysv_unmap,
};

static uct_tl_t uct_sysv_tl = UCT_MM_TL("sysv", "SYSV_", uct_mm_query_devices);

uct_mm_component_t uct_sysv_component =
    UCT_MM_COMPONENT("sysv", "SYSV_", &uct_sysv_tl, &uct_sysv_mapper);
