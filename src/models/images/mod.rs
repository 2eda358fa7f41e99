//! Images in: from a file to the numbers that a checkpoint was trained on.

mod picture;
mod processor;
mod recipe;
mod resize;

pub use picture::Image;
pub use processor::ImageProcessor;
