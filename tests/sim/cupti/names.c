/* Names and ids. The rig lists the enumerators of NVIDIA's headers in the .inc files. */
#include "tool.h"

static const char *const driver_names[] = {
#define NAME(name) [CUPTI_DRIVER_TRACE_CBID_##name] = #name,
#include "driver_names.inc"
#undef NAME
};

static const char *const runtime_names[] = {
#define NAME(name) [CUPTI_RUNTIME_TRACE_CBID_##name] = #name,
#include "runtime_names.inc"
#undef NAME
};

static const char *const result_names[] = {
    [CUPTI_SUCCESS] = "CUPTI_SUCCESS",
#define NAME(name) [CUPTI_ERROR_##name] = "CUPTI_ERROR_" #name,
#include "error_names.inc"
#undef NAME
};

#define LOOK_UP(names, index) ((size_t)(index) < LENGTH(names) ? names[index] : NULL)

CUptiResult cuptiGetCallbackName(CUpti_CallbackDomain domain, uint32_t cbid, const char **name)
{
    BEGIN(EITHER);
    const char *found = NULL;
    if (domain == CUPTI_CB_DOMAIN_DRIVER_API)
        found = LOOK_UP(driver_names, cbid);
    else if (domain == CUPTI_CB_DOMAIN_RUNTIME_API)
        found = LOOK_UP(runtime_names, cbid);
    if (name)
        *name = found;
    return name && found ? CUPTI_SUCCESS : CUPTI_ERROR_INVALID_PARAMETER;
}

CUptiResult cuptiGetResultString(CUptiResult result, const char **name)
{
    BEGIN(EITHER);
    const char *found = LOOK_UP(result_names, result);
    if (name)
        *name = found ? found : "<unknown>";
    return name && found ? CUPTI_SUCCESS : CUPTI_ERROR_INVALID_PARAMETER;
}

CUptiResult cuptiGetGraphNodeId(CUgraphNode node, uint64_t *id)
{
    BEGIN(EITHER);
    if (!node)
        return CUPTI_ERROR_INVALID_PARAMETER;
    *id = ~(uint64_t)node;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiGetContextId(CUcontext context, uint32_t *id)
{
    BEGIN(EITHER);
    if (!context)
        return CUPTI_ERROR_INVALID_CONTEXT;
    *id = context->id;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiGetDeviceId(CUcontext context, uint32_t *id)
{
    BEGIN(EITHER);
    if (!context && !connect_driver())
        context = driver->current_context();
    if (!context)
        return CUPTI_ERROR_INVALID_CONTEXT;
    *id = context->device;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiGetStreamIdEx(CUcontext context, CUstream handle, uint8_t per_thread, uint32_t *id)
{
    BEGIN(EITHER);
    CUstream stream = connect_driver() ? NULL : driver->stream(handle, per_thread);
    if (!stream || (context && context != stream->context))
        return CUPTI_ERROR_INVALID_STREAM;
    *id = stream->id;
    return CUPTI_SUCCESS;
}
