/*
 * topo.h - the number by which the API names a device of this host.
 */
#ifndef UCS_TOPO_H
#define UCS_TOPO_H

#include <stdint.h>

/** Identifies a device within one process. */
typedef uint8_t ucs_sys_device_t;

/** Every real device's number is below this. */
#define UCS_SYS_DEVICE_ID_MAX 255

/** Stands for no device in particular. */
#define UCS_SYS_DEVICE_ID_UNKNOWN 255

#endif
