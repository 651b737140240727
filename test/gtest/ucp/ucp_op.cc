/*
 * ucp_op.cc - the tests' operations and mapped memory.
 */
#include "ucp_test.h"

#include <cstring>

op::op()
{
    /* Only what the mask names may be read. */
    memset(&param, 0xa5, sizeof(param));
    param.op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA;
    param.user_data    = this;
}

op::~op()
{
    /* An operation that a test gave up on may still use its buffers. */
    static std::deque<bytes> abandoned;
    if (request != nullptr && !done()) {
        abandoned.push_back(std::move(data));
        abandoned.push_back(std::move(header));
    }
    if (request != nullptr) {
        ucp_request_free(request);
    }
}

op &op::with(uint32_t attr_flags)
{
    param.op_attr_mask |= attr_flags;
    return *this;
}

op &op::flags(uint32_t flags)
{
    param.flags = flags;
    return with(UCP_OP_ATTR_FIELD_FLAGS);
}

op &op::datatype(ucp_datatype_t datatype)
{
    param.datatype = datatype;
    return with(UCP_OP_ATTR_FIELD_DATATYPE);
}

void *op::hold(bytes content)
{
    data = std::move(content);
    if (data.capacity() < sizeof(data)) {
        data.reserve(sizeof(data)); /* On the heap, so that it can outlive this object. */
    }
    return data.empty() ? nullptr : data.data();
}

void op::complete(ucs_status_t result)
{
    EXPECT_EQ(0u, callbacks++) << "a callback ran twice";
    EXPECT_NE(UCS_INPROGRESS, result);
    status = result;
    if (on_callback) {
        on_callback();
    }
}

const ucp_request_param_t *op::for_send()
{
    param.cb.send = [](void *, ucs_status_t result, void *self) {
        static_cast<op *>(self)->complete(result);
    };
    return &param;
}

const ucp_request_param_t *op::for_tag_recv()
{
    param.recv_info.tag_info = &info;
    param.cb.recv = [](void *, ucs_status_t result, const ucp_tag_recv_info_t *info, void *self) {
        static_cast<op *>(self)->info = *info;
        static_cast<op *>(self)->complete(result);
    };
    return &with(UCP_OP_ATTR_FIELD_RECV_INFO).param;
}

const ucp_request_param_t *op::for_length()
{
    param.recv_info.length = &info.length;
    param.cb.recv_stream   = [](void *, ucs_status_t result, size_t length, void *self) {
        static_cast<op *>(self)->info.length = length;
        static_cast<op *>(self)->complete(result);
    };
    return &with(UCP_OP_ATTR_FIELD_RECV_INFO).param;
}

op &op::start(ucs_status_ptr_t result)
{
    if (!(param.op_attr_mask & UCP_OP_ATTR_FLAG_NO_IMM_CMPL)) {
        EXPECT_EQ(0u, callbacks) << "a callback ran inside the call that started it";
    }
    if (UCS_PTR_IS_PTR(result)) {
        request = result;
    } else {
        status = UCS_PTR_STATUS(result);
    }
    return *this;
}

op &op::send(ucp_ep_h ep, bytes message, ucp_tag_t tag)
{
    void *buffer = hold(std::move(message));
    return start(ucp_tag_send_nbx(ep, buffer, data.size(), tag, for_send()));
}

op &op::send_sync(ucp_ep_h ep, bytes message, ucp_tag_t tag)
{
    void *buffer = hold(std::move(message));
    return start(ucp_tag_send_sync_nbx(ep, buffer, data.size(), tag, for_send()));
}

op &op::recv(node &at, size_t size, ucp_tag_t tag, ucp_tag_t mask)
{
    return start(
        ucp_tag_recv_nbx(at.worker, hold(bytes(size, '?')), size, tag, mask, for_tag_recv()));
}

op &op::recv_probed(node &at, size_t size, ucp_tag_message_h message)
{
    return start(
        ucp_tag_msg_recv_nbx(at.worker, hold(bytes(size, '?')), size, message, for_tag_recv()));
}

op &op::send_am(ucp_ep_h ep, unsigned id, bytes am_header, bytes message)
{
    void *buffer = hold(std::move(message));
    header       = std::move(am_header);
    return start(ucp_am_send_nbx(ep, id, header.empty() ? nullptr : header.data(), header.size(),
                                 buffer, data.size(), for_send()));
}

op &op::recv_am(node &at, void *descriptor, size_t size)
{
    return start(
        ucp_am_recv_data_nbx(at.worker, descriptor, hold(bytes(size, '?')), size, for_length()));
}

op &op::send_stream(ucp_ep_h ep, bytes message)
{
    void *buffer = hold(std::move(message));
    return start(ucp_stream_send_nbx(ep, buffer, data.size(), for_send()));
}

op &op::recv_stream(ucp_ep_h ep, size_t size)
{
    return start(ucp_stream_recv_nbx(ep, hold(bytes(size, '?')), size, &info.length, for_length()));
}

op &op::put(ucp_ep_h ep, bytes message, uint64_t address, ucp_rkey_h rkey)
{
    void *buffer = hold(std::move(message));
    return start(ucp_put_nbx(ep, buffer, data.size(), address, rkey, for_send()));
}

op &op::get(ucp_ep_h ep, size_t size, uint64_t address, ucp_rkey_h rkey)
{
    info.length = size;
    return start(ucp_get_nbx(ep, hold(bytes(size, '?')), size, address, rkey, for_send()));
}

op &op::fetch(ucp_ep_h ep, ucp_atomic_op_t code, size_t size, uint64_t operand, uint64_t address,
              ucp_rkey_h rkey, uint64_t swap)
{
    void *buffer       = hold(bytes(reinterpret_cast<char *>(&operand), sizeof(operand)));
    reply              = swap;
    param.reply_buffer = &reply;
    with(UCP_OP_ATTR_FIELD_REPLY_BUFFER).datatype(ucp_dt_make_contig(size));
    return start(ucp_atomic_op_nbx(ep, code, buffer, 1, address, rkey, for_send()));
}

op &op::flush(ucp_ep_h ep)
{
    return start(ucp_ep_flush_nbx(ep, for_send()));
}

op &op::flush(node &at)
{
    return start(ucp_worker_flush_nbx(at.worker, for_send()));
}

op &op::close(ucp_ep_h ep)
{
    return start(ucp_ep_close_nbx(ep, for_send()));
}

bool op::done() const
{
    return status != UCS_INPROGRESS;
}

ucs_status_t op::wait()
{
    require(done() || progress_until([&] { return done(); }), "an operation ends", __FILE__,
            __LINE__);
    if (request != nullptr) {
        EXPECT_EQ(status, ucp_request_check_status(request));
    }
    return status;
}

bytes op::received()
{
    REQUIRE_OK(wait());
    REQUIRE(info.length <= data.size());
    return data.substr(0, info.length);
}

void wait_all(std::deque<op> &ops)
{
    for (op &each : ops) {
        REQUIRE_OK(each.wait());
    }
}

void transfer(ucp_ep_h ep, node &to, size_t size, ucp_tag_t tag)
{
    op recv, send;
    recv.recv(to, size, tag);
    send.send(ep, noise(size, size), tag);
    EXPECT_BYTES(send.data, recv.received());
    EXPECT_OK(send.wait());
}

region::region(node &owner, size_t size, kind kind, unsigned prot) : owner(owner), size(size)
{
    ucp_mem_map_params_t params;
    memset(&params, 0xa5, sizeof(params));
    params.field_mask = UCP_MEM_MAP_PARAM_FIELD_LENGTH | (prot ? UCP_MEM_MAP_PARAM_FIELD_PROT : 0);
    params.length     = size;
    params.prot       = prot;
    if (kind == HEAP) {
        heap.assign(size + 2 * GUARD, 'g');
        params.field_mask |= UCP_MEM_MAP_PARAM_FIELD_ADDRESS;
        params.address = &heap[GUARD];
    } else {
        params.field_mask |= UCP_MEM_MAP_PARAM_FIELD_FLAGS;
        params.flags = UCP_MEM_MAP_ALLOCATE;
    }
    REQUIRE_OK(ucp_mem_map(owner.context, &params, &memh));

    ucp_mem_attr_t attr;
    attr.field_mask = UCP_MEM_ATTR_FIELD_ADDRESS | UCP_MEM_ATTR_FIELD_LENGTH;
    REQUIRE_OK(ucp_mem_query(memh, &attr));
    REQUIRE(attr.length >= size && (kind != HEAP || attr.address == params.address));
    base = static_cast<char *>(attr.address);
    memset(base, 0, size);

    /* ThreadSanitizer sees no order with the helper by way of another process, but does by a call.
     */
    if (sanitized() && (owner.worker != nullptr)) {
        REQUIRE_OK(ucp_worker_fence(owner.worker));
    }
}

region::~region()
{
    unmap();
    if (!heap.empty()) {
        EXPECT_BYTES(bytes(2 * GUARD, 'g'), heap.substr(0, GUARD) + heap.substr(GUARD + size));
    }
}

void region::unmap()
{
    if (memh != nullptr) {
        EXPECT_OK(ucp_mem_unmap(owner.context, memh));
        memh = nullptr;
    }
}

bytes region::key() const
{
    void *buffer;
    size_t length;
    REQUIRE_OK(ucp_rkey_pack(owner.context, memh, &buffer, &length));
    bytes copy(static_cast<char *>(buffer), length);
    ucp_rkey_buffer_release(buffer);
    return copy;
}

bytes region::describe() const
{
    return bytes(reinterpret_cast<const char *>(&base), sizeof(base)) + key();
}

/* What orders these two with the owner's helper is a message, which ThreadSanitizer cannot follow.
 */
extern "C" const char *__tsan_default_suppressions() /* NOLINT: the sanitizer's name */
{
    return "race:region::read\nrace:region::write\n";
}

bytes region::read(size_t offset, size_t length) const
{
    return bytes(base + offset, length);
}

void region::write(size_t offset, const bytes &content)
{
    content.copy(base + offset, content.size());
}

window::window(ucp_ep_h ep, const bytes &description)
{
    memcpy(&base, description.data(), sizeof(base));
    REQUIRE_OK(ucp_ep_rkey_unpack(ep, &description[sizeof(base)], &rkey));
}

window::~window()
{
    if (rkey != nullptr) {
        ucp_rkey_destroy(rkey);
    }
}
