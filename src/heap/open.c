/*
 * open.c - tells libuct, and weft-run before it starts a job, whether the heap works.
 */
#include <heap/arena.h>
#include <heap/keeper.h>

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define HEAP_TRIAL_SIZE 65536

/* A sanitizer, or an allocator in the program itself, comes before any preloaded library. */
static bool heap_serves_program(void)
{
    void *(*allocate)(size_t) = dlsym(RTLD_DEFAULT, "malloc");
    void (*release)(void *)   = dlsym(RTLD_DEFAULT, "free");
    void *block               = allocate(HEAP_TRIAL_SIZE);
    bool is_ours              = heap_space_contains(block);

    release(block);
    return is_ours;
}

static const char *heap_obstacle(void)
{
    heap_arena_flags();
    if (!heap_space.is_shared) {
        return heap_space.obstacle;
    }
    if (heap_space.heap.is_overlaid) {
        return "the program has mapped other memory over a block";
    }
    if (!heap_space_has_descriptor()) {
        return "the program has closed its descriptor";
    }
    return heap_serves_program() ? NULL : "another allocator comes first, or the heap is full";
}

const char *weft_heap_open(const weft_heap_t **heap_p)
{
    const char *obstacle = heap_obstacle();

    if (obstacle == NULL) {
        heap_keeper_hold();
        *heap_p = &heap_space.heap;
    }
    return obstacle;
}

void weft_heap_close(void)
{
    heap_keeper_release();
}

__attribute__((constructor)) static void heap_answer_probe(void)
{
    if (getenv("WEFT_HEAP_PROBE") != NULL) {
        dprintf(STDOUT_FILENO, "%s\n", heap_obstacle() ?: "ok");
        _exit(0);
    }
}
