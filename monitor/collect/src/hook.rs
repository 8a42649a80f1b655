//! One hook's connection: its ring, and the state that decodes it.

use std::io;
use std::os::fd::{AsFd, OwnedFd};

use monitor_core::decode::{Decoder, Message};
use monitor_core::ids::{BootTime, ProcessId};
use monitor_core::rows::Range;
use monitor_wire::handshake::{self, Grant, OLDEST_PROTOCOL, PROTOCOL, Welcome};
use monitor_wire::loss::{Loss, Reason};
use monitor_wire::ring::{self, Reader, RingError};

use crate::listener::Arrival;
use crate::stored_counts::StoredCounts;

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

/// A hook that is being served.
pub(crate) struct Hook {
    socket: OwnedFd,
    ring: Reader,
    decoder: Decoder,
    process: ProcessId,
    stored_counts: StoredCounts,
    /// The records that made no sense, since losses were last taken.
    undecodable: u64,
    /// Likewise, those whose writer died before it had finished them.
    torn: u64,
}

impl Hook {
    pub(crate) fn accept(
        arrival: Arrival,
        ring_bytes: u32,
        process: ProcessId,
        stored_counts: StoredCounts,
    ) -> Result<Self, HookError> {
        if !(OLDEST_PROTOCOL..=PROTOCOL).contains(&arrival.hello.protocol) {
            return Err(HookError::Protocol(arrival.hello.protocol));
        }
        let ring = match &arrival.ring {
            Some(file) => Reader::open(file.as_fd())?,
            None => grant_ring(&arrival, ring_bytes)?,
        };
        stored_counts.open(process, ring.receipt());
        Ok(Self {
            socket: arrival.socket,
            ring,
            decoder: Decoder::new(process),
            process,
            stored_counts,
            undecodable: 0,
            torn: 0,
        })
    }

    /// Answers the hook's hello, which its program waits for. A probed process gets its mailbox.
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
        let decode = |tag, payload: &[u8]| match self.decoder.decode(tag, payload, now) {
            Ok(message) => {
                work += u64::from(matches!(message, Message::Activity(_)));
                if !each(message) {
                    self.undecodable += 1;
                }
            }
            Err(error) => {
                tracing::debug!("refused a hook's record: {error}");
                self.undecodable += 1;
            }
        };
        if writers_dead {
            self.torn += self.ring.drain_last(decode)?;
        } else {
            self.ring.drain(decode)?;
        }
        self.stored_counts.add_taken(self.process, work);
        Ok(())
    }

    pub(crate) fn take_open_ranges(&mut self) -> impl Iterator<Item = Range> + use<> {
        self.decoder.take_open_ranges()
    }

    /// What has been lost since the last call, with the counts that are known.
    pub(crate) fn take_losses(&mut self) -> Vec<(Reason, Option<u64>)> {
        let mut lost = Vec::new();
        for (reason, count) in [
            (Reason::NotUnderstood, std::mem::take(&mut self.undecodable)),
            (Reason::HalfWritten, std::mem::take(&mut self.torn)),
        ] {
            if count > 0 {
                lost.push((reason, Some(count)));
            }
        }
        for &loss in Loss::ALL {
            let count = self.ring.take_losses(loss);
            if count == 0 {
                continue;
            }
            if loss.is_of_work() {
                self.stored_counts.add_taken(self.process, count);
            }
            // That counter counts occasions, not records.
            let is_known = loss != Loss::VendorUnknown;
            lost.push((loss.reason(), is_known.then_some(count)));
        }
        lost
    }
}

/// Makes the ring that a hook asks for, and passes it on. It has `default_bytes`, unless the job has
/// chosen a size or a limit is in the way.
fn grant_ring(arrival: &Arrival, default_bytes: u32) -> Result<Reader, HookError> {
    let request = arrival.hello;
    if request.max_ring_bytes == 0 {
        return Err(HookError::NoRing);
    }
    let wanted_bytes = match request.ring_bytes {
        0 => default_bytes,
        chosen => chosen,
    };
    let allowed = ring::file_limit().min(request.max_ring_bytes.into());
    let file = ring::create_file(ring::size_within(allowed.min(wanted_bytes.into())))?;
    let reader = Reader::open(file.as_fd())?;
    // A hook that has stopped waiting connects again.
    let _ = handshake::send(
        arrival.socket.as_fd(),
        &Grant { wanted_bytes },
        Some(file.as_fd()),
    );
    Ok(reader)
}

impl Drop for Hook {
    fn drop(&mut self) {
        self.stored_counts.close(self.process);
    }
}
