/*
 * test_cancel.cc - a send is either cancelled and never delivered, or completes as usual.
 */
#include "ucp_scene.h"

namespace
{
void cancel(node &at, op &operation)
{
    ucp_request_cancel(at.worker, operation.request);
}

ucp_tag_message_h probe(node &at, ucp_tag_t tag, bool removes = false)
{
    ucp_tag_recv_info_t info;
    return ucp_tag_probe_nb(at.worker, tag, FULL_TAG, removes, &info);
}

/* Why a tagged send that has begun is not finished. */
enum reason {
    RENDEZVOUS,
    SYNCHRONOUS,
    OVER_BUDGET,
    PART_SENT
};
const reason REASONS[] = {RENDEZVOUS, SYNCHRONOUS, OVER_BUDGET, PART_SENT};

/* One receive with this mask takes any of the three. */
constexpr ucp_tag_t EARLIER = 1, VICTIM = 2, LATER = 3, ANY_OF_THEM = ~ucp_tag_t(3);
} // namespace

/* With no helper, a message stays where it is until the test moves it. */
struct cancelling : ucp_test {
    void SetUp() override
    {
        ucp_test::SetUp();
        configure("HELPER", "n");
    }

    /* Connects, sends EARLIER, and begins VICTIM, of which the receiver knows nothing yet. */
    void begin(reason why, op &victim, std::deque<op> &fillers)
    {
        configure("RNDV_THRESH", (why == PART_SENT) ? "inf" : "64k");
        configure("UNEXPECTED_LIMIT", (why == OVER_BUDGET) ? "64k" : "inf");
        connect();
        REQUIRE_OK(op().send(ep, "earlier", EARLIER).wait());
        receiver->await_message(EARLIER);
        if (why == OVER_BUDGET) {
            fill_budget(ep, fillers);
        }

        absence unaware(*receiver);
        bytes message = noise((why == PART_SENT) ? 16 * MiB : (why == RENDEZVOUS) ? MiB : 1000);
        (why == SYNCHRONOUS) ? victim.send_sync(ep, std::move(message), VICTIM)
                             : victim.send(ep, std::move(message), VICTIM);
        settle();
        REQUIRE(!victim.done());
    }

    void let_victim_arrive()
    {
        absence paused(*sender);
        receiver->await_message(VICTIM);
    }

    void drain(std::deque<op> &fillers)
    {
        for (op &filler : fillers) {
            REQUIRE(filler.data == op().recv(*receiver, filler.data.size(), FILLER_TAG).received());
        }
        wait_all(fillers);
    }
};
UCP_INSTANTIATE(cancelling, ON_PEERS);

TEST_P(cancelling, a_queued_send_ends_at_once_and_its_neighbours_arrive_in_order)
{
    connect();
    mailbox box(*receiver, receiver->connect(sender->address()));
    transfer(ep, *receiver, 8);
    generic_bytes generic;
    std::deque<op> fillers, kept;
    {
        absence busy(*receiver);
        fill_lane(ep, fillers);
        for (carrier by : CARRIERS) {
            op small, large, typed;
            mailbox::send(kept.emplace_back(), by, ep, "before");
            mailbox::send(small, by, ep, "cancel");
            mailbox::send(large, by, ep, noise(MiB));
            mailbox::send(typed.datatype(generic.type), by, ep, "cancel");
            mailbox::send(kept.emplace_back(), by, ep, "behind");
            for (op *victim : {&large, &small, &typed}) {
                cancel(*sender, *victim);
                EXPECT_EQ(UCS_ERR_CANCELED, victim->status) << "carrier " << by;
                cancel(*sender, *victim);
                EXPECT_EQ(UCS_ERR_CANCELED, ucp_request_check_status(victim->request));
            }
        }
        EXPECT_EQ(std::size(CARRIERS), generic.finishes);
    }

    drain(fillers);
    for (carrier by : CARRIERS) {
        EXPECT_EQ("before", box.receive(by, 6)) << "carrier " << by;
        EXPECT_EQ("behind", box.receive(by, 6)) << "carrier " << by;
    }
    wait_all(kept);
    EXPECT_OK(op().flush(ep).wait());
}

TEST_P(cancelling, a_send_that_nothing_has_matched_is_never_delivered)
{
    for (reason why : REASONS) {
        for (int variant = 0; variant < 3; ++variant) {
            bool has_arrived = variant > 0, is_generic = variant == 2;
            SCOPED_TRACE(testing::Message() << "reason " << why << ", variant " << variant);
            generic_bytes generic;
            std::deque<op> fillers;
            op victim, later;
            begin(why, is_generic ? victim.datatype(generic.type) : victim, fillers);
            if (has_arrived) {
                let_victim_arrive();
            }
            later.send(ep, "later", LATER);

            cancel(*sender, victim);
            cancel(*sender, victim);
            ASSERT_EQ(UCS_ERR_CANCELED, victim.wait());
            cancel(*sender, victim);
            EXPECT_EQ(nullptr, probe(*receiver, VICTIM));
            EXPECT_EQ("earlier", op().recv(*receiver, 8, 0, ANY_OF_THEM).received());
            EXPECT_EQ("later", op().recv(*receiver, 8, 0, ANY_OF_THEM).received());
            EXPECT_OK(later.wait());
            drain(fillers);
            transfer(ep, *receiver, 100000, VICTIM);
            EXPECT_OK(op().flush(ep).wait());
            EXPECT_EQ(unsigned(is_generic), generic.finishes);
        }
    }
}

TEST_P(cancelling, a_send_that_was_matched_or_removed_by_a_probe_completes_as_usual)
{
    for (reason why : REASONS) {
        for (bool by_probe : {false, true}) {
            SCOPED_TRACE(testing::Message() << "reason " << why << ", by probe: " << by_probe);
            std::deque<op> fillers;
            op victim, recv;
            begin(why, victim, fillers);
            let_victim_arrive();
            ucp_tag_message_h message = by_probe ? probe(*receiver, VICTIM, true) : nullptr;
            if (!by_probe) {
                recv.recv(*receiver, victim.data.size(), VICTIM);
            }

            cancel(*sender, victim);
            settle();
            if (by_probe) {
                recv.recv_probed(*receiver, victim.data.size(), message);
            }
            EXPECT_BYTES(victim.data, recv.received());
            EXPECT_OK(victim.wait());
            drain(fillers);
        }
    }
}

TEST_P(cancelling, a_send_whose_peer_leaves_before_it_answers_still_ends)
{
    for (reason why : {RENDEZVOUS, SYNCHRONOUS}) {
        std::deque<op> fillers;
        op victim;
        begin(why, victim, fillers);
        cancel(*sender, victim);
        delete std::exchange(receiver, nullptr);
        EXPECT_NE(UCS_OK, victim.wait());
        take_log();
    }
}

TEST_P(cancelling, an_eager_send_that_was_received_succeeds_though_its_peer_leaves_at_once)
{
    std::deque<op> fillers;
    op victim;
    begin(PART_SENT, victim, fillers);
    std::optional<op> recv(std::in_place);
    recv->recv(*receiver, victim.data.size(), VICTIM);
    for (int i = 0; i < 600; ++i) {
        fillers.emplace_back().send(ep, noise(30000),
                                    FILLER_TAG); /* The recall goes behind them. */
    }
    cancel(*sender, victim);
    EXPECT_BYTES(victim.data, recv->received());
    recv.reset();
    delete std::exchange(receiver, nullptr);
    EXPECT_OK(victim.wait());
    for (op &filler : fillers) {
        filler.wait();
    }
    take_log();
}

UCP_SUITE(cancel_race, ON_ALL);

TEST_P(cancel_race, both_sides_always_agree)
{
    struct exchange {
        op send, recv;
        bool is_asked_to_cancel = false, has_receive = false;
    };
    const size_t count  = 800;
    const uint64_t seed = strtoul(getenv("WEFT_TEST_SEED") ?: "1", nullptr, 0);
    SCOPED_TRACE(testing::Message() << "WEFT_TEST_SEED=" << seed);
    dice roll(seed);
    configure("RNDV_THRESH", "128k");
    configure("UNEXPECTED_LIMIT", "1m");
    connect();

    /* A message's tag is its index. */
    std::deque<exchange> all(count);
    auto receive = [&](size_t i, ucp_tag_message_h message = nullptr) {
        const size_t room = all[i].send.data.size();
        if (!std::exchange(all[i].has_receive, true)) {
            message ? all[i].recv.recv_probed(*receiver, room, message)
                    : all[i].recv.recv(*receiver, room, i);
        }
    };
    for (size_t sent = 0; sent < count; ++sent) {
        op &send = all[sent].send;
        roll.below(3) ? send.send(ep, noise(roll.size(), sent), sent)
                      : send.send_sync(ep, noise(roll.size(), sent), sent);
        for (size_t steps = roll.below(8); steps > 0; --steps) {
            size_t i = sent - roll.below(std::min<size_t>(sent + 1, 4)), action = roll.below(6);
            if (action < 2) {
                ucp_worker_progress(action ? sender->worker : receiver->worker);
            } else if (action == 2) {
                receive(i);
            } else if (action == 3) {
                if (ucp_tag_message_h message = probe(*receiver, i, true)) {
                    receive(i, message);
                }
            } else if (all[i].send.request != nullptr) {
                all[i].is_asked_to_cancel |= !all[i].send.done();
                cancel(*sender, all[i].send);
            }
        }
    }

    size_t cancelled = 0;
    for (size_t i = 0; i < count; ++i) {
        if (all[i].is_asked_to_cancel) {
            cancelled += all[i].send.wait() == UCS_ERR_CANCELED;
        }
        receive(i);
    }
    transfer(ep, *receiver, 8, count);
    for (size_t i = 0; i < count; ++i) {
        SCOPED_TRACE(i);
        if (all[i].is_asked_to_cancel && all[i].send.status == UCS_ERR_CANCELED) {
            ASSERT_FALSE(all[i].recv.done());
            cancel(*receiver, all[i].recv);
            ASSERT_EQ(UCS_ERR_CANCELED, all[i].recv.status) << "the receive was matched";
        } else {
            ASSERT_EQ(UCS_OK, all[i].send.wait());
            ASSERT_TRUE(same_bytes(all[i].send.data, all[i].recv.received()));
        }
    }
    EXPECT_GT(cancelled, 0u);
    for (const std::string &message : take_log()) {
        EXPECT_TRUE(contains(message, "UCX_UNEXPECTED_LIMIT")) << message;
    }
}
