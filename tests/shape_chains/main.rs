//! Random chains of shape operations, whose computed types must equal their run-time shapes.
//!
//! Types exist only at compile time, so the test writes the chains as Rust source and builds this
//! target again with them included. A plain model of each operation says what type and sizes to
//! expect; the compiler checks the type, and running the chain checks the sizes.
#![allow(unexpected_cfgs)]

#[cfg(not(generated))]
mod generate;
#[cfg(not(generated))]
#[path = "../compile_fail/rebuild.rs"]
mod rebuild;

#[cfg(not(generated))]
#[test]
fn computed_types_equal_run_time_shapes() {
    const CHAINS: usize = 300;
    let path = concat!(env!("CARGO_TARGET_TMPDIR"), "/shape_chains.rs");
    let source = generate::chains(2024, CHAINS);
    // Rewriting the same text would make Cargo build it again.
    if std::fs::read_to_string(path).ok().as_ref() != Some(&source) {
        std::fs::write(path, source).unwrap();
    }
    let messages = rebuild::rebuild("generated", &[("CHAINS", path)]);
    let Some(program) = messages.iter().find_map(|message| message["executable"].as_str()) else {
        let errors = messages.iter().filter_map(|message| message["message"]["rendered"].as_str());
        panic!("the chains do not compile:\n{}", errors.take(5).collect::<String>());
    };
    let output = std::process::Command::new(program).output().unwrap();
    let report = String::from_utf8_lossy(&output.stdout);
    assert!(report.contains(&format!("ok. {CHAINS} passed")), "{report}");
}

#[cfg(generated)]
mod generated {
    use tensure::prelude::*;

    dim!(Batch, Seq);

    /// Asserts that the sizes of the data are `sizes`, and that the type allows them.
    #[track_caller]
    fn check<S: Shape>(tensor: &Tensor<S>, sizes: &[usize]) {
        assert_eq!(tensor.sizes(), sizes);
        assert!(S::from_sizes(sizes).is_some());
    }

    include!(env!("CHAINS"));
}
