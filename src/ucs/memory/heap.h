/*
 * heap.h - the C library's heap, under the names by which UCX's Java bindings call it.
 */
#ifndef UCS_HEAP_H
#define UCS_HEAP_H

#include <ucs/sys/compiler_def.h>

BEGIN_C_DECLS

/** malloc(). @a purpose names the memory in the message that a failure logs. */
void *ucs_malloc(size_t size, const char *purpose);

void ucs_free(void *ptr);

END_C_DECLS

#endif
