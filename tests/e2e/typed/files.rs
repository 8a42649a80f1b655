//! The configuration file and SQL, as editors save them and as web pages mangle them.

use std::fs::{self, File};

use super::{as_saved, daemon_with_file, monitor};
use crate::offline::{Answer, answer_of};

/// The daemon reads all of this, and then quotes the last value because it is no URL.
const SETTINGS: &str = "# Für alle\noutput = \"store\"\nretain = \"7 days\"\nship = \"Zürich\"\n";
const ALL_READ: &str = "cannot use Zürich:";

fn latin_1(text: &str) -> Vec<u8> {
    text.chars().map(|c| u8::try_from(c).unwrap()).collect()
}

#[test]
fn a_config_file_is_read_however_it_was_saved() {
    let folder = tempfile::tempdir().unwrap();
    for content in as_saved(SETTINGS) {
        daemon_with_file(folder.path(), content).fails_with(ALL_READ);
    }
    let old_comment = [latin_1("# Grüße\n"), SETTINGS.into()].concat();
    daemon_with_file(folder.path(), old_comment).fails_with(ALL_READ);
}

#[test]
fn a_character_that_spoils_a_config_file_is_named() {
    let folder = tempfile::tempdir().unwrap();
    for (plain, odd, cause) in [
        ("\"7 days\"", "“7 days”", "line 3 has a curly quote (“)"),
        ("days\"", "days”", "line 3 has a curly quote (”)"),
        ("retain =", "retain\u{a0}=", "line 3 has a no-break"),
        (
            "retain",
            "\u{200b}retain",
            "line 3 has an invisible character (U+200B)",
        ),
        ("retain", "retain–stats", "line 3 has a dash"),
        ("\n", "\r", "line 1 has a carriage return"),
    ] {
        daemon_with_file(folder.path(), SETTINGS.replace(plain, odd)).fails_with(cause);
    }
    let unmarked_utf_16 = SETTINGS.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for content in [latin_1(SETTINGS), unmarked_utf_16] {
        daemon_with_file(folder.path(), content).fails_with("save the file as UTF-8");
    }
}

fn query_from_file(content: impl AsRef<[u8]>) -> Answer {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, content).unwrap();
    let fixtures = monitor_rig::workspace().join("tests/fixtures");
    let words = ["query", "format-1", "-", "--format=csv"];
    answer_of(monitor(&fixtures, &words).stdin(File::open(&file).unwrap()))
}

#[test]
fn sql_is_read_however_it_was_saved() {
    let sql = "-- Each host's share\nselect count(distinct host) * 1e3 as größe /* it's */,\n\
               cast(2e3 as bigint) as n\nfrom\u{a0}activity;\n";
    let clean = "select count(distinct host) * 1000.0 as größe, 2000 as n from activity";
    let expected = query_from_file(clean).text();
    assert!(expected.starts_with("größe,n\n2000"), "{expected}");
    for content in as_saved(sql) {
        assert_eq!(query_from_file(content).text(), expected);
    }
    assert_eq!(query_from_file(sql.replace('\n', "\r")).text(), expected);
    query_from_file("\n").fails_with("the query is empty");
    query_from_file(latin_1(sql)).fails_with("line 2 is not UTF-8");
    query_from_file("select * from activity where host = ‘node1’").fails_with("curly quotes");
}
