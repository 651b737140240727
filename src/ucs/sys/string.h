/*
 * string.h - bounded strings, sizes as text, and guessing what a misspelt name meant.
 */
#ifndef UCS_STRING_H
#define UCS_STRING_H

#include <ucs/sys/math.h>
#include <ucs/type/status.h>

#include <string.h>
#include <sys/types.h>

BEGIN_C_DECLS

/* How settings spell the two values below. */
#define UCS_NUMERIC_INF_STR "inf"
#define UCS_VALUE_AUTO_STR  "auto"

#define UCS_MEMUNITS_INF  ((size_t)-1)
#define UCS_MEMUNITS_AUTO ((size_t)-2)

/** Copy as much of @a src as fits in @a max bytes, terminator included. Returns @a dst. */
char *ucs_strncpy_safe(char *dst, const char *src, size_t max);

/** Format onto the end of the string in @a buf, cutting what does not fit in @a max bytes. */
void ucs_string_appendf(char *buf, size_t max, const char *format, ...) UCS_F_PRINTF(3, 4);

/** Strip white space, and then one pair of quotes, in place. Returns the new start. */
char *ucs_string_trim(char *text);

/**
 * Parse a finite number, with a decimal point whatever the locale. Exact for 64-bit integers.
 * Returns what follows it and any spaces, or NULL if there is no number.
 */
const char *ucs_string_scan_number(const char *text, long double *value_p);

/** Write a size exactly: "8K", "8193", "inf", "auto". Returns @a buf. */
char *ucs_memunits_to_str(size_t value, char *buf, size_t max);

/** Write "START..END". Returns @a buf. */
const char *ucs_memunits_range_str(size_t start, size_t end, char *buf, size_t max);

/** Parse "8k", "8 KB", "1.5MiB", "inf" (or "-1") or "auto" into the size_t at @a dest. */
ucs_status_t ucs_str_to_memunits(const char *text, void *dest);

/**
 * Cut @a text in place at any of @a delimiters, and store the first @a count pieces through as many
 * further arguments of type char **; NULL where there are too few. Returns what is left, or NULL.
 */
char *ucs_string_split(char *text, const char *delimiters, int count, ...);

/** The index of @a text in @a list, which ends with NULL; or -1. */
ssize_t ucs_string_find_in_list(const char *text, const char **list, int case_sensitive);

/** The number of one-letter edits and swaps from @a a to @a b, ignoring case. */
size_t ucs_string_distance(const char *a, const char *b);

/** The one of @a count @a choices that @a name looks like a misspelling of, or NULL. */
const char *ucs_string_nearest(const char *name, const char *const *choices, size_t count);

END_C_DECLS

#endif
