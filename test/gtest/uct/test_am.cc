/*
 * test_am.cc - active messages, the pending queue and events, between two entities of one process.
 */
#include "uct_test.h"

#include <cstring>
#include <deque>
#include <poll.h>
#include <random>
#include <utility>

class uct_am : public uct_test
{
protected:
    enum form {
        SHORT,
        SHORT_IOV,
        BCOPY,
        ZCOPY
    };

    /* Bounds the time that a test takes where the transport has no limit. */
    size_t max_length(form how) const
    {
        const auto &cap = sender->attr.cap.am;
        size_t max      = (how == ZCOPY)   ? cap.max_zcopy
                          : (how == BCOPY) ? cap.max_bcopy
                                           : cap.max_short;
        return std::min<size_t>(max, 2 << 20);
    }

    size_t min_length(form how) const
    {
        return (how == SHORT)   ? sizeof(uint64_t)
               : (how == ZCOPY) ? sender->attr.cap.am.min_zcopy
                                : 0;
    }

    ucs_status_t send_short(const std::string &data, uint8_t id)
    {
        uint64_t header;
        memcpy(&header, data.data(), sizeof(header));
        return uct_ep_am_short(ep, id, header, data.data() + sizeof(header),
                               data.size() - sizeof(header));
    }

    ucs_status_t send_short_iov(const std::string &data, uint8_t id)
    {
        char *start      = const_cast<char *>(data.data());
        size_t first     = data.size() / 3;
        uct_iov_t iov[2] = {{start, first, nullptr, 0, 1},
                            {start + first, data.size() - first, nullptr, 0, 1}};
        return uct_ep_am_short_iov(ep, id, iov, 2);
    }

    ucs_status_t send_zcopy(const std::string &data, uint8_t id)
    {
        const auto &cap = sender->attr.cap.am;
        size_t header   = std::min((data.size() - cap.min_zcopy) / 2, cap.max_hdr);
        buffer source(*sender, data.size() + 1);

        data.copy(source.data(), data.size());
        auto iov = source.split(header, data.size() - header, 1 + data.size() % cap.max_iov);
        ucs_status_t status = sender->complete([&](uct_completion_t *comp) {
            /* The header belongs to the caller again as soon as the call returns. */
            std::string copy = data.substr(0, header);
            return uct_ep_am_zcopy(ep, id, copy.data(), header, iov.data(), iov.size(), 0, comp);
        });
        memset(source.data(), 0, data.size());
        return status;
    }

    void send(form how, const std::string &data, uint8_t id = 0)
    {
        if (how == BCOPY) {
            sender->send(ep, data, id);
        } else if (how == ZCOPY) {
            MUST(send_zcopy(data, id));
        } else {
            MUST(ucs_status_t(sender->retry(
                [&] { return (how == SHORT) ? send_short(data, id) : send_short_iov(data, id); })));
        }
        sent.push_back({id, data});
    }

    void expect_all_arrived()
    {
        ASSERT_TRUE(wait_for_messages(sent.size())) << receiver->received.size() << " arrived";
        settle();
        ASSERT_EQ(sent.size(), receiver->received.size());
        for (size_t i = 0; i < sent.size(); i++) {
            const message &got = receiver->received[i];
            ASSERT_EQ(sent[i].id, got.id) << "message " << i;
            ASSERT_EQ(sent[i].data.size(), got.data.size()) << "message " << i;
            ASSERT_TRUE(sent[i].data == got.data) << "message " << i << " has wrong bytes";
        }
    }

    void check_every_size(form how)
    {
        for (size_t size : sizes_between(min_length(how), max_length(how))) {
            send(how, bytes(size, size), size % UCT_AM_ID_MAX);
        }
        expect_all_arrived();
    }

    std::vector<message> sent;
};

TEST_P(uct_am, short_of_every_size_arrives_intact)
{
    start();
    check_every_size(SHORT);
}

TEST_P(uct_am, short_iov_of_every_size_arrives_intact)
{
    start();
    check_every_size(SHORT_IOV);
}

TEST_P(uct_am, bcopy_of_every_size_arrives_intact)
{
    start();
    check_every_size(BCOPY);
}

TEST_P(uct_am, mixed_forms_arrive_once_and_in_order)
{
    start();
    std::mt19937 random(1);
    unsigned forms = sender->has(UCT_IFACE_FLAG_AM_ZCOPY) ? 4 : 3;

    for (unsigned i = 0; i < 1000; i++) {
        /* A zcopy waits for its completion, so keep them rare enough for queues to build up. */
        auto how   = form(random() % ((i % 16 == 0) ? forms : 3));
        size_t max = std::min<size_t>(max_length(how), 1 << (4 + random() % 12));
        send(how, bytes(std::max(min_length(how), random() % (max + 1)), i), i % UCT_AM_ID_MAX);
    }
    expect_all_arrived();
}

TEST_P(uct_am, a_burst_with_the_more_flag_arrives_whole)
{
    start();
    send(BCOPY, "connected");
    for (unsigned i = 1; i <= 8; i++) {
        sent.push_back({0, bytes(40, i)});
        unsigned flags = (i < 8) ? UCT_SEND_FLAG_MORE : 0;
        ASSERT_EQ(40, sender->retry([&] { return try_send(ep, sent.back().data, 0, flags); }));
    }
    expect_all_arrived();
}

TEST_P(uct_am, bad_id_or_length_is_refused_and_the_endpoint_lives_on)
{
    start();
    send(BCOPY, "before");
    {
        log_capture log;
        std::string too_long(sender->attr.cap.am.max_short + 1, 'x');

        EXPECT_STATUS(UCS_ERR_INVALID_PARAM, send_short("12345678", UCT_AM_ID_MAX));
        EXPECT_STATUS(UCS_ERR_INVALID_PARAM, try_send(ep, "x", UCT_AM_ID_MAX));
        EXPECT_STATUS(UCS_ERR_INVALID_PARAM, send_short(too_long, 0));
        EXPECT_STATUS(UCS_ERR_INVALID_PARAM, send_short_iov(too_long, 0));
        EXPECT_EQ(4u, log.count("over the limit")) << log.text();
    }
    send(BCOPY, "after");
    expect_all_arrived();
}

TEST_P(uct_am, message_without_a_handler_is_dropped_with_a_warning)
{
    start();
    log_capture log;

    MUST(uct_iface_set_am_handler(receiver->iface, 7, nullptr, nullptr, 0));
    sender->send(ep, "lost", 7);
    send(BCOPY, "kept");
    expect_all_arrived();
    EXPECT_EQ(1u, log.count("id 7 has no handler")) << log.text();
}

TEST_P(uct_am, kept_descriptors_stay_intact_and_have_their_headroom)
{
    options options;
    options.rx_headroom = 72;
    start(options);

    std::vector<std::pair<char *, size_t>> kept;
    receiver->on_message = [&](void *data, size_t, unsigned flags) {
        if (!(flags & UCT_CB_PARAM_FLAG_DESC)) {
            return UCS_OK;
        }
        kept.push_back({static_cast<char *>(data) - 72, receiver->received.size() - 1});
        pattern_fill(kept.back().first, 72, kept.back().second);
        return UCS_INPROGRESS;
    };

    for (unsigned i = 0; i < 600; i++) {
        send(BCOPY, bytes((i % 3 == 0) ? 16 : std::min<size_t>(max_length(BCOPY), 16384), i));
    }
    expect_all_arrived();
    for (auto [desc, index] : kept) {
        const std::string &data = sent[index].data;
        EXPECT_TRUE(pattern_check(desc, 72, index));
        EXPECT_EQ(0, memcmp(desc + 72, data.data(), data.size())) << "message " << index;
        uct_iface_release_desc(desc);
    }

    receiver->on_message = nullptr;
    send(BCOPY, bytes(max_length(BCOPY), 0));
    expect_all_arrived();
}

TEST_P(uct_am, descriptors_have_the_alignment_that_was_asked_for)
{
    options options;
    options.rx_headroom     = 24;
    options.am_alignment    = 256;
    options.am_align_offset = 16;
    start(options);

    receiver->on_message = [&](void *data, size_t, unsigned flags) {
        if ((flags & UCT_CB_PARAM_FLAG_DESC) || is_self()) {
            EXPECT_EQ(0u, (reinterpret_cast<uintptr_t>(data) + 16) % 256);
        }
        return UCS_OK;
    };
    check_every_size(BCOPY);
}

TEST_P(uct_am, handlers_run_only_inside_progress)
{
    start();
    sender->partner = nullptr;
    send(BCOPY, "hello");
    uct_iface_progress_disable(receiver->iface, UCT_PROGRESS_SEND | UCT_PROGRESS_RECV);
    settle();
    EXPECT_EQ(0u, receiver->received.size());

    uct_iface_progress_enable(receiver->iface, UCT_PROGRESS_SEND | UCT_PROGRESS_RECV);
    expect_all_arrived();
}

TEST_P(uct_am, iface_progress_works_without_the_workers_queue)
{
    start();
    uct_iface_progress_disable(receiver->iface, UCT_PROGRESS_SEND | UCT_PROGRESS_RECV);
    send(BCOPY, "hello");
    EXPECT_TRUE(wait_until([&] {
        uct_iface_progress(receiver->iface);
        return receiver->received.size() == 1;
    }));
}

TEST_P(uct_am, message_after_a_long_silence_arrives)
{
    start();
    for (unsigned round = 0; round < 3; round++) {
        for (unsigned i = 0; i < 20000; i++) {
            receiver->progress();
        }
        send(SHORT, bytes(8, round));
        expect_all_arrived();
    }
}

TEST_P(uct_am, handler_may_create_an_endpoint_and_send)
{
    start();
    uct_ep_h back = nullptr;
    ssize_t result;

    receiver->on_message = [&](void *, size_t, unsigned) {
        if (back == nullptr) {
            back   = receiver->connect(*sender);
            result = try_send(back, "pong", 1);
        }
        return UCS_OK;
    };
    sender->send(ep, "ping");
    ASSERT_TRUE(progress_until([&] { return back != nullptr; }));
    if (result == UCS_ERR_NO_RESOURCE) {
        receiver->send(back, "pong", 1);
    }
    ASSERT_TRUE(progress_until(
        [&] { return !sender->received.empty() && sender->received.back().data == "pong"; }));
}

TEST_P(uct_am, each_endpoint_is_a_source_of_its_own)
{
    start();
    std::vector<uct_ep_h> eps = {ep};
    while (eps.size() < 20) {
        eps.push_back(sender->connect(*receiver));
    }
    for (unsigned i = 0; i < 200; i++) {
        sender->send(eps[i % 20], std::to_string(i / 20), i % 20);
    }
    ASSERT_TRUE(wait_for_messages(200));

    std::map<uint64_t, std::vector<message>> by_owner;
    for (const message &got : receiver->received) {
        by_owner[got.owner].push_back(got);
    }
    ASSERT_EQ(20u, by_owner.size());
    for (const auto &[owner, list] : by_owner) {
        for (size_t i = 0; i < list.size(); i++) {
            EXPECT_EQ(list[0].id, list[i].id);
            EXPECT_EQ(std::to_string(i), list[i].data);
        }
    }
}

TEST_P(uct_am, source_names_the_local_endpoint_only_if_connected_to_one)
{
    start();
    receiver->on_message = [&](void *, size_t, unsigned) {
        EXPECT_EQ(GetParam().to_ep, uct_ext_iface(receiver->iface)->source->ep != nullptr);
        return UCS_OK;
    };
    send(BCOPY, "hello");
    expect_all_arrived();
}

TEST_P(uct_am, accepted_messages_outlive_their_endpoint_and_then_the_source_closes)
{
    start();
    sender->partner = nullptr;
    send(BCOPY, "first");
    for (unsigned i = 0; i < 100; i++) {
        std::string data = bytes((i % 2) ? 16 : max_length(BCOPY), i);
        if (try_send(ep, data) >= 0) {
            sent.push_back({0, data});
        }
    }
    sender->destroy(ep);

    ASSERT_TRUE(receiver->progress_until([&] { return !receiver->closed.empty(); }))
        << receiver->received.size() << " of " << sent.size() << " arrived";
    expect_all_arrived();
    ASSERT_EQ(1u, receiver->closed.size());
    EXPECT_EQ(1u, receiver->closed[0].first);
    EXPECT_EQ(sent.size(), receiver->closed[0].second);
}

TEST_P(uct_am, refused_source_fails_its_own_endpoint_and_no_other)
{
    start();
    if (uct_ext_iface(receiver->iface)->ext_ops->source_refuse == nullptr) {
        GTEST_SKIP() << "an endpoint of this transport always has a way back";
    }
    receiver->on_message = [&](void *, size_t, unsigned) {
        if (receiver->received.back().data == "refuse") {
            uct_source_refuse(receiver->iface, uct_ext_iface(receiver->iface)->source);
        }
        return UCS_OK;
    };

    /* Its successor takes its number before the refusal comes. */
    uct_ep_h gone = sender->connect(*receiver);
    sender->send(gone, "refuse");
    sender->destroy(gone);
    uct_ep_h successor = sender->connect(*receiver);
    sender->send(successor, "keep");
    sender->send(ep, "refuse");

    ASSERT_TRUE(progress_until([&] { return !sender->errors.empty(); }));
    sender->send(successor, "still here");
    ASSERT_TRUE(wait_for_messages(4));
    settle();
    ASSERT_EQ(1u, sender->errors.size());
    EXPECT_EQ(ep, sender->errors[0].first);
    EXPECT_STATUS(UCS_ERR_CONNECTION_RESET, sender->errors[0].second);
}

TEST_P(uct_am, source_without_an_owner_closes_unannounced)
{
    start();
    receiver->on_message = [&](void *, size_t, unsigned) {
        uct_ext_iface(receiver->iface)->source->owner = 0;
        return UCS_OK;
    };
    send(BCOPY, "hello");
    sender->destroy(ep);
    expect_all_arrived();
    EXPECT_TRUE(receiver->closed.empty());
}

TEST_P(uct_am, new_endpoint_never_inherits_a_closed_source)
{
    start();
    for (unsigned round = 1; round <= 20; round++) {
        send(BCOPY, "hello");
        sender->destroy(ep);
        ASSERT_TRUE(progress_until([&] { return receiver->closed.size() == round; }));
        EXPECT_EQ(round, receiver->received.back().owner);
        ep = sender->connect(*receiver);
    }
}

TEST_P(uct_am, cancelled_source_says_so_while_its_messages_remain)
{
    start();
    if (uct_ext_iface(receiver->iface)->ext_ops->source_is_closing == nullptr) {
        GTEST_SKIP() << "the transport cannot tell";
    }

    std::vector<bool> closing;
    receiver->on_message = [&](void *, size_t, unsigned) {
        uct_source_t *source = uct_ext_iface(receiver->iface)->source;
        closing.push_back(uct_source_is_closing(receiver->iface, source));
        return UCS_OK;
    };
    send(BCOPY, "open");
    expect_all_arrived();
    send(BCOPY, "cancelled");
    ASSERT_STATUS(UCS_OK, uct_ep_flush(ep, UCT_FLUSH_FLAG_CANCEL, nullptr));
    expect_all_arrived();
    EXPECT_EQ((std::vector<bool>{false, true}), closing);
}

TEST_P(uct_am, connecting_and_flushing_need_no_progress_from_the_peer)
{
    start();
    sender->partner = nullptr;
    send(BCOPY, "hello");
    EXPECT_STATUS(UCS_OK, sender->flush(ep));
    EXPECT_TRUE(sender->progress_until(
        [&] { return uct_iface_flush(sender->iface, 0, nullptr) == UCS_OK; }));
    expect_all_arrived();
}

static bool is_readable(int fd, int milliseconds)
{
    pollfd request = {fd, POLLIN};
    return poll(&request, 1, milliseconds) == 1;
}

/* Sleeps as an application would. False if a message came that the descriptor did not announce. */
static bool sleep_until_received(entity &entity, int fd, size_t count)
{
    while (entity.progress(), entity.received.size() < count) {
        if (uct_iface_event_arm(entity.iface, UCT_EVENT_RECV) == UCS_OK &&
            !is_readable(fd, default_deadline * 1000)) {
            return false;
        }
    }
    return true;
}

TEST_P(uct_am, armed_receiver_is_quiet_until_a_message_wakes_it)
{
    start();
    int fd;
    MUST(uct_iface_event_fd_get(receiver->iface, &fd));
    sender->partner = nullptr;

    for (unsigned i = 1; i <= 20; i++) {
        ASSERT_TRUE(receiver->progress_until([&] {
            return uct_iface_event_arm(receiver->iface, UCT_EVENT_RECV) == UCS_OK &&
                   !is_readable(fd, 0);
        }));
        send((i % 2) ? SHORT : BCOPY, bytes(16, i));
        ASSERT_TRUE(is_readable(fd, default_deadline * 1000));
        ASSERT_TRUE(sleep_until_received(*receiver, fd, i));
    }
}

TEST_P(uct_am, message_sent_before_arming_is_not_slept_through)
{
    start();
    int fd;
    MUST(uct_iface_event_fd_get(receiver->iface, &fd));
    sender->partner = nullptr;

    for (unsigned i = 1; i <= 3; i++) {
        send(BCOPY, "early");
        MUST(is_self() ? UCS_OK : sender->flush(ep));
        ucs_status_t status = uct_iface_event_arm(receiver->iface, UCT_EVENT_RECV);
        ASSERT_TRUE(status == UCS_ERR_BUSY || is_readable(fd, default_deadline * 1000));
        ASSERT_TRUE(sleep_until_received(*receiver, fd, i));
    }
}

UCT_INSTANTIATE(uct_am, resources_with(UCT_IFACE_FLAG_AM_BCOPY));

class uct_am_zcopy : public uct_am
{
protected:
    void check_cancelled_by(const std::function<void()> &cancel)
    {
        start();
        send(BCOPY, "connected");
        expect_all_arrived();

        buffer source(*sender, max_length(ZCOPY));
        uct_iov_t iov = source.iov(0, max_length(ZCOPY));
        std::deque<completion> comps;
        for (unsigned i = 0; i < 64; i++) {
            if (uct_ep_am_zcopy(ep, 0, nullptr, 0, &iov, 1, 0, &comps.emplace_back()) !=
                UCS_INPROGRESS) {
                comps.pop_back();
            }
        }

        cancel();
        for (const completion &comp : comps) {
            EXPECT_EQ(0, comp.count);
        }
        if (ep != nullptr) {
            sender->destroy(ep);
        }
        settle();
        for (const completion &comp : comps) {
            EXPECT_EQ(1u, comp.calls);
            EXPECT_STATUS(UCS_ERR_CANCELED, comp.status);
        }
    }
};

TEST_P(uct_am_zcopy, every_size_arrives_intact)
{
    start();
    check_every_size(ZCOPY);
}

TEST_P(uct_am_zcopy, cancel_ends_every_completion_before_it_returns)
{
    check_cancelled_by([&] { MUST(uct_ep_flush(ep, UCT_FLUSH_FLAG_CANCEL, nullptr)); });
}

TEST_P(uct_am_zcopy, destroy_cancels_every_completion_before_it_returns)
{
    check_cancelled_by([&] { sender->destroy(std::exchange(ep, nullptr)); });
}

UCT_INSTANTIATE(uct_am_zcopy, resources_with(UCT_IFACE_FLAG_AM_ZCOPY));
