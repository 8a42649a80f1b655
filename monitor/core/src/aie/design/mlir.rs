//! The few operations of mlir-aie's MLIR that set up a trace.

use std::collections::BTreeMap;

use super::{Choices, Design, DesignError, operations};
use crate::aie::{Module, Source};

/// An i32 may be written as a negative number.
fn number(word: &str) -> Option<u32> {
    word.strip_prefix("0x")
        .map_or_else(|| word.parse(), |hex| i64::from_str_radix(hex, 16))
        .ok()
        .map(|number| number as u32)
}

/// The word that follows the first `key`.
fn word_after<'a>(words: &[&'a str], key: &str) -> Option<&'a str> {
    let position = words.iter().position(|word| *word == key)?;
    words.get(position + 1).copied()
}

/// Adds the traces and the register writes of `text` to `design`.
pub(super) fn read(text: &str, design: &mut Design) -> Result<(), DesignError> {
    let mut constants = BTreeMap::new();
    let mut tiles = BTreeMap::new();
    let mut traces = Vec::<(Source, Choices)>::new();
    for operation in operations::split(text) {
        let words = &operation.words[..];
        let at = operation.line;
        let after = |key: &str| word_after(words, key);
        match (operation.name, words, traces.last_mut()) {
            ("aie.device", [device, ..], _) => design.is_npu2 = device.starts_with("npu2"),
            ("arith.constant", [value, ..], _) => {
                constants.insert(operation.result, number(value));
            }
            ("aie.tile", [column, row, ..], _) => {
                tiles.insert(operation.result, number(column).zip(number(row)));
            }
            ("aiex.npu.write32" | "aiex.npu.maskwrite32", operands, _) => {
                let operand = |index: usize, key| {
                    after(key)
                        .and_then(number)
                        .or_else(|| *constants.get(&Some(*operands.get(index)?))?)
                };
                let place = |key, shift: u32| after(key).and_then(number).unwrap_or(0) << shift;
                let mask = if operation.name.contains("mask") {
                    operand(2, "mask")
                } else {
                    Some(u32::MAX)
                };
                // A value that is worked out at run time does not set up a trace.
                if let [Some(address), Some(value), Some(mask)] =
                    [operand(0, "address"), operand(1, "value"), mask]
                {
                    design.write(
                        address | place("column", 25) | place("row", 20),
                        value,
                        mask,
                    );
                }
            }
            ("aie.trace", [_, tile, ..], _) => {
                let (column, row) = tiles
                    .get(&Some(*tile))
                    .copied()
                    .flatten()
                    .ok_or(DesignError::Line(at))?;
                let module = match row {
                    0 => Module::Shim,
                    1 => Module::Memtile,
                    _ => Module::Core,
                };
                traces.push((
                    Source {
                        module,
                        row: row as u8,
                        column: column as u8,
                    },
                    Choices::default(),
                ));
            }
            ("aie.trace.packet", _, Some((source, _))) if after("type") == Some("mem") => {
                source.module = Module::Memory;
            }
            ("aie.trace.event", [name, ..], Some((_, choices))) => {
                // The name may have its enum in front.
                let name = words
                    .get(1)
                    .filter(|_| name.contains("Event"))
                    .unwrap_or(name);
                choices.events.push((*name).to_owned());
            }
            ("aie.trace.port", [index, ..], Some((_, choices))) => {
                let port = choices
                    .ports
                    .get_mut(number(index).unwrap_or(u32::MAX) as usize)
                    .ok_or(DesignError::Line(at))?;
                *port = Some(
                    ["port", "channel", "direction"]
                        .into_iter()
                        .filter_map(after)
                        .collect::<Vec<_>>()
                        .join(" "),
                );
            }
            _ => {}
        }
    }
    design.modules.extend(traces);
    Ok(())
}
