/* json.c - writes one JSON document to standard output. */

#include "json.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

static char closers[16]; /* Of the open objects and arrays */
static int depth;
static bool is_empty; /* Whether the innermost of them is */

static void put_quoted(const char *text)
{
    putchar('"');
    for (const unsigned char *c = (const unsigned char *)text; *c != '\0'; c++) {
        if ((*c == '"') || (*c == '\\')) {
            printf("\\%c", *c);
        } else if (*c == '\n') {
            fputs("\\n", stdout);
        } else if ((*c < ' ') || (*c > '~')) {
            /* Text from the environment need not be UTF-8, and the output must be. */
            printf("\\u%04x", *c);
        } else {
            putchar(*c);
        }
    }
    putchar('"');
}

static void begin_value(const char *key)
{
    if (depth > 0) {
        printf("%s\n%*s", is_empty ? "" : ",", 2 * depth, "");
    }
    if (key != NULL) {
        put_quoted(key);
        fputs(": ", stdout);
    }
    is_empty = false;
}

static void open_container(const char *key, char opener, char closer)
{
    begin_value(key);
    putchar(opener);
    closers[depth++] = closer;
    is_empty         = true;
}

void json_open_object(const char *key)
{
    open_container(key, '{', '}');
}

void json_open_array(const char *key)
{
    open_container(key, '[', ']');
}

void json_close(void)
{
    depth--;
    if (!is_empty) {
        printf("\n%*s", 2 * depth, "");
    }
    printf("%c%s", closers[depth], (depth == 0) ? "\n" : "");
    is_empty = false;
}

void json_string(const char *key, const char *value)
{
    begin_value(key);
    put_quoted(value);
}

void json_bool(const char *key, bool value)
{
    begin_value(key);
    fputs(value ? "true" : "false", stdout);
}

void json_integer(const char *key, uint64_t value)
{
    begin_value(key);
    printf("%" PRIu64, value);
}

void json_real(const char *key, double value)
{
    begin_value(key);
    if (isfinite(value)) {
        printf("%.9g", value);
    } else {
        fputs("null", stdout);
    }
}
