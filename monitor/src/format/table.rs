//! Tables of text.

use monitor_core::name::{cut, cut_apart};
use monitor_core::text::printable;
use unicode_width::UnicodeWidthStr;

/// Rows of cells under a heading. A heading that ends in `>` is of a column that is aligned to the right.
pub struct Table {
    right: Vec<bool>,
    rows: Vec<Vec<String>>,
}

impl Table {
    pub fn new(headings: &[&str]) -> Self {
        Self::aligned(
            headings
                .iter()
                .map(|heading| (heading.trim_end_matches('>'), heading.ends_with('>'))),
        )
    }

    /// A table whose headings each say whether they are aligned to the right.
    pub fn aligned<'a>(headings: impl Iterator<Item = (&'a str, bool)>) -> Self {
        let (heading, right) = headings
            .map(|(heading, right)| (printable(heading).into_owned(), right))
            .unzip();
        Self {
            right,
            rows: vec![heading],
        }
    }

    /// Adds a row. Its text cannot steer the terminal.
    pub fn row(&mut self, cells: impl IntoIterator<Item = String>) {
        self.rows.push(
            cells
                .into_iter()
                .map(|cell| printable(&cell).into_owned())
                .collect(),
        );
    }

    /// Appends the table as HTML.
    pub fn write_html(&self, out: &mut String) {
        out.push_str("<div class=scroll><table>\n");
        for (index, row) in self.rows.iter().enumerate() {
            let tag = if index == 0 { "th" } else { "td" };
            let cell = |(cell, right): (&String, &bool)| {
                format!(
                    "<{tag}{}>{}",
                    if *right { " class=number" } else { "" },
                    markup(cell)
                )
            };
            out.extend(
                ["<tr>".to_owned()]
                    .into_iter()
                    .chain(row.iter().zip(&self.right).map(cell)),
            );
            out.push('\n');
        }
        out.push_str("</table></div>\n");
    }

    /// Appends the table and an empty line, unless it has no rows.
    pub fn write(&self, out: &mut String) {
        if self.rows.len() == 1 {
            return;
        }
        let width = |column: usize| {
            self.rows
                .iter()
                .map(|row| row[column].width())
                .max()
                .unwrap_or(0)
        };
        let widths: Vec<_> = (0..self.right.len()).map(width).collect();
        for row in &self.rows {
            let mut line = String::new();
            for ((cell, &width), &right) in row.iter().zip(&widths).zip(&self.right) {
                let padding = " ".repeat(width - cell.width());
                line.extend(if right {
                    [&padding, cell, "  "]
                } else {
                    [cell, &padding, "  "]
                });
            }
            out.push_str(line.trim_end());
            out.push('\n');
        }
        out.push('\n');
    }
}

/// The text as the content of an element or of a quoted attribute.
pub fn markup(text: &str) -> String {
    printable(text)
        .replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
        .replace('"', "&quot;")
}

/// The text, with its middle left out if it takes more than `width` columns. Names differ at both ends.
pub fn elide(text: &str, width: usize) -> String {
    let text = printable(text);
    if text.width() <= width {
        return text.into_owned();
    }
    let Some(room) = width.checked_sub(1) else {
        return String::new();
    };
    let head = head(&text, room / 2);
    format!("{head}…{}", tail(&text, room - head.width()))
}

/// A kernel's label in `width` columns, without the words that say least.
pub fn cut_label(label: &str, width: usize) -> String {
    elide(&cut(label, width), width)
}

/// The same for the labels of one column, which go on differing where the width allows.
pub fn cut_labels<'a>(labels: impl IntoIterator<Item = &'a str>, width: usize) -> Vec<String> {
    let labels: Vec<_> = labels.into_iter().collect();
    cut_apart(&labels, width)
        .iter()
        .map(|label| elide(label, width))
        .collect()
}

/// Bounds the search below, since any number of combining marks fit in one column.
const CHARS_PER_COLUMN: usize = 4;

/// As much of the text's start as fits in `width` columns.
pub fn head(text: &str, width: usize) -> &str {
    let starts = text
        .char_indices()
        .map(|(at, c)| &text[..at + c.len_utf8()]);
    starts
        .take(width * CHARS_PER_COLUMN)
        .take_while(|part| part.width() <= width)
        .last()
        .unwrap_or("")
}

/// As much of the text's end as fits in `width` columns.
pub fn tail(text: &str, width: usize) -> &str {
    let ends = text.char_indices().rev().map(|(at, _)| &text[at..]);
    ends.take(width * CHARS_PER_COLUMN)
        .take_while(|part| part.width() <= width)
        .last()
        .unwrap_or("")
}

/// Writes to stdout.
pub fn print(text: &str) -> std::io::Result<()> {
    unless_closed(std::io::Write::write_all(
        &mut std::io::stdout(),
        text.as_bytes(),
    ))
}

/// A reader that has seen enough, as `head` does, is no error.
pub fn unless_closed(written: std::io::Result<()>) -> std::io::Result<()> {
    match written {
        Err(error) if error.kind() == std::io::ErrorKind::BrokenPipe => Ok(()),
        result => result,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wide_characters_take_two_columns() {
        let mut table = Table::new(&["Name", "N>"]);
        table.row(["行列積".to_owned(), "1".to_owned()]);
        table.row(["e\u{301}".to_owned(), "22".to_owned()]);
        let mut out = String::new();
        table.write(&mut out);
        assert_eq!(out, "Name     N\n行列積   1\ne\u{301}       22\n\n");
        assert_eq!(
            [0, 1, 6, 10].map(|width| elide("一二三四五", width)),
            ["", "…", "一…五", "一二三四五"]
        );
        assert_eq!(elide("abcdefgh", 6), "ab…fgh");
    }
}
