//! Kineto's subscription, which exists only in the hook. The callbacks that it turns on come
//! through the hook's own. Its teardown waits for one of them.

use std::ffi::c_void;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use monitor_vendor::cupti::{self as ffi, Status};
use monitor_vendor::lock;

use crate::nvidia::callbacks;
use crate::nvidia::cupti::Cupti;
use crate::nvidia::sharing::function::{Call, Function};
use crate::nvidia::subscription::tracing_cupti;

/// A domain, and one of its callback ids or all of them.
type Wish = (u32, Option<u32>);

struct Subscription {
    callback: Option<ffi::Callback>,
    user_data: usize,
    wishes: Vec<Wish>,
}

static SUBSCRIPTION: Mutex<Option<Subscription>> = Mutex::new(None);
/// A bit for each domain that has a wish, so that a launch takes no lock.
static DOMAINS: AtomicU32 = AtomicU32::new(0);

/// An address that is none of CUPTI's handles.
fn handle() -> usize {
    (&raw const SUBSCRIPTION).addr()
}

pub(in crate::nvidia::sharing) fn has_our_handle(call: &Call) -> bool {
    match call.function {
        Function::Unsubscribe => call.arguments[0] == handle(),
        Function::EnableCallback | Function::EnableDomain => call.arguments[1] == handle(),
        _ => false,
    }
}

pub(in crate::nvidia::sharing) fn is_subscribed() -> bool {
    lock(&SUBSCRIPTION).is_some()
}

/// # Safety
/// `call` must be one that subscribes, as Kineto made it.
pub(super) unsafe fn subscribe(call: &Call) -> Status {
    // SAFETY: the caller's promise: the first argument is null, or points to where the handle goes.
    let Some(out) = (unsafe { (call.arguments[0] as *mut usize).as_mut() }) else {
        return ffi::INVALID_PARAMETER;
    };
    let mut subscription = lock(&SUBSCRIPTION);
    if subscription.is_some() {
        return ffi::MULTIPLE_SUBSCRIBERS;
    }
    *subscription = Some(Subscription {
        // SAFETY: the caller's promise.
        callback: unsafe { call.callback(1) },
        user_data: call.arguments[2],
        wishes: Vec::new(),
    });
    *out = handle();
    ffi::SUCCESS
}

/// Answers a call that [`has_our_handle`].
pub(in crate::nvidia::sharing) fn answer(call: &Call) -> Status {
    if call.function == Function::Unsubscribe {
        DOMAINS.store(0, Relaxed);
        let ended = lock(&SUBSCRIPTION).take();
        if let (Some(ended), Some(cupti)) = (ended, tracing_cupti()) {
            for (domain, id) in ended.wishes {
                callbacks::disable_unless_followed(cupti, domain, id);
            }
        }
        return ffi::SUCCESS;
    }
    let Some(cupti) = tracing_cupti() else {
        return ffi::NOT_INITIALIZED;
    };
    let domain = call.number(2);
    let id = (call.function == Function::EnableCallback).then(|| call.number(3));
    let is_on = call.number(0) != 0;
    if !is_on {
        callbacks::disable_unless_followed(cupti, domain, id);
    } else if domain >= u32::BITS || enable(cupti, (domain, id)).is_err() {
        return ffi::INVALID_PARAMETER;
    }
    if let Some(Subscription { wishes, .. }) = &mut *lock(&SUBSCRIPTION) {
        wishes.retain(|wish| wish.0 != domain || id.is_some() && wish.1 != id);
        if is_on {
            wishes.push((domain, id));
        }
        DOMAINS.store(
            wishes.iter().fold(0, |bits, wish| bits | 1 << wish.0),
            Relaxed,
        );
    }
    ffi::SUCCESS
}

fn enable(cupti: &Cupti, (domain, id): Wish) -> Result<(), String> {
    match id {
        Some(id) => cupti.enable_callback(domain, id),
        None => cupti.enable_domain(domain),
    }
}

/// Renews Kineto's wishes, after the hook has subscribed anew.
pub(in crate::nvidia::sharing) fn enable_again(cupti: &Cupti) {
    let wishes = lock(&SUBSCRIPTION)
        .as_ref()
        .map(|known| known.wishes.clone());
    for wish in wishes.unwrap_or_default() {
        let _ = enable(cupti, wish);
    }
}

/// Gives Kineto a callback, if it has asked for it.
///
/// # Safety
/// The arguments must be those of the running callback.
#[inline]
pub(in crate::nvidia) unsafe fn pass_on(domain: u32, id: u32, data: *const c_void) {
    if DOMAINS.load(Relaxed).unbounded_shr(domain) & 1 == 0 {
        return;
    }
    let target = lock(&SUBSCRIPTION).as_ref().and_then(|known| {
        let is_wanted =
            known.wishes.contains(&(domain, None)) || known.wishes.contains(&(domain, Some(id)));
        Some((known.callback.filter(|_| is_wanted)?, known.user_data))
    });
    // The lock is free again, because Kineto unsubscribes from within its callback.
    if let Some((callback, user_data)) = target {
        // SAFETY: it is Kineto's callback, with its own data and CUPTI's.
        unsafe { callback(user_data as *mut c_void, domain, id, data) };
    }
}
