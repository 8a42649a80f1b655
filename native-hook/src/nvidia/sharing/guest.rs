//! What another client has left in CUPTI, going by its calls. The hook comes back only when that is
//! nothing.

use std::sync::atomic::{AtomicIsize, AtomicUsize, Ordering::SeqCst};

use monitor_vendor::cupti::{self as ffi, Status};
use monitor_wire::cupti::Kind;
use monitor_wire::loss::Loss;

use super::function::{Call, Function};
use crate::armed::is_armed;
use crate::link;
use crate::nvidia::buffers;

/// Either form of either buffer callback. None takes more than five arguments.
type BufferCallback = unsafe extern "C" fn(usize, usize, usize, usize, usize);

/// The client's own buffer callbacks. CUPTI calls them through ours, which count.
static REQUEST: AtomicUsize = AtomicUsize::new(0);
static COMPLETE: AtomicUsize = AtomicUsize::new(0);
static HELD_BUFFERS: AtomicIsize = AtomicIsize::new(0);

pub(super) struct Guest {
    subscriptions: usize,
    /// The kinds that it has turned on, with a callback id if it was for one function only.
    kinds: Vec<(u32, Option<u32>)>,
    /// Its classic registration of buffer callbacks. It need not repeat it for a later profile.
    registration: Option<Call>,
}

impl Guest {
    pub(super) const NONE: Self = Self {
        subscriptions: 0,
        kinds: Vec::new(),
        registration: None,
    };

    pub(super) fn has_gone(&self) -> bool {
        self.subscriptions == 0 && self.kinds.is_empty() && HELD_BUFFERS.load(SeqCst) <= 0
    }

    /// Whether several clients subscribe at once, each with buffer callbacks of its own.
    pub(super) fn is_several(&self) -> bool {
        self.subscriptions > 1
    }

    /// The call to make in place of `call`.
    pub(super) fn with_counted_buffers(&self, call: &Call) -> Call {
        let position = match call.function {
            Function::RegisterBuffers => 0,
            Function::RegisterBuffersV2 if !self.is_several() => 1,
            _ => return *call,
        };
        let mut counted = *call;
        let callbacks = &mut counted.arguments[position..position + 2];
        if !callbacks.contains(&0) {
            REQUEST.store(callbacks[0], SeqCst);
            COMPLETE.store(callbacks[1], SeqCst);
            callbacks[0] = request as *const () as usize;
            callbacks[1] = complete as *const () as usize;
        }
        counted
    }

    /// Gives it back the buffers that it had before the hook last took them.
    pub(super) fn restore_buffers(&self) {
        if let Some(registration) = self.registration {
            // SAFETY: the arguments are our two callbacks.
            unsafe { registration.pass_on() };
        }
    }

    /// Takes note of a call that CUPTI has answered with `status`.
    pub(super) fn note(&mut self, call: &Call, status: Status) {
        if status != ffi::SUCCESS {
            return;
        }
        let one_function = |kind: Kind| (kind as u32, Some(call.number(0)));
        let is_on = call.number(1) as u8 != 0;
        match call.function {
            Function::Subscribe | Function::SubscribeV2 => self.subscriptions += 1,
            Function::Unsubscribe => self.subscriptions = self.subscriptions.saturating_sub(1),
            Function::RegisterBuffers => self.registration = Some(*call),
            Function::Enable => self.switch((call.number(0), None), true),
            Function::EnableInContext => self.switch((call.number(1), None), true),
            Function::EnableDriverApi => self.switch(one_function(Kind::Driver), is_on),
            Function::EnableRuntimeApi => self.switch(one_function(Kind::Runtime), is_on),
            Function::Disable => self.kinds.retain(|(kind, _)| *kind != call.number(0)),
            Function::DisableInContext => self.kinds.retain(|(kind, _)| *kind != call.number(1)),
            _ => {}
        }
    }

    fn switch(&mut self, kind: (u32, Option<u32>), is_on: bool) {
        self.kinds.retain(|known| *known != kind);
        if is_on {
            self.kinds.push(kind);
        }
    }
}

unsafe extern "C" fn request(buffer: usize, size: usize, max_records: usize, info: usize) {
    // SAFETY: this is the client's callback with CUPTI's arguments, of which the first points to
    // where it puts its buffer.
    unsafe {
        let request = std::mem::transmute::<usize, BufferCallback>(REQUEST.load(SeqCst));
        request(buffer, size, max_records, info, 0);
        if (buffer as *const usize).read() != 0 {
            HELD_BUFFERS.fetch_add(1, SeqCst);
        }
    }
}

unsafe extern "C" fn complete(
    first: usize,
    second: usize,
    third: usize,
    fourth: usize,
    fifth: usize,
) {
    // The buffer is the first argument or the third. The client would free one of ours that is late.
    if is_armed() && (buffers::take_back(first) || buffers::take_back(third)) {
        link::count(Loss::VendorUnknown, 1);
        return;
    }
    // SAFETY: this is the client's callback with CUPTI's arguments.
    unsafe {
        let complete = std::mem::transmute::<usize, BufferCallback>(COMPLETE.load(SeqCst));
        complete(first, second, third, fourth, fifth);
    }
    HELD_BUFFERS.fetch_sub(1, SeqCst);
}
