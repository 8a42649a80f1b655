//! Writes the report as one HTML page, which has no script and loads nothing.

use std::fmt::Write;

use monitor_analysis::findings::Finding;

use super::sections::{self, Plot};
use super::{Answer, headline, heat_map, plots};
use crate::format::table::markup;

const HEAD: &str = concat!(
    r#"<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>GPU report</title>
<style>
"#,
    include_str!("page.css"),
    "</style>\n<h1>GPU report</h1>\n"
);
/// The page has room for longer names than a terminal.
const NAME_WIDTH: usize = 200;

pub fn render(answer: &Answer, top: usize) -> String {
    let report = &answer.report;
    let (caveat, findings) = answer.caveat_and_findings();
    let mut out = HEAD.to_owned();
    if let Some(caveat) = caveat {
        write_finding(&mut out, caveat);
    }
    if let Some(line) = headline(report) {
        write_note(&mut out, &line);
    }
    out.push_str("<h2>Findings</h2>\n");
    if findings.is_empty() {
        let _ = writeln!(out, "<p>{}</p>", answer.no_findings());
    }
    for finding in findings {
        write_finding(&mut out, finding);
    }
    for section in sections::of(report, top, NAME_WIDTH) {
        let _ = writeln!(out, "<h2>{}</h2>", markup(section.title));
        match section.plot {
            Some(Plot::Timelines) => plots::timelines(report, &mut out),
            Some(Plot::Kernels) => plots::kernels(report, &mut out),
            Some(Plot::Ranks) => plots::ranks(report, &mut out),
            Some(Plot::Lateness) => heat_map::write(report, &mut out),
            None => {}
        }
        section.table.write_html(&mut out);
        if let Some(note) = &section.note {
            write_note(&mut out, note);
        }
    }
    out + "</html>\n"
}

fn write_finding(out: &mut String, finding: &Finding) {
    let text = match finding.text.split_once(": ") {
        Some((lead, rest)) if !lead.contains('.') => {
            format!("<b>{}:</b> {}", markup(lead), markup(rest))
        }
        _ => markup(&finding.text),
    };
    let _ = writeln!(out, "<p class=finding>{text}</p>");
}

fn write_note(out: &mut String, note: &str) {
    let _ = writeln!(out, "<p class=note>{}</p>", markup(note));
}
