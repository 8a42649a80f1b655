//! `aie_speed TRACE COPIES` prints the words a second at which that many copies of a text trace are read and decoded.

use std::hint::black_box;
use std::time::Instant;

use monitor_core::aie::{Trace, words};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arguments: Vec<_> = std::env::args().collect();
    let [_, path, copies] = &arguments[..] else {
        return Err("usage: aie_speed TRACE COPIES".into());
    };
    let (text, started, mut decoded) = (
        std::fs::read(path)?.repeat(copies.parse()?),
        Instant::now(),
        0,
    );
    while started.elapsed().as_millis() < 500 {
        let words = words::parse(black_box(&text))?;
        black_box(Trace::decode(&words));
        decoded += words.len();
    }
    println!("{}", decoded as f64 / started.elapsed().as_secs_f64());
    Ok(())
}
