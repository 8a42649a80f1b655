/* A simulated libnvidia-ml with two GPUs. NVML's first is the second on the bus.
 *
 * SIM_NVML_PID names a file with the pid of a process that has 3 GiB on the first on the bus.
 * SIM_NVML_FAULT plants one of these in the second on the bus:
 *
 *   hang   its third sample never returns
 *   lost   it falls off the bus after two samples
 *   hot    it is slowed down by heat
 *   reset  its NVLink counters start again at the fifth sample */
#include <nvml.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

enum { LINKS = 2 };

static struct nvmlDevice_st {
    unsigned bus, place;
    _Atomic unsigned samples;
    unsigned long long link_reads;
    unsigned replays;
} gpus[] = {{.bus = 0x65, .place = 1}, {.bus = 0x17, .replays = -5u}};

static bool has(nvmlDevice_t gpu, const char *fault)
{
    const char *planted = getenv("SIM_NVML_FAULT");
    return gpu->place == 1 && planted && !strcmp(planted, fault);
}

#define QUERY(name, parameters, ...)                                                                                   \
    nvmlReturn_t name parameters                                                                                       \
    {                                                                                                                  \
        if (has(gpu, "lost") && gpu->samples > 2)                                                                      \
            return NVML_ERROR_GPU_IS_LOST;                                                                             \
        __VA_ARGS__;                                                                                                   \
        return NVML_SUCCESS;                                                                                           \
    }

nvmlReturn_t nvmlInit_v2(void)
{
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlShutdown(void)
{
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlSystemGetDriverVersion(char *version, unsigned length)
{
    snprintf(version, length, "595.45.04");
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetCount_v2(unsigned *count)
{
    *count = 2;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(unsigned index, nvmlDevice_t *gpu)
{
    if (index >= 2)
        return NVML_ERROR_INVALID_ARGUMENT;
    *gpu = &gpus[index];
    return NVML_SUCCESS;
}

QUERY(nvmlDeviceGetPciInfo_v3, (nvmlDevice_t gpu, nvmlPciInfo_t *pci), *pci = (nvmlPciInfo_t){.bus = gpu->bus})
QUERY(nvmlDeviceGetName, (nvmlDevice_t gpu, char *name, unsigned length), snprintf(name, length, "Simulated GPU"))
QUERY(nvmlDeviceGetUUID, (nvmlDevice_t gpu, char *uuid, unsigned length), snprintf(uuid, length, "GPU-%x", gpu->bus))
QUERY(nvmlDeviceGetTemperature, (nvmlDevice_t gpu, nvmlTemperatureSensors_t sensor, unsigned *degrees),
      *degrees = sensor == NVML_TEMPERATURE_GPU ? 61 : 0)
QUERY(nvmlDeviceGetPowerUsage, (nvmlDevice_t gpu, unsigned *milliwatts), *milliwatts = 312500)
QUERY(nvmlDeviceGetTotalEnergyConsumption, (nvmlDevice_t gpu, unsigned long long *millijoules), *millijoules = 7000)
QUERY(nvmlDeviceGetClockInfo, (nvmlDevice_t gpu, nvmlClockType_t type, unsigned *megahertz),
      *megahertz = type == NVML_CLOCK_SM ? 1980 : type == NVML_CLOCK_MEM ? 2619 : 0)
QUERY(nvmlDeviceGetCurrentClocksThrottleReasons, (nvmlDevice_t gpu, unsigned long long *reasons),
      *reasons = has(gpu, "hot") ? nvmlClocksThrottleReasonHwThermalSlowdown : nvmlClocksEventReasonSwPowerCap)
QUERY(nvmlDeviceGetCurrPcieLinkWidth, (nvmlDevice_t gpu, unsigned *lanes), *lanes = 16)
QUERY(nvmlDeviceGetCurrPcieLinkGeneration, (nvmlDevice_t gpu, unsigned *generation), *generation = 5)
QUERY(nvmlDeviceGetPcieReplayCounter, (nvmlDevice_t gpu, unsigned *replays), *replays = gpu->replays += 2)
QUERY(nvmlDeviceGetPcieThroughput, (nvmlDevice_t gpu, nvmlPcieUtilCounter_t counter, unsigned *rate), usleep(20000),
      *rate = counter == NVML_PCIE_UTIL_RX_BYTES ? 3000 : 500)

nvmlReturn_t nvmlDeviceGetEnforcedPowerLimit(nvmlDevice_t gpu, unsigned *milliwatts)
{
    *milliwatts = 700000;
    return gpu->place ? NVML_ERROR_NOT_SUPPORTED : NVML_SUCCESS;
}

static void start_sample(nvmlDevice_t gpu)
{
    if (++gpu->samples == 3)
        while (has(gpu, "hang"))
            pause();
}

QUERY(nvmlDeviceGetUtilizationRates, (nvmlDevice_t gpu, nvmlUtilization_t *rates), start_sample(gpu),
      *rates = (nvmlUtilization_t){.gpu = 90 + gpu->place, .memory = 40})

nvmlReturn_t nvmlDeviceGetMemoryInfo_v2(nvmlDevice_t gpu, nvmlMemory_v2_t *memory)
{
    if (memory->version != nvmlMemory_v2)
        return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
    *memory = (nvmlMemory_v2_t){.version = nvmlMemory_v2, .total = 80ull << 30, .used = (4ull + gpu->place) << 30};
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetComputeRunningProcesses_v3(nvmlDevice_t gpu, unsigned *count, nvmlProcessInfo_t *processes)
{
    unsigned pid = 0, room = *count;
    FILE *file = getenv("SIM_NVML_PID") && !gpu->place ? fopen(getenv("SIM_NVML_PID"), "re") : NULL;
    *count = file && fscanf(file, "%u", &pid) == 1;
    if (file)
        fclose(file);
    if (*count > room)
        return NVML_ERROR_INSUFFICIENT_SIZE;
    if (*count)
        processes[0] = (nvmlProcessInfo_t){.pid = pid, .usedGpuMemory = 3ull << 30};
    return NVML_SUCCESS;
}

/* At each sample, link L has read another (L + 1) MiB and written half of that. */
static nvmlReturn_t field(nvmlDevice_t gpu, nvmlFieldValue_t *field)
{
    field->valueType = NVML_VALUE_TYPE_UNSIGNED_LONG_LONG;
    unsigned long long *value = &field->value.ullVal;
    switch (field->fieldId) {
    case NVML_FI_DEV_MEMORY_TEMP:
        field->valueType = NVML_VALUE_TYPE_UNSIGNED_INT;
        field->value.uiVal = 70;
        return NVML_SUCCESS;
    case NVML_FI_DEV_NVLINK_LINK_COUNT:
        gpu->link_reads++;
        *value = LINKS;
        return NVML_SUCCESS;
    case NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_RX:
    case NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_TX:
        *value = gpu->link_reads - (has(gpu, "reset") && gpu->link_reads >= 5 ? 4 : 0);
        *value *= (field->scopeId + 1) * (field->fieldId == NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_RX ? 1024 : 512);
        return field->scopeId < LINKS ? NVML_SUCCESS : NVML_ERROR_INVALID_ARGUMENT;
    }
    return NVML_ERROR_NOT_SUPPORTED;
}

QUERY(nvmlDeviceGetFieldValues, (nvmlDevice_t gpu, int count, nvmlFieldValue_t *values),
      for (int i = 0; i < count; i++) values[i].nvmlReturn = field(gpu, &values[i]))
