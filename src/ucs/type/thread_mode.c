/*
 * thread_mode.c - the names of the thread modes, in the order of ucs_thread_mode_t.
 */
#include <ucs/type/thread_mode.h>

const char *ucs_thread_mode_names[] = {"single", "serialized", "multi", NULL};
