//! The daemon's configuration file. Each key is the name of a flag, and is turned into that flag.

use std::ffi::OsString;
use std::path::Path;

use anyhow::{Context, Result, bail};
use clap::{Arg, Args, Command};
use toml::Value;

/// The command line with the file's settings put in front of the flags, which therefore win.
pub fn with_file(mut words: Vec<OsString>, file: &Path) -> Result<Vec<OsString>> {
    let text = std::fs::read_to_string(file)
        .with_context(|| format!("cannot read {} as UTF-8 text", file.display()))?;
    let flags = flags(&text).with_context(|| format!("in {}", file.display()))?;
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
    let command = super::Arguments::augment_args(Command::new("daemon"));
    let mut flags = Vec::new();
    let mut seen = Vec::new();
    for (key, value) in text.trim_start_matches('\u{feff}').parse::<toml::Table>()? {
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
