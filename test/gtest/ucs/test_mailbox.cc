/*
 * test_mailbox.cc - the hand-over of work to the thread that makes progress.
 */
#include <common/test.h>

#include <ucs/async/mailbox.h>

#include <atomic>
#include <deque>
#include <poll.h>
#include <sys/eventfd.h>
#include <thread>
#include <unistd.h>

namespace
{

struct letter : ucs_mail_t {
    explicit letter(std::function<void()> action = [] {}) : action(action)
    {
        ucs_mail_init(this, [](ucs_mail_t *mail) {
            /* A copy, since the action may delete the letter. */
            std::function<void()> copy = static_cast<letter *>(mail)->action;

            copy();
            return 1u;
        });
    }

    std::function<void()> action;
};

class mailbox : public testing::Test
{
protected:
    mailbox()
    {
        EXPECT_EQ(UCS_OK, ucs_callbackq_init(&queue));
        ucs_mailbox_init(&box, &queue, wake, this);
    }

    ~mailbox() override
    {
        ucs_mailbox_cleanup(&box);
        ucs_callbackq_cleanup(&queue);
        close(wake_fd);
    }

    static void wake(void *self)
    {
        eventfd_write(static_cast<mailbox *>(self)->wake_fd, 1);
    }

    eventfd_t take_wakeups()
    {
        eventfd_t count = 0;

        eventfd_read(wake_fd, &count);
        return count;
    }

    void post(letter &mail)
    {
        ucs_mailbox_post(&box, &mail);
    }

    unsigned progress()
    {
        return ucs_callbackq_dispatch(&queue);
    }

    ucs_callbackq_t queue;
    ucs_mailbox_t box;
    int wake_fd = eventfd(0, EFD_NONBLOCK);
    std::string order;
    letter a{[this] { order += 'a'; }}, b{[this] { order += 'b'; }}, c{[this] { order += 'c'; }};
};

} // namespace

TEST_F(mailbox, runs_mail_in_order_and_counts_a_second_post_once)
{
    for (letter *mail : {&b, &a, &b, &c}) {
        post(*mail);
    }
    EXPECT_TRUE(ucs_mailbox_has_mail(&box));
    EXPECT_EQ(1u, take_wakeups());
    EXPECT_EQ(3u, progress());
    EXPECT_EQ("bac", order);
    EXPECT_FALSE(ucs_mailbox_has_mail(&box));
}

TEST_F(mailbox, leaves_the_progress_queue_when_empty)
{
    EXPECT_EQ(nullptr, queue.fast_elems[0].cb);
    post(a);
    post(b);
    EXPECT_EQ(2u, progress());
    EXPECT_EQ(0u, progress());
    EXPECT_EQ(nullptr, queue.fast_elems[0].cb);
}

TEST_F(mailbox, handler_may_free_its_mail_and_cancel_another)
{
    letter *first = new letter([&] {
        EXPECT_FALSE(ucs_mailbox_cancel(&box, first));
        EXPECT_TRUE(ucs_mailbox_cancel(&box, &a));
        delete first;
    });

    post(*first);
    post(a);
    post(b);
    EXPECT_EQ(2u, progress());
    EXPECT_EQ("b", order);
}

TEST_F(mailbox, reposted_mail_waits_for_the_next_progress)
{
    letter again([&] { post(again); });

    post(again);
    post(a);
    EXPECT_EQ(2u, progress());
    EXPECT_EQ(1u, progress());
    EXPECT_TRUE(ucs_mailbox_cancel(&box, &again));
    EXPECT_EQ(0u, progress());
}

TEST_F(mailbox, handler_that_calls_progress_reaches_the_mail_behind_it)
{
    letter nested([&] { EXPECT_EQ(1u, progress()); });

    post(nested);
    post(a);
    progress();
    EXPECT_EQ("a", order);
}

TEST_F(mailbox, flood_is_run_in_batches)
{
    std::deque<letter> flood(UCS_MAILBOX_BATCH + 3);

    for (letter &mail : flood) {
        post(mail);
    }
    EXPECT_EQ(unsigned(UCS_MAILBOX_BATCH), progress());
    EXPECT_TRUE(ucs_mailbox_has_mail(&box));
    EXPECT_EQ(3u, progress());
}

TEST_F(mailbox, cleanup_cancels_and_one_without_a_queue_is_run_by_its_owner)
{
    post(a);
    ucs_mailbox_cleanup(&box);
    ucs_mailbox_init(&box, nullptr, nullptr, nullptr);
    post(b);
    post(a);
    EXPECT_EQ(0u, progress());
    EXPECT_EQ(2u, ucs_mailbox_run(&box));
    EXPECT_EQ("ba", order);
}

TEST_F(mailbox, sleeper_misses_no_mail_from_other_threads)
{
    constexpr unsigned senders = 3, each = 3000;
    std::deque<letter> letters;
    std::vector<std::thread> threads;
    unsigned next[senders] = {}, received = 0;

    for (unsigned i = 0; i < senders * each; ++i) {
        letters.emplace_back([&, i] { EXPECT_EQ(i % each, next[i / each]++); });
    }
    for (unsigned sender = 0; sender < senders; ++sender) {
        threads.emplace_back([&, sender] {
            for (unsigned i = 0; i < each; ++i) {
                post(letters[sender * each + i]);
            }
        });
    }

    for (pollfd fd = {wake_fd, POLLIN, 0}; received < senders * each; received += progress()) {
        take_wakeups();
        if (!ucs_mailbox_has_mail(&box) && (poll(&fd, 1, default_deadline * 1000) == 0)) {
            ADD_FAILURE() << "no wake-up came after " << received << " letters";
            break;
        }
    }
    for (std::thread &thread : threads) {
        thread.join();
    }
}
