/*
 * class.c - allocating objects, and running their destructors.
 */
#include <ucs/type/class.h>

#include <ucs/debug/assert.h>

#include <stdlib.h>
#include <string.h>

ucs_class_t void_class = {.name = "void"};

void ucs_class_call_cleanup_chain(ucs_class_t *cls, void *obj, int limit)
{
    int level = 0;

    for (const ucs_class_t *base = cls; base != NULL; base = base->superclass) {
        ++level;
    }
    for (; cls != NULL; cls = cls->superclass, --level) {
        if (((limit < 0) || (level <= limit)) && (cls->cleanup != NULL)) {
            cls->cleanup(obj);
        }
    }
}

void *ucs_class_malloc(ucs_class_t *cls)
{
    void *obj;

    if (posix_memalign(&obj, UCS_CACHE_LINE, cls->size) != 0) {
        ucs_error("out of memory for %s (%zu bytes)", cls->name, cls->size);
        return NULL;
    }
    return memset(obj, 0, cls->size);
}

void *ucs_class_malloc_compact(ucs_class_t *cls, size_t tail_size)
{
    void *obj = calloc(1, cls->size + tail_size);

    if (obj == NULL) {
        ucs_error("out of memory for %s (%zu bytes)", cls->name, cls->size + tail_size);
    }
    return obj;
}

void ucs_class_free(void *obj)
{
    free(obj);
}

void ucs_class_check_new_func_result(ucs_status_t status, void *obj)
{
    ucs_assert((status == UCS_OK) == (obj != NULL));
}
