/*
 * compiler_def.h - bits, attributes and pointer arithmetic, for the public headers and their users.
 */
#ifndef UCS_COMPILER_DEF_H
#define UCS_COMPILER_DEF_H

#include <stddef.h>
#include <stdint.h>

/** Bracket declarations that a C++ program must see with C linkage. */
#ifdef __cplusplus
#define BEGIN_C_DECLS extern "C" {
#define END_C_DECLS   }
#else
#define BEGIN_C_DECLS
#define END_C_DECLS
#endif

/** An unsigned long in which only bit @a i (0 to 63) is set. */
#define UCS_BIT(i) (1ul << (i))

/** An unsigned long in which the lowest @a i bits (0 to 64) are set. */
#define UCS_MASK(i) (((i) < 64) ? (UCS_BIT((i) % 64) - 1) : ~0ul)

/** Bit @a i of @a value, as 0 or 1. */
#define UCS_BIT_GET(value, i) (((value)&UCS_BIT(i)) != 0)

/** Lays a struct out with no padding. */
#define UCS_S_PACKED __attribute__((packed))

/** Inlines a function even without optimisation. Write "static" before it. */
#define UCS_F_ALWAYS_INLINE inline __attribute__((always_inline))

/** @name Other attributes */
/** @{ */
#define UCS_F_NOINLINE            __attribute__((noinline))
#define UCS_F_NORETURN            __attribute__((noreturn))
#define UCS_F_MAYBE_UNUSED        __attribute__((unused))
#define UCS_F_CTOR                __attribute__((constructor))
#define UCS_F_DTOR                __attribute__((destructor))
#define UCS_F_PRINTF(fmt, first)  __attribute__((format(printf, fmt, first)))
#define UCS_V_ALIGNED(alignment)  __attribute__((aligned(alignment)))
#define UCS_V_UNUSED              __attribute__((unused))
#define UCS_F_NON_NULL            __attribute__((nonnull))
#define UCS_F_PURE                __attribute__((pure))
#define UCS_F_NO_SANITIZE_ADDRESS __attribute__((no_sanitize_address))
#define UCS_S_MAY_ALIAS           __attribute__((may_alias))
/** @} */

/** A statement that does not compile unless the constant @a condition holds. */
#ifdef __cplusplus
#define UCS_STATIC_ASSERT(condition)          \
    {                                         \
        static_assert(condition, #condition); \
    }
#else
#define UCS_STATIC_ASSERT(condition)                         \
    {                                                        \
        __extension__ _Static_assert(condition, #condition); \
    }
#endif

/** @name Each heads a block that runs when its library is loaded, or unloaded */
/** @{ */
#define UCS_STATIC_INIT    UCS_STATIC_BLOCK(UCS_F_CTOR, __COUNTER__)
#define UCS_STATIC_CLEANUP UCS_STATIC_BLOCK(UCS_F_DTOR, __COUNTER__)
/** @} */

/** @cond */
#define UCS_STATIC_BLOCK(when, number)          UCS_STATIC_BLOCK_NUMBERED(when, number)
#define UCS_STATIC_BLOCK_NUMBERED(when, number) when static void ucs_static_block_##number(void)
/** @endcond */

/** @name Questions that the compiler answers. ucs_same_type() is for C only */
/** @{ */
#define ucs_typeof(x)                 __typeof__(x)
#define ucs_field_type(type, field)   __typeof__(((type *)0)->field)
#define ucs_field_sizeof(type, field) sizeof(((type *)0)->field)
#define ucs_same_type(first, second)  __builtin_types_compatible_p(first, second)
#define ucs_is_unsigned_type(type)    ((type)-1 > 0)
#define ucs_is_constant(x)            __builtin_constant_p(x)
/** @} */

/** @name Hints that an address will be used soon; with "nt", only once */
/** @{ */
#define ucs_read_prefetch(ptr)     __builtin_prefetch(ptr, 0, 3)
#define ucs_write_prefetch(ptr)    __builtin_prefetch(ptr, 1, 3)
#define ucs_nt_read_prefetch(ptr)  __builtin_prefetch(ptr, 0, 0)
#define ucs_nt_write_prefetch(ptr) __builtin_prefetch(ptr, 1, 0)
/** @} */

/** The compiler moves no access to memory across this. The processor may. */
#define ucs_compiler_fence() __atomic_signal_fence(__ATOMIC_SEQ_CST)

/** The most bytes that a function should take with alloca(). */
#define UCS_ALLOCA_MAX_SIZE 1200

/** Sets @a variable to 0, to quiet a false warning that it may be unset. */
#define UCS_V_INITIALIZED(variable) ((variable) = (__typeof__(variable))0)

/** Exchanges what two pointers point to. */
#define ucs_swap(first, second)                                             \
    do {                                                                    \
        __typeof__(&*(first)) ucs_first_ = (first), ucs_second_ = (second); \
        __typeof__(*(first)) ucs_kept_ = *ucs_first_;                       \
        *ucs_first_                    = *ucs_second_;                      \
        *ucs_second_                   = ucs_kept_;                         \
    } while (0)

/** Points @a item at each of the first @a count elements of @a array. */
#define ucs_carray_for_each(item, array, count) \
    for ((item) = &(array)[0]; (item) != &(array)[count]; (item)++)

/** @a ptr as a pointer of @a type, whatever its qualifiers. */
#define ucs_const_cast(type, ptr) ((type)(uintptr_t)(ptr))

/** @name A condition, with a hint of its usual value */
/** @{ */
#define ucs_likely(x)   __builtin_expect(!!(x), 1)
#define ucs_unlikely(x) __builtin_expect(!!(x), 0)
/** @} */

/** A statement that does nothing, as the body of a macro that is turned off. */
#define UCS_EMPTY_STATEMENT \
    do {                    \
    } while (0)

/** The number of elements in @a array. */
#define ucs_static_array_size(array) (sizeof(array) / sizeof((array)[0]))

/** The address @a offset bytes after @a ptr. */
#define UCS_PTR_BYTE_OFFSET(ptr, offset) ((void *)((uintptr_t)(ptr) + (uintptr_t)(offset)))

/** The address behind a @a type, or an object like it, that lies at @a ptr. */
#define UCS_PTR_TYPE_OFFSET(ptr, type) UCS_PTR_BYTE_OFFSET(ptr, sizeof(type))

/** The number of bytes from @a start to @a end. */
#define UCS_PTR_BYTE_DIFF(start, end) ((ptrdiff_t)((uintptr_t)(end) - (uintptr_t)(start)))

/** Where @a member lies in @a type. */
#define ucs_offsetof(type, member) offsetof(type, member)

/** The @a type whose @a member is at @a ptr. */
#define ucs_container_of(ptr, type, member) ((type *)((uintptr_t)(ptr)-offsetof(type, member)))

/** The @a type whose first member, "super", is at @a ptr (through any number of levels). */
#define ucs_derived_of(ptr, type) ucs_container_of(ptr, type, super)

#endif
