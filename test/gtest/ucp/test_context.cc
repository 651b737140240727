/*
 * test_context.cc - versions, settings, features, and the query and print calls.
 */
#include "ucp_test.h"

#include <ucp/api/device/ucp_host.h>

#include <cstring>

namespace
{
std::string resources(const ucp_config_t *config = nullptr)
{
    ucp_context_h context;
    node::options options;
    REQUIRE_OK(ucp_init(&options.context, config, &context));
    std::istringstream info(printed([&](FILE *out) { ucp_context_print_info(context, out); }));
    ucp_cleanup(context);

    std::string found;
    for (std::string line; std::getline(info, line);) {
        /* As Open MPI reads it. */
        char tl[128], device[128];
        if (line.size() < 127 &&
            sscanf(line.c_str(), "# resource %*d : md %*d dev %*d flags -- %[^/ ]/%s", tl,
                   device) == 2) {
            found += std::string(tl) + " ";
        }
    }
    return found;
}
} // namespace

/* These choose their own transports. */
struct settings : ucp_test {
    void SetUp() override
    {
        ucp_test::SetUp();
        configure("NET_DEVICES", "lo");
        configure("TLS", nullptr);
    }
};
UCP_INSTANTIATE(settings, ON_SELF);

TEST_P(settings, the_version_is_that_of_ucx_and_older_clients_are_welcome)
{
    unsigned major, minor, release;
    ucp_get_version(&major, &minor, &release);
    EXPECT_EQ(12200u, major * 10000 + minor * 100 + release);
    EXPECT_STREQ("1.22.0", ucp_get_version_string());

    ucp_lib_attr_t attr;
    attr.field_mask = UCP_LIB_ATTR_FIELD_MAX_THREAD_LEVEL;
    EXPECT_OK(ucp_lib_query(&attr));
    EXPECT_EQ(UCS_THREAD_MODE_MULTI, attr.max_thread_level);

    ucp_context_h context;
    node::options options;
    REQUIRE_OK(ucp_init_version(1, 9, &options.context, nullptr, &context));
    ucp_cleanup(context);
}

TEST_P(settings, tls_takes_lists_aliases_and_exclusions)
{
    const struct {
        const char *value, *present, *absent;
    } cases[] = {{"all", "tcp", "?"},
                 {"sm", "posix", "tcp"},
                 {"shm,self", "cma", "tcp"},
                 {"mm", "posix", "cma"},
                 {"^tcp", "posix", "tcp"},
                 {"^sm", "tcp", "posix"},
                 {"\\tcp", "tcp", "posix"},
                 {" TCP , Self ", "self", "posix"},
                 {"\"tcp,self\"", "tcp", "posix"},
                 {"tcp,cuda_copy,knem", "tcp", "posix"}};
    for (const auto &each : cases) {
        configure("TLS", each.value);
        std::string found = resources();
        EXPECT_TRUE(contains(found, each.present) && !contains(found, each.absent))
            << each.value << " gave " << found;
    }
}

TEST_P(settings, a_prefix_beats_the_plain_variable_and_modify_beats_both)
{
    configure("TLS", "tcp");
    setenv("MPI_UCX_TLS", "self", 1);
    ucp_config_t *plain, *prefixed;
    REQUIRE_OK(ucp_config_read("OSHMEM", nullptr, &plain));
    REQUIRE_OK(ucp_config_read("MPI", nullptr, &prefixed));
    unsetenv("MPI_UCX_TLS");
    EXPECT_EQ("tcp ", resources(plain));
    EXPECT_EQ("self ", resources(prefixed));

    EXPECT_OK(ucp_config_modify(prefixed, "TLS", "posix"));
    EXPECT_OK(ucp_config_modify(prefixed, "MM_FIFO_SIZE", "128"));
    EXPECT_EQ("posix ", resources(prefixed));
    EXPECT_TRUE(contains(printed([&](FILE *out) {
                             ucp_config_print(prefixed, out, "title", UCS_CONFIG_PRINT_CONFIG);
                         }),
                         "UCX_TLS=posix\n"));
    EXPECT_NE(UCS_OK, ucp_config_modify(prefixed, "ZCOPY_THRESH", "plenty"));
    EXPECT_TRUE(logged_once("plenty"));
    ucp_config_release(plain);
    ucp_config_release(prefixed);
}

TEST_P(settings, an_unknown_transport_or_device_is_named_with_the_choices)
{
    configure("TLS", "tpc,self");
    resources();
    std::vector<std::string> log = take_log();
    ASSERT_EQ(1u, log.size());
    EXPECT_TRUE(contains(log[0], "tpc") && contains(log[0], "tcp")) << log[0];

    configure("TLS", "tcp,self");
    configure("NET_DEVICES", "nosuch0,lo");
    resources();
    EXPECT_TRUE(logged_once("nosuch0"));
}

TEST_P(settings, what_job_scripts_set_for_ucx_is_accepted_in_silence)
{
    child fresh([](side_channel &) {
        for (const char *name : {"MEMTYPE_CACHE", "PROTO_ENABLE", "POSIX_USE_PROC_LINK"}) {
            configure(name, "n");
        }
        configure("DC_MLX5_TX_POLICY", "rand");
        configure("RNDV_THRESH", "intra:8k,inter:16KB");
        node self;
        transfer(self.connect(self.address()), self, 10000);
    });
    fresh.join();
}

TEST_P(settings, values_that_only_ucx_has_a_use_for_stop_no_job)
{
    for (auto [name, value] : {std::pair{"RNDV_SCHEME", "put_ppln"},
                               {"RNDV_SCHEME", "rkey_ptr"},
                               {"PROTO_INFO", "auto"},
                               {"RNDV_THRESH", "-1"},
                               {"TLS", "^gdaki,rc_x"}}) {
        configure(name, value);
        node near, far;
        transfer(near.connect(far.address()), far, MiB);
    }
}

TEST_P(settings, proto_info_prints_at_the_first_endpoint_or_at_the_end_or_never)
{
    const struct {
        const char *value;
        bool at_first, at_end;
    } cases[] = {{"y", true, false},
                 {"*tag*host*", true, false},
                 {"*tag*gpu*", false, false},
                 {"", false, false},
                 {"used", false, true}};
    for (const auto &each : cases) {
        configure("PROTO_INFO", each.value);
        {
            node self;
            transfer(self.connect(self.address()), self, 8);
            EXPECT_EQ(each.at_first, !take_log().empty()) << each.value;
        }
        EXPECT_TRUE(each.at_end ? bool(logged_once(": protocol ")) : take_log().empty())
            << each.value;
    }
}

TEST_P(settings, a_slip_that_ucx_lets_pass_draws_a_warning_and_stops_no_job)
{
    child fresh([](side_channel &) {
        for (auto [name, value] : {std::pair{"TCP_AF_PRIO", "ipv4"},
                                   {"NET_DEVICES", "^all"},
                                   {"MAX_RNDV_RAILS", "2x"},
                                   {"KEEPALIVE_INTERVAL", "-5s"},
                                   {"ZCOPY_THRESH", "8kbytes"},
                                   {"RNDV_THRESH", "8k,16k"}}) {
            configure(name, value);
            node self;
            EXPECT_TRUE(logged_once("; it is ignored")) << name;
            transfer(self.connect(self.address()), self, 8);
        }

        ucp_config_t *config;
        configure("RNDV_THRESH", "8q");
        EXPECT_EQ(UCS_ERR_INVALID_PARAM, ucp_config_read(nullptr, nullptr, &config));
        EXPECT_TRUE(logged_once("8q"));
    });
    fresh.join();
}

TEST_P(settings, lanes_is_the_older_name_for_rails)
{
    ucp_config_t *config;
    configure("MAX_RNDV_LANES", "1");
    REQUIRE_OK(ucp_config_read(nullptr, nullptr, &config));
    EXPECT_TRUE(contains(
        printed([&](FILE *out) { ucp_config_print(config, out, "", UCS_CONFIG_PRINT_CONFIG); }),
        "UCX_MAX_RNDV_RAILS=1\n"));
    ucp_config_release(config);
}

TEST_P(settings, modify_takes_ucxs_names_and_refuses_others_as_ucx_does)
{
    child fresh([](side_channel &) {
        ucp_config_t *config;
        REQUIRE_OK(ucp_config_read(nullptr, nullptr, &config));
        EXPECT_EQ(UCS_ERR_INVALID_PARAM, ucp_config_modify(config, "NO_SUCH_SETTING", "1"));
        EXPECT_OK(ucp_config_modify(config, "RC_VERBS_TIMEOUT", "4s"));
        EXPECT_OK(ucp_config_modify(config, "IB_REVERSE_SL", "3"));
        EXPECT_TRUE(logged_once("UCX_IB_REVERSE_SL=3"));

        /* A transport that took this for its own SEG_SIZE would warn of the range. */
        EXPECT_OK(ucp_config_modify(config, "SEG_SIZE", "3G"));
        EXPECT_TRUE(contains(
            printed([&](FILE *out) { ucp_config_print(config, out, "", UCS_CONFIG_PRINT_CONFIG); }),
            "UCX_SEG_SIZE=3G\n"));

        node::options options;
        ucp_context_h context;
        ucp_worker_h worker;
        REQUIRE_OK(ucp_init(&options.context, config, &context));
        REQUIRE_OK(ucp_worker_create(context, &options.worker, &worker));
        ucp_worker_destroy(worker);
        ucp_cleanup(context);
        ucp_config_release(config);
    });
    fresh.join();
}

TEST_P(settings, seg_size_is_checked_and_read_back_as_ucx_py_expects)
{
    scoped_env size("UCX_SEG_SIZE", "2M");
    ucp_config_t *config;
    log_capture log;

    REQUIRE_OK(ucp_config_read(nullptr, nullptr, &config));
    EXPECT_EQ(UCS_ERR_INVALID_PARAM, ucp_config_modify(config, "SEG_SIZE", "invalid-size"));
    EXPECT_TRUE(contains(
        printed([&](FILE *out) { ucp_config_print(config, out, "", UCS_CONFIG_PRINT_CONFIG); }),
        "UCX_SEG_SIZE=2M\n"));
    ucp_config_release(config);
}

TEST_P(settings, ucxs_names_for_rdma_select_verbs_or_say_that_tcp_stands_in)
{
    configure("NET_DEVICES", nullptr);
    bool has_verbs = contains(resources(), "_verbs");

    for (std::string name : {"rc", "rc_x", "rc_mlx5", "dc", "dc_x", "ud_x"}) {
        configure("TLS", (name + ",tcp").c_str());
        EXPECT_EQ(has_verbs, contains(resources(), (name == "ud_x") ? "ud_verbs" : "rc_verbs"));
        EXPECT_TRUE(has_verbs || logged_once("'" + name + "'"));

        configure("TLS", ("^" + name).c_str());
        EXPECT_EQ(has_verbs && (name != "rc"), contains(resources(), "rc_verbs")) << name;
    }
    configure("TLS", "rc_x,tcp");
    configure("WARN_INVALID_CONFIG", "n");
    resources();
    EXPECT_EQ(0u, take_log().size());
}

TEST_P(settings, a_peer_that_rdma_does_not_reach_draws_one_warning)
{
    child fresh([](side_channel &) {
        configure("NET_DEVICES", nullptr);
        bool has_verbs = contains(resources(), "_verbs");
        configure("TLS", "tcp");
        node first, second;
        configure("TLS", "^sm");
        node near;

        transfer(near.connect(first.address()), first, 8);
        transfer(near.connect(second.address()), second, 8);
        EXPECT_TRUE(!has_verbs || logged_once("over TCP and not by RDMA"));
    });
    fresh.join();
}

TEST_P(settings, the_device_feature_is_accepted_and_only_gpu_calls_are_refused)
{
    node::options options;
    options.context.features |= UCP_FEATURE_DEVICE | UCP_FEATURE_EXPORTED_MEMH;
    node self(options);
    ucp_device_counter_params_t params = {};
    uint64_t counter                   = 7;

    EXPECT_OK(ucp_device_counter_init(self.worker, &params, &counter));
    counter += 2;
    EXPECT_EQ(2u, ucp_device_counter_read(self.worker, &params, &counter));

    params = {UCP_DEVICE_COUNTER_PARAMS_FIELD_MEM_TYPE, UCS_MEMORY_TYPE_CUDA};
    ucp_device_mem_list_params_t empty = {};
    ucp_device_local_mem_list_h list;
    EXPECT_EQ(UCS_ERR_UNSUPPORTED, ucp_device_counter_init(self.worker, &params, &counter));
    EXPECT_EQ(UCS_ERR_UNSUPPORTED, ucp_device_local_mem_list_create(&empty, &list));
    EXPECT_EQ(2u, take_log().size());
}

TEST_P(settings, an_unreachable_peer_gets_each_transports_reason)
{
    configure("TLS", "posix,self");
    node near;
    configure("TLS", "tcp");
    node far;
    ucp_ep_h ep;
    EXPECT_EQ(UCS_ERR_UNREACHABLE,
              near.try_connect(far.address(), UCP_ERR_HANDLING_MODE_NONE, &ep));
    std::vector<std::string> log = take_log();
    ASSERT_EQ(1u, log.size());
    EXPECT_TRUE(contains(log[0], "posix") && contains(log[0], "self")) << log[0];
    EXPECT_TRUE(contains(log[0], "UCX_TLS leaves out tcp")) << log[0];
}

TEST_P(settings, by_default_one_host_uses_shared_memory_in_every_error_mode)
{
    node near, far;
    EXPECT_LE(far.address().size(), 115u) << "too long for MPICH's MPI_Open_port";
    for (auto mode : {UCP_ERR_HANDLING_MODE_NONE, UCP_ERR_HANDLING_MODE_PEER}) {
        ucp_ep_h ep = near.connect(far.address(), mode);
        transfer(ep, far, 8);
        std::string info = printed([&](FILE *out) { ucp_ep_print_info(ep, out); });
        EXPECT_TRUE(contains(info, "posix") && !contains(info, "tcp")) << info;
    }
}

UCP_SUITE(context, ON_ALL);

TEST_P(context, a_call_whose_feature_was_not_asked_for_is_refused)
{
    node::options options;
    options.context.features = UCP_FEATURE_TAG;
    connect(options);
    region memory(*receiver, 8, region::HEAP);
    window far(ep, memory.describe());
    int fd;
    for (ucs_status_t status :
         {op().put(ep, "x", far.base, far.rkey).wait(), op().get(ep, 1, far.base, far.rkey).wait(),
          op().fetch(ep, UCP_ATOMIC_OP_ADD, 8, 1, far.base, far.rkey).wait(),
          op().send_am(ep, 1, "", "x").wait(), op().send_stream(ep, "x").wait(),
          ucp_worker_get_efd(sender->worker, &fd)}) {
        EXPECT_EQ(UCS_ERR_INVALID_PARAM, status);
    }
    EXPECT_EQ(6u, take_log().size());

    options.context.features = UCP_FEATURE_RMA;
    node other(options);
    EXPECT_EQ(UCS_ERR_INVALID_PARAM, op().send(other.connect(other.address()), "x", 1).wait());
    EXPECT_EQ(UCS_ERR_INVALID_PARAM, op().recv(other, 1, 1).wait());
    EXPECT_EQ(2u, take_log().size());
}

TEST_P(context, queries_write_only_what_the_mask_names)
{
    connect();
    auto changed = [](const void *attr, size_t size) {
        const char *at = static_cast<const char *>(attr);
        return bytes(at + 8, size - 8) != bytes(size - 8, 'u');
    };
    union {
        uint64_t field_mask;
        ucp_context_attr_t context;
        ucp_worker_attr_t worker;
        ucp_ep_attr_t ep;
    } attr;
    memset(&attr, 'u', sizeof(attr));
    attr.field_mask = 0;
    EXPECT_OK(ucp_context_query(sender->context, &attr.context));
    EXPECT_OK(ucp_worker_query(sender->worker, &attr.worker));
    EXPECT_OK(ucp_ep_query(ep, &attr.ep));
    EXPECT_FALSE(changed(&attr, sizeof(attr)));
}

TEST_P(context, names_user_data_and_transports_can_be_queried)
{
    node::options options;
    options.context.field_mask |= UCP_PARAM_FIELD_NAME;
    options.context.name      = "a context whose name is too long to be kept whole";
    options.worker.field_mask = UCP_WORKER_PARAM_FIELD_NAME;
    options.worker.name       = "worker";
    connect(options);

    ucp_context_attr_t context;
    context.field_mask = UCP_ATTR_FIELD_NAME | UCP_ATTR_FIELD_MEMORY_TYPES;
    EXPECT_OK(ucp_context_query(sender->context, &context));
    EXPECT_EQ(std::string(options.context.name, UCP_ENTITY_NAME_MAX - 1), context.name);
    EXPECT_EQ(UCS_BIT(UCS_MEMORY_TYPE_HOST), context.memory_types);
    ucp_worker_attr_t worker;
    worker.field_mask = UCP_WORKER_ATTR_FIELD_NAME;
    EXPECT_OK(ucp_worker_query(sender->worker, &worker));
    EXPECT_STREQ("worker", worker.name);

    bytes address = receiver->address();
    ucp_ep_params_t params;
    params.field_mask =
        UCP_EP_PARAM_FIELD_REMOTE_ADDRESS | UCP_EP_PARAM_FIELD_NAME | UCP_EP_PARAM_FIELD_USER_DATA;
    params.address   = reinterpret_cast<const ucp_address_t *>(address.data());
    params.name      = "endpoint";
    params.user_data = &params;
    REQUIRE_OK(sender->try_connect(params, &ep));
    transfer(ep, *receiver, 8);

    ucp_transport_entry_t entries[8];
    ucp_ep_attr_t attr;
    attr.field_mask =
        UCP_EP_ATTR_FIELD_NAME | UCP_EP_ATTR_FIELD_USER_DATA | UCP_EP_ATTR_FIELD_TRANSPORTS;
    attr.transports = {entries, 8, sizeof(entries[0])};
    EXPECT_OK(ucp_ep_query(ep, &attr));
    EXPECT_STREQ("endpoint", attr.name);
    EXPECT_EQ(&params, attr.user_data);
    ASSERT_GE(attr.transports.num_entries, 1u);
    EXPECT_EQ(GetParam().substr(0, 3), std::string(entries[0].transport_name, 3));

    params.field_mask = UCP_EP_PARAM_FIELD_USER_DATA;
    params.user_data  = &attr;
    EXPECT_OK(wait_for(ucp_ep_modify_nb(ep, &params)));
    EXPECT_OK(ucp_ep_query(ep, &attr));
    EXPECT_EQ(&attr, attr.user_data);
}

TEST_P(context, the_print_calls_name_the_transport_and_the_protocols)
{
    configure("RNDV_THRESH", "12345");
    connect();
    transfer(ep, *receiver, 8);
    std::string info = printed([&](FILE *out) { ucp_ep_print_info(ep, out); });
    for (const std::string &part :
         {GetParam().substr(0, 3), std::string("eager-short"), std::string("12345")}) {
        EXPECT_TRUE(contains(info, part)) << part << " is not in " << info;
    }
    size_t before = sender->used("eager-short");
    transfer(ep, *receiver, 8);
    EXPECT_EQ(before + 1, sender->used("eager-short"));
    EXPECT_TRUE(contains(
        printed([&](FILE *out) { ucp_mem_print_info("64k", sender->context, out); }), "65536"));
}

TEST_P(context, a_larger_message_is_estimated_to_take_longer)
{
    connect();
    transfer(ep, *receiver, 8);
    auto estimate = [&](size_t size) {
        ucp_ep_evaluate_perf_param_t param = {UCP_EP_PERF_PARAM_FIELD_MESSAGE_SIZE, size};
        ucp_ep_evaluate_perf_attr_t attr   = {UCP_EP_PERF_ATTR_FIELD_ESTIMATED_TIME, -1};
        REQUIRE_OK(ucp_ep_evaluate_perf(ep, &param, &attr));
        return attr.estimated_time;
    };
    EXPECT_GT(estimate(8), 0);
    EXPECT_GT(estimate(MiB), estimate(8));
}
