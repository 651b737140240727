#include "tool.h"

#include <sched.h>
#include <sys/resource.h>
#include <sys/syscall.h>

/* The line that names a problem with the subject, and the line after it. */
static std::string problem_with(const outcome &result, const std::string &subject)
{
    std::vector<std::string> lines = split(result.out, '\n');

    for (size_t i = 0; i + 1 < lines.size(); i++) {
        std::vector<std::string> words = split(lines[i], ' ');
        if (words[0] == "problem" && words[1] == subject) {
            return lines[i] + lines[i + 1];
        }
    }
    return "";
}

static void expect_diagnosis(const outcome &result, const std::string &subject,
                             const std::string &cause, const std::string &fix)
{
    EXPECT_EQ(1, result.status) << result;
    EXPECT_TRUE(has(problem_with(result, subject), cause)) << result;
    EXPECT_TRUE(has(problem_with(result, subject), fix)) << result;
}

TEST(doctor, finds_that_working_transports_work)
{
    outcome result = run("ucx_info --doctor");

    for (const char *subject : {"settings", "self/memory", "posix/memory", "tcp/lo", "UCP"}) {
        EXPECT_TRUE(has(result.out, std::string("ok       ") + subject + " ")) << result;
    }
    /* This host may have real problems. */
    EXPECT_EQ(has(result.out, "No problem found") ? 0 : 1, result.status) << result;
}

TEST(doctor, names_seccomp_when_it_refuses_cma)
{
    outcome result = tool("ucx_info --doctor", "", [] {
                         return refuse_syscall(SYS_process_vm_readv, EPERM) &&
                                refuse_syscall(SYS_process_vm_writev, EPERM);
                     }).wait();

    if (result.status == tool::not_prepared) {
        GTEST_SKIP() << "seccomp filters are not allowed here";
    }
    expect_diagnosis(result, "cma", "seccomp filter", "allow process_vm_readv");
    EXPECT_TRUE(has(result.out, "ok       UCP")) << "messages must still arrive: " << result;
}

TEST(doctor, names_a_low_descriptor_limit)
{
    outcome result = tool("ucx_info --doctor", "", [] {
                         rlimit limit = {64, 64};
                         return setrlimit(RLIMIT_NOFILE, &limit) == 0;
                     }).wait();

    expect_diagnosis(result, "descriptors", "only 64", "nofile");
}

TEST(doctor, names_an_interface_that_is_down)
{
    outcome result =
        tool("ucx_info --doctor", "", [] { return unshare(CLONE_NEWNET) == 0; }).wait();

    if (result.status == tool::not_prepared) {
        GTEST_SKIP() << "network namespaces are not allowed here";
    }
    expect_diagnosis(result, "lo", "is down", "ip link set lo up");
}

TEST(doctor, names_the_links_that_large_transfers_are_spread_over)
{
    auto two_links = [] {
        return unshare(CLONE_NEWNET) == 0 &&
               system("PATH=$PATH:/usr/sbin:/sbin; set -e; ip link set lo up;"
                      "ip link add one up type veth peer name two; ip link set two up;"
                      "ip addr add 10.7.1.1/24 dev one; ip addr add 10.7.2.1/24 dev two;"
                      "timeout 10 sh -c 'until [ $(ip link | grep -c \"state UP\") = 2 ];"
                      " do sleep 0.01; done'") == 0;
    };
    auto doctor = [&](const std::string &settings) {
        return tool("UCX_NET_DEVICES=all " + settings + " ucx_info --doctor", "", two_links).wait();
    };
    outcome result = doctor("");

    if (result.status == tool::not_prepared) {
        GTEST_SKIP() << "network namespaces or veth devices are not allowed here";
    }
    EXPECT_TRUE(has(result.out, "lead to the peer: one, two") ||
                has(result.out, "lead to the peer: two, one"))
        << result;
    EXPECT_TRUE(has(doctor("UCX_MAX_RNDV_RAILS=1").out, "to 1 of these links"));
    EXPECT_TRUE(has(doctor("UCX_NET_DEVICES=two").out, "one link to other hosts: two"));
}

TEST(doctor, names_a_misspelt_variable)
{
    expect_diagnosis(run("UCX_NET_DEVCIES=lo ucx_info --doctor"), "settings", "UCX_NET_DEVCIES",
                     "did you mean UCX_NET_DEVICES?");
}

TEST(doctor, names_a_wrong_value)
{
    expect_diagnosis(run("UCX_RNDV_THRESH=huge ucx_info --doctor"), "settings", "UCX_RNDV_THRESH",
                     "huge");
}

TEST(doctor, notices_settings_that_let_no_two_processes_talk)
{
    expect_diagnosis(run("UCX_TLS=self ucx_info --doctor"), "UCP", "cannot connect", "self");
}

TEST(ucx_info, prints_settings_that_read_back_the_same)
{
    std::string folder = testing::TempDir() + "weft.XXXXXX";
    ASSERT_NE(nullptr, mkdtemp(folder.data()));

    outcome first = run("UCX_TLS=^tcp UCX_RNDV_THRESH=intra:1k,inter:2m ucx_info -c");
    ASSERT_TRUE(has(first.out, "\nUCX_TLS=^tcp\n")) << first;
    run("UCX_TLS=^tcp UCX_RNDV_THRESH=intra:1k,inter:2m ucx_info -vbf >" + folder + "/ucx.conf");

    outcome second = run("UCX_CONFIG_DIR=" + folder + " ucx_info -c");
    EXPECT_EQ(first.out, second.out);
    EXPECT_EQ("", second.err);
    remove((folder + "/ucx.conf").c_str());
    remove(folder.c_str());
}

TEST(ucx_info, filters_settings_and_transports)
{
    EXPECT_EQ("UCX_LOG_LEVEL=INFO\nUCX_LOG_LEVEL_TRIGGER=FATAL\n",
              run("UCX_LOG_LEVEL=info ucx_info -c -F LOG_LEVEL").out);

    outcome result = run("ucx_info -d -t posix");
    EXPECT_TRUE(has(result.out, "Transport: posix")) << result;
    EXPECT_FALSE(has(result.out, "tcp")) << result;
}

TEST(ucx_info, shows_the_transport_for_each_place_of_a_peer)
{
    EXPECT_TRUE(has(run("ucx_info -e -u t").out, "self/memory"));
    EXPECT_TRUE(has(run("ucx_info -e -u t -P intra").out, "posix/memory"));
    EXPECT_TRUE(has(run("UCX_TLS=sm,tcp ucx_info -e -u t -P inter").out, "tcp/lo"));
}

TEST(ucx_info, writes_everything_as_one_json_object)
{
    outcome result =
        run("'UCX_LOG_FILE=/dev/null/\"\\\t\xff' ucx_info --json -vbsTdcpwe -m 1m -u tr --doctor");
    std::string answer = query_json(result.out, "*sorted(j), j[\"version\"][\"library_version\"]");

    if (answer.empty()) {
        GTEST_SKIP() << "there is no python3 to parse it";
    }
    EXPECT_EQ("build connection_managers context doctor endpoint memory memory_domains settings "
              "system topology version worker 1.22.0",
              answer)
        << result;
}

TEST(ucx_info, gives_build_facts_under_the_names_that_packagers_read)
{
    outcome result = run("ucx_info -b");

    EXPECT_TRUE(has(result.out, "#define ENABLE_MT                 1\n")) << result;
    for (std::string name :
         {"ENABLE_ASSERT", "ENABLE_DEBUG_DATA", "ENABLE_PARAMS_CHECK", "HAVE_IB", "HAVE_TL_RC",
          "HAVE_TL_UD", "UCS_MAX_LOG_LEVEL", "UCX_CONFIGURE_FLAGS"}) {
        EXPECT_TRUE(has(result.out, "#define " + name + " ")) << result;
    }
    EXPECT_TRUE(has(result.out, ":cma\"\n")) << result;
}

TEST(ucx_info, keeps_a_warning_from_loading_out_of_its_output)
{
    outcome result = run("UCX_LOG_LEVEL=loud ucx_info --json -v");

    EXPECT_TRUE(has(result.err, "UCX_LOG_LEVEL")) << result;
    EXPECT_EQ(run("ucx_info --json -v").out, result.out);
}

TEST(ucx_info, names_a_wrong_argument)
{
    EXPECT_TRUE(fails("ucx_info", 2, "--help"));
    EXPECT_TRUE(fails("ucx_info -Z", 2, "-Z"));
    EXPECT_TRUE(fails("ucx_info --nurse", 2, "--nurse"));
    EXPECT_TRUE(fails("ucx_info -v extra", 2, "'extra'"));
    EXPECT_TRUE(fails("ucx_info -F", 2, "-F needs a value"));
    EXPECT_TRUE(fails("ucx_info -p", 2, "-u"));
    EXPECT_TRUE(fails("ucx_info -p -u tq", 2, "'q'"));
    EXPECT_TRUE(fails("ucx_info -m lots -u r", 2, "'lots'"));
    EXPECT_TRUE(fails("ucx_info -d -t pigeon", 1, "'pigeon'"));
    EXPECT_TRUE(fails("UCX_RNDV_THRESH=huge ucx_info -c", 1, "UCX_RNDV_THRESH"));
    EXPECT_TRUE(fails("ucx_info -v >/dev/full", 1, "cannot write"));
}
