/*
 * test_tcp.cc - what is particular to TCP: sockets, dialing, strangers, bursts and large frames.
 */
#include <common/socket.h>
#include <common/test.h>

#include <ucs/async/async.h>
#include <uct/api/uct_ext.h>
#include <uct/tcp/tcp_wire.h>

#include <deque>
#include <map>
#include <memory>
#include <poll.h>
#include <random>
#include <set>
#include <sys/mman.h>
#include <sys/resource.h>

namespace
{

using std::string;

constexpr size_t large = 3 << 20;

void must(ucs_status_t status)
{
    if (status != UCS_OK) {
        throw std::runtime_error(ucs_status_string(status));
    }
}

template <typename T> string raw(const T &value)
{
    return string(reinterpret_cast<const char *>(&value), sizeof(value));
}

string text(size_t length, uint64_t seed)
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
        params.err_handler     = [](void *arg, uct_ep_h, ucs_status_t status) {
            auto self = static_cast<tcp_node *>(arg);
            self->errors.push_back(status);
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
        uct_ep_destroy(ep);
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
    std::vector<string> received;
    std::map<uint64_t, std::vector<string>> by_source;
    std::vector<ucs_status_t> errors;
    size_t received_before_error = 0, opened = 0, closed = 0;
    std::function<void *()> locate = [] { return nullptr; };
};

ucs_status_t try_send(uct_ep_h ep, const string &message)
{
    uct_iov_t iov = {(void *)message.data(), message.size(), nullptr, 0, 1};
    return uct_ep_am_short_iov(ep, 0, &iov, 1);
}

ucs_status_t try_zcopy(uct_ep_h ep, const string &payload, uct_completion_t *comp)
{
    size_t half     = payload.size() / 2;
    uct_iov_t iov[] = {{(void *)payload.data(), half, nullptr, 0, 1},
                       {(void *)&payload[half], payload.size() - half, nullptr, 0, 1}};
    return uct_ep_am_zcopy(ep, 0, "hdr", 3, iov, 2, 0, comp);
}

class tcp : public testing::Test
{
protected:
    bool until(const std::function<bool()> &condition)
    {
        return wait_until([&] { return a.progress(), b.progress(), condition(); });
    }

    void send(uct_ep_h ep, const string &message)
    {
        ucs_status_t status = try_send(ep, message);
        if (status == UCS_ERR_NO_RESOURCE) {
            until([&] { return (status = try_send(ep, message)) != UCS_ERR_NO_RESOURCE; });
        }
        must(status);
    }

    /* An endpoint from a to b whose connection is open. */
    uct_ep_h connected()
    {
        uct_ep_h ep = a.connect(b.address);
        send(ep, "first");
        EXPECT_TRUE(until([&] { return !b.received.empty(); }));
        b.received.clear();
        return ep;
    }

    /* The node's address with other IPs, each 127.0.0.n. */
    static string address_at(const tcp_node &node, const std::vector<uint8_t> &hosts)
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

    static string hello(uint64_t token)
    {
        static uint64_t from;
        return raw(uct_tcp_note_header_t{UCT_TCP_MAGIC_HELLO, sizeof(uct_tcp_greeting_t)}) +
               raw(uct_tcp_greeting_t{token, ++from, 1});
    }

    static string frame(uint32_t type, uint32_t channel, uint32_t length = 0, uint32_t header = 0)
    {
        return raw(uct_tcp_frame_t{length, type, channel, header});
    }

    /* Small, so that a large message cannot leave before its receiver reads. */
    scoped_env sndbuf{"UCX_TCP_SNDBUF", "128k"}, rcvbuf{"UCX_TCP_RCVBUF", "128k"};
    tcp_node a, b;
    const size_t idle_descriptors = open_descriptor_count();
};

TEST_F(tcp, first_send_leaves_with_no_progress_call)
{
    uct_ep_h ep = a.connect(b.address);
    EXPECT_EQ(idle_descriptors, open_descriptor_count()) << "connected before the first use";
    EXPECT_LE(a.address.size(), 32u);

    ASSERT_EQ(UCS_OK, try_send(ep, "alone"));
    ASSERT_TRUE(b.await(1));
    EXPECT_EQ("alone", b.received[0]);
}

TEST_F(tcp, threads_that_dial_at_once_share_one_socket_which_goes_with_the_last_channel)
{
    for (size_t round = 1; round <= 40; ++round) {
        uct_ep_h ab = a.connect(b.address), ba = b.connect(a.address);

        /* Holding a side's lock holds back its answer. */
        ucs_async_context_t *first  = (round % 2) ? a.async : b.async;
        ucs_async_context_t *second = (round % 2) ? b.async : a.async;
        ucs_async_block(first);
        ucs_async_block(second);
        ASSERT_EQ(UCS_OK, try_send(ab, "to b"));
        ASSERT_EQ(UCS_OK, try_send(ba, "to a"));
        ucs_async_unblock(second);
        usleep(round % 4 * 200);
        ucs_async_unblock(first);

        ASSERT_TRUE(until([&] { return a.received.size() + b.received.size() == 2 * round; }));
        ASSERT_TRUE(until([&] { return open_descriptor_count() == idle_descriptors + 2; }));
        a.destroy(ab);
        b.destroy(ba);
        ASSERT_TRUE(until([&] { return open_descriptor_count() == idle_descriptors; }));
    }
    EXPECT_EQ(80u, a.closed + b.closed);
    EXPECT_TRUE(a.errors.empty() && b.errors.empty());
}

TEST_F(tcp, channels_that_come_and_go_on_both_sides_lose_nothing)
{
    std::mt19937 random(1);
    tcp_node *nodes[] = {&a, &b};
    std::map<uct_ep_h, std::vector<string>> open;
    std::multiset<std::vector<string>> sent, received;

    auto finish = [&](tcp_node &node, uct_ep_h ep) {
        sent.insert(open.extract(ep).mapped());
        node.destroy(ep);
    };
    for (int step = 0; step < 4000; ++step) {
        tcp_node &node  = *nodes[random() % 2];
        unsigned action = random() % 8;
        if (action < 3) {
            node.progress();
        } else if ((action < 6) && !node.eps.empty()) {
            finish(node, *node.eps.begin());
        } else {
            uct_ep_h ep = ((action == 6) && !node.eps.empty())
                              ? *node.eps.rbegin()
                              : node.connect(nodes[random() % 2]->address);
            open[ep].push_back(text(8 + random() % 200, step));
            send(ep, open[ep].back());
        }
    }
    for (tcp_node *node : nodes) {
        while (!node->eps.empty()) {
            finish(*node, *node->eps.begin());
        }
    }

    EXPECT_TRUE(until([&] { return a.closed + b.closed == sent.size(); }));
    for (tcp_node *node : nodes) {
        EXPECT_TRUE(node->errors.empty());
        for (auto &source : node->by_source) {
            received.insert(source.second);
        }
    }
    EXPECT_TRUE(sent == received);
    EXPECT_TRUE(until([&] { return open_descriptor_count() == idle_descriptors; }));
}

TEST_F(tcp, burst_is_refused_and_has_left_when_the_next_progress_call_returns)
{
    struct request : uct_pending_req_t {
        uct_ep_h ep;
    };
    const string message = "burst";
    uct_ep_h ep          = connected();
    std::vector<request> queued(50, {{[](uct_pending_req_t *self) {
                                         return try_send(static_cast<request *>(self)->ep,
                                                         "queued");
                                     }},
                                     ep});

    size_t direct = 0;
    while (uct_ep_pending_add(ep, &queued[0], 0) == UCS_ERR_BUSY) {
        direct += try_send(ep, message) == UCS_OK;
        if (direct == 1000) {
            GTEST_SKIP() << "this build is too slow to send a burst";
        }
    }
    EXPECT_GE(direct, 1u);
    EXPECT_EQ(UCS_ERR_BUSY, uct_iface_event_arm(a.iface, UCT_EVENT_SEND_COMP));
    for (size_t i = 1; i < queued.size(); ++i) {
        ASSERT_EQ(UCS_OK, uct_ep_pending_add(ep, &queued[i], 0));
    }

    a.progress();
    ASSERT_TRUE(b.await(direct + queued.size()));
    EXPECT_EQ(message, b.received[direct - 1]);
    EXPECT_EQ("queued", b.received[direct]);
}

TEST_F(tcp, send_that_promises_more_leaves_with_the_next_send_or_progress_call)
{
    uct_ep_h ep = connected();
    auto pack   = [](void *dest, void *) { return *(char *)dest = 'm', size_t(1); };

    ASSERT_EQ(1, uct_ep_am_bcopy(ep, 0, pack, nullptr, UCT_SEND_FLAG_MORE));
    EXPECT_FALSE(wait_until([&] { return b.progress(), !b.received.empty(); }, 0.02));
    ASSERT_EQ(UCS_OK, try_send(ep, "next"));
    ASSERT_TRUE(b.await(2));

    ASSERT_EQ(1, uct_ep_am_bcopy(ep, 0, pack, nullptr, UCT_SEND_FLAG_MORE));
    a.progress();
    ASSERT_TRUE(b.await(3));
    EXPECT_EQ((std::vector<string>{"m", "next", "m"}), b.received);
}

TEST_F(tcp, async_thread_finishes_a_large_send_and_wakes_the_sender)
{
    uct_ep_h ep    = connected();
    string payload = text(large, 1);
    completion sent, flushed;
    pollfd event = {-1, POLLIN};

    ASSERT_EQ(UCS_INPROGRESS, try_zcopy(ep, payload, &sent));
    ASSERT_EQ(UCS_INPROGRESS, uct_ep_flush(ep, 0, &flushed));
    must(uct_iface_event_fd_get(a.iface, &event.fd));
    ASSERT_TRUE(b.await(1));
    EXPECT_TRUE("hdr" + payload == b.received[0]);

    EXPECT_EQ(1, sent.count) << "a completion ran outside progress";
    ASSERT_EQ(1, poll(&event, 1, default_deadline * 1000));
    ASSERT_TRUE(until([&] { return flushed.count == 0; }));
    EXPECT_EQ(0, sent.count);
    EXPECT_EQ(UCS_OK, uct_iface_event_arm(a.iface, UCT_EVENT_RECV | UCT_EVENT_SEND_COMP));
    EXPECT_EQ(0, poll(&event, 1, 0));
}

TEST_F(tcp, large_payload_lands_in_place_and_nowhere_else)
{
    uct_ep_h ep = connected();

    for (size_t size = large; size < large + 8; ++size) {
        string payload = text(size, size), place(size + 16, 'g');
        b.locate       = [&] { return &place[8]; };
        b.received.clear();
        ASSERT_EQ(UCS_INPROGRESS, try_zcopy(ep, payload, nullptr));
        send(ep, "after");
        ASSERT_TRUE(until([&] { return b.received.size() == 2; }));
        EXPECT_EQ((std::vector<string>{"placed " + std::to_string(size + 3), "after"}), b.received);
        EXPECT_TRUE("gggggggg" + payload + "gggggggg" == place);
    }
}

TEST_F(tcp, place_is_written_only_between_locate_and_located)
{
    static std::function<void()> located;
    uct_ep_h ep    = connected();
    string payload = text(large + 3, 1);
    unsigned taken = 0, returned = 0;
    auto place =
        (char *)mmap(nullptr, payload.size(), PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    b.locate = [&] {
        EXPECT_EQ(taken++, returned);
        mprotect(place, payload.size(), PROT_READ | PROT_WRITE);
        return place;
    };
    located = [&] {
        EXPECT_EQ(taken, ++returned);
        EXPECT_TRUE(b.received.empty()) << "the handler ran first";
        mprotect(place, payload.size(), PROT_READ);
    };
    uct_ext_iface(b.iface)->hooks.located = [](void *) { located(); };

    b.received.clear();
    ASSERT_EQ(UCS_INPROGRESS, try_zcopy(ep, payload, nullptr));
    ASSERT_TRUE(until([&] { return (taken != returned) || !b.received.empty(); }));
    EXPECT_GT(taken, 1u);
    EXPECT_EQ(taken, returned);
    EXPECT_TRUE(pattern_check(place, payload.size(), 1));
    munmap(place, payload.size());
}

TEST_F(tcp, payload_whose_place_is_withdrawn_is_dropped_but_its_handler_runs)
{
    uct_ep_h ep    = connected();
    string payload = text(large + 1, 1), place(payload.size(), 'g');
    int answers    = 2;

    b.locate = [&] { return (answers-- > 0) ? place.data() : nullptr; };
    ASSERT_EQ(UCS_INPROGRESS, try_zcopy(ep, payload, nullptr));
    send(ep, "after");
    ASSERT_TRUE(until([&] { return b.received.size() == 2; }));
    EXPECT_EQ((std::vector<string>{"placed " + std::to_string(large + 4), "after"}), b.received);
    EXPECT_EQ(string(large / 2, 'g'), place.substr(place.size() - large / 2));
}

TEST_F(tcp, sends_from_completions_do_not_starve_a_request_on_the_same_socket)
{
    static std::function<void()> send_again;
    static bool served;
    uct_ep_h streaming = connected(), waiting = connected();
    string payload            = text(large, 1);
    uct_completion_t sent     = {[](uct_completion_t *) { send_again(); }, 0, UCS_OK};
    uct_pending_req_t request = {[](uct_pending_req_t *) { return served = true, UCS_OK; }};

    served     = false;
    send_again = [&] {
        sent.count = 1;
        while (!served && (try_zcopy(streaming, payload, &sent) == UCS_OK)) {
        }
    };
    send_again();
    ASSERT_EQ(UCS_OK, uct_ep_pending_add(waiting, &request, 0));
    EXPECT_TRUE(until([&] { return b.received.clear(), served; }));
    served = true;
    a.destroy(streaming);
}

TEST_F(tcp, destroy_cancels_what_is_outstanding_before_it_returns)
{
    uct_ep_h ep    = connected();
    string payload = text(large, 1);
    completion sent, flushed;

    ASSERT_EQ(UCS_INPROGRESS, try_zcopy(ep, payload, &sent));
    ASSERT_EQ(UCS_INPROGRESS, uct_ep_flush(ep, 0, &flushed));
    a.destroy(ep);
    for (const completion &comp : {sent, flushed}) {
        EXPECT_EQ(0, comp.count);
        EXPECT_EQ(UCS_ERR_CANCELED, comp.status);
    }
    EXPECT_TRUE(until([&] { return b.closed == 1; }));
    EXPECT_TRUE(a.errors.empty());
}

TEST_F(tcp, cancel_in_mid_frame_frees_the_buffer_and_spares_other_channels)
{
    uct_ep_h ep = connected(), other = connected(), third = connected();
    string payload = text(large + 2, 1);
    completion sent;

    ASSERT_EQ(UCS_INPROGRESS, try_zcopy(ep, payload, &sent));
    a.destroy(third);
    ASSERT_EQ(UCS_OK, uct_ep_flush(ep, UCT_FLUSH_FLAG_CANCEL, nullptr));
    EXPECT_EQ(0, sent.count);
    EXPECT_EQ(UCS_ERR_CANCELED, sent.status);
    payload.assign(payload.size(), 'x');
    a.destroy(ep);

    send(other, "unharmed");
    ASSERT_TRUE(until([&] { return b.received.size() == 2; }));
    EXPECT_TRUE("hdr" + text(large + 2, 1) == b.received[0]);
    EXPECT_EQ("unharmed", b.received[1]);
    EXPECT_EQ(2u, b.closed);
}

TEST_F(tcp, silent_and_foreign_candidates_are_passed_over)
{
    raw_socket silent, echo;
    silent.bind(loopback(b.id.port, 2)).listen();
    echo.bind(loopback(b.id.port, 3)).listen();

    /* Nothing listens on the first, and the last two both lead to b. */
    ASSERT_EQ(UCS_OK, try_send(a.connect(address_at(b, {4, 2, 3, 1, 1})), "found"));
    raw_socket echoed(accept(echo.fd, nullptr, nullptr));
    ASSERT_TRUE(wait_until([&] { return echoed.ended(), !echoed.received.empty(); }));
    echoed.send(echoed.received);

    ASSERT_TRUE(b.await(1));
    EXPECT_EQ("found", b.received[0]);
    EXPECT_TRUE(until([&] { return open_descriptor_count() == idle_descriptors + 3 + 2; }));
}

TEST_F(tcp, dial_that_cannot_succeed_takes_the_connection_that_the_peer_made)
{
    /* The side with the higher token is the one that would not give way. */
    tcp_node &high = (a.id.token > b.id.token) ? a : b;
    tcp_node &low  = (&high == &a) ? b : a;
    auto firewall  = std::make_unique<raw_socket>();
    string blocked = address_at(low, {2});

    firewall->bind(loopback(low.id.port, 2)).listen();
    ASSERT_EQ(UCS_OK, try_send(high.connect(blocked), "down"));
    ASSERT_EQ(UCS_OK, try_send(low.connect(high.address), "up"));
    ASSERT_TRUE(wait_until([&] { return open_descriptor_count() == idle_descriptors + 4; }));
    usleep(20000);
    firewall.reset();

    EXPECT_TRUE(until([&] { return (a.received.size() == 1) && (b.received.size() == 1); }));
    EXPECT_TRUE(high.errors.empty());
}

TEST_F(tcp, dial_that_gets_no_answer_does_not_keep_the_peers_dial_waiting)
{
    tcp_node &high = (a.id.token > b.id.token) ? a : b;
    tcp_node &low  = (&high == &a) ? b : a;
    string blocked = address_at(low, {2});
    raw_socket firewall, filler;

    /* A listener whose queue is full drops connection requests in silence. */
    firewall.bind(loopback(low.id.port, 2));
    ASSERT_EQ(0, listen(firewall.fd, 0));
    filler.connect(firewall.address());
    ASSERT_EQ(UCS_OK, try_send(high.connect(blocked), "down"));
    ASSERT_EQ(UCS_OK, try_send(low.connect(high.address), "up"));

    /* The dial itself would time out after 18 s. */
    EXPECT_TRUE(wait_until([&] { return low.progress(), !low.received.empty(); }, 10));
    EXPECT_TRUE(high.await(1));
}

TEST_F(tcp, other_interface_on_the_peers_port_gets_nothing)
{
    string stale = b.address;
    stale[0] ^= 1;

    uct_ep_h ep = a.connect(stale);
    ASSERT_EQ(UCS_OK, try_send(ep, "private"));
    ASSERT_TRUE(until([&] { return !a.errors.empty(); }));
    EXPECT_EQ(a.errors[0], try_send(ep, "again"));
    EXPECT_TRUE(b.received.empty());
}

TEST_F(tcp, strangers_are_dropped_and_told_nothing)
{
    string frames = frame(UCT_TCP_FRAME_OPEN, 0) + frame(0, 0);

    for (const string &opening : {string("GET / HTTP/1.1\r\n\r\n"), text(5000, 1), string(64, 0),
                                  hello(b.id.token + 1) + frames, frames}) {
        raw_socket stranger;
        stranger.connect(loopback(b.id.port)).send(opening);
        EXPECT_TRUE(until([&] { return stranger.ended(); }));
        EXPECT_EQ("", stranger.received);
    }
    EXPECT_TRUE(b.received.empty());
    EXPECT_TRUE(until([&] { return open_descriptor_count() == idle_descriptors; }));
}

TEST_F(tcp, silent_crowd_holds_few_descriptors_and_keeps_no_peer_out)
{
    std::deque<raw_socket> crowd(200);
    for (raw_socket &stranger : crowd) {
        stranger.connect(loopback(b.id.port));
    }

    connected();
    EXPECT_LE(open_descriptor_count(), idle_descriptors + crowd.size() + 2 + 64);
    EXPECT_TRUE(crowd.front().ended());
}

TEST_F(tcp, invalid_frame_ends_only_its_own_connection)
{
    const string open = frame(UCT_TCP_FRAME_OPEN, 0);
    uct_ep_h ep       = connected();

    for (const string &frames :
         {frame(0, 0), open + frame(0, 1), open + open, frame(UCT_TCP_FRAME_OPEN, 0xffffff),
          open + frame(0, 0, 0xffffff), open + frame(0, 0, 100000, 255), open + frame(0x40, 0),
          frame(UCT_TCP_FRAME_CLOSE, 0), open + frame(UCT_TCP_FRAME_BYE, 0)}) {
        raw_socket peer;
        peer.connect(loopback(b.id.port)).send(hello(b.id.token));
        ASSERT_TRUE(until([&] { return peer.ended() || !peer.received.empty(); }));
        ASSERT_FALSE(peer.ended());
        peer.send(frames);
        EXPECT_TRUE(until([&] { return peer.ended(); }));
    }

    send(ep, "still here");
    ASSERT_TRUE(b.await(1));
    EXPECT_EQ(std::vector<string>{"still here"}, b.received);
}

TEST(tcp_process, closing_delivers_everything_although_input_is_unread)
{
    scoped_env sndbuf("UCX_TCP_SNDBUF", "128k"), linger("UCX_TCP_LINGER", "30s");
    child_process sender([](channel &parent) {
        tcp_node node;
        string payload = text(large, 1);
        parent.send(node.address);
        ASSERT_EQ(UCS_INPROGRESS, try_zcopy(node.connect(parent.recv()), payload, nullptr));
        node.close();
    });

    tcp_node node;
    uct_ep_h ep = node.connect(sender.recv());
    ASSERT_EQ(UCS_OK, try_send(ep, "never read"));
    sender.send(node.address);
    ASSERT_TRUE(wait_until([&] {
        try_send(ep, "nor this");
        return node.progress(), !node.errors.empty();
    }));
    ASSERT_EQ(1u, node.received_before_error);
    EXPECT_TRUE("hdr" + text(large, 1) == node.received[0]);
}

TEST(tcp_process, killed_peers_last_words_come_before_the_error_even_after_a_reset)
{
    child_process peer([](channel &parent) {
        tcp_node node;
        parent.send(node.address);
        uct_ep_h ep = node.connect(parent.recv());
        ASSERT_TRUE(node.await(1));
        ASSERT_EQ(UCS_OK, try_send(ep, "last words"));
        parent.send();
        parent.recv();
    });

    tcp_node node;
    uct_ep_h ep = node.connect(peer.recv());
    ASSERT_EQ(UCS_OK, try_send(ep, "hello"));
    peer.send(node.address);
    peer.recv();
    peer.kill();

    for (int i = 0; i < 5; ++i, usleep(1000)) {
        ucs_status_t status = try_send(ep, "anyone?");
        EXPECT_TRUE((status == UCS_OK) || (status == UCS_ERR_NO_RESOURCE));
    }
    ASSERT_TRUE(wait_until([&] { return node.progress(), !node.errors.empty(); }));
    EXPECT_EQ(std::vector<ucs_status_t>{UCS_ERR_CONNECTION_RESET}, node.errors);
    EXPECT_EQ(1u, node.received_before_error);
    EXPECT_EQ(1u, node.closed);
}

TEST(tcp_process, running_out_of_descriptors_names_the_limit_and_leaks_nothing)
{
    child_process([](channel &) {
        tcp_node peer, node;
        node.close();
        size_t before = open_descriptor_count();
        rlimit saved;
        getrlimit(RLIMIT_NOFILE, &saved);

        bool arrived = false;
        for (rlim_t limit = before - 1; !arrived; ++limit) {
            log_capture log;
            rlimit lowered = {limit, saved.rlim_max};
            node.errors.clear();
            setrlimit(RLIMIT_NOFILE, &lowered);
            if (node.open() == UCS_OK) {
                ASSERT_EQ(UCS_OK, try_send(node.connect(peer.address), "hello"));
                ASSERT_TRUE(wait_until([&] {
                    node.progress();
                    peer.progress();
                    return !node.errors.empty() || log.contains("accept") || !peer.received.empty();
                }));
                arrived = node.errors.empty();
            }
            setrlimit(RLIMIT_NOFILE, &saved);

            /* A listener that could not accept does so as soon as it can. */
            EXPECT_TRUE(!arrived || peer.await(1));
            node.close();
            EXPECT_EQ(1u, log.count("ulimit -n")) << log.text();
            EXPECT_TRUE(
                wait_until([&] { return peer.progress(), open_descriptor_count() == before; }));
        }
    }).wait();
}

TEST(tcp_process, peer_that_stays_out_of_descriptors_fails_the_dialer)
{
    child_process peer([](channel &parent) {
        log_capture log;
        tcp_node node;
        std::deque<raw_socket> hoard;
        rlimit limit;

        getrlimit(RLIMIT_NOFILE, &limit);
        limit.rlim_cur = 100;
        setrlimit(RLIMIT_NOFILE, &limit);
        for (int fd; (fd = dup(STDERR_FILENO)) >= 0;) {
            hoard.emplace_back(fd);
        }
        parent.send(node.address);
        parent.recv();
        hoard.clear();
        EXPECT_EQ(1u, log.count("ulimit -n"));
    });

    tcp_node node;
    ASSERT_EQ(UCS_OK, try_send(node.connect(peer.recv()), "hello"));
    EXPECT_TRUE(wait_until([&] { return node.progress(), !node.errors.empty(); }));
    peer.send();
}

TEST(tcp_settings, port_range_is_kept_and_named_when_it_is_full)
{
    raw_socket reserved;
    int on = 1;
    setsockopt(reserved.fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on));
    unsigned port = ntohs(reserved.bind(loopback()).address().sin_port);
    scoped_env range("UCX_TCP_PORT_RANGE", std::to_string(port) + "-" + std::to_string(port));

    tcp_node first;
    ASSERT_EQ(UCS_OK, first.status);
    EXPECT_EQ(port, unsigned(first.id.port));

    log_capture log;
    tcp_node second;
    EXPECT_EQ(UCS_ERR_BUSY, second.status);
    EXPECT_EQ(1u, log.count("UCX_TCP_PORT_RANGE"));
}

TEST(tcp_settings, ipv6_and_ipv4_interfaces_reach_each_other)
{
    tcp_node four;
    scoped_env family("UCX_TCP_AF_PRIO", "inet6,inet");
    tcp_node six;
    if (six.address.size() == four.address.size()) {
        GTEST_SKIP() << "loopback has no IPv6 address";
    }

    ASSERT_EQ(UCS_OK, try_send(four.connect(six.address), "to six"));
    ASSERT_TRUE(six.await(1));
    ASSERT_EQ(UCS_OK, try_send(six.connect(four.address), "to four"));
    ASSERT_TRUE(four.await(1));
}

TEST_F(tcp, address_whose_count_is_damaged_is_refused)
{
    string address         = address_at(b, std::vector<uint8_t>(UCT_TCP_MAX_LISTED, 1));
    uct_ep_params_t params = {UCT_EP_PARAM_FIELD_IFACE | UCT_EP_PARAM_FIELD_DEV_ADDR |
                              UCT_EP_PARAM_FIELD_IFACE_ADDR | UCT_EP_PARAM_FIELD_DEV_ADDR_LENGTH};
    auto device            = (uct_tcp_device_addr_t *)&address[sizeof(b.id)];
    uct_ep_h ep;

    params.iface           = a.iface;
    params.iface_addr      = (const uct_iface_addr_t *)address.data();
    params.dev_addr        = (const uct_device_addr_t *)device;
    params.dev_addr_length = address.size() - sizeof(b.id);
    device->has_localhost  = true;
    ASSERT_EQ(UCS_OK, uct_ep_create(&params, &ep));
    uct_ep_destroy(ep);

    for (uint16_t layout : {0, 1, 0x4000, 0x8001, 0xffff}) {
        log_capture log;
        device->layout = layout;
        EXPECT_EQ(UCS_ERR_INVALID_ADDR, uct_ep_create(&params, &ep));
        EXPECT_EQ(1u, log.count("damaged"));
    }
}

TEST_F(tcp, loopback_of_another_host_is_out_of_reach)
{
    auto iface_addr = (const uct_iface_addr_t *)b.address.data();
    string device   = b.address.substr(sizeof(b.id));
    auto dev_addr   = (const uct_device_addr_t *)device.data();

    for (size_t length = 0; length <= device.size(); ++length) {
        EXPECT_EQ(length == device.size(),
                  uct_iface_address_is_valid(a.iface, dev_addr, length, iface_addr, sizeof(b.id)));
    }
    EXPECT_TRUE(uct_iface_is_reachable(a.iface, dev_addr, iface_addr));
    reinterpret_cast<uct_tcp_device_addr_t *>(device.data())->stack_id ^= 1;
    EXPECT_FALSE(uct_iface_is_reachable(a.iface, dev_addr, iface_addr));
}

} // namespace
