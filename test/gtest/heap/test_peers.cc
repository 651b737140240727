/*
 * test_peers.cc - what a shared heap gives the processes of one host.
 */
#include "mappings.h"

#include <algorithm>
#include <sys/mman.h>
#include <sys/shm.h>
#include <sys/syscall.h>

namespace
{
UCP_SUITE(heap_peers, ON_CMA | ON_POSIX);

constexpr size_t sizes[] = {8 * KiB, 20000, 100000, 3 * MiB + 1};

void echo(side_channel &parent, node &self, size_t count)
{
    parent.send(self.address());
    ucp_ep_h back = self.connect(parent.recv());

    while (count-- > 0) {
        EXPECT_OK(op().send(back, op().recv(self, self.await_message(1), 1).received(), 2).wait());
    }
    parent.recv();
}

/* Returns what the window holds once the parent is done with it. */
bytes lend_window(side_channel &parent)
{
    node self;
    region memory(self, 2000, region::HEAP);

    parent.send(self.address());
    parent.send(memory.describe());
    parent.recv();
    return memory.read(0, 2000);
}

ucp_ep_h meet(node &self, child &peer)
{
    ucp_ep_h ep = self.connect(peer.recv(), UCP_ERR_HANDLING_MODE_PEER);

    peer.send(self.address());
    return ep;
}

void expect_echo(node &self, ucp_ep_h ep, size_t size)
{
    op recv;

    recv.recv(self, size, 2);
    EXPECT_OK(op().send(ep, noise(size), 1).wait());
    EXPECT_BYTES(noise(size), recv.received());
}

std::vector<mapping> other_heaps()
{
    const ino_t own          = mapping_of(block(malloc(MiB)).get()).inode;
    std::vector<mapping> all = mappings();

    all.erase(std::remove_if(all.begin(), all.end(),
                             [&](mapping &each) { return !each.is_heap || each.inode == own; }),
              all.end());
    return all;
}
} // namespace

TEST_P(heap_peers, messages_take_one_copy_and_no_cma)
{
    SKIP_WITHOUT_SECCOMP();
    in_child([] {
        for (long call : {SYS_process_vm_readv, SYS_process_vm_writev}) {
            ASSERT_TRUE(refuse_syscall(call, ESRCH)); /* which would fail the endpoint */
        }
        child peer([](side_channel &parent) {
            node self;
            echo(parent, self, std::size(sizes));
            EXPECT_EQ(std::size(sizes), self.used("rndv-mapped"));
        });
        node self;
        ucp_ep_h ep = meet(self, peer);

        for (size_t size : sizes) {
            expect_echo(self, ep, size);
        }
        EXPECT_EQ(std::size(sizes), self.used("rndv-mapped"));
        EXPECT_OK(self.close(ep));
        peer.send();
        peer.join();
    });
}

TEST_P(heap_peers, a_heap_that_has_grown_is_mapped_again)
{
    connect();
    transfer(ep, *receiver, MiB);

    std::vector<block> ballast;
    for (int i = 0; i < 12; ++i) {
        op recv;
        char *far = ballast.emplace_back(malloc(200 * MiB)).get() + 199 * MiB;

        pattern_fill(far, MiB, i);
        recv.recv(*receiver, MiB, 1);
        const ucp_request_param_t plain = {};
        EXPECT_OK(wait_for(ucp_tag_send_nbx(ep, far, MiB, 1, &plain)));
        EXPECT_TRUE(pattern_check(recv.received().data(), MiB, i));
    }
    EXPECT_EQ(13u, receiver->used("rndv-mapped"));
}

TEST_P(heap_peers, a_window_is_reached_by_loads_and_stores_while_its_owner_is_stopped)
{
    child peer(
        [](side_channel &parent) { EXPECT_BYTES(noise(1000), lend_window(parent).substr(1000)); });
    node self;
    ucp_ep_h ep = self.connect(peer.recv());
    window far(ep, peer.recv());
    uint64_t word = (far.base + 7) & ~uint64_t(7);

    EXPECT_OK(op().flush(ep).wait());
    peer.kill(SIGSTOP);
    EXPECT_EQ(nullptr, op().put(ep, noise(1000), far.base + 1000, far.rkey).request);
    EXPECT_BYTES(noise(1000), op().get(ep, 1000, far.base + 1000, far.rkey).received());

    op first, second;
    EXPECT_OK(first.fetch(ep, UCP_ATOMIC_OP_ADD, 8, 5, word, far.rkey).wait());
    EXPECT_OK(second.fetch(ep, UCP_ATOMIC_OP_ADD, 8, 5, word, far.rkey).wait());
    EXPECT_EQ(first.reply + 5, second.reply);

    /* The rest of the heap is mapped too, and is not the key's. */
    void *pointer;
    EXPECT_OK(ucp_rkey_ptr(far.rkey, far.base + 1999, &pointer));
    EXPECT_EQ(UCS_ERR_INVALID_ADDR, ucp_rkey_ptr(far.rkey, far.base + 2000, &pointer));
    EXPECT_EQ(UCS_ERR_INVALID_ADDR, op().put(ep, "xx", far.base + 1999, far.rkey).wait());
    EXPECT_TRUE(logged_once("outside the remote key's region"));

    peer.kill(SIGCONT);
    EXPECT_OK(self.close(ep));
    peer.send();
    peer.join();
}

TEST_P(heap_peers, a_key_to_a_region_that_is_gone_touches_nothing)
{
    connect();
    region memory(*receiver, 2000, region::HEAP);
    window far(ep, memory.describe());
    uint64_t word = (far.base + 7) & ~uint64_t(7);

    EXPECT_OK(op().put(ep, noise(2000), far.base, far.rkey).wait());
    EXPECT_EQ(1u, sender->used("rma-mapped"));
    memory.unmap();
    EXPECT_EQ(UCS_ERR_INVALID_ADDR, op().put(ep, "12345678", word, far.rkey).wait());
    EXPECT_TRUE(logged_once("has been unmapped"));
    EXPECT_EQ(UCS_ERR_INVALID_ADDR, op().get(ep, 8, word, far.rkey).wait());
    EXPECT_TRUE(logged_once("has been unmapped"));
    EXPECT_EQ(UCS_ERR_INVALID_ADDR, op().fetch(ep, UCP_ATOMIC_OP_ADD, 8, 5, word, far.rkey).wait());
    EXPECT_TRUE(logged_once("has been unmapped"));
    EXPECT_BYTES(noise(2000), memory.read(0, 2000));
}

TEST_P(heap_peers, a_heap_stays_mapped_between_keys_and_goes_with_the_endpoint)
{
    child peer(lend_window);
    node self;
    ucp_ep_h ep             = self.connect(peer.recv());
    const bytes description = peer.recv();

    for (int i = 0; i < 2; ++i) {
        std::make_unique<window>(ep, description).reset();
        EXPECT_EQ(1u, other_heaps().size());
    }
    EXPECT_OK(self.close(ep));
    EXPECT_TRUE(progress_until([] { return other_heaps().empty(); }));
    peer.send();
    peer.join();
}

TEST_P(heap_peers, gets_and_exchanges_are_right_in_every_way_that_is_tried)
{
    connect();
    ucp_ep_h back = receiver->connect(sender->address());
    region memory(*receiver, 300 * KiB, region::HEAP);
    window far(ep, memory.describe());

    transfer(ep, *receiver, 8);
    transfer(back, *sender, 8);
    for (size_t i = 0; i < 90; ++i) {
        const bytes one = noise(200 * KiB + i, i), other = noise(200 * KiB - i, i + 1);
        op there, here, go, come;

        memory.write(i, one);
        EXPECT_BYTES(one, op().get(ep, one.size(), far.base + i, far.rkey).received());

        there.recv(*receiver, one.size(), 1);
        here.recv(*sender, other.size(), 1);
        go.send(ep, one, 1);
        come.send(back, other, 1);
        EXPECT_BYTES(one, there.received());
        EXPECT_BYTES(other, here.received());
        EXPECT_OK(go.wait());
        EXPECT_OK(come.wait());
    }
    EXPECT_EQ(90u, sender->used("rma-mapped"));
    EXPECT_GE(std::min(sender->used("rndv-mapped"), receiver->used("rndv-mapped")), 14u);
}

TEST_P(heap_peers, a_put_wakes_a_target_that_can_sleep)
{
    configure("HELPER", "n");
    connect(with_wakeup());
    transfer(ep, *receiver, 8);
    region memory(*receiver, 2000, region::HEAP);
    window far(ep, memory.describe());
    op put;

    ASSERT_TRUE(progress_until([&] { return ucp_worker_arm(receiver->worker) == UCS_OK; }));
    put.put(ep, "flag", far.base, far.rkey);
    EXPECT_TRUE(is_woken(*receiver, 10)); /* before the keepalive's tick */
    EXPECT_OK(op().flush(ep).wait());
    EXPECT_BYTES("flag", memory.read(0, 4));
}

TEST_P(heap_peers, messages_use_the_pages_that_were_mapped_over_a_block)
{
    constexpr int access = PROT_READ | PROT_WRITE, flags = MAP_PRIVATE | MAP_ANONYMOUS;
    const std::function<void *(char *)> overlays[] = {
        [](char *at) { return mmap(at, MiB, access, flags | MAP_FIXED, -1, 0); },
        [](char *at) { return mmap64(at, MiB, access, flags | MAP_FIXED, -1, 0); },
        [](char *at) {
            return mremap(mmap(nullptr, MiB, access, flags, -1, 0), MiB, MiB,
                          MREMAP_MAYMOVE | MREMAP_FIXED, at);
        },
        [](char *at) {
            int id      = shmget(IPC_PRIVATE, MiB, 0600);
            void *found = shmat(id, at, SHM_REMAP);
            shmctl(id, IPC_RMID, nullptr);
            return found;
        }};

    for (const auto &overlay : overlays) {
        in_child([&] {
            const ucp_request_param_t plain = {};
            block data(valloc(MiB));
            pages elsewhere(MiB);

            connect();
            ASSERT_EQ(elsewhere.base, overlay(elsewhere.base));
            transfer(ep, *receiver, MiB);
            EXPECT_EQ(1u, receiver->used("rndv-mapped"));

            ASSERT_EQ(data.get(), overlay(data.get()));
            pattern_fill(data.get(), MiB, 1);
            void *send = ucp_tag_send_nbx(ep, data.get(), MiB, 1, &plain);
            EXPECT_TRUE(pattern_check(op().recv(*receiver, MiB, 1).received().data(), MiB, 1));
            EXPECT_OK(wait_for(send));
            EXPECT_EQ(1u, receiver->used("rndv-mapped"));
            disconnect();
        });
    }
}

TEST_P(heap_peers, a_fixed_allocation_over_a_block_is_not_taken_for_the_heap)
{
    in_child([&] {
        const ucp_request_param_t plain = {};
        ucp_mem_map_params_t params     = {};
        block data(valloc(MiB));
        ucp_mem_h memh;

        connect();
        transfer(ep, *receiver, MiB);
        params.field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH |
                            UCP_MEM_MAP_PARAM_FIELD_FLAGS;
        params.address = data.get();
        params.length  = MiB;
        params.flags   = UCP_MEM_MAP_ALLOCATE | UCP_MEM_MAP_FIXED;
        REQUIRE_OK(ucp_mem_map(sender->context, &params, &memh));
        pattern_fill(data.get(), MiB, 1);
        void *send = ucp_tag_send_nbx(ep, data.get(), MiB, 1, &plain);
        EXPECT_TRUE(pattern_check(op().recv(*receiver, MiB, 1).received().data(), MiB, 1));
        EXPECT_OK(wait_for(send));
        EXPECT_EQ(2u, receiver->used("rndv-mapped"));
        EXPECT_OK(ucp_mem_unmap(sender->context, memh));
        disconnect();
    });
}

TEST_P(heap_peers, a_process_without_one_says_so_once_and_talks_to_one_with_it)
{
    child peer([](side_channel &parent) {
        close(heap_descriptor());
        node self, another;
        EXPECT_TRUE(logged_once("running without a shared heap"));
        echo(parent, self, std::size(sizes));
    });
    node self;
    ucp_ep_h ep = meet(self, peer);

    for (size_t size : sizes) {
        expect_echo(self, ep, size);
    }
    EXPECT_TRUE(other_heaps().empty());
    EXPECT_OK(self.close(ep));
    peer.send();
    peer.join();
}

TEST_P(heap_peers, a_peers_heap_is_in_no_core_file_and_goes_when_it_is_killed)
{
    child peer([](side_channel &parent) {
        node self;
        echo(parent, self, 1);
    });
    node self;

    expect_echo(self, meet(self, peer), MiB);
    ASSERT_EQ(1u, other_heaps().size());
    EXPECT_FALSE(other_heaps()[0].is_dumped);

    peer.kill();
    EXPECT_TRUE(progress_until([&] { return !self.failures.empty(); }));
    EXPECT_TRUE(other_heaps().empty());
}
