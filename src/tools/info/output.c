/* output.c - writes facts as comment lines or as JSON. */

#include "info.h"

#include <tools/common/json.h>
#include <ucs/sys/string.h>

#include <ctype.h>
#include <math.h>
#include <stdarg.h>

/* A limit this large was computed from SIZE_MAX. */
#define UNLIMITED (SIZE_MAX / 4)

bool info_json;

static int label_width;

/* Valid until the next call. */
static const char *key_of(const char *label)
{
    static char key[64];

    if (label == NULL) {
        return NULL;
    }
    ucs_strncpy_safe(key, label, sizeof(key));
    for (char *c = key; *c != '\0'; c++) {
        *c = (*c == ' ') ? '_' : tolower((unsigned char)*c);
    }
    return key;
}

void info_open(const char *label, int width)
{
    label_width = width;
    if (info_json) {
        json_open_object(key_of(label));
    } else if (label == NULL) {
        puts("#");
    }
}

void info_open_list(const char *label)
{
    if (info_json) {
        json_open_array(key_of(label));
    }
}

void info_close(void)
{
    if (info_json) {
        json_close();
    }
}

void info_text(const char *label, const char *format, ...)
{
    char text[2048];
    va_list args;

    va_start(args, format);
    vsnprintf(text, sizeof(text), format, args);
    va_end(args);

    if (info_json) {
        json_string(key_of(label), text);
    } else {
        printf("# %*s: %s\n", label_width, label, text);
    }
}

void info_number(const char *label, double value, const char *unit)
{
    if (info_json) {
        json_real(key_of(label), value);
    } else {
        info_text(label, "%.0f%s%s", value, *unit ? " " : "", unit);
    }
}

void info_limit(const char *label, size_t bytes)
{
    char text[32];

    if (!info_json && (bytes >= UNLIMITED)) {
        info_text(label, "unlimited");
    } else if (!info_json) {
        info_text(label, "<= %s", ucs_memunits_to_str(bytes, text, sizeof(text)));
    } else if (bytes >= UNLIMITED) {
        json_real(key_of(label), INFINITY);
    } else {
        json_integer(key_of(label), bytes);
    }
}
