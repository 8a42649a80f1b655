//! Compares two arrays, a piece at a time.

use std::io::{self, Read};

use serde::Serialize;
use serde_json::Value;

use crate::format::snapshot::npy::{Dtype, Number};

const PIECE_BYTES: u64 = 1 << 20;
const EXAMPLES: usize = 5;

#[derive(Clone, Copy, clap::Args)]
pub struct Tolerance {
    /// Floats agree if |ref - new| <= atol + rtol * |ref|
    #[arg(long, value_name = "X", default_value = "1e-8", value_parser = parse_tolerance)]
    atol: f64,
    /// See --atol. Integers must be equal
    #[arg(long, value_name = "X", default_value = "1e-5", value_parser = parse_tolerance)]
    rtol: f64,
    /// A NaN agrees with a NaN
    #[arg(long)]
    equal_nan: bool,
}

fn parse_tolerance(text: &str) -> Result<f64, String> {
    match text.parse::<f64>() {
        Ok(value) if value >= 0.0 && value.is_finite() => Ok(value),
        _ => Err("expected a number from 0, such as 1e-3".to_owned()),
    }
}

/// How two elements differ.
enum Difference {
    /// Both are finite, and this far apart.
    Distance(f64),
    Nan,
    Infinite,
}

impl Tolerance {
    /// `None` if the elements agree.
    #[inline]
    fn difference(&self, old: Number, new: Number) -> Option<Difference> {
        match (old, new) {
            (Number::Integer(old), Number::Integer(new)) => {
                (old != new).then(|| Difference::Distance(old.abs_diff(new) as f64))
            }
            (Number::Float(old), Number::Float(new)) if old.is_finite() && new.is_finite() => {
                let distance = (old - new).abs();
                let allowed = self.atol + self.rtol * old.abs();
                (distance > allowed).then_some(Difference::Distance(distance))
            }
            (Number::Float(old), Number::Float(new)) if old.is_nan() || new.is_nan() => {
                let agree = self.equal_nan && old.is_nan() && new.is_nan();
                (!agree).then_some(Difference::Nan)
            }
            _ => (old != new).then_some(Difference::Infinite),
        }
    }
}

#[derive(Serialize)]
pub struct Example {
    pub index: u64,
    #[serde(rename = "ref")]
    pub reference: Value,
    pub new: Value,
}

#[derive(Default, Serialize)]
pub struct Differences {
    /// The elements that differ, and those of them with a NaN or else an infinity on either side.
    pub different: u64,
    pub nan: u64,
    pub infinite: u64,
    /// Over the finite elements that differ.
    pub max_difference: Option<f64>,
    pub mean_difference: Option<f64>,
    pub first: Vec<Example>,
}

impl Differences {
    pub fn of(
        mut arrays: [impl Read; 2],
        dtype: Dtype,
        length: u64,
        tolerance: Tolerance,
    ) -> io::Result<Self> {
        let stored = dtype.stored();
        let size = stored.bytes() as u64;
        let mut pieces = [vec![0; PIECE_BYTES as usize], vec![0; PIECE_BYTES as usize]];
        let mut all = Self::default();
        let mut sum = 0.0;
        for start in (0..length).step_by((PIECE_BYTES / size) as usize) {
            for (array, piece) in arrays.iter_mut().zip(&mut pieces) {
                piece.truncate(((length - start) * size) as usize);
                array.read_exact(piece)?;
            }
            // Equal bytes are equal elements, except that a NaN may differ from itself.
            if (!dtype.is_float() || tolerance.equal_nan) && pieces[0] == pieces[1] {
                continue;
            }
            let [old, new] = pieces.each_ref().map(|piece| {
                piece
                    .chunks_exact(size as usize)
                    .map(|bytes| stored.decode(bytes))
            });
            for ((old, new), index) in old.zip(new).zip(start..) {
                match tolerance.difference(old, new) {
                    None => continue,
                    Some(Difference::Nan) => all.nan += 1,
                    Some(Difference::Infinite) => all.infinite += 1,
                    Some(Difference::Distance(distance)) => {
                        sum += distance;
                        all.max_difference = Some(distance.max(all.max_difference.unwrap_or(0.0)));
                    }
                }
                all.different += 1;
                if all.first.len() < EXAMPLES {
                    all.first.push(Example {
                        index,
                        reference: stored.to_json(old),
                        new: stored.to_json(new),
                    });
                }
            }
        }
        all.mean_difference = all
            .max_difference
            .map(|_| sum / (all.different - all.nan - all.infinite) as f64);
        Ok(all)
    }
}
