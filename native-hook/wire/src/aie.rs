//! How the NPU's buffers are recognised, by the lab library that collects them and by the decoder.

/// A header, and the payload.
pub const PACKET_WORDS: usize = 8;

/// Whether a word has the odd parity and the zero bits of a trace packet's header.
#[inline]
pub fn is_header(word: u32) -> bool {
    word.count_ones() % 2 == 1 && word & 0x7000_cfe0 == 0
}

/// Where a trace begins in a buffer that may hold an output too: at a packet with a Start frame, before another or none.
pub fn find_trace(words: &[u32]) -> Option<usize> {
    (0..words.len().saturating_sub(1)).find(|&at| {
        let is_near =
            |header: u32| is_header(header) && header >> 21 & 127 < 16 && header >> 16 & 31 < 8;
        (0xf0..=0xf2).contains(&(words[at + 1] >> 24))
            && is_near(words[at])
            && words
                .get(at + PACKET_WORDS)
                .is_none_or(|next| *next == 0 || is_near(*next))
    })
}

/// The instructions that `words` begin with, if those are of a known version.
pub fn instructions(words: &[u32]) -> Option<&[u32]> {
    let [0, 1, 3 | 4, _] = words.first()?.to_le_bytes() else {
        return None;
    };
    words
        .get(..*words.get(3)? as usize / 4)
        .filter(|all| all.len() >= 4)
}
