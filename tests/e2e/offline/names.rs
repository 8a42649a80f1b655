//! Names that would be markup, formulas or terminal codes, read back with parsers that are not
//! ours.

use std::path::Path;
use std::process::Command;

use monitor_rig::vendor::Cupti;
use serde_json::{Value, json};

use super::{ask, select};
use crate::context::with_nvtx;
use crate::harness::{Run, sim};

const NAMES: [&str; 8] = [
    "</td></title><script>alert(1)</script>",
    "\"><img src=x onerror=alert(1)>&amp;",
    "]]><!-- '",
    "=cmd|' /C calc'!A0",
    "@SUM,\"x\"\ny",
    "\x1b[2Jred\u{ffff}",
    "a;b_[k]",
    "layer 12",
];

/// What a Python expression makes of `path`, as JSON.
fn python(prelude: &str, expression: &str, path: &Path) -> Value {
    let script =
        format!("import json, sys\npath = sys.argv[1]\n{prelude}\nprint(json.dumps({expression}))");
    let output = Command::new("python3")
        .args(["-c", &script])
        .arg(path)
        .output()
        .unwrap();
    serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"))
}

#[test]
fn names_stay_text_in_every_output() {
    let sim = sim(Cupti::V13_5);
    let recording = Run::new()
        .env("MONITOR_JOB", NAMES[0])
        .env("RANK", "0")
        .on(&sim)
        .record(with_nvtx(&sim, "named"), &NAMES);
    let store = recording.path();
    let file = |name| recording.path().with_file_name(name);
    let shown = NAMES.map(|name| {
        name.replace('\n', "\\n")
            .replace('\x1b', "\\u{1b}")
            .replace('\u{ffff}', "\\u{ffff}")
    });
    let sql = "select range from activity order by start_ns";
    assert_eq!(
        select(&store, sql, &[], &["range"]),
        json!(NAMES.map(|name| [name]))
    );

    let terminal = ask(
        "report",
        &store,
        &["--html", file("page.html").to_str().unwrap()],
    )
    .text()
        + &ask("query", &store, &[sql]).text();
    assert!(
        !terminal.contains('\x1b') && shown.iter().all(|name| terminal.contains(name)),
        "{terminal}"
    );

    let parser = "from html.parser import HTMLParser
tags, attributes, texts = set(), set(), []
class Page(HTMLParser):
    def handle_starttag(self, tag, pairs): tags.add(tag); attributes.update(name for name, _ in pairs)
    def handle_data(self, text): texts.append(text.strip())
Page().feed(open(path).read())";
    let page = python(
        parser,
        "[sorted(tags & {'script', 'img', 'link'}), sorted(attributes & {'src', 'href', 'onerror'}), texts]",
        &file("page.html"),
    );
    assert_eq!(json!([page[0], page[1]]), json!([[], []]));
    assert!(
        shown
            .iter()
            .all(|name| page[2].as_array().unwrap().contains(&json!(name))),
        "{page}"
    );

    ask(
        "export",
        &store,
        &[
            "--format",
            "flamegraph",
            "-o",
            file("flames.svg").to_str().unwrap(),
        ],
    )
    .text();
    let picture = python(
        "import xml.etree.ElementTree as tree\nroot = tree.parse(path).getroot()",
        "[len(root.findall('.//{*}script')), [title.text for title in root.findall('.//{*}title')]]",
        &file("flames.svg"),
    );
    let folded = shown.map(|name| {
        name.replace(';', ":")
            .replace("_[", "_ [")
            .replace(" 12", "_12")
    });
    assert_eq!(picture[0], 1, "inferno's own");
    for name in folded {
        assert!(
            picture[1]
                .as_array()
                .unwrap()
                .contains(&json!(format!("range: {name} (1,000 ns, 12.50%)"))),
            "{name}: {picture}"
        );
    }

    assert_csv_has_no_formula(&store, sql, &file("rows.csv"));
}

/// Saves the result of `sql` in `file` as CSV. A spreadsheet must take each name for text.
fn assert_csv_has_no_formula(store: &Path, sql: &str, file: &Path) {
    std::fs::write(file, ask("query", store, &[sql, "--format", "csv"]).text()).unwrap();
    let cells = NAMES.map(|name| {
        [format!(
            "{}{name}",
            if name.starts_with(['=', '@']) {
                "'"
            } else {
                ""
            }
        )]
    });
    assert_eq!(
        python(
            "import csv",
            "list(csv.reader(open(path, newline='')))[1:]",
            file
        ),
        json!(cells)
    );
}
