/*
 * test_export.cc - memory handles that one context lends to another.
 */
#include "ucp_test.h"

#include <cstring>
#include <sys/mman.h>

namespace
{
bytes export_handle(ucp_mem_h memh)
{
    ucp_memh_pack_params_t params = {UCP_MEMH_PACK_PARAM_FIELD_FLAGS, UCP_MEMH_PACK_FLAG_EXPORT};
    ucp_memh_buffer_release_params_t no_options = {};
    void *buffer;
    size_t size;

    REQUIRE_OK(ucp_memh_pack(memh, &params, &buffer, &size));
    bytes packed(static_cast<char *>(buffer), size);
    ucp_memh_buffer_release(buffer, &no_options);
    return packed;
}

/* An imported handle, and the status with which it was asked for. */
struct borrowed {
    borrowed(node &by, const bytes &packed, unsigned flags = 0) : by(by)
    {
        ucp_mem_map_params_t params = {UCP_MEM_MAP_PARAM_FIELD_EXPORTED_MEMH_BUFFER |
                                       UCP_MEM_MAP_PARAM_FIELD_FLAGS};

        params.flags                = flags;
        params.exported_memh_buffer = packed.data();
        status                      = ucp_mem_map(by.context, &params, &memh);
        if (status == UCS_OK) {
            REQUIRE_OK(ucp_mem_query(memh, &attr));
        }
    }

    borrowed(const borrowed &) = delete;

    ~borrowed()
    {
        if (status == UCS_OK) {
            ucp_mem_unmap(by.context, memh);
        }
    }

    bytes key() const
    {
        void *buffer;
        size_t size;

        REQUIRE_OK(ucp_rkey_pack(by.context, memh, &buffer, &size));
        bytes packed(static_cast<char *>(buffer), size);
        ucp_rkey_buffer_release(buffer);
        return packed;
    }

    node &by;
    ucs_status_t status;
    ucp_mem_h memh;
    ucp_mem_attr_t attr = {UCP_MEM_ATTR_FIELD_ADDRESS | UCP_MEM_ATTR_FIELD_LENGTH};
};

/* Made before a fork, so that neither process puts anything else there. */
struct common_range {
    ~common_range()
    {
        munmap(base, MiB);
    }

    ucp_mem_h allocate(node &owner) const
    {
        ucp_mem_map_params_t params = {UCP_MEM_MAP_PARAM_FIELD_ADDRESS |
                                           UCP_MEM_MAP_PARAM_FIELD_LENGTH |
                                           UCP_MEM_MAP_PARAM_FIELD_FLAGS,
                                       base, MiB - 3, UCP_MEM_MAP_ALLOCATE | UCP_MEM_MAP_FIXED};
        ucp_mem_h memh;

        REQUIRE_OK(ucp_mem_map(owner.context, &params, &memh));
        return memh;
    }

    char *base =
        static_cast<char *>(mmap(nullptr, MiB, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
};
} // namespace

UCP_SUITE(export_in_process, ON_CMA | ON_NET);

TEST_P(export_in_process, any_memory_is_lent_with_its_permissions)
{
    connect();
    for (auto kind : {region::HEAP, region::ALLOCATED}) {
        region memory(*sender, 1000, kind,
                      UCP_MEM_MAP_PROT_LOCAL_READ | UCP_MEM_MAP_PROT_REMOTE_READ);
        borrowed same(*receiver, export_handle(memory.memh));
        ucp_rkey_h rkey;

        REQUIRE_OK(same.status);
        EXPECT_EQ(memory.base, same.attr.address);
        EXPECT_EQ(1000u, same.attr.length);

        memory.write(0, "lent");
        REQUIRE_OK(ucp_ep_rkey_unpack(ep, same.key().data(), &rkey));
        EXPECT_BYTES("lent", op().get(ep, 4, uintptr_t(memory.base), rkey).received());
        EXPECT_EQ(UCS_ERR_INVALID_ADDR, op().put(ep, "mine", uintptr_t(memory.base), rkey).wait());
        EXPECT_TRUE(logged_once("not mapped for this access"));
        ucp_rkey_destroy(rkey);
    }
}

TEST_P(export_in_process, what_is_not_a_live_export_is_refused)
{
    connect();
    region memory(*sender, 1000, region::HEAP);
    bytes packed = export_handle(memory.memh), damaged = packed;
    ucp_rkey_h rkey;

    damaged[20] ^= 1;
    EXPECT_EQ(UCS_ERR_INVALID_PARAM, borrowed(*receiver, damaged).status);
    EXPECT_TRUE(logged_once("damaged"));
    EXPECT_EQ(UCS_ERR_INVALID_PARAM, borrowed(*receiver, memory.key()).status);
    EXPECT_TRUE(logged_once("not a Weft exported memory handle"));
    EXPECT_EQ(UCS_ERR_INVALID_PARAM, ucp_ep_rkey_unpack(ep, packed.data(), &rkey));
    EXPECT_TRUE(logged_once("not a Weft remote key"));
    EXPECT_EQ(UCS_ERR_INVALID_PARAM, borrowed(*receiver, packed, UCP_MEM_MAP_ALLOCATE).status);
    EXPECT_TRUE(logged_once("allocate"));

    memory.unmap();
    EXPECT_EQ(UCS_ERR_UNREACHABLE, borrowed(*receiver, packed).status);
    EXPECT_TRUE(logged_once("no longer mapped"));
}

UCP_SUITE(export_on_host, ON_POSIX | ON_SYSV);

TEST_P(export_on_host, another_process_sends_and_receives_at_the_owners_address)
{
    common_range range;
    child owner([&](side_channel &parent) {
        node self;
        ucp_mem_h memh = range.allocate(self);
        bytes content  = noise(MiB - 3, 1);

        memcpy(range.base, content.data(), content.size());
        parent.send(export_handle(memh));
        parent.recv();
        EXPECT_BYTES(noise(MiB - 3, 2), bytes(range.base, MiB - 3));
        EXPECT_OK(ucp_mem_unmap(self.context, memh));
    });
    connect();
    bytes packed = owner.recv();

    EXPECT_EQ(UCS_ERR_ALREADY_EXISTS, borrowed(*sender, packed).status);
    EXPECT_TRUE(logged_once("in use"));
    transfer(ep, *receiver, MiB); /* what the endpoint maps must not take the range */
    munmap(range.base, MiB);

    borrowed far(*sender, packed);
    REQUIRE_OK(far.status);
    ASSERT_EQ(range.base, far.attr.address);
    ASSERT_EQ(MiB - 3, far.attr.length);

    op out, in;
    out.with(UCP_OP_ATTR_FIELD_MEMH).param.memh = far.memh;
    in.with(UCP_OP_ATTR_FIELD_MEMH).param.memh  = far.memh;
    out.start(ucp_tag_send_nbx(ep, range.base, MiB - 3, 1, out.for_send()));
    EXPECT_BYTES(noise(MiB - 3, 1), op().recv(*receiver, MiB, 1).received());
    EXPECT_OK(out.wait());

    in.start(ucp_tag_recv_nbx(sender->worker, range.base, MiB - 3, 2, FULL_TAG, in.for_tag_recv()));
    EXPECT_OK(op().send(receiver->connect(sender->address()), noise(MiB - 3, 2), 2).wait());
    EXPECT_OK(in.wait());
    owner.send();
    owner.join();
}

TEST_P(export_on_host, private_memory_of_another_process_is_refused)
{
    child owner([](side_channel &parent) {
        node self;
        region memory(self, 1000, region::HEAP);

        parent.send(export_handle(memory.memh));
        parent.recv();
    });
    node self;

    EXPECT_EQ(UCS_ERR_UNREACHABLE, borrowed(self, owner.recv()).status);
    EXPECT_TRUE(logged_once("UCP_MEM_MAP_ALLOCATE"));
    owner.send();
    owner.join();
}
