/*
 * test_sockaddr.cc - listeners, and endpoints that are made from a socket address.
 */
#include "ucp_test.h"

#include <common/socket.h>
#include <uct/tcp/tcp_wire.h>

#include <poll.h>
#include <thread>

namespace
{

/* A listener on loopback that collects its requests, or with @a accepts its endpoints. */
struct listening {
    explicit listening(node &at, bool accepts = false, sockaddr_in where = loopback()) : at(at)
    {
        ucp_listener_params_t params = {UCP_LISTENER_PARAM_FIELD_SOCK_ADDR};
        params.field_mask |= accepts ? UCP_LISTENER_PARAM_FIELD_ACCEPT_HANDLER
                                     : UCP_LISTENER_PARAM_FIELD_CONN_HANDLER;
        params.sockaddr       = {(sockaddr *)&where, sizeof(where)};
        params.accept_handler = {
            [](ucp_ep_h ep, void *at) { static_cast<node *>(at)->endpoints.push_back(ep); }, &at};
        params.conn_handler = {[](ucp_conn_request_h request, void *arg) {
                                   auto self = static_cast<listening *>(arg);
                                   EXPECT_EQ(self->thread, std::this_thread::get_id());
                                   self->requests.push_back(request);
                               },
                               this};

        status = ucp_listener_create(at.worker, &params, &listener);
        if (status == UCS_OK) {
            ucp_listener_attr_t attr = {UCP_LISTENER_ATTR_FIELD_SOCKADDR};
            REQUIRE_OK(ucp_listener_query(listener, &attr));
            memcpy(&address, &attr.sockaddr, sizeof(address));
        }
    }

    ~listening()
    {
        stop();
    }

    void stop()
    {
        if (listener != nullptr) {
            ucp_listener_destroy(std::exchange(listener, nullptr));
        }
    }

    ucp_conn_request_h next()
    {
        REQUIRE(progress_until([&] { return !requests.empty(); }));
        ucp_conn_request_h request = requests.front();
        requests.pop_front();
        return request;
    }

    node &at;
    ucp_listener_h listener = nullptr;
    ucs_status_t status;
    sockaddr_in address;
    std::deque<ucp_conn_request_h> requests;
    std::thread::id thread = std::this_thread::get_id();
};

ucp_ep_params_t client_params(const sockaddr_in &server, unsigned flags = 0)
{
    ucp_ep_params_t params = {UCP_EP_PARAM_FIELD_FLAGS | UCP_EP_PARAM_FIELD_SOCK_ADDR |
                              UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE};
    params.flags           = UCP_EP_PARAMS_FLAGS_CLIENT_SERVER | flags;
    params.sockaddr        = {(const sockaddr *)&server, sizeof(server)};
    params.err_mode        = UCP_ERR_HANDLING_MODE_PEER;
    return params;
}

ucp_ep_params_t server_params(ucp_conn_request_h request)
{
    ucp_ep_params_t params = {UCP_EP_PARAM_FIELD_CONN_REQUEST |
                              UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE};
    params.conn_request    = request;
    params.err_mode        = UCP_ERR_HANDLING_MODE_PEER;
    return params;
}

ucp_ep_h create(node &at, const ucp_ep_params_t &params)
{
    ucp_ep_h ep;
    REQUIRE_OK(at.try_connect(params, &ep));
    return ep;
}

ucs_status_t failure_of(node &at)
{
    REQUIRE(progress_until([&] { return !at.failures.empty(); }));
    settle();
    EXPECT_EQ(1u, at.failures.size());
    return std::exchange(at.failures, {})[0].second;
}

void converse(ucp_ep_h from, ucp_ep_h to, size_t size)
{
    op sent;
    sent.send_stream(from, noise(size, size));
    EXPECT_BYTES(noise(size, size),
                 op().flags(UCP_STREAM_RECV_FLAG_WAITALL).recv_stream(to, size).received());
    EXPECT_OK(sent.wait());
}

bool same(const sockaddr_storage &a, const sockaddr_in &b)
{
    return memcmp(&a, &b, sizeof(b)) == 0;
}

UCP_SUITE(sockaddr_test, ON_CMA | ON_NET);

TEST_P(sockaddr_test, sends_before_the_connection_arrive_both_ways_on_the_best_transport)
{
    node client, server;
    listening listener(server);
    op early, reply;

    ucp_ep_h up = create(client, client_params(listener.address));
    early.send(up, noise(MiB), 1);
    ucp_ep_h down = create(server, server_params(listener.next()));
    reply.send(down, "first", 2);

    EXPECT_BYTES(noise(MiB), op().recv(server, MiB, 1).received());
    EXPECT_EQ("first", op().recv(client, 5, 2).received());
    EXPECT_OK(early.wait());
    EXPECT_OK(reply.wait());
    converse(up, down, 100000);
    converse(down, up, 10);

    for (ucp_ep_h ep : {up, down}) {
        ucp_transport_entry_t entry;
        ucp_ep_attr_t attr = {UCP_EP_ATTR_FIELD_TRANSPORTS};
        attr.transports    = {&entry, 1, sizeof(entry)};
        REQUIRE_OK(ucp_ep_query(ep, &attr));

        /* Where UD comes first, so much traffic may have been promoted. */
        std::string name = entry.transport_name;
        EXPECT_TRUE((name.find(GetParam().substr(0, GetParam().find(','))) == 0) ||
                    (GetParam() == "ud_v,rc_v" && name == "rc_verbs"))
            << name;
    }
}

TEST_P(sockaddr_test, client_has_its_addresses_before_it_is_connected)
{
    node client, server;
    listening listener(server);
    ucp_ep_attr_t attr = {UCP_EP_ATTR_FIELD_LOCAL_SOCKADDR | UCP_EP_ATTR_FIELD_REMOTE_SOCKADDR};

    ucp_ep_h up = create(client, client_params(listener.address));
    REQUIRE_OK(ucp_ep_query(up, &attr));
    EXPECT_TRUE(same(attr.remote_sockaddr, listener.address));
    EXPECT_EQ(htonl(INADDR_LOOPBACK), ((sockaddr_in *)&attr.local_sockaddr)->sin_addr.s_addr);
    converse(up, create(server, server_params(listener.next())), 10);
}

TEST_P(sockaddr_test, server_sees_the_clients_address_and_id)
{
    node::options options;
    options.worker.field_mask |= UCP_WORKER_PARAM_FIELD_CLIENT_ID;
    options.worker.client_id = 0xc11e47;
    node client(options), server;
    listening listener(server);

    for (unsigned flags : {0u, unsigned(UCP_EP_PARAMS_FLAGS_SEND_CLIENT_ID)}) {
        sockaddr_in from       = loopback(0, 7);
        ucp_ep_params_t params = client_params(listener.address, flags);
        params.field_mask |= UCP_EP_PARAM_FIELD_LOCAL_SOCK_ADDR;
        params.local_sockaddr = {(sockaddr *)&from, sizeof(from)};
        ucp_ep_h up           = create(client, params);

        ucp_conn_request_h request   = listener.next();
        ucp_conn_request_attr_t seen = {UCP_CONN_REQUEST_ATTR_FIELD_CLIENT_ADDR |
                                        UCP_CONN_REQUEST_ATTR_FIELD_CLIENT_ID};
        REQUIRE_OK(ucp_conn_request_query(request, &seen));
        EXPECT_EQ(flags ? 0xc11e47u : 0u, seen.client_id);
        from.sin_port = ((sockaddr_in *)&seen.client_address)->sin_port;
        EXPECT_TRUE(same(seen.client_address, from));

        ucp_ep_h down = create(server, server_params(request));
        converse(down, up, 1);
        ucp_ep_attr_t ends = {UCP_EP_ATTR_FIELD_LOCAL_SOCKADDR | UCP_EP_ATTR_FIELD_REMOTE_SOCKADDR};
        REQUIRE_OK(ucp_ep_query(up, &ends));
        EXPECT_TRUE(same(ends.local_sockaddr, from) &&
                    same(ends.remote_sockaddr, listener.address));
        REQUIRE_OK(ucp_ep_query(down, &ends));
        EXPECT_TRUE(same(ends.local_sockaddr, listener.address) &&
                    same(ends.remote_sockaddr, from));
    }
}

TEST_P(sockaddr_test, accept_handler_gets_working_endpoints_that_outlive_the_listener)
{
    node client, server;
    listening listener(server, true);

    ucp_ep_h up = create(client, client_params(listener.address));
    REQUIRE(progress_until([&] { return !server.endpoints.empty(); }));
    listener.stop();
    converse(up, server.endpoints[0], 5000);
}

TEST_P(sockaddr_test, another_worker_accepts_and_pairs_are_kept_apart)
{
    node client, front, back;
    listening listener(front);
    std::vector<std::pair<ucp_ep_h, ucp_ep_h>> pairs;

    ucp_ep_h by_address = back.connect(client.address());
    for (int i = 0; i < 3; ++i) {
        ucp_ep_h up = create(client, client_params(listener.address));
        pairs.push_back({up, create(back, server_params(listener.next()))});
        converse(up, pairs.back().second, 1);
    }
    pairs.push_back({client.connect(back.address()), by_address});
    for (size_t i = 0; i < pairs.size(); ++i) {
        converse(pairs[i].first, pairs[i].second, 100 + i);
        converse(pairs[i].second, pairs[i].first, 200 + i);
    }
}

TEST_P(sockaddr_test, reject_and_absence_fail_the_client_and_its_sends)
{
    node client, server;
    listening listener(server);
    op rejected, refused;

    rejected.send(create(client, client_params(listener.address)), "x", 1);
    EXPECT_OK(ucp_listener_reject(listener.listener, listener.next()));
    EXPECT_EQ(UCS_ERR_REJECTED, failure_of(client));
    EXPECT_EQ(UCS_ERR_REJECTED, rejected.wait());

    raw_socket nobody;
    refused.send(create(client, client_params(nobody.bind(loopback()).address())), "x", 1);
    EXPECT_EQ(UCS_ERR_NOT_CONNECTED, failure_of(client));
    EXPECT_EQ(UCS_ERR_NOT_CONNECTED, refused.wait());
}

TEST_P(sockaddr_test, error_handler_runs_in_any_mode_and_user_data_replaces_its_argument)
{
    node client;
    raw_socket nobody;
    sockaddr_in address    = nobody.bind(loopback()).address();
    ucp_ep_params_t params = client_params(address);
    ucs_status_t seen      = UCS_OK;

    params.field_mask |= UCP_EP_PARAM_FIELD_ERR_HANDLER | UCP_EP_PARAM_FIELD_USER_DATA;
    params.err_mode    = UCP_ERR_HANDLING_MODE_NONE;
    params.user_data   = &seen;
    params.err_handler = {
        [](void *arg, ucp_ep_h, ucs_status_t status) { *(ucs_status_t *)arg = status; }, nullptr};
    create(client, params);
    EXPECT_TRUE(progress_until([&] { return seen == UCS_ERR_NOT_CONNECTED; }));
}

TEST_P(sockaddr_test, destroying_the_listener_rejects_those_who_wait)
{
    node client, server;
    listening listener(server);
    ucp_ep_h ep;

    create(client, client_params(listener.address));
    ucp_conn_request_h request = listener.next();
    listener.stop();
    EXPECT_EQ(UCS_ERR_REJECTED, failure_of(client));
    EXPECT_EQ(UCS_ERR_CANCELED, server.try_connect(server_params(request), &ep));
    EXPECT_TRUE(logged_once("listener was destroyed"));
}

TEST_P(sockaddr_test, close_is_reported_to_the_peer_after_the_data_that_came_before)
{
    for (bool client_closes : {true, false}) {
        node client, server;
        listening listener(server);
        ucp_ep_h up   = create(client, client_params(listener.address));
        ucp_ep_h down = create(server, server_params(listener.next()));
        op sent, received;

        received.recv_stream(client_closes ? down : up, 4);
        server.away = client_closes;
        sent.send_stream(client_closes ? up : down, "last");
        EXPECT_OK(client_closes ? client.close(up) : server.close(down));
        server.away = false;
        EXPECT_EQ("last", received.received());
        EXPECT_EQ(UCS_ERR_CONNECTION_RESET, failure_of(client_closes ? server : client));
    }
}

TEST_P(sockaddr_test, side_that_gives_up_during_the_handshake_fails_the_other)
{
    node client, server;
    listening listener(server);

    ucp_ep_h up                = create(client, client_params(listener.address));
    ucp_conn_request_h request = listener.next();
    EXPECT_OK(client.close(up, UCP_EP_CLOSE_FLAG_FORCE));
    create(server, server_params(request));
    EXPECT_EQ(UCS_ERR_CONNECTION_RESET, failure_of(server));

    /* The server's worker still answers, so the client must not take that for its partner. */
    for (bool asks : {true, false}) {
        op question, answer;
        up          = create(client, client_params(listener.address));
        request     = listener.next();
        client.away = true;
        EXPECT_OK(server.close(create(server, server_params(request)), UCP_EP_CLOSE_FLAG_FORCE));
        client.away = false;
        if (asks) {
            question.send_sync(up, "x", 1);
            answer.recv(server, 1, 1).wait();
            question.wait();
        }
        EXPECT_EQ(UCS_ERR_CONNECTION_RESET, failure_of(client));
    }
}

TEST_P(sockaddr_test, client_that_sends_and_exits_is_heard_by_a_server_that_was_away)
{
    child client([](side_channel &parent) {
        node self;
        sockaddr_in address;
        parent.recv().copy((char *)&address, sizeof(address));
        ucp_ep_h ep = create(self, client_params(address));
        EXPECT_OK(op().send_stream(ep, "goodbye").wait());
        EXPECT_OK(self.close(ep));
    });

    node server;
    listening listener(server);
    op received;
    client.send(bytes((char *)&listener.address, sizeof(listener.address)));
    received.recv_stream(create(server, server_params(listener.next())), 7);
    server.away = true;
    client.join();
    server.away = false;
    EXPECT_EQ("goodbye", received.received());
    EXPECT_EQ(UCS_ERR_CONNECTION_RESET, failure_of(server));
}

TEST_P(sockaddr_test, killed_idle_client_is_noticed)
{
    child client([](side_channel &parent) {
        node self;
        sockaddr_in address;
        parent.recv().copy((char *)&address, sizeof(address));
        EXPECT_OK(op().flush(create(self, client_params(address))).wait());
        parent.send();
        parent.recv();
    });

    node server;
    listening listener(server);
    client.send(bytes((char *)&listener.address, sizeof(listener.address)));
    create(server, server_params(listener.next()));
    client.recv();
    client.kill();
    EXPECT_EQ(UCS_ERR_CONNECTION_RESET, failure_of(server));
}

TEST_P(sockaddr_test, async_thread_wakes_a_sleeping_server_and_leaves_the_handler_to_progress)
{
    node::options options;
    options.context.features |= UCP_FEATURE_WAKEUP;
    node client, server(options);
    listening listener(server);
    pollfd event = {-1, POLLIN};

    REQUIRE_OK(ucp_worker_get_efd(server.worker, &event.fd));
    REQUIRE(progress_until([&] { return ucp_worker_arm(server.worker) == UCS_OK; }));
    create(client, client_params(listener.address));
    ASSERT_EQ(1, poll(&event, 1, default_deadline * 1000));
    for (int i = 0; i < 2; ++i) {
        EXPECT_EQ(UCS_ERR_BUSY, ucp_worker_arm(server.worker));
    }
    EXPECT_TRUE(listener.requests.empty());
    ucp_worker_progress(server.worker);
    EXPECT_EQ(1u, listener.requests.size());
}

TEST_P(sockaddr_test, clients_that_come_and_go_leave_no_descriptor)
{
    node server;
    listening listener(server);
    size_t before = 0;

    for (int round = 0; round < 30; ++round) {
        {
            node client;
            ucp_ep_h up   = create(client, client_params(listener.address));
            ucp_ep_h down = create(server, server_params(listener.next()));
            converse(up, down, 100);
            server.close(down, (round % 2) ? UCP_EP_CLOSE_FLAG_FORCE : 0);
        }
        if (round == 0) {
            settle();
            before = open_descriptor_count();
        }
    }
    EXPECT_TRUE(progress_until([&] { return open_descriptor_count() <= before; }));
}

TEST_P(sockaddr_test, strangers_and_foreign_clients_never_reach_the_handler)
{
    node client, server;
    listening listener(server);
    uct_tcp_note_header_t request = {UCT_TCP_MAGIC_REQUEST, 40};

    for (const bytes &opening : {bytes("GET / HTTP/1.1\r\n\r\n"),
                                 bytes((char *)&request, sizeof(request)) + bytes(40, 'x')}) {
        raw_socket stranger;
        stranger.connect(listener.address).send(opening);
        EXPECT_TRUE(progress_until([&] { return stranger.ended(); }));
    }

    ucp_ep_h up = create(client, client_params(listener.address));
    converse(up, create(server, server_params(listener.next())), 8);
    EXPECT_TRUE(listener.requests.empty());
}

TEST_P(sockaddr_test, mistakes_are_named)
{
    node self;
    listening first(self);
    ucp_listener_h listener;
    ucp_ep_h ep;

    EXPECT_EQ(UCS_ERR_BUSY, listening(self, false, first.address).status);
    EXPECT_TRUE(logged_once("is in use"));

    ucp_listener_params_t no_handler = {UCP_LISTENER_PARAM_FIELD_SOCK_ADDR,
                                        {(sockaddr *)&first.address, sizeof(first.address)}};
    EXPECT_EQ(UCS_ERR_INVALID_PARAM, ucp_listener_create(self.worker, &no_handler, &listener));
    EXPECT_TRUE(logged_once("handler"));

    EXPECT_EQ(UCS_ERR_INVALID_PARAM, self.try_connect(client_params({AF_UNIX}), &ep));
    EXPECT_TRUE(logged_once("IPv4 or IPv6"));

    configure("SOCKADDR_TLS_PRIORITY", "pigeon");
    node other;
    EXPECT_EQ(UCS_ERR_UNSUPPORTED, listening(other).status);
    EXPECT_TRUE(logged_once("tcp"));
}

} // namespace
