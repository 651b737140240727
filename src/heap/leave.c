/*
 * leave.c - starts a program again without the heap, if it is linked with a jemalloc of its own.
 *
 * That one's operator new and mallocx() would hand out blocks that go to this one's free(). The
 * library is linked so that its constructors run before all others, when nothing has happened yet.
 */
#include <dlfcn.h>
#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <sys/auxv.h>
#include <unistd.h>

/* Another jemalloc's, since module.am renames this one's. */
__attribute__((weak)) void malloc_stats_print(void);

/* Colons in place of its name leave empty entries, which the loader skips. */
static bool heap_leave_preloads(char **environment)
{
    bool was_found = false;
    Dl_info self;

    if (dladdr(heap_leave_preloads, &self) == 0) {
        return false;
    }
    for (char **each = environment; *each != NULL; each++) {
        char *name;

        while ((strncmp(*each, "LD_PRELOAD=", strlen("LD_PRELOAD=")) == 0) &&
               ((name = strstr(*each, self.dli_fname)) != NULL)) {
            memset(name, ':', strlen(self.dli_fname));
            was_found = true;
        }
    }
    return was_found;
}

/* It comes first, and the C library has not yet set environ for those that follow. */
__attribute__((constructor(101))) static void heap_leave(int argc, char **argv, char **environment)
{
    char program[PATH_MAX];

    environ = environ ?: environment;
    if ((malloc_stats_print == NULL) || (dlsym(RTLD_NEXT, "malloc_stats_print") == NULL)) {
        return;
    }

    /* With no base, the loader itself was run as the program, and has changed the arguments. */
    ssize_t length = readlink("/proc/self/exe", program, sizeof(program) - 1);
    if ((length > 0) && (getauxval(AT_BASE) != 0) && heap_leave_preloads(environment)) {
        program[length] = '\0';
        dprintf(STDERR_FILENO, "weft: running without a shared heap: %s is linked with jemalloc\n",
                program);
        execve(program, argv, environment);
    }
    dprintf(STDERR_FILENO, "weft: a program with its own jemalloc cannot have a shared heap\n");
    _exit(127);
}
