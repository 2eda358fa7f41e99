//! The loss curve.

use std::path::Path;

use plotters::prelude::*;

use crate::support::Outcome;

/// The steps in the moving average.
const WINDOW: usize = 50;

/// Draws each step's loss, and their moving average over it.
pub fn losses(path: &Path, losses: &[f32]) -> Outcome {
    let canvas = SVGBackend::new(path, (800, 450)).into_drawing_area();
    canvas.fill(&WHITE)?;
    let highest = losses.iter().copied().filter(|loss| loss.is_finite()).fold(0.1, f32::max);
    let mut chart = ChartBuilder::on(&canvas)
        .caption("Training loss", ("sans-serif", 22))
        .margin(20)
        .x_label_area_size(45)
        .y_label_area_size(55)
        .build_cartesian_2d(0..losses.len().max(1), 0.0..highest)?;
    chart
        .configure_mesh()
        .light_line_style(TRANSPARENT)
        .label_style(("sans-serif", 14))
        .x_desc("step")
        .y_desc("cross entropy")
        .draw()?;
    chart.draw_series(LineSeries::new(losses.iter().copied().enumerate(), BLUE.mix(0.25)))?;
    let means = losses.windows(WINDOW).map(|window| window.iter().sum::<f32>() / WINDOW as f32);
    chart.draw_series(LineSeries::new((WINDOW / 2..).zip(means), BLUE.stroke_width(2)))?;
    Ok(canvas.present()?)
}
