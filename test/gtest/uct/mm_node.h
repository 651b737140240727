/*
 * mm_node.h - one shared-memory interface, with a record of everything that happened to it.
 */
#ifndef TEST_UCT_MM_NODE_H
#define TEST_UCT_MM_NODE_H

#include <common/test.h>
#include <uct/api/uct_ext.h>

#include <cstring>
#include <poll.h>
#include <stdexcept>

/* Throws, which fails the test, so that helpers and constructors can use it. */
#define MM_REQUIRE_OK(call)                                                                 \
    do {                                                                                    \
        ucs_status_t status_ = (call);                                                      \
        if (status_ != UCS_OK) {                                                            \
            throw std::runtime_error(std::string(#call ": ") + ucs_status_string(status_)); \
        }                                                                                   \
    } while (0)

struct mm_address {
    char device[16];
    char iface[16];
};

struct mm_domain {
    uct_component_h component = nullptr;
    uct_md_h md;

    explicit mm_domain(const std::string &name)
    {
        uct_component_h *components;
        uct_md_config_t *config;
        unsigned count;

        MM_REQUIRE_OK(uct_query_components(&components, &count));
        for (unsigned i = 0; i < count; ++i) {
            uct_component_attr_t attr = {UCT_COMPONENT_ATTR_FIELD_NAME};
            MM_REQUIRE_OK(uct_component_query(components[i], &attr));
            component = (name == attr.name) ? components[i] : component;
        }
        uct_release_component_list(components);
        MM_REQUIRE_OK(uct_md_config_read(component, nullptr, nullptr, &config));
        MM_REQUIRE_OK(uct_md_open(component, name.c_str(), config, &md));
        uct_config_release(config);
    }

    mm_domain(const mm_domain &) = delete;

    ~mm_domain()
    {
        uct_md_close(md);
    }
};

struct mm_node : mm_domain {
    enum : uint8_t {
        plain_id     = 1,
        revocable_id = 2
    };
    static constexpr size_t headroom = 24;

    uct_worker_h worker;
    uct_iface_h iface = nullptr;
    std::vector<uct_ep_h> eps;

    /* Each message's first 8 bytes, which are the seed of the pattern in the rest. */
    std::vector<uint64_t> received;
    std::vector<ucs_status_t> errors;
    size_t received_at_error = 0;
    size_t sources_closed    = 0;
    /* If set, takes the place of checking and recording. */
    std::function<ucs_status_t(void *data, size_t length, unsigned flags)> handler;

    explicit mm_node(const std::string &name, bool open_now = true) : mm_domain(name), name(name)
    {
        MM_REQUIRE_OK(uct_worker_create(nullptr, UCS_THREAD_MODE_SINGLE, &worker));
        if (open_now) {
            MM_REQUIRE_OK(open());
        }
    }

    ~mm_node()
    {
        close();
        uct_worker_destroy(worker);
    }

    ucs_status_t open()
    {
        uct_iface_params_t params = {
            UCT_IFACE_PARAM_FIELD_OPEN_MODE | UCT_IFACE_PARAM_FIELD_DEVICE |
            UCT_IFACE_PARAM_FIELD_RX_HEADROOM | UCT_IFACE_PARAM_FIELD_ERR_HANDLER |
            UCT_IFACE_PARAM_FIELD_ERR_HANDLER_ARG};
        uct_iface_config_t *config;

        params.open_mode       = UCT_IFACE_OPEN_MODE_DEVICE;
        params.mode.device     = {name.c_str(), "memory"};
        params.rx_headroom     = headroom;
        params.err_handler     = on_error;
        params.err_handler_arg = this;
        MM_REQUIRE_OK(uct_md_iface_config_read(md, name.c_str(), nullptr, nullptr, &config));
        ucs_status_t status = uct_iface_open(md, worker, &params, config, &iface);
        uct_config_release(config);
        if (status == UCS_OK) {
            uct_ext_iface(iface)->hooks = {0, 1 << revocable_id, on_source_closed, nullptr, this};
            uct_iface_set_am_handler(iface, plain_id, on_message, this, 0);
            uct_iface_set_am_handler(iface, revocable_id, on_message, this, 0);
            uct_iface_progress_enable(iface, UCT_PROGRESS_SEND | UCT_PROGRESS_RECV);
        }
        return status;
    }

    void close()
    {
        while (!eps.empty()) {
            disconnect_last();
        }
        if (iface != nullptr) {
            uct_iface_close(iface);
            iface = nullptr;
        }
    }

    mm_address address() const
    {
        mm_address result = {};

        uct_iface_get_device_address(iface, (uct_device_addr_t *)result.device);
        uct_iface_get_address(iface, (uct_iface_addr_t *)result.iface);
        return result;
    }

    ucs_status_t try_connect(const mm_address &peer)
    {
        uct_ep_params_t params = {UCT_EP_PARAM_FIELD_IFACE | UCT_EP_PARAM_FIELD_DEV_ADDR |
                                      UCT_EP_PARAM_FIELD_IFACE_ADDR,
                                  iface, nullptr, (const uct_device_addr_t *)peer.device,
                                  (const uct_iface_addr_t *)peer.iface};
        uct_ep_h ep;

        ucs_status_t status = uct_ep_create(&params, &ep);
        if (status == UCS_OK) {
            eps.push_back(ep);
        }
        return status;
    }

    uct_ep_h connect(const mm_address &peer)
    {
        MM_REQUIRE_OK(try_connect(peer));
        return eps.back();
    }

    void disconnect_last()
    {
        uct_ep_pending_purge(eps.back(), nullptr, nullptr);
        uct_ep_destroy(eps.back());
        eps.pop_back();
    }

    static ucs_status_t send(uct_ep_h ep, uint64_t seed, size_t length = 0, uint8_t id = plain_id)
    {
        return uct_ep_am_short(ep, id, seed, pattern(length, seed).data(), length);
    }

    /* Sends the seeds from 0 up until there is no room, and returns how many. */
    static size_t fill(uct_ep_h ep, size_t length)
    {
        size_t count = 0;

        while (send(ep, count, length) == UCS_OK) {
            ++count;
        }
        return count;
    }

    unsigned progress()
    {
        return uct_worker_progress(worker);
    }

    void drain()
    {
        while (progress() != 0) {
        }
    }

    bool progress_until(const std::function<bool()> &condition)
    {
        return wait_until([&] {
            drain();
            return condition();
        });
    }

    ucs_status_t arm()
    {
        return uct_iface_event_arm(iface, UCT_EVENT_RECV | UCT_EVENT_SEND_COMP);
    }

    bool is_signalled(double seconds = 0)
    {
        pollfd event = {-1, POLLIN};

        MM_REQUIRE_OK(uct_iface_event_fd_get(iface, &event.fd));
        return poll(&event, 1, seconds * 1000) == 1;
    }

    /* Never polls twice without arming, so one lost event is a failure. */
    bool sleep_until(const std::function<bool()> &condition)
    {
        while (!condition()) {
            if ((progress() == 0) && (arm() == UCS_OK) && !is_signalled(default_deadline)) {
                return false;
            }
        }
        return true;
    }

private:
    std::string name;

    static ucs_status_t on_message(void *arg, void *data, size_t length, unsigned flags)
    {
        mm_node *node = (mm_node *)arg;
        uint64_t seed;

        uct_ext_iface(node->iface)->source->owner = 1;
        if (node->handler) {
            return node->handler(data, length, flags);
        }
        memcpy(&seed, data, sizeof(seed));
        EXPECT_TRUE(pattern_check((char *)data + sizeof(seed), length - sizeof(seed), seed));
        node->received.push_back(seed);
        return UCS_OK;
    }

    static ucs_status_t on_error(void *arg, uct_ep_h ep, ucs_status_t status)
    {
        mm_node *node = (mm_node *)arg;

        node->errors.push_back(status);
        node->received_at_error = node->received.size();
        return UCS_OK;
    }

    static void on_source_closed(void *arg, uct_source_t *source)
    {
        ++((mm_node *)arg)->sources_closed;
    }
};

/* A pending request that sends the seeds from next up to end. */
struct mm_pending_sends : uct_pending_req_t {
    uct_ep_h ep;
    uint64_t next, end;
    size_t length;

    mm_pending_sends(uct_ep_h ep, uint64_t next, uint64_t end, size_t length)
        : ep(ep), next(next), end(end), length(length)
    {
        func = [](uct_pending_req_t *req) {
            auto *self          = static_cast<mm_pending_sends *>(req);
            ucs_status_t status = mm_node::send(self->ep, self->next, self->length);
            return ((status == UCS_OK) && (++self->next < self->end)) ? UCS_INPROGRESS : status;
        };
    }
};

#define MM_TEST_SUITE(suite)                                                  \
    class suite : public testing::TestWithParam<std::string>                  \
    {                                                                         \
    };                                                                        \
    INSTANTIATE_TEST_SUITE_P(mapper, suite, testing::Values("posix", "sysv"), \
                             [](const auto &info) { return info.param; })

#endif
