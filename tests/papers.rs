//! Runs the examples that each follow a paper, and holds them to a baseline that they print.
//!
//! Rounding differs between SIMD levels, which for training is as good as another seed. So each bar
//! is well short of the worst result over many seeds.
mod common;

/// The last word of the example's last two lines: its result on new data, and the baseline's.
fn result_and_baseline(name: &str) -> Option<[f64; 2]> {
    let output = common::printed(&mut common::example(name)?);
    let lines = Vec::from_iter(output.lines());
    Some(lines.last_chunk().unwrap().map(|line| line.rsplit(' ').next().unwrap().parse().unwrap()))
}

#[test]
fn the_vae_explains_new_digits_better_than_independent_pixels() {
    let Some([loss, baseline]) = result_and_baseline("vae") else { return };
    // The loss is never below the true code length, so one far too low means a term is missing.
    assert!((16.0..20.0).contains(&loss) && baseline > 25.0, "{loss} beside {baseline}");
}

#[test]
fn the_dqn_balances_the_pole_from_new_starts() {
    let Some([steps, baseline]) = result_and_baseline("dqn") else { return };
    assert!(steps > 180.0 && baseline < 40.0, "{steps} beside {baseline}");
}

#[test]
fn the_unet_tells_discs_from_squares_in_new_images() {
    let Some([iou, baseline]) = result_and_baseline("unet") else { return };
    assert!(iou > 0.9 && baseline < 0.45, "{iou} beside {baseline}");
}
