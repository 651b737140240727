/*
 * ucp_scene.h - props for tests that stage a fault: full lanes, odd memory, listeners and sleepers.
 */
#ifndef UCP_SCENE_H
#define UCP_SCENE_H

#include "ucp_test.h"

#include <common/old_linux.h>

#include <atomic>
#include <memory>
#include <netinet/in.h>

/** The tag of messages that are only there to take up room. */
constexpr ucp_tag_t FILLER_TAG = 0x100;

bool uses_verbs();

/** Whether endpoints are on the simulated fabric, and have RC from their start. */
bool begins_on_simulated_rc();

/** A size from /proc/self/status, in bytes. */
size_t memory_status(const std::string &field);
/** What this process has registered with cards, real or simulated. */
size_t pinned_bytes();

/* For tests that go on to make hundreds of workers: on verbs, pinning is most of their time. */
void pin_little();
node::options with_wakeup();
node::options with_thread_mode(ucs_thread_mode_t mode);

/** Run @a body in a child process, for what cannot be undone or may crash. */
void in_child(const std::function<void()> &body);
/** Progress for this long: for showing that something does not happen. */
void progress_for(double seconds);

/** Progress leaves a node out while this lives, as if its program were computing. */
struct absence {
    explicit absence(node &who);
    absence(const absence &) = delete;
    ~absence();

    node &who;
};

/** Whether the worker's descriptor becomes readable in time. */
bool is_woken(node &at, double seconds = default_deadline);
/** Wait like a program that sleeps: progress only @a at, and only when its descriptor says so. */
ucs_status_t wait_asleep(node &at, op &operation);

/** Send noise(1000, n) as the n-th of @a sends, until the receiver's budget holds one back. */
void fill_budget(ucp_ep_h ep, std::deque<op> &sends, ucp_tag_t tag = FILLER_TAG);
/** Send to a peer that is away and has no helper, until many sends wait for room in the lane. */
void fill_lane(ucp_ep_h ep, std::deque<op> &sends);
/** The same in shared memory, with short messages and no progress. */
void fill_ring(ucp_ep_h ep, std::deque<op> &sends);

/** The three ways to send bytes to a peer's program. */
enum carrier {
    BY_TAG,
    BY_AM,
    BY_STREAM
};
constexpr carrier CARRIERS[] = {BY_TAG, BY_AM, BY_STREAM};

/** Receives by any carrier. */
struct mailbox {
    static constexpr unsigned AM_ID = 7;
    static constexpr ucp_tag_t TAG  = 7;

    struct letter {
        bytes data; /**< Empty for a rendezvous, which is not fetched. */
        ucp_ep_h reply_ep;
    };

    /** Streams are read from @a back. */
    explicit mailbox(node &at, ucp_ep_h back = nullptr);
    mailbox(const mailbox &) = delete;
    ~mailbox();

    static op &send(op &operation, carrier by, ucp_ep_h ep, bytes message);
    bytes receive(carrier by, size_t size);
    letter next_letter();
    /** Send an active message on @a ep, and return the reply endpoint that came with it. */
    ucp_ep_h reply_ep_of(ucp_ep_h ep);

    node &at;
    ucp_ep_h back;
    std::deque<letter> letters; /**< Active messages. */
    std::function<void()> on_letter;
};

/** Drop the active messages that come with this id. */
void discard_am(node &at, unsigned id);

/** A listener at an IPv4 address. Its endpoints are in peer error mode. */
struct doorway {
    explicit doorway(node &server, const std::string &ip = "127.0.0.1");
    doorway(const doorway &) = delete;
    ~doorway();

    ucp_ep_h dial(node &client);
    /** Wait for a request, and return the server's endpoint for it. */
    ucp_ep_h accept();

    node &server;
    ucp_listener_h listener;
    sockaddr_in address;
    std::deque<ucp_conn_request_h> requests;
    std::function<void()> on_request;
};

/** A generic datatype whose elements are plain bytes. */
struct generic_bytes {
    generic_bytes();
    generic_bytes(const generic_bytes &) = delete;
    ~generic_bytes();

    ucp_datatype_t type;
    unsigned starts   = 0;
    unsigned finishes = 0;
    std::function<void()> on_call; /**< Runs in each pack, unpack and finish. */
    /** NULL after the destructor: an operation that a failed test gave up on ends later. */
    std::shared_ptr<generic_bytes *> self = std::make_shared<generic_bytes *>(this);
};

/** Whole pages of zeros. */
struct pages {
    explicit pages(size_t size);
    pages(const pages &) = delete;
    ~pages();

    char *base;
    size_t size;
};

/** Maps memory for remote access. Unlike a region, it never touches the memory itself. */
struct exposure {
    exposure(node &owner, const pages &memory);
    exposure(const exposure &) = delete;
    ~exposure();

    void unmap();

    node &owner;
    ucp_mem_h memh;
    bytes description; /**< For a window. */
};

bool seccomp_is_allowed();
/**
 * Run @a before, on a thread of its own, ahead of each such system call by this thread or by one
 * that it starts later. It lasts for good: use it in a child.
 */
void intercept_syscall(long number, const std::function<void()> &before);

#define SKIP_WITHOUT_SECCOMP()                    \
    if (!seccomp_is_allowed()) {                  \
        GTEST_SKIP() << "seccomp is denied here"; \
    }

#define SKIP_WITHOUT_INTERCEPTION()                        \
    if (!can_intercept_syscalls()) {                       \
        GTEST_SKIP() << "it takes seccomp, and Linux 5.5"; \
    }

#endif
