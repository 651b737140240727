/*
 * test_rails.cc - large transfers between two hosts that have several links, and links that fail.
 *
 * The links are shaped, since a rail is used only where the lane is the bottleneck.
 */
#include "ucp_lab.h"
#include "ucp_scene.h"

#include <uct/api/uct_ext.h>

#include <fstream>
#include <map>
#include <numeric>
#include <sstream>
#include <unistd.h>

namespace
{

const std::string shape = "root tbf rate 200mbit burst 64k latency 50ms";

void run_on_links(int count, const host_body &body)
{
    run_on_two_hosts(":",
                     "for i in $(seq 0 " + std::to_string(count - 1) +
                         "); do ip addr add 10.7.$i.$N/24 dev eth$i; tc qdisc add dev eth$i " +
                         shape + "; done",
                     body, count);
}

/* The bytes that this host has sent on each link. */
std::vector<size_t> bytes_sent()
{
    std::ifstream table("/proc/net/dev");
    std::map<std::string, size_t> by_name;
    std::vector<size_t> counts;

    for (std::string line, name; std::getline(table, line);) {
        std::istringstream fields(line);

        if (fields >> name && name.rfind("eth", 0) == 0) {
            for (int column = 0; column < 9; ++column) {
                fields >> by_name[name];
            }
        }
    }
    for (const auto &entry : by_name) {
        counts.push_back(entry.second);
    }
    return counts;
}

size_t total_sent()
{
    std::vector<size_t> counts = bytes_sent();

    return std::accumulate(counts.begin(), counts.end(), size_t(0));
}

/* Counts the links that have carried more than greetings and acknowledgements since it began. */
struct tally {
    size_t links_used(size_t least = 100 * KiB) const
    {
        std::vector<size_t> after = bytes_sent();
        size_t count              = 0;

        for (size_t i = 0; i < after.size(); ++i) {
            count += after[i] - before[i] > least;
        }
        return count;
    }

    std::vector<size_t> before = bytes_sent();
};

/* One rank of a pair. Host 0 gives and host 1 takes, in rounds. */
struct partner {
    partner(side_channel &other_host, int host, const node::options &options = {},
            ucp_err_handling_mode_t mode = UCP_ERR_HANDLING_MODE_PEER)
        : other_host(other_host), gives(host == 0), self(options),
          peer(swap(other_host, self.address())), ep(self.connect(peer, mode)), box(self, ep)
    {
    }

    /* Large and small messages in turn, which must arrive in that order. */
    void messages(carrier by = BY_TAG)
    {
        std::deque<op> sends;

        for (size_t size : {MiB + 3, size_t(8), 100 * KiB, size_t(3000)}) {
            if (gives) {
                mailbox::send(sends.emplace_back(), by, ep, noise(size, ++seed));
            } else {
                REQUIRE(same_bytes(noise(size, ++seed), box.receive(by, size)));
            }
        }
        wait_all(sends);
    }

    /* Runs rounds until one side has seen a condition hold. */
    void repeat(const std::function<void()> &round, const std::function<bool()> &is_enough,
                double seconds = default_deadline)
    {
        double deadline = now() + seconds;
        bool is_over;

        do {
            REQUIRE(now() < deadline);
            round();
            is_over = is_enough();
        } while ((swap(other_host, is_over ? "yes" : "no") != "yes") && !is_over);
    }

    void until_links_are_used(size_t count, const std::function<void()> &round)
    {
        tally sent;

        repeat(round, [&] { return gives && sent.links_used() >= count; });
    }

    void until_links_are_used(size_t count)
    {
        until_links_are_used(count, [&] { messages(); });
    }

    side_channel &other_host;
    bool gives;
    node self;
    bytes peer;
    ucp_ep_h ep;
    mailbox box;
    uint64_t seed = 0;
};

struct rails : faulty_hosts {
    void SetUp() override
    {
        faulty_hosts::SetUp();
        if (!IsSkipped() && !hosts_can("tc qdisc add dev eth0 " + shape)) {
            GTEST_SKIP() << "links cannot be shaped here";
        }
    }
};

INSTANTIATE_TEST_SUITE_P(, rails, testing::Values("all"), transport_label);

TEST_P(rails, carry_tags_active_messages_and_streams_in_order)
{
    for (const char *threshold : {"inf", "auto"}) {
        configure("RNDV_THRESH", threshold);
        run_on_links(3, [&](side_channel &other_host, int host) {
            partner me(other_host, host);

            for (carrier by : CARRIERS) {
                if (by != BY_AM || threshold == std::string("inf")) {
                    me.until_links_are_used(3, [&] { me.messages(by); });
                }
            }
            std::string info = printed([&](FILE *out) { ucp_ep_print_info(me.ep, out); });
            EXPECT_TRUE(contains(info, "rails") && contains(info, "eth2")) << info;
            finish(other_host);
        });
    }
}

TEST_P(rails, carry_puts_and_the_answers_to_gets)
{
    run_on_links(2, [](side_channel &other_host, int host) {
        partner me(other_host, host);
        region memory(me.self, MiB, region::HEAP);
        window far(me.ep, swap(other_host, memory.describe()));

        me.until_links_are_used(2, [&] {
            bytes data = noise(MiB, ++me.seed);

            if (me.gives) {
                EXPECT_OK(op().put(me.ep, data, far.base, far.rkey).wait());
                EXPECT_OK(op().flush(me.ep).wait());
            }
            swap(other_host);
            REQUIRE(me.gives || same_bytes(data, memory.read(0, MiB)));
        });
        memory.write(0, noise(MiB));
        me.until_links_are_used(2, [&] {
            swap(other_host);
            REQUIRE(me.gives ||
                    same_bytes(noise(MiB), op().get(me.ep, MiB, far.base, far.rkey).received()));
            swap(other_host);
        });
        finish(other_host);
    });
}

TEST_P(rails, open_only_for_large_transfers_and_close_with_their_endpoint)
{
    run_on_links(2, [](side_channel &other_host, int host) {
        partner me(other_host, host);
        auto small = [&] {
            op receive;

            receive.recv(me.self, 64 * KiB, 1);
            EXPECT_OK(op().send(me.ep, noise((64 * KiB) - 1), 1).wait());
            EXPECT_OK(receive.wait());
        };

        small();
        size_t descriptors = open_descriptor_count();
        tally sent;
        for (int i = 0; i < 20; ++i) {
            small();
        }
        EXPECT_EQ(1u, sent.links_used());
        EXPECT_EQ(descriptors, open_descriptor_count());
        swap(other_host);

        me.until_links_are_used(2);
        EXPECT_EQ(descriptors + 1, open_descriptor_count());
        swap(other_host);
        EXPECT_OK(me.self.close(me.ep));
        nap_until([&] { return open_descriptor_count() < descriptors; });
        finish(other_host);
    });
}

TEST_P(rails, keep_to_the_cap_the_choice_of_devices_and_the_most_links)
{
    auto expect_links = [](int num_links, size_t expected) {
        run_on_links(num_links, [&](side_channel &other_host, int host) {
            partner me(other_host, host);
            tally sent;

            me.until_links_are_used(expected);
            for (int i = 0; i < 4; ++i) {
                me.messages();
            }
            EXPECT_TRUE(!me.gives || sent.links_used() == expected) << sent.links_used();
            finish(other_host);
        });
    };

    expect_links(UCT_MAX_LINKS + 1, UCT_MAX_LINKS);
    configure("MAX_RNDV_RAILS", "2");
    expect_links(3, 2);
    configure("MAX_RNDV_RAILS", "1");
    expect_links(2, 1);
    configure("MAX_RNDV_RAILS", nullptr);
    configure("NET_DEVICES", "eth0,eth2");
    expect_links(3, 2);
}

TEST_P(rails, outlive_each_link_and_take_it_back)
{
    run_on_links(2, [](side_channel &other_host, int host) {
        partner me(other_host, host, {}, UCP_ERR_HANDLING_MODE_FAILOVER);

        me.until_links_are_used(2);
        for (const char *link : {"eth0", "eth1"}) {
            if (!me.gives) {
                filter(std::string("iifname ") + link + " drop");
            }
            swap(other_host);
            for (int i = 0; i < 4; ++i) {
                me.messages();
            }
            swap(other_host);
            mend();

            /*
             * Both in one round, since a dead socket's last retransmissions count too. One piece is
             * enough: a link that was timed during a stall gets no more for a while.
             */
            std::optional<tally> sent;
            me.repeat([&] { sent.emplace(), me.messages(), swap(other_host); },
                      [&] { return me.gives && sent->links_used(48 * KiB) == 2; },
                      2 * default_deadline);
        }
        EXPECT_TRUE(me.self.failures.empty());
        finish(other_host);
    });
}

TEST_P(rails, link_that_never_worked_is_left_out_in_silence)
{
    run_on_links(3, [](side_channel &other_host, int host) {
        filter("iifname eth1 drop");
        partner me(other_host, host);

        me.until_links_are_used(2);
        EXPECT_OK(me.self.close(me.ep));
        finish(other_host);
    });
}

TEST_P(rails, serve_many_endpoints_both_ways_and_a_receiver_that_computes_or_sleeps)
{
    configure("RNDV_THRESH", "inf");
    run_on_links(2, [](side_channel &other_host, int host) {
        partner me(other_host, host, with_wakeup());
        std::vector<ucp_ep_h> eps(12);

        for (ucp_ep_h &ep : eps) {
            ep = me.self.connect(me.peer);
        }
        for (int round = 0; round < 4; ++round) {
            std::deque<op> sends, receives;

            for (size_t i = 0; i < 2 * eps.size(); ++i) {
                receives.emplace_back().recv(me.self, 300 * KiB, i % eps.size());
                sends.emplace_back().send(eps[i % eps.size()], noise(300 * KiB, i), i % eps.size());
            }
            usleep((round % 2 == host) ? 50000 : 0);
            for (size_t i = 0; i < receives.size(); ++i) {
                EXPECT_OK(wait_asleep(me.self, receives[i]));
                EXPECT_BYTES(noise(300 * KiB, i), receives[i].data);
            }
            wait_all(sends);
        }
        EXPECT_GT(bytes_sent()[1], MiB);
        finish(other_host);
    });
}

/* The giver is a process of its own, whose last act is @a leave. The taker gets the last message.
 */
void watch_a_sender_leave(size_t size, const std::function<void(op &last)> &leave,
                          const std::function<void(op &last)> &judge)
{
    configure("RNDV_THRESH", "inf");
    run_on_links(2, [&](side_channel &other_host, int host) {
        if (host == 0) {
            child([&](side_channel &) {
                partner me(other_host, host);

                me.until_links_are_used(2);
                leave(op().send(me.ep, noise(size), 9));
            }).join();
        } else {
            partner me(other_host, host);
            op last;

            last.recv(me.self, size, 9);
            me.until_links_are_used(2);
            judge(last);
            nap_until([&] { return !me.self.failures.empty(); });
            EXPECT_EQ(UCS_ERR_CONNECTION_RESET, me.self.failures[0].second);
        }
        finish(other_host);
    });
}

TEST_P(rails, deliver_what_a_sender_finished_before_it_exited)
{
    watch_a_sender_leave(
        4 * MiB, [](op &last) { exit(last.wait() != UCS_OK); },
        [](op &last) { EXPECT_BYTES(noise(4 * MiB), last.received()); });
}

TEST_P(rails, fail_the_receive_of_a_message_whose_sender_died_part_way)
{
    configure("HELPER", "n"); /* It would go on sending while a sanitizer delays the exit. */
    watch_a_sender_leave(
        40 * MiB, [](op &last) { progress_for(0.1), _exit(last.done()); },
        [](op &last) { EXPECT_EQ(UCS_ERR_CONNECTION_RESET, last.wait()); });
}

TEST_P(rails, keep_to_the_cap_for_rma_apart_from_that_for_messages)
{
    configure("MAX_RMA_RAILS", "2");
    run_on_links(3, [](side_channel &other_host, int host) {
        partner me(other_host, host);
        region memory(me.self, 2 * MiB, region::HEAP);
        window far(me.ep, swap(other_host, memory.describe()));

        me.until_links_are_used(3);
        tally sent;
        for (int i = 0; i < 3; ++i) {
            op access;

            me.gives ? access.put(me.ep, noise(2 * MiB), far.base, far.rkey)
                     : access.get(me.ep, 2 * MiB, far.base, far.rkey);
            EXPECT_OK(access.wait());
            EXPECT_OK(op().flush(me.ep).wait());
        }
        swap(other_host);
        EXPECT_TRUE(!me.gives || sent.links_used() == 2) << sent.links_used();
        finish(other_host);
    });
}

TEST_P(rails, serve_clients_servers_and_reply_endpoints)
{
    run_on_links(2, [](side_channel &other_host, int host) {
        partner me(other_host, host);
        doorway door(me.self, "10.7.0." + std::to_string(host + 1));
        bytes address =
            swap(other_host, bytes(reinterpret_cast<char *>(&door.address), sizeof(door.address)));

        memcpy(&door.address, address.data(), sizeof(door.address));
        me.ep = me.gives ? door.dial(me.self) : door.accept();
        for (int turn = 0; turn < 2; ++turn, me.gives = !me.gives) {
            me.until_links_are_used(2);
        }

        /* A third endpoint, whose partner is made for replies alone. */
        if (me.gives) {
            me.ep = me.box.next_letter().reply_ep;
        } else {
            EXPECT_OK(op().flags(UCP_AM_SEND_FLAG_REPLY)
                          .send_am(me.self.connect(me.peer), mailbox::AM_ID, "", "hello")
                          .wait());
        }
        me.until_links_are_used(2);
        finish(other_host);
    });
}

TEST_P(rails, are_shown_for_a_far_peer_that_comes_after_a_near_one)
{
    configure("TLS", "tcp");
    configure("PROTO_INFO", "y");
    run_on_links(2, [](side_channel &other_host, int) {
        node self, neighbour;

        self.connect(neighbour.address());
        self.connect(swap(other_host, self.address()));
        std::string info = testing::PrintToString(take_log());
        EXPECT_TRUE(contains(info, "rails") && contains(info, "over eth")) << info;
        finish(other_host);
    });
}

TEST_P(rails, end_every_request_when_either_side_quits_part_way)
{
    configure("RNDV_THRESH", "inf");
    run_on_links(2, [](side_channel &other_host, int host) {
        bytes buffer(40 * MiB, 'x');
        const ucp_request_param_t plain = {};

        for (int scene = 0; scene < 4; ++scene) {
            std::optional<partner> me(std::in_place, other_host, host);

            me->until_links_are_used(2);
            void *large = me->gives
                              ? ucp_tag_send_nbx(me->ep, buffer.data(), buffer.size(), 9, &plain)
                              : ucp_tag_recv_nbx(me->self.worker, buffer.data(), buffer.size(), 9,
                                                 FULL_TAG, &plain);
            if (me->gives) {
                op behind;

                ucp_request_cancel(me->self.worker,
                                   behind.send(me->ep, noise(100 * KiB), 10).request);
                EXPECT_EQ(UCS_ERR_CANCELED, behind.wait());
            }
            swap(other_host);
            idle_for(0.05);
            if (scene == host) {
                me->self.close(me->ep, UCP_EP_CLOSE_FLAG_FORCE);
                EXPECT_EQ(UCS_ERR_CANCELED, wait_for(large));
            } else if (scene == 2 + host) {
                ucp_request_free(large);
                me->self.release(me->ep);
                me.reset();
            } else {
                EXPECT_EQ(UCS_ERR_CONNECTION_RESET, wait_for(large));
                nap_until([&] { return !me->self.failures.empty(); });
            }
            swap(other_host);
        }
        finish(other_host);
    });
}

TEST_P(rails, wait_for_a_stopped_receiver_and_report_a_killed_one)
{
    configure("RNDV_THRESH", "inf");
    run_on_links(2, [](side_channel &other_host, int host) {
        if (host == 0) {
            partner me(other_host, host);
            op large, flush;

            me.until_links_are_used(2);
            other_host.recv();
            large.send(me.ep, bytes(40 * MiB, 'x'), 9);
            flush.flush(me.ep);
            idle_for(1);
            EXPECT_TRUE(me.self.failures.empty() && !large.done());
            other_host.send();
            EXPECT_EQ(UCS_ERR_CONNECTION_RESET, large.wait());
            EXPECT_EQ(UCS_ERR_CONNECTION_RESET, flush.wait());
            nap_until([&] { return !me.self.failures.empty(); });
        } else {
            child rank([&](side_channel &parent) {
                partner me(other_host, host);

                me.until_links_are_used(2);
                swap(parent);
            });

            rank.recv();
            rank.kill(SIGSTOP);
            swap(other_host);
        }
        finish(other_host);
    });
}

TEST_P(rails, are_served_by_helpers_while_both_users_compute)
{
    configure("TCP_RCVBUF", "256k");
    run_on_links(2, [](side_channel &other_host, int host) {
        partner me(other_host, host);
        region memory(me.self, 4 * MiB, region::HEAP);
        memory.write(0, noise(MiB));
        window far(me.ep, swap(other_host, memory.describe()));

        me.until_links_are_used(2, [&] {
            swap(other_host);
            if (me.gives) {
                other_host.recv_away();
            } else {
                EXPECT_BYTES(noise(MiB), op().get(me.ep, MiB, far.base, far.rkey).received());
                other_host.send();
            }
        });

        /* More than the target's sockets hold, so it leaves only if the target reads. */
        op put;
        size_t before = total_sent();
        if (me.gives) {
            put.put(me.ep, noise(4 * MiB, 1), far.base, far.rkey);
            for (double end = now() + default_deadline; total_sent() < before + (4 * MiB);) {
                REQUIRE(now() < end);
                usleep(10000);
            }
            other_host.send();
        } else {
            other_host.recv_away();
        }
        EXPECT_TRUE(!me.gives || (put.wait() == UCS_OK && op().flush(me.ep).wait() == UCS_OK));
        swap(other_host);
        progress(); /* ThreadSanitizer sees no order with the helper by way of the other host. */
        EXPECT_TRUE(me.gives || same_bytes(noise(4 * MiB, 1), memory.read(0, 4 * MiB)));
        finish(other_host);
    });
}

bool hosts_can_reject()
{
    return hosts_can("nft 'table inet t { chain c { tcp dport 1 reject with tcp reset; }; }'");
}

TEST_P(rails, without_resuming_go_on_after_a_reset_only_if_nothing_was_lost)
{
    if (!hosts_can_reject()) {
        GTEST_SKIP() << "nftables cannot reject here";
    }
    configure("TCP_RESUME", "off");
    configure("TCP_KEEPIDLE", "1s");
    configure("RNDV_THRESH", "inf");
    run_on_links(2, [](side_channel &other_host, int host) {
        /* Resets pass, or a link that a stray probe had ended at the other side would be silent. */
        auto reset_rail = [&](partner &me, bool by_this_host) {
            me.until_links_are_used(2);
            EXPECT_OK(op().flush(me.ep).wait());
            size_t descriptors = open_descriptor_count();

            swap(other_host);
            if (by_this_host) {
                filter("iifname eth1 tcp flags & rst == 0 reject with tcp reset");
            }
            swap(other_host);
            return descriptors;
        };
        {
            partner me(other_host, host);
            size_t descriptors = reset_rail(me, !me.gives);

            nap_until([&] { return !me.gives || open_descriptor_count() < descriptors; });
            me.messages();
            EXPECT_OK(op().flush(me.ep).wait());
            EXPECT_TRUE(me.self.failures.empty());
            swap(other_host);
            mend();
        }

        /*
         * The giver's filter lets its pieces through, and resets their acknowledgements. Now and
         * then the rail gets no piece, or has ended idle: then all must arrive, and we try again.
         */
        for (int attempt = 0, is_lost = 0; !is_lost; ++attempt) {
            REQUIRE(attempt < 10);
            partner me(other_host, host);

            reset_rail(me, me.gives);
            if (me.gives) {
                op large;

                large.send(me.ep, noise(MiB), 9);
                ucs_status_t status = op().flush(me.ep).wait();
                is_lost             = status != UCS_OK;
                EXPECT_TRUE(!is_lost || status == UCS_ERR_CONNECTION_RESET) << status;
                nap_until([&] { return !is_lost || !me.self.failures.empty(); });
                large.wait();
            }
            is_lost |= swap(other_host, is_lost ? "lost" : "") == "lost";
            if (!is_lost && !me.gives) {
                EXPECT_BYTES(noise(MiB), op().recv(me.self, MiB, 9).received());
            }
            swap(other_host);
            mend();
        }
        finish(other_host);
    });
}

TEST_P(rails, tell_a_receiver_why_it_was_given_up_part_way)
{
    if (!hosts_can("nft 'table inet t { chain c { quota over 1 mbytes drop; }; }'")) {
        GTEST_SKIP() << "nftables has no quotas here";
    }
    configure("KEEPALIVE_INTERVAL", "3s");
    configure("TCP_PATIENCE", "1s");
    configure("RNDV_THRESH", "inf");
    run_on_links(2, [](side_channel &other_host, int host) {
        partner me(other_host, host, {}, UCP_ERR_HANDLING_MODE_NONE);
        op large;

        me.until_links_are_used(2);

        /* The kernel cuts the rail part-way, since this process might come too late to do so. */
        if (!me.gives) {
            filter("iifname eth1 quota over 1 mbytes drop; tcp flags syn drop");
        }
        swap(other_host);
        me.gives ? large.send(me.ep, bytes(40 * MiB, 'x'), 9) : large.recv(me.self, 40 * MiB, 9);
        swap(other_host);

        /* The lane gets ahead, and so waits for a piece on the rail. */
        if (!me.gives) {
            idle_for(0.3);
            filter("meta l4proto tcp drop");
        }
        nap_until([&] { return large.done(); });
        EXPECT_EQ(UCS_ERR_ENDPOINT_TIMEOUT, large.wait());
        settle();
        EXPECT_TRUE(logged_once("has failed: lost process"));
        finish(other_host);
    });
}

/* As with a switch whose MTU is too small. */
const std::string large_packets = "meta length gt 1000 drop";

TEST_P(rails, leave_a_link_that_connects_but_passes_no_data)
{
    run_on_links(2, [](side_channel &other_host, int host) {
        partner me(other_host, host);

        me.until_links_are_used(2);
        filter("iifname eth0 " + large_packets);
        swap(other_host);
        for (int i = 0; i < 4; ++i) {
            me.messages();
        }
        finish(other_host);
    });
}

TEST_P(rails, time_out_in_peer_mode_if_links_drop_or_reset_all_data)
{
    if (!hosts_can_reject()) {
        GTEST_SKIP() << "nftables cannot reject here";
    }
    configure("KEEPALIVE_INTERVAL", "3s");
    for (const std::string &fault :
         {large_packets,
          std::string("meta length gt 1000 meta l4proto tcp reject with tcp reset")}) {
        run_on_links(1, [&](side_channel &other_host, int host) {
            partner me(other_host, host);
            op lost;

            EXPECT_OK(op().flush(me.ep).wait());
            filter(fault);
            swap(other_host);
            if (me.gives) {
                lost.send_sync(me.ep, noise(8000), 9);
                nap_until([&] { return lost.done(); });
                EXPECT_EQ(UCS_ERR_ENDPOINT_TIMEOUT, lost.wait());
            }
            finish(other_host);
        });
    }
}

/* Not in the usual run, since an outage has to last 10 s. See contrib/soak. */
TEST_P(rails, soak_of_long_outages_draws_one_warning_and_one_end)
{
    if (getenv("WEFT_SOAK_SECONDS") == nullptr) {
        GTEST_SKIP() << "it takes half a minute; set WEFT_SOAK_SECONDS";
    }
    configure("RNDV_THRESH", "inf");
    run_on_links(3, [](side_channel &other_host, int host) {
        partner me(other_host, host, {}, UCP_ERR_HANDLING_MODE_NONE);

        for (const std::string &fault : {std::string("meta l4proto tcp drop"), large_packets}) {
            op large;

            me.until_links_are_used(3);
            filter(fault);
            swap(other_host);
            me.gives ? large.send(me.ep, noise(4 * MiB), 9) : large.recv(me.self, 4 * MiB, 9);
            idle_for(14);
            std::vector<std::string> log = take_log();
            EXPECT_TRUE(!me.gives || (log.size() == 1 && contains(log[0], "still trying")))
                << testing::PrintToString(log);
            swap(other_host);
            mend();
            EXPECT_OK(large.wait());
            EXPECT_TRUE(me.gives || same_bytes(noise(4 * MiB), large.data));
            idle_for(1);
            EXPECT_TRUE(!me.gives || logged_once("answers again"));
        }
        finish(other_host);
    });
}

/* Both hosts send and count while either cuts links and resets connections. See contrib/soak. */
TEST_P(rails, soak_of_cuts_and_resets_ends_with_exact_counters)
{
    static const char *const faults[] = {
        "tcp flags & (syn | ack) == ack limit rate 1/hour burst 2 packets reject with tcp reset",
        "iifname eth0 drop", "iifname eth1 drop", "meta l4proto tcp drop", "counter"};
    double seconds = atof(getenv("WEFT_SOAK_SECONDS") ?: "2");

    if (!hosts_can(std::string("nft 'table inet t { chain c { ") + faults[0] + "; }; }'")) {
        GTEST_SKIP() << "nftables cannot reject here";
    }
    run_on_links(2, [&](side_channel &other_host, int host) {
        partner me(other_host, host, {}, UCP_ERR_HANDLING_MODE_NONE);
        region counter(me.self, 8, region::HEAP);
        counter.write(0, bytes(8, 0));
        window far(me.ep, swap(other_host, counter.describe()));
        double end     = now() + seconds;
        uint64_t count = 0;
        dice random(1);

        auto round = [&] {
            std::deque<op> sends, receives, adds;
            size_t victim = random.below(2), fault = random.below(std::size(faults));
            size_t moment = random.below(16);
            double mended = now() + (random.below(4) ? 0.2 : 1.5);

            for (size_t i = 0; i < 16; ++i) {
                size_t size = random.size() * 3;

                if (i == moment && victim == size_t(host)) {
                    filter(faults[fault]);
                }
                receives.emplace_back().recv(me.self, size, 1);
                sends.emplace_back().send(me.ep, noise(size, count + i), 1);
                adds.emplace_back().fetch(me.ep, UCP_ATOMIC_OP_ADD, 8, 1, far.base, far.rkey);
                progress();
            }
            nap_until(
                [&] { return now() >= mended || (adds.back().done() && receives.back().done()); });
            mend();
            for (size_t i = 0; i < 16; ++i, ++count) {
                REQUIRE(same_bytes(noise(receives[i].data.size(), count), receives[i].received()));
                REQUIRE_OK(adds[i].wait());
                REQUIRE(adds[i].reply == count);
            }
            wait_all(sends);
        };

        me.repeat(
            round, [&] { return now() >= end; }, seconds + default_deadline);
        EXPECT_BYTES(bytes(reinterpret_cast<char *>(&count), 8), counter.read(0, 8));
        finish(other_host);
    });
}

} // namespace
