//! Reads the paths that people type. No shell has seen one that is in a configuration file, in a
//! variable or after `--flag=`, so `~` is expanded here.

use std::path::{Path, PathBuf};

use clap::builder::{PathBufValueParser, TypedValueParser};
use clap::{Command, ValueHint};

use crate::runtime::socket::control_path;

/// The room for a path in the address of a Unix socket.
const SOCKET_BYTES: usize = 108;

/// Makes every path among the arguments of a command and its subcommands go through [`expand`].
///
/// An argument with a parser of its own must set another `value_hint` than `AnyPath` to keep it.
pub fn expanding_all(command: Command) -> Command {
    command.mut_subcommands(expanding_all).mut_args(|argument| {
        if argument.get_value_hint() == ValueHint::AnyPath {
            argument.value_parser(parser(expand))
        } else {
            argument
        }
    })
}

/// One of this module's functions as a parser for clap. The path need not be UTF-8.
pub fn parser(
    read: fn(PathBuf) -> Result<PathBuf, String>,
) -> impl TypedValueParser<Value = PathBuf> {
    PathBufValueParser::new().try_map(read)
}

/// Puts the home folder in place of a leading `~`.
///
/// `~user` and `$NAME` are refused unless a file has that very name, so that none is made by mistake.
pub fn expand(path: PathBuf) -> Result<PathBuf, String> {
    let first = Path::new(path.iter().next().unwrap_or_default());
    if let Ok(rest) = path.strip_prefix("~") {
        let mut expanded = home()?;
        expanded.extend(rest);
        return Ok(expanded);
    }
    if first.to_string_lossy().starts_with(['~', '$']) && !first.exists() {
        return Err(format!(
            "{0} is not expanded; write the whole path, ~/ for the home folder, or ./{0} for a \
             file of that name",
            first.display()
        ));
    }
    Ok(path)
}

fn home() -> Result<PathBuf, String> {
    match std::env::home_dir() {
        Some(home) if home.is_absolute() && home.is_dir() => Ok(home),
        Some(home) => Err(format!(
            "~ stands for the home folder, but there is none at {}; set HOME, or write the whole \
             path",
            home.display()
        )),
        None => Err(
            "~ stands for the home folder, but this user has none; set HOME, or write the whole \
             path"
                .to_owned(),
        ),
    }
}

/// Makes a `TMPDIR` that starts with `~` work for this process's temporary files.
pub fn expand_tmpdir() {
    if let Ok(folder) = expand(std::env::temp_dir()) {
        // It fails only if it has been called before.
        let _ = tempfile::env::override_temp_dir(&folder);
    }
}

/// The path of a socket that hooks connect to.
pub fn hook_socket(typed: PathBuf) -> Result<PathBuf, String> {
    socket_within(typed, SOCKET_BYTES, "")
}

/// The same for a daemon. Its control socket has a longer name, and needs a zero after it.
pub fn daemon_socket(typed: PathBuf) -> Result<PathBuf, String> {
    let suffix = control_path(Path::new("")).into_os_string();
    let most = SOCKET_BYTES - suffix.len() - 1;
    let why = format!(" (the kernel's {SOCKET_BYTES}, less room for PATH.control)");
    socket_within(typed, most, &why)
}

fn socket_within(typed: PathBuf, most: usize, why: &str) -> Result<PathBuf, String> {
    let socket = expand(typed)?;
    let bytes = socket.as_os_str().len();
    if bytes > most {
        return Err(format!(
            "the path is too long for a socket: it has {bytes} bytes, and the limit is \
             {most}{why}; choose a shorter one"
        ));
    }
    Ok(socket)
}
