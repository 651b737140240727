/*
 * device.c - the host's side of the device API, on a host that has no GPU to drive.
 */
#include <ucp/api/device/ucp_host.h>
#include <ucp/base/request.h>

#include <ucs/debug/log.h>

static ucs_status_t ucp_device_unsupported(void)
{
    ucs_error("a device memory list needs a GPU, and only host memory is supported");
    return UCS_ERR_UNSUPPORTED;
}

ucs_status_t ucp_device_local_mem_list_create(const ucp_device_mem_list_params_t *params,
                                              ucp_device_local_mem_list_h *list_p)
{
    return ucp_device_unsupported();
}

ucs_status_t ucp_device_remote_mem_list_create(const ucp_device_mem_list_params_t *params,
                                               ucp_device_remote_mem_list_h *list_p)
{
    return ucp_device_unsupported();
}

uint32_t ucp_device_get_mem_list_length(const void *list)
{
    return 0;
}

void ucp_device_mem_list_release(void *list)
{
}

ucs_status_t ucp_device_counter_init(ucp_worker_h worker, const ucp_device_counter_params_t *params,
                                     void *counter)
{
    ucs_status_t status = ucp_request_check_memory_type(UCP_PARAM(
        params, UCP_DEVICE_COUNTER_PARAMS_FIELD_MEM_TYPE, mem_type, UCS_MEMORY_TYPE_HOST));

    if (status == UCS_OK) {
        atomic_store((_Atomic uint64_t *)counter, 0);
    }
    return status;
}

uint64_t ucp_device_counter_read(ucp_worker_h worker, const ucp_device_counter_params_t *params,
                                 void *counter)
{
    /* The count first, then the data that it announces. Pairs with ucp_atomic_apply(). */
    return atomic_load_explicit((_Atomic uint64_t *)counter, memory_order_acquire);
}
