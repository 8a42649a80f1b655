//! One hook's connection: its ring, and the state that decodes it.

use std::io;
use std::os::fd::{AsFd, OwnedFd};

use monitor_core::decode::{Decoder, Message};
use monitor_core::ids::{BootTime, ProcessId};
use monitor_core::rows::Range;
use monitor_wire::handshake::{self, OLDEST_PROTOCOL, PROTOCOL, Welcome};
use monitor_wire::loss::Loss;
use monitor_wire::ring::{Reader, RingError};

use crate::Receipts;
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
    process: ProcessId,
    receipts: Receipts,
    undecodable: u64,
    torn: u64,
}

impl Hook {
    pub(crate) fn accept(
        arrival: Arrival,
        process: ProcessId,
        receipts: Receipts,
    ) -> Result<Self, HookError> {
        if !(OLDEST_PROTOCOL..=PROTOCOL).contains(&arrival.hello.protocol) {
            return Err(HookError::Protocol(arrival.hello.protocol));
        }
        let ring = Reader::open(arrival.ring.ok_or(HookError::NoRing)?.as_fd())?;
        receipts.open(process, ring.receipt());
        Ok(Self {
            socket: arrival.socket,
            ring,
            decoder: Decoder::new(process),
            process,
            receipts,
            undecodable: 0,
            torn: 0,
        })
    }

    /// Lets the program go on, with a mailbox if it is probed.
    pub(crate) fn welcome(&self, mailbox: Option<(u32, OwnedFd)>) {
        let (generation, file) = mailbox.unzip();
        // A process that has died meanwhile still has its ring read.
        let _ = handshake::send(
            self.socket.as_fd(),
            &Welcome {
                generation: generation.unwrap_or(0),
            },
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
        let mut work = 0;
        let decode = |tag, payload: &[u8]| {
            let decoded = self
                .decoder
                .decode(tag, payload, now)
                .inspect_err(|error| tracing::debug!("refused a hook's record: {error}"));
            work += u64::from(matches!(decoded, Ok(Message::Activity(_))));
            self.undecodable += u64::from(!decoded.is_ok_and(&mut each));
        };
        if writers_dead {
            self.torn += self.ring.drain_last(decode)?;
        } else {
            self.ring.drain(decode)?;
        }
        self.receipts.take(self.process, work);
        Ok(())
    }

    pub(crate) fn take_open_ranges(&mut self) -> impl Iterator<Item = Range> + use<> {
        self.decoder.take_open_ranges()
    }

    /// What has been lost since the last call.
    pub(crate) fn take_losses(&mut self) -> impl Iterator<Item = Lost> {
        let own = [
            (
                "decoder",
                "record not understood",
                Some(std::mem::take(&mut self.undecodable)),
            ),
            (
                "hook",
                "record half written at the end",
                Some(std::mem::take(&mut self.torn)),
            ),
        ];
        let counted = Loss::ALL.iter().map(|&loss| {
            let ((stage, reason), count) = (loss.describe(), self.ring.take_losses(loss));
            if loss.is_of_work() {
                self.receipts.take(self.process, count);
            }
            (
                stage,
                reason,
                (loss != Loss::VendorUnknown || count == 0).then_some(count),
            )
        });
        own.into_iter()
            .chain(counted)
            .filter(|(_, _, count)| *count != Some(0))
    }
}

impl Drop for Hook {
    fn drop(&mut self) {
        self.receipts.close(self.process);
    }
}
