//! Link options of the lab.

fn main() {
    // The vendor's runtime keeps pointers into it.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
}
