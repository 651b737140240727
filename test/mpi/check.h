/*
 * check.h - how the MPI and OpenSHMEM programs judge themselves.
 *
 * Each takes the folder of Weft's libraries as its argument, and prints "passed" on every rank.
 */
#ifndef TEST_MPI_CHECK_H
#define TEST_MPI_CHECK_H

#include <fnmatch.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(condition) check((condition), #condition, __FILE__, __LINE__)
#define COUNT_OF(array)  ((int)(sizeof(array) / sizeof((array)[0])))

/* The launcher ends the other ranks. */
static inline void check(int holds, const char *condition, const char *file, int line)
{
    if (!holds) {
        fprintf(stderr, "%s:%d: failed: %s\n", file, line, condition);
        _Exit(EXIT_FAILURE);
    }
}

/* Depends on both arguments, so that data from another message or another offset is noticed. */
static inline int value_at(int seed, int index)
{
    return (int)(((unsigned)seed * 2654435761u + (unsigned)index * 40503u) >> 8);
}

static inline int *new_values(int count, int seed)
{
    int *values = malloc((count + 1) * sizeof(*values));

    CHECK(values != NULL);
    for (int i = 0; i < count; i++) {
        values[i] = value_at(seed, i);
    }
    return values;
}

static inline int values_match(const int *values, int count, int seed)
{
    for (int i = 0; i < count; i++) {
        if (values[i] != value_at(seed, i)) {
            return 0;
        }
    }
    return 1;
}

typedef struct {
    const char *libdir;
    int found;
} library_search_t;

static inline int check_library(struct dl_phdr_info *library, size_t size, void *arg)
{
    library_search_t *search = arg;

    if (fnmatch("*/libuc[pstm].so*", library->dlpi_name, 0) == 0) {
        CHECK(strncmp(library->dlpi_name, search->libdir, strlen(search->libdir)) == 0);
        search->found++;
    }
    return 0;
}

/* Call this after initialising the runtime, when it has loaded its plug-ins. */
static inline void check_weft_is_loaded(int argc, char **argv)
{
    CHECK(argc == 2);
    library_search_t search = {argv[1], 0};
    dl_iterate_phdr(check_library, &search);
    CHECK(search.found == 4);
}

#endif
