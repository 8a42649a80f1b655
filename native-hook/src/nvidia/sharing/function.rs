//! The functions of libcupti through which one client can disturb another, and a call of one.

use monitor_vendor::cupti::Status;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Function {
    Subscribe,
    SubscribeV2,
    Unsubscribe,
    Finalize,
    EnableCallback,
    EnableDomain,
    RegisterBuffers,
    RegisterBuffersV2,
    RegisterClock,
    SetAttribute,
    Enable,
    EnableInContext,
    EnableDriverApi,
    EnableRuntimeApi,
    Disable,
    DisableInContext,
    Flush,
}

/// None takes more than four arguments. The other `_v2` functions need a subscription first.
pub(super) const SYMBOLS: [(&str, Function); 18] = [
    ("cuptiSubscribe", Function::Subscribe),
    ("cuptiSubscribe_v2", Function::SubscribeV2),
    ("cuptiUnsubscribe", Function::Unsubscribe),
    ("cuptiFinalize", Function::Finalize),
    ("cuptiEnableCallback", Function::EnableCallback),
    ("cuptiEnableDomain", Function::EnableDomain),
    ("cuptiActivityRegisterCallbacks", Function::RegisterBuffers),
    (
        "cuptiActivityRegisterCallbacks_v2",
        Function::RegisterBuffersV2,
    ),
    (
        "cuptiActivityRegisterTimestampCallback",
        Function::RegisterClock,
    ),
    ("cuptiActivitySetAttribute", Function::SetAttribute),
    ("cuptiActivityEnable", Function::Enable),
    ("cuptiActivityEnableAndDump", Function::Enable),
    ("cuptiActivityEnableContext", Function::EnableInContext),
    ("cuptiActivityEnableDriverApi", Function::EnableDriverApi),
    ("cuptiActivityEnableRuntimeApi", Function::EnableRuntimeApi),
    ("cuptiActivityDisable", Function::Disable),
    ("cuptiActivityDisableContext", Function::DisableInContext),
    ("cuptiActivityFlushAll", Function::Flush),
];

pub(super) type Original = unsafe extern "C" fn(usize, usize, usize, usize) -> Status;

/// A client's call that has not reached CUPTI yet.
#[derive(Clone, Copy)]
pub(super) struct Call {
    pub(super) function: Function,
    pub(super) arguments: [usize; 4],
    pub(super) original: Original,
}

impl Call {
    /// An argument of 32 bits. The rest of its register is undefined.
    pub(super) fn number(&self, position: usize) -> u32 {
        self.arguments[position] as u32
    }

    /// An argument that points to a function, unless it is null.
    ///
    /// # Safety
    /// `F` must be that argument's type.
    pub(super) unsafe fn callback<F: Copy>(&self, position: usize) -> Option<F> {
        let address = self.arguments[position];
        // SAFETY: the caller's promise; a function pointer is as wide as an address.
        (address != 0).then(|| unsafe { std::mem::transmute_copy(&address) })
    }

    /// Makes the call.
    ///
    /// # Safety
    /// The arguments must be fit for the function.
    pub(super) unsafe fn pass_on(&self) -> Status {
        let [first, second, third, fourth] = self.arguments;
        // SAFETY: the caller's promise. Surplus arguments lie in registers that it ignores.
        unsafe { (self.original)(first, second, third, fourth) }
    }
}
