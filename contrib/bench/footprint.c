/*
 * What the library costs before any traffic.
 *
 *     footprint start    nanoseconds and resident bytes for a context and a worker
 *     footprint idle     resident bytes and descriptors for each idle endpoint after the first
 */
#include "crowd.h"

#include <dirent.h>

static double resident_bytes(void)
{
    FILE *file = fopen("/proc/self/smaps_rollup", "r");
    long kibibytes;

    REQUIRE((file != NULL) && (fscanf(file, "%*[^\n] Rss: %ld", &kibibytes) == 1));
    fclose(file);
    return kibibytes * 1024.0;
}

static double descriptors(void)
{
    DIR *folder = opendir("/proc/self/fd");
    int count   = 0;

    REQUIRE(folder != NULL);
    while (readdir(folder) != NULL) {
        count++;
    }
    closedir(folder);
    return count;
}

int main(int argc, char **argv)
{
    double bytes = resident_bytes(), start = now(), seconds, files;

    REQUIRE(argc == 2);
    alarm(HANG_SECONDS);
    open_worker(NULL);
    seconds = now() - start;
    if (strcmp(argv[1], "start") == 0) {
        printf("%g %g\n", seconds * 1e9, resident_bytes() - bytes);
        return 0;
    }

    add_idle_peers(1);
    bytes = resident_bytes();
    files = descriptors();
    add_idle_peers(CROWD);
    printf("%g %g\n", (resident_bytes() - bytes) / CROWD, (descriptors() - files) / CROWD);
    end_idle_peers();
    return 0;
}
