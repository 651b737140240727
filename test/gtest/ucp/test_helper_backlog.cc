/*
 * test_helper_backlog.cc - what the helper thread leaves for the program's next call.
 */
#include "helper_scene.h"

#include <numeric>
#include <thread>

struct helper_backlog : helper_test {
};
UCP_INSTANTIATE(helper_backlog, ON_PEERS);

TEST_P(helper_backlog, serves_what_is_behind_messages_and_keeps_those_for_the_program)
{
    configure("RNDV_THRESH", "256k");
    const size_t sizes[] = {8, 3000, 100000};
    connect();
    mailbox box(*receiver, receiver->connect(sender->address()));
    std::deque<op> sends;
    for (size_t size : sizes) {
        for (carrier by : CARRIERS) {
            mailbox::send(sends.emplace_back(), by, ep, noise(size, by));
        }
    }
    sends.emplace_back().send(ep, noise(MiB), 1);
    sends.emplace_back().send_sync(ep, "sync", 2);
    expect_service();

    EXPECT_TRUE(box.letters.empty());
    for (size_t size : sizes) {
        for (carrier by : CARRIERS) {
            EXPECT_BYTES(noise(size, by), box.receive(by, size));
        }
    }
    EXPECT_BYTES(noise(MiB), op().recv(*receiver, MiB, 1).received());
    EXPECT_EQ("sync", op().recv(*receiver, 8, 2).received());
    wait_all(sends);
}

TEST_P(helper_backlog, runs_no_callback_of_the_program)
{
    configure("RNDV_THRESH", "64k");
    std::atomic<bool> may_call{true};
    std::atomic<unsigned> wrong_calls{0};
    auto check = [&, caller = std::this_thread::get_id()] {
        wrong_calls += !may_call || std::this_thread::get_id() != caller;
    };

    connect();
    node &target  = *receiver;
    ucp_ep_h back = target.connect(sender->address());
    std::optional<node> leaver(std::in_place);
    transfer(target.connect(leaver->address(), UCP_ERR_HANDLING_MODE_PEER), *leaver, 8);
    mailbox box(target);
    doorway door(target);
    generic_bytes generic;
    box.on_letter = door.on_request = generic.on_call = check;

    /* The target starts one of each kind of operation, and leaves. */
    std::deque<op> ops;
    auto watched = [&](bool is_generic) -> op & {
        op &added         = ops.emplace_back();
        added.on_callback = check;
        return is_generic ? added.datatype(generic.type) : added;
    };
    const size_t sizes[] = {8, 50000, MiB};
    for (bool is_generic : {false, true}) {
        for (size_t size : sizes) {
            watched(is_generic).recv(target, size, 1);
            watched(is_generic).send_sync(back, noise(size), 2);
        }
        watched(is_generic).flags(UCP_STREAM_RECV_FLAG_WAITALL).recv_stream(back, 8);
    }
    settle();
    {
        absence computing(target);
        may_call = false;
        for (int i = 0; i < 2; ++i) {
            for (size_t size : sizes) {
                ops.emplace_back().send(ep, noise(size), 1);
                ops.emplace_back().recv(*sender, size, 2);
            }
            mailbox::send(ops.emplace_back(), BY_STREAM, ep, noise(8));
            mailbox::send(ops.emplace_back(), BY_AM, ep, noise(8));
        }
        door.dial(*sender);
        leaver.reset();
        served_memory memory(target);
        visitor origin(ep, memory.description);
        origin.add();
        progress_for(0.03);
        origin.add();
        EXPECT_TRUE(target.failures.empty());
        may_call = true;
    }

    wait_all(ops);
    door.accept();
    EXPECT_TRUE(
        progress_until([&] { return box.letters.size() == 2 && !target.failures.empty(); }));
    EXPECT_EQ(generic.starts, generic.finishes);
    EXPECT_EQ(0u, wrong_calls);
}

TEST_P(helper_backlog, what_it_set_aside_arrives_in_order_and_before_newer_messages)
{
    const size_t count = 600;
    connect();
    mailbox box(*receiver, receiver->connect(sender->address()));
    served_memory memory(*receiver);
    std::vector<size_t> arrived, expected(count);
    std::iota(expected.begin(), expected.end(), 0);
    box.on_letter = [&] { arrived.push_back(std::stoul(box.letters.back().data)); };

    std::deque<op> ops;
    auto carrier_of = [](size_t i) { return CARRIERS[i % std::size(CARRIERS)]; };
    for (size_t i = 0; i < count; ++i) {
        if (carrier_of(i) != BY_AM) {
            op &recv         = ops.emplace_back();
            recv.on_callback = [&] { arrived.push_back(std::stoul(recv.data)); };
            (carrier_of(i) == BY_TAG) ? recv.recv(*receiver, 4, mailbox::TAG)
                                      : recv.recv_stream(box.back, 4);
        }
    }
    for (size_t i = 0; i < count; ++i) {
        if (i == count - 30) {
            absence computing(*receiver);
            visitor(ep, memory.description).add();
        }
        bytes number = std::to_string(i);
        mailbox::send(ops.emplace_back(), carrier_of(i), ep, number.append(4 - number.size(), ' '));
    }

    EXPECT_TRUE(arrived.empty());
    EXPECT_GT(ucp_worker_progress(receiver->worker), 0u);
    EXPECT_FALSE(arrived.empty());
    wait_all(ops);
    EXPECT_TRUE(progress_until([&] { return arrived.size() >= count; }));
    EXPECT_EQ(expected, arrived);
}

TEST_P(helper_backlog, a_sleeper_is_woken_for_what_it_set_aside)
{
    connect(with_wakeup());
    mailbox box(*receiver);
    served_memory memory(*receiver);
    visitor origin(ep, memory.description);
    for (bool is_armed_first : {true, false}) {
        SCOPED_TRACE(is_armed_first);
        op send;
        {
            absence computing(*receiver);
            origin.add();
            REQUIRE(wait_until([&] {
                return ucp_worker_progress(receiver->worker) == 0 &&
                       (!is_armed_first ||
                        (ucp_worker_arm(receiver->worker) == UCS_OK && !is_woken(*receiver, 0)));
            }));
            mailbox::send(send, BY_AM, ep, "wake");
            origin.add();
        }
        EXPECT_TRUE((!is_armed_first && ucp_worker_arm(receiver->worker) == UCS_ERR_BUSY) ||
                    is_woken(*receiver));
        EXPECT_EQ("wake", box.receive(BY_AM, 4));
        EXPECT_OK(send.wait());
    }
}

TEST_P(helper_backlog, what_it_did_counts_as_an_event_of_the_next_progress_call)
{
    connect(with_wakeup());
    served_memory memory(*receiver);
    visitor origin(ep, memory.description);
    origin.add();
    settle();
    {
        absence computing(*receiver);
        origin.add();
    }
    EXPECT_EQ(UCS_ERR_BUSY, ucp_worker_arm(receiver->worker));
    EXPECT_GT(ucp_worker_progress(receiver->worker), 0u);
}

TEST_P(helper_backlog, a_flush_ends_after_the_sends_that_it_finished)
{
    connect();
    transfer(ep, *receiver, 8);
    for (bool is_workers : {false, true}) {
        std::deque<op> sends;
        {
            absence computing(*sender);
            {
                absence busy(*receiver);
                while (sends.empty() || sends.back().done()) {
                    sends.emplace_back().send(ep, noise(3000), 1);
                }
            }
            for (op &send : sends) {
                ASSERT_TRUE(same_bytes(send.data, op().recv(*receiver, 3000, 1).received()));
            }
        }
        op flush;
        EXPECT_OK((is_workers ? flush.flush(*sender) : flush.flush(ep)).wait());
        EXPECT_TRUE(sends.back().done());
    }
}

TEST_P(helper_backlog, initialises_no_request_of_the_program)
{
    static std::atomic<unsigned> calls;
    node::options options;
    options.context.field_mask |= UCP_PARAM_FIELD_REQUEST_INIT;
    options.context.request_init = [](void *) { ++calls; };
    calls                        = 0;

    node origin, target(options);
    absence computing(target);
    served_memory memory(target);
    visitor(origin.connect(target.address()), memory.description).access_in_every_way(origin);
    EXPECT_EQ(0u, calls);
}

TEST_P(helper_backlog, sets_aside_no_more_than_the_unexpected_limit)
{
    const size_t size = 8000, most_in_a_lane = 16 * MiB;
    /* What waits in a verbs lane is on the heap too. */
    const size_t most_on_the_heap = (4 * MiB) + (contains(GetParam(), "_v") ? 512 * size : 0);
    configure("UNEXPECTED_LIMIT", "1m");
    for (carrier by : CARRIERS) {
        SCOPED_TRACE(by);
        connect();
        mailbox box(*receiver, receiver->connect(sender->address()));
        expect_service();

        size_t count = 0, heap = heap_bytes();
        std::optional<op> send;
        {
            absence computing(*receiver);
            do {
                ASSERT_LT(count * size, MiB + most_in_a_lane);
                mailbox::send(send.emplace(), by, ep, noise(size, count++));
            } while (progress_until([&] { return send->done(); }, 0.05));
            /* A pause for tagged messages comes too late for those that are on their way. */
            EXPECT_LE(heap_bytes(), heap + ((by == BY_TAG) ? most_in_a_lane : most_on_the_heap));
        }
        for (size_t i = 0; i < count; ++i) {
            ASSERT_TRUE(same_bytes(noise(size, i), box.receive(by, size)));
        }
        EXPECT_OK(send->wait());
        send.reset();
        expect_service();
    }
}

TEST_P(helper_backlog, has_room_again_once_the_program_has_read_its_stream_with_no_progress_call)
{
    const size_t size = 8000;
    configure("UNEXPECTED_LIMIT", "1m");
    for (bool is_borrowed : {false, true}) {
        SCOPED_TRACE(is_borrowed);
        connect();
        ucp_ep_h back = receiver->connect(sender->address());
        served_memory memory(*receiver);
        visitor origin(ep, memory.description);
        origin.add();
        settle();

        absence computing(*receiver);
        std::deque<op> ops;
        do {
            ASSERT_LT(ops.size() / 2 * size, 2 * MiB);
            ops.emplace_back().send_stream(ep, noise(size));
            origin.start_adding(ops.emplace_back());
        } while (progress_until([&] { return ops.back().done(); }, 0.1));

        size_t length;
        if (is_borrowed) {
            while (void *data = ucp_stream_recv_data_nb(back, &length)) {
                ucp_stream_data_release(back, data);
            }
        } else {
            ops.emplace_back().recv_stream(back, 2 * MiB);
        }
        EXPECT_EQ(1 + (ops.size() / 2), origin.add());
    }
}
