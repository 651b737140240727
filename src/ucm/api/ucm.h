/**
 * @file ucm.h
 * Memory events: tells interested code that address ranges come and go.
 *
 * Weft patches nothing, so it does not see the program's own calls to libc. An event comes either
 * from one of the wrappers here, such as ucm_munmap(), or from a runtime that has hooks of its own,
 * declares so with ucm_set_external_event(), and reports through ucm_vm_munmap().
 *
 * Every function may be called from any thread.
 */
#ifndef UCM_H
#define UCM_H

#include <ucs/config/types.h>
#include <ucs/memory/memory_type.h>
#include <ucs/sys/compiler_def.h>
#include <ucs/sys/topo/base/topo.h>
#include <ucs/type/cpu_set.h>
#include <ucs/type/status.h>

#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

BEGIN_C_DECLS

/** Kinds of event, and flags for ucm_set_event_handler(). Combine them with `|`. */
typedef enum ucm_event_type {
    UCM_EVENT_NONE = 0, /**< The empty set. */

    UCM_EVENT_MMAP    = 1 << 0, /**< A call of ucm_mmap(). */
    UCM_EVENT_MUNMAP  = 1 << 1, /**< A call of ucm_munmap(). */
    UCM_EVENT_MREMAP  = 1 << 2, /**< A call of ucm_mremap(). */
    UCM_EVENT_SHMAT   = 1 << 3, /**< A call of ucm_shmat(). */
    UCM_EVENT_SHMDT   = 1 << 4, /**< A call of ucm_shmdt(). */
    UCM_EVENT_SBRK    = 1 << 5, /**< A call of ucm_sbrk(). */
    UCM_EVENT_MADVISE = 1 << 6, /**< A call of ucm_madvise(). */
    UCM_EVENT_BRK     = 1 << 7, /**< A call of ucm_brk(). */

    UCM_EVENT_VM_MAPPED   = 1 << 16, /**< A range has appeared, by whatever call. */
    UCM_EVENT_VM_UNMAPPED = 1 << 17, /**< A range is about to lose its pages, by whatever call. */

    UCM_EVENT_MEM_TYPE_ALLOC = 1 << 20, /**< For GPU memory; Weft never raises it. */
    UCM_EVENT_MEM_TYPE_FREE  = 1 << 21, /**< For GPU memory; Weft never raises it. */

    /** The handler is content with the events that happen to be raised, and may miss others. */
    UCM_EVENT_FLAG_NO_INSTALL = 1 << 24,
    /** Asks for a replay of earlier GPU allocations, of which Weft knows none. */
    UCM_EVENT_FLAG_EXISTING_ALLOC = 1 << 25
} ucm_event_type_t;

/** Ways in which UCX intercepts libc. Weft always behaves as with the first. */
typedef enum ucm_mmap_hook_mode {
    UCM_MMAP_HOOK_NONE,
    UCM_MMAP_HOOK_RELOC,
    UCM_MMAP_HOOK_BISTRO,
    UCM_MMAP_HOOK_LAST
} ucm_mmap_hook_mode_t;

/** Ways in which UCX keeps its hooks loaded. Weft has no hooks to keep. */
typedef enum ucm_module_unload_prevent_mode {
    UCM_UNLOAD_PREVENT_MODE_LAZY,
    UCM_UNLOAD_PREVENT_MODE_NOW,
    UCM_UNLOAD_PREVENT_MODE_NONE,
    UCM_UNLOAD_PREVENT_MODE_LAST
} ucm_module_unload_prevent_mode_t;

/**
 * What a handler is told; the event's type selects the member.
 *
 * The event of a call has its arguments, and a `result` that starts as that call's failure value.
 * A handler that runs ahead of the call may edit the arguments, or do the work itself and store a
 * result, in which case the call is not made.
 */
typedef union ucm_event {
    /** For ::UCM_EVENT_MMAP. */
    struct {
        void *result;
        void *address;
        size_t size;
        int prot;
        int flags;
        int fd;
        off_t offset;
    } mmap;

    /** For ::UCM_EVENT_MUNMAP. */
    struct {
        int result;
        void *address;
        size_t size;
    } munmap;

    /** For ::UCM_EVENT_MREMAP. */
    struct {
        void *result;
        void *address;
        size_t old_size;
        size_t new_size;
        int flags;
        void *new_address;
    } mremap;

    /** For ::UCM_EVENT_SHMAT. */
    struct {
        void *result;
        int shmid;
        const void *shmaddr;
        int shmflg;
    } shmat;

    /** For ::UCM_EVENT_SHMDT. */
    struct {
        int result;
        const void *shmaddr;
    } shmdt;

    /** For ::UCM_EVENT_SBRK. */
    struct {
        void *result;
        intptr_t increment;
    } sbrk;

    /** For ::UCM_EVENT_MADVISE. */
    struct {
        int result;
        void *addr;
        size_t length;
        int advice;
    } madvise;

    /** For ::UCM_EVENT_BRK. */
    struct {
        int result;
        void *addr;
    } brk;

    /** For ::UCM_EVENT_VM_MAPPED and ::UCM_EVENT_VM_UNMAPPED. A range may be reported twice. */
    struct {
        void *address;
        size_t size;
    } vm_mapped, vm_unmapped;

    /** For the two events of GPU memory. */
    struct {
        void *address;
        size_t size;
        ucs_memory_type_t mem_type;
        ucs_sys_device_t sys_dev;
        uint8_t mem_flags;
    } mem_type;
} ucm_event_t;

/** Process-wide options. All but `enable_events` tune UCX's hooks, and have no effect on Weft. */
typedef struct ucm_global_config {
    ucs_log_level_t log_level;
    int enable_events; /**< When 0, ucm_set_event_handler() refuses every handler. */
    ucm_mmap_hook_mode_t mmap_hook_mode;
    int enable_malloc_hooks;
    int enable_malloc_reloc;
    uint64_t cuda_hook_modes;
    int enable_dynamic_mmap_thresh;
    size_t alloc_alignment;
    int dlopen_process_rpath;
    int module_unload_prevent_mode;
    int bistro_force_far_jump;
    double bistro_grace_duration;
} ucm_global_config_t;

/** The options in force. */
extern ucm_global_config_t ucm_global_opts;

/**
 * A handler. It runs on the thread that changes the mapping, possibly from inside free() and on
 * several threads at once. It must not allocate, free, or add or remove a handler.
 * @a event is valid until it returns.
 */
typedef void (*ucm_event_callback_t)(ucm_event_type_t event_type, ucm_event_t *event, void *arg);

/** Copy @a ucm_opts to ::ucm_global_opts. Call it before other threads use this library. */
void ucm_set_global_opts(const ucm_global_config_t *ucm_opts);

/**
 * Have @a cb called with @a arg for @a events.
 *
 * Handlers run by rising @a priority, and equals in the order they were added. For the event of a
 * call, those below zero run ahead of the call and the rest after it.
 *
 * @return UCS_OK; UCS_ERR_INVALID_PARAM for a null @a cb or an unknown bit; UCS_ERR_NO_MEMORY; or
 *         UCS_ERR_UNSUPPORTED if the handler could miss an event because no runtime has undertaken
 *         to report it, unless @a events includes ::UCM_EVENT_FLAG_NO_INSTALL.
 */
ucs_status_t ucm_set_event_handler(int events, int priority, ucm_event_callback_t cb, void *arg);

/**
 * Stop calling @a cb with @a arg for @a events; it keeps any others. Waits for calls under way, so
 * do not hold a lock that a handler takes. Afterwards @a arg may be freed.
 */
void ucm_unset_event_handler(int events, ucm_event_callback_t cb, void *arg);

/** Undertake to report every one of @a events in this process. Repeating it changes nothing. */
void ucm_set_external_event(int events);

/** Withdraw the undertaking of ucm_set_external_event() for @a events. */
void ucm_unset_external_event(int events);

/**
 * Check that nothing in this process depends on one of @a events in vain.
 *
 * This does not say that the events are raised: ucm_test_external_events() does.
 *
 * @return UCS_ERR_UNSUPPORTED if a handler was accepted without ::UCM_EVENT_FLAG_NO_INSTALL for
 *         one of them and its reports do not arrive; otherwise UCS_OK.
 */
ucs_status_t ucm_test_events(int events);

/**
 * Check that a runtime reports @a events. Ask this before caching anything by address.
 *
 * @return UCS_OK if all were declared with ucm_set_external_event() and, for the two `VM` events,
 *         a trial mmap() and munmap() were indeed reported. UCS_ERR_UNSUPPORTED if not, and
 *         UCS_ERR_NO_MEMORY if the trial could not be made.
 */
ucs_status_t ucm_test_external_events(int events);

/** Raise ::UCM_EVENT_VM_MAPPED for a range that has just been mapped. */
void ucm_vm_mmap(void *addr, size_t length);

/**
 * Raise ::UCM_EVENT_VM_UNMAPPED for a range that is about to go. It allocates nothing, frees
 * nothing and keeps `errno`, so a hook inside the allocator may call it, even from a handler.
 */
void ucm_vm_munmap(void *addr, size_t length);

/**
 * @name Calls that raise events
 * Each has the arguments, result and `errno` of its namesake in libc. It raises its own event,
 * ::UCM_EVENT_VM_UNMAPPED beforehand for pages that it may discard, and ::UCM_EVENT_VM_MAPPED
 * afterwards for a range that it made.
 * @{
 */
void *ucm_mmap(void *addr, size_t length, int prot, int flags, int fd, off_t offset);
int ucm_munmap(void *addr, size_t length);
void *ucm_mremap(void *old_address, size_t old_size, size_t new_size, int flags, ...);
void *ucm_shmat(int shmid, const void *shmaddr, int shmflg);
int ucm_shmdt(const void *shmaddr);
void *ucm_sbrk(intptr_t increment);
int ucm_brk(void *addr);
int ucm_madvise(void *addr, size_t length, int advice);
/** @} */

/**
 * @name Calls that raise none
 * Each is just its namesake in libc, for a handler that does the work of a call itself.
 * @{
 */
void *ucm_orig_mmap(void *addr, size_t length, int prot, int flags, int fd, off_t offset);
int ucm_orig_munmap(void *addr, size_t length);
void *ucm_orig_mremap(void *old_address, size_t old_size, size_t new_size, int flags,
                      void *new_address);
void *ucm_orig_shmat(int shmid, const void *shmaddr, int shmflg);
int ucm_orig_shmdt(const void *shmaddr);
void *ucm_orig_sbrk(intptr_t increment);
int ucm_orig_brk(void *addr);
int ucm_orig_madvise(void *addr, size_t length, int advice);
/** @} */

/** The same as dlopen(): Weft has nothing to patch in a newly loaded library. */
void *ucm_dlopen(const char *filename, int flag);

END_C_DECLS

#endif
