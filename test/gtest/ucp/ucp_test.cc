/*
 * ucp_test.cc - the fixture, its nodes, the log and child processes.
 */
#include "ucp_test.h"

#include <common/fabric.h>

#include <algorithm>
#include <cstring>
#include <malloc.h>
#include <sys/prctl.h>
#include <unistd.h>

namespace
{
std::vector<node *> nodes;
std::deque<scoped_env> variables;
std::optional<log_capture> capture;

void expect_silence()
{
    for (const std::string &message : take_log()) {
        ADD_FAILURE() << "unexpected log message: " << message;
    }
}

unsigned kind_of(const std::string &tls)
{
    if (tls == "self") {
        return ON_SELF;
    }
    if (contains(tls, "posix")) {
        return contains(tls, "cma") ? ON_CMA : ON_POSIX;
    }
    return contains(tls, "sysv") ? ON_SYSV : ON_NET;
}
} // namespace

void PrintTo(ucs_status_t status, std::ostream *out)
{
    *out << ucs_status_string(status);
}

void require(bool holds, const char *what, const char *file, int line)
{
    if (!holds) {
        throw std::runtime_error(std::string(file) + ":" + std::to_string(line) + ": " + what);
    }
}

void require_ok(ucs_status_t status, const char *what, const char *file, int line)
{
    if (status != UCS_OK) {
        require(false, (std::string(what) + ": " + ucs_status_string(status)).c_str(), file, line);
    }
}

bytes noise(size_t size, uint64_t seed)
{
    /* A prime period, so that a misplaced piece of any usual size shows. */
    static const bytes pool = [] {
        bytes random(262147, 0);
        uint64_t state = 1;
        for (char &byte : random) {
            state = state * 6364136223846793005u + 1442695040888963407u;
            byte  = state >> 56;
        }
        return random;
    }();

    bytes result;
    result.reserve(size);
    for (size_t from = seed * 7919 % pool.size(); result.size() < size; from = 0) {
        result.append(pool, from, size - result.size());
    }
    return result;
}

testing::AssertionResult same_bytes(const bytes &expected, const bytes &actual)
{
    if (expected == actual) {
        return testing::AssertionSuccess();
    }
    auto at = std::mismatch(expected.begin(), expected.end(), actual.begin(), actual.end()).first;
    return testing::AssertionFailure()
           << "expected " << expected.size() << " bytes, got " << actual.size() << ", equal up to "
           << at - expected.begin();
}

bool contains(const std::string &text, const std::string &part)
{
    return text.find(part) != std::string::npos;
}

std::string printed(const std::function<void(FILE *)> &print)
{
    char *buffer;
    size_t length;
    FILE *stream = open_memstream(&buffer, &length);
    print(stream);
    fclose(stream);
    std::string text(buffer, length);
    free(buffer);
    return text;
}

double now()
{
    timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec * 1e-9;
}

small_pages::small_pages()
{
    prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0);
}

small_pages::~small_pages()
{
    prctl(PR_SET_THP_DISABLE, 0, 0, 0, 0);
}

size_t resident_bytes()
{
    FILE *file = fopen("/proc/self/statm", "re");
    size_t pages, shared;
    REQUIRE(file != nullptr && fscanf(file, "%*u %zu %zu", &pages, &shared) == 2);
    fclose(file);
    /* The simulated cards keep every process's queues in one shared mapping. */
    return (pages - (on_fabric() ? shared : 0)) * getpagesize();
}

extern "C" __attribute__((weak)) size_t __sanitizer_get_current_allocated_bytes();

static size_t malloc_bytes()
{
#if __GLIBC_PREREQ(2, 33)
    return mallinfo2().uordblks + mallinfo2().hblkhd;
#else
    return unsigned(mallinfo().uordblks) + size_t(unsigned(mallinfo().hblkhd));
#endif
}

size_t heap_bytes()
{
    return (__sanitizer_get_current_allocated_bytes != nullptr)
               ? __sanitizer_get_current_allocated_bytes()
               : malloc_bytes();
}

bool sanitized()
{
    return __sanitizer_get_current_allocated_bytes != nullptr;
}

void configure(const std::string &name, const char *value)
{
    variables.emplace_back("UCX_" + name, value);
}

std::vector<std::string> take_log()
{
    std::vector<std::string> taken = capture->messages();
    if (!taken.empty()) {
        capture.emplace();
    }
    return taken;
}

testing::AssertionResult logged_once(const std::string &part)
{
    std::vector<std::string> log = take_log();
    if (log.size() == 1 && contains(log[0], part)) {
        return testing::AssertionSuccess();
    }
    return testing::AssertionFailure()
           << "expected one message with \"" << part << "\", got " << testing::PrintToString(log);
}

unsigned progress()
{
    unsigned events = 0;
    for (size_t i = 0; i < nodes.size(); ++i) {
        events += nodes[i]->away ? 0 : ucp_worker_progress(nodes[i]->worker);
    }
    return events;
}

bool progress_until(const std::function<bool()> &condition, double seconds)
{
    double busy_at = now(), deadline = busy_at + seconds;
    for (unsigned idle = 0; !condition();) {
        double time = now();
        if (time > deadline) {
            return false;
        }
        idle    = (progress() == 0) ? idle + 1 : 0;
        busy_at = (idle == 0) ? time : busy_at;
        /* The process that we wait for may need this core. A long silence is a timer's. */
        if (idle > 200) {
            usleep((time - busy_at < 0.2) ? 20 : 1000);
        }
    }
    return true;
}

void settle()
{
    for (unsigned quiet = 0; quiet < 300;) {
        quiet = (progress() == 0) ? quiet + 1 : 0;
        if (quiet % 100 == 99) {
            usleep(300);
        }
    }
}

ucs_status_t wait_for(ucs_status_ptr_t request)
{
    if (!UCS_PTR_IS_PTR(request)) {
        return UCS_PTR_STATUS(request);
    }
    REQUIRE(progress_until([&] { return ucp_request_check_status(request) != UCS_INPROGRESS; }));
    ucs_status_t status = ucp_request_check_status(request);
    ucp_request_free(request);
    return status;
}

node::options::options()
{
    /* Only what the masks name may be read. */
    memset(&context, 0xa5, sizeof(context));
    memset(&worker, 0xa5, sizeof(worker));
    context.field_mask = UCP_PARAM_FIELD_FEATURES;
    context.features   = UCP_FEATURE_TAG | UCP_FEATURE_RMA | UCP_FEATURE_AMO32 | UCP_FEATURE_AMO64 |
                       UCP_FEATURE_AM | UCP_FEATURE_STREAM;
    worker.field_mask = 0;
}

node::node(const options &options)
{
    REQUIRE_OK(ucp_init(&options.context, nullptr, &context));
    ucs_status_t created = ucp_worker_create(context, &options.worker, &worker);
    if (created != UCS_OK) {
        ucp_cleanup(context);
    }
    REQUIRE_OK(created);
    nodes.push_back(this);
}

node::~node()
{
    away = false;
    try {
        while (!endpoints.empty()) {
            ucp_ep_h ep               = release(endpoints.back());
            ucp_request_param_t param = {};
            param.op_attr_mask        = UCP_OP_ATTR_FIELD_FLAGS;
            param.flags               = UCP_EP_CLOSE_FLAG_FORCE;
            wait_for(ucp_ep_close_nbx(ep, &param));
        }
    } catch (const std::exception &error) {
        ADD_FAILURE() << error.what();
    }
    nodes.erase(std::remove(nodes.begin(), nodes.end(), this), nodes.end());
    ucp_worker_destroy(worker);
    ucp_cleanup(context);
}

bytes node::address(uint32_t flags) const
{
    ucp_worker_attr_t attr;
    attr.field_mask    = UCP_WORKER_ATTR_FIELD_ADDRESS | UCP_WORKER_ATTR_FIELD_ADDRESS_FLAGS;
    attr.address_flags = flags;
    REQUIRE_OK(ucp_worker_query(worker, &attr));
    bytes copy(reinterpret_cast<char *>(attr.address), attr.address_length);
    ucp_worker_release_address(worker, attr.address);
    return copy;
}

ucs_status_t node::try_connect(ucp_ep_params_t params, ucp_ep_h *ep)
{
    if ((params.field_mask & UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE) &&
        params.err_mode != UCP_ERR_HANDLING_MODE_NONE) {
        params.field_mask |= UCP_EP_PARAM_FIELD_ERR_HANDLER;
        params.err_handler.arg = this;
        params.err_handler.cb  = [](void *self, ucp_ep_h failed, ucs_status_t status) {
            static_cast<node *>(self)->failures.push_back({failed, status});
        };
    }
    ucs_status_t status = ucp_ep_create(worker, &params, ep);
    if (status == UCS_OK) {
        endpoints.push_back(*ep);
    }
    return status;
}

ucs_status_t node::try_connect(const bytes &address, ucp_err_handling_mode_t mode, ucp_ep_h *ep)
{
    ucp_ep_params_t params;
    memset(&params, 0xa5, sizeof(params));
    params.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS | UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE;
    params.address    = reinterpret_cast<const ucp_address_t *>(address.data());
    params.err_mode   = mode;
    return try_connect(params, ep);
}

ucp_ep_h node::connect(const bytes &address, ucp_err_handling_mode_t mode)
{
    ucp_ep_h ep;
    REQUIRE_OK(try_connect(address, mode, &ep));
    return ep;
}

ucp_ep_h node::release(ucp_ep_h ep)
{
    endpoints.erase(std::remove(endpoints.begin(), endpoints.end(), ep), endpoints.end());
    return ep;
}

ucs_status_t node::close(ucp_ep_h ep, uint32_t flags)
{
    return op().flags(flags).close(release(ep)).wait();
}

size_t node::used(const std::string &protocol) const
{
    std::string info  = printed([&](FILE *out) { ucp_worker_print_info(worker, out); });
    std::string label = "protocol " + protocol + ": ";
    require(contains(info, label), ("a count of " + protocol).c_str(), __FILE__, __LINE__);
    return std::stoul(info.substr(info.find(label) + label.size()));
}

size_t node::await_message(ucp_tag_t tag)
{
    ucp_tag_recv_info_t info;
    REQUIRE(progress_until([&] { return ucp_tag_probe_nb(worker, tag, FULL_TAG, 0, &info); }));
    return info.length;
}

void side_channel::send(const bytes &message)
{
    raw->send(message);
}

bool side_channel::ready(int nap_ms)
{
    if (nap_ms > 0 && !raw->readable()) {
        usleep(nap_ms * 1000);
    }
    return raw->readable();
}

bytes side_channel::recv()
{
    REQUIRE(progress_until([&] { return ready(); }));
    return recv_away();
}

bytes side_channel::recv_away()
{
    return raw->recv();
}

child::child(const std::function<void(side_channel &parent)> &body)
    : process([&](channel &to_parent) {
          nodes.clear();
          take_log();
          side_channel parent{&to_parent};
          try {
              body(parent);
          } catch (const std::exception &error) {
              ADD_FAILURE() << "in a child: " << error.what();
          }
          expect_silence();
      })
{
    raw = &process;
}

child::~child()
{
    kill();
}

void child::join()
{
    /* Longer than a wait of the child's, so that it can say what it was waiting for. */
    REQUIRE(progress_until([&] { return process.exited(); }, 3 * default_deadline));
}

void child::kill(int signal)
{
    process.kill(signal);
}

std::vector<std::string> transports(unsigned kinds)
{
    const char *chosen = getenv("WEFT_TEST_TLS");
    std::istringstream list(chosen ? chosen : "self;posix,cma,self;posix,self;sysv,self;tcp,self");
    std::vector<std::string> result;
    for (std::string tls; std::getline(list, tls, ';');) {
        if (kind_of(tls) & kinds) {
            result.push_back(tls);
        }
    }
    return result;
}

std::string transport_label(const testing::TestParamInfo<std::string> &info)
{
    std::string label = info.param.substr(0, info.param.find(",self"));
    std::replace_if(
        label.begin(), label.end(), [](char c) { return !isalnum(c); }, '_');
    return label;
}

void ucp_test::SetUp()
{
    capture.emplace();
    configure("TLS", GetParam().c_str());
    if (contains(GetParam(), "tcp")) {
        configure("NET_DEVICES", "lo");
    }
}

void ucp_test::TearDown()
{
    disconnect();
    expect_silence();
    capture.reset();
    while (!variables.empty()) {
        variables.pop_back();
    }
}

bool ucp_test::on(unsigned kinds) const
{
    return kind_of(GetParam()) & kinds;
}

void ucp_test::connect(const node::options &options)
{
    disconnect();
    sender   = new node(options);
    receiver = on(ON_SELF) ? sender : new node(options);
    ep       = sender->connect(receiver->address());
}

void ucp_test::connect_unaided_sender()
{
    disconnect();
    configure("HELPER", "n");
    sender = new node;
    configure("HELPER", nullptr);
    receiver = new node;
    ep       = sender->connect(receiver->address());
}

void ucp_test::disconnect()
{
    if (receiver != sender) {
        delete sender;
    }
    delete receiver;
    sender = receiver = nullptr;
}
