/*
 * class.h - single inheritance, with constructors that unwind. UCC is compiled against this layout.
 *
 * A derived struct starts with its base, named "super". Its constructor first calls
 * UCS_CLASS_CALL_SUPER_INIT(); if it fails later, it undoes only its own work, and the destructors
 * of the bases run for it. A class with no base derives from void.
 *
 *     UCS_CLASS_INIT_FUNC(dog_t, int legs) { UCS_CLASS_CALL_SUPER_INIT(animal_t, legs); ... }
 *     static UCS_CLASS_CLEANUP_FUNC(dog_t) { ... }
 *     UCS_CLASS_DEFINE(dog_t, animal_t);
 */
#ifndef UCS_CLASS_H
#define UCS_CLASS_H

#include <ucs/sys/compiler_def.h>
#include <ucs/sys/preprocessor.h>
#include <ucs/type/status.h>

BEGIN_C_DECLS

typedef struct ucs_class {
    const char *name;
    size_t size;
    struct ucs_class *superclass;
    ucs_status_t (*init)(void *self, ...); /**< Never called through here; it keeps the layout. */
    void (*cleanup)(void *self);
} ucs_class_t;

/** The root of every chain. */
extern ucs_class_t void_class;

/** Heads a constructor, in which the object is "self". */
#define UCS_CLASS_INIT_FUNC(type, ...) \
    ucs_status_t type##_init(type *self, int *ucs_levels_built, ##__VA_ARGS__)

/** Heads a destructor. Those of the bases run after it. */
#define UCS_CLASS_CLEANUP_FUNC(type) void type##_cleanup(type *self)

/** For a header: lets other files construct or derive from @a type. */
#define UCS_CLASS_DECLARE(type, ...) \
    extern ucs_class_t type##_class; \
    UCS_CLASS_INIT_FUNC(type, ##__VA_ARGS__)

/** Follows the constructor and the destructor. */
#define UCS_CLASS_DEFINE(type, base)               \
    static void type##_cleanup_untyped(void *self) \
    {                                              \
        type##_cleanup((type *)self);              \
    }                                              \
    ucs_class_t type##_class = {#type, sizeof(type), &base##_class, NULL, type##_cleanup_untyped}

/** Constructs the base, and returns from the constructor if that fails. */
#define UCS_CLASS_CALL_SUPER_INIT(base, ...)                            \
    do {                                                                \
        ucs_status_t ucs_base_status_ =                                 \
            base##_init(&self->super, ucs_levels_built, ##__VA_ARGS__); \
        if (ucs_base_status_ != UCS_OK) {                               \
            return ucs_base_status_;                                    \
        }                                                               \
        ++*ucs_levels_built;                                            \
    } while (0)

/** Constructs @a obj in place, and yields the status. */
#define UCS_CLASS_INIT(type, obj, ...)                                                 \
    ({                                                                                 \
        type *ucs_self_         = (type *)(obj);                                       \
        int ucs_levels_         = 1;                                                   \
        ucs_status_t ucs_built_ = type##_init(ucs_self_, &ucs_levels_, ##__VA_ARGS__); \
        if (ucs_built_ != UCS_OK) {                                                    \
            ucs_class_call_cleanup_chain(&type##_class, ucs_self_, ucs_levels_);       \
        }                                                                              \
        ucs_built_;                                                                    \
    })

/** Constructs an object in @a memory, which may be NULL, and frees the memory on failure. */
#define UCS_CLASS_NEW_IN(type, memory, obj_p, ...)                                    \
    ({                                                                                \
        void *ucs_new_         = (memory);                                            \
        ucs_status_t ucs_made_ = (ucs_new_ == NULL)                                   \
                                     ? UCS_ERR_NO_MEMORY                              \
                                     : UCS_CLASS_INIT(type, ucs_new_, ##__VA_ARGS__); \
        if (ucs_made_ != UCS_OK) {                                                    \
            ucs_class_free(ucs_new_);                                                 \
            ucs_new_ = NULL;                                                          \
        }                                                                             \
        *(obj_p) = (__typeof__(*(obj_p)))ucs_new_;                                    \
        ucs_made_;                                                                    \
    })

/** Allocates a zeroed, cache-aligned object and constructs it. *obj_p is NULL on failure. */
#define UCS_CLASS_NEW(type, obj_p, ...) \
    UCS_CLASS_NEW_IN(type, ucs_class_malloc(&type##_class), obj_p, ##__VA_ARGS__)

/**
 * UCS_CLASS_NEW() for objects that come in thousands: aligned only as by malloc(), which wastes no
 * room, and followed by @a tail_size zeroed bytes for a flexible array.
 */
#define UCS_CLASS_NEW_COMPACT(type, tail_size, obj_p, ...) \
    UCS_CLASS_NEW_IN(type, ucs_class_malloc_compact(&type##_class, tail_size), obj_p, ##__VA_ARGS__)

#define UCS_CLASS_CLEANUP(type, obj) ucs_class_call_cleanup_chain(&type##_class, obj, -1)

#define UCS_CLASS_DELETE(type, obj)        \
    do {                                   \
        void *ucs_old_ = (obj);            \
        UCS_CLASS_CLEANUP(type, ucs_old_); \
        ucs_class_free(ucs_old_);          \
    } while (0)

/** @name Functions that allocate and free an object, for a table of operations */
/** @{ */
#define UCS_CLASS_NEW_FUNC_NAME(type)    UCS_PP_TOKENPASTE(type, _new)
#define UCS_CLASS_DELETE_FUNC_NAME(type) UCS_PP_TOKENPASTE(type, _delete)
#define UCS_CLASS_DECLARE_DELETE_FUNC(type, handle_type) \
    void UCS_CLASS_DELETE_FUNC_NAME(type)(handle_type * self)
#define UCS_CLASS_DEFINE_DELETE_FUNC(type, handle_type) \
    UCS_CLASS_DECLARE_DELETE_FUNC(type, handle_type)    \
    {                                                   \
        UCS_CLASS_DELETE(type, self);                   \
    }
/** @} */

/** @cond */
/* UCC builds constructors of its own from these, under these names. */
/* NOLINTBEGIN(bugprone-reserved-identifier) */
#define _UCS_CLASS_DECL_NAME(type)               UCS_PP_TOKENPASTE(type, _class)
#define _UCS_CLASS_INIT_NAME(type)               UCS_PP_TOKENPASTE(type, _init)
#define _UCS_CLASS_INIT_ARG_DEFINE(unused, pair) UCS_CLASS_PARAMETER_ pair
#define _UCS_CLASS_INIT_ARG_PASS(unused, number) , ucs_arg##number
#define UCS_CLASS_PARAMETER_(number, type)       type ucs_arg##number,
/* NOLINTEND(bugprone-reserved-identifier) */
/** @endcond */

/** Run the destructors of the @a limit levels nearest the root (void is one); all if negative. */
void ucs_class_call_cleanup_chain(ucs_class_t *cls, void *obj, int limit);

/* Both allocators log a failure, and return NULL. */
void *ucs_class_malloc(ucs_class_t *cls);
void *ucs_class_malloc_compact(ucs_class_t *cls, size_t tail_size);
void ucs_class_free(void *obj);

/** For UCC: checks that there is an object exactly if @a status is UCS_OK. */
void ucs_class_check_new_func_result(ucs_status_t status, void *obj);

END_C_DECLS

#endif
