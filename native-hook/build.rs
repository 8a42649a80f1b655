//! Link options of the hook.

fn main() {
    // Its thread and callbacks outlive any `dlclose`.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
}
