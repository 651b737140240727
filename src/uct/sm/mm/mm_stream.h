/*
 * mm_stream.h - copying past the caches, and finding out whether that pays.
 *
 * Between cores that share a cache, plain stores are best. Between cores that do not, taking each
 * line back from the reader can be several times slower than going through memory. Which holds can
 * change at any moment, as threads or virtual processors move, so it is measured.
 */
#ifndef UCT_MM_STREAM_H
#define UCT_MM_STREAM_H

#include <uct/api/uct.h>

#include <stdbool.h>

/** A shorter message does not repay the fence that ends a stream. */
#define UCT_MM_STREAM_MIN 1024

/** The bytes that uct_mm_stream_is_faster() overwrites. With fewer, it would time the fences. */
#define UCT_MM_STREAM_TRIAL 32768

/**
 * Gathers @a iov at @a to, and may overwrite the rest of the first and the last cache line. A later
 * release store covers the copy. It is a plain copy where the processor has no streaming stores.
 */
void uct_mm_stream_gather(void *to, const uct_iov_t *iov, size_t iovcnt);

/** Times both kinds of store on @a room, which starts a line and which the peer has lately read. */
bool uct_mm_stream_is_faster(void *room, bool is_streaming);

#endif
