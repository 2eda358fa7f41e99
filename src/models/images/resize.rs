//! Scaling an image to the bytes that Pillow gives, since those are what most models were trained on.
//!
//! It rounds to bytes after the columns, and again after the rows. The `image` crate rounds only once.

use std::f64::consts::PI;
use std::ops::Range;

use super::picture::Image;

/// The binary places of a weight.
const PLACES: u32 = 22;

#[derive(Clone, Copy, Debug)]
pub enum Filter {
    Bilinear,
    Bicubic,
    Lanczos,
}

impl Filter {
    fn radius(self) -> f64 {
        match self {
            Self::Bilinear => 1.0,
            Self::Bicubic => 2.0,
            Self::Lanczos => 3.0,
        }
    }

    fn at(self, distance: f64) -> f64 {
        let sinc = |x: f64| if x == 0.0 { 1.0 } else { (PI * x).sin() / (PI * x) };
        match (self, distance.abs()) {
            (_, x) if x >= self.radius() => 0.0,
            (Self::Bilinear, x) => 1.0 - x,
            // Catmull and Rom's spline.
            (Self::Bicubic, x @ ..1.0) => (1.5 * x - 2.5) * x * x + 1.0,
            (Self::Bicubic, x) => -0.5 * (((x - 5.0) * x + 8.0) * x - 4.0),
            (Self::Lanczos, x) => sinc(x) * sinc(x / 3.0),
        }
    }
}

/// What becomes of one axis: it is scaled to a length, and a range of that is kept. Where the range
/// reaches outside, the image is black.
pub struct Window {
    pub scaled: usize,
    pub kept: Range<i64>,
}

/// The weights of the pixels from `start` that make one pixel of the result.
struct Taps {
    start: usize,
    weights: Vec<i32>,
}

impl Window {
    fn taps(&self, length: usize, filter: Filter) -> Vec<Taps> {
        let step = length as f64 / self.scaled as f64;
        // In shrinking, the filter widens to cover each pixel.
        let (width, reach) = (step.max(1.0), step.max(1.0) * filter.radius());
        let taps = |place: i64| {
            let centre = (place as f64 + 0.5) * step;
            let [start, end] = [-reach, reach].map(|to| ((centre + to + 0.5) as usize).min(length));
            let end = if (0..self.scaled as i64).contains(&place) { end } else { start };
            let shares = (start..end).map(|at| filter.at((at as f64 + 0.5 - centre) / width));
            let total: f64 = shares.clone().sum();
            let fixed = |share: f64| (share / total * f64::from(1 << PLACES)).round() as i32;
            Taps { start, weights: shares.map(fixed).collect() }
        };
        self.kept.clone().map(taps).collect()
    }
}

fn to_byte(sum: i32) -> u8 {
    ((sum + (1 << (PLACES - 1))) >> PLACES).clamp(0, 255) as u8
}

/// The pixels of the kept part. No others are computed, so a thin strip costs little.
pub fn resize(image: &Image, [down, across]: [Window; 2], filter: Filter) -> Vec<u8> {
    let (down, across) = (down.taps(image.height(), filter), across.taps(image.width(), filter));
    let first = down.first().map_or(0, |taps| taps.start);
    let end = down.iter().map(|taps| taps.start + taps.weights.len()).max().unwrap_or(0);
    let width = 3 * across.len();

    let mut narrowed = Vec::with_capacity((end - first) * width);
    for row in image.pixels().chunks(3 * image.width()).take(end).skip(first) {
        for Taps { start, weights } in &across {
            let [mut red, mut green, mut blue] = [0; 3];
            for (pixel, weight) in row[3 * start..].as_chunks::<3>().0.iter().zip(weights) {
                red += pixel[0] as i32 * weight;
                green += pixel[1] as i32 * weight;
                blue += pixel[2] as i32 * weight;
            }
            narrowed.extend([red, green, blue].map(to_byte));
        }
    }
    let mut pixels = Vec::with_capacity(down.len() * width);
    for Taps { start, weights } in &down {
        let mut sums = vec![0; width];
        for (row, weight) in narrowed.chunks(width).skip(start - first).zip(weights) {
            sums.iter_mut().zip(row).for_each(|(sum, &byte)| *sum += byte as i32 * weight);
        }
        pixels.extend(sums.into_iter().map(to_byte));
    }
    pixels
}
