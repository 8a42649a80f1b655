//! The report as one page. It has no script and loads nothing.

use std::fmt::Write;

use super::{Answer, headline, plots, sections};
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
const NAME_WIDTH: usize = 200;

pub fn render(Answer { findings, report }: &Answer, top: usize) -> String {
    let mut out = HEAD.to_owned();
    out.extend(headline(report).map(|line| format!("<p class=note>{}</p>\n", markup(&line))));
    out.push_str("<h2>Findings</h2>\n");
    out.extend(findings.is_empty().then_some("<p>No findings.</p>\n"));
    for finding in findings {
        let text = match finding.text.split_once(": ") {
            Some((lead, rest)) => format!("<b>{}:</b> {}", markup(lead), markup(rest)),
            None => markup(&finding.text),
        };
        let _ = writeln!(out, "<p class=finding>{text}</p>");
    }
    for section in sections::of(report, top, NAME_WIDTH) {
        let _ = writeln!(out, "<h2>{}</h2>", markup(section.title));
        match section.title {
            sections::DEVICES => plots::timelines(report, &mut out),
            sections::KERNELS => plots::kernels(report, &mut out),
            sections::RANKS => plots::ranks(report, &mut out),
            _ => {}
        }
        section.table.write_html(&mut out);
        out.extend(
            section
                .note
                .map(|note| format!("<p class=note>{}</p>\n", markup(&note))),
        );
    }
    out + "</html>\n"
}
