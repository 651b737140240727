/*
 * test_tcp.cc - what is particular to TCP: sockets, dialing, strangers, bursts and large frames.
 */
#include "tcp_node.h"

#include <memory>
#include <poll.h>
#include <random>
#include <sys/mman.h>
#include <sys/resource.h>

namespace
{

using namespace tcp_test;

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

    static string hello(uint64_t token)
    {
        static uint64_t from;
        string body = raw(uct_tcp_greeting_t{token, ++from, 1}) + raw(uct_tcp_device_addr_t{1});
        return raw(uct_tcp_note_header_t{UCT_TCP_MAGIC_HELLO, uint32_t(body.size())}) + body;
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

TEST_F(tcp, first_send_is_put_off_until_there_is_a_socket_which_needs_no_progress_call)
{
    static unsigned put_off;
    uct_ep_h ep = a.connect(b.address);
    EXPECT_EQ(idle_descriptors, open_descriptor_count()) << "connected before the first use";
    EXPECT_LE(a.address.size(), 32u);

    put_off                               = 0;
    uct_ext_iface(a.iface)->hooks.put_off = [](void *) { ++put_off; };
    ucs_async_block(b.async);
    EXPECT_EQ(UCS_ERR_NO_RESOURCE, try_send(ep, "early"));
    EXPECT_EQ(1u, put_off);
    ucs_async_unblock(b.async);

    ASSERT_TRUE(wait_until([&] { return try_send(ep, "alone") == UCS_OK; }));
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
        a.post(ab, "to b");
        b.post(ba, "to a");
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
    const string message = "burst";
    uct_ep_h ep          = connected();
    std::vector<request> queued(50, {ep, "queued"});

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

TEST_F(tcp, second_send_is_refused_only_after_a_long_burst)
{
    const string message = "direct";
    uct_ep_h ep          = connected();
    size_t sent          = 0;
    auto is_taken        = [&] { return try_send(ep, message) == UCS_OK && ++sent; };
    auto gather          = [&](size_t count) {
        for (int tries = 0; is_taken(); ++tries) {
            if (tries == 1000) {
                return false;
            }
        }
        for (size_t i = 0; i < count; ++i, ++sent) {
            must(uct_ep_pending_add(ep, &a.requests.emplace_back(ep, "queued"), 0));
        }
        return until([&] { return b.received.size() == sent; });
    };

    for (int round = 0; round < 5; ++round) {
        if (!gather(7)) {
            GTEST_SKIP() << "this build is too slow to send a burst";
        }
        EXPECT_TRUE(is_taken() && is_taken());
    }
    EXPECT_TRUE(wait_until([&] { return gather(8) && is_taken() && !is_taken(); }));
    if (gather(1)) {
        EXPECT_TRUE(is_taken() && is_taken());
    }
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

TEST_F(tcp, flush_waits_until_the_peers_host_has_the_bytes_and_wakes_the_sender)
{
    for (const char *resume : {"off", "on"}) {
        scoped_env setting("UCX_TCP_RESUME", resume), roomy("UCX_TCP_SNDBUF", "200k"),
            narrow("UCX_TCP_RCVBUF", "16k");
        tcp_node from, to;
        uct_ep_h ep  = from.connect(to.address);
        pollfd event = {-1, POLLIN};
        completion first, second;

        from.send(ep, "small");
        if (uct_ep_flush(ep, 0, &first) != UCS_OK) {
            ASSERT_TRUE(wait_until([&] { return from.progress(), first.count == 0; }));
        }

        /* More than the window takes, and all of it in the sender's kernel. */
        ASSERT_EQ(UCS_OK, try_zcopy(ep, text(150000, 1), nullptr));
        ASSERT_EQ(UCS_INPROGRESS, uct_ep_flush(ep, 0, &second));
        EXPECT_FALSE(wait_until([&] { return from.progress(), second.count == 0; }, 0.1));
        EXPECT_EQ(UCS_INPROGRESS, uct_iface_flush(from.iface, 0, nullptr));

        must(uct_iface_event_fd_get(from.iface, &event.fd));
        for (bool has_read = false; second.count != 0; from.progress()) {
            if (uct_iface_event_arm(from.iface, UCT_EVENT_SEND_COMP) == UCS_OK) {
                ASSERT_TRUE(std::exchange(has_read, true) || to.await(2));
                ASSERT_EQ(1, poll(&event, 1, default_deadline * 1000));
            }
        }
        EXPECT_EQ(UCS_OK, second.status);
        EXPECT_EQ(UCS_OK, uct_iface_flush(from.iface, 0, nullptr));
    }
}

TEST_F(tcp, flush_of_what_was_sent_to_a_closed_interface_fails)
{
    uct_ep_h ep = connected();
    completion flushed;

    b.close();
    ASSERT_EQ(UCS_OK, try_send(ep, "too late"));
    ASSERT_EQ(UCS_INPROGRESS, uct_ep_flush(ep, 0, &flushed));
    ASSERT_TRUE(wait_until([&] { return a.progress(), flushed.count == 0; }));
    EXPECT_EQ(UCS_ERR_CONNECTION_RESET, flushed.status);
}

TEST_F(tcp, many_endpoints_with_pending_sends_all_advance_in_each_round)
{
    std::vector<uct_ep_h> eps;

    for (int i = 0; i < 128; ++i) {
        eps.push_back(a.connect((i % 2) ? a.address : b.address));
    }
    for (size_t round = 1; round <= 200; ++round) {
        for (uct_ep_h ep : eps) {
            a.post(ep, text((round % 2) ? 8 : 8000, round));
        }
        ASSERT_TRUE(until([&] { return a.received.size() + b.received.size() == eps.size(); }));
        a.received.clear();
        b.received.clear();
        a.by_source.clear();
        b.by_source.clear();
        a.requests.clear();
    }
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
    a.post(a.connect(address_at(b, {4, 2, 3, 1, 1})), "found");
    raw_socket echoed(accept(echo.fd, nullptr, nullptr));
    ASSERT_TRUE(wait_until([&] { return echoed.ended(), !echoed.received.empty(); }));
    echoed.send(echoed.received);

    ASSERT_TRUE(until([&] { return !b.received.empty(); }));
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
    high.post(high.connect(blocked), "down");
    low.post(low.connect(high.address), "up");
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
    high.post(high.connect(blocked), "down");
    low.post(low.connect(high.address), "up");

    /* The dial itself would time out after 18 s. */
    EXPECT_TRUE(
        wait_until([&] { return high.progress(), low.progress(), !low.received.empty(); }, 10));
    EXPECT_TRUE(until([&] { return !high.received.empty(); }));
}

TEST_F(tcp, other_interface_on_the_peers_port_gets_nothing)
{
    string stale = b.address;
    stale[0] ^= 1;

    uct_ep_h ep = a.connect(stale);
    a.post(ep, "private");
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
          frame(UCT_TCP_FRAME_CLOSE, 0), open + frame(UCT_TCP_FRAME_BYE, 0),
          frame(UCT_TCP_FRAME_PUT, 0, 16, 8), open + frame(UCT_TCP_FRAME_PUT, 0, 4, 8),
          open + frame(UCT_TCP_FRAME_PUT, 0, 16, 4), frame(UCT_TCP_FRAME_ANSWER, 0)}) {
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
        uct_ep_h ep = node.connect(parent.recv());
        ASSERT_EQ(UCS_INPROGRESS, node.retry([&] { return try_zcopy(ep, payload, nullptr); }));
        node.close();
    });

    tcp_node node;
    uct_ep_h ep = node.connect(sender.recv());
    node.send(ep, "never read");
    sender.send(node.address);
    ASSERT_TRUE(wait_until([&] {
        try_send(ep, "nor this");
        return node.progress(), !node.errors.empty();
    }));
    ASSERT_EQ(1u, node.received_before_error);
    EXPECT_TRUE("hdr" + text(large, 1) == node.received[0]);
}

TEST(tcp_process, exit_delivers_every_finished_send_although_input_is_unread)
{
    scoped_env sndbuf("UCX_TCP_SNDBUF", "128k"), rcvbuf("UCX_TCP_RCVBUF", "128k"),
        linger("UCX_TCP_LINGER", "30s");

    for (const char *resume : {"off", "on"}) {
        scoped_env setting("UCX_TCP_RESUME", resume);
        child_process sender([](channel &parent) {
            tcp_node node;
            parent.send(node.address);
            uct_ep_h ep = node.connect(parent.recv());
            size_t sent = 1;
            node.send(ep, text(4000, 0));
            parent.recv();

            /* Until the socket is full, with the last message partly in this process. */
            while (wait_until(
                [&] { return node.progress(), try_send(ep, text(4000, sent)) == UCS_OK; }, 0.1)) {
                ++sent;
            }
            parent.send_value(sent);
            parent.recv();
            exit(0);
        });

        tcp_node node;
        uct_ep_h ep = node.connect(sender.recv());
        node.send(ep, "hello");
        sender.send(node.address);
        sender.send();
        size_t sent = sender.recv_value<size_t>();
        ASSERT_EQ(UCS_OK, try_send(ep, "never read"));
        sender.send();
        EXPECT_FALSE(wait_until([&] { return sender.exited(); }, 0.1));

        ASSERT_TRUE(wait_until([&] { return node.progress(), !node.errors.empty(); }));
        ASSERT_EQ(sent, node.received_before_error);
        EXPECT_TRUE(text(4000, sent - 1) == node.received.back());
    }
}

TEST(tcp_process, exit_waits_no_longer_than_the_linger_time)
{
    scoped_env sndbuf("UCX_TCP_SNDBUF", "128k"), rcvbuf("UCX_TCP_RCVBUF", "64k"),
        linger("UCX_TCP_LINGER", "100ms");
    child_process sender([](channel &parent) {
        tcp_node node;
        string payload = text(large, 1);
        uct_iov_t iov  = {payload.data(), payload.size(), nullptr, 0, 1};
        uct_ep_h ep    = node.connect(parent.recv());

        must(node.retry([&] {
            return uct_ep_am_zcopy(ep, 0, nullptr, 0, &iov, 1, UCT_SEND_FLAG_RELEASE, nullptr);
        }));
        exit(0);
    });

    tcp_node node;
    sender.send(node.address);
    EXPECT_TRUE(sender.wait());
}

TEST(tcp_process, killed_peers_last_words_come_before_the_error_even_after_a_reset)
{
    child_process peer([](channel &parent) {
        tcp_node node;
        parent.send(node.address);
        uct_ep_h ep = node.connect(parent.recv());
        ASSERT_TRUE(node.await(1));
        node.send(ep, "last words");
        parent.send();
        parent.recv();
    });

    tcp_node node;
    uct_ep_h ep = node.connect(peer.recv());
    node.send(ep, "hello");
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
                node.post(node.connect(peer.address), "hello");
                ASSERT_TRUE(wait_until([&] {
                    node.progress();
                    peer.progress();
                    return !node.errors.empty() || log.contains("accept") || !peer.received.empty();
                }));
                arrived = node.errors.empty();
            }
            setrlimit(RLIMIT_NOFILE, &saved);

            /* A listener that could not accept does so as soon as it can. */
            EXPECT_TRUE(!arrived || wait_until([&] {
                return node.progress(), peer.progress(), !peer.received.empty();
            }));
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
    node.post(node.connect(peer.recv()), "hello");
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

    four.send(four.connect(six.address), "to six");
    ASSERT_TRUE(six.await(1));
    six.send(six.connect(four.address), "to four");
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
