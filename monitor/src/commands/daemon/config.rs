//! The daemon's configuration file. Its keys are the flags, so it is turned into them.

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
    let names = || {
        command
            .get_arguments()
            .filter_map(|flag| Some((flag.get_long().filter(|name| *name != "config")?, flag)))
    };
    let (mut flags, mut seen) = (Vec::new(), Vec::new());
    for (key, value) in text.trim_start_matches('\u{feff}').parse::<toml::Table>()? {
        let name = key.replace('_', "-");
        let Some((_, flag)) = names().find(|(known, _)| *known == name) else {
            let nearest = names().map(|(known, _)| known).max_by(|a, b| {
                strsim::jaro_winkler(a, &name).total_cmp(&strsim::jaro_winkler(b, &name))
            });
            bail!(
                "unknown key {key:?}; the nearest is {:?}, and `monitor daemon --help` lists them all",
                nearest.unwrap_or_default()
            );
        };
        if seen.contains(&name) {
            bail!("the key {name:?} is given twice");
        }
        flags.extend(
            as_flag(&command, flag, &name, &value)
                .with_context(|| format!("bad value for {key:?}"))?,
        );
        seen.push(name);
    }
    Ok(flags)
}

fn as_flag(command: &Command, flag: &Arg, name: &str, value: &Value) -> Result<Option<String>> {
    let word = match (value, flag.get_action().takes_values()) {
        (Value::Boolean(is_set), false) => return Ok(is_set.then(|| format!("--{name}"))),
        (_, false) => bail!("expected true or false, without quotes"),
        (Value::String(text), true) => format!("--{name}={text}"),
        (Value::Integer(number), true) => format!("--{name}={number}"),
        (Value::Float(number), true) => format!("--{name}={number}"),
        (Value::Array(items), true) if name == "metrics" && items.iter().all(Value::is_str) => {
            format!(
                "--{name}={}",
                items
                    .iter()
                    .filter_map(Value::as_str)
                    .collect::<Vec<_>>()
                    .join(",")
            )
        }
        _ => bail!("expected text in quotes, or a number"),
    };
    // Tried alone, so that the complaint is about the file and not about a flag that nobody typed.
    if let Err(error) = command.clone().try_get_matches_from(["daemon", &word]) {
        bail!(
            "{}",
            std::error::Error::source(&error)
                .map_or_else(|| error.kind().to_string(), ToString::to_string)
        );
    }
    Ok(Some(word))
}

#[cfg(test)]
mod tests {
    use super::flags;

    #[test]
    fn keys_become_flags_in_either_spelling() {
        let text = "\u{feff}# settings\r\nmax_disk = '2GiB'\r\ncall-times = true\r\nno_probes = false\r\nlisten = 9000\r\n";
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
