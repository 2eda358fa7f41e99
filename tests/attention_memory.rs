//! Attention's memory is linear in the length. The test has this process to itself.

use tensure::prelude::*;

mod common;

#[test]
fn the_scores_are_never_stored() {
    const LEN: usize = 12_000;
    let Some(before) = common::memory("VmHWM") else {
        return common::skip("the system does not report its peak memory");
    };
    let dev = Cpu::default();
    let x: Tensor<Rank4<1, 1, LEN, 4>> = dev.ones().trace();
    let result = x.scaled_dot_product_attention(&x, &x, Attention::new().causal());
    common::assert_close(&result.to_vec(), &x.to_vec(), 1e-5, "a mean of ones");
    let gradient = result.backward_with(&dev.ones()).get(&x).to_vec();
    let harmonic: f64 = (1..=LEN).map(|seen| 1.0 / seen as f64).sum();
    common::assert_close(&gradient[..4], &[harmonic; 4], 1e-4, "the first value's share");

    // The visible half of the scores alone would take 288 MB.
    let grown = common::memory("VmHWM").unwrap() - before;
    assert!(grown < 40 << 20, "the peak grew by {grown} bytes");
}
