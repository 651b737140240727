/*
 * ucp_fabric.h - what the tests of UCP on the simulated fabric share. test/fabric/run supplies
 * that.
 */
#ifndef UCP_FABRIC_H
#define UCP_FABRIC_H

#include "ucp_test.h"

#include <common/fabric.h>

struct fabric : ucp_test {
    void TearDown() override
    {
        ucp_test::TearDown();
        build([](auto &) {}, getenv("WEFT_TEST_FABRIC"));
    }

    static void build(const std::function<void(fabric_profile_t &)> &change,
                      const char *name = "infiniband")
    {
        fabric_profile_t profile = SIMULATED(fabric_profile)(name);

        change(profile);
        SIMULATED(fabric_build)(&profile);
    }

    static void build_two_cards()
    {
        build([](auto &profile) { profile.cards = 2; });
    }

    /* In a process of its own, since some things are said only once in each. */
    void afresh(const std::function<void()> &body)
    {
        child([&](side_channel &) {
            body();
            disconnect();

            /* A node's async thread may tell of a port after the traffic has left that. */
            for (const std::string &message : take_log()) {
                EXPECT_TRUE(contains(message, "port error")) << message;
            }
        }).join();
    }
};

inline fabric_counts_t counts()
{
    return SIMULATED(fabric_counts)();
}

inline node::options in_job(size_t ranks, size_t local_rank = 0)
{
    node::options options;

    options.context.field_mask |= UCP_PARAM_FIELD_ESTIMATED_NUM_EPS |
                                  UCP_PARAM_FIELD_ESTIMATED_NUM_PPN | UCP_PARAM_FIELD_NODE_LOCAL_ID;
    options.context.estimated_num_eps = ranks;
    options.context.estimated_num_ppn = std::min<size_t>(ranks, 128);
    options.context.node_local_id     = local_rank;
    return options;
}

inline std::string lane_of(ucp_ep_h ep)
{
    ucp_transport_entry_t entry;
    ucp_ep_attr_t attr = {UCP_EP_ATTR_FIELD_TRANSPORTS};

    attr.transports = {&entry, 1, sizeof(entry)};
    REQUIRE_OK(ucp_ep_query(ep, &attr));
    return std::string(entry.transport_name) + "/" + entry.device_name;
}

inline bool is_on_rc(ucp_ep_h ep)
{
    return contains(lane_of(ep), "rc_verbs");
}

/* Messages of mixed sizes under one tag, which must arrive once each and in order. */
inline void expect_ordered_burst(ucp_ep_h ep, node &to, size_t count, size_t most = 30000)
{
    std::deque<op> sends, receives;
    dice sizes(count);

    for (size_t i = 0; i < count; ++i) {
        size_t size = 8 + ((i % 8 == 7) ? sizes.below(most) : sizes.below(200));

        receives.emplace_back().recv(to, size, 1);
        sends.emplace_back().send(ep, noise(size, i), 1);
        if (i % 16 == 0) {
            progress();
        }
    }
    EXPECT_OK(op().flush(ep).wait());
    for (size_t i = 0; i < count; ++i) {
        ASSERT_TRUE(same_bytes(sends[i].data, receives[i].received())) << "message " << i;
    }
    wait_all(sends);
    settle();
    ucp_tag_recv_info_t info;
    EXPECT_EQ(nullptr, ucp_tag_probe_nb(to.worker, 1, FULL_TAG, 0, &info)) << "one came twice";
}

inline void make_busy(ucp_ep_h ep)
{
    std::deque<op> sends;

    for (int i = 0; i < 300; ++i) {
        sends.emplace_back().send(ep, "x", 2);
    }
    wait_all(sends);
}

inline void promote(ucp_ep_h ep)
{
    REQUIRE(progress_until([&] { return make_busy(ep), is_on_rc(ep); }));
}

inline std::vector<std::string> with_rc()
{
    std::vector<std::string> found;

    for (const std::string &tls : transports(ON_NET)) {
        if (tls.find("rc_v") == 0 && getenv("WEFT_TEST_FABRIC") != nullptr) {
            found.push_back(tls);
        }
    }
    return found;
}

#endif
