/*
 * tcp_frames.c - any bytes as a peer's TCP address, and as the frames of an open connection.
 *
 * The first two bytes choose how the stream is cut into reads, how large payloads are placed, and
 * whether it belongs to a session.
 */
#include <uct/tcp/tcp.h>

#include <stdlib.h>
#include <string.h>

extern uct_component_t uct_tcp_component;

static uct_worker_h worker;
static uct_iface_h iface;
static unsigned locate_answers;
static void *place;
static bool place_in_use;

static void require(bool holds)
{
    if (!holds) {
        abort();
    }
}

static ucs_status_t on_message(void *arg, void *data, size_t length, unsigned flags)
{
    uct_ext_iface(iface)->source->owner = 1;
    require(!place_in_use);
    require((length <= UCT_TCP_MAX_ZCOPY) && ((uintptr_t)data % UCT_TCP_ALIGN == 0));
    if (!(flags & UCT_CB_PARAM_FLAG_PLACED) && (length != 0)) {
        (void)((volatile char *)data)[length - 1];
    }
    return UCS_OK;
}

/* A buffer of the exact size, so that the sanitizer sees a byte too many. */
static void *locate(void *arg, uct_source_t *source, uint8_t id, const void *header,
                    size_t header_length, size_t length)
{
    static size_t place_length;

    require(!place_in_use);
    if (locate_answers == 0) {
        return NULL;
    }
    if (length != place_length) {
        free(place);
        place        = malloc(length);
        place_length = length;
    }
    --locate_answers;
    place_in_use = true;
    return place;
}

static void located(void *arg)
{
    require(place_in_use);
    place_in_use = false;
}

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
    uct_iface_params_t params = {.field_mask =
                                     UCT_IFACE_PARAM_FIELD_OPEN_MODE | UCT_IFACE_PARAM_FIELD_DEVICE,
                                 .open_mode   = UCT_IFACE_OPEN_MODE_DEVICE,
                                 .mode.device = {"tcp", "lo"}};
    uct_md_config_t *md_config;
    uct_iface_config_t *config;
    uct_md_h md;

    require(uct_md_config_read(&uct_tcp_component, NULL, NULL, &md_config) == UCS_OK);
    require(uct_md_open(&uct_tcp_component, "tcp", md_config, &md) == UCS_OK);
    require(uct_md_iface_config_read(md, "tcp", NULL, NULL, &config) == UCS_OK);
    require(uct_worker_create(NULL, UCS_THREAD_MODE_SINGLE, &worker) == UCS_OK);
    require(uct_iface_open(md, worker, &params, config, &iface) == UCS_OK);
    uct_config_release(config);
    uct_config_release(md_config);

    for (unsigned id = 0; id < UCT_AM_ID_MAX; ++id) {
        uct_iface_set_am_handler(iface, id, on_message, NULL, 0);
    }
    uct_ext_iface(iface)->hooks.locate  = locate;
    uct_ext_iface(iface)->hooks.located = located;
    return 0;
}

static void drain(void)
{
    do {
        uct_iface_event_arm(iface, UCT_EVENT_RECV); /* Makes the next call poll at once. */
    } while (uct_iface_progress(iface) != 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    uct_tcp_iface_t *tcp = uct_tcp_iface(iface);
    struct in6_addr ips[UCT_TCP_MAX_IPS];
    int fds[2];

    if (uct_tcp_address_is_valid(data, size)) {
        uct_tcp_address_candidates(&tcp->host, data, ips);
    }
    if (size < 2) {
        return 0;
    }

    require(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, fds) == 0);
    uct_tcp_lock(tcp);
    uct_tcp_conn_t *conn       = uct_tcp_conn_create(tcp, 1, 1, true);
    conn->awaits_dialer        = true;
    conn->session.is_resumable = data[1] & 16;
    uct_tcp_conn_open(conn, fds[0]);
    uct_tcp_unlock(tcp);

    /* Repeating the last piece gets to the end of large frames with a short input. */
    size_t piece   = 1 + (data[0] * data[0]);
    locate_answers = data[1] % 16;
    for (size_t offset = 2; (offset < size) && (tcp->num_conns != 0); offset += piece) {
        unsigned repeats = (offset + piece < size) ? 1 : (1u << (data[1] / 32));
        while (repeats-- != 0) {
            send(fds[1], data + offset, ucs_min(piece, size - offset), MSG_NOSIGNAL);
            drain();
        }
    }

    uct_tcp_socket_close(fds[1]);
    drain();
    if (tcp->num_conns != 0) {
        /* A session that had not begun would wait for another socket. */
        uct_tcp_lock(tcp);
        require(conn->state == UCT_TCP_LOST);
        uct_tcp_conn_break(conn, UCS_ERR_CANCELED);
        uct_tcp_unlock(tcp);
        drain();
    }
    require((tcp->num_conns == 0) && !place_in_use);
    return 0;
}
