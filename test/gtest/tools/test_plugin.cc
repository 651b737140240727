/*
 * test_plugin.cc - libucp as a plug-in. It is here because this program does not link with it.
 */
#include "tool.h"

#include <ucp/api/ucp.h>

#include <dlfcn.h>

#define CALL(name) reinterpret_cast<decltype(name) *>(dlsym(library, #name))

TEST(plugin, worker_outlives_dlclose)
{
    child_process child([](channel &) {
        ucp_params_t params           = {UCP_PARAM_FIELD_FEATURES, UCP_FEATURE_TAG};
        ucp_worker_params_t no_params = {};
        ucp_context_h context;
        ucp_worker_h worker;

        void *library =
            dlopen((build_folder() + "/.libs/libucp.so.0").c_str(), RTLD_NOW | RTLD_LOCAL);
        ASSERT_NE(nullptr, library) << dlerror();
        ASSERT_EQ(UCS_OK,
                  CALL(ucp_init_version)(UCP_API_MAJOR, UCP_API_MINOR, &params, nullptr, &context));
        ASSERT_EQ(UCS_OK, CALL(ucp_worker_create)(context, &no_params, &worker));
        dlclose(library);

        library = dlopen("libucp.so.0", RTLD_NOW | RTLD_NOLOAD);
        ASSERT_NE(nullptr, library) << "its code was unmapped under the worker's threads";
        CALL(ucp_worker_destroy)(worker);
        CALL(ucp_cleanup)(context);
    });
    EXPECT_TRUE(child.wait());
}
