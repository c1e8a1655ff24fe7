fn main() {
    // The compiler notices a changed file of the console, but not a new one.
    println!("cargo::rerun-if-changed=console/site");
}
