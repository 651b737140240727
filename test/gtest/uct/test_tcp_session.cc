/*
 * test_tcp_session.cc - connections that outlive their sockets, which a relay resets.
 */
#include "tcp_node.h"

extern "C" {
#include <uct/tcp/tcp_history.h>
}

#include <fcntl.h>
#include <list>
#include <memory>
#include <netinet/tcp.h>
#include <random>

namespace
{

using namespace tcp_test;

void reset_on_close(int fd)
{
    linger at_once = {1, 0};
    setsockopt(fd, SOL_SOCKET, SO_LINGER, &at_once, sizeof(at_once));
}

/* Passes on connections to a node, and resets them once so many bytes have gone one way. */
class relay
{
public:
    explicit relay(const tcp_node &node) : port(node.id.port)
    {
        open();
    }

    void open()
    {
        int on   = 1;
        listener = std::make_unique<raw_socket>();
        setsockopt(listener->fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on));
        listener->bind(loopback(port, 2)).listen();
        fcntl(listener->fd, F_SETFL, O_NONBLOCK);
    }

    void close()
    {
        listener.reset();
    }

    void reset()
    {
        for (wire &each : wires) {
            reset_on_close(each.ends[0].fd);
            reset_on_close(each.ends[1].fd);
        }
        resets += !wires.empty();
        wires.clear();
    }

    void pump()
    {
        int fd = listener ? accept(listener->fd, nullptr, nullptr) : -1;
        if (fd >= 0) {
            wires.emplace_back(fd, port);
        }

        for (auto each = wires.begin(); each != wires.end();) {
            bool ended = false;
            for (int way : {0, 1}) {
                ended |= each->ends[way].ended();
                string bytes = std::exchange(each->ends[way].received, {});
                size_t count = bytes.size();
                if (!cuts[way].empty()) {
                    count = std::min(count, cuts[way].front() - passed[way]);
                }
                each->ends[!way].send(bytes.substr(0, count));
                passed[way] += count;
                if (count < bytes.size()) {
                    cuts[way].pop_front();
                    return reset();
                }
            }
            each = ended ? wires.erase(each) : std::next(each);
        }
    }

    /* Towards the node, and from it. */
    std::deque<size_t> cuts[2];
    size_t passed[2] = {}, resets = 0;

private:
    struct wire {
        wire(int fd, uint16_t port)
        {
            int on = 1;
            ends.emplace_back(fd);
            ends.emplace_back().connect(loopback(port));
            for (raw_socket &end : ends) {
                setsockopt(end.fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
            }
        }

        std::deque<raw_socket> ends; /* Two; gcc 8 cannot make an array of them. */
    };

    const uint16_t port;
    std::unique_ptr<raw_socket> listener;
    std::list<wire> wires;
};

class tcp_session_thread : public testing::Test
{
protected:
    bool until(const std::function<bool()> &condition, double seconds = default_deadline)
    {
        return wait_until([&] { return wire.pump(), a.progress(), b.progress(), condition(); },
                          seconds);
    }

    /* An endpoint from a to b, through the relay. */
    uct_ep_h connected()
    {
        uct_ep_h ep = a.connect(address_at(b, {2}));
        a.post(ep, "first");
        EXPECT_TRUE(until([&] { return !b.received.empty(); }));
        b.received.clear();
        return ep;
    }

    /* Resets a's end of its sockets to @a node, whichever of them dialed. Returns how many. */
    size_t reset_sockets_to(const tcp_node &node)
    {
        size_t count = 0;

        ucs_async_block(a.async);
        ucs_async_block(b.async);
        for (int fd = 0; fd < 256; ++fd) {
            sockaddr_in remote = {}, local = {};
            socklen_t length = sizeof(remote);
            char byte;

            /* Dissolving a connection drops its unread input, which a reset from afar does not. */
            if ((getpeername(fd, (sockaddr *)&remote, &length) == 0) &&
                (remote.sin_family == AF_INET) &&
                (getsockname(fd, (sockaddr *)&local, &length) == 0) &&
                ((ntohs(remote.sin_port) == node.id.port) ||
                 (ntohs(local.sin_port) == a.id.port)) &&
                (recv(fd, &byte, 1, MSG_PEEK | MSG_DONTWAIT) < 0)) {
                sockaddr none = {AF_UNSPEC};
                count += connect(fd, &none, sizeof(none)) == 0;
            }
        }
        ucs_async_unblock(b.async);
        ucs_async_unblock(a.async);
        return count;
    }

    /* One connection's life, with frames of each kind both ways. */
    void converse(uint64_t seed)
    {
        const string payload           = text(UCT_TCP_MAX_COPY + 99, seed);
        const std::vector<string> up   = {text(1, seed), text(21, seed), "hdr" + payload};
        const std::vector<string> down = {text(3, seed), text(40, seed)};

        wire.passed[0] = wire.passed[1] = 0;
        uct_ep_h ab                     = a.connect(address_at(b, {2}));
        a.post(ab, up[0]);
        a.post(ab, up[1]);
        ASSERT_TRUE(until([&] { return b.received.size() == 2; }));

        uct_ep_h ba = b.connect(a.address);
        b.post(ba, down[0]);
        b.post(ba, down[1]);
        ASSERT_TRUE(until([&] { return a.received.size() == 2; }));
        ASSERT_TRUE(until([&] { return try_zcopy(ab, payload, nullptr) >= UCS_OK; }));
        ASSERT_TRUE(until([&] { return uct_ep_flush(ab, 0, nullptr) == UCS_OK; }));
        ASSERT_TRUE(until([&] { return b.received.size() == 3; }));

        a.destroy(ab);
        b.destroy(ba);
        ASSERT_TRUE(until([&] { return (a.closed == 1) && (b.closed == 1); }));
        ASSERT_TRUE(until([&] { return open_descriptor_count() == idle_descriptors; }));
        ASSERT_TRUE(std::exchange(b.received, {}) == up);
        ASSERT_TRUE(std::exchange(a.received, {}) == down);
        ASSERT_TRUE(a.errors.empty() && b.errors.empty());
        a.closed = b.closed = 0;
    }

    scoped_env resume{"UCX_TCP_RESUME", "on"};
    tcp_node a, b;
    relay wire{b};
    const size_t idle_descriptors = open_descriptor_count();
};

TEST_F(tcp_session_thread, reset_at_any_byte_loses_repeats_and_reorders_nothing)
{
    ASSERT_NO_FATAL_FAILURE(converse(0));
    const size_t lengths[] = {wire.passed[0], wire.passed[1]};

    for (int way : {0, 1}) {
        /* One byte in the middle of the large payload is like another. */
        for (size_t at = 0; at < lengths[way];
             at += ((at > 480) && (at + 600 < lengths[way])) ? 499 : 1) {
            SCOPED_TRACE("way " + std::to_string(way) + ", byte " + std::to_string(at));
            wire.cuts[way] = {at};
            ASSERT_NO_FATAL_FAILURE(converse(at));
            wire.cuts[way].clear();
        }
    }
    EXPECT_GT(wire.resets, 600u);
}

TEST_F(tcp_session_thread, resets_while_resuming_lose_nothing)
{
    std::mt19937 random(testing::UnitTest::GetInstance()->random_seed());

    for (int round = 0; round < 25; ++round) {
        SCOPED_TRACE("round " + std::to_string(round));
        for (auto &cuts : wire.cuts) {
            size_t at = 120 + random() % 100;
            cuts      = {at, at + 1 + (random() % 150)};
        }
        ASSERT_NO_FATAL_FAILURE(converse(round));
    }
}

TEST_F(tcp_session_thread, stream_far_longer_than_the_history_survives_resets)
{
    uct_ep_h ep = a.connect(b.address);
    std::mt19937 random(1);
    size_t sent = 0, checked = 0, resets = 0;
    auto message = [](size_t number) { return text((number * 77773) % 300000, number); };
    std::deque<string> payloads;

    while (resets < 12) {
        ASSERT_LT(sent, 2000u) << "no socket could be reset";
        payloads.push_back(message(sent++));
        ASSERT_TRUE(until([&] { return try_zcopy(ep, payloads.back(), nullptr) >= UCS_OK; }));
        if (random() % 16 == 0) {
            resets += reset_sockets_to(b);
        }
    }
    ASSERT_TRUE(until([&] { return b.received.size() >= sent; }));
    for (const string &each : b.received) {
        ASSERT_TRUE("hdr" + payloads.at(checked++) == each) << "message " << checked;
    }
    EXPECT_TRUE(a.errors.empty());
}

TEST_F(tcp_session_thread, receiver_that_makes_no_call_takes_only_so_many_sockets)
{
    uct_ep_h ep  = a.connect(b.address);
    auto arrives = [&](const string &message, double seconds) {
        a.post(ep, message);
        return wait_until([&] { return a.progress(), uct_ep_flush(ep, 0, nullptr) == UCS_OK; },
                          seconds);
    };
    auto reset = [&] { return wait_until([&] { return a.progress(), reset_sockets_to(b) != 0; }); };
    const int max_inlets = 8;
    std::vector<string> sent;

    for (int i = 0; i < max_inlets; ++i) {
        ASSERT_TRUE(arrives(sent.emplace_back(std::to_string(i)), default_deadline));
        ASSERT_TRUE(reset());
    }
    EXPECT_FALSE(arrives(sent.emplace_back("last"), 0.8));
    ASSERT_TRUE(until([&] { return b.received.size() >= sent.size(); }));
    EXPECT_EQ(sent, b.received);
    EXPECT_TRUE(a.errors.empty());
}

TEST_F(tcp_session_thread, brief_refusal_is_outlived_and_a_lasting_one_is_a_death)
{
    uct_ep_h ep = connected();

    /* Its lock keeps b from dialing back. */
    ucs_async_block(b.async);
    wire.close();
    wire.reset();
    a.post(ep, "second");
    EXPECT_FALSE(wait_until([&] { return a.progress(), !a.errors.empty(); }, 0.2));
    wire.open();
    ucs_async_unblock(b.async);
    ASSERT_TRUE(until([&] { return !b.received.empty(); }));

    ucs_async_block(b.async);
    wire.close();
    wire.reset();
    uct_ep_set_patience(ep, UCT_PATIENCE_LONG);
    EXPECT_TRUE(wait_until([&] {
        reset_sockets_to(b); /* The socket may be one that b has dialed, past the relay. */
        return a.progress(), !a.errors.empty();
    }));
    ucs_async_unblock(b.async);
    EXPECT_EQ(std::vector<ucs_status_t>{UCS_ERR_CONNECTION_RESET}, a.errors);
    EXPECT_EQ("", a.failure) << "a peer may leave";
    EXPECT_TRUE(until([&] { return b.closed == 1; }));
}

TEST_F(tcp_session_thread, bytes_that_a_proxy_took_and_lost_end_the_connection)
{
    uct_ep_h ep = connected();

    /* The relay's kernel acknowledges them, and the relay never passes them on. */
    for (int i = 0; i < 6; ++i) {
        a.send(ep, text(8000, i));
        ASSERT_TRUE(
            wait_until([&] { return a.progress(), uct_ep_flush(ep, 0, nullptr) == UCS_OK; }));
    }
    wire.reset();
    a.post(ep, "after the gap");
    ASSERT_TRUE(until([&] { return !a.errors.empty() && (b.closed == 1); }));
    EXPECT_TRUE(b.received.empty());
}

TEST_F(tcp_session_thread, side_that_will_not_resume_is_not_made_to)
{
    scoped_env off("UCX_TCP_RESUME", "off");
    tcp_node plain;
    uct_ep_h ep = a.connect(plain.address);

    a.send(ep, "first");
    ASSERT_TRUE(plain.await(1));
    ASSERT_EQ(1u, reset_sockets_to(plain));
    EXPECT_TRUE(until([&] { return !a.errors.empty(); }));
}

TEST(tcp_session_process, killed_peer_is_noticed_whether_its_socket_closes_or_resets)
{
    scoped_env resume("UCX_TCP_RESUME", "on");

    for (bool has_unread : {false, true}) {
        child_process peer([](channel &parent) {
            tcp_node node;
            node.send(node.connect(parent.recv()), "last words");
            parent.send(node.address);
            ASSERT_TRUE(node.await(1));
            parent.send();
            parent.recv();
        });

        tcp_node node;
        peer.send(node.address);
        uct_ep_h ep = node.connect(peer.recv());
        uct_ep_set_patience(ep, UCT_PATIENCE_LONG);
        node.send(ep, "hello");
        peer.recv();
        if (has_unread) {
            node.send(ep, "unread");
        }
        peer.kill();
        ASSERT_TRUE(wait_until([&] { return node.progress(), !node.errors.empty(); }));
        EXPECT_EQ(std::vector<ucs_status_t>{UCS_ERR_CONNECTION_RESET}, node.errors);
        EXPECT_EQ(1u, node.received_before_error);
    }
}

TEST(tcp_history, has_all_that_is_needed_in_a_bounded_ring)
{
    const string stream       = text(4 << 20, 1);
    const size_t window       = 100000;
    uct_tcp_history_t history = {};
    std::mt19937 random(1);

    for (size_t end = 0, needed = 0; end + window < stream.size();) {
        size_t length = random() % ((random() % 8 == 0) ? window : 100),
               cut    = random() % (length + 1);
        iovec in[]    = {
               {(void *)&stream[end], cut}, {nullptr, 0}, {(void *)&stream[end + cut], window}};
        iovec out[2];

        end += length;
        needed = std::max(needed, end - std::min<size_t>(end, random() % window));
        ASSERT_TRUE(uct_tcp_history_add(&history, in, length, needed));
        ASSERT_EQ(end, history.end);
        ASSERT_LE(history.start, needed);
        ASSERT_LE(history.capacity, 3 * window);
        if (history.capacity != 0) {
            uct_tcp_history_last(&history, end - history.start, out);
            ASSERT_TRUE(string((char *)out[0].iov_base, out[0].iov_len) +
                            string((char *)out[1].iov_base, out[1].iov_len) ==
                        stream.substr(history.start, end - history.start));
        }
        if (random() % 100 == 0) {
            uct_tcp_history_clear(&history);
            needed = end;
        }
    }
    uct_tcp_history_clear(&history);
}

} // namespace
