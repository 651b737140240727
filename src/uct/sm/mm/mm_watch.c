/*
 * mm_watch.c - noticing peers that are gone.
 *
 * The async thread sleeps on the lifeline of each peer, so neither the polling loop nor an idle
 * host pays anything for it. A peer whose lifeline cannot be had is probed by a timer instead.
 * Neither runs a callback of the user's: they close a dead sender's ring as the sender would have,
 * or post the mail of a lost endpoint, and leave the rest to progress.
 */
#include "mm_ep.h"

#include <ucs/time/time.h>

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#define UCT_MM_PROBE_INTERVAL ucs_time_from_sec(0.5)
#define UCT_MM_WATCH_BATCH    64
#define UCT_MM_PROC_PATH_MAX  64

/* An interface that we send to or hear from. Guarded by our interface's lock. */
struct uct_mm_peer {
    uint64_t key;
    uct_mm_process_t process;
    unsigned refs;
    int fd; /* Its lifeline, or -1. */
    bool is_gone;
};

static uint64_t uct_mm_peer_key(uct_mm_process_t process, uct_mm_lifeline_t lifeline)
{
    return process + lifeline.inode * UINT64_C(0x9e3779b97f4a7c15);
}

bool uct_mm_iface_finds_gone(uct_mm_iface_t *iface, uct_mm_process_t process)
{
    pthread_mutex_lock(&iface->watch.probe_lock);
    bool gone = uct_mm_process_is_gone(iface->watch.probe_fd, process);
    pthread_mutex_unlock(&iface->watch.probe_lock);
    return gone;
}

unsigned uct_mm_ep_report_lost(ucs_mail_t *mail)
{
    uct_mm_ep_t *ep = ucs_container_of(mail, uct_mm_ep_t, lost_mail);

    ucs_diag("%s: process %d has closed its worker or died", uct_mm_ep_iface(ep)->base.name,
             uct_mm_process_pid(uct_mm_ep_process(ep)));
    uct_base_ep_fail(&ep->base, UCS_ERR_CONNECTION_RESET);
    return 1;
}

/* Needs the interface's lock. */
static void uct_mm_ep_set_lost(uct_mm_ep_t *ep)
{
    uct_mm_iface_t *iface = uct_mm_ep_iface(ep);

    if (!ep->unwatched) {
        ep->unwatched = true;
        ucs_mailbox_post(&iface->mailbox, &iface->drain_mail);
        ucs_mailbox_post(&iface->mailbox, &ep->lost_mail);
    }
}

static void uct_mm_ep_lose(uct_mm_ep_t *ep)
{
    pthread_mutex_lock(&uct_mm_ep_iface(ep)->lock);
    uct_mm_ep_set_lost(ep);
    pthread_mutex_unlock(&uct_mm_ep_iface(ep)->lock);
}

bool uct_mm_ep_peer_has_left(uct_ep_h tl_ep)
{
    const uct_mm_ep_t *ep = uct_mm_ep(tl_ep);

    return atomic_load(&ep->inbox.header->closed) ||
           uct_mm_iface_finds_gone(uct_mm_ep_iface(ep), uct_mm_ep_process(ep));
}

void uct_mm_ep_check_closed(uct_mm_ep_t *ep)
{
    if (uct_mm_ep_is_unheard(ep)) {
        uct_mm_ep_lose(ep);
    }
}

ucs_status_t uct_mm_ep_check(uct_ep_h tl_ep, unsigned flags, uct_completion_t *comp)
{
    uct_mm_ep_t *ep = uct_mm_ep(tl_ep);

    if (uct_base_ep_is_failed(&ep->base)) {
        return ep->base.gate;
    }
    if (uct_mm_ep_is_unheard(ep) ||
        uct_mm_iface_finds_gone(uct_mm_ep_iface(ep), uct_mm_ep_process(ep))) {
        uct_mm_ep_lose(ep);
    }
    return UCS_OK;
}

/* The owner and the state share a word, so a ring that has changed hands is never closed. */
static void uct_mm_iface_close_ring(uct_mm_iface_t *iface, unsigned ring, uint64_t owner)
{
    uct_mm_header_t *header = iface->inbox.header;

    if (!atomic_compare_exchange_strong(&header->slots[ring].owner, &owner,
                                        owner | UCT_MM_OWNER_CLOSED)) {
        return;
    }

    /* It may have died while it woke the sleepers. Recycling its ring wakes them again. */
    for (unsigned index = 0;
         atomic_load(&header->senders_sleep) && (index < uct_mm_inbox_rings_used(&iface->inbox));
         ++index) {
        if (atomic_load(&header->signals[index].name) != 0) {
            uct_mm_ring_set_add(&header->sleepers, index);
        }
    }
    uct_mm_ring_set_add(&header->doorbell, ring);
}

void uct_mm_iface_check_owner(uct_mm_iface_t *iface, unsigned ring)
{
    uint64_t owner = uct_mm_inbox_owner(&iface->inbox, ring);

    if (uct_mm_owner_is_sending(owner) && uct_mm_iface_finds_gone(iface, owner)) {
        uct_mm_iface_close_ring(iface, ring, owner);
    }
}

/* True if the ring is closed. Needs the interface's lock, which keeps it from being recycled. */
static bool uct_mm_iface_review_ring(uct_mm_iface_t *iface, unsigned ring)
{
    uint64_t owner = uct_mm_inbox_owner(&iface->inbox, ring);

    if (uct_mm_owner_is_sending(owner)) {
        uct_mm_lifeline_t lifeline = atomic_load(&uct_mm_ring(&iface->inbox, ring)->lifeline);
        const uct_mm_peer_t *peer =
            ucs_hash_get(&iface->watch.peers, uct_mm_peer_key(owner, lifeline));

        if ((peer == NULL) || !peer->is_gone) {
            return false;
        }
        uct_mm_iface_close_ring(iface, ring, owner);
    } else if (!(owner & UCT_MM_OWNER_CLOSED)) {
        return false;
    }

    /* Also if the owner closed it, since it may have died before it could ring. */
    uct_mm_ring_set_add(&iface->inbox.header->doorbell, ring);
    return true;
}

/* Acts on what is known of the peers. Needs the interface's lock. */
static void uct_mm_iface_review(uct_mm_iface_t *iface)
{
    bool some_are_closed = false;
    uct_mm_ep_t *ep;

    for (unsigned ring = 0; ring < uct_mm_inbox_rings_used(&iface->inbox); ++ring) {
        some_are_closed |= uct_mm_iface_review_ring(iface, ring);
    }
    ucs_list_for_each (ep, &iface->eps, list) {
        if (!ep->unwatched &&
            (ep->peer->is_gone || ((ep->peer->fd < 0) && uct_mm_ep_is_unheard(ep)))) {
            uct_mm_ep_set_lost(ep);
        }
    }
    if (some_are_closed) {
        /* Armed or not: the sender may have died between disarming us and signalling. */
        uct_mm_iface_signal_self(iface);
    }
}

/* Needs the interface's lock. */
static void uct_mm_watch_probe_later(uct_mm_watch_t *watch)
{
    if (!watch->is_probing) {
        watch->is_probing = true;
        ucs_async_timer_set(watch->timer, ucs_get_time() + UCT_MM_PROBE_INTERVAL);
    }
}

static void uct_mm_iface_on_probe_timer(void *arg)
{
    uct_mm_iface_t *iface = arg;
    const ucs_hash_slot_t *slot;
    size_t iter = 0;

    pthread_mutex_lock(&iface->lock);
    iface->watch.is_probing = false;
    while ((slot = ucs_hash_next(&iface->watch.peers, &iter)) != NULL) {
        uct_mm_peer_t *peer = slot->value;

        if ((peer->fd < 0) && !peer->is_gone) {
            peer->is_gone = uct_mm_iface_finds_gone(iface, peer->process);
            uct_mm_watch_probe_later(&iface->watch);
        }
    }
    uct_mm_iface_review(iface);
    pthread_mutex_unlock(&iface->lock);
}

/* The set outlives the descriptor if the owner or a forked child has a copy, and a forked child
 * shares the set itself. */
static void uct_mm_peer_drop_lifeline(uct_mm_iface_t *iface, uct_mm_peer_t *peer)
{
    if ((peer->fd >= 0) && !uct_mm_seg_is_inherited(iface->inbox.seg)) {
        epoll_ctl(iface->watch.epoll_fd, EPOLL_CTL_DEL, peer->fd, NULL);
    }
    uct_mm_socket_close(&peer->fd);
}

static void uct_mm_iface_on_lifelines(int fd, ucs_event_set_types_t events, void *arg)
{
    struct epoll_event ready[UCT_MM_WATCH_BATCH];
    uct_mm_iface_t *iface = arg;

    pthread_mutex_lock(&iface->lock);
    for (int i = epoll_wait(fd, ready, UCT_MM_WATCH_BATCH, 0); i-- > 0;) {
        uct_mm_peer_t *peer = ready[i].data.ptr;

        uct_mm_peer_drop_lifeline(iface, peer);
        peer->is_gone = ready[i].events & EPOLLHUP;
        if (!peer->is_gone) { /* See uct_mm_presence_alert(). */
            uct_mm_watch_probe_later(&iface->watch);
        }
    }
    uct_mm_iface_review(iface);
    pthread_mutex_unlock(&iface->lock);
}

static bool uct_mm_lifeline_matches(uct_mm_lifeline_t lifeline, int fd)
{
    struct stat file;

    return (fstat(fd, &file) == 0) && S_ISFIFO(file.st_mode) &&
           ((uint32_t)file.st_ino == lifeline.inode);
}

/* Looks before it opens: the descriptor may by now be a device of another process. */
static int uct_mm_lifeline_open_by_proc(uct_mm_process_t process, uct_mm_lifeline_t lifeline)
{
    char path[UCT_MM_PROC_PATH_MAX];
    int fd = -1;

    snprintf(path, sizeof(path), "/proc/%d/fd/%d", uct_mm_process_pid(process), lifeline.fd);
    int path_fd = open(path, O_PATH | O_CLOEXEC);
    if ((path_fd >= 0) && uct_mm_lifeline_matches(lifeline, path_fd)) {
        snprintf(path, sizeof(path), "/proc/thread-self/fd/%d", path_fd);
        fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    }
    uct_mm_socket_close(&path_fd);
    return fd;
}

/* Probing costs little, so the program keeps the upper half of its descriptors. */
static bool uct_mm_lifeline_is_affordable(int fd)
{
    struct rlimit limit;

    return (getrlimit(RLIMIT_NOFILE, &limit) == 0) && ((rlim_t)fd < limit.rlim_cur / 2);
}

static int uct_mm_lifeline_open(uct_mm_process_t process, uct_mm_lifeline_t lifeline, bool may_ask)
{
    int fd = uct_mm_lifeline_open_by_proc(process, lifeline);

    if ((fd < 0) && may_ask && (uct_mm_request_file(process, lifeline.inode, &fd) != UCS_OK)) {
        return -1;
    }
    if ((fd >= 0) &&
        !(uct_mm_lifeline_is_affordable(fd) && uct_mm_lifeline_matches(lifeline, fd))) {
        uct_mm_socket_close(&fd);
    }
    return fd;
}

/* Needs the interface's lock. */
static uct_mm_peer_t *uct_mm_peer_find_or_add(uct_mm_watch_t *watch, uct_mm_process_t process,
                                              uint64_t key)
{
    uct_mm_peer_t *peer = ucs_hash_get(&watch->peers, key);

    if ((peer == NULL) && ((peer = malloc(sizeof(*peer))) != NULL)) {
        *peer = (uct_mm_peer_t){.key = key, .process = process, .fd = -1};
        if (ucs_hash_put(&watch->peers, key, peer) != UCS_OK) {
            free(peer);
            return NULL;
        }
    }
    return peer;
}

/* Takes @a fd, which may be -1. Needs the interface's lock. */
static void uct_mm_peer_follow(uct_mm_watch_t *watch, uct_mm_peer_t *peer, int fd)
{
    struct epoll_event event = {.events = EPOLLIN, .data.ptr = peer};

    if ((fd >= 0) && (peer->fd < 0) && !peer->is_gone &&
        (epoll_ctl(watch->epoll_fd, EPOLL_CTL_ADD, fd, &event) == 0)) {
        peer->fd = fd;
    } else {
        uct_mm_socket_close(&fd);
    }
    if (peer->fd < 0) {
        uct_mm_watch_probe_later(watch);
    }
}

uct_mm_peer_t *uct_mm_peer_hold(uct_mm_iface_t *iface, uct_mm_process_t process,
                                uct_mm_lifeline_t lifeline, bool may_ask)
{
    pthread_mutex_lock(&iface->lock);
    uct_mm_peer_t *peer =
        uct_mm_peer_find_or_add(&iface->watch, process, uct_mm_peer_key(process, lifeline));
    bool is_followed = (peer == NULL) || (peer->fd >= 0);
    bool is_new      = (peer != NULL) && (peer->refs++ == 0);
    pthread_mutex_unlock(&iface->lock);

    if (!is_followed) {
        int fd = (is_new || may_ask) ? uct_mm_lifeline_open(process, lifeline, may_ask) : -1;

        pthread_mutex_lock(&iface->lock);
        uct_mm_peer_follow(&iface->watch, peer, fd);
        pthread_mutex_unlock(&iface->lock);
    }
    return peer;
}

void uct_mm_peer_release(uct_mm_iface_t *iface, uct_mm_peer_t *peer)
{
    pthread_mutex_lock(&iface->lock);
    if ((peer != NULL) && (--peer->refs == 0)) {
        uct_mm_peer_drop_lifeline(iface, peer);
        ucs_hash_del(&iface->watch.peers, peer->key);
        free(peer);
    }
    pthread_mutex_unlock(&iface->lock);
}

void uct_mm_ep_watch(uct_mm_ep_t *ep)
{
    uct_mm_iface_t *iface = uct_mm_ep_iface(ep);

    pthread_mutex_lock(&iface->lock);
    ucs_list_add_tail(&iface->eps, &ep->list);
    if (ep->peer->is_gone) {
        uct_mm_ep_set_lost(ep);
    }
    pthread_mutex_unlock(&iface->lock);
}

ucs_status_t uct_mm_watch_start(uct_mm_iface_t *iface)
{
    uct_mm_watch_t *watch = &iface->watch;
    ucs_status_t status   = uct_mm_socket_open(&watch->probe_fd);

    if (status == UCS_OK) {
        status = ucs_async_timer_create(NULL, uct_mm_iface_on_probe_timer, iface, &watch->timer);
    }
    if (status != UCS_OK) {
        return status;
    }

    watch->epoll_fd = epoll_create1(EPOLL_CLOEXEC);
    if (watch->epoll_fd < 0) {
        return uct_mm_sys_error("open an event set for shared memory");
    }

    status =
        ucs_async_set_event_handler(UCS_ASYNC_MODE_THREAD_MUTEX, watch->epoll_fd,
                                    UCS_EVENT_SET_EVREAD, uct_mm_iface_on_lifelines, iface, NULL);
    if (status != UCS_OK) {
        uct_mm_socket_close(&watch->epoll_fd);
    }
    return status;
}

void uct_mm_watch_stop(uct_mm_iface_t *iface)
{
    uct_mm_watch_t *watch = &iface->watch;
    const ucs_hash_slot_t *slot;
    size_t iter = 0;

    if ((watch->epoll_fd >= 0) && !uct_mm_seg_is_inherited(iface->inbox.seg)) {
        ucs_async_remove_handler(watch->epoll_fd, 1);
    }
    if (watch->timer != NULL) {
        ucs_async_timer_destroy(watch->timer);
    }

    /* Those that sources still hold. */
    while ((slot = ucs_hash_next(&watch->peers, &iter)) != NULL) {
        uct_mm_peer_drop_lifeline(iface, slot->value);
        free(slot->value);
    }
    ucs_hash_cleanup(&watch->peers);
    uct_mm_socket_close(&watch->epoll_fd);
    uct_mm_socket_close(&watch->probe_fd);
}
