#include "tool.h"

#include <map>

/* The tests of a layer, as --help lists them. */
static std::vector<std::string> listed_tests(const std::string &layer)
{
    std::string help = run("ucx_perftest --help").out;
    std::vector<std::string> tests;

    for (const std::string &line : split(help.substr(help.find("\nTests:\n")), '\n')) {
        std::vector<std::string> words = split(line, ' ');
        if (words.size() > 1 && words[1] == layer) {
            tests.push_back(words[0]);
        }
    }
    return tests;
}

/* Runs the lines as one batch, with every byte checked. */
static void expect_all_pass(const std::string &command, const std::vector<std::string> &lines)
{
    std::string batch;
    for (const std::string &line : lines) {
        batch += "name " + line + "\n";
    }

    outcome result = run(command + " -b /dev/stdin -n 6 -w 1 -O 4 --check -v -f", batch);
    EXPECT_EQ(0, result.status) << result << batch;
    EXPECT_EQ("", result.err);
    EXPECT_EQ(lines.size() + 1, split(result.out, '\n').size()) << result;
}

class perftest_on : public testing::TestWithParam<std::string>
{
protected:
    void SetUp() override
    {
        outcome result = run("ucx_info -d -t " + GetParam());
        if ((has(GetParam(), "verbs") || GetParam() == "cma") && has(result.err, "has no")) {
            GTEST_SKIP() << "this host has no device for it";
        }
        ASSERT_EQ(0, result.status) << result;
        abilities = result.out;
    }

    bool offers(const std::string &ability) const
    {
        return has(abilities, " " + ability + ":");
    }

    std::string perftest() const
    {
        return (GetParam() == "self") ? "ucx_perftest -l" : "ucx_perftest --local";
    }

    /* CMA carries no messages, and RC cannot connect by itself, so each needs a partner. */
    std::string ucp_perftest() const
    {
        const char *partner = (GetParam() == "cma")        ? ",posix"
                              : (GetParam() == "rc_verbs") ? ",ud_verbs"
                                                           : "";

        return "UCX_TLS=" + GetParam() + partner + " " + perftest();
    }

private:
    std::string abilities;
};

TEST_P(perftest_on, every_uct_test_moves_the_right_data)
{
    const std::map<std::string, std::string> atomics = {{"add", "atomic_add"},
                                                        {"fadd", "atomic_fadd"},
                                                        {"swap", "atomic_swap"},
                                                        {"cswap", "atomic_cswap"}};
    std::vector<std::string> lines;

    for (const std::string &test : listed_tests("UCT")) {
        std::string op = split(test, '_')[0];

        if (atomics.count(op) != 0 && offers(atomics.at(op))) {
            lines.push_back("-t " + test);
        }
        for (std::string layout : {"short", "bcopy", "zcopy"}) {
            if (offers(op + "_" + layout)) {
                lines.push_back("-t " + test + " -D " + layout +
                                (layout == "short" ? " -s 19" : " -s 701"));
            }
        }
        if (op == "am" && offers("am_short")) {
            lines.push_back("-t " + test + " -D shortiov -s 3,9");
        }
    }
    ASSERT_GE(lines.size(), 4u);
    expect_all_pass(perftest() + " -x " + GetParam() + (GetParam() == "tcp" ? " -d lo" : ""),
                    lines);
}

TEST_P(perftest_on, every_ucp_test_moves_the_right_data)
{
    std::vector<std::string> lines;

    for (const std::string &test : listed_tests("UCP")) {
        bool is_atomic = has(test, "add") || has(test, "swap");

        lines.push_back("-t " + test);
        lines.push_back("-t " + test + (is_atomic ? " -s 4" : " -s 300001"));
    }
    ASSERT_EQ(30u, lines.size());
    expect_all_pass(ucp_perftest(), lines);
}

TEST_P(perftest_on, every_ucp_option_moves_the_right_data)
{
    expect_all_pass(ucp_perftest(), {
                                        "-t tag_bw -D iov,iov -s 5,0,70k:2",
                                        "-t tag_lat -D contig,iov -s 9:3 -C",
                                        "-t tag_sync_bw -U -s 100k",
                                        "-t tag_lat -E sleep -e -M multi",
                                        "-t ucp_am_bw -H 100 -y -z -B -s 0",
                                        "-t stream_bw -r recv_data -s 20001 -I",
                                    });
}

INSTANTIATE_TEST_SUITE_P(, perftest_on,
                         testing::Values("self", "posix", "sysv", "cma", "tcp", "ud_verbs",
                                         "rc_verbs"),
                         [](const auto &info) { return info.param; });

TEST(perftest, threads_each_move_the_right_data)
{
    expect_all_pass("ucx_perftest --local -T 2", {"-t tag_bw -s 50k", "-t ucp_fadd"});
}

TEST(perftest, a_passive_server_serves_shared_memory)
{
    expect_all_pass("UCX_TLS=posix ucx_perftest --local -o", {"-t ucp_get", "-t put_bw -x posix"});
}

TEST(perftest, the_columns_are_those_of_ucx_and_agree_with_each_other)
{
    std::vector<std::string> lines =
        split(run("ucx_perftest -l -t tag_bw -s 64k -n 100 -v -f").out, '\n');
    ASSERT_EQ(2u, lines.size());
    EXPECT_EQ(
        "iterations,50.0_percentile_lat,avg_lat,overall_lat,avg_bw,overall_bw,avg_mr,overall_mr",
        lines[0]);

    std::vector<std::string> row = split(lines[1], ',');
    ASSERT_EQ(8u, row.size());
    EXPECT_EQ("100", row[0]);
    double rate = std::stod(row[7]);
    EXPECT_NEAR(1e6 / std::stod(row[3]), rate, rate / 100 + 1);
    EXPECT_NEAR(std::stod(row[5]) * 16, rate, 1);

    row = split(split(run("ucx_perftest -l -t tag_lat -n 100").out, '\n').back(), ' ');
    ASSERT_EQ(9u, row.size());
    EXPECT_EQ("Final:", row[0]);
}

TEST(perftest, batch_files_and_a_sweep_combine)
{
    outcome result = run("ucx_perftest -l -b /dev/stdin --sweep 1k:3k -n 50 --json",
                         "# Two tests.\r\n\na -t tag_lat # The first.\r\n\tb -t ucp_get");
    std::string answer =
        query_json(result.out, "*(r[\"name\"] for r in j), all(0 < u[\"p50\"] <= u[\"p99\"] <= "
                               "u[\"max\"] for u in (r[\"usec\"] for r in j))");

    if (answer.empty()) {
        GTEST_SKIP() << "there is no python3 to parse it";
    }
    EXPECT_EQ("a/1024 a/2048 b/1024 b/2048 True", answer) << result;
}

/* A server listens on every address, so it may run only where loopback is the only one. */
class perftest_server : public testing::Test
{
protected:
    void SetUp() override
    {
        if (split(run("cat /proc/net/route").out, '\n').size() > 1) {
            GTEST_SKIP() << "this is not a private network namespace";
        }
    }
};

TEST_F(perftest_server, runs_what_its_client_asks_for)
{
    tool server("ucx_perftest -p 23456");
    ASSERT_TRUE(wait_until([&] { return has(server.out(), "Waiting for connection"); }));
    EXPECT_TRUE(fails("ucx_perftest -p 23456", 1, "choose another with -p"));

    outcome client = run("ucx_perftest 127.0.0.1 -p 23456 -t tag_bw -s 777 -n 100");
    EXPECT_EQ(0, client.status) << client;
    EXPECT_TRUE(has(client.out, "\nFinal:")) << client;

    outcome served = server.wait();
    EXPECT_EQ(0, served.status) << served;
    EXPECT_TRUE(has(served.out, "Message size: 777")) << served;
}

TEST_F(perftest_server, shows_progress_and_its_death_ends_the_client)
{
    tool server("ucx_perftest -p 23456");
    ASSERT_TRUE(wait_until([&] { return has(server.out(), "Waiting for connection"); }));

    tool client("ucx_perftest 127.0.0.1 -p 23456 -t tag_lat -w 0 -n 1000000000000");
    ASSERT_TRUE(wait_until([&] { return has(client.out(), "[thread 0]"); })) << client.out();
    server.kill();

    outcome result = client.wait();
    EXPECT_EQ(1, result.status) << result;
    EXPECT_TRUE(has(result.err, "ucx_perftest: ")) << result;
}

TEST(perftest, names_a_wrong_argument)
{
    EXPECT_TRUE(fails("ucx_perftest -l", 2, "-t"));
    EXPECT_TRUE(fails("ucx_perftest -l -t tag_lta", 2, "did you mean 'tag_lat'?"));
    EXPECT_TRUE(fails("ucx_perftest -l -t tag_lat -n -5", 2, "'-5'"));
    EXPECT_TRUE(fails("ucx_perftest -l -t tag_lat -s 8,big", 2, "'big'"));
    EXPECT_TRUE(fails("ucx_perftest -l -t tag_lat -m cuda", 2, "'cuda'"));
    EXPECT_TRUE(fails("ucx_perftest -l -t tag_lat --sweep 8", 2, "--sweep"));
    EXPECT_TRUE(fails("ucx_perftest -l -t ucp_add -s 16", 2, "-s 4 or -s 8"));
    EXPECT_TRUE(fails("ucx_perftest -l -t am_lat", 2, "-x"));
    EXPECT_TRUE(fails("ucx_perftest -l -t am_lat -x pigeon", 1, "'pigeon'"));
    EXPECT_TRUE(fails("ucx_perftest -l -t am_lat -x posix -D short -s 1m", 3, "not 1048576"));
    EXPECT_TRUE(fails("ucx_perftest -l -t fadd -x tcp -d lo", 3, "cannot run fadd"));
    EXPECT_TRUE(fails("ucx_perftest -l -b /dev/stdin", 2, "stdin:2: -c", "a -t tag_lat\nb -c 0\n"));
    EXPECT_TRUE(fails("ucx_perftest -l -b /no/such/file", 1, "/no/such/file"));
}
