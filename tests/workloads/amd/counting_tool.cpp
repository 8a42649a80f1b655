// An HSA tool such as a user might name in HSA_TOOLS_LIB. It counts the signals that are created
// through the API table, by the program and by tools that were loaded after it.
//
// TOOL_EXT_STEP=n overwrites the step number of the AMD extension table.
#include <hsa_api_trace.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>

static std::atomic<unsigned long> created;
static decltype(hsa_signal_create) *next_create;
static decltype(hsa_amd_signal_create) *next_amd_create;

template <auto &next, typename... Arguments> static hsa_status_t counted(Arguments... arguments)
{
    created++;
    return next(arguments...);
}

extern "C" unsigned long signals_created()
{
    return created;
}

extern "C" bool OnLoad(HsaApiTable *table, uint64_t, uint64_t, const char *const *)
{
    next_create = table->core_->hsa_signal_create_fn;
    table->core_->hsa_signal_create_fn = counted<next_create>;
    next_amd_create = table->amd_ext_->hsa_amd_signal_create_fn;
    table->amd_ext_->hsa_amd_signal_create_fn = counted<next_amd_create>;

    if (const char *step = getenv("TOOL_EXT_STEP"))
        table->amd_ext_->version.step_id = strtoul(step, nullptr, 0);
    fputs("tool loaded\n", stderr);
    return true;
}

extern "C" void OnUnload() {}
