/* status.c - prints what running jobs are waiting for (--status), as text or as JSON. */

#include "status.h"

#include <tools/common/json.h>
#include <ucs/sys/math.h>
#include <ucs/sys/sys.h>

#include <math.h>
#include <unistd.h>

static const char *const activities[UCP_STATUS_ACTIVITY_LAST] = {
    [UCP_STATUS_BUSY]    = "communicating",
    [UCP_STATUS_POLLING] = "polling",
    [UCP_STATUS_ASLEEP]  = "sleeping between events",
    [UCP_STATUS_AWAY]    = "outside the library"};

typedef struct {
    double messages, bytes;
} traffic_t;

/* What one printing goes by. */
typedef struct {
    const status_view_t *view;
    const status_view_t *earlier; /* for rates */
    bool has_details;
} scene_t;

/* What a worker has sent to one other, or to all if that is 0. NaN if it gave no report. */
static traffic_t sent_by(const status_worker_t *worker, uint64_t to)
{
    traffic_t sent = {0, 0};

    if ((worker == NULL) || (worker->report == NULL)) {
        return (traffic_t){NAN, NAN};
    }
    for (uint32_t i = 0; i < worker->report->num_peers; i++) {
        if ((to == 0) || (worker->peers[i].uuid == to)) {
            sent.messages += worker->peers[i].messages;
            sent.bytes += worker->peers[i].bytes;
        }
    }
    return sent;
}

/* The same, for each second since the earlier view. */
static traffic_t rate_of(const scene_t *scene, const status_worker_t *worker, uint64_t to)
{
    const status_worker_t *earlier = status_find_worker(scene->earlier, worker->uuid);
    traffic_t now = sent_by(worker, to), before = sent_by(earlier, to);

    if (isnan(before.messages)) {
        return before;
    }

    /* An endpoint that is freed takes its counts along. */
    double seconds = ucs_time_to_sec(worker->report->time - earlier->report->time);
    return (traffic_t){ucs_max(now.messages - before.messages, 0.0) / seconds,
                       ucs_max(now.bytes - before.bytes, 0.0) / seconds};
}

/* The receiving fast path does not look at the sender, so this is the sender's own count. */
static traffic_t sent_by_peer(const scene_t *scene, const status_worker_t *worker,
                              const ucp_status_peer_t *peer)
{
    return sent_by(status_find_worker(scene->view, peer->uuid), worker->uuid);
}

static void print_traffic(const char *before, traffic_t traffic, const char *after)
{
    if (!isnan(traffic.messages)) {
        printf("%s%.0f messages, %.0f bytes%s", before, traffic.messages, traffic.bytes, after);
    }
}

static void print_item(const scene_t *scene, const status_worker_t *worker,
                       const ucp_status_item_t *item)
{
    printf("    %s of %lu bytes", item->kind, item->length);
    if (item->has_tag) {
        printf(", tag 0x%lx", item->tag);
    }
    if (item->list == UCP_STATUS_POSTED) {
        printf(", mask 0x%lx", item->mask);
    }
    if (item->peer != UCP_STATUS_NO_PEER) {
        printf(", %s %s", (item->list == UCP_STATUS_UNEXPECTED) ? "from" : "with",
               status_peer_name(scene->view, &worker->peers[item->peer]).text);
    }
    printf(": %s, for %.1f s\n", item->stage, ucs_time_to_sec(item->age));
}

static void print_list(const scene_t *scene, const status_worker_t *worker, ucp_status_list_t list,
                       const char *title, uint64_t count)
{
    uint64_t listed = 0;

    if (count > 0) {
        printf("  %s\n", title);
    }
    for (uint32_t i = 0; i < worker->report->num_items; i++) {
        if (worker->items[i].list == list) {
            print_item(scene, worker, &worker->items[i]);
            listed++;
        }
    }
    if (count > listed) {
        printf("    and %lu more\n", count - listed);
    }
}

static void print_lane(const ucp_status_lane_t *lane)
{
    const uct_path_info_t *path = &lane->path;

    printf("      %s: %s/%s", lane->role, lane->transport, lane->devices);
    if (path->remote[0] != '\0') {
        printf(", %s%sto %s, %lu bytes out, %lu in, %u reconnections", path->local,
               (path->local[0] != '\0') ? " " : "", path->remote, path->bytes_out, path->bytes_in,
               path->reconnections);
    }
    if (path->downtime > 0) {
        printf(", down for %.1f s", ucs_time_to_sec(path->downtime));
    }
    putchar('\n');
}

static void print_peer(const scene_t *scene, const status_worker_t *worker, uint32_t index)
{
    const ucp_status_peer_t *peer = &worker->peers[index];

    printf("    %s: %s", status_peer_name(scene->view, peer).text, peer->state);
    if (peer->status != UCS_OK) {
        printf(" (%s)", ucs_status_string(peer->status));
    }
    if (peer->flags & UCP_STATUS_PEER_IS_FULL) {
        printf(", paused by its UCX_UNEXPECTED_LIMIT");
    }
    print_traffic("; sent ", (traffic_t){peer->messages, peer->bytes}, "");
    print_traffic(" (", rate_of(scene, worker, peer->uuid), " a second)");
    print_traffic("; it sent ", sent_by_peer(scene, worker, peer), "");
    putchar('\n');
    for (uint32_t i = 0; i < worker->report->num_lanes; i++) {
        if (worker->lanes[i].peer == index) {
            print_lane(&worker->lanes[i]);
        }
    }
}

static void print_worker(const scene_t *scene, const status_worker_t *worker)
{
    const ucp_status_worker_t *report = worker->report;

    printf("\nProcess %d (%s), worker %016lx: %s\n", worker->pid, worker->program, worker->uuid,
           (report != NULL) ? activities[report->activity] : worker->silence);
    if (report == NULL) {
        return;
    }
    printf("  peers: %u, unfinished: %lu, posted: %lu, unexpected: %lu", report->num_peers,
           report->num_requests, report->num_posted, report->num_unexpected);
    print_traffic("; sent ", sent_by(worker, 0), "");
    print_traffic(" (", rate_of(scene, worker, 0), " a second)");
    putchar('\n');
    if (!scene->has_details) {
        return;
    }

    print_list(scene, worker, UCP_STATUS_REQUEST, "Unfinished requests", report->num_requests);
    print_list(scene, worker, UCP_STATUS_POSTED, "Posted receives", report->num_posted);
    print_list(scene, worker, UCP_STATUS_UNEXPECTED, "Unexpected messages", report->num_unexpected);
    if (report->num_peers > 0) {
        puts("  Peers");
    }
    for (uint32_t i = 0; i < report->num_peers; i++) {
        print_peer(scene, worker, i);
    }
}

static void print_finding(const status_worker_t *worker, const char *kind, const char *text)
{
    printf("! Process %d (%s): %s\n", worker->pid, worker->program, text);
}

static bool print_text(const scene_t *scene)
{
    bool is_well = status_judge(scene->view, print_finding) == 0;

    if (is_well) {
        puts((scene->view->count > 0) ? "Nothing looks wrong."
                                      : "You have no Weft process on this host.");
    }
    for (size_t i = 0; i < scene->view->count; i++) {
        if (scene->view->workers[i].is_asked) {
            print_worker(scene, &scene->view->workers[i]);
        }
    }
    return is_well;
}

/* As a string, since many readers of JSON keep only 53 bits of a number. */
static void write_hex(const char *key, uint64_t value)
{
    char text[32];

    snprintf(text, sizeof(text), "0x%lx", value);
    json_string(key, text);
}

static void write_traffic(const char *key, traffic_t traffic)
{
    if (!isnan(traffic.messages)) {
        json_open_object(key);
        json_integer("messages", ucs_min(traffic.messages, 0x1p63));
        json_integer("bytes", ucs_min(traffic.bytes, 0x1p63));
        json_close();
    }
}

static void write_list(const status_worker_t *worker, ucp_status_list_t list, const char *key,
                       uint64_t count)
{
    json_open_object(key);
    json_integer("count", count);
    json_open_array("listed");
    for (uint32_t i = 0; i < worker->report->num_items; i++) {
        const ucp_status_item_t *item = &worker->items[i];

        if (item->list != list) {
            continue;
        }
        json_open_object(NULL);
        json_string("kind", item->kind);
        json_string("stage", item->stage);
        json_integer("bytes", item->length);
        json_real("seconds", ucs_time_to_sec(item->age));
        if (item->has_tag) {
            write_hex("tag", item->tag);
        }
        if (list == UCP_STATUS_POSTED) {
            write_hex("mask", item->mask);
        }
        if (item->peer != UCP_STATUS_NO_PEER) {
            write_hex("peer", worker->peers[item->peer].uuid);
        }
        json_close();
    }
    json_close();
    json_close();
}

static void write_lane(const ucp_status_lane_t *lane)
{
    json_open_object(NULL);
    json_string("role", lane->role);
    json_string("transport", lane->transport);
    json_string("devices", lane->devices);
    if (lane->path.remote[0] != '\0') {
        json_string("local", lane->path.local);
        json_string("remote", lane->path.remote);
        json_integer("bytes_out", lane->path.bytes_out);
        json_integer("bytes_in", lane->path.bytes_in);
        json_integer("reconnections", lane->path.reconnections);
        json_real("seconds_down", ucs_time_to_sec(lane->path.downtime));
    }
    json_close();
}

static void write_peer(const scene_t *scene, const status_worker_t *worker, uint32_t index)
{
    const ucp_status_peer_t *peer = &worker->peers[index];
    const status_worker_t *local  = status_find_worker(scene->view, peer->uuid);

    json_open_object(NULL);
    write_hex("id", peer->uuid);
    if ((local != NULL) || (peer->pid != 0)) {
        json_string("host", (local != NULL) ? ucs_get_host_name() : peer->host);
        json_integer("pid", (local != NULL) ? (uint32_t)local->pid : peer->pid);
    }
    json_string("state", peer->state);
    json_string("status", ucs_status_string(peer->status));
    json_bool("paused", peer->flags & UCP_STATUS_PEER_IS_FULL);
    write_traffic("sent", (traffic_t){peer->messages, peer->bytes});
    write_traffic("sent_per_second", rate_of(scene, worker, peer->uuid));
    write_traffic("sent_by_peer", sent_by_peer(scene, worker, peer));
    json_open_array("lanes");
    for (uint32_t i = 0; i < worker->report->num_lanes; i++) {
        if (worker->lanes[i].peer == index) {
            write_lane(&worker->lanes[i]);
        }
    }
    json_close();
    json_close();
}

static void write_worker(const scene_t *scene, const status_worker_t *worker)
{
    const ucp_status_worker_t *report = worker->report;

    json_open_object(NULL);
    json_integer("pid", worker->pid);
    json_string("program", worker->program);
    write_hex("id", worker->uuid);
    json_bool("answered", report != NULL);
    if (report != NULL) {
        json_string("name", report->name);
        json_string("activity", activities[report->activity]);
        write_traffic("sent", sent_by(worker, 0));
        write_traffic("sent_per_second", rate_of(scene, worker, 0));
        write_list(worker, UCP_STATUS_REQUEST, "requests", report->num_requests);
        write_list(worker, UCP_STATUS_POSTED, "posted", report->num_posted);
        write_list(worker, UCP_STATUS_UNEXPECTED, "unexpected", report->num_unexpected);
        json_open_array("peers");
        for (uint32_t i = 0; i < report->num_peers; i++) {
            write_peer(scene, worker, i);
        }
        json_close();
    }
    json_close();
}

static void write_finding(const status_worker_t *worker, const char *kind, const char *text)
{
    json_open_object(NULL);
    json_integer("pid", worker->pid);
    write_hex("worker", worker->uuid);
    json_string("kind", kind);
    json_string("text", text);
    json_close();
}

static bool write_json(const scene_t *scene)
{
    json_open_object(NULL);
    json_string("host", ucs_get_host_name());
    json_open_array("findings");
    bool is_well = status_judge(scene->view, write_finding) == 0;
    json_close();
    json_open_array("workers");
    for (size_t i = 0; i < scene->view->count; i++) {
        if (scene->view->workers[i].is_asked) {
            write_worker(scene, &scene->view->workers[i]);
        }
    }
    json_close();
    json_close();
    return is_well;
}

/* Whether something may have waited for longer than is known yet. */
static bool has_young_items(const status_view_t *view)
{
    for (size_t i = 0; i < view->count; i++) {
        const status_worker_t *worker = &view->workers[i];

        for (uint32_t j = 0; (worker->report != NULL) && (j < worker->report->num_items); j++) {
            if (worker->items[j].age < STATUS_LONG_NS) {
                return true;
            }
        }
    }
    return false;
}

bool info_print_status(const info_status_options_t *options)
{
    status_view_t earlier = {0}, view = status_inquire(options->pids, options->num_pids, true);
    scene_t scene  = {&view, &earlier, options->num_pids > 0};
    bool is_second = false;

    for (;;) {
        /* An age may only have begun with this inquiry, and then one more settles it. */
        if ((options->watch == 0) && !is_second && has_young_items(&view)) {
            usleep(ucs_time_to_usec(STATUS_LONG_NS));
            is_second = true;
        } else {
            if ((options->watch > 0) && !info_json) {
                fputs(isatty(STDOUT_FILENO) ? "\033[H\033[J" : "\n", stdout);
            }

            bool is_well = info_json ? write_json(&scene) : print_text(&scene);
            tool_flush_output();
            if (options->watch == 0) {
                status_release(&earlier);
                status_release(&view);
                return is_well;
            }
            sleep(options->watch);
        }
        status_release(&earlier);
        earlier = view;
        view    = status_inquire(options->pids, options->num_pids, false);
    }
}
