/*
 * compiler.h - hints to the compiler and the processor, and pointer arithmetic.
 */
#ifndef UCS_COMPILER_H
#define UCS_COMPILER_H

#include <ucs/sys/compiler_def.h>

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define UCS_CACHE_LINE 64

#define ucs_likely(x)   __builtin_expect(!!(x), 1)
#define ucs_unlikely(x) __builtin_expect(!!(x), 0)

#define UCS_F_NOINLINE           __attribute__((noinline))
#define UCS_F_PRINTF(fmt, first) __attribute__((format(printf, fmt, first)))
#define UCS_V_ALIGNED(alignment) __attribute__((aligned(alignment)))
#define UCS_V_UNUSED             __attribute__((unused))

#define ucs_static_array_size(array)     (sizeof(array) / sizeof((array)[0]))
#define UCS_PTR_BYTE_OFFSET(ptr, offset) ((void *)((uintptr_t)(ptr) + (uintptr_t)(offset)))
#define UCS_PTR_BYTE_DIFF(start, end)    ((ptrdiff_t)((uintptr_t)(end) - (uintptr_t)(start)))

/** The @a type whose @a member is at @a ptr. */
#define ucs_container_of(ptr, type, member) ((type *)((uintptr_t)(ptr)-offsetof(type, member)))

/** The @a type whose first member, "super", is at @a ptr (through any number of levels). */
#define ucs_derived_of(ptr, type) ucs_container_of(ptr, type, super)

/** Call once per turn of a spin loop. */
static inline void ucs_cpu_relax(void)
{
#if defined(__x86_64__)
    __asm__ volatile("pause" ::: "memory");
#elif defined(__aarch64__)
    __asm__ volatile("yield" ::: "memory");
#else
    __asm__ volatile("" ::: "memory");
#endif
}

#endif
