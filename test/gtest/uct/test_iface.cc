/*
 * test_iface.cc - what every interface and memory domain promises, and the allocator.
 */
#include "uct_test.h"

#include <algorithm>
#include <cstring>
#include <sys/mman.h>
#include <unistd.h>

class uct_base : public uct_test
{
};

TEST_P(uct_base, limits_agree_with_the_flags)
{
    start();
    const auto &cap = sender->attr.cap;

    EXPECT_EQ(sender->has(UCT_IFACE_FLAG_AM_SHORT), cap.am.max_short >= sizeof(uint64_t));
    EXPECT_EQ(sender->has(UCT_IFACE_FLAG_AM_BCOPY), cap.am.max_bcopy > 0);
    EXPECT_EQ(sender->has(UCT_IFACE_FLAG_AM_ZCOPY), cap.am.max_zcopy > 0);
    EXPECT_EQ(sender->has(UCT_IFACE_FLAG_PUT_SHORT), cap.put.max_short > 0);
    EXPECT_EQ(sender->has(UCT_IFACE_FLAG_PUT_BCOPY), cap.put.max_bcopy > 0);
    EXPECT_EQ(sender->has(UCT_IFACE_FLAG_PUT_ZCOPY), cap.put.max_zcopy > 0);
    EXPECT_EQ(sender->has(UCT_IFACE_FLAG_GET_SHORT), cap.get.max_short > 0);
    EXPECT_EQ(sender->has(UCT_IFACE_FLAG_GET_BCOPY), cap.get.max_bcopy > 0);
    EXPECT_EQ(sender->has(UCT_IFACE_FLAG_GET_ZCOPY), cap.get.max_zcopy > 0);
    EXPECT_GT(sender->attr.bandwidth.dedicated + sender->attr.bandwidth.shared, 0);
}

TEST_P(uct_base, missing_operations_say_so_in_their_own_return_type)
{
    start();
    void *slots[sizeof(uct_iface_ops_t) / sizeof(void *)];
    memcpy(slots, &sender->iface->ops, sizeof(slots));
    EXPECT_EQ(0, std::count(std::begin(slots), std::end(slots), nullptr));

    EXPECT_STATUS(UCS_ERR_UNSUPPORTED, uct_ep_tag_eager_short(ep, 0, nullptr, 0));
    EXPECT_EQ(UCS_ERR_UNSUPPORTED, uct_ep_tag_eager_bcopy(ep, 0, 0, nullptr, nullptr, 0));
    EXPECT_EQ(UCS_STATUS_PTR(UCS_ERR_UNSUPPORTED),
              uct_ep_tag_rndv_zcopy(ep, 0, nullptr, 0, nullptr, 0, 0, nullptr));
}

TEST_P(uct_base, peers_address_is_valid_and_reachable_but_not_when_cut_short)
{
    start();
    address peer = receiver->get_address();
    auto valid   = [&](size_t device_length, size_t iface_length) {
        return uct_iface_address_is_valid(sender->iface, peer.device_addr(), device_length,
                                            peer.iface_addr(), iface_length);
    };

    EXPECT_TRUE(valid(peer.device.size(), peer.iface.size()));
    EXPECT_TRUE(uct_iface_is_reachable(sender->iface, peer.device_addr(), peer.iface_addr()));
    EXPECT_FALSE(!peer.device.empty() && valid(peer.device.size() - 1, peer.iface.size()));
    EXPECT_FALSE(!peer.iface.empty() && valid(peer.device.size(), peer.iface.size() - 1));
}

TEST_P(uct_base, closing_gives_back_every_descriptor)
{
    auto cycle = [&] {
        entity own(GetParam());
        uct_ep_h ep = own.connect(own);
        int fd;

        if (own.has(UCT_IFACE_FLAG_AM_BCOPY)) {
            MUST(uct_iface_event_fd_get(own.iface, &fd));
            own.send(ep, "never received");
        }
    };

    cycle();
    size_t before = open_descriptor_count();
    cycle();
    EXPECT_TRUE(wait_until([&] { return open_descriptor_count() <= before; }));
}

TEST_P(uct_base, settings_are_read_with_a_prefix_and_can_be_changed)
{
    start();
    scoped_env plain("UCX_ALLOC", "mmap");
    scoped_env prefixed("TEST_UCX_ALLOC", "heap,mmap");
    uct_iface_config_t *config;
    char value[64];

    MUST(uct_md_iface_config_read(sender->md, GetParam().tl.c_str(), "TEST", nullptr, &config));
    EXPECT_STATUS(UCS_OK, uct_config_get(config, "ALLOC", value, sizeof(value)));
    EXPECT_STREQ("heap,mmap", value);
    EXPECT_STATUS(UCS_OK, uct_config_modify(config, "ALLOC", "thp"));
    EXPECT_STATUS(UCS_OK, uct_config_get(config, "ALLOC", value, sizeof(value)));
    EXPECT_STREQ("thp", value);
    EXPECT_STATUS(UCS_ERR_NO_ELEM, uct_config_modify(config, "NO_SUCH_SETTING", "1"));
    EXPECT_STATUS(UCS_ERR_NO_ELEM, uct_config_get(config, "NO_SUCH_SETTING", value, 1));
    uct_config_release(config);
}

TEST_P(uct_base, bad_parameters_are_refused_by_name)
{
    start();
    log_capture log;
    uct_iface_params_t params = {};
    auto refused              = [&](ucs_status_t expected, const char *cause) {
        uct_iface_h iface;
        EXPECT_STATUS(expected,
                                   uct_iface_open(sender->md, sender->worker, &params, nullptr, &iface));
        EXPECT_TRUE(log.contains(cause)) << log.text();
    };

    refused(UCS_ERR_INVALID_PARAM, "OPEN_MODE");
    params.field_mask  = UCT_IFACE_PARAM_FIELD_OPEN_MODE | UCT_IFACE_PARAM_FIELD_DEVICE;
    params.open_mode   = UCT_IFACE_OPEN_MODE_DEVICE;
    params.mode.device = {"pigeon", "loft"};
    refused(UCS_ERR_NO_DEVICE, "pigeon");
    params.field_mask |= UCT_IFACE_PARAM_FIELD_AM_ALIGNMENT;
    params.am_alignment = 24;
    refused(UCS_ERR_INVALID_PARAM, "power of two");

    uct_ep_params_t nothing = {};
    uct_ep_h created;
    uct_mem_h memh;
    EXPECT_STATUS(UCS_ERR_INVALID_PARAM, uct_ep_create(&nothing, &created));
    EXPECT_STATUS(UCS_ERR_INVALID_PARAM, uct_md_mem_reg(sender->md, nullptr, 1, 0, &memh));
    EXPECT_STATUS(UCS_ERR_UNSUPPORTED,
                  uct_md_mem_reg(sender->md, nullptr, 0, UCT_MD_MEM_GVA, &memh));
    EXPECT_STATUS(UCS_ERR_INVALID_PARAM,
                  uct_iface_set_am_handler(sender->iface, UCT_AM_ID_MAX, nullptr, nullptr, 0));
}

TEST_P(uct_base, domain_allocates_and_registers_as_its_flags_say)
{
    start();
    uint64_t flags                = sender->md_attr.cap.flags;
    uct_alloc_method_t method     = UCT_ALLOC_METHOD_MD;
    uct_mem_alloc_params_t params = {
        UCT_MEM_ALLOC_PARAM_FIELD_FLAGS | UCT_MEM_ALLOC_PARAM_FIELD_MDS, UCT_MD_MEM_ACCESS_ALL};
    uct_allocated_memory_t mem;

    params.mds = {&sender->md, 1};
    ASSERT_STATUS((flags & UCT_MD_FLAG_ALLOC) ? UCS_OK : UCS_ERR_NO_MEMORY,
                  uct_mem_alloc(5000, &method, 1, &params, &mem));
    if (flags & UCT_MD_FLAG_ALLOC) {
        EXPECT_GE(mem.length, 5000u);
        memset(mem.address, 1, mem.length);
        EXPECT_STATUS(UCS_OK, uct_mem_free(&mem));
    }

    std::string heap(5000, 'x');
    uct_mem_h memh = UCT_MEM_HANDLE_NULL;
    ASSERT_STATUS((flags & UCT_MD_FLAG_REG) ? UCS_OK : UCS_ERR_UNSUPPORTED,
                  uct_md_mem_reg(sender->md, heap.data(), 5000, UCT_MD_MEM_ACCESS_ALL, &memh));
    if (flags & UCT_MD_FLAG_REG) {
        EXPECT_NE(nullptr, memh);
        EXPECT_STATUS(UCS_OK, uct_md_mem_dereg(sender->md, memh));
    }
}

UCT_INSTANTIATE(uct_base, resources_with(UINT64_MAX));

TEST(uct_worker_callback, is_registered_once_and_stops_when_unregistered)
{
    uct_worker_cb_id_t id = UCS_CALLBACKQ_ID_NULL;
    auto seven            = [](void *) { return 7u; };
    uct_worker_h worker;

    MUST(uct_worker_create(nullptr, UCS_THREAD_MODE_SINGLE, &worker));
    uct_worker_progress_register_safe(worker, seven, nullptr, 0, &id);
    uct_worker_progress_register_safe(worker, seven, nullptr, 0, &id);
    EXPECT_EQ(7u, uct_worker_progress(worker));
    uct_worker_progress_unregister_safe(worker, &id);
    EXPECT_EQ(UCS_CALLBACKQ_ID_NULL, id);
    EXPECT_EQ(0u, uct_worker_progress(worker));

    uct_worker_progress_register_safe(worker, seven, nullptr, UCS_CALLBACKQ_FLAG_ONESHOT, &id);
    EXPECT_EQ(7u, uct_worker_progress(worker));
    EXPECT_EQ(0u, uct_worker_progress(worker)) << "a one-shot ran again";
    uct_worker_progress_unregister_safe(worker, &id);
    uct_worker_destroy(worker);
}

TEST(uct_alloc, every_method_gives_usable_memory_or_yields_to_the_next)
{
    uct_mem_alloc_params_t params = {};

    for (unsigned first = 0; first < UCT_ALLOC_METHOD_LAST; first++) {
        for (size_t length : {1, 4097, 3 << 20}) {
            uct_alloc_method_t methods[] = {uct_alloc_method_t(first), UCT_ALLOC_METHOD_HEAP};
            uct_allocated_memory_t mem;

            ASSERT_STATUS(UCS_OK, uct_mem_alloc(length, methods, 2, &params, &mem));
            EXPECT_TRUE(mem.method == methods[0] ||
                        (mem.method == methods[1] && first != UCT_ALLOC_METHOD_MMAP));
            EXPECT_GE(mem.length, length);
            EXPECT_LE(mem.length, 2 * length + getpagesize()) << uct_alloc_method_names[first];
            memset(mem.address, 1, mem.length);
            EXPECT_STATUS(UCS_OK, uct_mem_free(&mem));
        }
    }
}

TEST(uct_alloc, fixed_address_is_honoured)
{
    uct_alloc_method_t methods[]  = {UCT_ALLOC_METHOD_HEAP, UCT_ALLOC_METHOD_THP,
                                     UCT_ALLOC_METHOD_HUGE, UCT_ALLOC_METHOD_MMAP};
    uct_mem_alloc_params_t params = {
        UCT_MEM_ALLOC_PARAM_FIELD_FLAGS | UCT_MEM_ALLOC_PARAM_FIELD_ADDRESS, UCT_MD_MEM_FLAG_FIXED,
        mmap(nullptr, 3 << 20, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)};
    uct_allocated_memory_t mem;

    ASSERT_STATUS(UCS_OK, uct_mem_alloc(3 << 20, methods, 4, &params, &mem));
    EXPECT_EQ(params.address, mem.address);
    EXPECT_EQ(3u << 20, mem.length);
    memset(mem.address, 1, mem.length);
    EXPECT_STATUS(UCS_OK, uct_mem_free(&mem));
}

TEST(uct_alloc, impossible_requests_fail)
{
    log_capture log;
    uct_alloc_method_t method     = UCT_ALLOC_METHOD_MMAP;
    uct_mem_alloc_params_t params = {0, UCT_MD_MEM_FLAG_FIXED, (void *)1, UCS_MEMORY_TYPE_CUDA};
    uct_allocated_memory_t mem;

    EXPECT_STATUS(UCS_ERR_INVALID_PARAM, uct_mem_alloc(0, &method, 1, &params, &mem));
    EXPECT_STATUS(UCS_ERR_INVALID_PARAM, uct_mem_alloc(1, &method, 0, &params, &mem));
    EXPECT_STATUS(UCS_ERR_NO_MEMORY, uct_mem_alloc(SIZE_MAX, &method, 1, &params, &mem));
    params.field_mask = UCT_MEM_ALLOC_PARAM_FIELD_MEM_TYPE;
    EXPECT_STATUS(UCS_ERR_UNSUPPORTED, uct_mem_alloc(1, &method, 1, &params, &mem));
    params.field_mask = UCT_MEM_ALLOC_PARAM_FIELD_FLAGS | UCT_MEM_ALLOC_PARAM_FIELD_ADDRESS;
    EXPECT_STATUS(UCS_ERR_INVALID_PARAM, uct_mem_alloc(1, &method, 1, &params, &mem));
}

class uct_self : public uct_test
{
};

TEST_P(uct_self, delivers_inside_the_send_unless_deferred)
{
    options options;
    options.ext_flags = 0;
    start(options);

    receiver->on_message = [&](void *data, size_t length, unsigned) {
        if (length < 50) {
            EXPECT_EQ(ssize_t(length + 1), try_send(ep, bytes(length + 1, length + 1)));
        }
        EXPECT_TRUE(pattern_check(data, length, length)) << "a nested send overwrote the message";
        return UCS_OK;
    };
    EXPECT_EQ(1, try_send(ep, bytes(1, 1)));
    EXPECT_EQ(50u, receiver->received.size());
}

TEST_P(uct_self, deferred_queue_has_no_limit)
{
    start();
    for (unsigned i = 0; i < 100000; i++) {
        ASSERT_EQ(UCS_OK, uct_ep_am_short(ep, 0, i, nullptr, 0));
    }
    EXPECT_EQ(0u, receiver->received.size());
    EXPECT_EQ(100000u, receiver->progress());
    for (uint64_t i = 0; i < receiver->received.size(); i++) {
        ASSERT_EQ(0, memcmp(&i, receiver->received[i].data.data(), sizeof(i)));
    }
}

TEST_P(uct_self, progress_returns_although_handlers_keep_sending)
{
    start();
    receiver->on_message = [&](void *data, size_t length, unsigned) {
        EXPECT_EQ(0u, receiver->progress()) << "a handler was entered from a handler";
        sender->send(ep, bytes(length, receiver->received.size()));
        EXPECT_TRUE(pattern_check(data, length, receiver->received.size() - 1));
        return UCS_OK;
    };
    sender->send(ep, bytes(5000, 0));
    for (unsigned i = 0; i < 100; i++) {
        ASSERT_EQ(1u, receiver->progress());
    }
}

TEST_P(uct_self, is_in_the_progress_queue_only_while_in_use)
{
    start();
    auto queue_is_empty = [&] { return sender->worker->progress_q.fast_elems[0].cb == nullptr; };

    EXPECT_TRUE(queue_is_empty());
    sender->send(ep, "hello");
    EXPECT_EQ(1u, sender->progress());
    EXPECT_TRUE(progress_until(queue_is_empty));
}

TEST_P(uct_self, another_interface_is_unreachable)
{
    start();
    address other = entity(GetParam()).get_address();

    EXPECT_FALSE(uct_iface_is_reachable(sender->iface, other.device_addr(), other.iface_addr()));
    EXPECT_THROW(sender->connect(other), std::runtime_error);
}

UCT_INSTANTIATE(uct_self, resources_named({"self"}));
