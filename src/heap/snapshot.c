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
#define HEAP_MAX_PARTS 65536

/* One mapping of the heap's file. The program may have changed its protection, as for a guard. */
typedef struct {
    char *start;
    size_t length;
    int protection;
    bool is_dumped;
} heap_part_t;

typedef struct {
    heap_part_t *parts;
    size_t count;
    bool is_in_part; /* the lines that come are about the last part */
} heap_layout_t;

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

/* Takes a line of /proc/self/smaps. Returns false for the first mapping past the heap. */
static bool heap_snapshot_parse(const char *line, heap_layout_t *layout)
{
    char *base = heap_space.heap.base, *rest;

    if (layout->is_in_part && (strncmp(line, "VmFlags:", strlen("VmFlags:")) == 0)) {
        layout->parts[layout->count - 1].is_dumped = strstr(line, " dd") == NULL;
    }

    /* As in "3f80-3f90 r--s 00001000 00:01 77". */
    char *start = (char *)strtoul(line, &rest, 16);
    if (*rest != '-') {
        return true;
    }

    char *end          = (char *)strtoul(rest + 1, &rest, 16);
    const char *access = rest + 1;
    size_t offset      = strtoul(access + strlen("rwxs"), &rest, 16);
    ino_t inode        = strtoul(strchrnul(rest + 1, ' '), NULL, 10);

    layout->is_in_part = (inode == heap_space.inode) && (start == base + offset);
    if (layout->is_in_part) {
        layout->parts[layout->count++] = (heap_part_t){start, end - start,
                                                       ((access[0] == 'r') ? PROT_READ : 0) |
                                                           ((access[1] == 'w') ? PROT_WRITE : 0) |
                                                           ((access[2] == 'x') ? PROT_EXEC : 0),
                                                       true};
    }
    return start <= base + heap_space_used();
}

/* Returns whether the layout is complete. */
static bool heap_snapshot_read_layout(heap_layout_t *layout)
{
    int fd = open("/proc/self/smaps", O_RDONLY | O_CLOEXEC);
    char text[1024], line[128];
    bool is_complete = false;
    size_t column    = 0;
    ssize_t length;

    if (fd < 0) {
        return false;
    }
    while (!is_complete && ((length = read(fd, text, sizeof(text))) > 0)) {
        for (ssize_t i = 0; !is_complete && (i < length) && (layout->count < HEAP_MAX_PARTS); i++) {
            if (text[i] == '\n') {
                line[column] = '\0';
                column       = 0;
                is_complete  = !heap_snapshot_parse(line, layout);
            } else if (column < sizeof(line) - 1) {
                line[column++] = text[i];
            }
        }
    }
    close(fd);
    return is_complete && (layout->count > 0);
}

static bool heap_snapshot_install_part(const heap_snapshot_t *snapshot, heap_part_t part)
{
    if (heap_remap(snapshot->copy + (part.start - heap_space.heap.base), part.length, part.length,
                   MREMAP_MAYMOVE | MREMAP_FIXED, part.start) == NULL) {
        return false;
    }
    mprotect(part.start, part.length, part.protection);
    if (!part.is_dumped) {
        heap_advise(part.start, part.length, MADV_DONTDUMP);
    }
    return true;
}

/* What the program has mapped between the parts stays as the fork left it. */
static bool heap_snapshot_install_parts(const heap_snapshot_t *snapshot)
{
    const size_t size    = HEAP_MAX_PARTS * sizeof(heap_part_t);
    heap_layout_t layout = {.parts = heap_map(NULL, size, MAP_PRIVATE | MAP_ANONYMOUS, -1)};
    heap_part_t whole    = {heap_space.heap.base, snapshot->length, PROT_READ | PROT_WRITE, true};
    bool is_installed    = true;

    if ((layout.parts != NULL) && heap_snapshot_read_layout(&layout)) {
        for (size_t i = 0; is_installed && (i < layout.count); i++) {
            is_installed = heap_snapshot_install_part(snapshot, layout.parts[i]);
        }
    } else {
        is_installed = !heap_space.heap.is_overlaid && heap_snapshot_install_part(snapshot, whole);
    }
    heap_unmap(snapshot->copy, snapshot->length);
    if (layout.parts != NULL) {
        heap_unmap(layout.parts, size);
    }
    return is_installed;
}

bool heap_snapshot_install(const heap_snapshot_t *snapshot)
{
    if (heap_space_has_descriptor()) {
        close(heap_space.heap.fd);
    }
    if ((snapshot->copy == NULL) || !heap_snapshot_install_parts(snapshot)) {
        return false;
    }

    heap_space.obstacle  = snapshot->obstacle;
    heap_space.is_shared = false;
    heap_space.heap.fd   = -1;
    if (snapshot->obstacle == NULL) {
        heap_space_adopt(&snapshot->file);
    }
    return true;
}
