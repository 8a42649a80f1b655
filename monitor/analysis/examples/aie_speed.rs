//! `aie_speed TRACE COPIES` reads and decodes that many copies of a text trace, and prints the
//! speed in words a second.

use std::hint::black_box;
use std::time::Instant;

use monitor_core::aie::{Trace, words};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arguments: Vec<_> = std::env::args().collect();
    let [_, path, copies] = &arguments[..] else {
        return Err("usage: aie_speed TRACE COPIES".into());
    };
    let text = std::fs::read(path)?.repeat(copies.parse()?);
    let started = Instant::now();
    let mut decoded = 0;
    while started.elapsed().as_millis() < 500 {
        let words = words::parse(black_box(&text))?;
        black_box(Trace::decode(&words));
        decoded += words.len();
    }
    println!("{}", decoded as f64 / started.elapsed().as_secs_f64());
    Ok(())
}
