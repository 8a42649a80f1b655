//! Plain text tables.

use std::fmt::Write;

use monitor_core::text::printable;

/// Rows of cells under a heading. A heading that ends in `>` is of a column that is aligned to the right.
pub struct Table {
    right: Vec<bool>,
    rows: Vec<Vec<String>>,
}

impl Table {
    pub fn new(headings: &[&str]) -> Self {
        let heading = headings.iter().map(|heading| heading.trim_end_matches('>').to_owned()).collect();
        Self { right: headings.iter().map(|heading| heading.ends_with('>')).collect(), rows: vec![heading] }
    }

    /// Adds a row. Its text cannot steer the terminal.
    pub fn row<const N: usize>(&mut self, cells: [String; N]) {
        self.rows.push(cells.map(|cell| printable(&cell).into_owned()).into());
    }

    /// Appends the table and an empty line, unless it has no rows.
    pub fn write(&self, out: &mut String) {
        if self.rows.len() == 1 {
            return;
        }
        let width =
            |column: usize| self.rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
        let widths: Vec<_> = (0..self.right.len()).map(width).collect();
        for row in &self.rows {
            let mut line = String::new();
            for ((cell, &width), &right) in row.iter().zip(&widths).zip(&self.right) {
                let _ =
                    if right { write!(line, "{cell:>width$}  ") } else { write!(line, "{cell:<width$}  ") };
            }
            out.push_str(line.trim_end());
            out.push('\n');
        }
        out.push('\n');
    }
}

/// The text, with its middle left out if it is longer than `width`. Names differ at both ends.
pub fn elide(text: &str, width: usize) -> String {
    let chars: Vec<_> = printable(text).chars().collect();
    if chars.len() <= width {
        return chars.into_iter().collect();
    }
    let head = width.saturating_sub(1) / 2;
    chars[..head].iter().chain(&['…']).chain(&chars[chars.len() - width.saturating_sub(1 + head)..]).collect()
}

/// Writes to stdout. A reader that has seen enough, as `head` does, is no error.
pub fn print(text: &str) -> std::io::Result<()> {
    match std::io::Write::write_all(&mut std::io::stdout(), text.as_bytes()) {
        Err(error) if error.kind() == std::io::ErrorKind::BrokenPipe => Ok(()),
        result => result,
    }
}
