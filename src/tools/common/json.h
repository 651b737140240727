/*
 * json.h - writes one JSON document to standard output.
 *
 * A key is NULL for the document itself and for the elements of an array.
 */
#ifndef TOOLS_JSON_H
#define TOOLS_JSON_H

#include <stdbool.h>
#include <stdint.h>

void json_open_object(const char *key);
void json_open_array(const char *key);
/** Ends the innermost object or array. */
void json_close(void);

void json_string(const char *key, const char *value);
void json_bool(const char *key, bool value);
void json_integer(const char *key, uint64_t value);
/** Writes null for a value that is not finite. */
void json_real(const char *key, double value);

#endif
