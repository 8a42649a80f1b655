//! One hook's connection: its ring, and the state that decodes it.

use std::io;
use std::os::fd::{AsFd, OwnedFd};

use monitor_core::decode::{Decoder, Message};
use monitor_core::ids::{BootTime, ProcessId};
use monitor_wire::handshake::{self, PROTOCOL, Welcome};
use monitor_wire::ring::{Loss, Reader, RingError};

use crate::listener::Arrival;

/// Why a hook is not served.
#[derive(Debug, thiserror::Error)]
pub(crate) enum HookError {
    #[error(
        "the hook speaks protocol {0} and this monitor {PROTOCOL}; restart the job with this monitor's hook"
    )]
    Protocol(u32),
    #[error("the hook passed no ring")]
    NoRing,
    #[error("the hook's records cannot be read: {0}")]
    Ring(#[from] RingError),
}

/// The `stage`, `reason` and `count` of a row of `losses`.
pub(crate) type Lost = (&'static str, &'static str, Option<u64>);

pub(crate) struct Hook {
    socket: OwnedFd,
    ring: Reader,
    decoder: Decoder,
    undecodable: u64,
    torn: u64,
}

impl Hook {
    pub(crate) fn accept(arrival: Arrival, process: ProcessId) -> Result<Self, HookError> {
        if arrival.hello.protocol != PROTOCOL {
            return Err(HookError::Protocol(arrival.hello.protocol));
        }
        let ring = Reader::open(arrival.ring.ok_or(HookError::NoRing)?.as_fd())?;
        Ok(Self { socket: arrival.socket, ring, decoder: Decoder::new(process), undecodable: 0, torn: 0 })
    }

    /// Lets the program go on, with a mailbox if it is probed.
    pub(crate) fn welcome(&self, mailbox: Option<(u32, OwnedFd)>) {
        let (generation, file) = mailbox.unzip();
        // A process that has died meanwhile still has its ring read.
        let _ = handshake::send(
            self.socket.as_fd(),
            &Welcome { generation: generation.unwrap_or(0) },
            file.as_ref().map(AsFd::as_fd),
        );
    }

    /// Whether the hook's end of the socket is closed, as it is by `exec`.
    pub(crate) fn has_hung_up(&self) -> bool {
        handshake::receive::<u8>(self.socket.as_fd())
            .is_err_and(|error| error.kind() != io::ErrorKind::WouldBlock)
    }

    /// Whether the hook delivered its last records before the process ended.
    pub(crate) fn has_finished(&self) -> bool {
        self.ring.is_closed()
    }

    /// Hands over what is in the ring. `each` returns false for a message that makes no sense.
    pub(crate) fn drain(
        &mut self,
        now: BootTime,
        writers_dead: bool,
        mut each: impl FnMut(Message) -> bool,
    ) -> Result<(), HookError> {
        let decode = |tag, payload: &[u8]| {
            let decoded = self
                .decoder
                .decode(tag, payload, now)
                .inspect_err(|error| tracing::debug!("refused a hook's record: {error}"));
            self.undecodable += u64::from(!decoded.is_ok_and(&mut each));
        };
        if writers_dead {
            self.torn += self.ring.drain_last(decode)?;
        } else {
            self.ring.drain(decode)?;
        }
        Ok(())
    }

    /// What has been lost since the last call.
    pub(crate) fn take_losses(&mut self) -> impl Iterator<Item = Lost> {
        let own = [
            ("decoder", "record not understood", Some(std::mem::take(&mut self.undecodable))),
            ("hook", "record half written at the end", Some(std::mem::take(&mut self.torn))),
        ];
        let counted = Loss::ALL.map(|loss| match (loss, self.ring.take_losses(loss)) {
            (Loss::Call, count) => ("hook", "ring full: calls", Some(count)),
            (Loss::Binding, count) => ("hook", "ring full: call ends", Some(count)),
            (Loss::Activity, count) => ("hook", "ring full: activity", Some(count)),
            (Loss::Disconnected, count) => ("hook", "no monitor connected", Some(count)),
            (Loss::NoSignal, count) => ("hook", "signal pool empty", Some(count)),
            (Loss::Vendor, count) => ("vendor", "records dropped", Some(count)),
            (Loss::VendorUnknown, count) => {
                ("vendor", "records may have been dropped", (count == 0).then_some(0))
            }
        });
        own.into_iter().chain(counted).filter(|(_, _, count)| *count != Some(0))
    }
}
