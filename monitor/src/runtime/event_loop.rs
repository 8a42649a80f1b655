//! The single-threaded event loop of the commands that collect, and the signals that stop it.

use anyhow::{Context, Result};
use tokio::runtime::{Builder, Runtime};
use tokio::signal::unix::{SignalKind, signal};

pub fn new() -> Result<Runtime> {
    // Blocking work runs in Polars, which has one thread, so more threads would only wait for it.
    Builder::new_current_thread()
        .enable_all()
        .max_blocking_threads(1)
        .build()
        .context("cannot start the event loop")
}

/// Resolves when the process is asked to stop. It must be called within the event loop.
pub fn stop_signal() -> Result<impl Future<Output = ()> + use<>> {
    // With a handler for SIGXFSZ, a write beyond the file size limit fails instead of killing us.
    drop(signal(SignalKind::from_raw(libc::SIGXFSZ))?);
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut hangup = signal(SignalKind::hangup())?;
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
            _ = hangup.recv() => {}
        }
    })
}
