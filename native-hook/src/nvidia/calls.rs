//! CUPTI's API callbacks: they bind its correlation id to the probe's, or report the call if no probe did.
//!
//! This runs inside every launch, so it takes no lock, allocates nothing and makes no system call. Only the
//! calls that build or launch a graph do.

use std::cell::RefCell;
use std::ffi::{CStr, c_void};
use std::num::NonZeroU64;
use std::sync::OnceLock;
use std::sync::atomic::Ordering;

use monitor_ebpf::{CallEvent, Operand};
use monitor_wire::api::{self, Api, Class, LaunchLayer, Library};
use monitor_wire::loss::Loss;
use monitor_wire::now_ns;
use monitor_wire::record::{Binding, CAPTURED, Call, LaunchBinding, LaunchCall, UNLISTED};

use super::cupti::Cupti;
use super::{CUPTI, TRACING, batch, ffi, graphs, nodes, watchdog};
use crate::mailbox::{self, Posted};
use crate::{guarded, link, notices, ranges, symbols};

/// Above the highest callback id of any known CUPTI.
const CALLBACK_IDS: u32 = 1536;
/// Records that are still on the device go with their context, so these are preceded by a flush.
const DESTROYERS: [&str; 4] = [
    "cuCtxDestroy_v2",
    "cuDevicePrimaryCtxReset",
    "cuDevicePrimaryCtxReset_v2",
    "cudaDeviceReset",
];

/// The followed functions by callback id, for the driver and then the runtime.
static FOLLOWED: OnceLock<[Vec<Option<Followed>>; 2]> = OnceLock::new();

#[derive(Clone, Copy)]
enum Followed {
    Call(&'static Api, Subject),
    Destroyer,
}

/// What the hook can learn of the work behind a call.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Subject {
    /// It launches the kernel that the callback names.
    Kernel,
    /// It launches the graph that is its first argument.
    Graph,
    /// It makes an executable graph, its first argument, from its second.
    Instantiation,
    None,
}

impl Subject {
    fn of(api: &Api) -> Self {
        match api.class {
            // CUPTI promises no name for the obsolete and the multi-device launches.
            Class::Launch if api.name.contains("Kernel") && !api.name.contains("MultiDevice") => {
                Self::Kernel
            }
            Class::GraphLaunch => Self::Graph,
            Class::Load if api.name.starts_with("cuGraphInstantiate") => Self::Instantiation,
            _ => Self::None,
        }
    }

    /// The key of the kernel or the number of the graph, which the monitor knows from here on.
    ///
    /// # Safety
    /// `data` must be CUPTI's, for a function of this subject.
    #[inline]
    unsafe fn announce(self, data: &ffi::CallbackData) -> Option<NonZeroU64> {
        match self {
            // SAFETY: the caller's promise.
            Self::Kernel => unsafe { super::symbol_at(data.symbol_name) }.map(symbols::announce),
            // SAFETY: the caller's promise.
            Self::Graph => graphs::all().announce(*unsafe { data.params.as_ref() }? as usize),
            Self::Instantiation | Self::None => None,
        }
    }
}

/// A call that has been entered and not left.
#[derive(Clone, Copy)]
struct Frame {
    api: &'static Api,
    posted: Posted,
    /// The probe's id, the enclosing call's, or one of our own.
    id: u64,
    vendor_id: u32,
    start_ns: u64,
    /// The watchdog's mark at the entry.
    buffers: u64,
    flags: u32,
    /// What [`Subject::announce`] gave.
    subject: Option<NonZeroU64>,
    /// A probe reported a call nested in this one, which stands for it.
    covered: bool,
}

struct Calls {
    outer: Option<Frame>,
    inner: Option<Frame>,
}

thread_local! {
    static CALLS: RefCell<Calls> = const { RefCell::new(Calls { outer: None, inner: None }) };
}

/// Enables the callbacks of the functions that the probes follow too.
pub(super) fn follow(cupti: &Cupti, layer: LaunchLayer) -> Result<(), String> {
    let domains = [ffi::DOMAIN_DRIVER, ffi::DOMAIN_RUNTIME];
    let followed = FOLLOWED.get_or_init(|| {
        let find = |domain, id| match symbol(cupti.callback_name(domain, id)?) {
            name if DESTROYERS.contains(&name) => Some(Followed::Destroyer),
            name => api::by_name(name)
                .filter(|api| api.is_followed(layer))
                .map(|api| Followed::Call(api, Subject::of(api))),
        };
        domains.map(|domain| (0..CALLBACK_IDS).map(|id| find(domain, id)).collect())
    });
    for (domain, apis) in domains.into_iter().zip(followed) {
        for (id, _) in (0..).zip(apis).filter(|(_, api)| api.is_some()) {
            cupti.enable_callback(domain, id)?;
        }
    }
    for id in [
        ffi::GRAPH_CREATED,
        ffi::GRAPH_NODE_CREATED,
        ffi::GRAPH_NODE_CLONED,
    ] {
        cupti
            .enable_callback(ffi::DOMAIN_RESOURCE, id)
            .unwrap_or_else(|error| notices::warn(&error));
    }
    // Early versions lack the domain.
    let _ = cupti.enable_callback(ffi::DOMAIN_STATE, ffi::FATAL_ERROR);
    Ok(())
}

/// The exported symbol behind a callback's name: `__cudaLaunchKernel_v13000` jumps to `cudaLaunchKernel`.
pub(super) fn symbol(callback: &str) -> &str {
    let name = callback.trim_start_matches('_');
    match name.rsplit_once("_v") {
        Some((symbol, release))
            if release.len() >= 4 && release.bytes().all(|byte| byte.is_ascii_digit()) =>
        {
            symbol
        }
        _ => name,
    }
}

/// # Safety
/// `data` must be what CUPTI passes for the domain.
pub(super) unsafe extern "C" fn on_callback(
    _: *mut c_void,
    domain: u32,
    id: u32,
    data: *const c_void,
) {
    guarded(|| match (domain, id) {
        (ffi::DOMAIN_DRIVER | ffi::DOMAIN_RUNTIME, _) => {
            let followed = FOLLOWED
                .get()
                .and_then(|followed| *followed[domain as usize - 1].get(id as usize)?);
            // SAFETY: the caller's promise.
            let Some((followed, data)) =
                followed.zip(unsafe { data.cast::<ffi::CallbackData>().as_ref() })
            else {
                return;
            };
            match (followed, data.site) {
                (Followed::Call(api, subject), ffi::API_ENTER) => {
                    // SAFETY: as above.
                    let announced = unsafe { subject.announce(data) };
                    batch::set_launching(announced.filter(|_| subject == Subject::Kernel));
                    with_calls(|calls| calls.enter(api, data.correlation_id, announced));
                }
                // SAFETY: as above, and this is the exit.
                (Followed::Call(api, subject), _) => unsafe {
                    batch::set_launching(None);
                    if subject == Subject::Instantiation {
                        on_instantiated(data);
                    }
                    with_calls(|calls| calls.leave(api, data));
                },
                (Followed::Destroyer, ffi::API_ENTER) => {
                    drop(super::tracing_cupti().map(|cupti| cupti.flush(false)))
                }
                (Followed::Destroyer, _) => {}
            }
        }
        // SAFETY: the caller's promise.
        (
            ffi::DOMAIN_RESOURCE,
            ffi::GRAPH_CREATED | ffi::GRAPH_NODE_CREATED | ffi::GRAPH_NODE_CLONED,
        ) => unsafe {
            let graph = data
                .cast::<ffi::ResourceData>()
                .as_ref()
                .and_then(|data| data.descriptor.as_ref());
            match id {
                ffi::GRAPH_CREATED => graph.map(|graph| graphs::all().create(graph.graph)),
                ffi::GRAPH_NODE_CREATED => on_node_created(graph),
                _ => on_node_cloned(graph),
            };
        },
        // SAFETY: the caller's promise.
        (ffi::DOMAIN_STATE, ffi::FATAL_ERROR) => unsafe {
            on_fatal_error(data.cast::<ffi::StateData>().as_ref())
        },
        _ => {}
    });
}

/// # Safety
/// `graph` must be CUPTI's, for the running callback.
unsafe fn on_node_created(graph: Option<&ffi::GraphData>) -> Option<()> {
    const LAST_TYPE_OF_WORK: u32 = 2;
    let graph = graph?;
    let mut is_instantiating = false;
    let mut symbol = None;
    with_calls(|calls| {
        for frame in calls.outer.iter_mut().chain(&mut calls.inner) {
            // A node made inside a launch or copy means that the stream is being captured.
            if frame.api.class.enqueues() {
                frame.flags |= CAPTURED;
            }
            is_instantiating |= frame.api.class == Class::Load;
            symbol = frame
                .subject
                .filter(|_| frame.api.class == Class::Launch)
                .or(symbol);
        }
    });
    if is_instantiating {
        return None;
    }
    if graph.node_type <= LAST_TYPE_OF_WORK {
        graphs::all().add_node(graph.graph, symbol);
    }
    let range = ranges::innermost()?;
    // SAFETY: the caller's promise.
    let node = unsafe { CUPTI.get()?.node_id(graph.node) }?;
    nodes::all().set(node, Some(range));
    Some(())
}

/// Instantiation clones every node, and it is the clones that run.
///
/// # Safety
/// As [`on_node_created`].
unsafe fn on_node_cloned(graph: Option<&ffi::GraphData>) -> Option<()> {
    let (cupti, graph) = CUPTI
        .get()
        .zip(graph)
        .filter(|_| !nodes::all().is_empty())?;
    // SAFETY: the caller's promise.
    let (original, clone) = unsafe {
        (
            cupti.node_id(graph.original_node)?,
            cupti.node_id(graph.node)?,
        )
    };
    let mut nodes = nodes::all();
    let range = nodes.get(original);
    nodes.set(clone, range);
    Some(())
}

/// # Safety
/// `data` must be CUPTI's, for the exit of a function that instantiates a graph.
unsafe fn on_instantiated(data: &ffi::CallbackData) {
    // SAFETY: the caller's promise. After a success, the first argument points to the new handle.
    unsafe {
        if data.result.as_ref() == Some(&0) && !data.params.is_null() {
            let executable = (data.params.read() as *const usize).read_unaligned();
            graphs::all().instantiate(executable, data.params.add(1).read() as usize);
        }
    }
}

#[inline]
fn with_calls(body: impl FnOnce(&mut Calls)) {
    // Only a signal handler that calls CUDA could find it borrowed.
    CALLS.with(|calls| {
        calls
            .try_borrow_mut()
            .map(|mut calls| body(&mut calls))
            .unwrap_or_default()
    });
}

impl Calls {
    #[inline]
    fn enter(&mut self, api: &'static Api, vendor_id: u32, subject: Option<NonZeroU64>) {
        // Only a driver call under a runtime call is nested. Any other open call was left by `longjmp`.
        let nests_in = |outer: &Frame| {
            outer.api.library == Library::CudaRuntime && api.library == Library::CudaDriver
        };
        if let Some(outer) = self
            .outer
            .take_if(|outer| !nests_in(outer) || outer.vendor_id != vendor_id)
            && outer.posted == Posted::Nothing
            && !nests_in(&outer)
        {
            // SAFETY: there are no parameters to read.
            unsafe { Self::report(&outer, std::ptr::null(), None) };
        }
        let posted = mailbox::take(api.id);
        let (id, start_ns) = match (posted, &self.outer) {
            (Posted::Id(id), _) => (id, 0),
            (_, Some(outer)) => (outer.id, 0),
            (_, None) => (mailbox::mint_id(), now_ns()),
        };
        let frame = Some(Frame {
            api,
            posted,
            id,
            vendor_id,
            start_ns,
            buffers: watchdog::mark(),
            flags: 0,
            subject,
            covered: false,
        });
        (self.outer, self.inner) = if self.outer.is_some() {
            (self.outer, frame)
        } else {
            (frame, None)
        };
    }

    /// # Safety
    /// `data` must be CUPTI's, for the exit of `api`.
    #[inline]
    unsafe fn leave(&mut self, api: &'static Api, data: &ffi::CallbackData) {
        let is_this = |frame: &mut Frame| frame.api.id == api.id;
        // There is none if the call was entered before its callback was enabled.
        let Some(frame) = self
            .inner
            .take()
            .take_if(is_this)
            .or_else(|| self.outer.take_if(is_this))
        else {
            return;
        };
        // SAFETY: at the exit of a followed function, the pointer is to its 32-bit status.
        let result = unsafe { data.result.as_ref() }.copied().unwrap_or(0);
        match api.class {
            Class::Launch if result == 0 && frame.flags & CAPTURED == 0 => {
                watchdog::launched(frame.buffers)
            }
            Class::Sync if api.name.starts_with("cuCtx") => watchdog::device_synchronised(),
            _ => {}
        }
        if self.outer.is_some_and(|outer| outer.id == frame.id) {
            return;
        }
        if !frame.covered
            && let Some(range) = ranges::announce_innermost().filter(|_| api.class.enqueues())
        {
            range.holds(frame.id);
        }
        match (&mut self.outer, frame.posted) {
            (outer, Posted::Id(id)) => {
                // A module load under a launch does not stand for it.
                if let Some(outer) = outer {
                    outer.covered |= outer.api.class.enqueues() == api.class.enqueues();
                }
                let (vendor_id, flags) = (frame.vendor_id, frame.flags);
                let binding = Binding {
                    id,
                    end_ns: now_ns(),
                    vendor_id,
                    result,
                    api: api.id.number().into(),
                    flags,
                };
                match frame.subject {
                    Some(subject) => link::send(
                        &LaunchBinding {
                            binding,
                            subject: subject.get(),
                        },
                        Loss::Binding,
                    ),
                    None => link::send(&binding, Loss::Binding),
                }
            }
            _ if frame.covered => {}
            // SAFETY: the caller's promise.
            _ => unsafe { Self::report(&frame, data.params, Some(result)) },
        }
    }

    /// # Safety
    /// `params` must be null or the parameter struct of the frame's function, which has returned `result`.
    unsafe fn report(frame: &Frame, params: *const u64, result: Option<i32>) {
        let mut event = CallEvent {
            id: frame.id,
            start_ns: frame.start_ns,
            end_ns: result.map_or(0, |_| now_ns()),
            tid: crate::tid(),
            result: result.unwrap_or(0),
            api: frame.api.id.number(),
            known: result.map_or(0, |_| CallEvent::RETURNED),
            ..CallEvent::default()
        };
        if !params.is_null() {
            // SAFETY: the recipe stays within the struct. The program's own pointers are followed only
            // after the driver has used them with success.
            frame.api.params.apply(&mut event, |operand| unsafe {
                let value = params.add(operand.position.into()).read_unaligned();
                match operand.mode {
                    Operand::DIRECT => Some(value),
                    _ if result != Some(0) || value == 0 => None,
                    _ => Some(
                        (value as *const u64)
                            .byte_add(operand.offset.into())
                            .read_unaligned(),
                    ),
                }
            });
        }
        let flags = frame.flags
            | if frame.posted == Posted::NoSlot {
                UNLISTED
            } else {
                0
            };
        let call = Call {
            event,
            vendor_id: frame.vendor_id,
            flags,
        };
        match frame.subject {
            Some(subject) => link::send(
                &LaunchCall {
                    call,
                    subject: subject.get(),
                },
                Loss::Call,
            ),
            None => link::send(&call, Loss::Call),
        }
    }
}

/// # Safety
/// The message must be null or a C string.
unsafe fn on_fatal_error(state: Option<&ffi::StateData>) {
    TRACING.store(false, Ordering::Release);
    let status = state
        .zip(CUPTI.get())
        .map(|(state, cupti)| cupti.describe(state.status))
        .unwrap_or_default();
    // SAFETY: the caller's promise.
    let message =
        state.and_then(|state| unsafe { state.message.as_ref().map(|text| CStr::from_ptr(text)) });
    notices::staying_out(&format!(
        "CUPTI stopped after a fatal error: {status} {}",
        message.unwrap_or_default().to_string_lossy()
    ));
    link::count(Loss::VendorUnknown, 1);
}

#[cfg(test)]
mod tests {
    use super::symbol;

    #[test]
    fn a_release_is_cut_from_a_callbacks_name_and_a_revision_is_not() {
        assert_eq!(
            symbol("cudaLaunchKernel_ptsz_v7000"),
            "cudaLaunchKernel_ptsz"
        );
        assert_eq!(symbol("__cudaLaunchKernel_v13000"), "cudaLaunchKernel");
        assert_eq!(
            symbol("cudaLaunchHostFunc_v2_v13020"),
            "cudaLaunchHostFunc_v2"
        );
        assert_eq!(symbol("cuMemAlloc_v2"), "cuMemAlloc_v2");
    }
}
