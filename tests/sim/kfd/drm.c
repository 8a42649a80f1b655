/* The part of libdrm that ROCr needs in order to start. */
#include "kfd.h"

#include <libdrm/amdgpu.h>
#include <libdrm/amdgpu_drm.h>
#include <unistd.h>

EXPORT int drmOpenRender(int minor)
{
    (void)minor;
    return open_render_node();
}

EXPORT int drmClose(int fd)
{
    return close(fd);
}

EXPORT int amdgpu_device_initialize(int fd, uint32_t *major, uint32_t *minor, amdgpu_device_handle *device)
{
    *major = 3;
    *minor = 57;
    *device = (amdgpu_device_handle)(intptr_t)fd;
    return 0;
}

EXPORT int amdgpu_device_deinitialize(amdgpu_device_handle device)
{
    (void)device;
    return 0;
}

EXPORT int amdgpu_device_get_fd(amdgpu_device_handle device)
{
    (void)device;
    return open_render_node();
}

EXPORT const char *amdgpu_get_marketing_name(amdgpu_device_handle device)
{
    (void)device;
    return "Simulated AMD GPU";
}

EXPORT int amdgpu_query_gpu_info(amdgpu_device_handle device, struct amdgpu_gpu_info *info)
{
    (void)device;
    uint32_t kilohertz = MILLISECOND / TICK_NS;
    *info = (struct amdgpu_gpu_info){.family_id = AMDGPU_FAMILY_AI, .gpu_counter_freq = kilohertz};
    return 0;
}
