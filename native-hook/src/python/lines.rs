//! Finds the line of an instruction in a code object's table of lines.

/// For 3.10. Each entry has a length in bytes and a change of line.
pub(super) fn in_pairs(table: &[u8], first_line: i64, offset: usize) -> Option<i64> {
    const NO_LINE: i8 = -128;
    let mut line = first_line;
    let mut end = 0;
    for [length, change] in table.as_chunks().0 {
        let change = change.cast_signed();
        if change != NO_LINE {
            line += i64::from(change);
        }
        end += usize::from(*length);
        if offset < end {
            return (change != NO_LINE).then_some(line);
        }
    }
    None
}

/// From 3.11 on. An entry's first byte alone has the top bit. It gives the entry's form, and how many
/// instructions of two bytes it covers.
pub(super) fn in_locations(table: &[u8], first_line: i64, offset: usize) -> Option<i64> {
    const NO_LINE: u8 = 15;
    let mut line = first_line;
    let mut end = 0;
    for entry in table.chunk_by(|_, next| next & 0x80 == 0) {
        let form = entry[0] >> 3 & 15;
        line += match form {
            10..=12 => i64::from(form - 10),
            13 | 14 => signed_number(&entry[1..]),
            _ => 0,
        };
        end += 2 * usize::from((entry[0] & 7) + 1);
        if offset < end {
            return (form != NO_LINE).then_some(line);
        }
    }
    None
}

/// Six bits in each byte, the lowest first. The very lowest is the sign.
fn signed_number(bytes: &[u8]) -> i64 {
    let mut number = 0;
    for (index, byte) in bytes.iter().take(6).enumerate() {
        number |= i64::from(byte & 63) << (6 * index);
        if byte & 64 == 0 {
            break;
        }
    }
    if number & 1 == 0 {
        number >> 1
    } else {
        -(number >> 1)
    }
}
