//! How the NPU's buffers are recognised, by the lab library that collects them and by the decoder.

/// The length of a trace packet: one word of header, and the payload.
pub const PACKET_WORDS: usize = 8;

/// Whether a word has the odd parity and the zero bits of a trace packet's header.
#[inline]
pub fn is_header(word: u32) -> bool {
    word.count_ones() % 2 == 1 && word & 0x7000_cfe0 == 0
}

/// Where a trace begins in a buffer that may also hold a kernel's output. That is the first packet
/// which opens with a Start frame, and is followed by another packet or by nothing.
pub fn find_trace(words: &[u32]) -> Option<usize> {
    (0..words.len().saturating_sub(1)).find(|&at| {
        let has_start_frame = (0xf0..=0xf2).contains(&(words[at + 1] >> 24));
        has_start_frame
            && is_header_of_real_tile(words[at])
            && words
                .get(at + PACKET_WORDS)
                .is_none_or(|next| *next == 0 || is_header_of_real_tile(*next))
    })
}

/// Whether a word is a header whose column and row exist on an NPU.
fn is_header_of_real_tile(word: u32) -> bool {
    let column = word >> 21 & 127;
    let row = word >> 16 & 31;
    is_header(word) && column < 16 && row < 8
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
