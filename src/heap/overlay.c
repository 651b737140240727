/*
 * overlay.c - notices a mapping that the program lays over a block of the heap.
 *
 * Its owner then sees other pages there than the file has, also after the block is freed. That is
 * rare, so the whole heap is retired: peers map no more of it, and new blocks are private.
 */
#include <heap/space.h>

#include <dlfcn.h>
#include <stdarg.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <sys/syscall.h>
#include <unistd.h>

/* MPIs listen in the C library's functions. The allocator may map before they have been found. */
static void *(*heap_libc_mmap)(void *, size_t, int, int, int, off_t);
static void *(*heap_libc_mremap)(void *, size_t, size_t, int, ...);

__attribute__((constructor)) static void heap_overlay_init(void)
{
    heap_libc_mmap   = dlsym(RTLD_NEXT, "mmap");
    heap_libc_mremap = dlsym(RTLD_NEXT, "mremap");
}

static void heap_overlay_note(const void *address, size_t length)
{
    if (heap_space_contains(address) ||
        ((uintptr_t)heap_space.heap.base - (uintptr_t)address < length)) {
        heap_space.heap.is_overlaid = true;
    }
}

void *mmap(void *address, size_t length, int protection, int flags, int fd, off_t offset)
{
    if (flags & MAP_FIXED) {
        heap_overlay_note(address, length);
    }
    return (heap_libc_mmap != NULL) ? heap_libc_mmap(address, length, protection, flags, fd, offset)
                                    : (void *)syscall(SYS_mmap, address, length, (long)protection,
                                                      (long)flags, (long)fd, offset);
}

void *mmap64(void *address, size_t length, int protection, int flags, int fd, off64_t offset)
{
    return mmap(address, length, protection, flags, fd, offset);
}

/* Pages that move out of the heap leave a gap, which a later mapping may take. */
void *mremap(void *address, size_t old_size, size_t new_size, int flags, ...)
{
    va_list rest;

    va_start(rest, flags);
    void *target = (flags & ~MREMAP_MAYMOVE) ? va_arg(rest, void *) : NULL;
    va_end(rest);

    if (old_size > 0) {
        heap_overlay_note(address, old_size);
    }
    if (flags & MREMAP_FIXED) {
        heap_overlay_note(target, new_size);
    }
    return (heap_libc_mremap != NULL)
               ? heap_libc_mremap(address, old_size, new_size, flags, target)
               : (void *)syscall(SYS_mremap, address, old_size, new_size, (long)flags, target);
}

void *shmat(int id, const void *address, int flags)
{
    void *(*attach)(int, const void *, int) = dlsym(RTLD_NEXT, "shmat");

    heap_overlay_note(address, 0);
    return attach(id, address, flags);
}
