/*
 * tcp_node.h - a TCP interface on loopback, which records what happens to it.
 */
#ifndef TEST_UCT_TCP_NODE_H
#define TEST_UCT_TCP_NODE_H

#include <common/socket.h>
#include <common/test.h>

#include <ucs/async/async.h>
#include <uct/api/uct_ext.h>
#include <uct/tcp/tcp_wire.h>

#include <deque>
#include <map>
#include <set>

namespace tcp_test
{

using std::string;

constexpr size_t large = 3 << 20;

inline void must(ucs_status_t status)
{
    if (status != UCS_OK) {
        throw std::runtime_error(ucs_status_string(status));
    }
}

template <typename T> string raw(const T &value)
{
    return string(reinterpret_cast<const char *>(&value), sizeof(value));
}

inline string text(size_t length, uint64_t seed)
{
    string result(length, 0);
    pattern_fill(result.data(), length, seed);
    return result;
}

struct completion : uct_completion_t {
    completion() : uct_completion_t{[](uct_completion_t *) {}, 1, UCS_OK}
    {
    }
};

inline ucs_status_t try_send(uct_ep_h ep, const string &message)
{
    uct_iov_t iov = {(void *)message.data(), message.size(), nullptr, 0, 1};
    return uct_ep_am_short_iov(ep, 0, &iov, 1);
}

inline ucs_status_t try_zcopy(uct_ep_h ep, const string &payload, uct_completion_t *comp)
{
    size_t half     = payload.size() / 2;
    uct_iov_t iov[] = {{(void *)payload.data(), half, nullptr, 0, 1},
                       {(void *)&payload[half], payload.size() - half, nullptr, 0, 1}};
    return uct_ep_am_zcopy(ep, 0, "hdr", 3, iov, 2, 0, comp);
}

struct request : uct_pending_req_t {
    request(uct_ep_h ep, const string &message) : uct_pending_req_t{run}, ep(ep), message(message)
    {
    }

    static ucs_status_t run(uct_pending_req_t *self)
    {
        return try_send(static_cast<request *>(self)->ep, static_cast<request *>(self)->message);
    }

    uct_ep_h ep;
    string message;
};

/* A worker with one interface on loopback. Its address is the interface's, then the device's. */
struct tcp_node {
    tcp_node()
    {
        uct_component_h *components;
        unsigned count;
        must(uct_query_components(&components, &count));
        for (unsigned i = 0; i < count; ++i) {
            uct_component_attr_t attr = {UCT_COMPONENT_ATTR_FIELD_NAME};
            uct_md_config_t *config;
            must(uct_component_query(components[i], &attr));
            if (attr.name == string("tcp")) {
                must(uct_md_config_read(components[i], nullptr, nullptr, &config));
                must(uct_md_open(components[i], "tcp", config, &md));
                uct_config_release(config);
            }
        }
        uct_release_component_list(components);
        must(ucs_async_context_create(UCS_ASYNC_MODE_THREAD_MUTEX, &async));
        must(uct_worker_create(async, UCS_THREAD_MODE_SINGLE, &worker));
        status = open();
    }

    ~tcp_node()
    {
        close();
        uct_worker_destroy(worker);
        ucs_async_context_destroy(async);
        uct_md_close(md);
    }

    ucs_status_t open()
    {
        uct_iface_params_t params = {};
        params.field_mask         = UCT_IFACE_PARAM_FIELD_OPEN_MODE | UCT_IFACE_PARAM_FIELD_DEVICE |
                            UCT_IFACE_PARAM_FIELD_ERR_HANDLER |
                            UCT_IFACE_PARAM_FIELD_ERR_HANDLER_ARG;
        params.open_mode       = UCT_IFACE_OPEN_MODE_DEVICE;
        params.mode.device     = {"tcp", "lo"};
        params.err_handler_arg = this;
        params.err_handler     = [](void *arg, uct_ep_h ep, ucs_status_t status) {
            auto self = static_cast<tcp_node *>(arg);
            self->errors.push_back(status);
            self->failure               = uct_ext_iface(ep->iface)->failure ?: "";
            self->received_before_error = self->received.size();
            return UCS_OK;
        };

        uct_iface_config_t *config;
        must(uct_md_iface_config_read(md, "tcp", nullptr, nullptr, &config));
        ucs_status_t result = uct_iface_open(md, worker, &params, config, &iface);
        uct_config_release(config);
        if (result != UCS_OK) {
            return result;
        }

        uct_ext_hooks_t &hooks = uct_ext_iface(iface)->hooks;
        hooks.arg              = this;
        hooks.source_closed    = [](void *arg, uct_source_t *) { ++((tcp_node *)arg)->closed; };
        hooks.locate = [](void *arg, uct_source_t *, uint8_t, const void *, size_t, size_t) {
            return static_cast<tcp_node *>(arg)->locate();
        };
        must(uct_iface_set_am_handler(iface, 0, on_message, this, 0));
        uct_iface_progress_enable(iface, UCT_PROGRESS_SEND | UCT_PROGRESS_RECV);

        uct_iface_attr_t attr;
        must(uct_iface_query(iface, &attr));
        address.resize(sizeof(id) + attr.device_addr_len);
        must(uct_iface_get_address(iface, (uct_iface_addr_t *)&id));
        must(uct_iface_get_address(iface, (uct_iface_addr_t *)address.data()));
        return uct_iface_get_device_address(iface, (uct_device_addr_t *)&address[sizeof(id)]);
    }

    void close()
    {
        while (!eps.empty()) {
            destroy(*eps.begin());
        }
        if (iface != nullptr) {
            uct_iface_close(std::exchange(iface, nullptr));
        }
    }

    static ucs_status_t on_message(void *arg, void *data, size_t length, unsigned flags)
    {
        auto self            = static_cast<tcp_node *>(arg);
        uct_source_t *source = uct_ext_iface(self->iface)->source;

        EXPECT_EQ(0u, uintptr_t(data) % 8);
        if (source->owner == 0) {
            source->owner = ++self->opened;
        }
        self->received.push_back((flags & UCT_CB_PARAM_FLAG_PLACED)
                                     ? "placed " + std::to_string(length)
                                     : string(static_cast<char *>(data), length));
        self->by_source[source->owner].push_back(self->received.back());
        return UCS_OK;
    }

    uct_ep_h connect(const string &peer)
    {
        uct_ep_params_t params = {UCT_EP_PARAM_FIELD_IFACE | UCT_EP_PARAM_FIELD_DEV_ADDR |
                                  UCT_EP_PARAM_FIELD_IFACE_ADDR};
        params.iface           = iface;
        params.iface_addr      = (const uct_iface_addr_t *)peer.data();
        params.dev_addr        = (const uct_device_addr_t *)&peer[sizeof(id)];
        uct_ep_h ep;
        must(uct_ep_create(&params, &ep));
        return *eps.insert(ep).first;
    }

    void destroy(uct_ep_h ep)
    {
        eps.erase(ep);
        uct_ep_pending_purge(ep, nullptr, nullptr);
        uct_ep_destroy(ep);
    }

    /* Sends now, or from a later progress call. */
    void post(uct_ep_h ep, const string &message)
    {
        request &next = requests.emplace_back(ep, message);
        ucs_status_t result;

        while ((result = try_send(ep, message)) == UCS_ERR_NO_RESOURCE) {
            if (uct_ep_pending_add(ep, &next, 0) == UCS_OK) {
                return;
            }
        }
        requests.pop_back();
        must(result);
    }

    /* Returns the first answer of the operation but UCS_ERR_NO_RESOURCE. */
    ucs_status_t retry(const std::function<ucs_status_t()> &operation)
    {
        ucs_status_t result;
        wait_until(
            [&] { return ((result = operation()) != UCS_ERR_NO_RESOURCE) || (progress(), false); });
        return result;
    }

    void send(uct_ep_h ep, const string &message)
    {
        must(retry([&] { return try_send(ep, message); }));
    }

    unsigned progress()
    {
        return uct_worker_progress(worker);
    }

    bool await(size_t messages)
    {
        return wait_until([&] { return progress(), received.size() >= messages; });
    }

    uct_md_h md;
    ucs_async_context_t *async;
    uct_worker_h worker;
    uct_iface_h iface = nullptr;
    ucs_status_t status;
    uct_tcp_iface_addr_t id;
    string address;
    std::set<uct_ep_h> eps;
    std::deque<request> requests;
    string failure;
    std::vector<string> received;
    std::map<uint64_t, std::vector<string>> by_source;
    std::vector<ucs_status_t> errors;
    size_t received_before_error = 0, opened = 0, closed = 0;
    std::function<void *()> locate = [] { return nullptr; };
};

/* The node's address with other IPs, each 127.0.0.n. */
inline string address_at(const tcp_node &node, const std::vector<uint8_t> &hosts)
{
    uct_tcp_device_addr_t device;
    memcpy(&device, &node.address[sizeof(node.id)], sizeof(device));
    device.layout        = 1 << hosts.size();
    device.has_localhost = false;

    string result = raw(node.id) + raw(device);
    for (uint8_t host : hosts) {
        result += raw(loopback(0, host).sin_addr);
    }
    return result;
}

} // namespace tcp_test

#endif
