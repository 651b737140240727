/*
 * tcp_describe.c - what a connection can tell a person who asks why a job is stuck.
 */
#include <uct/tcp/tcp.h>

#include <ucs/sys/string.h>

#include <stdio.h>

static void uct_tcp_conn_describe(const uct_tcp_conn_t *conn, uct_path_info_t *info)
{
    const uct_tcp_outage_t *outage = &conn->outage;
    uct_tcp_sockaddr_t local       = uct_tcp_socket_local(conn->watch.fd);
    uct_tcp_sockaddr_t remote      = uct_tcp_socket_remote(conn->watch.fd);

    /* A host that owes the answer to a hello is there; it is the process that is slow. */
    bool is_down = (outage->began != 0) &&
                   ((conn->dial == NULL) || (uct_tcp_dial_last_heard(conn->dial) == 0));

    *info = (uct_path_info_t){
        .bytes_out     = conn->out.written,
        .bytes_in      = conn->in.position,
        .downtime      = is_down ? ucs_get_time() - outage->began : 0,
        .reconnections = ucs_max(conn->session.num_sockets, 1) - 1,
        .pid           = conn->peer.pid,
    };
    ucs_strncpy_safe(info->host, conn->peer.host, sizeof(info->host));
    if (remote.any.sa_family != AF_UNSPEC) {
        ucs_strncpy_safe(info->local, uct_tcp_sockaddr_name(&local).text, sizeof(info->local));
    } else if (conn->peer.num_ips > 0) {
        remote = uct_tcp_sockaddr(&conn->peer.ips[0], conn->peer.port);
    } else {
        return;
    }
    ucs_strncpy_safe(info->remote, uct_tcp_sockaddr_name(&remote).text, sizeof(info->remote));
}

void uct_tcp_ep_describe_path(uct_ep_h ep, const uct_source_t *source, uct_path_info_t *info)
{
    const uct_tcp_conn_t *conn = ((const uct_tcp_ep_t *)ep)->conn;

    if ((conn == NULL) && (source != NULL)) {
        conn = ((const uct_tcp_source_t *)source)->conn;
    }
    if (conn != NULL) {
        uct_tcp_lock(conn->iface);
        uct_tcp_conn_describe(conn, info);
        uct_tcp_unlock(conn->iface);
    }
}
