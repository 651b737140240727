/* The meter is not exported from libuct, so its tests compile a copy. */
#include <uct/tcp/tcp_speed.c>
