//! Compares two arrays, a piece at a time.

use std::io::{self, Read};

use serde::Serialize;
use serde_json::Value;

use super::npy::{Dtype, Number};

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
    text.parse()
        .ok()
        .filter(|value: &f64| *value >= 0.0 && value.is_finite())
        .ok_or_else(|| "expected a number from 0, such as 1e-3".to_owned())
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
    /// Over the others that differ.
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
        let (stored, mut all, mut sum) = (dtype.stored(), Self::default(), 0.0);
        let (size, mut pieces) = (
            stored.bytes() as u64,
            [(); 2].map(|()| vec![0; PIECE_BYTES as usize]),
        );
        for start in (0..length).step_by((PIECE_BYTES / size) as usize) {
            for (array, piece) in arrays.iter_mut().zip(&mut pieces) {
                piece.truncate(((length - start) * size) as usize);
                array.read_exact(piece)?;
            }
            if (!dtype.is_float() || tolerance.equal_nan) && pieces[0] == pieces[1] {
                continue;
            }
            let [old, new] = pieces.each_ref().map(|piece| {
                piece
                    .chunks_exact(size as usize)
                    .map(|bytes| stored.decode(bytes))
            });
            for (pair, index) in old.zip(new).zip(start..) {
                let Some(distance) = all.judge(pair, tolerance) else {
                    continue;
                };
                if let Some(distance) = distance {
                    (sum, all.max_difference) = (
                        sum + distance,
                        Some(all.max_difference.map_or(distance, |max| max.max(distance))),
                    );
                }
                all.different += 1;
                if all.first.len() < EXAMPLES {
                    all.first.push(Example {
                        index,
                        reference: stored.to_json(pair.0),
                        new: stored.to_json(pair.1),
                    });
                }
            }
        }
        all.mean_difference = all
            .max_difference
            .map(|_| sum / (all.different - all.nan - all.infinite) as f64);
        Ok(all)
    }

    /// None if they agree; or else their distance, if they have one.
    #[inline]
    #[expect(clippy::option_option, reason = "there are three outcomes")]
    fn judge(
        &mut self,
        pair: (Number, Number),
        Tolerance {
            atol,
            rtol,
            equal_nan,
        }: Tolerance,
    ) -> Option<Option<f64>> {
        let (counter, agree) = match pair {
            (Number::Integer(old), Number::Integer(new)) => {
                return (old != new).then(|| Some(old.abs_diff(new) as f64));
            }
            (Number::Float(old), Number::Float(new)) if old.is_finite() && new.is_finite() => {
                return Some((old - new).abs())
                    .filter(|distance| *distance > atol + rtol * old.abs())
                    .map(Some);
            }
            (Number::Float(old), Number::Float(new)) if old.is_nan() || new.is_nan() => {
                (&mut self.nan, equal_nan && old.is_nan() && new.is_nan())
            }
            (old, new) => (&mut self.infinite, old == new),
        };
        *counter += u64::from(!agree);
        (!agree).then_some(None)
    }
}
