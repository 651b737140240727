/*
 * uct_test.cc - finding the transports, and the entities and buffers that tests are made of.
 */
#include "uct_test.h"

#include <algorithm>
#include <cstring>
#include <stdexcept>

void must(ucs_status_t status, const char *what)
{
    if (status != UCS_OK) {
        throw std::runtime_error(std::string(what) + ": " + ucs_status_string(status));
    }
}

std::string bytes(size_t length, uint64_t seed)
{
    std::string result(length, '\0');
    pattern_fill(result.data(), length, seed);
    return result;
}

std::vector<size_t> sizes_between(size_t min, size_t max)
{
    std::vector<size_t> sizes = {min};

    for (size_t power = 1; power <= max; power *= 2) {
        for (size_t size : {power - 1, power, power + 1}) {
            if (size > sizes.back() && size < max) {
                sizes.push_back(size);
            }
        }
    }
    sizes.push_back(max);
    return sizes;
}

std::ostream &operator<<(std::ostream &out, const resource &resource)
{
    return out << resource.tl << "/" << resource.device << (resource.to_ep ? "/to_ep" : "");
}

static bool is_listed(const char *variable, const std::string &name)
{
    const char *list = getenv(variable);
    return list == nullptr ||
           ("," + std::string(list) + ",").find("," + name + ",") != std::string::npos;
}

static uct_md_h open_md(uct_component_h component, const std::string &name)
{
    uct_md_config_t *config;
    uct_md_h md;

    MUST(uct_md_config_read(component, nullptr, nullptr, &config));
    ucs_status_t status = uct_md_open(component, name.c_str(), config, &md);
    uct_config_release(config);
    must(status, "uct_md_open");
    return md;
}

static void add_resources(std::vector<resource> &all, uct_component_h component, const char *name)
{
    uct_tl_resource_desc_t *list;
    unsigned count;

    uct_md_h md = open_md(component, name);
    MUST(uct_md_query_tl_resources(md, &list, &count));
    uct_md_close(md);

    for (const uct_tl_resource_desc_t *desc = list; desc != list + count; desc++) {
        if (!is_listed("WEFT_TEST_TLS", desc->tl_name) ||
            (desc->dev_type == UCT_DEVICE_TYPE_NET &&
             !is_listed("UCX_NET_DEVICES", desc->dev_name))) {
            continue;
        }

        resource found = {component, name, desc->tl_name, desc->dev_name, desc->dev_type};
        found.flags    = entity(found).attr.cap.flags;
        if (found.flags & UCT_IFACE_FLAG_CONNECT_TO_IFACE) {
            all.push_back(found);
        }
        if (found.flags & UCT_IFACE_FLAG_CONNECT_TO_EP) {
            found.to_ep = true;
            all.push_back(found);
        }
    }
    uct_release_tl_resource_list(list);
}

static std::vector<resource> find_resources()
{
    std::vector<resource> all;
    uct_component_h *components;
    unsigned count;

    MUST(uct_query_components(&components, &count));
    for (unsigned i = 0; i < count; i++) {
        uct_component_attr_t attr = {UCT_COMPONENT_ATTR_FIELD_MD_RESOURCE_COUNT};
        MUST(uct_component_query(components[i], &attr));

        std::vector<uct_md_resource_desc_t> mds(attr.md_resource_count);
        attr.field_mask   = UCT_COMPONENT_ATTR_FIELD_MD_RESOURCES;
        attr.md_resources = mds.data();
        MUST(uct_component_query(components[i], &attr));
        for (const uct_md_resource_desc_t &md : mds) {
            add_resources(all, components[i], md.md_name);
        }
    }
    uct_release_component_list(components);
    return all;
}

static std::vector<resource> select(const std::function<bool(const resource &)> &wanted)
{
    static const std::vector<resource> all = find_resources();
    std::vector<resource> chosen;

    std::copy_if(all.begin(), all.end(), std::back_inserter(chosen), wanted);
    return chosen;
}

std::vector<resource> resources_with(uint64_t flags)
{
    return select([=](const resource &r) { return r.flags & flags; });
}

std::vector<resource> remote_resources_with(uint64_t flags)
{
    return select(
        [=](const resource &r) { return (r.flags & flags) && r.type != UCT_DEVICE_TYPE_SELF; });
}

std::vector<resource> resources_named(const std::vector<std::string> &tls)
{
    return select([&](const resource &r) { return std::count(tls.begin(), tls.end(), r.tl); });
}

std::string resource_test_name(const testing::TestParamInfo<resource> &info)
{
    std::string name = testing::PrintToString(info.param);
    std::replace_if(
        name.begin(), name.end(), [](char c) { return !isalnum(c); }, '_');
    return name;
}

const uct_device_addr_t *address::device_addr() const
{
    return reinterpret_cast<const uct_device_addr_t *>(device.data());
}

const uct_iface_addr_t *address::iface_addr() const
{
    return reinterpret_cast<const uct_iface_addr_t *>(iface.data());
}

completion::completion(int count)
    : uct_completion_t{[](uct_completion_t *self) { static_cast<completion *>(self)->calls++; },
                       count, UCS_OK}
{
}

entity::entity(const resource &resource, const options &options) : where(resource)
{
    MUST(ucs_async_context_create(UCS_ASYNC_MODE_THREAD_MUTEX, &async));
    MUST(uct_worker_create(async, UCS_THREAD_MODE_SINGLE, &worker));
    md = open_md(where.component, where.md);
    MUST(uct_md_query(md, &md_attr));
    open_iface(options);
    MUST(uct_iface_query(iface, &attr));

    uct_ext_hooks_t &hooks = uct_ext_iface(iface)->hooks;
    hooks.flags            = options.ext_flags;
    hooks.source_closed    = handle_closed;
    hooks.arg              = this;
    for (uint8_t id = 0; id < UCT_AM_ID_MAX; id++) {
        handler_args[id] = {this, id};
        MUST(uct_iface_set_am_handler(iface, id, handle_message, &handler_args[id], 0));
    }
    uct_iface_progress_enable(iface, UCT_PROGRESS_SEND | UCT_PROGRESS_RECV);
}

void entity::open_iface(const options &options)
{
    uct_iface_params_t params = {};
    uct_iface_config_t *config;

    params.field_mask = UCT_IFACE_PARAM_FIELD_OPEN_MODE | UCT_IFACE_PARAM_FIELD_DEVICE |
                        UCT_IFACE_PARAM_FIELD_RX_HEADROOM | UCT_IFACE_PARAM_FIELD_ERR_HANDLER |
                        UCT_IFACE_PARAM_FIELD_ERR_HANDLER_ARG;
    params.open_mode       = UCT_IFACE_OPEN_MODE_DEVICE;
    params.mode.device     = {where.tl.c_str(), where.device.c_str()};
    params.rx_headroom     = options.rx_headroom;
    params.err_handler     = handle_error;
    params.err_handler_arg = this;
    if (options.am_alignment != 0) {
        params.field_mask |=
            UCT_IFACE_PARAM_FIELD_AM_ALIGNMENT | UCT_IFACE_PARAM_FIELD_AM_ALIGN_OFFSET;
        params.am_alignment    = options.am_alignment;
        params.am_align_offset = options.am_align_offset;
    }

    MUST(uct_md_iface_config_read(md, where.tl.c_str(), nullptr, nullptr, &config));
    for (const auto &[name, value] : options.config) {
        must(uct_config_modify(config, name.c_str(), value.c_str()), name.c_str());
    }
    ucs_status_t status = uct_iface_open(md, worker, &params, config, &iface);
    uct_config_release(config);
    must(status, "uct_iface_open");
}

entity::~entity()
{
    while (!eps.empty()) {
        destroy(eps.back());
    }
    uct_iface_close(iface);
    uct_md_close(md);
    uct_worker_destroy(worker);
    ucs_async_context_destroy(async);
}

ucs_status_t entity::handle_message(void *arg, void *data, size_t length, unsigned flags)
{
    auto [self, id]      = *static_cast<handler_arg *>(arg);
    uct_source_t *source = uct_ext_iface(self->iface)->source;

    if (source->owner == 0) {
        source->owner = ++self->num_sources;
    }

    size_t readable = (flags & UCT_CB_PARAM_FLAG_PLACED) ? 0 : length;
    self->received.push_back({id, {static_cast<char *>(data), readable}, source->owner});
    return self->on_message ? self->on_message(data, length, flags) : UCS_OK;
}

ucs_status_t entity::handle_error(void *arg, uct_ep_h ep, ucs_status_t status)
{
    entity *self = static_cast<entity *>(arg);

    self->errors.push_back({ep, status});
    if (self->on_error) {
        self->on_error(ep);
    }
    return UCS_OK;
}

void entity::handle_closed(void *arg, uct_source_t *source)
{
    entity *self = static_cast<entity *>(arg);
    self->closed.push_back({source->owner, self->received.size()});
}

bool entity::has(uint64_t flags) const
{
    return (attr.cap.flags & flags) == flags;
}

unsigned entity::progress()
{
    return uct_worker_progress(worker);
}

bool entity::progress_until(const std::function<bool()> &condition, double seconds)
{
    return wait_until([&] { return condition() || (progress(), false); }, seconds);
}

void entity::wait(const std::function<bool()> &condition)
{
    if (!progress_until([&] { return condition() || (partner && partner->progress(), false); })) {
        throw std::runtime_error("an operation on " + where.tl + " did not end in time");
    }
}

address entity::get_address(uct_ep_h ep) const
{
    address result = {std::string(attr.device_addr_len, '\0'),
                      std::string(attr.iface_addr_len, '\0')};

    MUST(uct_iface_get_device_address(iface, (uct_device_addr_t *)result.device.data()));
    if (!result.iface.empty()) {
        MUST(uct_iface_get_address(iface, (uct_iface_addr_t *)result.iface.data()));
    }
    if (ep != nullptr) {
        result.ep.resize(attr.ep_addr_len);
        MUST(uct_ep_get_address(ep, (uct_ep_addr_t *)result.ep.data()));
    }
    return result;
}

uct_ep_h entity::create_ep(const address *peer)
{
    uct_ep_params_t params = {UCT_EP_PARAM_FIELD_IFACE, iface};
    uct_ep_h ep;

    if (peer != nullptr) {
        params.field_mask |= UCT_EP_PARAM_FIELD_DEV_ADDR | UCT_EP_PARAM_FIELD_IFACE_ADDR;
        params.dev_addr   = peer->device_addr();
        params.iface_addr = peer->iface_addr();
    }
    MUST(uct_ep_create(&params, &ep));
    eps.push_back(ep);
    return ep;
}

static void connect_to_ep(uct_ep_h ep, const address &peer)
{
    MUST(uct_ep_connect_to_ep(ep, peer.device_addr(), (const uct_ep_addr_t *)peer.ep.data()));
}

uct_ep_h entity::connect(const address &peer)
{
    return create_ep(&peer);
}

uct_ep_h entity::connect(entity &peer)
{
    if (!where.to_ep) {
        return connect(peer.get_address());
    }

    uct_ep_h ep    = create_ep(nullptr);
    uct_ep_h other = peer.create_ep(nullptr);
    connect_to_ep(ep, peer.get_address(other));
    connect_to_ep(other, get_address(ep));
    return ep;
}

uct_ep_h entity::connect(channel &peer)
{
    uct_ep_h ep = where.to_ep ? create_ep(nullptr) : nullptr;
    address own = get_address(ep);

    peer.send(own.device);
    peer.send(own.iface);
    peer.send(own.ep);
    address other = {peer.recv(), peer.recv(), peer.recv()};
    if (where.to_ep) {
        connect_to_ep(ep, other);
    } else {
        ep = connect(other);
    }

    /* Neither may send, or leave, before the other has connected. */
    peer.send();
    peer.recv();
    return ep;
}

void entity::destroy(uct_ep_h ep)
{
    eps.erase(std::find(eps.begin(), eps.end(), ep));
    uct_ep_destroy(ep);
}

ssize_t entity::retry(const std::function<ssize_t()> &send)
{
    ssize_t result;

    wait([&] { return (result = send()) != UCS_ERR_NO_RESOURCE; });
    return result;
}

ucs_status_t entity::complete(const std::function<ucs_status_t(uct_completion_t *)> &start)
{
    completion comp;

    auto status = ucs_status_t(retry([&] { return start(&comp); }));
    if (status != UCS_INPROGRESS) {
        EXPECT_EQ(0u, comp.calls) << "the call both ended and ran its completion";
        return status;
    }

    wait([&] { return comp.calls != 0; });
    EXPECT_EQ(1u, comp.calls);
    return comp.status;
}

ucs_status_t entity::flush(uct_ep_h ep)
{
    return complete([=](uct_completion_t *comp) { return uct_ep_flush(ep, 0, comp); });
}

void entity::send(uct_ep_h ep, const std::string &data, uint8_t id)
{
    ssize_t result = retry([&] { return try_send(ep, data, id); });
    must(ucs_status_t(std::min<ssize_t>(result, 0)), "uct_ep_am_bcopy");
    EXPECT_EQ(data.size(), size_t(result));
}

ssize_t try_send(uct_ep_h ep, const std::string &data, uint8_t id, unsigned flags)
{
    auto pack = [](void *dest, void *arg) {
        return static_cast<std::string *>(arg)->copy(static_cast<char *>(dest), std::string::npos);
    };
    return uct_ep_am_bcopy(ep, id, pack, const_cast<std::string *>(&data), flags);
}

buffer::buffer(entity &owner, size_t length) : owner(owner)
{
    MUST(uct_iface_mem_alloc(owner.iface, length, UCT_MD_MEM_ACCESS_ALL, "test buffer", &mem));
    memset(mem.address, 0, length);
}

buffer::~buffer()
{
    uct_iface_mem_free(&mem);
}

char *buffer::data() const
{
    return static_cast<char *>(mem.address);
}

uint64_t buffer::addr() const
{
    return reinterpret_cast<uintptr_t>(mem.address);
}

uct_iov_t buffer::iov(size_t offset, size_t length) const
{
    return {data() + offset, length, mem.memh, 0, 1};
}

std::vector<uct_iov_t> buffer::split(size_t offset, size_t length, size_t count) const
{
    std::vector<uct_iov_t> list;

    for (size_t end = offset + length; list.size() < count; offset += list.back().length) {
        list.push_back(iov(offset, (list.size() + 1 == count) ? end - offset : (end - offset) / 3));
    }
    return list;
}

std::string buffer::packed_key() const
{
    std::string packed(owner.md_attr.rkey_packed_size, '\0');

    MUST(uct_md_mkey_pack(owner.md, mem.memh, packed.data()));
    return packed;
}

remote_key::remote_key(entity &user, const std::string &packed) : component(user.where.component)
{
    MUST(uct_rkey_unpack(component, packed.data(), &bundle));
}

remote_key::~remote_key()
{
    EXPECT_STATUS(UCS_OK, uct_rkey_release(component, &bundle));
}

remote_key::operator uct_rkey_t() const
{
    return bundle.rkey;
}

bool uct_test::is_self() const
{
    return GetParam().type == UCT_DEVICE_TYPE_SELF;
}

void uct_test::start(const options &options)
{
    for (int i = is_self() ? 1 : 2; i > 0; i--) {
        entities.push_back(std::make_unique<entity>(GetParam(), options));
    }

    sender            = entities.front().get();
    receiver          = entities.back().get();
    sender->partner   = receiver;
    receiver->partner = sender;
    ep                = sender->connect(*receiver);
}

bool uct_test::progress_until(const std::function<bool()> &condition)
{
    return sender->progress_until([&] { return condition() || (receiver->progress(), false); });
}

bool uct_test::wait_for_messages(size_t count)
{
    return progress_until([&] { return receiver->received.size() >= count; });
}

void uct_test::settle()
{
    sender->progress_until([&] { return receiver->progress(), false; }, 0.01);
}
