/*
 * heap.h - what libweft-heap tells libuct. The library replaces malloc, and is only ever preloaded;
 * see docs/shared-heap.md. It uses no other part of Weft, since they all allocate.
 */
#ifndef WEFT_HEAP_H
#define WEFT_HEAP_H

#include <inttypes.h>
#include <stdatomic.h>
#include <stddef.h>

/* The name of the heap's memfd, given its stamp. */
#define WEFT_HEAP_NAME_FMT "weft-heap-%08" PRIx32

/* The byte at base + n is the one at offset n of the file. A forked child has another file. */
typedef struct {
    char *base;
    _Atomic size_t used; /* every block lies below this offset, which only grows */
    size_t size;         /* of the file, which is sealed and sparse */
    int fd;
    uint32_t stamp;
    atomic_bool is_overlaid; /* the program has put other pages in place of some of the file's */
} weft_heap_t;

/* For a process that is about to talk to peers. Returns why its heap is not shared, or NULL. */
const char *weft_heap_open(const weft_heap_t **heap_p);

/* Once for each open that succeeded in this process. */
void weft_heap_close(void);

#endif
