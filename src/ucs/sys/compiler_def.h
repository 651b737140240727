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
#define UCS_F_NOINLINE           __attribute__((noinline))
#define UCS_F_NORETURN           __attribute__((noreturn))
#define UCS_F_MAYBE_UNUSED       __attribute__((unused))
#define UCS_F_CTOR               __attribute__((constructor))
#define UCS_F_DTOR               __attribute__((destructor))
#define UCS_F_PRINTF(fmt, first) __attribute__((format(printf, fmt, first)))
#define UCS_V_ALIGNED(alignment) __attribute__((aligned(alignment)))
#define UCS_V_UNUSED             __attribute__((unused))
/** @} */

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

/** The number of bytes from @a start to @a end. */
#define UCS_PTR_BYTE_DIFF(start, end) ((ptrdiff_t)((uintptr_t)(end) - (uintptr_t)(start)))

/** Where @a member lies in @a type. */
#define ucs_offsetof(type, member) offsetof(type, member)

/** The @a type whose @a member is at @a ptr. */
#define ucs_container_of(ptr, type, member) ((type *)((uintptr_t)(ptr)-offsetof(type, member)))

/** The @a type whose first member, "super", is at @a ptr (through any number of levels). */
#define ucs_derived_of(ptr, type) ucs_container_of(ptr, type, super)

#endif
