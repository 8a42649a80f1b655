//! Tables that fit a width by shortening one column and dropping the least needed others.

use ratatui::style::Style;
use ratatui::text::Span;

use super::text::{BOLD, Line, PLAIN, line};
use crate::format::table::{cut_labels, elide, tail};

const GAP: &str = "  ";

#[derive(Clone, Copy, PartialEq)]
pub enum Fit {
    Left,
    Right,
    /// Shrinks by losing its middle.
    Elide,
    /// Holds kernel labels, which shrink by losing their least informative words.
    Label,
    /// Shrinks by losing its start.
    Tail,
}

pub struct Column {
    heading: Line,
    fit: Fit,
    /// The least width. In a column that does not shrink, it keeps the table still as values
    /// change.
    least: usize,
    /// When the table is too wide, the column with the highest is dropped first. 0 is never
    /// dropped.
    spare: u8,
    cells: Vec<Line>,
}

impl Column {
    pub fn new(
        heading: &str,
        fit: Fit,
        least: usize,
        spare: u8,
        cells: impl Iterator<Item = Line>,
    ) -> Self {
        Self {
            heading: line(heading, BOLD),
            fit,
            least,
            spare,
            cells: cells.collect(),
        }
    }

    pub fn styled(mut self, style: Style) -> Self {
        for span in &mut self.heading.spans {
            span.style = span.style.patch(style);
        }
        self
    }

    /// The least and the most columns that it can use.
    fn widths(&self) -> (usize, usize) {
        let most = self
            .cells
            .iter()
            .chain([&self.heading])
            .map(Line::width)
            .max()
            .unwrap_or(0);
        match self.fit {
            Fit::Left | Fit::Right => (most.max(self.least), most.max(self.least)),
            Fit::Elide | Fit::Label | Fit::Tail => (most.min(self.least), most),
        }
    }
}

/// The heading, then a line for each row.
pub fn lines(columns: Vec<Column>, width: usize) -> Vec<Line> {
    let mut columns: Vec<_> = columns
        .into_iter()
        .map(|column| (column.widths(), column))
        .collect();
    let mut slack = loop {
        let needed: usize = columns
            .iter()
            .map(|((least, _), _)| least + GAP.len())
            .sum();
        if let Some(slack) = (width + GAP.len()).checked_sub(needed) {
            break slack;
        }
        match (0..columns.len()).max_by_key(|&index| columns[index].1.spare) {
            Some(index) if columns[index].1.spare > 0 => {
                columns.remove(index);
            }
            _ => break 0,
        }
    };
    let height = columns
        .first()
        .map_or(0, |(_, column)| column.cells.len() + 1);
    let mut lines = vec![Line::default(); height];
    for (index, ((least, most), mut column)) in columns.into_iter().enumerate() {
        let width = most.min(least + slack);
        slack -= width - least;
        if column.fit == Fit::Label && width < most {
            let labels: Vec<_> = column.cells.iter().map(Line::to_string).collect();
            let cut = cut_labels(labels.iter().map(String::as_str), width);
            column.cells = cut.into_iter().map(|label| line(label, PLAIN)).collect();
        }
        for (line, cell) in lines
            .iter_mut()
            .zip([column.heading].into_iter().chain(column.cells))
        {
            if index > 0 {
                line.push_span(GAP);
            }
            line.extend(fitted(cell, column.fit, width));
        }
    }
    lines
}

fn fitted(mut cell: Line, fit: Fit, width: usize) -> Vec<Span<'static>> {
    if cell.width() > width {
        let text = cell.to_string();
        let style = cell.spans[0].style;
        cell = if fit == Fit::Tail {
            line(tail(&text, width), style)
        } else {
            line(elide(&text, width), style)
        };
    }
    let padding = Span::raw(" ".repeat(width.saturating_sub(cell.width())));
    if fit == Fit::Right {
        cell.spans.insert(0, padding);
    } else {
        cell.spans.push(padding);
    }
    cell.spans
}
