/*
 * ucp_lab.cc - see ucp_lab.h.
 */
#include "ucp_lab.h"

#include <fstream>
#include <sched.h>
#include <sys/mount.h>
#include <unistd.h>

bool shell(const std::string &script)
{
    return system(("PATH=$PATH:/usr/sbin:/sbin; set -e; " + script).c_str()) == 0;
}

/* A network namespace in which this process may make others, as root or not. */
static bool enter_lab()
{
    if (unshare(CLONE_NEWNET) == 0) {
        return true;
    }

    uid_t uid = geteuid();
    gid_t gid = getegid();
    return unshare(CLONE_NEWUSER | CLONE_NEWNET) == 0 &&
           std::ofstream("/proc/self/setgroups") << "deny" << std::flush &&
           std::ofstream("/proc/self/uid_map") << "0 " << uid << " 1" << std::flush &&
           std::ofstream("/proc/self/gid_map") << "0 " << gid << " 1" << std::flush;
}

static bool unshare_host()
{
    return unshare(CLONE_NEWNET | CLONE_NEWIPC | CLONE_NEWNS | CLONE_NEWPID) == 0 &&
           mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr) == 0;
}

static bool mount_host()
{
    return mount("proc", "/proc", "proc", 0, nullptr) == 0 &&
           mount("shm", "/dev/shm", "tmpfs", 0, nullptr) == 0;
}

bool hosts_can(const std::string &script)
{
    child probe([&](side_channel &test) {
        if (!enter_lab() || !unshare_host()) {
            return test.send("no");
        }
        child([&](side_channel &) {
            bool can = mount_host() &&
                       shell("exec 2>&-; ip link add eth0 type veth peer name eth1; " + script);
            test.send(can ? "yes" : "no");
        }).join();
    });
    bool can = probe.recv() == "yes";
    probe.join();
    return can;
}

static void run_host(side_channel &lab, int host, const std::string &before,
                     const std::string &after, const host_body &body)
{
    std::string number = "N=" + std::to_string(host + 1) + "; ";

    REQUIRE(unshare_host());
    child([&](side_channel &) {
        REQUIRE(mount_host());
        bound_receive_buffers();
        REQUIRE(shell(number + "ip link set lo up; " + before));
        lab.send();
        lab.recv();
        REQUIRE(shell(number + after +
                      "; for d in $(ip -br link | grep -o '^eth[0-9]*'); do ip link set $d up;"
                      "until ip link show $d | grep -q 'state UP'; do sleep 0.01; done; done"));
        body(lab, host);
    }).join();
}

void run_on_two_hosts(const std::string &before, const std::string &after, const host_body &body,
                      int num_links)
{
    child([&](side_channel &) {
        REQUIRE(enter_lab());
        child first([&](side_channel &lab) { run_host(lab, 0, before, after, body); });
        child second([&](side_channel &lab) { run_host(lab, 1, before, after, body); });

        first.recv();
        second.recv();
        REQUIRE(shell("for i in $(seq 0 " + std::to_string(num_links - 1) +
                      "); do ip link add eth$i netns " + std::to_string(first.process.pid()) +
                      " type veth peer name eth$i netns " + std::to_string(second.process.pid()) +
                      "; done"));
        first.send();
        second.send();

        /* Pass messages on, until each host has said "end". */
        child *hosts[] = {&first, &second};
        bool ended[]   = {false, false};
        while (!ended[0] || !ended[1]) {
            for (int i : {0, 1}) {
                if (!ended[i] && hosts[i]->ready(1)) {
                    bytes message = hosts[i]->recv();
                    ended[i]      = message == "end";
                    hosts[!i]->send(message);
                }
            }
        }
        first.send();
        second.send();
        first.join();
        second.join();
    }).join();
}

bytes swap(side_channel &peer, const bytes &message)
{
    peer.send(message);
    return peer.recv();
}

void finish(side_channel &other_host)
{
    swap(other_host, "end");
    other_host.recv();
}

void filter(const std::string &rule)
{
    REQUIRE(shell("nft 'flush ruleset; table inet fault { chain in {"
                  "  type filter hook input priority 0; " +
                  rule + "; }; }'"));
}

void mend()
{
    REQUIRE(shell("nft flush ruleset"));
}

void nap_until(const std::function<bool()> &condition, double seconds)
{
    REQUIRE(progress_until([&] { return usleep(1000), condition(); }, seconds));
}

void idle_for(double seconds)
{
    progress_until([] { return usleep(1000), false; }, seconds);
}

void hosts::SetUp()
{
    ucp_test::SetUp();
    configure("TLS", "^ib"); /* RDMA devices show in every network namespace. */
    if (!hosts_can(":")) {
        GTEST_SKIP() << "namespaces, mounts or veth devices are refused, or ip(8) is missing";
    }
}

void faulty_hosts::SetUp()
{
    hosts::SetUp();
    if (!IsSkipped() && !hosts_can("nft add table inet probe")) {
        GTEST_SKIP() << "nftables is missing or refused";
    }
}
