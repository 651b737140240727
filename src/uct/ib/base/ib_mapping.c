/*
 * ib_mapping.c - see ib_mapping.h.
 */
#include "ib_mapping.h"

#include <ucs/sys/sys.h>

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>

#define UCT_IB_MAPPING_NAME_MAX 96 /* longer names are files' */

/* struct procmap_query, from Linux 6.11. */
typedef struct {
    uint64_t size, query_flags, address, start, end, flags, page_size, offset, inode;
    uint32_t major, minor, name_size, build_id_size;
    uint64_t name, build_id;
} uct_ib_mapping_query_t;

#define UCT_IB_MAPPING_QUERY _IOWR('f', 17, uct_ib_mapping_query_t)

/* Reads on to the line of the mapping that holds the address. */
static bool uct_ib_mapping_read(FILE *maps, uct_ib_mapping_query_t *query)
{
    char *line  = NULL, *rest;
    size_t size = 0;
    bool found  = false;

    while (getline(&line, &size, maps) > 0) {
        query->start = strtoul(line, &rest, 16);
        query->end   = strtoul(rest + 1, &rest, 16);
        if (query->end > query->address) {
            found =
                (query->start <= query->address) &&
                (sscanf(rest, "%*s %*s %*s %lu %95[^\n]", &query->inode, (char *)query->name) > 0);
            break;
        }
    }
    free(line);
    return found;
}

static bool uct_ib_mapping_is_anonymous(uint64_t inode, const char *name)
{
    /* The id of a System V segment stands for its inode, and may be 0. */
    return ((inode == 0) && (*name != '/')) || !strcmp(name, "/dev/zero (deleted)") ||
           !strcmp(name, "/anon_hugepage (deleted)");
}

bool uct_ib_mapping_find(uintptr_t start, uintptr_t end, uct_ib_mapping_t *found)
{
    FILE *maps   = fopen("/proc/self/maps", "re");
    bool is_safe = maps != NULL;

    *found = (uct_ib_mapping_t){.end = is_safe ? start : 0, .is_heap = true};
    while (is_safe && (found->end < end)) {
        char name[UCT_IB_MAPPING_NAME_MAX] = "";
        uct_ib_mapping_query_t query       = {.size      = sizeof(query),
                                              .address   = found->end,
                                              .name_size = sizeof(name),
                                              .name      = (uintptr_t)name};

        bool exists = (ioctl(fileno(maps), UCT_IB_MAPPING_QUERY, &query) == 0) ||
                      ((errno == ENOTTY) && uct_ib_mapping_read(maps, &query));

        is_safe      = exists && uct_ib_mapping_is_anonymous(query.inode, name);
        found->start = (is_safe ? found->start : 0) ?: query.start;
        found->end   = exists ? query.end : 0;
        found->is_heap &= !strcmp(name, "[heap]");
    }
    if (maps != NULL) {
        fclose(maps);
    }
    return is_safe;
}

bool uct_ib_mapping_is_scarce(void)
{
    unsigned long count = 0;
    char limit[32];
    FILE *maps;

    if ((ucs_read_file_str(limit, sizeof(limit), "/proc/sys/vm/max_map_count") <= 0) ||
        ((maps = fopen("/proc/self/maps", "re")) == NULL)) {
        return false;
    }
    for (int c; (c = getc_unlocked(maps)) != EOF;) {
        count += c == '\n';
    }
    fclose(maps);
    return count > strtoul(limit, NULL, 10) / 2;
}
