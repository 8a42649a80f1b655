//! The styles and small pieces of text that all parts of the screen share.

use monitor_core::text::printable;
use monitor_live::snapshot::Busy;
use ratatui::style::{Color, Style};
use ratatui::text::Span;
use unicode_width::UnicodeWidthStr;

use crate::format::table::head;
use crate::format::units;

pub type Line = ratatui::text::Line<'static>;

// Only the terminal's own palette, which suits both light and dark backgrounds.
pub const PLAIN: Style = Style::new();
pub const BOLD: Style = Style::new().bold();
pub const FAINT: Style = Style::new().dim();
pub const ACCENT: Style = Style::new().fg(Color::Cyan).bold();
pub const GOOD: Style = Style::new().fg(Color::Green);
pub const WARNING: Style = Style::new().fg(Color::Yellow);
pub const ALARM: Style = Style::new().fg(Color::Red).bold();

pub const UNKNOWN: &str = "-";

/// Styled text, with its control characters escaped.
pub fn span(text: impl AsRef<str>, style: Style) -> Span<'static> {
    Span::styled(printable(text.as_ref()).into_owned(), style)
}

/// The same as a whole line or cell.
pub fn line(text: impl AsRef<str>, style: Style) -> Line {
    span(text, style).into()
}

/// A cell that says `-` if there is nothing to say.
pub fn known(text: Option<impl AsRef<str>>) -> Line {
    text.map_or_else(unknown, |text| line(text, PLAIN))
}

/// The cell for a value that is unknown.
pub fn unknown() -> Line {
    line(UNKNOWN, FAINT)
}

pub fn share(share: f64) -> String {
    units::percent(share, 1.0)
}

/// Whether a share is zero only because the records of the work that is running have not come.
pub fn is_unknown(busy: Busy, has_unfinished_work: bool) -> bool {
    busy.share == 0.0 && has_unfinished_work
}

pub fn kernel_name(name: Option<&str>) -> &str {
    name.unwrap_or("(no name)")
}

/// The text, without its end if it takes more than `width` columns.
pub fn clip(text: &str, width: usize) -> String {
    if text.width() <= width {
        text.to_owned()
    } else {
        format!("{}…", head(text, width.saturating_sub(1)))
    }
}

/// The text on at most `most` lines, broken at spaces where it has them.
pub fn wrap(text: &str, style: Style, width: usize, most: usize) -> Vec<Line> {
    let text = printable(text);
    let mut rest = text.as_ref();
    let mut lines = Vec::new();
    while !rest.is_empty() && lines.len() < most {
        let fits = head(rest, width);
        if fits.is_empty() || fits.len() == rest.len() || lines.len() + 1 == most {
            lines.push(line(clip(rest, width), style));
            break;
        }
        let end = fits.rfind(' ').filter(|&end| end > 0).unwrap_or(fits.len());
        lines.push(line(&rest[..end], style));
        rest = rest[end..].trim_start();
    }
    lines
}

/// As many of the items as fit whole, side by side.
pub fn side_by_side(items: impl IntoIterator<Item = Line>, width: usize) -> Line {
    let mut all = Line::default();
    for item in items {
        if all.spans.is_empty() {
            all = item;
        } else if all.width() + 2 + item.width() <= width {
            all.push_span("  ");
            all.extend(item.spans);
        }
    }
    all
}
