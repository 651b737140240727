/*
 * snapshot.c - see snapshot.h.
 */
#include <heap/snapshot.h>

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/sysinfo.h>
#include <unistd.h>

/* A process has fewer mappings than this, unless vm.max_map_count was raised. */
#define HEAP_MAX_PROTECTED 65536

/* Pages to which the program has given a protection of its own, such as guard pages. */
typedef struct {
    void *start;
    size_t length;
    int protection;
} heap_protected_t;

/* Pages of zeros are left out, so that they take no memory in the child. */
static void heap_snapshot_copy_range(char *to, const char *from, size_t start, size_t end)
{
    size_t page = heap_space.page;

    for (size_t at = start; at < end; at += page) {
        if ((from[at] != 0) || (memcmp(from + at, from + at + 1, page - 1) != 0)) {
            memcpy(to + at, from + at, page);
        }
    }
}

/* With no descriptor, a page that is not in memory is known to be a hole only if none is in swap.
 */
static void heap_snapshot_copy_resident(char *to, char *from, size_t length)
{
    size_t page = heap_space.page;
    unsigned char pages[512];
    struct sysinfo system;
    bool has_swap = (sysinfo(&system) != 0) || (system.totalswap > 0);

    for (size_t at = 0, step; at < length; at += step) {
        step = (length - at < sizeof(pages) * page) ? length - at : sizeof(pages) * page;
        if (has_swap || (mincore(from + at, step, pages) != 0)) {
            memset(pages, 1, sizeof(pages));
        }
        for (size_t i = 0; i < step / page; i++) {
            if (pages[i] & 1) {
                heap_snapshot_copy_range(to, from, at + i * page, at + (i + 1) * page);
            }
        }
    }
}

/* Reading a hole would fill it. */
static void heap_snapshot_copy(char *to, char *from, size_t length)
{
    int fd    = heap_space.heap.fd;
    size_t at = 0;

    if (!heap_space_has_descriptor()) {
        heap_snapshot_copy_resident(to, from, length);
        return;
    }
    while (at < length) {
        off_t start = lseek(fd, (off_t)at, SEEK_DATA);
        if ((start < 0) && (errno == ENXIO)) {
            return;
        }

        off_t hole = (start < 0) ? -1 : lseek(fd, start, SEEK_HOLE);
        size_t end = ((hole < 0) || ((size_t)hole > length)) ? length : (size_t)hole;
        heap_snapshot_copy_range(to, from, (start < 0) ? at : (size_t)start, end);
        at = end;
    }
}

static void heap_snapshot_make_room(heap_snapshot_t *snapshot)
{
    snapshot->obstacle = heap_file_create(&snapshot->file);
    if ((snapshot->obstacle == NULL) && (snapshot->file.size < snapshot->length)) {
        close(snapshot->file.fd);
        snapshot->obstacle = "ulimit -f was below its size at a fork";
    }
    snapshot->copy =
        (snapshot->obstacle == NULL)
            ? heap_map(NULL, snapshot->length, MAP_SHARED, snapshot->file.fd)
            : heap_map(NULL, snapshot->length, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1);
}

void heap_snapshot_take(heap_snapshot_t *snapshot)
{
    snapshot->length = heap_space_used() + heap_space.page;
    heap_snapshot_make_room(snapshot);
    if (snapshot->copy == NULL) {
        return;
    }

    /* A second mapping, since parts of the first may be unreadable. */
    char *whole = heap_remap(heap_space.heap.base, 0, snapshot->length, MREMAP_MAYMOVE, NULL);
    if (whole == NULL) {
        heap_unmap(snapshot->copy, snapshot->length);
        snapshot->copy = NULL;
        return;
    }
    heap_snapshot_copy(snapshot->copy, whole, heap_space_used());
    heap_unmap(whole, snapshot->length);
}

void heap_snapshot_drop(const heap_snapshot_t *snapshot)
{
    if (snapshot->copy != NULL) {
        heap_unmap(snapshot->copy, snapshot->length);
    }
    if (snapshot->obstacle == NULL) {
        close(snapshot->file.fd);
    }
}

/* Given the start of a line of /proc/self/maps, as in "3f80-3f90 r--s". */
static bool heap_snapshot_parse(const char *line, heap_protected_t *range)
{
    char *rest;
    uintptr_t start = strtoul(line, &rest, 16);
    uintptr_t end   = strtoul(rest + 1, &rest, 16);

    *range = (heap_protected_t){(void *)start, end - start,
                                ((rest[1] == 'r') ? PROT_READ : 0) |
                                    ((rest[2] == 'w') ? PROT_WRITE : 0) |
                                    ((rest[3] == 'x') ? PROT_EXEC : 0)};
    return heap_space_contains(range->start) && (range->protection != (PROT_READ | PROT_WRITE));
}

static size_t heap_snapshot_list_protected(heap_protected_t *ranges)
{
    int fd = open("/proc/self/maps", O_RDONLY | O_CLOEXEC);
    char text[1024], line[48] = "";
    size_t count = 0, column = 0;
    ssize_t length;

    if (fd < 0) {
        return 0;
    }
    while ((length = read(fd, text, sizeof(text))) > 0) {
        for (ssize_t i = 0; (i < length) && (count < HEAP_MAX_PROTECTED); i++) {
            if (text[i] == '\n') {
                count += heap_snapshot_parse(line, &ranges[count]);
                column = 0;
            } else if (column < sizeof(line) - 1) {
                line[column++] = text[i];
            }
        }
    }
    close(fd);
    return count;
}

bool heap_snapshot_install(const heap_snapshot_t *snapshot)
{
    const size_t list_size = HEAP_MAX_PROTECTED * sizeof(heap_protected_t);

    if (heap_space_has_descriptor()) {
        close(heap_space.heap.fd);
    }

    heap_protected_t *ranges = heap_map(NULL, list_size, MAP_PRIVATE | MAP_ANONYMOUS, -1);
    size_t count             = (ranges != NULL) ? heap_snapshot_list_protected(ranges) : 0;
    if ((snapshot->copy == NULL) ||
        (heap_remap(snapshot->copy, snapshot->length, snapshot->length,
                    MREMAP_MAYMOVE | MREMAP_FIXED, heap_space.heap.base) == NULL)) {
        return false;
    }
    for (size_t i = 0; i < count; i++) {
        mprotect(ranges[i].start, ranges[i].length, ranges[i].protection);
    }
    if (ranges != NULL) {
        heap_unmap(ranges, list_size);
    }

    heap_space.obstacle  = snapshot->obstacle;
    heap_space.is_shared = false;
    heap_space.heap.fd   = -1;
    if (snapshot->obstacle == NULL) {
        heap_space_adopt(&snapshot->file);
    }
    return true;
}
