/* The state machine is not exported from libuct, so its tests compile a copy. */
#include <uct/ib/ud/ud_link.c>
