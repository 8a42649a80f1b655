//! Shortens a label by leaving out the words that say least.

use super::words;

/// The label in at most `width` characters. `…` stands for what is left out.
pub fn cut(label: &str, width: usize) -> String {
    cut_keeping(label, width, &|_| false)
}

/// Cuts each label so that those which differ go on differing, where the width allows.
pub fn cut_apart(labels: &[&str], width: usize) -> Vec<String> {
    let plain: Vec<_> = labels.iter().map(|label| cut(label, width)).collect();
    let mut distinct = Vec::with_capacity(labels.len());
    for (label, short) in labels.iter().zip(&plain) {
        let alike: Vec<_> = labels
            .iter()
            .zip(&plain)
            .filter(|(other, its)| *its == short && *other != label)
            .map(|(other, _)| pieces(other))
            .collect();
        if alike.is_empty() {
            distinct.push(short.clone());
        } else {
            let tells_apart = |piece: &str| alike.iter().any(|other| !other.contains(&piece));
            distinct.push(cut_keeping(label, width, &tells_apart));
        }
    }
    distinct
}

fn cut_keeping(label: &str, width: usize, is_wanted: &dyn Fn(&str) -> bool) -> String {
    if label.chars().count() <= width {
        return label.to_owned();
    }
    let pieces = pieces(label);
    let mut kept = vec![false; pieces.len()];
    let mut order = by_importance(&pieces);
    order.sort_by_key(|index| !is_wanted(pieces[*index]));
    // Each piece takes a character at least, so the rest could only fill gaps.
    for index in order.into_iter().take(4 * width) {
        kept[index] = true;
        kept[index] = join(&pieces, &kept).chars().count() <= width;
    }
    if kept.contains(&true) {
        join(&pieces, &kept)
    } else {
        without_middle(label, width)
    }
}

/// The words of a label, each with the punctuation before it and the brackets that it closes.
fn pieces(label: &str) -> Vec<&str> {
    let mut pieces = Vec::new();
    let mut start = 0;
    let mut has_word = false;
    let mut before = ' ';
    for (at, here) in label.char_indices() {
        let starts_camel_word = here.is_uppercase() && before.is_lowercase();
        if has_word
            && (starts_camel_word
                || matches!(here, '_' | ' ' | '<' | ',' | '#' | '…')
                || before == ':' && here != ':')
        {
            pieces.push(&label[start..at]);
            start = at;
            has_word = false;
        }
        has_word |= here.is_alphanumeric();
        before = here;
    }
    pieces.push(&label[start..]);
    pieces
}

/// The indices of the pieces, those that say most first.
fn by_importance(pieces: &[&str]) -> Vec<usize> {
    let name_ends = pieces
        .iter()
        .position(|piece| piece.starts_with(['<', ' ']))
        .unwrap_or(pieces.len());
    let name_starts = pieces[..name_ends]
        .iter()
        .rposition(|piece| piece.ends_with("::"))
        .map_or(0, |last| last + 1);
    let first_shape = pieces.iter().position(|piece| is_shape(piece));
    let mut descriptive_words = 0;
    let mut ranks = Vec::with_capacity(pieces.len());
    for (index, piece) in pieces.iter().enumerate() {
        let has_digit = piece.contains(|c: char| c.is_ascii_digit());
        let is_filler = !has_digit && words::split(piece).into_iter().all(words::is_filler);
        descriptive_words += usize::from(!is_filler && index >= name_starts);
        let rank = match descriptive_words {
            _ if is_filler => 7,
            0 => 6,
            1 => 0,
            _ if Some(index) == first_shape || piece.contains('#') => 1,
            2 => 2,
            // Compilers number the kernels that they generate.
            _ if index + 1 == name_ends && has_digit => 3,
            3..=5 => 4,
            _ if has_digit || index >= name_ends => 4,
            _ => 5,
        };
        ranks.push(rank);
    }
    let mut order: Vec<_> = (0..pieces.len()).collect();
    order.sort_by_key(|index| ranks[*index]);
    order
}

/// Whether a piece holds sizes, as `128x64` does.
fn is_shape(piece: &str) -> bool {
    piece
        .as_bytes()
        .windows(3)
        .any(|bytes| bytes[0].is_ascii_digit() && bytes[1] == b'x' && bytes[2].is_ascii_digit())
}

fn join(pieces: &[&str], kept: &[bool]) -> String {
    let mut text = String::new();
    let mut follows_gap = false;
    for (piece, is_kept) in pieces.iter().zip(kept) {
        if *is_kept {
            text += if follows_gap {
                piece.trim_start_matches(['_', ',', ' ', '…'])
            } else {
                piece
            };
        } else if !text.ends_with('…') {
            text.push('…');
        }
        follows_gap = !is_kept;
    }
    text
}

fn without_middle(label: &str, width: usize) -> String {
    let Some(room) = width.checked_sub(1) else {
        return String::new();
    };
    let chars: Vec<_> = label.chars().collect();
    let head = &chars[..room / 2];
    let tail = &chars[chars.len() - (room - head.len())..];
    head.iter().chain(&['…']).chain(tail).collect()
}
