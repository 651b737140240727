/*
 * ucp_scene.cc - the props that ucp_scene.h declares.
 */
#include "ucp_scene.h"

#include <common/fabric.h>
#include <common/socket.h>

#include <arpa/inet.h>
#include <fstream>
#include <future>
#include <linux/filter.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <thread>

bool uses_verbs()
{
    return contains(getenv("UCX_TLS") ?: "", "_v");
}

bool begins_on_simulated_rc()
{
    return on_fabric() && contains(getenv("UCX_TLS") ?: "", "rc_v") &&
           getenv("UCX_NUM_EPS") == nullptr;
}

size_t memory_status(const std::string &field)
{
    std::ifstream status("/proc/self/status");
    size_t kibibytes = 0;
    for (std::string word; status >> word && word != field;) {
    }
    REQUIRE(bool(status >> kibibytes));
    return kibibytes * KiB;
}

size_t pinned_bytes()
{
    if (on_fabric()) {
        return SIMULATED(fabric_counts)().pinned;
    }
    return memory_status("VmPin:");
}

void pin_little()
{
    if (uses_verbs()) {
        configure("IB_RX_QUEUE_LEN", "64");
    }
}

node::options with_wakeup()
{
    node::options options;
    options.context.features |= UCP_FEATURE_WAKEUP;
    return options;
}

node::options with_thread_mode(ucs_thread_mode_t mode)
{
    node::options options;
    options.context.field_mask |= UCP_PARAM_FIELD_MT_WORKERS_SHARED;
    options.context.mt_workers_shared = 1;
    options.worker.field_mask         = UCP_WORKER_PARAM_FIELD_THREAD_MODE;
    options.worker.thread_mode        = mode;
    return options;
}

void in_child(const std::function<void()> &body)
{
    child([&](side_channel &) { body(); }).process.wait(3 * default_deadline);
}

void progress_for(double seconds)
{
    progress_until([] { return false; }, seconds);
}

absence::absence(node &who) : who(who)
{
    who.away = true;
}

absence::~absence()
{
    who.away = false;
}

bool is_woken(node &at, double seconds)
{
    pollfd event = {-1, POLLIN, 0};
    REQUIRE_OK(ucp_worker_get_efd(at.worker, &event.fd));
    return TEMP_FAILURE_RETRY(poll(&event, 1, seconds * 1000)) == 1;
}

ucs_status_t wait_asleep(node &at, op &operation)
{
    for (double deadline = now() + default_deadline; !operation.done();) {
        REQUIRE(now() < deadline);
        if (ucp_worker_progress(at.worker) == 0 && !operation.done() &&
            ucp_worker_arm(at.worker) == UCS_OK) {
            REQUIRE(is_woken(at));
        }
    }
    return operation.status;
}

void fill_budget(ucp_ep_h ep, std::deque<op> &sends, ucp_tag_t tag)
{
    for (;;) {
        size_t number = sends.size();
        REQUIRE(number < 20000);
        op &send = sends.emplace_back().send(ep, noise(1000, number), tag);
        progress();
        if (!progress_until([&] { return send.done(); }, 0.02) && (settle(), !send.done())) {
            return;
        }
    }
}

void fill_ring(ucp_ep_h ep, std::deque<op> &sends)
{
    while (sends.emplace_back().send(ep, "filler", FILLER_TAG).done()) {
        REQUIRE(sends.size() < 100000);
    }
}

void fill_lane(ucp_ep_h ep, std::deque<op> &sends)
{
    const size_t batch = 200;
    do {
        REQUIRE(sends.size() < 100 * batch);
        for (size_t i = 0; i < batch; ++i) {
            sends.emplace_back().send(ep, noise(4000), FILLER_TAG);
        }
        settle();
    } while (sends[sends.size() - batch].done());
}

static void set_am_handler(node &at, unsigned id, ucp_am_recv_callback_t handler, void *arg)
{
    ucp_am_handler_param_t param = {UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_CB |
                                    UCP_AM_HANDLER_PARAM_FIELD_ARG};
    param.id                     = id;
    param.cb                     = handler;
    param.arg                    = arg;
    REQUIRE_OK(ucp_worker_set_am_recv_handler(at.worker, &param));
}

void discard_am(node &at, unsigned id)
{
    auto handler = [](void *, const void *, size_t, void *, size_t, const ucp_am_recv_param_t *) {
        return UCS_OK;
    };
    set_am_handler(at, id, handler, nullptr);
}

mailbox::mailbox(node &at, ucp_ep_h back) : at(at), back(back)
{
    auto handler = [](void *arg, const void *, size_t, void *data, size_t length,
                      const ucp_am_recv_param_t *param) {
        auto self     = static_cast<mailbox *>(arg);
        letter &added = self->letters.emplace_back();
        if (!(param->recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV) && length > 0) {
            added.data.assign(static_cast<char *>(data), length);
        }
        if (param->recv_attr & UCP_AM_RECV_ATTR_FIELD_REPLY_EP) {
            added.reply_ep = param->reply_ep;
        }
        if (self->on_letter) {
            self->on_letter();
        }
        return UCS_OK;
    };
    set_am_handler(at, AM_ID, handler, this);
}

mailbox::~mailbox()
{
    discard_am(at, AM_ID);
}

op &mailbox::send(op &operation, carrier by, ucp_ep_h ep, bytes message)
{
    return (by == BY_TAG)  ? operation.send(ep, std::move(message), TAG)
           : (by == BY_AM) ? operation.send_am(ep, AM_ID, "", std::move(message))
                           : operation.send_stream(ep, std::move(message));
}

bytes mailbox::receive(carrier by, size_t size)
{
    return (by == BY_TAG) ? op().recv(at, size, TAG).received()
           : (by == BY_AM)
               ? next_letter().data
               : op().flags(UCP_STREAM_RECV_FLAG_WAITALL).recv_stream(back, size).received();
}

mailbox::letter mailbox::next_letter()
{
    REQUIRE(progress_until([&] { return !letters.empty(); }));
    letter first = std::move(letters.front());
    letters.pop_front();
    return first;
}

ucp_ep_h mailbox::reply_ep_of(ucp_ep_h ep)
{
    REQUIRE_OK(op().flags(UCP_AM_SEND_FLAG_REPLY).send_am(ep, AM_ID, "", "request").wait());
    return next_letter().reply_ep;
}

doorway::doorway(node &server, const std::string &ip) : server(server), address(loopback())
{
    REQUIRE(inet_pton(AF_INET, ip.c_str(), &address.sin_addr) == 1);

    ucp_listener_params_t params = {UCP_LISTENER_PARAM_FIELD_SOCK_ADDR |
                                    UCP_LISTENER_PARAM_FIELD_CONN_HANDLER};
    params.sockaddr              = {reinterpret_cast<sockaddr *>(&address), sizeof(address)};
    params.conn_handler.arg      = this;
    params.conn_handler.cb       = [](ucp_conn_request_h request, void *arg) {
        auto self = static_cast<doorway *>(arg);
        self->requests.push_back(request);
        if (self->on_request) {
            self->on_request();
        }
    };
    REQUIRE_OK(ucp_listener_create(server.worker, &params, &listener));

    ucp_listener_attr_t attr = {UCP_LISTENER_ATTR_FIELD_SOCKADDR};
    REQUIRE_OK(ucp_listener_query(listener, &attr));
    memcpy(&address, &attr.sockaddr, sizeof(address));
}

doorway::~doorway()
{
    ucp_listener_destroy(listener);
}

static ucp_ep_h connect_in_peer_mode(node &at, ucp_ep_params_t params)
{
    ucp_ep_h ep;
    params.field_mask |= UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE;
    params.err_mode = UCP_ERR_HANDLING_MODE_PEER;
    REQUIRE_OK(at.try_connect(params, &ep));
    return ep;
}

ucp_ep_h doorway::dial(node &client)
{
    ucp_ep_params_t params = {UCP_EP_PARAM_FIELD_FLAGS | UCP_EP_PARAM_FIELD_SOCK_ADDR};
    params.flags           = UCP_EP_PARAMS_FLAGS_CLIENT_SERVER;
    params.sockaddr        = {reinterpret_cast<sockaddr *>(&address), sizeof(address)};
    return connect_in_peer_mode(client, params);
}

ucp_ep_h doorway::accept()
{
    REQUIRE(progress_until([&] { return !requests.empty(); }));
    ucp_ep_params_t params = {UCP_EP_PARAM_FIELD_CONN_REQUEST};
    params.conn_request    = requests.front();
    requests.pop_front();
    return connect_in_peer_mode(server, params);
}

namespace
{
struct generic_state {
    static void *start(void *owner, void *buffer, size_t count)
    {
        auto type = static_cast<generic_bytes *>(owner);
        ++type->starts;
        return new generic_state{type->self, static_cast<char *>(buffer), count};
    }

    static generic_state &called(void *state)
    {
        auto self = static_cast<generic_state *>(state);
        if (generic_bytes *type = *self->owner; type != nullptr && type->on_call) {
            type->on_call();
        }
        return *self;
    }

    std::shared_ptr<generic_bytes *> owner;
    char *buffer;
    size_t size;
};
} // namespace

generic_bytes::generic_bytes()
{
    ucp_generic_dt_ops_t ops;
    ops.start_pack = [](void *owner, const void *buffer, size_t count) {
        return generic_state::start(owner, const_cast<void *>(buffer), count);
    };
    ops.start_unpack = generic_state::start;
    ops.packed_size  = [](void *state) { return static_cast<generic_state *>(state)->size; };
    ops.pack         = [](void *state, size_t offset, void *to, size_t room) {
        generic_state &self = generic_state::called(state);
        size_t length       = std::min(room, self.size - offset);
        std::copy_n(self.buffer + offset, length, static_cast<char *>(to));
        return length;
    };
    ops.unpack = [](void *state, size_t offset, const void *from, size_t length) {
        std::copy_n(static_cast<const char *>(from), length,
                    generic_state::called(state).buffer + offset);
        return UCS_OK;
    };
    ops.finish = [](void *state) {
        if (generic_bytes *type = *generic_state::called(state).owner) {
            ++type->finishes;
        }
        delete static_cast<generic_state *>(state);
    };
    REQUIRE_OK(ucp_dt_create_generic(&ops, this, &type));
}

generic_bytes::~generic_bytes()
{
    *self = nullptr;
    if (finishes == starts) {
        ucp_dt_destroy(type);
    }
}

pages::pages(size_t size) : size(size)
{
    void *mapped = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    REQUIRE(mapped != MAP_FAILED);
    base = static_cast<char *>(mapped);
}

pages::~pages()
{
    munmap(base, size);
}

exposure::exposure(node &owner, const pages &memory) : owner(owner)
{
    ucp_mem_map_params_t params = {UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH,
                                   memory.base, memory.size};
    REQUIRE_OK(ucp_mem_map(owner.context, &params, &memh));

    void *key;
    size_t length;
    REQUIRE_OK(ucp_rkey_pack(owner.context, memh, &key, &length));
    description.assign(reinterpret_cast<const char *>(&memory.base), sizeof(memory.base));
    description.append(static_cast<char *>(key), length);
    ucp_rkey_buffer_release(key);
}

exposure::~exposure()
{
    unmap();
}

void exposure::unmap()
{
    if (memh != nullptr) {
        EXPECT_OK(ucp_mem_unmap(owner.context, std::exchange(memh, nullptr)));
    }
}

bool seccomp_is_allowed()
{
    uint32_t action = SECCOMP_RET_ERRNO;
    return syscall(SYS_seccomp, SECCOMP_GET_ACTION_AVAIL, 0, &action) == 0;
}

void intercept_syscall(long number, const std::function<void()> &before)
{
    sock_filter filter[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, static_cast<uint32_t>(number), 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_USER_NOTIF),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    sock_fprog program = {std::size(filter), filter};

    /* The thread starts first, so that the filter does not apply to it. */
    std::promise<int> listener;
    std::thread([before, future = listener.get_future()]() mutable {
        const int fd = future.get();
        if (fd < 0) {
            return;
        }
        for (;;) {
            seccomp_notif call = {};
            if (ioctl(fd, SECCOMP_IOCTL_NOTIF_RECV, &call) == 0) {
                before();
                seccomp_notif_resp answer = {call.id, 0, 0, SECCOMP_USER_NOTIF_FLAG_CONTINUE};
                ioctl(fd, SECCOMP_IOCTL_NOTIF_SEND, &answer);
            }
        }
    }).detach();

    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    int fd =
        syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_NEW_LISTENER, &program);
    listener.set_value(fd);
    REQUIRE(fd >= 0);
}
