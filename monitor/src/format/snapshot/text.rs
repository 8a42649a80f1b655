//! A snapshot as text.

use std::fmt::Write;

use monitor_core::text::printable;
use serde_json::Value;

use super::manifest::{Argument, Manifest};
use crate::format::table::{Table, elide};
use crate::format::units::duration;

/// The value as JSON, except that a string has no quotes.
pub fn plain(value: &Value) -> String {
    value
        .as_str()
        .map_or_else(|| value.to_string(), str::to_owned)
}

/// How the command ended, to follow the words "the command".
pub fn ending(manifest: &Manifest) -> String {
    match (manifest.timed_out, manifest.exit_code) {
        (true, _) => "ran out of time".to_owned(),
        (_, Some(code)) => format!("exited with status {code}"),
        _ => format!("was ended by signal {}", manifest.signal.unwrap_or(0)),
    }
}

fn row(index: usize, argument: &Argument) -> [String; 6] {
    let role = match (argument.is_output, &argument.array) {
        (true, _) => "output",
        (_, Some(_)) => "input",
        _ => "value",
    };
    let (shape, content) = match &argument.array {
        Some(array) => (
            format!(
                "({},){}",
                array.length,
                if array.is_cut { " cut" } else { "" }
            ),
            array.files().collect::<Vec<_>>().join(", "),
        ),
        None => (String::new(), elide(&plain(&argument.value), 40)),
    };
    [
        index.to_string(),
        elide(argument.declared.as_deref().unwrap_or("-"), 40),
        role.to_owned(),
        argument.dtype.to_string(),
        shape,
        content,
    ]
}

pub fn render(manifest: &Manifest) -> String {
    let command = printable(&manifest.command.join(" ")).into_owned();
    let directory = printable(&manifest.directory);
    let mut out = format!(
        "`{command}` in {directory} {} after {}\n\n",
        ending(manifest),
        duration(manifest.run_ns as i64)
    );
    for dispatch in &manifest.dispatches {
        let time = dispatch
            .kernel_ns
            .map_or_else(|| "time unknown".to_owned(), |ns| duration(ns as i64));
        let _ = writeln!(
            out,
            "Dispatch {}: {}",
            dispatch.number,
            printable(&elide(&dispatch.kernel, 200))
        );
        let _ = writeln!(
            out,
            "grid {:?}, block {:?}, {time}",
            dispatch.grid, dispatch.block
        );
        let mut table = Table::new(&[
            "Arg>",
            "Declared",
            "Role",
            "Type",
            "Shape>",
            "Value or files",
        ]);
        for (index, argument) in dispatch.arguments.iter().enumerate() {
            table.row(row(index, argument));
        }
        table.write(&mut out);
    }
    out.trim_end().to_owned() + "\n"
}
