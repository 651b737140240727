/*
 * ucp_lab.h - two hosts, each a set of namespaces, joined by veth pairs named eth0, eth1 and so on.
 */
#ifndef UCP_LAB_H
#define UCP_LAB_H

#include "ucp_test.h"

using host_body = std::function<void(side_channel &other_host, int host)>;

inline const std::string ipv4_link = "ip addr add 10.7.0.$N/24 dev eth0";

bool shell(const std::string &script);
/** Whether hosts can be made here, and can run the script. */
bool hosts_can(const std::string &script);
/** The scripts run before and after the links appear, with N set to 1 or 2. */
void run_on_two_hosts(const std::string &before, const std::string &after, const host_body &body,
                      int num_links = 1);

bytes swap(side_channel &peer, const bytes &message = {});
/** Both bodies must end with this. */
void finish(side_channel &other_host);

/** Drops or rejects, from now on, what this host receives and @a rule matches. */
void filter(const std::string &rule);
void mend();

void nap_until(const std::function<bool()> &condition, double seconds = default_deadline);
void idle_for(double seconds);

struct hosts : ucp_test {
    void SetUp() override;
};

/** Hosts that can filter. */
struct faulty_hosts : hosts {
    void SetUp() override;
};

#endif
