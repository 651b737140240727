/*
 * uct_test.h - the fixture that runs one test on every transport, device and way of connecting.
 *
 * WEFT_TEST_TLS, a list of transport names with commas between, narrows the choice. Helpers throw
 * when a call that must work does not, which fails the test in a child process too.
 */
#ifndef TEST_UCT_TEST_H
#define TEST_UCT_TEST_H

#include <common/test.h>
#include <uct/api/uct_ext.h>

#include <map>
#include <memory>

#define ASSERT_STATUS(expected, call) \
    ASSERT_STREQ(ucs_status_string(expected), ucs_status_string(ucs_status_t(call)))
#define EXPECT_STATUS(expected, call) \
    EXPECT_STREQ(ucs_status_string(expected), ucs_status_string(ucs_status_t(call)))

/* Throws unless the status is UCS_OK. */
void must(ucs_status_t status, const char *what);
#define MUST(call) must(call, #call)

/* pattern() as a string, which is what messages are kept in. */
std::string bytes(size_t length, uint64_t seed);

/* Ends, powers of two and their neighbours, from min to max. */
std::vector<size_t> sizes_between(size_t min, size_t max);

struct resource {
    uct_component_h component;
    std::string md;
    std::string tl;
    std::string device;
    uct_device_type_t type;
    uint64_t flags; /* Of its interfaces. */
    bool to_ep;     /* Connect with uct_ep_connect_to_ep(). */
};

std::ostream &operator<<(std::ostream &out, const resource &resource);

/* Those that have any of the flags. */
std::vector<resource> resources_with(uint64_t flags);
/* The same, among those that reach other processes. */
std::vector<resource> remote_resources_with(uint64_t flags);
std::vector<resource> resources_named(const std::vector<std::string> &tls);
std::string resource_test_name(const testing::TestParamInfo<resource> &info);

#define UCT_INSTANTIATE(suite, resources)                 \
    GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(suite); \
    INSTANTIATE_TEST_SUITE_P(, suite, testing::ValuesIn(resources), resource_test_name)

struct options {
    std::map<std::string, std::string> config; /* For uct_config_modify() on the interface's. */
    size_t rx_headroom     = 0;
    size_t am_alignment    = 0;
    size_t am_align_offset = 0;
    unsigned ext_flags     = UCT_EXT_FLAG_DEFER;
};

struct message {
    uint8_t id;
    std::string data;
    uint64_t owner; /* Sources are numbered from 1, as their first messages arrive. */
};

/* Where an entity, and perhaps one of its endpoints, can be reached. */
struct address {
    std::string device;
    std::string iface;
    std::string ep;

    const uct_device_addr_t *device_addr() const;
    const uct_iface_addr_t *iface_addr() const;
};

/* A completion that counts its calls. */
struct completion : uct_completion_t {
    explicit completion(int count = 1);
    unsigned calls = 0;
};

/* A worker with one interface. It records every message, closed source and error. */
class entity
{
public:
    explicit entity(const resource &resource, const options &options = {});
    entity(const entity &) = delete;
    ~entity();

    bool has(uint64_t flags) const;
    unsigned progress();
    /* Drives only this entity. */
    bool progress_until(const std::function<bool()> &condition, double seconds = default_deadline);
    address get_address(uct_ep_h ep = nullptr) const;

    /* The entity destroys the endpoints that are left. */
    uct_ep_h connect(const address &peer);
    uct_ep_h connect(entity &peer);
    /* Both processes call this, and each gets an endpoint to the other. */
    uct_ep_h connect(channel &peer);
    void destroy(uct_ep_h ep);

    /* Repeats a send, with progress, while it lacks resources. Returns its last result. */
    ssize_t retry(const std::function<ssize_t()> &send);
    /* The same, and then waits for the completion if there is to be one. Returns the outcome. */
    ucs_status_t complete(const std::function<ucs_status_t(uct_completion_t *)> &start);
    ucs_status_t flush(uct_ep_h ep);
    /* An am_bcopy that must work. */
    void send(uct_ep_h ep, const std::string &data, uint8_t id = 0);

    const resource where;
    ucs_async_context_t *async = nullptr;
    uct_worker_h worker        = nullptr;
    uct_md_h md                = nullptr;
    uct_iface_h iface          = nullptr;
    uct_md_attr_t md_attr;
    uct_iface_attr_t attr;

    std::vector<message> received;
    /* The owner of each closed source, and how many messages had been received by then. */
    std::vector<std::pair<uint64_t, size_t>> closed;
    std::vector<std::pair<uct_ep_h, ucs_status_t>> errors;
    /* These run after the event is recorded. The first gives the handler's result. */
    std::function<ucs_status_t(void *data, size_t length, unsigned flags)> on_message;
    std::function<void(uct_ep_h ep)> on_error;
    /* Driven as well while retry() and complete() wait. */
    entity *partner = nullptr;

private:
    struct handler_arg {
        entity *self;
        uint8_t id;
    };

    static ucs_status_t handle_message(void *arg, void *data, size_t length, unsigned flags);
    static ucs_status_t handle_error(void *arg, uct_ep_h ep, ucs_status_t status);
    static void handle_closed(void *arg, uct_source_t *source);
    void open_iface(const options &options);
    uct_ep_h create_ep(const address *peer);
    void wait(const std::function<bool()> &condition);

    handler_arg handler_args[UCT_AM_ID_MAX];
    std::vector<uct_ep_h> eps;
    uint64_t num_sources = 0;
};

/* One attempt at an am_bcopy. */
ssize_t try_send(uct_ep_h ep, const std::string &data, uint8_t id = 0, unsigned flags = 0);

/* Memory that an entity's interface can send from, and that its peers can reach. */
class buffer
{
public:
    buffer(entity &owner, size_t length);
    buffer(const buffer &) = delete;
    ~buffer();

    char *data() const;
    uint64_t addr() const;
    uct_iov_t iov(size_t offset, size_t length) const;
    /* The range, cut unevenly into this many entries. */
    std::vector<uct_iov_t> split(size_t offset, size_t length, size_t count) const;
    std::string packed_key() const;

private:
    entity &owner;
    uct_allocated_memory_t mem;
};

class remote_key
{
public:
    remote_key(entity &user, const std::string &packed);
    remote_key(const remote_key &) = delete;
    ~remote_key();

    operator uct_rkey_t() const;

    uct_rkey_bundle_t bundle;

private:
    uct_component_h component;
};

class uct_test : public testing::TestWithParam<resource>
{
protected:
    /* Creates sender and receiver, which for self are one entity, and the endpoint between them. */
    void start(const options &options = {});
    bool is_self() const;
    /* Drives both entities. */
    bool progress_until(const std::function<bool()> &condition);
    bool wait_for_messages(size_t count);
    /* Drives both for long enough to show something that must not happen. */
    void settle();

    entity *sender   = nullptr;
    entity *receiver = nullptr;
    uct_ep_h ep      = nullptr;

private:
    std::vector<std::unique_ptr<entity>> entities;
};

#endif
