/* The state machine is not exported from libuct, so its tests compile a copy. */
#include <uct/base/uct_cm_handshake.c>
