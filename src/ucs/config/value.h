/*
 * value.h - the types that a setting can have. UCC is compiled against these layouts and functions.
 */
#ifndef UCS_VALUE_H
#define UCS_VALUE_H

#include <ucs/config/types.h>
#include <ucs/sys/string.h>
#include <ucs/time/time_def.h>

#include <stdbool.h>

BEGIN_C_DECLS

#define UCS_ULUNITS_INF  ((unsigned long)-1)
#define UCS_ULUNITS_AUTO ((unsigned long)-2)

typedef struct ucs_string_buffer ucs_string_buffer_t;

/** Parse trimmed @a text into @a dest. Returns 1, or 0 with nothing allocated. */
typedef int ucs_config_read_func_t(const char *text, void *dest, const void *arg);
/** Write text that parses back to the same value. */
typedef int ucs_config_write_func_t(char *buf, size_t max, const void *src, const void *arg);
typedef ucs_status_t ucs_config_clone_func_t(const void *src, void *dest, const void *arg);
typedef void ucs_config_release_func_t(void *value, const void *arg);
/** Describe the syntax. */
typedef void ucs_config_help_func_t(char *buf, size_t max, const void *arg);
/** Never called; it keeps the layout. */
typedef void ucs_config_doc_func_t(ucs_string_buffer_t *strb, const void *arg);

typedef struct ucs_config_parser {
    ucs_config_read_func_t *read;
    ucs_config_write_func_t *write;
    ucs_config_clone_func_t *clone;
    ucs_config_release_func_t *release;
    ucs_config_help_func_t *help;
    ucs_config_doc_func_t *doc;
    const void *arg;
} ucs_config_parser_t;

/** The type of an array's elements. */
typedef struct ucs_config_array {
    size_t elem_size;
    ucs_config_parser_t parser;
} ucs_config_array_t;

/** "5" or "5-9". */
typedef struct ucs_range_spec {
    unsigned first;
    unsigned last;
} ucs_range_spec_t;

/** One size for both, or "intra:8k,inter:64k". A side that is left out is auto. */
typedef struct {
    size_t intra; /**< Within a host. */
    size_t inter; /**< Between hosts. */
} ucs_config_thresh_t;

/** The index of the first pattern (as in the shell or "eth[8-11]", in any case) that @a name
 * matches, or -1. */
int ucs_config_names_search(const ucs_config_names_array_t *patterns, const char *name);

/** Whether @a list lets @a name through. */
bool ucs_config_allow_list_allows(const ucs_config_allow_list_t *list, const char *name);

#define UCS_CONFIG_TYPE(read, write, clone, release, help, arg)                           \
    {                                                                                     \
        ucs_config_sscanf_##read, ucs_config_sprintf_##write, ucs_config_clone_##clone,   \
            ucs_config_release_##release, ucs_config_help_##help, ucs_config_doc_nop, arg \
    }

/* A type that owns no memory. It pastes for itself: passed on, "bool" would become "_Bool". */
#define UCS_CONFIG_SCALAR(read, write, clone, syntax)                                   \
    {                                                                                   \
        ucs_config_sscanf_##read, ucs_config_sprintf_##write, ucs_config_clone_##clone, \
            ucs_config_release_nop, ucs_config_help_generic, ucs_config_doc_nop, syntax \
    }

/** int */
#define UCS_CONFIG_TYPE_INT UCS_CONFIG_SCALAR(int, int, int, "an integer")
/** unsigned; "inf" is UINT_MAX */
#define UCS_CONFIG_TYPE_UINT UCS_CONFIG_SCALAR(uint, uint, uint, "a whole number")
/** unsigned long */
#define UCS_CONFIG_TYPE_ULONG UCS_CONFIG_SCALAR(ulong, ulong, ulong, "a whole number")
/** unsigned long, UCS_ULUNITS_INF or UCS_ULUNITS_AUTO */
#define UCS_CONFIG_TYPE_ULUNITS \
    UCS_CONFIG_SCALAR(ulunits, ulunits, ulong, "a whole number, inf or auto")
/** double */
#define UCS_CONFIG_TYPE_DOUBLE UCS_CONFIG_SCALAR(double, double, double, "a number")
/** int */
#define UCS_CONFIG_TYPE_BOOL UCS_CONFIG_TYPE(bool, bool, int, nop, generic, "y or n")
/** ucs_ternary_auto_value_t, never UCS_AUTO */
#define UCS_CONFIG_TYPE_TERNARY UCS_CONFIG_SCALAR(ternary, ternary_auto, int, "yes, no or try")
/** ucs_ternary_auto_value_t */
#define UCS_CONFIG_TYPE_TERNARY_AUTO \
    UCS_CONFIG_SCALAR(ternary_auto, ternary_auto, int, "yes, no, try or auto")
/** ucs_on_off_auto_value_t */
#define UCS_CONFIG_TYPE_ON_OFF_AUTO \
    UCS_CONFIG_SCALAR(on_off_auto, on_off_auto, int, "on, off or auto")
/** double, in seconds; may be infinite */
#define UCS_CONFIG_TYPE_TIME \
    UCS_CONFIG_SCALAR(time, time, double, "a time in m, s, ms, us or ns, or inf")
/** ucs_time_t, UCS_TIME_INFINITY or UCS_TIME_AUTO */
#define UCS_CONFIG_TYPE_TIME_UNITS \
    UCS_CONFIG_SCALAR(time_units, time_units, ulong, "a time in m, s, ms, us or ns, inf or auto")
/** size_t, UCS_MEMUNITS_INF or UCS_MEMUNITS_AUTO */
#define UCS_CONFIG_TYPE_MEMUNITS \
    UCS_CONFIG_SCALAR(memunits, memunits, ulong, "a size such as 512, 8k or 2MB, inf or auto")
/** ucs_config_thresh_t */
#define UCS_CONFIG_TYPE_THRESH \
    UCS_CONFIG_SCALAR(thresh, thresh, thresh, "a size, inf, auto, or intra:SIZE,inter:SIZE")
/** ucs_range_spec_t */
#define UCS_CONFIG_TYPE_RANGE_SPEC \
    UCS_CONFIG_SCALAR(range_spec, range_spec, range_spec, "a number, or a range such as 10-20")
/** char * */
#define UCS_CONFIG_TYPE_STRING UCS_CONFIG_TYPE(string, string, string, string, generic, "text")
/** unsigned or an enum: an index into @a names, which ends with NULL */
#define UCS_CONFIG_TYPE_ENUM(names) UCS_CONFIG_TYPE(enum, enum, uint, nop, enum, names)
/** ucs_log_component_config_t, of which the text is the level */
#define UCS_CONFIG_TYPE_LOG_COMP \
    UCS_CONFIG_TYPE(enum, enum, log_comp, nop, enum, ucs_log_level_names)
/** int */
#define UCS_CONFIG_TYPE_SIGNO UCS_CONFIG_SCALAR(signo, signo, int, "a signal's name or number")
/** uint64_t: one bit for each of @a names that is listed */
#define UCS_CONFIG_TYPE_BITMAP(names) UCS_CONFIG_TYPE(bitmap, bitmap, ulong, nop, bitmap, names)
/** UCS_CONFIG_ARRAY_FIELD of what the ucs_config_array_t named ucs_config_array_<name> describes */
#define UCS_CONFIG_TYPE_ARRAY(name) \
    UCS_CONFIG_TYPE(array, array, array, array, array, &ucs_config_array_##name)
/** Defines ucs_config_array_<name>, from the size and the UCS_CONFIG_TYPE_* of an element */
#define UCS_CONFIG_DEFINE_ARRAY(name, elem_size, ...) \
    ucs_config_array_t ucs_config_array_##name = {elem_size, __VA_ARGS__};
/** ucs_config_names_array_t */
#define UCS_CONFIG_TYPE_STRING_ARRAY UCS_CONFIG_TYPE_ARRAY(string)
/** ucs_config_allow_list_t */
#define UCS_CONFIG_TYPE_ALLOW_LIST                                              \
    UCS_CONFIG_TYPE(allow_list, allow_list, allow_list, allow_list, allow_list, \
                    &ucs_config_array_string)

extern ucs_config_array_t ucs_config_array_string;

ucs_config_read_func_t ucs_config_sscanf_string, ucs_config_sscanf_int, ucs_config_sscanf_uint,
    ucs_config_sscanf_ulong, ucs_config_sscanf_ulunits, ucs_config_sscanf_double,
    ucs_config_sscanf_bool, ucs_config_sscanf_ternary_auto, ucs_config_sscanf_on_off_auto,
    ucs_config_sscanf_time, ucs_config_sscanf_time_units, ucs_config_sscanf_memunits,
    ucs_config_sscanf_thresh, ucs_config_sscanf_range_spec, ucs_config_sscanf_enum,
    ucs_config_sscanf_bitmap, ucs_config_sscanf_array, ucs_config_sscanf_allow_list,
    ucs_config_sscanf_ternary, ucs_config_sscanf_signo;
ucs_config_write_func_t ucs_config_sprintf_string, ucs_config_sprintf_int, ucs_config_sprintf_uint,
    ucs_config_sprintf_ulong, ucs_config_sprintf_ulunits, ucs_config_sprintf_double,
    ucs_config_sprintf_bool, ucs_config_sprintf_ternary_auto, ucs_config_sprintf_on_off_auto,
    ucs_config_sprintf_time, ucs_config_sprintf_time_units, ucs_config_sprintf_memunits,
    ucs_config_sprintf_thresh, ucs_config_sprintf_range_spec, ucs_config_sprintf_enum,
    ucs_config_sprintf_bitmap, ucs_config_sprintf_array, ucs_config_sprintf_allow_list,
    ucs_config_sprintf_signo;
ucs_config_clone_func_t ucs_config_clone_string, ucs_config_clone_int, ucs_config_clone_uint,
    ucs_config_clone_ulong, ucs_config_clone_double, ucs_config_clone_thresh,
    ucs_config_clone_range_spec, ucs_config_clone_array, ucs_config_clone_allow_list,
    ucs_config_clone_log_comp;
ucs_config_release_func_t ucs_config_release_nop, ucs_config_release_string,
    ucs_config_release_array, ucs_config_release_allow_list;
ucs_config_help_func_t ucs_config_help_generic, ucs_config_help_enum, ucs_config_help_bitmap,
    ucs_config_help_array, ucs_config_help_allow_list;
ucs_config_doc_func_t ucs_config_doc_nop;

END_C_DECLS

#endif
