/*
 * uct.h - UCT, the transport layer: a thin interface to what each device can do by itself.
 *
 * A component opens memory domains (md.h), a domain opens interfaces on a worker (iface.h), and an
 * interface makes endpoints (ep.h). A connection manager connects by IP address (cm.h). Destroy
 * them in the reverse order. UCT emulates nothing: use only what an interface's attributes offer.
 *
 * A structure with a field_mask is read and written only in the fields that the mask names.
 */

#ifndef UCT_API_UCT_H
#define UCT_API_UCT_H

#include <uct/api/cm.h>
#include <uct/api/ep.h>
#include <uct/api/iface.h>
#include <uct/api/md.h>
#include <uct/api/tag.h>
#include <uct/api/version.h>

/* Programs written for this interface count on getting these two. */
#include <sched.h>
#include <stdio.h>

#endif
