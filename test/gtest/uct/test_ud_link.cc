/*
 * test_ud_link.cc - the UD state machine on a simulated wire and clock. No device is needed.
 */
#include <common/test.h>
#include <uct/ib/ud/ud_link.h>

#include <cstring>
#include <map>
#include <random>

namespace
{

constexpr uint64_t usec = 1000, msec = 1000 * usec, sec = 1000 * msec;

class ud_link;

/* One side. Its messages are the numbers 0, 1, 2... of the present life of its link. */
struct side {
    uct_ud_link_t link;
    uct_ud_host_t host;
    ud_link *wire;
    uint64_t sent, delivered, transmissions, controls, held_packets;
    uint64_t peer_life; /* what the messages that are being delivered came from */
    uint64_t life;
    ucs_status_t closed;
};

struct message {
    uint64_t life, number;
};

class ud_link : public testing::Test
{
public:
    side sides[2] = {};
    side &a = sides[0], &b = sides[1];
    std::multimap<uint64_t, std::pair<side *, std::string>> in_transit;
    std::function<bool(const uct_ud_header_t &)> drop = [](auto &) { return false; };
    std::map<uint64_t, uint64_t> delivered_by_life;
    std::mt19937_64 random{1};
    unsigned loss = 0, duplication = 0, reordering = 0; /* percent */
    uint64_t now = sec, lives = 0;

    void SetUp() override
    {
        start(a, 1, 2);
        start(b, 2, 1);
    }

    void TearDown() override
    {
        stop(a);
        stop(b);
    }

    void start(side &s, uint32_t id, uint32_t peer_id)
    {
        static const uct_ud_link_ops_t ops = {transmit, transmit_control, release, deliver, closed};

        s      = {};
        s.wire = this;
        s.life = ++lives;
        s.host = {&ops, 30 * sec, id, 1};
        uct_ud_link_init(&s.link, &s.host, peer_id);
    }

    /* As if the process were killed: nothing more leaves it. */
    void stop(side &s)
    {
        unsigned saved = std::exchange(loss, 100);
        if (uct_ud_link_is_open(&s.link)) {
            uct_ud_link_leave(&s.link, UCS_ERR_CANCELED);
        }
        loss = saved;
        EXPECT_EQ(0u, s.held_packets);
    }

    static side &of(uct_ud_link_t *link)
    {
        return *reinterpret_cast<side *>(link);
    }

    bool chance(unsigned percent)
    {
        return random() % 100 < percent;
    }

    void put_on_wire(side &from, const uct_ud_header_t *header, size_t length)
    {
        for (int copies = 1 + chance(duplication); copies > 0; --copies) {
            if (!chance(loss) && !drop(*header)) {
                uint64_t delay = 10 * usec + (chance(reordering) ? random() % (3 * msec) : 0);
                in_transit.insert({now + delay,
                                   {(&from == &a) ? &b : &a,
                                    std::string(reinterpret_cast<const char *>(header), length)}});
            }
        }
    }

    static void transmit(uct_ud_link_t *link, uct_ud_packet_t *packet)
    {
        ++of(link).transmissions;
        of(link).wire->put_on_wire(of(link), &packet->header, packet->length);
    }

    static void transmit_control(uct_ud_link_t *link, const uct_ud_header_t *header, size_t length)
    {
        ++of(link).controls;
        of(link).wire->put_on_wire(of(link), header, length);
    }

    static void release(uct_ud_link_t *link, uct_ud_packet_t *packet)
    {
        --of(link).held_packets;
        free(packet);
    }

    static ucs_status_t deliver(uct_ud_link_t *link, const uct_ud_header_t *header, size_t length)
    {
        side &s = of(link);
        message m;

        EXPECT_EQ(sizeof(*header) + sizeof(m), length);
        memcpy(&m, header + 1, sizeof(m));
        EXPECT_EQ(s.wire->delivered_by_life[m.life]++, m.number) << "lost, repeated or reordered";
        if (s.delivered++ == 0) {
            s.peer_life = m.life;
        }
        EXPECT_EQ(s.peer_life, m.life) << "two lives of the peer were mixed";
        return UCS_OK;
    }

    static void closed(uct_ud_link_t *link, ucs_status_t status)
    {
        side &s  = of(link);
        s.closed = status;
        s.life   = ++s.wire->lives;
        s.sent = s.delivered = 0;
    }

    void send(side &s)
    {
        if (!uct_ud_link_is_open(&s.link)) {
            uct_ud_link_open(&s.link);
        }

        message m   = {s.life, s.sent++};
        auto packet = static_cast<uct_ud_packet_t *>(malloc(sizeof(uct_ud_packet_t) + sizeof(m)));
        packet->length = sizeof(packet->header) + sizeof(m);
        packet->header = {};
        memcpy(packet + 1, &m, sizeof(m));
        ++s.held_packets;
        uct_ud_link_send(&s.link, packet, now);
    }

    /* Advance the clock to the next event. False if there is none. */
    bool step()
    {
        uint64_t arrival = in_transit.empty() ? UCT_UD_NEVER : in_transit.begin()->first;
        uint64_t next    = std::min({arrival, a.link.deadline, b.link.deadline});
        if (next == UCT_UD_NEVER) {
            return false;
        }

        now = std::max(now, next);
        while (!in_transit.empty() && (in_transit.begin()->first <= now)) {
            auto [to, bytes] = in_transit.begin()->second;
            auto header      = reinterpret_cast<const uct_ud_header_t *>(bytes.data());
            in_transit.erase(in_transit.begin());
            EXPECT_TRUE(uct_ud_packet_is_valid(header, bytes.size()));
            if (header->src_id == to->link.peer_id) {
                uct_ud_link_receive(&to->link, header, bytes.size(), now);
            }
        }
        for (side &s : sides) {
            if (s.link.deadline <= now) {
                uct_ud_link_expire(&s.link, now);
            }
            uct_ud_link_acknowledge(&s.link);
        }
        return true;
    }

    void settle()
    {
        for (int steps = 0; step(); ++steps) {
            ASSERT_LT(steps, 1000000) << "the links never fall silent";
        }
    }

    /* Send as fast as the windows allow. */
    void stream(uint64_t from_a, uint64_t from_b)
    {
        uint64_t left[] = {from_a, from_b};

        while ((left[0] + left[1] > 0) && !HasFailure()) {
            for (int i = 0; i < 2; ++i) {
                uct_ud_link_t *link = &sides[i].link;
                for (; (left[i] > 0) && (!uct_ud_link_is_open(link) || uct_ud_link_has_room(link));
                     --left[i]) {
                    send(sides[i]);
                }
            }
            ASSERT_TRUE(step()) << "stalled";
        }
    }

    void drop_once(uint32_t index)
    {
        drop = [index, done = false](const uct_ud_header_t &header) mutable {
            return (uct_ud_header_type(&header) == UCT_UD_AM) &&
                   (header.psn == UCT_UD_FIRST_PSN + index) && !std::exchange(done, true);
        };
    }

    void draw_faults(uint64_t seed)
    {
        random.seed(seed);
        loss        = seed % 6 * 10;
        duplication = random() % 30;
        reordering  = random() % 50;
    }
};

TEST_F(ud_link, everything_arrives_once_and_in_order_on_any_wire)
{
    for (uint64_t seed = 0; (seed < 24) && !HasFailure(); ++seed) {
        SCOPED_TRACE(seed);
        TearDown();
        SetUp();
        draw_faults(seed);
        uint64_t back = (seed & 8) ? 0 : 700;
        stream(1000, back);
        settle();

        EXPECT_EQ(1000u, b.delivered);
        EXPECT_EQ(back, a.delivered);
        EXPECT_EQ(0u, a.held_packets + b.held_packets);
        EXPECT_LT(a.link.tx.next, UCT_UD_FIRST_PSN) << "the numbers did not wrap";
    }
}

TEST_F(ud_link, lives_of_a_link_are_never_mixed)
{
    for (uint64_t seed = 0; (seed < 24) && !HasFailure(); ++seed) {
        SCOPED_TRACE(seed);
        draw_faults(seed);
        for (int i = 0; i < 10; ++i) {
            stream(random() % 60, random() % 60);
            stop(sides[random() % 2]);
        }
        settle();

        /* A side that still believes in an old life learns better by sending. */
        stream(1, 1);
        settle();
        uint64_t before = b.delivered;
        stream(50, 0);
        settle();
        EXPECT_EQ(before + 50, b.delivered);
    }
}

TEST_F(ud_link, restarted_peer_takes_nothing_meant_for_the_old_one)
{
    for (uint64_t seed = 0; (seed < 12) && !HasFailure(); ++seed) {
        SCOPED_TRACE(seed);
        TearDown();
        SetUp();
        draw_faults(seed);
        stream(1 + random() % 300, 0);
        stop(b);
        start(b, 3, 1);
        send(a);
        settle();

        EXPECT_EQ(0u, b.delivered);
        EXPECT_EQ(UCS_ERR_CONNECTION_RESET, a.closed);

        uct_ud_link_init(&a.link, &a.host, 3);
        stream(200, 0);
        settle();
        EXPECT_EQ(200u, b.delivered);
    }
}

TEST_F(ud_link, only_the_lost_packet_is_resent)
{
    drop_once(5);
    stream(1000, 0);
    settle();
    EXPECT_EQ(1000u, b.delivered);
    EXPECT_EQ(1001u, a.transmissions);
}

TEST_F(ud_link, lost_last_packet_is_repaired_on_the_scale_of_the_round_trip)
{
    stream(100, 0);
    settle();
    drop_once(100);

    uint64_t start = now;
    send(a);
    settle();
    EXPECT_EQ(101u, b.delivered);
    EXPECT_LT(now - start, 300 * usec);
}

TEST_F(ud_link, dialogue_needs_no_packets_of_its_own)
{
    for (int i = 0; i < 1000; ++i) {
        send(sides[i % 2]);
        step();
    }
    EXPECT_EQ(500u, a.delivered);
    EXPECT_EQ(0u, a.controls + b.controls);
}

TEST_F(ud_link, side_that_leaves_acknowledges_what_a_reply_would_have)
{
    for (int i = 0; i < 11; ++i) {
        send(sides[i % 2]);
        step();
    }
    ASSERT_EQ(1u, a.held_packets);
    ASSERT_TRUE(in_transit.empty());

    uct_ud_link_settle(&b.link);
    uct_ud_link_settle(&b.link);
    EXPECT_EQ(1u, b.controls);
    step();
    EXPECT_EQ(0u, a.held_packets);
    EXPECT_EQ(6u, a.transmissions);
}

TEST_F(ud_link, window_shrinks_under_loss_and_grows_back)
{
    loss = 20;
    stream(500, 0);
    EXPECT_LT(a.link.tx.window, 16);
    loss = 0;
    stream(20000, 0);
    EXPECT_EQ(UCT_UD_WINDOW, a.link.tx.window);
}

TEST_F(ud_link, silent_peer_is_given_up_after_the_timeout)
{
    uint64_t start = now;

    loss = 100;
    send(a);
    settle();
    EXPECT_EQ(UCS_ERR_ENDPOINT_TIMEOUT, a.closed);
    EXPECT_GE(now - start, 30 * sec);
    EXPECT_LT(now - start, 32 * sec);
    EXPECT_EQ(1u, a.transmissions) << "silence is no reason to resend";
}

TEST_F(ud_link, check_tells_a_live_peer_from_a_dead_one)
{
    stream(1, 0);
    for (unsigned percent : {50, 100}) {
        settle();
        loss = percent;
        uct_ud_link_check(&a.link, now);
        settle();
        EXPECT_EQ((loss == 100) ? UCS_ERR_ENDPOINT_TIMEOUT : UCS_OK, a.closed);
    }
}

TEST_F(ud_link, process_that_slept_does_not_blame_its_peer)
{
    loss = 100;
    send(a);
    while (now < 2 * sec) {
        step();
    }
    now += 100 * sec;
    step();
    step();
    loss = 0;
    settle();
    EXPECT_EQ(UCS_OK, a.closed);
    EXPECT_EQ(1u, b.delivered);
}

TEST_F(ud_link, pause_outlasts_the_timeout_and_survives_a_lost_resume)
{
    stream(10, 0);
    uct_ud_link_pause(&b.link, true);
    while (now < 100 * sec) {
        ASSERT_TRUE(step());
    }
    EXPECT_FALSE(uct_ud_link_has_room(&a.link));
    EXPECT_EQ(0u, a.held_packets) << "what was sent is acknowledged all the same";

    loss = 100;
    uct_ud_link_pause(&b.link, false);
    uct_ud_link_acknowledge(&b.link);
    loss = 0;
    stream(10, 0);
    settle();
    EXPECT_EQ(20u, b.delivered);
}

} // namespace
