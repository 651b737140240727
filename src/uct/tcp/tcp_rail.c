/*
 * tcp_rail.c - which links lead to a peer, and how soon each would deliver.
 */
#include <uct/tcp/tcp.h>

#include <math.h>
#include <string.h>

/* The entry of the link's device, or links + count if it has none. */
static uct_link_t *uct_tcp_links_find(uct_link_t *links, unsigned count, const uct_tcp_link_t *link)
{
    char device[IF_NAMESIZE];
    uct_link_t *found = links;

    uct_tcp_link_base_name(link, device);
    while ((found < links + count) && (strcmp(found->device, device) != 0)) {
        ++found;
    }
    return found;
}

unsigned uct_tcp_ep_list_links(uct_ep_h tl_ep, uct_link_t links[UCT_MAX_LINKS])
{
    const uct_tcp_ep_t *ep = (const uct_tcp_ep_t *)tl_ep;
    uct_tcp_iface_t *iface = uct_tcp_iface(tl_ep->iface);
    const uct_tcp_link_t *link;
    unsigned count = 0;

    for (unsigned i = 0; i < ep->num_ips; ++i) {
        if ((link = uct_tcp_host_link_to(&iface->host, &ep->ips[i])) == NULL) {
            continue;
        }

        uct_link_t *entry = uct_tcp_links_find(links, count, link);
        if (entry < links + count) {
            entry->route |= UCS_BIT(i);
        } else if (count < UCT_MAX_LINKS) {
            links[count++] = (uct_link_t){.route = UCS_BIT(i)};
            uct_tcp_link_base_name(link, entry->device);
        }
    }

    uct_tcp_lock(iface);
    link = (ep->conn != NULL) ? uct_tcp_host_link_with(&iface->host, &ep->conn->first_ip) : NULL;
    uct_tcp_unlock(iface);

    uct_link_t *taken = (link != NULL) ? uct_tcp_links_find(links, count, link) : (links + count);
    if (taken < links + count) {
        taken->is_taken = true;
    }
    return count;
}

static double uct_tcp_conn_estimate(uct_tcp_conn_t *conn, size_t length)
{
    uct_tcp_output_t *out = &conn->out;
    uint64_t delivered    = uct_tcp_flush_measure(conn);

    uct_tcp_speed_look(&out->speed, conn->watch.fd, out->written, delivered);
    return uct_tcp_speed_estimate(&out->speed, out->queued - delivered, length,
                                  conn->iface->host.links[0].mbps * (1e6 / 8));
}

double uct_tcp_ep_estimate(uct_ep_h ep, size_t length)
{
    uct_tcp_conn_t *conn = ((uct_tcp_ep_t *)ep)->conn;
    double seconds       = INFINITY;

    if (conn != NULL) {
        uct_tcp_lock(conn->iface);
        if ((conn->state == UCT_TCP_OPEN) && (conn->error == UCS_OK) && (conn->outage.began == 0)) {
            seconds = uct_tcp_conn_estimate(conn, length);
        }
        uct_tcp_unlock(conn->iface);
    }
    return seconds;
}
