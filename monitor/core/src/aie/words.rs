//! Reads a trace buffer's words from a file, which may be hexadecimal text or binary.

/// Why a file is not a trace buffer.
#[derive(Debug, thiserror::Error, PartialEq, Eq)]
pub enum WordsError {
    /// A line of text is not a word.
    #[error("line {0} is not a word of up to 8 hexadecimal digits: {1:?}")]
    Line(usize, String),
    /// The bytes are no whole number of words.
    #[error("it is not text, and its {0} bytes are no whole number of 32-bit words")]
    Length(usize),
    /// Windows writes this when output is redirected.
    #[error("it is UTF-16 text; save it as UTF-8")]
    Wide,
}

/// Little-endian words.
pub fn from_binary(bytes: &[u8]) -> Vec<u32> {
    bytes
        .as_chunks()
        .0
        .iter()
        .map(|word| u32::from_le_bytes(*word))
        .collect()
}

/// Reads either form. Every packet's header has a byte that text never has.
pub fn parse(file: &[u8]) -> Result<Vec<u32>, WordsError> {
    if matches!(file, [0xff, 0xfe, ..] | [0xfe, 0xff, ..]) {
        return Err(WordsError::Wide);
    }
    if file.iter().take(4).any(|byte| *byte < 9) {
        if !file.len().is_multiple_of(4) {
            return Err(WordsError::Length(file.len()));
        }
        return Ok(from_binary(file));
    }
    let text = file.strip_prefix(b"\xef\xbb\xbf").unwrap_or(file);
    let mut words = Vec::with_capacity(text.len() / 9 + 1);
    for (line, number) in text
        .split(|byte| *byte == b'\n')
        .map(<[u8]>::trim_ascii)
        .zip(1..)
    {
        if !line.is_empty() {
            words.push(word(line).ok_or_else(|| {
                WordsError::Line(number, crate::text::from_bytes(&line[..line.len().min(40)]))
            })?);
        }
    }
    Ok(words)
}

#[inline]
fn word(line: &[u8]) -> Option<u32> {
    /// A table, since a branch on each digit would be mispredicted.
    static VALUES: [u8; 256] = {
        let mut values = [u8::MAX; 256];
        let mut digit = 0;
        while digit < 16 {
            values[b"0123456789abcdef"[digit] as usize] = digit as u8;
            values[b"0123456789ABCDEF"[digit] as usize] = digit as u8;
            digit += 1;
        }
        values
    };
    let ([b'0', b'x' | b'X', digits @ ..] | digits) = line;
    let mut word = 0;
    let mut all = 0;
    for digit in digits {
        let value = VALUES[usize::from(*digit)];
        word = word << 4 | u32::from(value);
        all |= value;
    }
    (all < 16 && (1..=8).contains(&digits.len())).then_some(word)
}
