/*
 * tcp_put.c - the target's side of a put.
 *
 * A put has no key, so a peer that has the interface's address may write anywhere. The kernel does
 * or checks all the writing, so that a wrong address is an error and no crash.
 */
#include <uct/tcp/tcp.h>

#include <ucs/sys/sys.h>

#include <errno.h>
#include <string.h>

/* Returns NULL, or why not. */
static const char *uct_tcp_put_write(const uct_tcp_iface_t *iface, void *place, const void *data,
                                     size_t length)
{
    if (iface->super.super.hooks.locate != NULL) {
        return "this interface's user places all payloads";
    }

    ssize_t written = process_vm_writev(iface->pid, &(struct iovec){(void *)data, length}, 1,
                                        &(struct iovec){place, length}, 1, 0);
    if ((written < 0) && (errno != EFAULT) && ucs_is_writable(place, length)) {
        memcpy(place, data, length); /* Some containers refuse that call. */
        return NULL;
    }
    return ((size_t)written == length) ? NULL : "that is not writable memory";
}

char *uct_tcp_put_begin(uct_tcp_source_t *source, const void *data, size_t length)
{
    uct_tcp_iface_t *iface = source->conn->iface;
    char *place;

    if (source->has_strayed) {
        return NULL;
    }

    memcpy(&place, data, sizeof(place));
    const char *why = uct_tcp_put_write(iface, place, (const char *)data + sizeof(uint64_t),
                                        length - sizeof(uint64_t));
    if (why == NULL) {
        return place;
    }

    uct_tcp_lock(iface);
    ucs_error("tcp: refused a put to %p by %s: %s", place,
              uct_tcp_peer_name(&source->conn->peer).text, why);
    uct_tcp_unlock(iface);
    source->has_strayed = true;
    uct_tcp_source_refuse((uct_iface_h)iface, &source->super);
    return NULL;
}
