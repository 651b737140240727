/*
 * test_cm.cc - the connection managers. Nothing here calls progress: the async thread does it all.
 *
 * rdmacm is tested if WEFT_TEST_RDMA_IP gives the IPv4 address of an RDMA device.
 */
#include "uct_test.h"

#include <common/socket.h>

#include <ucs/async/async.h>
#include <uct/api/uct.h>
#include <uct/tcp/tcp_wire.h>

#include <arpa/inet.h>
#include <deque>
#include <memory>
#include <mutex>

namespace
{

using std::string;

/* What the callbacks of one listener or endpoint saw, in order. */
struct diary {
    static void add(void *arg, const string &entry)
    {
        auto self = static_cast<diary *>(arg);
        std::lock_guard<std::mutex> guard(self->lock);
        self->entries.push_back(entry);
    }

    string next(double seconds = default_deadline)
    {
        string entry = "nothing";
        wait_until(
            [&] {
                std::lock_guard<std::mutex> guard(lock);
                if (entries.empty()) {
                    return false;
                }
                entry = entries.front();
                entries.pop_front();
                return true;
            },
            seconds);
        return entry;
    }

    std::mutex lock;
    std::deque<string> entries;
    string data; /* For the pack callback. */
    uct_conn_request_h request;
    uct_ep_h ep = nullptr;
};

string private_data(const uct_cm_remote_data_t *remote)
{
    return string(static_cast<const char *>(remote->conn_priv_data), remote->conn_priv_data_length);
}

class cm_thread : public testing::TestWithParam<string>
{
protected:
    void SetUp() override
    {
        if (GetParam() == "rdmacm") {
            const char *ip = getenv("WEFT_TEST_RDMA_IP");
            ASSERT_EQ(1, inet_pton(AF_INET, ip, &address.sin_addr));
            device = resources_named({"ud_verbs", "rc_verbs"}).at(0).device;
        }

        uct_component_h *components;
        unsigned count;
        ASSERT_EQ(UCS_OK, uct_query_components(&components, &count));
        for (unsigned i = 0; i < count; ++i) {
            uct_component_attr_t attr = {UCT_COMPONENT_ATTR_FIELD_NAME};
            uct_component_query(components[i], &attr);
            component = (attr.name == GetParam()) ? components[i] : component;
        }
        uct_release_component_list(components);

        ASSERT_EQ(UCS_OK, ucs_async_context_create(UCS_ASYNC_MODE_THREAD_MUTEX, &async));
        ASSERT_EQ(UCS_OK, uct_worker_create(async, UCS_THREAD_MODE_SINGLE, &worker));
        open();
        ASSERT_EQ(UCS_OK, listen(&listener));

        uct_listener_attr_t attr = {UCT_LISTENER_ATTR_FIELD_SOCKADDR};
        ASSERT_EQ(UCS_OK, uct_listener_query(listener, &attr));
        memcpy(&address, &attr.sockaddr, sizeof(address));
    }

    void TearDown() override
    {
        close();
        uct_worker_destroy(worker);
        ucs_async_context_destroy(async);
    }

    void open()
    {
        uct_cm_config_t *config;
        ASSERT_EQ(UCS_OK, uct_cm_config_read(component, nullptr, nullptr, &config));
        ASSERT_EQ(UCS_OK, uct_cm_open(component, worker, config, &cm));
        uct_config_release(config);
    }

    void close()
    {
        destroy(server);
        destroy(client);
        if (listener != nullptr) {
            uct_listener_destroy(std::exchange(listener, nullptr));
        }
        uct_cm_close(cm);
    }

    static void destroy(diary &side)
    {
        if (side.ep != nullptr) {
            uct_ep_destroy(std::exchange(side.ep, nullptr));
        }
    }

    ucs_status_t listen(uct_listener_h *result)
    {
        uct_listener_params_t params = {UCT_LISTENER_PARAM_FIELD_CONN_REQUEST_CB |
                                        UCT_LISTENER_PARAM_FIELD_USER_DATA};
        params.user_data             = &server;
        params.conn_request_cb       = [](uct_listener_h, void *arg, auto *args) {
            static_cast<diary *>(arg)->request = args->conn_request;
            EXPECT_EQ(AF_INET, args->client_address.addr->sa_family);
            diary::add(arg, "request on " + string(args->dev_name) + ": " +
                                      private_data(args->remote_data));
        };
        return uct_listener_create(cm, (sockaddr *)&address, sizeof(address), &params, result);
    }

    uct_ep_params_t common_params(diary &side)
    {
        uct_ep_params_t params   = {UCT_EP_PARAM_FIELD_CM | UCT_EP_PARAM_FIELD_USER_DATA |
                                    UCT_EP_PARAM_FIELD_SOCKADDR_CB_FLAGS |
                                    UCT_EP_PARAM_FIELD_SOCKADDR_DISCONNECT_CB};
        params.cm                = cm;
        params.user_data         = &side;
        params.sockaddr_cb_flags = UCT_CB_FLAG_ASYNC;
        params.disconnect_cb     = [](uct_ep_h, void *arg) { diary::add(arg, "peer left"); };
        params.sockaddr_pack_cb  = [](void *arg, auto *, void *buffer) -> ssize_t {
            return static_cast<diary *>(arg)->data.copy(static_cast<char *>(buffer), string::npos);
        };
        return params;
    }

    /* @a how has the fields that supply the private data. */
    void connect(const sockaddr_in &to, uint64_t how = UCT_EP_PARAM_FIELD_SOCKADDR_PACK_CB)
    {
        ucs_sock_addr_t saddr  = {(const sockaddr *)&to, sizeof(to)};
        uct_ep_params_t params = common_params(client);

        params.field_mask |=
            UCT_EP_PARAM_FIELD_SOCKADDR | UCT_EP_PARAM_FIELD_SOCKADDR_CONNECT_CB_CLIENT | how;
        params.sockaddr            = &saddr;
        params.private_data        = client.data.data();
        params.private_data_length = client.data.size();
        params.cm_resolve_cb       = [](void *arg, auto *args) {
            diary::add(arg, "resolved to " + string(args->dev_name));
            return args->status;
        };
        params.sockaddr_cb_client = [](uct_ep_h, void *arg, auto *args) {
            diary::add(arg, (args->status == UCS_OK)
                                ? "accepted: " + private_data(args->remote_data)
                                : ucs_status_string(args->status));
        };
        ASSERT_EQ(UCS_OK, uct_ep_create(&params, &client.ep));
    }

    ucs_status_t accept(const string &data)
    {
        uct_ep_params_t params = common_params(server);

        params.field_mask |= UCT_EP_PARAM_FIELD_CONN_REQUEST | UCT_EP_PARAM_FIELD_PRIV_DATA |
                             UCT_EP_PARAM_FIELD_PRIV_DATA_LENGTH |
                             UCT_EP_PARAM_FIELD_SOCKADDR_NOTIFY_CB_SERVER;
        params.conn_request        = server.request;
        params.private_data        = data.data();
        params.private_data_length = data.size();
        params.sockaddr_cb_server  = [](uct_ep_h, void *arg, auto *args) {
            diary::add(arg, ucs_status_string(args->status));
        };
        return uct_ep_create(&params, &server.ep);
    }

    void request()
    {
        connect(address);
        ASSERT_EQ("request on " + device + ": " + client.data, server.next());
    }

    void establish(const string &answer = "")
    {
        request();
        ASSERT_EQ(UCS_OK, accept(answer));
        ASSERT_EQ("accepted: " + answer, client.next());
        ASSERT_EQ(UCS_OK, uct_cm_client_ep_conn_notify(client.ep));
        ASSERT_EQ(ucs_status_string(UCS_OK), server.next());
    }

    uct_component_h component = nullptr;
    ucs_async_context_t *async;
    uct_worker_h worker;
    uct_cm_h cm;
    uct_listener_h listener = nullptr;
    sockaddr_in address     = loopback();
    string device           = "lo";
    diary server, client;
};

class cm_thread_tcp : public cm_thread
{
};

TEST_P(cm_thread, largest_private_data_crosses_both_ways)
{
    uct_cm_attr_t attr = {UCT_CM_ATTR_FIELD_MAX_CONN_PRIV};
    ASSERT_EQ(UCS_OK, uct_cm_query(cm, &attr));
    EXPECT_GE(attr.max_conn_priv, 2048u);

    client.data = string(attr.max_conn_priv, 'c');
    establish(string(attr.max_conn_priv, 's'));
}

TEST_P(cm_thread, client_sends_nothing_between_resolving_and_connecting)
{
    uct_ep_connect_params_t params = {UCT_EP_CONNECT_PARAM_FIELD_PRIVATE_DATA |
                                          UCT_EP_CONNECT_PARAM_FIELD_PRIVATE_DATA_LENGTH,
                                      "late", 4};

    connect(address, UCT_EP_PARAM_FIELD_CM_RESOLVE_CB);
    ASSERT_EQ("resolved to " + device, client.next());
    EXPECT_EQ("nothing", server.next(0.02));
    ASSERT_EQ(UCS_OK, uct_ep_connect(client.ep, &params));
    EXPECT_EQ("request on " + device + ": late", server.next());
    EXPECT_EQ(UCS_ERR_BUSY, uct_ep_disconnect(client.ep, 0));
}

TEST_P(cm_thread, private_data_given_at_creation_is_sent_without_a_callback)
{
    client.data = "early";
    connect(address, UCT_EP_PARAM_FIELD_PRIV_DATA | UCT_EP_PARAM_FIELD_PRIV_DATA_LENGTH |
                         UCT_EP_PARAM_FIELD_CM_RESOLVE_CB);
    EXPECT_EQ("request on " + device + ": early", server.next());
    EXPECT_EQ("nothing", client.next(0));
}

TEST_P(cm_thread, needless_notify_does_not_end_the_connection)
{
    establish();
    EXPECT_EQ(UCS_OK, uct_cm_client_ep_conn_notify(client.ep));
    EXPECT_EQ(UCS_OK, uct_cm_client_ep_conn_notify(server.ep));
    EXPECT_EQ("nothing", server.next(0.05));
    EXPECT_EQ("nothing", client.next(0));
}

TEST_P(cm_thread, disconnect_is_heard_and_answered)
{
    establish();
    EXPECT_EQ(UCS_OK, uct_ep_disconnect(client.ep, 0));
    EXPECT_EQ("peer left", server.next());
    EXPECT_EQ(UCS_INPROGRESS, uct_ep_disconnect(client.ep, 0));
    EXPECT_EQ(UCS_OK, uct_ep_disconnect(server.ep, 0));
    EXPECT_EQ("peer left", client.next());
    EXPECT_EQ(UCS_ERR_NOT_CONNECTED, uct_ep_disconnect(client.ep, 0));
    EXPECT_EQ("nothing", server.next(0.02));
}

TEST_P(cm_thread, client_hears_of_a_reject)
{
    request();
    ASSERT_EQ(UCS_OK, uct_listener_reject(listener, server.request));
    EXPECT_EQ(ucs_status_string(UCS_ERR_REJECTED), client.next());
}

TEST_P(cm_thread, listener_rejects_what_is_unanswered_when_it_goes)
{
    request();
    uct_listener_destroy(std::exchange(listener, nullptr));
    EXPECT_EQ(ucs_status_string(UCS_ERR_REJECTED), client.next());
}

TEST_P(cm_thread, answer_that_is_too_long_is_an_error_on_both_sides)
{
    log_capture log;
    request();
    EXPECT_EQ(UCS_ERR_BUFFER_TOO_SMALL, accept(string(UCT_TCP_MAX_PRIVATE + 1, 's')));
    EXPECT_EQ(1u, log.count("private data"));
    EXPECT_EQ(ucs_status_string(UCS_ERR_REJECTED), client.next());
}

TEST_P(cm_thread, server_hears_of_a_client_that_left_early)
{
    request();
    destroy(client);
    ASSERT_EQ(UCS_OK, accept("too late"));
    EXPECT_EQ(ucs_status_string(UCS_ERR_CONNECTION_RESET), server.next());
}

TEST_P(cm_thread_tcp, client_fails_where_nothing_or_another_program_listens)
{
    raw_socket other;
    connect(other.bind(loopback()).address());
    EXPECT_EQ(ucs_status_string(UCS_ERR_NOT_CONNECTED), client.next());
    destroy(client);

    connect(other.listen().address());
    raw_socket accepted(::accept(other.fd, nullptr, nullptr));
    accepted.send("SSH-2.0-Banner\r\n");
    EXPECT_EQ(ucs_status_string(UCS_ERR_UNREACHABLE), client.next());
}

TEST_P(cm_thread_tcp, garbage_and_silence_never_reach_the_user_and_are_dropped)
{
    uct_tcp_note_header_t cut = {UCT_TCP_MAGIC_REQUEST, 100}, huge = {UCT_TCP_MAGIC_REQUEST, ~0u};
    std::deque<raw_socket> strangers;

    for (const string &opening : {string(), string("GET / HTTP/1.1\r\n\r\n"), string(9000, 0),
                                  string((char *)&cut, 8), string((char *)&huge, 8)}) {
        strangers.emplace_back().connect(address).send(opening);
    }

    client.data = "genuine";
    establish();
    for (raw_socket &stranger : strangers) {
        EXPECT_TRUE(wait_until([&] { return usleep(1000), stranger.ended(); }));
    }
    EXPECT_EQ("nothing", server.next(0));
}

TEST_P(cm_thread, port_is_busy_while_it_is_used_and_reuseaddr_takes_it_back_at_once)
{
    uct_listener_h second;
    EXPECT_EQ(UCS_ERR_BUSY, listen(&second));

    scoped_env reuse("UCX_CM_REUSEADDR", "y");
    for (int restart = 0; restart < 2; ++restart) {
        close();
        open();
        client.entries.clear();
        ASSERT_EQ(UCS_OK, listen(&listener));
        establish();
    }
}

TEST_P(cm_thread, client_fails_once_the_listener_is_gone)
{
    uct_listener_destroy(std::exchange(listener, nullptr));
    connect(address);
    EXPECT_EQ(ucs_status_string(UCS_ERR_NOT_CONNECTED), client.next());
}

std::vector<string> managers()
{
    return getenv("WEFT_TEST_RDMA_IP") ? std::vector<string>{"tcp", "rdmacm"}
                                       : std::vector<string>{"tcp"};
}

const auto manager_name = [](const auto &info) { return info.param; };
INSTANTIATE_TEST_SUITE_P(, cm_thread, testing::ValuesIn(managers()), manager_name);
INSTANTIATE_TEST_SUITE_P(, cm_thread_tcp, testing::Values("tcp"), manager_name);

} // namespace
