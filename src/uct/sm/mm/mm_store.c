/*
 * mm_store.c - cutting parts from stores. A store ends with its last part.
 */
#include "mm_store.h"

#include <ucs/sys/math.h>
#include <ucs/sys/sys.h>

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

#define UCT_MM_STORE_SIZE     (UINT64_C(16) << 30)
#define UCT_MM_STORE_MAX_PART (UINT64_C(64) << 20)

/* The kernel joins mappings that are adjacent in the file too, and allows a process only so many.
 * So parts come from the end that matches the way in which addresses are handed out. */
typedef struct uct_mm_store {
    uct_mm_seg_id_t id;
    uct_mm_offer_t file;
    size_t size;
    size_t low, high; /* What lies between has never been used. */
    size_t parts;
} uct_mm_store_t;

static struct {
    pthread_mutex_t lock;
    uct_mm_store_t *current;
    uintptr_t last_base;
    bool addresses_rise;
} uct_mm_stores = {.lock = PTHREAD_MUTEX_INITIALIZER};

static void uct_mm_store_fork_child(void)
{
    uct_mm_stores.lock    = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    uct_mm_stores.current = NULL;
}

__attribute__((constructor)) static void uct_mm_store_fork_init(void)
{
    pthread_atfork(NULL, NULL, uct_mm_store_fork_child);
}

static size_t uct_mm_store_size(size_t max_file_size)
{
    return ucs_align_down(ucs_min(UCT_MM_STORE_SIZE, max_file_size), ucs_get_page_size());
}

bool uct_mm_store_takes(size_t size, size_t max_file_size)
{
    return size <= ucs_min(UCT_MM_STORE_MAX_PART, uct_mm_store_size(max_file_size) / 2);
}

static const char *uct_mm_store_open(uct_mm_process_t process, size_t size,
                                     uct_mm_store_file_func_t *make_file)
{
    size_t page        = ucs_get_page_size();
    uct_mm_seg_id_t id = {.process = process};

    uct_mm_store_t *store = malloc(sizeof(*store));
    const char *failed    = (store == NULL) ? "malloc" : make_file(&id, size);
    if (failed != NULL) {
        int error = errno;
        free(store);
        errno = error;
        return failed;
    }

    *store = (uct_mm_store_t){.id   = id,
                              .file = {.fd = id.handle, .stamp = id.stamp},
                              .size = size,
                              .low  = ucs_align_up(size / page, page),
                              .high = size};
    uct_mm_offer_add(&store->file);
    uct_mm_stores.current = store;
    return NULL;
}

static void uct_mm_store_cut(uct_mm_store_t *store, uct_mm_seg_t *seg)
{
    if (uct_mm_stores.addresses_rise) {
        seg->offset = store->low;
        store->low += seg->size;
    } else {
        store->high -= seg->size;
        seg->offset = store->high;
    }
    seg->id    = store->id;
    seg->store = store;
    ++store->parts;
}

const char *uct_mm_store_take(uct_mm_seg_t *seg, size_t max_file_size,
                              uct_mm_store_file_func_t *make_file)
{
    const char *failed = NULL;

    /* Writing past a limit that has been lowered since would raise SIGXFSZ. */
    pthread_mutex_lock(&uct_mm_stores.lock);
    const uct_mm_store_t *store = uct_mm_stores.current;
    if ((store == NULL) || (store->high - store->low < seg->size) ||
        (store->size > max_file_size)) {
        failed = uct_mm_store_open(seg->id.process, uct_mm_store_size(max_file_size), make_file);
    }
    if (failed == NULL) {
        uct_mm_store_cut(uct_mm_stores.current, seg);
    }
    pthread_mutex_unlock(&uct_mm_stores.lock);

    if ((failed == NULL) &&
        (pwrite(seg->id.handle, "\1", 1, seg->offset / ucs_get_page_size()) != 1)) {
        uct_mm_store_give_back(seg);
        return "pwrite";
    }
    return failed;
}

void uct_mm_store_note_mapping(const uct_mm_seg_t *seg)
{
    uintptr_t base = (uintptr_t)seg->base;

    pthread_mutex_lock(&uct_mm_stores.lock);
    uct_mm_stores.addresses_rise =
        (uct_mm_stores.last_base != 0) && (base > uct_mm_stores.last_base);
    uct_mm_stores.last_base = base;
    pthread_mutex_unlock(&uct_mm_stores.lock);
}

static void uct_mm_store_erase(const uct_mm_store_t *store, size_t offset, size_t size)
{
    fallocate(store->file.fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, offset, size);
}

void uct_mm_store_give_back(uct_mm_seg_t *seg)
{
    uct_mm_store_t *store = seg->store;
    int error             = errno;

    if (!uct_mm_seg_is_inherited(seg)) {
        uct_mm_store_erase(store, seg->offset / ucs_get_page_size(), 1);
        uct_mm_store_erase(store, seg->offset, seg->size);
    }

    pthread_mutex_lock(&uct_mm_stores.lock);
    bool was_last = --store->parts == 0;
    if (was_last && (uct_mm_stores.current == store)) {
        uct_mm_stores.current = NULL;
    }
    pthread_mutex_unlock(&uct_mm_stores.lock);

    if (was_last) {
        uct_mm_offer_remove(&store->file);
        free(store);
    }
    seg->store = NULL;
    errno      = error;
}

bool uct_mm_store_has_part(int fd, size_t file_size, const uct_mm_seg_t *seg)
{
    size_t page = ucs_get_page_size();
    char is_live;

    return (seg->offset % page == 0) && (seg->offset < file_size) && (seg->size > 0) &&
           (seg->size <= file_size - seg->offset) &&
           (pread(fd, &is_live, 1, seg->offset / page) == 1) && (is_live == 1);
}
