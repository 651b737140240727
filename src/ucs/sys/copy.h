/*
 * copy.h - a memcpy for payloads.
 */
#ifndef UCS_COPY_H
#define UCS_COPY_H

#include <ucs/sys/compiler.h>

#include <string.h>

BEGIN_C_DECLS

/** Below this length the C library's copy is a vector loop on every processor. */
#define UCS_COPY_LONG 2048

void ucs_copy_long(void *to, const void *from, size_t length);

/**
 * A copy that also puts the source out of every cache, where the processor can. Its owner can then
 * write it again without taking each line back from this processor.
 */
void ucs_copy_evicting(void *to, const void *from, size_t length);

/**
 * A copy to a destination that is in no cache. On AMD's processors it stores past the caches, and
 * so reads none of the lines that it replaces. A later release store covers it.
 */
void ucs_copy_to_memory(void *to, const void *from, size_t length);

/** One of many copies to lines that another core holds, where a slow start does not matter. */
void ucs_copy_in_burst(void *to, const void *from, size_t length);

static UCS_F_ALWAYS_INLINE void ucs_copy(void *to, const void *from, size_t length)
{
    if (length < UCS_COPY_LONG) {
        memcpy(to, from, length);
    } else {
        ucs_copy_long(to, from, length);
    }
}

END_C_DECLS

#endif
