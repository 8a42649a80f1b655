//! Gives the bytes that the lab library has captured their types and lengths.

use std::collections::BTreeSet;
use std::fmt::Write;

use anyhow::{Context, Result};
use monitor_core::name::demangled;
use monitor_wire::lab::{self, Captured, Wanted};

use super::signature::{self, Parameter};
use crate::format::snapshot::manifest::{Argument, Array, Dispatch};
use crate::format::snapshot::npy::{self, Dtype, Number};

/// Finishes a dispatch's files, and describes it. `given` is the value of `--args`. What could not
/// be done as asked goes to `faults`, and its bytes are kept all the same.
pub fn dispatch(
    captured: Captured,
    given: Option<&[Parameter]>,
    wanted: &Wanted,
    faults: &mut BTreeSet<String>,
) -> Result<Dispatch> {
    let kernel = demangled(captured.symbol.as_bytes());
    let mut parameters = match given {
        Some(given) => Some(given.to_vec()),
        None => signature::of_kernel(&kernel),
    };
    if let Some(list) = &mut parameters {
        add_scratch_pointers(list, &captured);
        if let Some(mismatch) = mismatch(list, &captured) {
            if given.is_some() {
                faults.insert(format!(
                    "--args does not fit: {mismatch}. The buffers are kept as bytes"
                ));
            }
            parameters = None;
        }
    }

    let typed = TypedCapture {
        captured: &captured,
        parameters: parameters.as_deref(),
        wanted,
    };
    let mut arguments = Vec::new();
    for index in 0..captured.arguments.len() {
        arguments.push(typed.argument(index, faults)?);
    }
    Ok(Dispatch {
        number: captured.number,
        kernel,
        symbol: captured.symbol,
        grid: captured.grid,
        block: captured.block,
        kernel_ns: captured.kernel_ns,
        arguments,
    })
}

/// Triton adds up to two pointers to scratch memory, which are null unless it needs any.
fn add_scratch_pointers(parameters: &mut Vec<Parameter>, captured: &Captured) {
    for argument in captured.arguments.iter().skip(parameters.len()).take(2) {
        if argument.address() != Some(0) {
            break;
        }
        parameters.extend(signature::parse("const void*").unwrap_or_default());
    }
}

/// Why the parameters cannot be those of the dispatch, if they cannot.
fn mismatch(parameters: &[Parameter], captured: &Captured) -> Option<String> {
    let sizes: Vec<_> = captured
        .arguments
        .iter()
        .map(|argument| argument.bytes.len())
        .collect();
    let mut pairs = parameters.iter().zip(&sizes);
    if parameters.len() == sizes.len() && pairs.all(|(parameter, size)| fits(parameter, *size)) {
        return None;
    }
    Some(format!(
        "the kernel takes {} arguments, of {sizes:?} bytes",
        sizes.len()
    ))
}

fn fits(parameter: &Parameter, size: usize) -> bool {
    if parameter.is_pointer {
        size == 8
    } else {
        parameter.dtype.is_none_or(|dtype| dtype.bytes() == size)
    }
}

/// A captured dispatch with a parameter for each argument, or with none if they are unknown.
struct TypedCapture<'a> {
    captured: &'a Captured,
    parameters: Option<&'a [Parameter]>,
    wanted: &'a Wanted,
}

impl TypedCapture<'_> {
    fn parameter(&self, index: usize) -> Option<&Parameter> {
        self.parameters?.get(index)
    }

    /// The address in an argument that is a pointer. Without types, that is any argument that
    /// points into an allocation.
    fn address(&self, index: usize) -> Option<u64> {
        let raw = &self.captured.arguments[index];
        let is_pointer = match self.parameter(index) {
            Some(parameter) => parameter.is_pointer,
            None => raw.room.is_some(),
        };
        if is_pointer { raw.address() } else { None }
    }

    fn argument(&self, index: usize, faults: &mut BTreeSet<String>) -> Result<Argument> {
        let raw = &self.captured.arguments[index];
        let parameter = self.parameter(index);
        let known_dtype = parameter.and_then(|parameter| parameter.dtype);
        let dtype = known_dtype.unwrap_or(Dtype::U8);
        let array = self.array(index, dtype, faults);
        if raw.room.is_some() {
            self.finish_files(index, dtype, array.as_ref())?;
        }

        let address = self.address(index);
        let has_buffer = address.is_some_and(|address| address != 0);
        if has_buffer && array.is_none() {
            faults.insert(format!(
                "argument {index} points to pointers, or into no allocation that the driver \
                 knows, so its buffer is missing"
            ));
        }
        let value = match (address, known_dtype) {
            (Some(address), _) => format!("{address:#x}").into(),
            (None, Some(dtype)) => dtype.to_json(dtype.decode(&raw.bytes)),
            (None, None) => hex(&raw.bytes).into(),
        };
        Ok(Argument {
            declared: parameter.map(|parameter| parameter.text.clone()),
            dtype,
            is_output: has_buffer && parameter.is_none_or(|parameter| !parameter.is_const),
            value,
            array,
        })
    }

    /// The array that an argument points to, if it points to numbers in a known allocation.
    fn array(&self, index: usize, dtype: Dtype, faults: &mut BTreeSet<String>) -> Option<Array> {
        let address = self.address(index)?;
        let room_bytes = self.captured.arguments[index].room?;
        if self
            .parameter(index)
            .is_some_and(|parameter| parameter.is_indirect)
        {
            return None;
        }
        // A framework's pool is one allocation, so a buffer is taken to end where the next
        // argument's begins.
        let until_next_bytes = (0..self.captured.arguments.len())
            .filter_map(|other| self.address(other))
            .filter(|start| *start > address)
            .map(|start| start - address)
            .fold(room_bytes, u64::min);

        let element_bytes = dtype.bytes() as u64;
        let room = room_bytes / element_bytes;
        let until_next = until_next_bytes / element_bytes;
        let captured = room.min(self.wanted.max_bytes / element_bytes);
        let declared = self.declared_length(index);
        let length = declared.unwrap_or(until_next);
        if length > room {
            faults.insert(format!(
                "argument {index} is to have {length} elements, but its allocation ends after \
                 {room}"
            ));
        }
        Some(Array {
            length: length.min(captured),
            is_cut: length > captured,
            ends_at_next: declared.is_none() && until_next < room,
            before: self.wanted.before.then(|| self.file(index, "before")),
            after: self.file(index, "after"),
        })
    }

    fn file(&self, index: usize, moment: &str) -> String {
        lab::buffer_file(self.captured.number, index, moment)
    }

    /// Turns an argument's captured bytes into NumPy files. Without an array they are removed: the
    /// library also captures for a number that only looks like an address.
    fn finish_files(&self, index: usize, dtype: Dtype, array: Option<&Array>) -> Result<()> {
        let moments: &[&str] = if self.wanted.before {
            &["before", "after"]
        } else {
            &["after"]
        };
        for moment in moments {
            let path = self.wanted.folder.join(self.file(index, moment));
            let done = match array {
                Some(array) => npy::finish(&path, dtype, array.length),
                None => std::fs::remove_file(&path),
            };
            done.with_context(|| format!("cannot write {}", path.display()))?;
        }
        Ok(())
    }

    /// The length that `--args` gives an array, if it gives one.
    fn declared_length(&self, index: usize) -> Option<u64> {
        let factors = self.parameter(index)?.length.iter();
        factors
            .filter_map(|factor| self.factor(factor))
            .reduce(u64::saturating_mul)
    }

    /// The value of one factor of a length: a number, or the name of an integer argument.
    fn factor(&self, word: &str) -> Option<u64> {
        if let Ok(number) = word.parse() {
            return Some(number);
        }
        let mut pairs = self.parameters?.iter().zip(&self.captured.arguments);
        let (parameter, argument) = pairs.find(|(other, _)| other.name.as_deref() == Some(word))?;
        match parameter.dtype?.decode(&argument.bytes) {
            Number::Integer(count) => Some(count.max(0) as u64),
            Number::Float(_) => None,
        }
    }
}

fn hex(bytes: &[u8]) -> String {
    let mut text = String::new();
    for byte in bytes {
        let _ = write!(text, "{byte:02x}");
    }
    text
}
