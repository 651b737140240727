/*
 * mem.c - mapping memory for remote access.
 */
#include <ucp/base/context.h>

#include <ucp/base/export.h>
#include <ucp/base/request.h>
#include <ucs/debug/log.h>
#include <ucs/debug/valgrind.h>
#include <ucs/sys/barrier.h>
#include <ucs/sys/sys.h>

#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define UCP_REGION_FIRST_CHUNK 64U

/* So many fences cost about as much as one barrier. */
#define UCP_REGION_FENCED_PINS 32

/* If a filter installed later refuses the barrier, a timer tick on every CPU has to do instead. */
#define UCP_REGION_SETTLE_USEC 20000

#define UCP_MEM_PROT_ALL                                                                         \
    (UCP_MEM_MAP_PROT_LOCAL_READ | UCP_MEM_MAP_PROT_LOCAL_WRITE | UCP_MEM_MAP_PROT_REMOTE_READ | \
     UCP_MEM_MAP_PROT_REMOTE_WRITE)

static uint32_t ucp_region_chunk_start(unsigned chunk)
{
    return (UCP_REGION_FIRST_CHUNK << chunk) - UCP_REGION_FIRST_CHUNK;
}

void ucp_region_table_init(ucp_region_table_t *table)
{
    pthread_mutex_init(&table->lock, NULL);
    ucs_list_head_init(&table->guards);
    table->has_barrier = ucs_barrier_init();
}

void ucp_region_table_cleanup(ucp_region_table_t *table)
{
    ucp_region_guard_t *guard;

    ucs_list_for_each (guard, &table->guards, link) {
        if (guard->on_cleanup != NULL) {
            guard->on_cleanup(guard);
        }
    }
    for (unsigned i = 0; i < table->num_chunks; i++) {
        ucp_mem_t *records = table->chunks[i];

        for (size_t r = 0; r < (UCP_REGION_FIRST_CHUNK << i); r++) {
            if (records[r].region != 0) {
                ucp_mem_unmap(records[r].context, &records[r]);
            }
        }
        free(records);
    }
    pthread_mutex_destroy(&table->lock);
}

ucp_mem_t *ucp_region_lookup(ucp_region_table_t *table, uint64_t region)
{
    uint32_t index = region & UCP_REGION_INDEX_MASK;
    unsigned chunk = 31 - __builtin_clz(index / UCP_REGION_FIRST_CHUNK + 1);

    if ((chunk >= UCP_REGION_CHUNKS) || (region == 0)) {
        return NULL;
    }

    /* Pairs with the release in ucp_region_table_grow(). */
    ucp_mem_t *records = atomic_load_explicit(&table->chunks[chunk], memory_order_acquire);
    if (records == NULL) {
        return NULL;
    }

    /* Pairs with the release in ucp_mem_map(). */
    ucp_mem_t *memh = &records[index - ucp_region_chunk_start(chunk)];
    return (atomic_load_explicit(&memh->region, memory_order_acquire) == region) ? memh : NULL;
}

uint64_t ucp_region_search(ucp_region_table_t *table, uint64_t address, size_t length)
{
    uint64_t found = 0;

    pthread_mutex_lock(&table->lock);
    for (unsigned i = 0; (found == 0) && (i < table->num_chunks); i++) {
        for (size_t r = 0; (found == 0) && (r < (UCP_REGION_FIRST_CHUNK << i)); r++) {
            const ucp_mem_t *memh = &table->chunks[i][r];
            uint64_t region       = memh->region;

            if ((region != 0) &&
                ucp_range_contains((uintptr_t)memh->address, memh->length, address, length)) {
                found = region;
            }
        }
    }
    pthread_mutex_unlock(&table->lock);
    return found;
}

void ucp_region_guard_attach(ucp_region_table_t *table, ucp_region_guard_t *guard)
{
    pthread_mutex_lock(&table->lock);
    ucs_list_add_tail(&table->guards, &guard->link);
    if (ucp_region_table_is_used(table) && (guard->on_first_region != NULL)) {
        guard->on_first_region(guard);
    }
    pthread_mutex_unlock(&table->lock);
}

void ucp_region_guard_detach(ucp_region_table_t *table, ucp_region_guard_t *guard)
{
    pthread_mutex_lock(&table->lock);
    ucs_list_del(&guard->link);
    pthread_mutex_unlock(&table->lock);
}

/*
 * An unmap clears the id and then asks this; a pin asks this and then reads the id. All four are
 * sequentially consistent, so if the unmap hears no, a pin that hears yes finds the id cleared.
 */
static bool ucp_region_is_unfenced(const ucp_region_table_t *table, const ucp_mem_t *memh)
{
    return table->has_barrier && (atomic_load(&memh->fenced_pins) >= UCP_REGION_FENCED_PINS);
}

const ucp_mem_t *ucp_region_pin(ucp_region_table_t *table, ucp_region_guard_t *guard,
                                uint64_t region)
{
    ucp_mem_t *memh = ucp_region_lookup(table, region);

    if (ucs_unlikely(memh == NULL)) {
        return NULL;
    }

    /* The pin first, then the id again. Pairs with the barrier in ucp_region_await_unpinned(). */
    atomic_store_explicit(&guard->pinned, memh, memory_order_release);
    if (ucs_likely(ucp_region_is_unfenced(table, memh))) {
        atomic_signal_fence(memory_order_seq_cst);
    } else {
        if (table->has_barrier) {
            atomic_fetch_add(&memh->fenced_pins, 1);
        }
        atomic_thread_fence(memory_order_seq_cst);
    }
    if (ucs_unlikely(atomic_load(&memh->region) != region)) {
        ucp_region_unpin(guard);
        return NULL;
    }
    return memh;
}

/* The region's id has been cleared, so no worker can pin it anew. */
static void ucp_region_await_unpinned(ucp_region_table_t *table, const ucp_mem_t *memh)
{
    const ucp_region_guard_t *guard;

    /* The id first, then the pins. Pairs with the fence in ucp_region_pin(). */
    if (ucp_region_is_unfenced(table, memh) && !ucs_barrier_threads()) {
        usleep(UCP_REGION_SETTLE_USEC);
    }
    atomic_thread_fence(memory_order_seq_cst);

    pthread_mutex_lock(&table->lock);
    ucs_list_for_each (guard, &table->guards, link) {
        /* The access first. Pairs with the release in ucp_region_unpin() or ucp_region_pin(). */
        while (atomic_load_explicit(&guard->pinned, memory_order_acquire) == memh) {
            sched_yield();
        }
    }
    pthread_mutex_unlock(&table->lock);
}

/* With the first region, the workers become targets that peers may wait for. */
static void ucp_region_note_use(ucp_region_table_t *table)
{
    ucp_region_guard_t *guard;

    if (atomic_exchange(&table->is_used, true)) {
        return;
    }
    pthread_mutex_lock(&table->lock);
    ucs_list_for_each (guard, &table->guards, link) {
        if (guard->on_first_region != NULL) {
            guard->on_first_region(guard);
        }
    }
    pthread_mutex_unlock(&table->lock);
}

static void ucp_region_table_grow(ucp_region_table_t *table)
{
    size_t count       = UCP_REGION_FIRST_CHUNK << table->num_chunks;
    ucp_mem_t *records = calloc(count, sizeof(*records));

    if (records == NULL) {
        return;
    }
    while (count-- > 0) {
        records[count].index     = ucp_region_chunk_start(table->num_chunks) + count;
        records[count].next_free = table->free;
        table->free              = &records[count];
    }
    /* Zeroed records first. Pairs with the acquire in ucp_region_lookup(). */
    atomic_store_explicit(&table->chunks[table->num_chunks++], records, memory_order_release);
}

/* A free record, and in *region_p an id for it that no peer can guess. */
static ucp_mem_t *ucp_region_get(ucp_region_table_t *table, uint64_t *region_p)
{
    pthread_mutex_lock(&table->lock);
    if (table->num_secrets == 0) {
        ucs_random_fill(table->secrets, UCP_REGION_SECRETS);
        table->num_secrets = UCP_REGION_SECRETS;
    }
    if ((table->free == NULL) && (table->num_chunks < UCP_REGION_CHUNKS)) {
        ucp_region_table_grow(table);
    }

    ucp_mem_t *memh = table->free;
    if (memh != NULL) {
        uint64_t secret = table->secrets[--table->num_secrets] | UCS_BIT(63);

        table->free = memh->next_free;
        *region_p   = (secret & ~UCP_REGION_INDEX_MASK) | memh->index;
        atomic_store_explicit(&memh->fenced_pins, 0, memory_order_relaxed);
    }
    pthread_mutex_unlock(&table->lock);
    return memh;
}

static void ucp_region_put(ucp_region_table_t *table, ucp_mem_t *memh)
{
    pthread_mutex_lock(&table->lock);
    memh->next_free = table->free;
    table->free     = memh;
    pthread_mutex_unlock(&table->lock);
}

/* Prefers memory that the other processes of this host can map. */
static ucs_status_t ucp_mem_allocate(ucp_mem_t *memh, bool is_fixed)
{
    static const uct_alloc_method_t methods[] = {UCT_ALLOC_METHOD_MD, UCT_ALLOC_METHOD_MMAP};
    const ucp_context_t *context              = memh->context;
    uct_md_h mds[UCP_MAX_MDS];
    uct_mem_alloc_params_t params = {
        .field_mask = UCT_MEM_ALLOC_PARAM_FIELD_FLAGS | UCT_MEM_ALLOC_PARAM_FIELD_ADDRESS |
                      UCT_MEM_ALLOC_PARAM_FIELD_MDS | UCT_MEM_ALLOC_PARAM_FIELD_NAME,
        .flags   = UCT_MD_MEM_ACCESS_ALL | (is_fixed ? UCT_MD_MEM_FLAG_FIXED : 0),
        .address = is_fixed ? memh->address : NULL,
        .mds.mds = mds,
        .name    = "ucp_mem_map"};

    for (unsigned i = 0; i < context->num_mds; i++) {
        uint64_t flags = context->mds[i].attr.cap.flags;

        if ((flags & UCT_MD_FLAG_ALLOC) && (!is_fixed || (flags & UCT_MD_FLAG_FIXED))) {
            mds[params.mds.count++] = context->mds[i].md;
        }
    }

    unsigned first = (params.mds.count == 0);
    ucs_status_t status =
        uct_mem_alloc(memh->length, methods + first, ucs_static_array_size(methods) - first,
                      &params, &memh->allocation);
    if (status != UCS_OK) {
        ucs_error("cannot allocate %zu bytes: %s", memh->length, ucs_status_string(status));
        return status;
    }
    memh->address = memh->allocation.address;
    return UCS_OK;
}

bool ucp_mem_reserve(void *address, size_t length)
{
    void *found =
        mmap(address, length, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

    if ((found != MAP_FAILED) && (found != address)) {
        munmap(found, length);
    }
    return found == address;
}

static ucs_status_t ucp_mem_allocate_near(ucp_mem_t *memh)
{
    void *hint          = memh->address;
    bool is_reserved    = (hint != NULL) && ucp_mem_reserve(hint, memh->length);
    ucs_status_t status = ucp_mem_allocate(memh, is_reserved);

    if ((status != UCS_OK) && is_reserved) {
        munmap(hint, memh->length);
    }
    return status;
}

/* Locks do not nest, so one on the user's memory could not be undone without undoing the user's. */
static void ucp_mem_make_resident(const ucp_mem_t *memh)
{
    ucs_prefault(memh->address, memh->length, memh->prot & UCP_MEM_MAP_PROT_LOCAL_WRITE);
    if (memh->allocation.address != NULL) {
        mlock(memh->address, memh->length); /* as far as ulimit -l allows */
    }
}

ucp_card_atomics_t ucp_mem_card_atomics(const ucp_mem_t *memh)
{
    const unsigned both = UCP_MEM_MAP_PROT_REMOTE_READ | UCP_MEM_MAP_PROT_REMOTE_WRITE;

    /* A card's atomic always reads the word back. */
    return ((memh->prot & both) == both) ? memh->context->card_atomics : UCP_CARD_ATOMICS_NONE;
}

/* A domain that refuses is left out, and peers then reach the region by messages. */
static void ucp_mem_register(ucp_mem_t *memh)
{
    const ucp_context_t *context = memh->context;
    unsigned flags =
        UCT_MD_MEM_ACCESS_LOCAL_READ | UCT_MD_MEM_FLAG_HIDE_ERRORS | UCT_MD_MEM_FLAG_STANDING;

    flags |= (memh->prot & UCP_MEM_MAP_PROT_LOCAL_WRITE) ? UCT_MD_MEM_ACCESS_LOCAL_WRITE : 0;
    flags |= (memh->prot & UCP_MEM_MAP_PROT_REMOTE_READ) ? UCT_MD_MEM_ACCESS_REMOTE_GET : 0;
    flags |= (memh->prot & UCP_MEM_MAP_PROT_REMOTE_WRITE) ? UCT_MD_MEM_ACCESS_REMOTE_PUT : 0;
    flags |= ucp_mem_card_atomics(memh) ? UCT_MD_MEM_ACCESS_REMOTE_ATOMIC : 0;
    flags |= (memh->allocation.address != NULL) ? UCT_MD_MEM_FLAG_OWN : 0;

    for (unsigned i = 0; i < context->num_mds; i++) {
        /* Datagrams are copied, so a card that has only those would pin a region for nothing. */
        if (!ucp_md_needs_registration(&context->mds[i]) || !context->mds[i].has_rdma) {
            continue;
        }
        if (memh->registrations == NULL) {
            memh->registrations = calloc(context->num_mds, sizeof(uct_mem_h));
        }
        if ((memh->registrations != NULL) &&
            (uct_md_mem_reg(context->mds[i].md, memh->address, memh->length, flags,
                            &memh->registrations[i]) != UCS_OK)) {
            memh->registrations[i] = UCT_MEM_HANDLE_NULL;
        }
    }
}

static const void *ucp_mem_exported(const ucp_mem_map_params_t *params)
{
    return UCP_PARAM(params, UCP_MEM_MAP_PARAM_FIELD_EXPORTED_MEMH_BUFFER, exported_memh_buffer,
                     NULL);
}

static ucs_status_t ucp_mem_check_params(const ucp_mem_map_params_t *params, const void *address,
                                         unsigned flags)
{
    ucs_memory_type_t type =
        UCP_PARAM(params, UCP_MEM_MAP_PARAM_FIELD_MEMORY_TYPE, memory_type, UCS_MEMORY_TYPE_HOST);

    if ((flags & UCP_MEM_MAP_ALLOCATE) && (type != UCS_MEMORY_TYPE_HOST) &&
        (type != UCS_MEMORY_TYPE_UNKNOWN)) {
        ucs_error("only host memory can be allocated");
        return UCS_ERR_UNSUPPORTED;
    }
    if (ucp_request_check_memory_type(type) != UCS_OK) {
        return UCS_ERR_UNSUPPORTED;
    }
    if (ucp_mem_exported(params) != NULL) {
        if (flags & (UCP_MEM_MAP_ALLOCATE | UCP_MEM_MAP_FIXED)) {
            ucs_error("ucp_mem_map cannot both import a memory handle and allocate");
            return UCS_ERR_INVALID_PARAM;
        }
        return UCS_OK;
    }
    if (!(params->field_mask & UCP_MEM_MAP_PARAM_FIELD_LENGTH)) {
        ucs_error("ucp_mem_map needs UCP_MEM_MAP_PARAM_FIELD_LENGTH");
        return UCS_ERR_INVALID_PARAM;
    }
    if ((flags & UCP_MEM_MAP_FIXED) && (!(flags & UCP_MEM_MAP_ALLOCATE) || (address == NULL) ||
                                        (((uintptr_t)address % ucs_get_page_size()) != 0))) {
        ucs_error("UCP_MEM_MAP_FIXED needs UCP_MEM_MAP_ALLOCATE and the address of a page");
        return UCS_ERR_INVALID_PARAM;
    }
    if ((flags & UCP_MEM_MAP_LOCK) && (flags & UCP_MEM_MAP_NONBLOCK)) {
        ucs_error("UCP_MEM_MAP_LOCK faults pages in now, and UCP_MEM_MAP_NONBLOCK later: give one");
        return UCS_ERR_INVALID_PARAM;
    }
    if ((address == NULL) && (params->length > 0) && !(flags & UCP_MEM_MAP_ALLOCATE)) {
        ucs_error("ucp_mem_map needs an address or UCP_MEM_MAP_ALLOCATE");
        return UCS_ERR_INVALID_PARAM;
    }
    return UCS_OK;
}

/* Gives the record its range: a peer's, a new one, or the user's. */
static ucs_status_t ucp_mem_place(ucp_mem_t *memh, const ucp_mem_map_params_t *params,
                                  void *address, unsigned flags)
{
    if (ucp_mem_exported(params) != NULL) {
        return ucp_export_import(memh, ucp_mem_exported(params));
    }

    memh->length  = params->length;
    memh->address = (params->length > 0) ? address : NULL;
    if ((memh->length == 0) || !(flags & UCP_MEM_MAP_ALLOCATE)) {
        return UCS_OK;
    }
    return (flags & UCP_MEM_MAP_FIXED) ? ucp_mem_allocate(memh, true) : ucp_mem_allocate_near(memh);
}

ucs_status_t ucp_mem_map(ucp_context_h context, const ucp_mem_map_params_t *params,
                         ucp_mem_h *memh_p)
{
    void *address  = UCP_PARAM(params, UCP_MEM_MAP_PARAM_FIELD_ADDRESS, address, NULL);
    unsigned flags = UCP_PARAM(params, UCP_MEM_MAP_PARAM_FIELD_FLAGS, flags, 0);

    ucs_status_t status = ucp_mem_check_params(params, address, flags);
    if (status != UCS_OK) {
        return status;
    }

    uint64_t region;
    ucp_mem_t *memh = ucp_region_get(&context->regions, &region);
    if (memh == NULL) {
        ucs_error("cannot map memory: no room for another region");
        return UCS_ERR_NO_MEMORY;
    }
    memh->context       = context;
    memh->prot          = UCP_PARAM(params, UCP_MEM_MAP_PARAM_FIELD_PROT, prot, UCP_MEM_PROT_ALL);
    memh->allocation    = (uct_allocated_memory_t){0};
    memh->registrations = NULL;

    status = ucp_mem_place(memh, params, address, flags);
    if (status != UCS_OK) {
        ucp_region_put(&context->regions, memh);
        return status;
    }
    if ((memh->length > 0) && (flags & UCP_MEM_MAP_LOCK)) {
        ucp_mem_make_resident(memh);
    }
    if (memh->length > 0) {
        ucp_mem_register(memh);
    }
    if (memh->prot & UCP_MEM_MAP_PROT_REMOTE_WRITE) {
        ucs_valgrind_expect_write(memh->address, memh->length);
    }

    /* The record first, then its id. Pairs with the acquire in ucp_region_lookup(). */
    atomic_store_explicit(&memh->region, region, memory_order_release);
    ucp_region_note_use(&context->regions);
    *memh_p = memh;
    return UCS_OK;
}

ucs_status_t ucp_mem_unmap(ucp_context_h context, ucp_mem_h memh)
{
    if ((memh == NULL) || (memh->context != context) || (atomic_exchange(&memh->region, 0) == 0)) {
        ucs_error("ucp_mem_unmap needs a handle that is mapped in this context");
        return UCS_ERR_INVALID_PARAM;
    }
    ucp_export_withdraw(memh);
    ucp_region_await_unpinned(&context->regions, memh);

    for (unsigned i = 0; (memh->registrations != NULL) && (i < context->num_mds); i++) {
        if (memh->registrations[i] != UCT_MEM_HANDLE_NULL) {
            uct_md_mem_retire(context->mds[i].md, memh->registrations[i], 0);
            uct_md_mem_dereg(context->mds[i].md, memh->registrations[i]);
        }
    }
    free(memh->registrations);
    if (memh->allocation.address != NULL) {
        uct_mem_free(&memh->allocation);
    }
    ucp_region_put(&context->regions, memh);
    return UCS_OK;
}

ucs_status_t ucp_mem_query(const ucp_mem_h memh, ucp_mem_attr_t *attr)
{
    if (attr->field_mask & UCP_MEM_ATTR_FIELD_ADDRESS) {
        attr->address = memh->address;
    }
    if (attr->field_mask & UCP_MEM_ATTR_FIELD_LENGTH) {
        attr->length = memh->length;
    }
    if (attr->field_mask & UCP_MEM_ATTR_FIELD_MEM_TYPE) {
        attr->mem_type = UCS_MEMORY_TYPE_HOST;
    }
    return UCS_OK;
}

ucs_status_t ucp_mem_advise(ucp_context_h context, ucp_mem_h memh, ucp_mem_advise_params_t *params)
{
    const uint64_t needed = UCP_MEM_ADVISE_PARAM_FIELD_ADDRESS | UCP_MEM_ADVISE_PARAM_FIELD_LENGTH |
                            UCP_MEM_ADVISE_PARAM_FIELD_ADVICE;

    if (((params->field_mask & needed) != needed) ||
        !ucp_range_contains((uintptr_t)memh->address, memh->length, (uintptr_t)params->address,
                            params->length) ||
        ((params->advice != UCP_MADV_NORMAL) && (params->advice != UCP_MADV_WILLNEED))) {
        return UCS_ERR_INVALID_PARAM;
    }

    if ((params->advice == UCP_MADV_WILLNEED) && (params->length > 0)) {
        ucs_prefault(params->address, params->length, memh->prot & UCP_MEM_MAP_PROT_LOCAL_WRITE);
    }
    for (unsigned i = 0; (memh->registrations != NULL) && (i < context->num_mds); i++) {
        if ((memh->registrations[i] != UCT_MEM_HANDLE_NULL) &&
            (context->mds[i].attr.cap.flags & UCT_MD_FLAG_ADVISE)) {
            uct_md_mem_advise(
                context->mds[i].md, memh->registrations[i], params->address, params->length,
                (params->advice == UCP_MADV_WILLNEED) ? UCT_MADV_WILLNEED : UCT_MADV_NORMAL);
        }
    }
    return UCS_OK;
}
