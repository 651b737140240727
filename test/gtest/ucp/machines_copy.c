/* The state machines are not exported from libucp, so their tests compile a copy. */
#include <ucp/base/sweep.c>
#include <ucp/link/life.c>
#include <ucp/wireup/pairing.c>
#include <ucp/xfer/plan.c>
#include <ucp/xfer/tuner.c>
