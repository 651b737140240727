/*
 * compiler_def.h - the few macros that every public header needs.
 */
#ifndef UCS_COMPILER_DEF_H
#define UCS_COMPILER_DEF_H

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

/** Lays a struct out with no padding. */
#define UCS_S_PACKED __attribute__((packed))

/** Inlines a function even without optimisation. Write "static" before it. */
#define UCS_F_ALWAYS_INLINE inline __attribute__((always_inline))

#endif
