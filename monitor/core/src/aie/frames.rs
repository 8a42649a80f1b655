//! Splits the bytes of one stream into frames.

/// One unit of a stream. Each `mask` has a bit for each slot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the names say it")]
pub enum Frame {
    Start {
        timer: u64,
        is_restart: bool,
    },
    /// The slots that are active, `delta` cycles after the last frame's.
    Events {
        mask: u8,
        delta: u32,
    },
    /// In event-PC mode, which has no time.
    At {
        mask: u8,
        pc: u16,
    },
    Repeat(u32),
    /// Adds 2^18 to the next delta.
    Sync,
    Stop {
        idle: u32,
    },
    /// The rest of its word is passed over.
    Unknown(u8),
    /// The stream ends within a frame.
    Cut,
}

/// The first byte of a stream in execution mode, whose format is not public.
pub const EXECUTION_START: u8 = 0xf2;
const FILLER: u8 = 0xfe;

/// The frames in order, without the fillers.
#[inline]
pub fn of(bytes: &[u8]) -> impl Iterator<Item = Frame> {
    let mut at = 0;
    let mut has_pc = false;
    std::iter::from_fn(move || {
        while *bytes.get(at)? == FILLER {
            at += 1;
        }
        let rest = &bytes[at..];
        let first = rest[0];
        let bits = leading_bits(rest);
        let field = |skip: u32, width: u32| (bits << skip >> (64 - width)) as u32;
        let single = |skip, width| Frame::Events {
            mask: 1 << field(skip, 3),
            delta: field(skip + 3, width),
        };
        let multiple = |skip, width| Frame::Events {
            mask: field(skip, 8) as u8,
            delta: field(skip + 8, width),
        };
        let (frame, length) = match first {
            0x00..=0x7f if !has_pc => (single(1, 4), 1),
            0x80..=0x9f if !has_pc => (single(3, 10), 2),
            0xa0..=0xbf if !has_pc => (single(3, 18), 3),
            0xc0..=0xcf if !has_pc => (multiple(4, 4), 2),
            0xd0..=0xd3 if !has_pc => (multiple(6, 10), 3),
            0xd4..=0xd7 if !has_pc => (multiple(6, 18), 4),
            0xc4..=0xc7 => (
                Frame::At {
                    mask: field(6, 8) as u8,
                    pc: field(18, 14) as u16,
                },
                4,
            ),
            0xd8..=0xdb => (Frame::Repeat(field(6, 10)), 2),
            0xdc..=0xdf => (Frame::Stop { idle: field(6, 26) }, 4),
            0xe0..=0xef => (Frame::Repeat(field(4, 4)), 1),
            0xf0 | 0xf1 | 0xf4 | 0xf5 => {
                has_pc = first & 1 != 0;
                (
                    Frame::Start {
                        timer: bits << 8 >> 8,
                        is_restart: first & 4 != 0,
                    },
                    8,
                )
            }
            0xff => (Frame::Sync, 1),
            _ => (Frame::Unknown(first), 4 - at % 4),
        };
        at += length;
        Some(if length > rest.len() {
            Frame::Cut
        } else {
            frame
        })
    })
}

/// The first eight bytes as a big-endian number, padded with zeroes if there are fewer.
#[inline]
fn leading_bits(bytes: &[u8]) -> u64 {
    if let Some(chunk) = bytes.first_chunk() {
        return u64::from_be_bytes(*chunk);
    }
    let mut padded = [0; 8];
    padded[..bytes.len()].copy_from_slice(bytes);
    u64::from_be_bytes(padded)
}
