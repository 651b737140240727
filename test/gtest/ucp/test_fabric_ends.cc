/*
 * test_fabric_ends.cc - what a close and an exit wait for on verbs, and what a stuck job shows.
 */
#include "ucp_fabric.h"
#include "ucp_scene.h"

#include <tools/tool.h>

#include <thread>
#include <unistd.h>

namespace
{
constexpr int LAST_SENDS = 8;

/* Exits with sends that have finished, and that the wire has lost. */
void send_into_the_void(side_channel &parent, bool wire_recovers)
{
    node self(in_job(4096));
    ucp_ep_h ep = self.connect(parent.recv());

    REQUIRE_OK(op().send_sync(ep, "hello", 2).wait());
    REQUIRE_OK(op().flush(ep).wait());
    SIMULATED(fabric_set_loss)(1);
    for (int i = 0; i < LAST_SENDS; ++i) {
        REQUIRE_OK(op().send(ep, noise(100, i), 1).wait());
    }
    if (wire_recovers) {
        SIMULATED(fabric_set_loss)(0);
    }
    exit(0);
}

TEST_P(fabric, an_exit_waits_for_finished_sends_that_were_lost_but_not_for_ever)
{
    configure("TLS", "ud_v");
    configure("UD_TIMEOUT", "1000s");
    for (bool wire_recovers : {true, false}) {
        child peer([&](side_channel &parent) { send_into_the_void(parent, wire_recovers); });
        node self(in_job(4096));

        peer.send(self.address());
        op().recv(self, 5, 2).received();
        for (int i = 0; wire_recovers && i < LAST_SENDS; ++i) {
            EXPECT_BYTES(noise(100, i), op().recv(self, 100, 1).received());
        }
        peer.join();
    }
}

TEST_P(fabric, an_exit_acknowledges_what_has_come)
{
    configure("TLS", "ud_v");
    configure("UD_TIMEOUT", "1000s");
    child peer([](side_channel &parent) {
        node self(in_job(4096));

        parent.send(self.address());
        op().recv(self, 5, 1).received();
        op().recv(self, 4, 1).received();
        exit(0);
    });
    node self(in_job(4096));
    ucp_ep_h ep = self.connect(peer.recv());

    EXPECT_OK(op().send_sync(ep, "hello", 1).wait());
    EXPECT_OK(op().flush(ep).wait());
    EXPECT_OK(op().send(ep, "last", 1).wait());

    /* A probe would ask for the acknowledgement, so this side sends nothing until the peer is gone.
     */
    self.away = true;
    peer.join();
    self.away = false;
    EXPECT_OK(op().flush(ep).wait());
    self.close(ep, UCP_EP_CLOSE_FLAG_FORCE);
}

TEST_P(fabric, an_exit_does_not_hang_on_a_thread_that_is_stuck_in_a_callback)
{
    configure("TLS", "ud_v");
    child peer([](side_channel &parent) {
        node self(in_job(4096));
        ucp_am_handler_param_t stuck = {
            UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_CB, 1, 0,
            [](void *, const void *, size_t, void *, size_t,
               const ucp_am_recv_param_t *) -> ucs_status_t {
                std::thread([] { exit(0); }).detach();
                for (;;) {
                    pause();
                }
            }};

        REQUIRE_OK(ucp_worker_set_am_recv_handler(self.worker, &stuck));
        parent.send(self.address());
        parent.recv();
    });
    configure("UD_TIMEOUT", "1000s");
    node self(in_job(4096));
    ucp_ep_h ep = self.connect(peer.recv(), UCP_ERR_HANDLING_MODE_PEER);

    EXPECT_OK(op().send_am(ep, 1, "", "x").wait());
    peer.join();
    self.close(ep, UCP_EP_CLOSE_FLAG_FORCE);
}

/* The receiver reads through its own lane, whatever the sender's is. */
TEST_P(fabric, a_close_on_datagrams_waits_for_a_peer_that_reads_by_rdma)
{
    configure("HELPER", "n");
    build([](auto &profile) { profile.cards = 2, profile.qp_quota = 2; });
    node self(in_job(4096, 0)), peer(in_job(2, 1));
    ucp_ep_h there = self.connect(peer.address()), back = peer.connect(self.address());

    transfer(back, self, 8);
    transfer(there, peer, 8);
    ASSERT_TRUE(is_on_rc(back));
    ASSERT_FALSE(is_on_rc(there));

    op large;
    {
        absence busy(peer);
        double start = now();

        large.send(there, noise(MiB), 1);
        EXPECT_OK(self.close(there));
        EXPECT_GT(now() - start, 1.9);
    }
    EXPECT_BYTES(large.data, op().recv(peer, MiB, 1).received());
    EXPECT_OK(large.wait());
    take_log(); /* of the queue pair that was refused */
}

bool status_says(const std::string &part)
{
    return progress_until([&] {
        settle();
        return has(run("ucx_info --status " + std::to_string(getpid())).out, part);
    });
}

TEST_P(fabric, status_lists_the_stripes)
{
    afresh([&] {
        build_two_cards();
        connect(in_job(2));
        ASSERT_TRUE(progress_until([&] {
            transfer(ep, *receiver, MiB);
            return counts().read_bytes[1] > 0;
        }));
        EXPECT_TRUE(status_says("stripe: rc_verbs/sim_1:1"));
    });
}

TEST_P(fabric, status_names_a_port_that_is_down)
{
    for (size_t ranks : {2, 4096}) {
        afresh([&] {
            configure("UD_TIMEOUT", "1000s");
            configure("KEEPALIVE_INTERVAL", "1000s");
            connect(in_job(ranks));
            transfer(ep, *receiver, 8);
            EXPECT_OK(op().flush(ep).wait());
            settle();

            SIMULATED(fabric_set_port)(0, 1, false, true);
            EXPECT_TRUE(status_says("(" + lane_of(ep) + ") has been down for"));
            SIMULATED(fabric_set_port)(0, 1, true, true);
            EXPECT_TRUE(status_says("Nothing looks wrong"));
            transfer(ep, *receiver, 8);
            take_log();
        });
    }
}
} // namespace
