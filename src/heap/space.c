/*
 * space.c - see space.h.
 *
 * Nothing is reserved ahead, which would count against ulimit -v and be filled by mlockall(). The
 * heap starts far from everything else instead, and grows in place.
 */
#include <heap/space.h>

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define HEAP_MIN_SIZE       (UINT64_C(64) << 20)
#define HEAP_BASE_ALIGNMENT (UINT64_C(1) << 30)

/* Scripts and programs pick low descriptors by number. */
#define HEAP_MIN_DESCRIPTOR 60

heap_space_t heap_space = {.heap.fd = -1, .lock = PTHREAD_MUTEX_INITIALIZER};

static void *heap_address_or_null(long result)
{
    return (result == -1) ? NULL : (void *)result;
}

void *heap_map(void *hint, size_t size, int flags, int fd)
{
    return heap_address_or_null(
        syscall(SYS_mmap, hint, size, (long)(PROT_READ | PROT_WRITE), (long)flags, (long)fd, 0L));
}

void *heap_remap(void *address, size_t old_size, size_t new_size, int flags, void *target)
{
    return heap_address_or_null(
        syscall(SYS_mremap, address, old_size, new_size, (long)flags, target));
}

void heap_unmap(void *address, size_t size)
{
    syscall(SYS_munmap, address, size);
}

void heap_advise(void *address, size_t size, int advice)
{
    syscall(SYS_madvise, address, size, (long)advice);
}

char heap_read_setting(const char *path)
{
    char text[128] = "";
    int fd         = open(path, O_RDONLY | O_CLOEXEC);

    if (fd < 0) {
        return '\0';
    }
    if (read(fd, text, sizeof(text) - 1) < 0) {
        text[0] = '\0';
    }
    close(fd);

    const char *choice = strchr(text, '[');
    return *((choice != NULL) ? choice + 1 : text);
}

/* It only has to differ from that of an earlier process with the same pid. */
static uint32_t heap_file_stamp(void)
{
    struct timespec now;

    clock_gettime(CLOCK_REALTIME, &now);
    return (((uint64_t)now.tv_sec << 30) + now.tv_nsec + getpid()) * 0x9e3779b97f4a7c15 >> 32;
}

const char *heap_file_create(heap_file_t *file)
{
    struct rlimit limit = {RLIM_INFINITY, RLIM_INFINITY};
    struct stat status;
    char name[32];

    getrlimit(RLIMIT_FSIZE, &limit);
    file->size = ((limit.rlim_cur < HEAP_MAX_SIZE) ? limit.rlim_cur : HEAP_MAX_SIZE) &
                 ~(heap_space.page - 1);
    if (file->size < HEAP_MIN_SIZE) {
        return "ulimit -f is below 64 MiB";
    }

    file->stamp = heap_file_stamp();
    snprintf(name, sizeof(name), WEFT_HEAP_NAME_FMT, file->stamp);
    file->fd = memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (file->fd < 0) {
        return (errno == EMFILE) ? "no descriptor is free" : "memfd_create() is refused";
    }
    if ((ftruncate(file->fd, (off_t)file->size) != 0) || (fstat(file->fd, &status) != 0) ||
        (fcntl(file->fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0)) {
        close(file->fd);
        return "its file cannot be sized and sealed";
    }

    int higher = fcntl(file->fd, F_DUPFD_CLOEXEC, HEAP_MIN_DESCRIPTOR);
    if (higher >= 0) {
        close(file->fd);
        file->fd = higher;
    }
    file->inode = status.st_ino;
    return NULL;
}

void heap_space_adopt(const heap_file_t *file)
{
    heap_space.heap.fd    = file->fd;
    heap_space.heap.stamp = file->stamp;
    heap_space.heap.size  = file->size;
    heap_space.inode      = file->inode;
    heap_space.is_shared  = true;

    /* Dumping a page of the file would allocate it. What grows from this page inherits that. */
    heap_advise(heap_space.heap.base + heap_space_used(), heap_space.page, MADV_DONTDUMP);
}

bool heap_space_has_descriptor(void)
{
    struct stat status;

    return (fstat(heap_space.heap.fd, &status) == 0) && (status.st_ino == heap_space.inode) &&
           ((size_t)status.st_size == heap_space.heap.size);
}

static const char *heap_space_map(void)
{
    void *base = (void *)(((uintptr_t)&heap_space / 2) & ~(HEAP_BASE_ALIGNMENT - 1));
    heap_file_t file;

    /* There the first touch of a page can be refused, with SIGBUS, long after malloc returned. */
    if (heap_read_setting("/proc/sys/vm/overcommit_memory") == '2') {
        return "vm.overcommit_memory is 2";
    }

    const char *obstacle = heap_file_create(&file);
    if (obstacle != NULL) {
        return obstacle;
    }

    /* Growing by the second page shows that growing works at all; emulators may refuse it. */
    void *found = heap_map(base, heap_space.page, MAP_SHARED, file.fd);
    if ((found != base) ||
        (heap_remap(base, heap_space.page, 2 * heap_space.page, 0, NULL) == NULL)) {
        if (found != NULL) {
            heap_unmap(found, heap_space.page);
        }
        close(file.fd);
        return "its addresses cannot be mapped";
    }
    heap_space.heap.base = base;
    heap_space.heap.used = heap_space.page;
    heap_space_adopt(&file);
    return NULL;
}

void heap_space_start(void)
{
    pthread_mutex_lock(&heap_space.lock);
    heap_space.page     = getpagesize();
    heap_space.obstacle = heap_space_map();
    pthread_mutex_unlock(&heap_space.lock);
}

void *heap_space_take(size_t size, size_t alignment)
{
    weft_heap_t *heap = &heap_space.heap;
    size_t page       = heap_space.page;
    void *block       = NULL;

    if (!heap_space.is_shared || (size > heap->size) || (alignment > heap->size)) {
        return NULL;
    }

    pthread_mutex_lock(&heap_space.lock);
    char *end   = heap->base + heap_space_used();
    size_t skip = -(uintptr_t)end & (alignment - 1);
    if ((heap_space_used() + skip + size + page <= heap->size) &&
        (heap_remap(end, page, skip + size + page, 0, NULL) != NULL)) {
        block = end + skip;
        heap->used += skip + size;
    }
    pthread_mutex_unlock(&heap_space.lock);
    return block;
}

/* Through the C library, where an MPI's registration cache listens for it. */
bool heap_space_release(void *address, size_t size)
{
    /* The advice would punch a hole in a file of the program's that is mapped there. */
    if (heap_space.heap.is_overlaid) {
        if (heap_space_has_descriptor()) {
            fallocate(heap_space.heap.fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
                      (char *)address - heap_space.heap.base, (off_t)size);
        }
        return false;
    }
    return madvise(address, size, heap_space.is_shared ? MADV_REMOVE : MADV_DONTNEED) == 0;
}
