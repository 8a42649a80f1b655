//! The daemon's configuration file. Each key is the name of a flag, and is turned into that flag.

use std::ffi::OsString;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail};
use clap::{Arg, Args, Command};
use monitor_core::text::from_file;
use toml::Value;

use crate::runtime::paths;

const NOT_UTF_8: &str = "bytes that are not UTF-8 text; save the file as UTF-8";

/// The command line with the file's settings put in front of the flags, which therefore win.
pub fn with_file(mut words: Vec<OsString>, file: &Path) -> Result<Vec<OsString>> {
    let bytes = std::fs::read(file).with_context(|| format!("cannot read {}", file.display()))?;
    let flags = flags(&from_file(&bytes)).with_context(|| format!("in {}", file.display()))?;
    let after_command = words
        .iter()
        .skip(1)
        .position(|word| word == "daemon")
        .map_or(words.len(), |position| position + 2);
    words.splice(
        after_command..after_command,
        flags.into_iter().map(OsString::from),
    );
    Ok(words)
}

fn flags(text: &str) -> Result<Vec<String>> {
    let command = paths::expanding_all(super::Arguments::augment_args(Command::new("daemon")))
        // A fault in the variable is not the file's.
        .mut_arg("socket", |flag| flag.env(None));
    let settings: toml::Table = text.parse().map_err(|error| explain(text, error))?;
    let mut flags = Vec::new();
    let mut seen = Vec::new();
    for (key, value) in settings {
        let name = key.replace('_', "-");
        let Some((_, flag)) = known_keys(&command).find(|(known, _)| *known == name) else {
            bail!(
                "unknown key {key:?}; the nearest is {:?}, and `monitor daemon --help` lists \
                 them all",
                nearest_key(&command, &name)
            );
        };
        if seen.contains(&name) {
            bail!("the key {name:?} is given twice");
        }
        let word = as_flag(&command, flag, &name, &value)
            .with_context(|| format!("bad value for {key:?}"))?;
        if let Some(word) = word {
            flags.push(word);
        }
        seen.push(name);
    }
    Ok(flags)
}

/// Adds to an error of syntax what its line does not show: a character that looks like another.
fn explain(text: &str, error: toml::de::Error) -> anyhow::Error {
    let at = error.span().map_or(0, |span| span.start);
    let line_number = text.bytes().take(at).filter(|byte| *byte == b'\n').count();
    let line = text.lines().nth(line_number).unwrap_or_default();
    // A comment may hold anything but control characters.
    let (code, comment) = line.split_once('#').unwrap_or((line, ""));
    let mut suspects = code
        .chars()
        .chain(comment.chars().filter(char::is_ascii_control));
    match suspects.find_map(odd_character) {
        Some(cause) => anyhow!(
            "line {} has {cause}. TOML says: {}",
            line_number + 1,
            error.message()
        ),
        None => error.into(),
    }
}

/// What a character is and how to mend it, if it is one that editors and web pages leave behind.
fn odd_character(c: char) -> Option<String> {
    let code = format!("U+{:04X}", u32::from(c));
    match c {
        '\u{2018}'..='\u{201f}' => Some(format!("a curly quote ({c}); write a straight one (\")")),
        '\u{2010}'..='\u{2015}' => Some(format!("a dash ({code}); write a hyphen (-)")),
        '\u{200b}'..='\u{200f}' | '\u{2060}' | '\u{feff}' => {
            Some(format!("an invisible character ({code}); remove it"))
        }
        '\0' | char::REPLACEMENT_CHARACTER => Some(NOT_UTF_8.to_owned()),
        '\r' => Some("a carriage return as its end; save the file with LF or CRLF".to_owned()),
        _ if c.is_whitespace() && !c.is_ascii() => Some(format!(
            "a no-break or other special space ({code}); write a plain one"
        )),
        _ => None,
    }
}

/// The flags that a file may set, each with its name.
fn known_keys(command: &Command) -> impl Iterator<Item = (&str, &Arg)> {
    command
        .get_arguments()
        .filter_map(|flag| Some((flag.get_long()?, flag)))
        .filter(|(name, _)| *name != "config")
}

fn nearest_key<'a>(command: &'a Command, name: &str) -> &'a str {
    known_keys(command)
        .map(|(known, _)| known)
        .max_by(|a, b| strsim::jaro_winkler(a, name).total_cmp(&strsim::jaro_winkler(b, name)))
        .unwrap_or_default()
}

/// The setting as a word of the command line, or `None` for a switch that is off.
fn as_flag(command: &Command, flag: &Arg, name: &str, value: &Value) -> Result<Option<String>> {
    let word = match (value, flag.get_action().takes_values()) {
        (Value::Boolean(is_set), false) => return Ok(is_set.then(|| format!("--{name}"))),
        (_, false) => bail!("expected true or false, without quotes"),
        (Value::String(text), true) if text.contains(char::REPLACEMENT_CHARACTER) => {
            bail!("it has {NOT_UTF_8}")
        }
        (Value::String(text), true) => format!("--{name}={text}"),
        (Value::Integer(number), true) => format!("--{name}={number}"),
        (Value::Float(number), true) => format!("--{name}={number}"),
        (Value::Array(items), true) if name == "metrics" && items.iter().all(Value::is_str) => {
            let items: Vec<_> = items.iter().filter_map(Value::as_str).collect();
            format!("--{name}={}", items.join(","))
        }
        _ => bail!("expected text in quotes, or a number"),
    };
    // The flag is parsed alone first, so that the error is about the file and not about a flag that
    // nobody typed.
    if let Err(error) = command.clone().try_get_matches_from(["daemon", &word]) {
        match std::error::Error::source(&error) {
            Some(cause) => bail!("{cause}"),
            None => bail!("{}", error.kind()),
        }
    }
    Ok(Some(word))
}

#[cfg(test)]
mod tests {
    use super::flags;

    #[test]
    fn keys_become_flags_in_either_spelling() {
        let text = "\u{feff}# settings\r\nmax_disk = '2GiB'\r\ncall-times = true\r\nno_probes = \
            false\r\nlisten = 9000\r\n";
        assert_eq!(
            flags(text).unwrap(),
            ["--call-times", "--listen=9000", "--max-disk=2GiB"]
        );
    }

    #[test]
    fn a_mistake_names_its_key() {
        for (text, complaint) in [
            (
                "retian = '1d'",
                "unknown key \"retian\"; the nearest is \"retain\"",
            ),
            ("[store]\nretain = '1d'", "unknown key \"store\""),
            (
                "max_disk = 20",
                "bad value for \"max_disk\": expected at least 1MiB",
            ),
            (
                "call_times = 'yes'",
                "bad value for \"call_times\": expected true or false",
            ),
            ("max_disk = '1G'\nmax-disk = '2G'", "given twice"),
            ("retain = 7d", "line 1"),
        ] {
            let error = format!("{:#}", flags(text).unwrap_err());
            assert!(error.contains(complaint), "{error}");
        }
    }
}
