/* Prints the nanoseconds that it takes to load libucp with all that it needs, and its version. */
#include "pair.h"

#include <dlfcn.h>

static void idle(void)
{
}

int main(void)
{
    double start  = now();
    void *library = dlopen("libucp.so.0", RTLD_NOW);
    double end    = now();
    void (*get_version)(unsigned *, unsigned *, unsigned *);
    unsigned major, minor, release;

    REQUIRE((library != NULL) && ((get_version = dlsym(library, "ucp_get_version")) != NULL));
    get_version(&major, &minor, &release);
    printf("%g %u %u\n", (end - start) * 1e9, major, minor);
    return 0;
}
