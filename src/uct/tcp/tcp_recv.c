/*
 * tcp_recv.c - a connection's input, from the kernel to the handlers.
 *
 * All connections of an interface read into one buffer, and a connection keeps only the frame that
 * its last read cut. Copying a bufferful costs less than a second call would; the rest of a large
 * payload goes from the kernel straight to its place.
 *
 * Reading stalls at the first frame of a paused source. What follows waits in the kernel, whose
 * window holds the sender back.
 */
#include <uct/tcp/tcp.h>

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define UCT_TCP_SMALL_FRAME (sizeof(uct_tcp_frame_t) + UCT_TCP_MAX_COPY)

/* Reads of one connection before the others get their turn. */
#define UCT_TCP_MAX_READS 4

/* Connections that one progress call reads because a pause has ended. Each may end another. */
#define UCT_TCP_MAX_RESUMED 16

static ucs_status_t uct_tcp_recv_invalid(const uct_tcp_conn_t *conn, const uct_tcp_frame_t *frame)
{
    uct_tcp_sockaddr_t remote = uct_tcp_socket_remote(conn->in.fd);

    ucs_diag("tcp: %s sent an invalid frame: type %d, channel %d, length %d",
             uct_tcp_sockaddr_name(&remote).text, frame->type, frame->channel, frame->length);
    return UCS_ERR_IO_ERROR;
}

static uct_tcp_source_t *uct_tcp_recv_source(const uct_tcp_conn_t *conn, uint32_t channel)
{
    return (channel < conn->sources.capacity) ? conn->sources.slots[channel] : NULL;
}

static bool uct_tcp_frame_is_valid(const uct_tcp_conn_t *conn, const uct_tcp_frame_t *frame)
{
    bool is_open = uct_tcp_recv_source(conn, frame->channel) != NULL;

    if (frame->type < UCT_AM_ID_MAX) {
        return is_open && (frame->length <= UCT_TCP_MAX_ZCOPY) &&
               (frame->header_length <= UCT_TCP_MAX_HEADER);
    }
    if (frame->type == UCT_TCP_FRAME_PUT) {
        return is_open && (frame->header_length == sizeof(uint64_t)) &&
               (frame->length > sizeof(uint64_t));
    }
    if (frame->type == UCT_TCP_FRAME_ANSWER) {
        return (frame->length == 0) && (conn->flush.answered < conn->flush.asked);
    }
    if (frame->type == UCT_TCP_FRAME_FILLER) {
        return frame->length <= UCT_TCP_MAX_COPY;
    }
    if ((frame->type == UCT_TCP_FRAME_REFUSE) || (frame->type == UCT_TCP_FRAME_HURRY) ||
        (frame->type == UCT_TCP_FRAME_PATIENT) || (frame->type == UCT_TCP_FRAME_ASK)) {
        return frame->length == 0; /* These may follow a goodbye. */
    }
    return (frame->length == 0) && !conn->bye_received &&
           ((frame->type == UCT_TCP_FRAME_OPEN) ||
            ((frame->type == UCT_TCP_FRAME_CLOSE) && is_open) ||
            ((frame->type == UCT_TCP_FRAME_BYE) && (conn->sources.count == 0)));
}

/* Both sides take the lowest free number, so a peer cannot make the table larger than it needs. */
static ucs_status_t uct_tcp_recv_open_source(uct_tcp_conn_t *conn, const uct_tcp_frame_t *frame)
{
    uct_tcp_source_t *source = calloc(1, sizeof(*source));
    if (source == NULL) {
        return uct_tcp_fail("allocate a channel");
    }

    source->conn    = conn;
    int32_t channel = uct_tcp_channels_add(&conn->sources, source, &source->serial);
    if (channel < 0) {
        free(source);
        return channel;
    }
    return (channel == frame->channel) ? UCS_OK : uct_tcp_recv_invalid(conn, frame);
}

void uct_tcp_recv_close_source(uct_tcp_conn_t *conn, uint32_t channel)
{
    uct_tcp_source_t *source = conn->sources.slots[channel];

    uct_tcp_channels_remove(&conn->sources, channel);
    uct_iface_source_closed(&conn->iface->super, &source->super);
    conn->in.num_paused -= source->is_paused;
    free(source);
}

void uct_tcp_source_pause(uct_source_t *tl_source, bool is_paused)
{
    uct_tcp_source_t *source = (uct_tcp_source_t *)tl_source;
    uct_tcp_conn_t *conn     = source->conn;

    conn->in.num_paused += is_paused - source->is_paused;
    source->is_paused = is_paused;
    if (!is_paused) {
        uct_tcp_list_join(&conn->iface->resumed, &conn->in.resumed_link);
    }
}

/* For a valid frame. */
static bool uct_tcp_recv_must_wait(const uct_tcp_conn_t *conn, const uct_tcp_frame_t *frame)
{
    return (conn->in.num_paused != 0) &&
           ((frame->type < UCT_AM_ID_MAX) ||
            ((frame->type == UCT_TCP_FRAME_CLOSE) && !conn->is_rail)) &&
           uct_tcp_recv_source(conn, frame->channel)->is_paused;
}

static void uct_tcp_recv_set_muted(uct_tcp_conn_t *conn, bool is_muted)
{
    if (is_muted != conn->in.is_muted) {
        uct_tcp_lock(conn->iface);
        conn->in.is_muted = is_muted;
        uct_tcp_conn_set_events(conn, EPOLL_CTL_MOD); /* A lost socket is not in the set. */
        uct_tcp_unlock(conn->iface);
    }
}

void uct_tcp_source_refuse(uct_iface_h iface, uct_source_t *tl_source)
{
    const uct_tcp_source_t *source = (const uct_tcp_source_t *)tl_source;
    uct_tcp_conn_t *conn           = source->conn;

    uct_tcp_lock(conn->iface);
    uct_tcp_send_control(conn, UCT_TCP_FRAME_REFUSE, source->serial);
    uct_tcp_send_write(conn);
    uct_tcp_unlock(conn->iface);
}

static ucs_status_t uct_tcp_recv_control(uct_tcp_conn_t *conn, const uct_tcp_frame_t *frame)
{
    ucs_status_t status = UCS_OK;

    if (frame->type == UCT_TCP_FRAME_OPEN) {
        status = uct_tcp_recv_open_source(conn, frame);
    } else if (frame->type == UCT_TCP_FRAME_CLOSE) {
        uct_tcp_recv_close_source(conn, frame->channel);
    } else if (frame->type == UCT_TCP_FRAME_REFUSE) {
        uct_tcp_eps_on_refusal(conn, frame->channel);
    } else if (frame->type == UCT_TCP_FRAME_HURRY) {
        /* An even value sends the acknowledgement that is due, and leaves later ones delayed. */
        uct_tcp_socket_set(conn->in.fd, IPPROTO_TCP, TCP_QUICKACK, 2);
    }

    uct_tcp_lock(conn->iface);
    if (frame->type == UCT_TCP_FRAME_ASK) {
        uct_tcp_send_control(conn, UCT_TCP_FRAME_ANSWER, 0);
        uct_tcp_send_write(conn);
    }
    conn->flush.answered += frame->type == UCT_TCP_FRAME_ANSWER;
    conn->awaits_dialer = false;
    conn->has_sources   = conn->sources.count != 0;
    conn->heard_patient |= frame->type == UCT_TCP_FRAME_PATIENT;
    conn->bye_received |= frame->type == UCT_TCP_FRAME_BYE;
    if ((conn->sources.count == 0) || (frame->type == UCT_TCP_FRAME_ANSWER)) {
        uct_tcp_conn_post_news(conn);
    }
    uct_tcp_unlock(conn->iface);
    return status;
}

static void uct_tcp_recv_deliver(uct_tcp_conn_t *conn, const uct_tcp_frame_t *frame, void *data,
                                 unsigned flags)
{
    uct_tcp_source_t *source = conn->sources.slots[frame->channel];

    if (frame->type != UCT_TCP_FRAME_PUT) {
        uct_iface_invoke_am(&conn->iface->super, &source->super, frame->type, data, frame->length,
                            flags);
    } else if (!(flags & UCT_CB_PARAM_FLAG_PLACED)) {
        uct_tcp_put_begin(source, data, frame->length);
    }
}

static char *uct_tcp_recv_locate(uct_tcp_conn_t *conn)
{
    const uct_ext_hooks_t *hooks = &conn->iface->super.super.hooks;
    const uct_tcp_frame_t *frame = &conn->in.frame;

    if (frame->type == UCT_TCP_FRAME_PUT) {
        return conn->in.put_place;
    }
    if (hooks->locate == NULL) {
        return NULL;
    }
    return hooks->locate(hooks->arg, conn->sources.slots[frame->channel], frame->type,
                         conn->in.header, frame->header_length,
                         frame->length - frame->header_length);
}

/* Ends the use of a place that uct_tcp_recv_locate() returned. */
static void uct_tcp_recv_located(const uct_tcp_conn_t *conn)
{
    const uct_ext_hooks_t *hooks = &conn->iface->super.super.hooks;

    if ((hooks->located != NULL) && (conn->in.frame.type != UCT_TCP_FRAME_PUT)) {
        hooks->located(hooks->arg);
    }
}

static ucs_status_t uct_tcp_recv_keep(uct_tcp_input_t *in, const void *data, size_t length,
                                      size_t capacity)
{
    in->buffer = malloc(capacity);
    if (in->buffer == NULL) {
        return uct_tcp_fail("allocate a receive buffer");
    }
    memcpy(in->buffer, data, length);
    in->received = length;
    return UCS_OK;
}

static void uct_tcp_recv_reset(uct_tcp_input_t *in)
{
    free(in->buffer);
    in->buffer   = NULL;
    in->received = 0;
    in->state    = UCT_TCP_INPUT_FRAMES;
}

/* The first @a length bytes of the message, which include its header, follow the frame. */
static ucs_status_t uct_tcp_recv_begin_large(uct_tcp_conn_t *conn, const uct_tcp_frame_t *frame,
                                             size_t length)
{
    uct_tcp_input_t *in = &conn->in;
    const char *data    = (const char *)(frame + 1);

    in->frame = *frame;
    memcpy(in->header, data, frame->header_length);

    if (frame->type == UCT_TCP_FRAME_PUT) {
        in->put_place = uct_tcp_put_begin(conn->sources.slots[frame->channel], data,
                                          ucs_min(length, (size_t)frame->length));
        in->state     = UCT_TCP_INPUT_PLACE;
        in->received  = length;
        return UCS_OK;
    }

    char *place = uct_tcp_recv_locate(conn);
    if (place == NULL) {
        in->state = UCT_TCP_INPUT_BUFFER;
        return uct_tcp_recv_keep(in, data, length, frame->length + UCT_TCP_ALIGN);
    }

    memcpy(place, data + frame->header_length,
           ucs_min(length, (size_t)frame->length) - frame->header_length);
    uct_tcp_recv_located(conn);
    in->state    = UCT_TCP_INPUT_PLACE;
    in->received = length;
    return UCS_OK;
}

static ucs_status_t uct_tcp_recv_parse(uct_tcp_conn_t *conn, char *data, size_t length)
{
    while (length >= sizeof(uct_tcp_frame_t)) {
        uct_tcp_frame_t *frame = (uct_tcp_frame_t *)data;
        size_t size            = sizeof(*frame) + frame->length + uct_tcp_padding(frame->length);

        if (!uct_tcp_frame_is_valid(conn, frame)) {
            return uct_tcp_recv_invalid(conn, frame);
        }
        if (ucs_unlikely(uct_tcp_recv_must_wait(conn, frame))) {
            conn->in.state = UCT_TCP_INPUT_STALLED;
            break;
        }

        if (size > length) {
            if ((size > UCT_TCP_SMALL_FRAME) && (length >= sizeof(*frame) + frame->header_length)) {
                return uct_tcp_recv_begin_large(conn, frame, length - sizeof(*frame));
            }
            break;
        }

        if ((frame->type < UCT_AM_ID_MAX) || (frame->type == UCT_TCP_FRAME_PUT)) {
            uct_tcp_recv_deliver(conn, frame, frame + 1, 0);
        } else if (frame->type != UCT_TCP_FRAME_FILLER) {
            ucs_status_t status = uct_tcp_recv_control(conn, frame);
            if (status != UCS_OK) {
                return status;
            }
        }
        data += size;
        length -= size;
    }
    return (length == 0) ? UCS_OK : uct_tcp_recv_keep(&conn->in, data, length, length);
}

/* These return the number of bytes read, or an error. *more_p says that the kernel may have more.
 */

static ssize_t uct_tcp_recv_result(uct_tcp_conn_t *conn, ssize_t result)
{
    int error = (result < 0) ? errno : 0;

    if (result > 0) {
        return result;
    }
    if ((error == EAGAIN) || (error == EINTR)) {
        return 0;
    }
    if (error == EFAULT) {
        ucs_error("tcp: cannot receive a payload: part of its place is not writable memory");
        return UCS_ERR_INVALID_ADDR;
    }

    uct_tcp_lock(conn->iface);
    ucs_status_t status = uct_tcp_session_on_input_end(conn, error);
    uct_tcp_unlock(conn->iface);
    return status;
}

static ssize_t uct_tcp_recv_frames(uct_tcp_conn_t *conn, bool *more_p)
{
    uct_tcp_input_t *in = &conn->in;
    char *buffer        = conn->iface->read_buffer;
    size_t kept         = in->received;
    size_t room         = UCT_TCP_BATCH_SIZE - kept;
    ssize_t length      = uct_tcp_recv_result(conn, recv(in->fd, buffer + kept, room, 0));

    if (length <= 0) {
        return length;
    }
    if (kept != 0) {
        memcpy(buffer, in->buffer, kept);
        uct_tcp_recv_reset(in);
    }

    ucs_status_t status = uct_tcp_recv_parse(conn, buffer, kept + length);
    *more_p             = (size_t)length == room;
    return (status == UCS_OK) ? length : status;
}

/* Where the next byte of the large message goes, or NULL if it is not wanted any more. */
static char *uct_tcp_recv_large_target(uct_tcp_conn_t *conn)
{
    uct_tcp_input_t *in = &conn->in;

    if (in->state == UCT_TCP_INPUT_BUFFER) {
        return in->buffer + in->received;
    }

    char *place = (in->state == UCT_TCP_INPUT_PLACE) ? uct_tcp_recv_locate(conn) : NULL;
    if (place == NULL) {
        in->state = UCT_TCP_INPUT_DISCARD;
        return NULL;
    }
    return place + (in->received - in->frame.header_length);
}

static ssize_t uct_tcp_recv_large(uct_tcp_conn_t *conn, bool *more_p)
{
    uct_tcp_input_t *in = &conn->in;
    char *buffer        = conn->iface->read_buffer;
    char *target        = uct_tcp_recv_large_target(conn);
    size_t missing      = in->frame.length + uct_tcp_padding(in->frame.length) - in->received;
    size_t padding      = ucs_min(missing, uct_tcp_padding(in->frame.length));
    char sink[UCT_TCP_ALIGN];

    /* The same call fetches the start of what follows. */
    struct iovec iov[] = {
        {target, missing - padding}, {sink, padding}, {buffer, UCT_TCP_SMALL_FRAME}};
    struct msghdr message = {.msg_iov = iov, .msg_iovlen = 3};
    if (target == NULL) {
        iov[0]             = (struct iovec){buffer, ucs_min(missing, UCT_TCP_BATCH_SIZE)};
        message.msg_iovlen = 1;
    }

    ssize_t length = uct_tcp_recv_result(conn, recvmsg(in->fd, &message, 0));
    if (in->state == UCT_TCP_INPUT_PLACE) {
        uct_tcp_recv_located(conn);
    }
    if (length <= 0) {
        return length;
    }
    if ((size_t)length < missing) {
        in->received += length;
        return length;
    }

    if (in->state == UCT_TCP_INPUT_BUFFER) {
        uct_tcp_recv_deliver(conn, &in->frame, in->buffer, 0);
    } else {
        uct_tcp_recv_deliver(conn, &in->frame, in->header, UCT_CB_PARAM_FLAG_PLACED);
    }
    uct_tcp_recv_reset(in);

    ucs_status_t status = uct_tcp_recv_parse(conn, buffer, length - missing);
    *more_p             = length - missing == UCT_TCP_SMALL_FRAME;
    return (status == UCS_OK) ? length : status;
}

static ssize_t uct_tcp_recv_next(uct_tcp_conn_t *conn, bool *more_p)
{
    ssize_t length = (conn->in.state == UCT_TCP_INPUT_FRAMES) ? uct_tcp_recv_frames(conn, more_p)
                                                              : uct_tcp_recv_large(conn, more_p);

    conn->in.position += ucs_max(length, 0);
    return length;
}

static ssize_t uct_tcp_recv_repeated(uct_tcp_conn_t *conn)
{
    ssize_t length = uct_tcp_recv_result(
        conn, recv(conn->in.fd, conn->iface->read_buffer,
                   ucs_min(conn->in.repeated, (uint64_t)UCT_TCP_BATCH_SIZE), MSG_TRUNC));

    conn->in.repeated -= ucs_max(length, 0);
    return length;
}

static ssize_t uct_tcp_recv_unsettled(uct_tcp_conn_t *conn, bool *more_p)
{
    ssize_t length = 0;

    uct_tcp_lock(conn->iface);
    ucs_status_t if_empty = uct_tcp_session_advance(conn);
    uct_tcp_unlock(conn->iface);

    if (conn->in.fd >= 0) {
        length = (conn->in.repeated != 0) ? uct_tcp_recv_repeated(conn)
                                          : uct_tcp_recv_next(conn, more_p);
    }
    if (length > 0) {
        *more_p = true;
        uct_tcp_lock(conn->iface);
        uct_tcp_conn_post_news(conn);
        uct_tcp_unlock(conn->iface);
    }
    return (length == 0) ? if_empty : length;
}

static ssize_t uct_tcp_recv_stalled(uct_tcp_conn_t *conn, bool *more_p)
{
    char *buffer  = conn->iface->read_buffer;
    size_t length = conn->in.received;

    if (uct_tcp_recv_must_wait(conn, (const uct_tcp_frame_t *)conn->in.buffer)) {
        uct_tcp_recv_set_muted(conn, true);
        return 0;
    }

    memcpy(buffer, conn->in.buffer, length);
    uct_tcp_recv_reset(&conn->in);
    *more_p = true;
    return uct_tcp_recv_parse(conn, buffer, length) ?: (ssize_t)length;
}

unsigned uct_tcp_recv(uct_tcp_conn_t *conn)
{
    uct_tcp_iface_t *iface = conn->iface;
    unsigned count         = 0;

    for (bool more = true; more && (count < UCT_TCP_MAX_READS); ++count) {
        more           = false;
        ssize_t length = ucs_unlikely(conn->in.state == UCT_TCP_INPUT_STALLED)
                             ? uct_tcp_recv_stalled(conn, &more)
                         : ucs_unlikely(conn->is_unsettled) ? uct_tcp_recv_unsettled(conn, &more)
                                                            : uct_tcp_recv_next(conn, &more);
        if (length < 0) {
            /* The peer has left, but its rails may still have what it sent last. */
            if ((length == UCS_ERR_CONNECTION_RESET) && (conn->in.num_paused != 0) &&
                !conn->is_rail) {
                uct_tcp_recv_set_muted(conn, true);
                break;
            }
            return count + uct_tcp_conn_fail(conn, length);
        }
        if (length == 0) {
            break;
        }

        uct_tcp_send_held(iface);
        conn->flush.next_look = 0; /* An acknowledgement has come with the bytes. */
        iface->last_is_hot    = iface->last == conn;
        iface->last           = conn;
    }
    return count;
}

unsigned uct_tcp_recv_resumed(uct_tcp_iface_t *iface)
{
    unsigned count = 0;

    for (; (count < UCT_TCP_MAX_RESUMED) && !ucs_list_is_empty(&iface->resumed); ++count) {
        uct_tcp_conn_t *conn = ucs_list_head(&iface->resumed, uct_tcp_conn_t, in.resumed_link);

        ucs_list_del_init(&conn->in.resumed_link);
        uct_tcp_recv_set_muted(conn, false);
        uct_tcp_recv(conn);
    }
    return count;
}
