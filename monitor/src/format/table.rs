//! Tables as text or HTML, ways to fit text into a column, and printing to stdout.

use std::fmt::Write;

pub use monitor_analysis::text::{elide, head, tail};
use monitor_core::name::{cut, cut_apart};
use monitor_core::text::printable;
use unicode_width::UnicodeWidthStr;

/// Rows of cells under a heading. A heading that ends in `>` aligns its column to the right.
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

    /// Adds a row. Control characters in its cells are escaped.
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
            out.push_str("<tr>");
            for (cell, &right) in row.iter().zip(&self.right) {
                let class = if right { " class=number" } else { "" };
                let _ = write!(out, "<{tag}{class}>{}", markup(cell));
            }
            out.push('\n');
        }
        out.push_str("</table></div>\n");
    }

    /// Appends the table and an empty line, unless it has no rows.
    pub fn write(&self, out: &mut String) {
        if self.rows.len() == 1 {
            return;
        }
        let mut widths = vec![0; self.right.len()];
        for row in &self.rows {
            for (width, cell) in widths.iter_mut().zip(row) {
                *width = cell.width().max(*width);
            }
        }
        for row in &self.rows {
            let mut line = String::new();
            for ((cell, &width), &right) in row.iter().zip(&widths).zip(&self.right) {
                let padding = " ".repeat(width - cell.width());
                let _ = if right {
                    write!(line, "{padding}{cell}  ")
                } else {
                    write!(line, "{cell}{padding}  ")
                };
            }
            out.push_str(line.trim_end());
            out.push('\n');
        }
        out.push('\n');
    }
}

/// The text of a cell, which is `-` if the value is unknown.
pub fn or_dash(value: Option<impl ToString>) -> String {
    match value {
        Some(value) => value.to_string(),
        None => "-".to_owned(),
    }
}

/// The text escaped for HTML, as the content of an element or of a quoted attribute.
pub fn markup(text: &str) -> String {
    printable(text)
        .replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
        .replace('"', "&quot;")
}

/// A kernel's label in `width` columns, shortened by dropping its least informative words.
pub fn cut_label(label: &str, width: usize) -> String {
    elide(&cut(label, width), width)
}

/// Like [`cut_label`] for all the labels of a column, keeping them distinct where the width allows.
pub fn cut_labels<'a>(labels: impl IntoIterator<Item = &'a str>, width: usize) -> Vec<String> {
    let labels: Vec<_> = labels.into_iter().collect();
    cut_apart(&labels, width)
        .iter()
        .map(|label| elide(label, width))
        .collect()
}

/// Writes to stdout.
pub fn print(text: &str) -> std::io::Result<()> {
    unless_closed(std::io::Write::write_all(
        &mut std::io::stdout(),
        text.as_bytes(),
    ))
}

/// Ignores a broken pipe, since a reader such as `head` may close its end early.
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
