/*
 * test_fabric_moves.cc - moving from a port that dies.
 */
#include "ucp_fabric.h"

#include <poll.h>

namespace
{
TEST_P(fabric, traffic_moves_from_a_port_that_dies_with_nothing_lost_or_repeated)
{
    for (size_t ranks : {2, 4096}) {
        for (unsigned requests : {1, 3, 40, 333}) {
            for (bool is_told : {true, false}) {
                SCOPED_TRACE(testing::Message()
                             << ranks << " ranks, after " << requests << ", told " << is_told);
                if (!is_told && (requests == 1 || ranks == 4096) && requests != 40) {
                    continue; /* each of these waits for a timeout of UD's */
                }
                afresh([&] {
                    build_two_cards();
                    connect(in_job(ranks));
                    ucp_ep_h back =
                        receiver->connect(sender->address(), UCP_ERR_HANDLING_MODE_PEER);

                    SIMULATED(fabric_doom_port)(0, 1, requests, is_told);
                    expect_ordered_burst(ep, *receiver, 500, 300000);
                    expect_ordered_burst(back, *sender, 100, 300000);
                    EXPECT_TRUE(contains(lane_of(ep), "sim_1") && contains(lane_of(back), "sim_1"));
                    EXPECT_TRUE(receiver->failures.empty());

                    SIMULATED(fabric_set_port)(0, 1, true, true);
                    expect_ordered_burst(ep, *receiver, 100);
                    EXPECT_OK(sender->close(ep));
                    disconnect();
                    take_log();
                });
                ASSERT_FALSE(HasFailure());
            }
        }
    }
}

TEST_P(fabric, tcp_takes_over_when_the_last_port_dies)
{
    afresh([&] {
        build_two_cards();
        configure("TLS", "rc_v,ud_v,tcp");
        configure("NET_DEVICES", "sim_0:1,sim_1:1,lo");
        connect(in_job(2));
        region memory(*receiver, 64 * KiB, region::HEAP);
        window target(ep, memory.describe());

        for (unsigned card : {0, 1}) {
            SIMULATED(fabric_doom_port)(card, 1, 100, true);
            expect_ordered_burst(ep, *receiver, 500, 100000);
            EXPECT_OK(op().put(ep, noise(64 * KiB, card), target.base, target.rkey).wait());
            EXPECT_OK(op().flush(ep).wait());
            EXPECT_BYTES(noise(64 * KiB, card), memory.read(0, 64 * KiB));
        }
        EXPECT_EQ("tcp/lo", lane_of(ep));

        size_t told = 0;
        for (const std::string &message : take_log()) {
            told += contains(message, "is now reached by");
            EXPECT_TRUE(contains(message, "is now reached by") || contains(message, "port error"))
                << message;
        }
        EXPECT_EQ(1u, told);
    });
}

TEST_P(fabric, tcp_takes_over_from_an_efa_that_carries_nothing)
{
    afresh([&] {
        build([](auto &) {}, "efa");
        configure("TLS", "ib,tcp");
        configure("NET_DEVICES", "sim_0:1,lo");
        configure("UD_TIMEOUT", "0.3s");
        SIMULATED(fabric_set_port)(0, 1, false, false);
        connect(in_job(2));

        EXPECT_EQ("ud_verbs/sim_0:1", lane_of(ep));
        expect_ordered_burst(ep, *receiver, 100, 100000);
        EXPECT_EQ("tcp/lo", lane_of(ep));
        EXPECT_TRUE(logged_once("is now reached by"));
    });
}

TEST_P(fabric, puts_that_were_queued_for_a_dead_port_keep_their_order_through_two_moves)
{
    afresh([&] {
        build([](auto &profile) { profile.ports = 2; });
        configure("RC_TIMEOUT", "10s");
        configure("UD_TIMEOUT", "100s");
        connect(in_job(2));
        region memory(*receiver, 64, region::HEAP);
        window target(ep, memory.describe());
        std::deque<op> ops;

        /* These take all of the lane's room, so that no put begins on it. */
        transfer(ep, *receiver, 8);
        SIMULATED(fabric_set_port)(0, 1, false, false);
        for (int i = 0; i < 600; ++i) {
            ops.emplace_back().send(ep, "x", 2);
        }
        for (int i = 0; i < 5000; ++i) {
            ops.emplace_back().put(ep, noise(32, i), target.base, target.rkey);
        }
        SIMULATED(fabric_set_port)(0, 1, false, true);

        /* The naps let the async thread finish a promotion while most of them are still queued. */
        REQUIRE(progress_until([&] { return usleep(1000), ops.back().done(); }));
        wait_all(ops);
        EXPECT_OK(op().flush(ep).wait());
        EXPECT_BYTES(noise(32, 4999), memory.read(0, 32));
        promote(ep);
        EXPECT_EQ(0u, sender->used("rma-bcopy")) << "it could have passed those before it";
        take_log();
    });
}

TEST_P(fabric, a_sleeping_worker_is_woken_when_its_port_dies)
{
    afresh([&] {
        node::options options = in_job(2);
        pollfd event          = {.events = POLLIN};

        build_two_cards();
        configure("HELPER", "n");
        configure("KEEPALIVE_INTERVAL", "1000s");
        options.context.features |= UCP_FEATURE_WAKEUP;
        connect(options);
        transfer(ep, *receiver, 8);
        EXPECT_OK(op().flush(ep).wait());
        REQUIRE_OK(ucp_worker_get_efd(sender->worker, &event.fd));
        REQUIRE(progress_until([&] {
            return (ucp_worker_arm(sender->worker) == UCS_OK) && (poll(&event, 1, 100) == 0);
        }));

        SIMULATED(fabric_set_port)(0, 1, false, true);
        EXPECT_EQ(1, poll(&event, 1, default_deadline * 500));
        EXPECT_TRUE(progress_until([&] { return contains(lane_of(ep), "sim_1"); }));
        disconnect();
        take_log();
    });
}

TEST_P(fabric, gets_that_lose_their_port_are_done_again_before_the_writes_that_follow)
{
    /* The longest is cut into more reads than a lane takes at once. */
    for (const char *zcopy_thresh : {"auto", "inf"}) {
        for (unsigned requests : {1, 3, 20}) {
            SCOPED_TRACE(testing::Message()
                         << "ZCOPY_THRESH " << zcopy_thresh << ", after " << requests);
            afresh([&] {
                const size_t sizes[] = {8, 5000, 100 * KiB}, size = 2 * MiB;

                build_two_cards();
                configure("ZCOPY_THRESH", zcopy_thresh);
                connect(in_job(2));
                region memory(*receiver, size, region::HEAP);
                window target(ep, memory.describe());
                bytes content = noise(size);
                std::deque<op> gets;
                op put, flush;

                memory.write(0, content);
                transfer(ep, *receiver, 8);
                EXPECT_OK(op().flush(ep).wait());
                SIMULATED(fabric_doom_port)(0, 1, requests, requests != 3);
                for (size_t i = 0; i < 24; ++i) {
                    gets.emplace_back().get(ep, sizes[i % 3], target.base + i, target.rkey);
                }
                gets.emplace_back().get(ep, size - 24, target.base + 24, target.rkey);
                put.put(ep, noise(64, 1), target.base, target.rkey);
                EXPECT_OK(flush.flush(ep).wait());

                for (size_t i = 0; i < gets.size(); ++i) {
                    ASSERT_TRUE(gets[i].done());
                    EXPECT_OK(gets[i].wait());
                    EXPECT_BYTES(content.substr(i, gets[i].data.size()), gets[i].data);
                }
                EXPECT_OK(put.wait());
                EXPECT_BYTES(noise(64, 1), memory.read(0, 64));
                EXPECT_TRUE(contains(lane_of(ep), "sim_1"));
                take_log();
            });
        }
    }
}

TEST_P(fabric, a_fenced_put_waits_for_a_get_that_is_done_again)
{
    afresh([&] {
        build_two_cards();
        connect(in_job(2));
        region memory(*receiver, 8 + MiB, region::HEAP);
        window target(ep, memory.describe());
        op get, put;

        memory.write(0, "not yet!" + noise(MiB));
        transfer(ep, *receiver, 8);
        EXPECT_OK(op().flush(ep).wait());
        SIMULATED(fabric_doom_port)(0, 1, 1, true);
        get.get(ep, MiB, target.base + 8, target.rkey);
        REQUIRE_OK(ucp_worker_fence(sender->worker));
        put.put(ep, "reuse it", target.base, target.rkey);

        REQUIRE(progress_until([&] { return memory.read(0, 8) == "reuse it"; }));
        memory.write(8, bytes(MiB, 0));
        EXPECT_BYTES(noise(MiB), get.received());
        EXPECT_OK(put.wait());
        take_log();
    });
}

TEST_P(fabric, gets_outlive_a_second_port_that_dies_while_they_are_done_again)
{
    for (unsigned datagrams : {1, 10, 100}) {
        SCOPED_TRACE(testing::Message() << "after " << datagrams);
        afresh([&] {
            build_two_cards();
            configure("TLS", "rc_v,ud_v,tcp");
            configure("NET_DEVICES", "sim_0:1,sim_1:1,lo");
            connect(in_job(2));
            region memory(*receiver, MiB, region::HEAP);
            window target(ep, memory.describe());
            bytes content = noise(MiB);
            std::deque<op> gets;

            memory.write(0, content);
            transfer(ep, *receiver, 8);
            EXPECT_OK(op().flush(ep).wait());
            SIMULATED(fabric_doom_port)(0, 1, 1, true);
            SIMULATED(fabric_doom_port)(1, 1, datagrams, true);
            for (size_t size : {MiB, size_t(8), size_t(5000), MiB}) {
                gets.emplace_back().get(ep, size, target.base, target.rkey);
            }
            for (op &get : gets) {
                EXPECT_BYTES(content.substr(0, get.data.size()), get.received());
            }
            EXPECT_EQ("tcp/lo", lane_of(ep));
            take_log();
        });
    }
}

TEST_P(fabric, a_close_waits_for_a_get_that_is_done_again_or_cancels_it)
{
    for (int calls : {1, 2, 4}) {
        for (uint32_t flags : {0u, uint32_t(UCP_EP_CLOSE_FLAG_FORCE)}) {
            SCOPED_TRACE(testing::Message() << "flags " << flags << ", after " << calls);
            afresh([&] {
                build_two_cards();
                connect(in_job(2));
                ucp_ep_h own = sender->connect(receiver->address(), UCP_ERR_HANDLING_MODE_PEER);
                region memory(*receiver, MiB, region::HEAP);
                op get;

                memory.write(0, noise(MiB));
                transfer(own, *receiver, 8);
                EXPECT_OK(op().flush(own).wait());
                {
                    window target(own, memory.describe());

                    SIMULATED(fabric_doom_port)(0, 1, 1, true);
                    get.get(own, MiB, target.base, target.rkey);
                }

                /* The naps let the async thread hear of the port. */
                for (int i = 0; i < calls; ++i) {
                    usleep(1000);
                    progress();
                }
                EXPECT_OK(sender->close(own, flags));
                ASSERT_TRUE(get.done());
                if ((flags == 0) || (get.wait() != UCS_ERR_CANCELED)) {
                    EXPECT_BYTES(noise(MiB), get.received());
                }
                transfer(ep, *receiver, 8);
                EXPECT_OK(op().flush(ep).wait());
                take_log();
            });
        }
    }
}

TEST_P(fabric, a_get_fails_if_no_path_is_left_for_doing_it_again)
{
    afresh([&] {
        build_two_cards();
        connect(in_job(2));
        ep = sender->connect(receiver->address(), UCP_ERR_HANDLING_MODE_PEER);
        region memory(*receiver, 64 * KiB, region::HEAP);
        window target(ep, memory.describe());
        op get;

        transfer(ep, *receiver, 8);
        SIMULATED(fabric_set_port)(1, 1, false, false);
        SIMULATED(fabric_doom_port)(0, 1, 1, true);
        EXPECT_EQ(UCS_ERR_ENDPOINT_TIMEOUT, get.get(ep, 64 * KiB, target.base, target.rkey).wait());
        take_log();
    });
}

TEST_P(fabric, a_write_that_has_landed_with_no_ack_is_not_repeated_and_the_error_says_so)
{
    for (bool is_atomic : {false, true}) {
        afresh([&] {
            build([](auto &profile) { profile.cards = 2, profile.atomics_agree = true; });
            configure("KEEPALIVE_INTERVAL", "1000s");
            connect(in_job(2));
            region memory(*receiver, 64, region::ALLOCATED);
            window target(ep, memory.describe());
            op write;

            memory.write(0, bytes(8, 0));
            transfer(ep, *receiver, 8);
            EXPECT_OK(op().flush(ep).wait());
            settle();
            SIMULATED(fabric_doom_port)(0, 1, 1, false);
            is_atomic ? write.fetch(ep, UCP_ATOMIC_OP_ADD, 8, 5, target.base, target.rkey)
                      : write.put(ep, "has come", target.base, target.rkey);
            EXPECT_NE(bytes(8, 0), memory.read(0, 8));
            memory.write(0, "was read");

            EXPECT_EQ(UCS_ERR_ENDPOINT_TIMEOUT, op().flush(ep).wait());
            write.wait();
            EXPECT_EQ("was read", memory.read(0, 8));
            EXPECT_TRUE(logged_once("a put or atomic unacknowledged"));
            SIMULATED(fabric_set_port)(0, 1, true, false);
        });
    }
}

TEST_P(fabric, puts_that_were_acknowledged_and_not_flushed_move_and_are_not_repeated)
{
    for (bool is_told : {true, false}) {
        afresh([&] {
            build_two_cards();
            connect(in_job(2));
            region memory(*receiver, 64, region::HEAP);
            window target(ep, memory.describe());

            transfer(ep, *receiver, 8);
            EXPECT_OK(op().flush(ep).wait());
            EXPECT_OK(op().put(ep, "has come", target.base, target.rkey).wait());
            EXPECT_EQ("has come", memory.read(0, 8));
            memory.write(0, "was read");
            SIMULATED(fabric_set_port)(0, 1, false, is_told);

            EXPECT_OK(op().flush(ep).wait());
            transfer(ep, *receiver, 8);
            EXPECT_TRUE(contains(lane_of(ep), "sim_1"));
            EXPECT_EQ("was read", memory.read(0, 8));
            take_log();
        });
    }
}

TEST_P(fabric, a_put_that_is_in_doubt_fails_its_endpoint_and_is_not_repeated)
{
    build_two_cards();
    connect(in_job(2));
    ep = sender->connect(receiver->address(), UCP_ERR_HANDLING_MODE_PEER);
    region memory(*receiver, 64, region::HEAP);
    window target(ep, memory.describe());

    transfer(ep, *receiver, 8);
    SIMULATED(fabric_set_port)(0, 1, false, false);
    op().put(ep, "in doubt", target.base, target.rkey).wait();
    EXPECT_EQ(UCS_ERR_ENDPOINT_TIMEOUT, op().flush(ep).wait());
    EXPECT_TRUE(progress_until([&] { return sender->failures.size() == 1; }));
    EXPECT_NE("in doubt", memory.read(0, 8));
    SIMULATED(fabric_set_port)(0, 1, true, false);
    take_log();
}

/* MPICH ignores the status of a receive, so its users would have only wrong data to go by. */
TEST_P(fabric, an_endpoint_with_no_handler_says_why_it_has_failed)
{
    configure("UD_TIMEOUT", "0.5s");
    for (unsigned cards : {1, 2}) {
        for (size_t ranks : {2, 100000}) {
            disconnect();
            build([&](auto &profile) { profile.cards = cards; });
            connect(in_job(ranks));
            transfer(ep, *receiver, 8);
            for (unsigned card = 0; card < cards; ++card) {
                SIMULATED(fabric_set_port)(card, 1, false, false);
            }
            op().send(ep, "astray", 1).wait();
            EXPECT_NE(UCS_OK, op().flush(ep).wait());
            EXPECT_TRUE(logged_once("has failed: lost its peer on"))
                << cards << " cards, " << ranks << " ranks";
        }
    }
}

TEST_P(fabric, a_dead_peer_is_given_up_after_the_other_ways)
{
    build_two_cards();
    configure("UD_TIMEOUT", "0.5s");
    child peer([](side_channel &parent) {
        node own;
        parent.send(own.address());
        parent.recv();
    });
    node own;
    ucp_ep_h ep = own.connect(peer.recv(), UCP_ERR_HANDLING_MODE_PEER);

    EXPECT_OK(op().flush(ep).wait());
    peer.kill();
    EXPECT_TRUE(progress_until([&] { return own.failures.size() == 1; }));
}
} // namespace
