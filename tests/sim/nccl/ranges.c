/* The NVTX ranges around NCCL's functions, through NVTX's own headers. */
#include "internal.h"

#include <nvtx3/nvToolsExt.h>
#include <nvtx3/nvToolsExtPayload.h>
#include <stdlib.h>

static nvtxDomainHandle_t domain;
static bool is_silent;

__attribute__((constructor)) static void read_settings(void)
{
    is_silent = getenv("NCCL_NVTX_DISABLE");
}

static nvtxPayloadData_t entry(unsigned schema, const void *payload, size_t size)
{
    return (nvtxPayloadData_t){NVTX_PAYLOAD_SCHEMA_ID_STATIC_START + schema, size, payload};
}

void range_push(const char *name, unsigned schema, const void *payload, size_t size)
{
    if (is_silent)
        return;
    domain = domain ?: nvtxDomainCreateA("NCCL");
    nvtxPayloadData_t data = entry(schema, payload, size);
    nvtxEventAttributes_t attributes = {.version = NVTX_VERSION,
                                        .size = NVTX_EVENT_ATTRIB_STRUCT_SIZE,
                                        .messageType = NVTX_MESSAGE_TYPE_ASCII,
                                        .message.ascii = name};
    if (payload) {
        attributes.payloadType = NVTX_PAYLOAD_TYPE_EXT;
        attributes.reserved0 = 1;
        attributes.payload.ullValue = (uintptr_t)&data;
    }
    nvtxDomainRangePushEx(domain, &attributes);
}

void range_pop(unsigned schema, const void *payload, size_t size)
{
    nvtxPayloadData_t data = entry(schema, payload, size);
    if (is_silent)
        return;
    if (payload)
        nvtxRangePopPayload(domain, &data, 1);
    else
        nvtxDomainRangePop(domain);
}
