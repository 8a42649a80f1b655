/* The one subscriber and its callbacks. */
#include "tool.h"

enum { MAX_CBID = 2048 };

struct CUpti_Subscriber_st {
    atomic_bool taken;
    _Atomic CUpti_CallbackFunc callback;
    void *user_data;
    atomic_bool enabled[CUPTI_CB_DOMAIN_SIZE][MAX_CBID];
};

static struct CUpti_Subscriber_st sole;
static uint64_t fatal_after;
static const char *refused_callback;
static const char *_Atomic warning;
static _Atomic uint64_t kernels;
static atomic_bool failed;

__attribute__((constructor)) static void read_environment(void)
{
    fatal_after = env_number("SIM_FATAL_AFTER", 0);
    refused_callback = getenv("SIM_REFUSED_CALLBACK");
    warning = getenv("SIM_WARNING");
}

bool simIsTracing(void)
{
    return sole.taken && kind_is_enabled(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL);
}

void check_subscriber(const char *function, CUpti_SubscriberHandle subscriber)
{
    if (subscriber != &sole || !sole.taken)
        breach("%s called without a live subscriber", function);
}

static CUptiResult subscribe(CUpti_SubscriberHandle *out, CUpti_CallbackFunc callback,
                             void *user_data)
{
    if (!out)
        return CUPTI_ERROR_INVALID_PARAMETER;
    if (connect_driver())
        return CUPTI_ERROR_NOT_INITIALIZED;
    if (atomic_exchange(&sole.taken, true))
        return CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED;
    sole.user_data = user_data;
    sole.callback = callback;
    *out = &sole;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiSubscribe(CUpti_SubscriberHandle *out, CUpti_CallbackFunc callback,
                           void *user_data)
{
    /* Being refused is no breach, whichever interface the first subscriber uses. */
    BEGIN(sole.taken ? EITHER : CLASSIC);
    return subscribe(out, callback, user_data);
}

#if SINCE(V13_0)
CUptiResult cuptiSubscribe_v2(CUpti_SubscriberHandle *out, CUpti_CallbackFunc callback,
                              void *user_data, CUpti_SubscriberParams *params)
{
    BEGIN(EITHER);
    if (params && params->structSize != CUpti_SubscriberParams_STRUCT_SIZE)
        breach("CUpti_SubscriberParams.structSize is %zu, not %zu", params->structSize,
               CUpti_SubscriberParams_STRUCT_SIZE);
    CUptiResult result = subscribe(out, callback, user_data);
    if (result == CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED && params &&
        params->oldSubscriberName)
        snprintf(params->oldSubscriberName, params->oldSubscriberSize, "another subscriber");
    return result;
}
#endif

static void enable_domain(CUpti_CallbackDomain domain, bool enable)
{
    for (size_t cbid = 0; cbid < MAX_CBID; cbid++)
        sole.enabled[domain][cbid] = enable;
}

CUptiResult cuptiUnsubscribe(CUpti_SubscriberHandle subscriber)
{
    BEGIN(EITHER);
    check_subscriber(__func__, subscriber);
    for (int domain = 0; domain < CUPTI_CB_DOMAIN_SIZE; domain++)
        enable_domain(domain, false);
    sole.callback = NULL;
    /* Under v2, the kinds and the attributes are the subscriber's own. */
    end_session(uses_v2());
    sole.taken = false;
    return CUPTI_SUCCESS;
}

/* One more than the domain's last callback id; 0 for a domain that this version lacks. */
static uint32_t domain_size(CUpti_CallbackDomain domain)
{
    switch (domain) {
    case CUPTI_CB_DOMAIN_DRIVER_API:
        return CUPTI_DRIVER_TRACE_CBID_SIZE;
    case CUPTI_CB_DOMAIN_RUNTIME_API:
        return CUPTI_RUNTIME_TRACE_CBID_SIZE;
    case CUPTI_CB_DOMAIN_RESOURCE:
        return CUPTI_CBID_RESOURCE_SIZE;
    case CUPTI_CB_DOMAIN_SYNCHRONIZE:
        return CUPTI_CBID_SYNCHRONIZE_SIZE;
    case CUPTI_CB_DOMAIN_NVTX:
        return CUPTI_CBID_NVTX_SIZE;
#if SINCE(V12_3)
    case CUPTI_CB_DOMAIN_STATE:
        return CUPTI_CBID_STATE_SIZE;
#endif
    default:
        return 0;
    }
}

CUptiResult cuptiEnableCallback(uint32_t enable, CUpti_SubscriberHandle subscriber,
                                CUpti_CallbackDomain domain, CUpti_CallbackId cbid)
{
    BEGIN(EITHER);
    check_subscriber(__func__, subscriber);
    if (cbid >= domain_size(domain))
        return CUPTI_ERROR_INVALID_PARAMETER;
    const char *name;
    if (refused_callback && cuptiGetCallbackName(domain, cbid, &name) == CUPTI_SUCCESS &&
        !strcmp(name, refused_callback))
        return CUPTI_ERROR_NOT_SUPPORTED;
    sole.enabled[domain][cbid] = enable;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiEnableDomain(uint32_t enable, CUpti_SubscriberHandle subscriber,
                              CUpti_CallbackDomain domain)
{
    BEGIN(EITHER);
    check_subscriber(__func__, subscriber);
    if (!domain_size(domain))
        return CUPTI_ERROR_INVALID_PARAMETER;
    enable_domain(domain, enable);
    return CUPTI_SUCCESS;
}

static void notify(CUpti_CallbackDomain domain, CUpti_CallbackId cbid, const void *data,
                   enum callback kind)
{
    CUpti_CallbackFunc callback = sole.callback;
    if (!callback || !sole.enabled[domain][cbid])
        return;
    inside = kind;
    callback(sole.user_data, domain, cbid, data);
    inside = NO_CALLBACK;
}

static void notify_api(struct sim_call *call, CUpti_ApiCallbackSite site)
{
    CUpti_CallbackData data = {
        .callbackSite = site,
        .functionName = call->name,
        .functionParams = call->params,
        .functionReturnValue = site == CUPTI_API_EXIT ? &call->result : NULL,
        .symbolName = call->symbol,
        .context = call->context,
        .contextUid = call->context ? call->context->id : 0,
        .correlationData = &call->client_data,
        .correlationId = call->correlation,
    };
    notify(call->domain, call->cbid, &data, API_CALLBACK);
}

static void fail_fatally(void)
{
    if (atomic_exchange(&failed, true))
        return;
#if SINCE(V12_3)
    CUpti_StateData data = {.notification = {CUPTI_ERROR_UNKNOWN, "simulated fatal error"}};
    notify(CUPTI_CB_DOMAIN_STATE, CUPTI_CBID_STATE_FATAL_ERROR, &data, RESOURCE_CALLBACK);
#endif
}

static void warn_once(void)
{
#if SINCE(V12_3)
    CUpti_StateData data = {.notification = {CUPTI_SUCCESS, atomic_exchange(&warning, NULL)}};
    if (data.notification.message)
        notify(CUPTI_CB_DOMAIN_STATE, CUPTI_CBID_STATE_WARNING, &data, RESOURCE_CALLBACK);
#endif
}

/* CUDA calls that a client makes from its own callbacks are not traced. */
static bool tracing(void)
{
    return inside == NO_CALLBACK && !failed;
}

static void on_enter(struct sim_call *call)
{
    if (!tracing())
        return;
    notify_api(call, CUPTI_API_ENTER);
    /* A call that is recorded stands for the driver calls under it. PyTorch's traces of real GPUs
     * have no cuLaunchKernel under a cudaLaunchKernel, and it asserts on two records of one id. */
    bool outer_is_recorded = call->outer && call->outer->start;
    if (api_is_recorded(call) && !outer_is_recorded)
        call->start = sim_now();
}

static void on_leave(struct sim_call *call)
{
    if (!tracing())
        return;
    if (call->start)
        produce_api(call);
    notify_api(call, CUPTI_API_EXIT);
    if (warning && call->function)
        warn_once();
    if (fatal_after && kernels >= fatal_after && !call->outer)
        fail_fatally();
}

static void on_record(const struct sim_record *record)
{
    if (!tracing())
        return;
    if (fatal_after && record->kind == SIM_KERNEL && ++kernels > fatal_after)
        return;
    produce_activity(record);
}

static void on_resource(CUpti_CallbackIdResource cbid, CUpti_ResourceData *data)
{
    if (tracing())
        notify(CUPTI_CB_DOMAIN_RESOURCE, cbid, data, RESOURCE_CALLBACK);
}

const struct sim_tool tool = {on_enter, on_leave, on_record, on_resource, push_or_pop_external_id};
