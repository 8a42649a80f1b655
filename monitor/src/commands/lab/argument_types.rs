//! Gives the bytes that the lab library has captured their types and lengths.

use std::fmt::Write;

use anyhow::{Context, Result};
use monitor_core::name::demangled;
use monitor_wire::lab::{self, Captured, Wanted};

use super::manifest::{Argument, Array, Dispatch};
use super::npy::{self, Dtype, Number};
use super::signature::{self, Parameter};

/// Why the parameters cannot be those of the dispatch.
fn misfit(parameters: &[Parameter], captured: &Captured) -> Option<String> {
    let sizes = || {
        captured
            .arguments
            .iter()
            .map(|argument| argument.bytes.len())
    };
    let fits = |(parameter, size): (&Parameter, usize)| {
        if parameter.is_pointer {
            size == 8
        } else {
            parameter.dtype.is_none_or(|dtype| dtype.bytes() == size)
        }
    };
    (parameters.len() != sizes().len() || !parameters.iter().zip(sizes()).all(fits)).then(|| {
        format!(
            "the kernel takes {} arguments, of {:?} bytes",
            sizes().len(),
            sizes().collect::<Vec<_>>()
        )
    })
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().fold(String::new(), |mut text, byte| {
        let _ = write!(text, "{byte:02x}");
        text
    })
}

/// The length that `--args` gives an array, if it gives one.
fn declared_length(parameter: &Parameter, all: &[Parameter], captured: &Captured) -> Option<u64> {
    let factor = |word: &String| {
        word.parse().ok().or_else(|| {
            let (other, argument) = all
                .iter()
                .zip(&captured.arguments)
                .find(|(other, _)| other.name.as_ref() == Some(word))?;
            let Number::Integer(count) = other.dtype?.decode(&argument.bytes) else {
                return None;
            };
            Some(count.max(0) as u64)
        })
    };
    parameter
        .length
        .iter()
        .filter_map(factor)
        .reduce(u64::saturating_mul)
}

/// Finishes a dispatch's files. What could not be done as asked goes to `faults`; its bytes are kept all the same.
pub fn dispatch(
    captured: Captured,
    given: Option<&[Parameter]>,
    wanted: &Wanted,
    faults: &mut Vec<String>,
) -> Result<Dispatch> {
    let kernel = demangled(captured.symbol.as_bytes());
    let mut parameters = given
        .map(<[_]>::to_vec)
        .or_else(|| signature::of_kernel(&kernel));
    // Triton adds pointers to scratch memory, which are null unless it needs any.
    if let Some(all) = &mut parameters {
        let added = captured
            .arguments
            .iter()
            .skip(all.len())
            .take(2)
            .take_while(|argument| argument.address() == Some(0))
            .count();
        all.extend((0..added).flat_map(|_| signature::parse("const void*").unwrap_or_default()));
    }
    if let Some(misfit) = parameters
        .as_ref()
        .and_then(|parameters| misfit(parameters, &captured))
    {
        faults.extend(
            given.map(|_| format!("--args does not fit: {misfit}. The buffers are kept as bytes")),
        );
        parameters = None;
    }
    let parameter = |index: usize| parameters.as_ref().map(|all| &all[index]);
    let is_pointer = |index: usize| {
        parameter(index).map_or(captured.arguments[index].room.is_some(), |parameter| {
            parameter.is_pointer
        })
    };
    let starts: Vec<_> = (0..captured.arguments.len())
        .filter(|index| is_pointer(*index))
        .filter_map(|index| captured.arguments[index].address())
        .collect();

    let mut arguments = Vec::new();
    for (index, raw) in captured.arguments.iter().enumerate() {
        let (known, address) = (
            parameter(index).and_then(|parameter| parameter.dtype),
            raw.address().filter(|_| is_pointer(index)),
        );
        let [before, after] =
            ["before", "after"].map(|moment| lab::buffer_file(captured.number, index, moment));
        let (dtype, before) = (known.unwrap_or(Dtype::U8), wanted.before.then_some(before));
        let files: Vec<_> = before
            .iter()
            .chain([&after])
            .map(|file| wanted.folder.join(file))
            .collect();
        let is_indirect = parameter(index).is_some_and(|parameter| parameter.is_indirect);
        let array = address.zip(raw.room).filter(|_| !is_indirect).map(|(address, room)| {
            // A framework's pool is one allocation, so a buffer is taken to end where the next argument's begins.
            let next = starts.iter().filter(|start| **start > address).map(|start| start - address).min();
            let [room, until_next, most] = [room, next.unwrap_or(room).min(room), wanted.max_bytes]
                .map(|bytes| bytes / dtype.bytes() as u64);
            let declared = parameters.as_ref().and_then(|all| declared_length(&all[index], all, &captured));
            let (length, ends_at_next) =
                (declared.unwrap_or(until_next), declared.is_none() && until_next < room);
            faults.extend((length > room).then(|| {
                format!("argument {index} is to have {length} elements, but its allocation ends after {room}")
            }));
            Array {
                length: length.min(room).min(most),
                is_cut: length > room.min(most),
                ends_at_next,
                before,
                after,
            }
        });
        for path in files.iter().filter(|_| raw.room.is_some()) {
            // A number may look like an address.
            let done = array.as_ref().map_or_else(
                || std::fs::remove_file(path),
                |array| npy::finish(path, dtype, array.length),
            );
            done.with_context(|| format!("cannot write {}", path.display()))?;
        }
        if address.is_some_and(|address| address != 0) && array.is_none() {
            faults.push(format!(
                "argument {index} points to pointers, or into no allocation that the driver knows, so its buffer is missing"
            ));
        }
        let value = match (address, known) {
            (Some(address), _) => format!("{address:#x}").into(),
            (_, Some(dtype)) => dtype.to_json(dtype.decode(&raw.bytes)),
            _ => hex(&raw.bytes).into(),
        };
        let is_output = address.is_some_and(|address| address != 0)
            && parameter(index).is_none_or(|parameter| !parameter.is_const);
        arguments.push(Argument {
            declared: parameter(index).map(|parameter| parameter.text.clone()),
            dtype,
            is_output,
            value,
            array,
        });
    }
    let Captured {
        number,
        symbol,
        grid,
        block,
        kernel_ns,
        ..
    } = captured;
    Ok(Dispatch {
        number,
        kernel,
        symbol,
        grid,
        block,
        kernel_ns,
        arguments,
    })
}
