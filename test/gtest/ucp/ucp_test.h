/*
 * ucp_test.h - what the UCP tests share: workers, operations, memory and child processes.
 *
 * Everything here uses the public API. A step that a test cannot go on without throws, which fails
 * the test. So does a warning or an error in the log that the test did not claim with take_log().
 */
#ifndef UCP_TEST_H
#define UCP_TEST_H

#include <common/test.h>
#include <ucp/api/ucp.h>

#include <deque>
#include <functional>
#include <string>
#include <vector>

using bytes = std::string;

constexpr size_t KiB         = 1024;
constexpr size_t MiB         = 1024 * KiB;
constexpr ucp_tag_t FULL_TAG = ~ucp_tag_t(0);

void PrintTo(ucs_status_t status, std::ostream *out);
void require(bool holds, const char *what, const char *file, int line);
void require_ok(ucs_status_t status, const char *what, const char *file, int line);

#define REQUIRE(condition) require((condition), #condition, __FILE__, __LINE__)
#define REQUIRE_OK(call)   require_ok((call), #call, __FILE__, __LINE__)
#define EXPECT_OK(call)    EXPECT_EQ(UCS_OK, (call))
#define EXPECT_BYTES(a, b) EXPECT_TRUE(same_bytes((a), (b)))

/** Bytes that depend on their offset and on @a seed. */
bytes noise(size_t size, uint64_t seed = 0);
testing::AssertionResult same_bytes(const bytes &expected, const bytes &actual);
bool contains(const std::string &text, const std::string &part);
/** What @a print wrote. */
std::string printed(const std::function<void(FILE *)> &print);
double now();
/** For a test that bounds resident memory, which the kernel may else round up to huge pages. */
struct small_pages {
    small_pages();
    small_pages(const small_pages &) = delete;
    ~small_pages();
};

size_t resident_bytes();
size_t heap_bytes();
/** Whether a sanitizer makes resident_bytes() and address space limits meaningless. */
bool sanitized();

/** Seeded random numbers. size() favours small sizes and stays under 390,000. */
struct dice {
    explicit dice(uint64_t seed) : state(seed * 0x9e3779b97f4a7c15)
    {
    }

    size_t below(size_t limit)
    {
        state = state * 6364136223846793005u + 1442695040888963407u;
        return (state >> 33) % limit;
    }

    size_t size()
    {
        const size_t limits[] = {20, 20, 300, 300, 3000, 10000, 70000, 390000};
        return below(limits[below(8)]);
    }

    uint64_t state;
};

/** Set UCX_@a name until the test ends, or unset it with NULL. It reaches nodes made afterwards. */
void configure(const std::string &name, const char *value);
/** The warnings and errors since the last call. */
std::vector<std::string> take_log();
/** Takes the log, and succeeds if it is one message that contains @a part. */
testing::AssertionResult logged_once(const std::string &part);

/** Progress every node of this process that is not away. */
unsigned progress();
bool progress_until(const std::function<bool()> &condition, double seconds = default_deadline);
/** Progress until nothing has happened for a moment: for showing that something does not happen. */
void settle();
/** Wait for whatever a non-blocking call returned, and free it. */
ucs_status_t wait_for(ucs_status_ptr_t request);

/** A context with one worker. Its destructor force-closes the endpoints that are left. */
struct node {
    struct options {
        options();
        ucp_params_t context; /**< By default, every feature but wake-up. */
        ucp_worker_params_t worker;
    };

    explicit node(const options &options = {});
    node(const node &) = delete;
    ~node();

    bytes address(uint32_t flags = 0) const;
    /** Adds a handler that fills @a failures, unless the mode is NONE or absent. */
    ucs_status_t try_connect(ucp_ep_params_t params, ucp_ep_h *ep);
    ucs_status_t try_connect(const bytes &address, ucp_err_handling_mode_t mode, ucp_ep_h *ep);
    ucp_ep_h connect(const bytes &address,
                     ucp_err_handling_mode_t mode = UCP_ERR_HANDLING_MODE_NONE);
    /** Hand an endpoint over to the caller, who closes it. */
    ucp_ep_h release(ucp_ep_h ep);
    ucs_status_t close(ucp_ep_h ep, uint32_t flags = 0);
    /** How often this worker has used a protocol, as ucp_worker_print_info() tells. */
    size_t used(const std::string &protocol) const;
    /** Wait for an unexpected message, and return its length. */
    size_t await_message(ucp_tag_t tag);

    ucp_context_h context = nullptr;
    ucp_worker_h worker   = nullptr;
    bool away             = false; /**< progress() leaves it out. */
    std::vector<ucp_ep_h> endpoints;
    std::vector<std::pair<ucp_ep_h, ucs_status_t>> failures;
};

/** One _nbx operation and its buffer. It checks that the callback runs when it should, once. */
class op
{
public:
    op();
    op(const op &) = delete;
    ~op();

    /* Before the start. */
    op &with(uint32_t attr_flags);
    op &flags(uint32_t flags);
    op &datatype(ucp_datatype_t datatype);

    op &send(ucp_ep_h ep, bytes message, ucp_tag_t tag);
    op &send_sync(ucp_ep_h ep, bytes message, ucp_tag_t tag);
    op &recv(node &at, size_t size, ucp_tag_t tag, ucp_tag_t mask = FULL_TAG);
    op &recv_probed(node &at, size_t size, ucp_tag_message_h message);
    op &send_am(ucp_ep_h ep, unsigned id, bytes header, bytes message);
    op &recv_am(node &at, void *descriptor, size_t size);
    op &send_stream(ucp_ep_h ep, bytes message);
    op &recv_stream(ucp_ep_h ep, size_t size);
    op &put(ucp_ep_h ep, bytes message, uint64_t address, ucp_rkey_h rkey);
    op &get(ucp_ep_h ep, size_t size, uint64_t address, ucp_rkey_h rkey);
    /** A fetching atomic on a word of @a size bytes. @a reply starts as @a swap. */
    op &fetch(ucp_ep_h ep, ucp_atomic_op_t code, size_t size, uint64_t operand, uint64_t address,
              ucp_rkey_h rkey, uint64_t swap = 0);
    op &flush(ucp_ep_h ep);
    op &flush(node &at);
    op &close(ucp_ep_h ep);

    /* For any other call: start(ucp_..._nbx(..., for_send())). */
    const ucp_request_param_t *for_send();
    const ucp_request_param_t *for_tag_recv();
    const ucp_request_param_t *for_length();
    op &start(ucs_status_ptr_t result);

    bool done() const;
    ucs_status_t wait();
    /** Wait for success, and return as much of the buffer as was filled. */
    bytes received();

    ucp_request_param_t param;
    bytes data;
    void *request            = nullptr; /**< NULL if the call finished by itself. */
    ucs_status_t status      = UCS_INPROGRESS;
    ucp_tag_recv_info_t info = {};
    unsigned callbacks       = 0;
    uint64_t reply           = 0;
    std::function<void()> on_callback;

private:
    void *hold(bytes content);
    void complete(ucs_status_t result);

    bytes header;
};

void wait_all(std::deque<op> &ops);
/** Send one message and check that it arrives. */
void transfer(ucp_ep_h ep, node &to, size_t size, ucp_tag_t tag = 0x7e57);

/** Mapped memory: from malloc and unaligned to pages, or allocated by the library. */
struct region {
    enum kind {
        HEAP,
        ALLOCATED
    };

    region(node &owner, size_t size, kind kind, unsigned prot = 0);
    region(const region &) = delete;
    ~region();

    void unmap();
    bytes key() const;
    /** The address and the key, for a window. */
    bytes describe() const;
    bytes read(size_t offset, size_t length) const;
    void write(size_t offset, const bytes &content);

    node &owner;
    ucp_mem_h memh = nullptr;
    char *base;
    size_t size;
    bytes heap; /**< Also holds GUARD bytes of 'g' on either side. */
    static constexpr size_t GUARD = 64;
};

/** A peer's region as one endpoint sees it. */
struct window {
    window(ucp_ep_h ep, const bytes &description);
    window(const window &) = delete;
    ~window();

    uint64_t base;
    ucp_rkey_h rkey = nullptr;
};

/** A channel between processes, for addresses and for taking turns. */
struct side_channel {
    void send(const bytes &message = {});
    /** Progresses while it waits. */
    bytes recv();
    /** Sleeps while it waits, like a process that is computing. */
    bytes recv_away();
    /** Whether a message has come, after a nap if none had. */
    bool ready(int nap_ms = 0);

    channel *raw;
};

/**
 * A child process that starts with no nodes, and whose unclaimed log fails it. It is killed unless
 * it was joined. Fork before making nodes: a sanitizer's locks do not survive a fork that other
 * threads see.
 */
struct child : side_channel {
    explicit child(const std::function<void(side_channel &parent)> &body);
    ~child();

    /** Progress until it has exited, and fail the test unless it passed. */
    void join();
    void kill(int signal = SIGKILL);

    child_process process;
};

/** Kinds of UCX_TLS setting. WEFT_TEST_TLS, a list with semicolons, replaces the usual ones. */
enum : unsigned {
    ON_SELF  = 1,
    ON_CMA   = 2, /**< posix with cma. */
    ON_POSIX = 4, /**< posix without cma. */
    ON_SYSV  = 8,
    ON_NET   = 16,
    ON_PEERS = ON_CMA | ON_POSIX | ON_NET,
    ON_ALL   = ON_SELF | ON_PEERS
};

std::vector<std::string> transports(unsigned kinds);
std::string transport_label(const testing::TestParamInfo<std::string> &info);

/** Sets UCX_TLS to the parameter, and keeps TCP on loopback. */
class ucp_test : public testing::TestWithParam<std::string>
{
protected:
    void SetUp() override;
    void TearDown() override;

    bool on(unsigned kinds) const;
    /** Make both nodes, which are one on "self", and @a ep between them. */
    void connect(const node::options &options = {});
    /** The same with two nodes, of which only the receiver has a helper. */
    void connect_unaided_sender();
    /** Destroy them. */
    void disconnect();

    node *sender   = nullptr;
    node *receiver = nullptr;
    ucp_ep_h ep    = nullptr;
};

/** Run the TEST_Ps of a class derived from ucp_test on some kinds of transport. */
#define UCP_INSTANTIATE(suite, kinds)                     \
    GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(suite); \
    INSTANTIATE_TEST_SUITE_P(, suite, testing::ValuesIn(transports(kinds)), transport_label)

#define UCP_SUITE(suite, kinds) \
    struct suite : ucp_test {   \
    };                          \
    UCP_INSTANTIATE(suite, kinds)

#endif
