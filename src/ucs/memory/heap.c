/*
 * heap.c - allocation for other libraries.
 */
#include <ucs/memory/heap.h>

#include <ucs/debug/log.h>

#include <stdlib.h>

void *ucs_malloc(size_t size, const char *purpose)
{
    void *ptr = malloc(size);

    if (ptr == NULL) {
        ucs_diag("cannot allocate %zu bytes for %s", size, purpose);
    }
    return ptr;
}

void ucs_free(void *ptr)
{
    free(ptr);
}
