/*
 * string.c - bounded strings, sizes as text, and guessing what a misspelt name meant.
 */
#include <ucs/sys/string.h>

#include <ucs/sys/math.h>

#include <ctype.h>
#include <limits.h>
#include <locale.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#define UCS_STRING_SPACES   " \t\r\n\v\f"
#define UCS_STRING_NAME_MAX 96

/* Each is 1024 times the one before. */
static const char ucs_size_units[] = "KMGTPE";

char *ucs_strncpy_safe(char *dst, const char *src, size_t max)
{
    if (max > 0) {
        size_t length = strnlen(src, max - 1);

        memmove(dst, src, length);
        dst[length] = '\0';
    }
    return dst;
}

void ucs_string_appendf(char *buf, size_t max, const char *format, ...)
{
    size_t length = strnlen(buf, max);
    va_list args;

    va_start(args, format);
    vsnprintf(buf + length, max - length, format, args);
    va_end(args);
}

static char *ucs_string_strip(char *text)
{
    text += strspn(text, UCS_STRING_SPACES);

    char *end = strchr(text, '\0');
    while ((end > text) && (strchr(UCS_STRING_SPACES, end[-1]) != NULL)) {
        *--end = '\0';
    }
    return text;
}

char *ucs_string_trim(char *text)
{
    text = ucs_string_strip(text);
    if ((text[0] == '"') || (text[0] == '\'')) {
        /* In "a","b" the first and last quotes are not a pair. */
        char *closing = strchr(text + 1, text[0]);
        if ((closing != NULL) && (closing[1] == '\0')) {
            *closing = '\0';
            return ucs_string_strip(text + 1);
        }
    }
    return text;
}

const char *ucs_string_scan_number(const char *text, long double *value_p)
{
    locale_t plain = newlocale(LC_ALL_MASK, "C", NULL);
    char *end;

    if (plain == NULL) {
        return NULL;
    }
    *value_p = strtold_l(text, &end, plain);
    freelocale(plain);
    return ((end != text) && isfinite(*value_p)) ? (end + strspn(end, UCS_STRING_SPACES)) : NULL;
}

char *ucs_memunits_to_str(size_t value, char *buf, size_t max)
{
    char unit[2] = "";

    if ((value == UCS_MEMUNITS_INF) || (value == UCS_MEMUNITS_AUTO)) {
        return ucs_strncpy_safe(buf, (value == UCS_MEMUNITS_INF) ? "inf" : "auto", max);
    }
    for (unsigned i = 0; (value != 0) && (value % 1024 == 0); ++i) {
        value /= 1024;
        unit[0] = ucs_size_units[i];
    }
    snprintf(buf, max, "%zu%s", value, unit);
    return buf;
}

const char *ucs_memunits_range_str(size_t start, size_t end, char *buf, size_t max)
{
    char last[24];

    ucs_memunits_to_str(start, buf, max);
    if (end != start) {
        ucs_string_appendf(buf, max, "..%s", ucs_memunits_to_str(end, last, sizeof(last)));
    }
    return buf;
}

ucs_status_t ucs_str_to_memunits(const char *text, void *dest)
{
    size_t *size_p = dest;
    long double value;

    bool is_inf = (strcasecmp(text, "inf") == 0) || (strcmp(text, "-1") == 0);
    if (is_inf || (strcasecmp(text, "auto") == 0)) {
        *size_p = is_inf ? UCS_MEMUNITS_INF : UCS_MEMUNITS_AUTO;
        return UCS_OK;
    }

    const char *rest = ucs_string_scan_number(text, &value);
    if (rest == NULL) {
        return UCS_ERR_INVALID_PARAM;
    }

    const char *unit =
        (*rest == '\0') ? NULL : strchr(ucs_size_units, toupper((unsigned char)*rest));
    if (unit != NULL) {
        value *= UCS_BIT(10 * (unit - ucs_size_units + 1));
        rest += (strcasecmp(rest + 1, "iB") == 0) ? 2 : 1;
    } else if (value != truncl(value)) {
        return UCS_ERR_INVALID_PARAM;
    }

    if (((*rest != '\0') && (strcasecmp(rest, "B") != 0)) || (value < 0) || (value > SIZE_MAX)) {
        return UCS_ERR_INVALID_PARAM;
    }
    *size_p = value;
    return UCS_OK;
}

static bool ucs_string_same_letter(char a, char b)
{
    return tolower((unsigned char)a) == tolower((unsigned char)b);
}

char *ucs_string_split(char *text, const char *delimiters, int count, ...)
{
    va_list pieces;

    va_start(pieces, count);
    while (count-- > 0) {
        *va_arg(pieces, char **) = strsep(&text, delimiters);
    }
    va_end(pieces);
    return text;
}

ssize_t ucs_string_find_in_list(const char *text, const char **list, int case_sensitive)
{
    for (ssize_t i = 0; list[i] != NULL; ++i) {
        if ((case_sensitive ? strcmp : strcasecmp)(text, list[i]) == 0) {
            return i;
        }
    }
    return -1;
}

size_t ucs_string_distance(const char *a, const char *b)
{
    size_t a_length = strlen(a), b_length = strlen(b);
    unsigned rows[3][UCS_STRING_NAME_MAX + 1]; /* the last three of the edit matrix */

    if (b_length > UCS_STRING_NAME_MAX) {
        return ucs_max(a_length, b_length);
    }

    for (size_t i = 0; i <= a_length; ++i) {
        unsigned *row = rows[i % 3], *above = rows[(i + 2) % 3], *two_above = rows[(i + 1) % 3];

        for (size_t j = 0; j <= b_length; ++j) {
            if ((i == 0) || (j == 0)) {
                row[j] = i + j;
                continue;
            }
            row[j] = ucs_min(above[j], row[j - 1]) + 1;
            row[j] = ucs_min(row[j], above[j - 1] + !ucs_string_same_letter(a[i - 1], b[j - 1]));
            if ((i > 1) && (j > 1) && ucs_string_same_letter(a[i - 1], b[j - 2]) &&
                ucs_string_same_letter(a[i - 2], b[j - 1])) {
                row[j] = ucs_min(row[j], two_above[j - 2] + 1);
            }
        }
    }
    return rows[a_length % 3][b_length];
}

const char *ucs_string_nearest(const char *name, const char *const *choices, size_t count)
{
    /* One slip in a short name and three in a long one; more, and it is another word. */
    unsigned bound      = ucs_min(1 + strlen(name) / 6, 3) + 1;
    const char *nearest = NULL;

    for (size_t i = 0; i < count; ++i) {
        unsigned distance = ucs_string_distance(name, choices[i]);
        if (distance < bound) {
            bound   = distance;
            nearest = choices[i];
        }
    }
    return nearest;
}
