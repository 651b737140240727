/*
 * test_budget.cc - when the budget for unexpected messages yields to a sender that it holds back.
 */
#include "ucp_scene.h"

UCP_SUITE(budget, ON_PEERS);

TEST_P(budget, by_default_yields_in_silence)
{
    const size_t size = 8000, count = 72 * MiB / size;
    connect();
    for (size_t i = 0; i < count; ++i) {
        REQUIRE_OK(op().send(ep, noise(size, i), 1).wait());
        progress();
    }
    for (size_t i = 0; i < count; ++i) {
        ASSERT_TRUE(same_bytes(noise(size, i), op().recv(*receiver, size, 1).received()));
    }
}

TEST_P(budget, yields_although_newer_messages_keep_being_matched)
{
    configure("UNEXPECTED_LIMIT", "64k");
    connect();
    std::deque<op> sends;
    fill_budget(ep, sends);

    for (double deadline = now() + default_deadline; !sends.back().done();) {
        ASSERT_LT(now(), deadline) << "heartbeats starve the held send";
        transfer(ep, *receiver, 1);

        op unexpected;
        unexpected.send(ep, "beat", 1);
        receiver->await_message(1);
        EXPECT_EQ("beat", op().recv(*receiver, 8, 1).received());
        EXPECT_OK(unexpected.wait());
        progress_for(0.01);
    }
    wait_all(sends);
    EXPECT_TRUE(logged_once("UCX_UNEXPECTED_LIMIT"));
}

TEST_P(budget, lets_a_send_pass_that_must_complete_in_its_call)
{
    configure("UNEXPECTED_LIMIT", "16k");
    connect();
    const ucp_request_param_t now = {UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL};
    for (uint64_t i = 0; i < 2000; ++i) {
        ASSERT_TRUE(
            progress_until([&] { return ucp_tag_send_nbx(ep, &i, 8, 1, &now) == nullptr; }));
        progress();
    }
}

/* These take seconds, and do not depend on the transport. */
UCP_SUITE(budget_setting, ON_POSIX);

TEST_P(budget_setting, is_auto_by_default)
{
    ucp_config_t *config;
    REQUIRE_OK(ucp_config_read(nullptr, nullptr, &config));
    std::string text =
        printed([&](FILE *out) { ucp_config_print(config, out, "", UCS_CONFIG_PRINT_CONFIG); });
    ucp_config_release(config);
    EXPECT_TRUE(contains(text, "UCX_UNEXPECTED_LIMIT=auto"));
}

TEST_P(budget_setting, a_given_limit_holds_for_a_second_warns_once_and_doubles)
{
    configure("UNEXPECTED_LIMIT", "256k");
    connect();
    std::deque<op> sends;
    double start = now(); /* Before the hold begins, so that no delay can make it look shorter. */
    fill_budget(ep, sends);
    const size_t first_limit = sends.size();

    for (size_t factor : {2, 4}) {
        REQUIRE_OK(sends.back().wait());
        EXPECT_GE(now() - start, 1);
        settle();
        start = now();
        fill_budget(ep, sends);
        EXPECT_NEAR(factor, double(sends.size()) / first_limit, 0.4);
    }
    EXPECT_TRUE(logged_once("UCX_UNEXPECTED_LIMIT"));
}

TEST_P(budget_setting, a_given_limit_holds_while_older_messages_are_being_matched)
{
    configure("UNEXPECTED_LIMIT", "256k");
    connect();
    std::deque<op> sends;
    fill_budget(ep, sends);
    for (int i = 0; i < 100; ++i) {
        sends.emplace_back().send(ep, noise(1000), FILLER_TAG);
    }

    for (int i = 0; i < 13; ++i) {
        double start = now();
        EXPECT_BYTES(noise(1000, i), op().recv(*receiver, 1000, FILLER_TAG).received());
        progress_for(0.1);
        if (now() - start > 0.7) {
            take_log();
            GTEST_SKIP() << "this process was kept from running for most of a second";
        }
    }
    EXPECT_FALSE(sends.back().done());
}
