//! Serialises and captures kernels on AMD GPUs. Packets stay behind a shadow write index until the
//! gate lets them go.
//!
//! Each then gets a completion signal of ours, and the program's own is completed from here. That
//! tells for certain when a packet has finished, and keeps the program waiting while buffers are
//! copied.

mod code;
mod gate;
mod memory;
mod shadow;
mod wrappers;

use std::sync::{Condvar, Mutex, Once, PoisonError};
use std::time::{Duration, Instant};

use monitor_vendor::hsa::{Handle, Root};
use monitor_vendor::lock;
use monitor_wire::lab::{Mode, Switch};
use rustc_hash::FxHashMap;

use self::code::Code;
use self::gate::Gate;
use self::shadow::{Chosen, Shadow, Signals};
use crate::capture;
use crate::run::{Run, note};

const BUSY_PAUSE: Duration = Duration::from_micros(20);
/// A packet may become valid after its doorbell.
const IDLE_PAUSE: Duration = Duration::from_millis(20);

struct Gpu {
    gate: Gate<Chosen>,
    /// Since when kernels have been held back without any packet finishing.
    stuck_since: Option<Instant>,
}

struct State {
    switch: Switch,
    mode: Mode,
    /// How long a GPU may be stuck before serialising is given up.
    patience: Duration,
    gpus: FxHashMap<Handle, Gpu>,
    shadows: Vec<Shadow>,
    signals: Signals,
    code: Code,
}

/// Present while the runtime is up.
static STATE: Mutex<Option<State>> = Mutex::new(None);
/// Wakes the library's thread when a queue has changed.
static QUEUE_CHANGED: Condvar = Condvar::new();

/// # Safety
/// `root` must be the runtime's table, and no other thread may be using it.
pub(crate) unsafe fn load(root: &Root, run: &Run) -> Result<(), String> {
    static THREAD: Once = Once::new();
    let mut state = lock(&STATE);
    // The runtime may find the library both through its variable and among the preloaded ones.
    if state.is_some() {
        return Ok(());
    }
    if monitor_vendor::is_set("DEBUG_CLR_DIRECT_DOORBELL") {
        return Err("DEBUG_CLR_DIRECT_DOORBELL is set".to_owned());
    }
    let switch =
        Switch::open(&run.folder).map_err(|error| format!("cannot open the switch: {error}"))?;
    // SAFETY: the caller's promise; the table is changed only once its version is known.
    unsafe {
        root.check()?;
        root.save_originals()?;
        wrappers::install(root);
    }
    let mode = switch.get();
    *state = Some(State {
        switch,
        mode,
        patience: run.plan.patience,
        gpus: FxHashMap::default(),
        shadows: Vec::new(),
        signals: Signals::default(),
        code: Code::default(),
    });
    THREAD.call_once(|| {
        std::thread::spawn(serve);
    });
    Ok(())
}

pub(crate) fn unload() {
    *lock(&STATE) = None;
}

fn serve() {
    let mut state = lock(&STATE);
    loop {
        let pause = if state.as_mut().is_some_and(State::step) {
            BUSY_PAUSE
        } else {
            IDLE_PAUSE
        };
        (state, _) = QUEUE_CHANGED
            .wait_timeout(state, pause)
            .unwrap_or_else(PoisonError::into_inner);
    }
}

impl State {
    /// Hands the gates the packets that have become valid.
    fn admit(&mut self) {
        let mode = self.switch.get();
        if self.mode != mode {
            self.mode = mode;
            for Gpu { gate, .. } in self.gpus.values_mut() {
                if mode == Mode::TimedOut {
                    gate.open();
                } else {
                    gate.switch(mode == Mode::On);
                }
            }
        }
        for shadow in &mut self.shadows {
            let gpu = self.gpus.entry(shadow.agent).or_insert_with(|| Gpu {
                gate: Gate::new(mode == Mode::On),
                stuck_since: None,
            });
            while let Some((kind, object)) = shadow.admit() {
                let kernel = object
                    .and_then(|object| self.code.objects.get(&object))
                    .filter(|kernel| capture::matches(&kernel.symbol));
                let chosen =
                    kernel.and_then(|kernel| Some((capture::next_number()?, kernel.clone())));
                gpu.gate.submit(shadow.address, kind, chosen);
            }
        }
    }

    /// Does all that can be done, and returns whether any packet is running.
    fn step(&mut self) -> bool {
        self.admit();
        for (agent, gpu) in &mut self.gpus {
            for shadow in self
                .shadows
                .iter_mut()
                .filter(|shadow| shadow.agent == *agent)
            {
                for ticket in shadow.reap(&mut self.signals) {
                    gpu.gate.complete(ticket);
                    gpu.stuck_since = None;
                }
            }
            while self.signals.has_one()
                && let Some((ticket, mut chosen)) = gpu.gate.release()
                && let Some(shadow) = self
                    .shadows
                    .iter_mut()
                    .find(|shadow| shadow.address == ticket.queue)
            {
                if let Some((number, _)) = chosen.take_if(|_| self.mode != Mode::On) {
                    note(&format!(
                        "dispatch {number} was not captured: kernels could no longer be run one at a time"
                    ));
                }
                shadow.publish(ticket, chosen, &mut self.signals);
            }
            if !gpu.gate.is_holding_back() {
                gpu.stuck_since = None;
                continue;
            }
            let since = gpu.stuck_since.get_or_insert_with(Instant::now);
            if since.elapsed() > self.patience {
                gpu.stuck_since = None;
                self.switch.set(Mode::TimedOut);
            }
        }
        self.shadows.iter().any(Shadow::is_busy)
    }
}
