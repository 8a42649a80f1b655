//! AMD: packets stay behind a shadow write index until the gate lets them go.
//!
//! Each then gets a completion signal of ours, and the program's own is completed from here. That tells for certain
//! when a packet has finished, and keeps the program waiting while buffers are copied.

mod code;
mod gate;
mod lane;
mod memory;
mod wrappers;

use std::sync::{Arc, Condvar, Mutex, Once, PoisonError};
use std::time::{Duration, Instant};

use monitor_vendor::hsa::{Handle, Root};
use monitor_wire::lab::{Mode, Switch};
use rustc_hash::FxHashMap;

use self::code::{Code, Kernel};
use self::gate::Gate;
use self::lane::{Lane, Signals};
use crate::{Run, capture, lock, note};

const BUSY_PAUSE: Duration = Duration::from_micros(20);
/// A packet may become valid after its doorbell.
const IDLE_PAUSE: Duration = Duration::from_millis(20);

/// The number and the kernel of a dispatch that is to be captured.
type Chosen = Option<(u64, Arc<Kernel>)>;

struct Gpu {
    gate: Gate<Chosen>,
    /// Since when kernels have been held back without any packet finishing.
    stuck_since: Option<Instant>,
}

struct State {
    switch: Switch,
    mode: Mode,
    patience: Duration,
    gpus: FxHashMap<Handle, Gpu>,
    lanes: Vec<Lane>,
    signals: Signals,
    code: Code,
}

/// Present while the runtime is up.
static STATE: Mutex<Option<State>> = Mutex::new(None);
static RUNG: Condvar = Condvar::new();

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
    let (mode, patience) = (switch.get(), run.plan.patience);
    *state = Some(State {
        switch,
        mode,
        patience,
        gpus: FxHashMap::default(),
        lanes: Vec::new(),
        signals: Signals::default(),
        code: Code::default(),
    });
    THREAD.call_once(|| drop(std::thread::spawn(serve)));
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
        state = RUNG
            .wait_timeout(state, pause)
            .unwrap_or_else(PoisonError::into_inner)
            .0;
    }
}

impl State {
    /// Hands the gates the packets that have become valid.
    fn admit(&mut self) {
        let mode = self.switch.get();
        if std::mem::replace(&mut self.mode, mode) != mode {
            for Gpu { gate, .. } in self.gpus.values_mut() {
                if mode == Mode::TimedOut {
                    gate.open()
                } else {
                    gate.switch(mode == Mode::On)
                }
            }
        }
        for lane in &mut self.lanes {
            let gpu = self.gpus.entry(lane.agent).or_insert_with(|| Gpu {
                gate: Gate::new(mode == Mode::On),
                stuck_since: None,
            });
            while let Some((kind, object)) = lane.admit() {
                let kernel = object
                    .and_then(|object| self.code.objects.get(&object))
                    .filter(|kernel| capture::matches(&kernel.symbol));
                gpu.gate.submit(
                    lane.address,
                    kind,
                    kernel.and_then(|kernel| Some((capture::next_number()?, kernel.clone()))),
                );
            }
        }
    }

    /// Does all that can be done, and returns whether any packet is running.
    fn step(&mut self) -> bool {
        self.admit();
        for (agent, gpu) in &mut self.gpus {
            for lane in self.lanes.iter_mut().filter(|lane| lane.agent == *agent) {
                for ticket in lane.reap(&mut self.signals) {
                    gpu.gate.complete(ticket);
                    gpu.stuck_since = None;
                }
            }
            while self.signals.has_one()
                && let Some((ticket, mut chosen)) = gpu.gate.release()
                && let Some(lane) = self
                    .lanes
                    .iter_mut()
                    .find(|lane| lane.address == ticket.queue)
            {
                if let Some((number, _)) = chosen.take_if(|_| self.mode != Mode::On) {
                    note(&format!(
                        "dispatch {number} was not captured: kernels could no longer be run one at a time"
                    ));
                }
                lane.publish(ticket, chosen, &mut self.signals);
            }
            gpu.stuck_since = gpu
                .gate
                .is_holding_back()
                .then(|| gpu.stuck_since.unwrap_or_else(Instant::now));
            if gpu
                .stuck_since
                .take_if(|since| since.elapsed() > self.patience)
                .is_some()
            {
                self.switch.set(Mode::TimedOut);
            }
        }
        self.lanes.iter().any(Lane::is_busy)
    }
}
