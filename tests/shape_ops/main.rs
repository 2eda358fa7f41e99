//! The values, gradients and run-time errors of the shape operations.

#[path = "../common/mod.rs"]
mod common;

mod errors;
mod properties;
mod pytorch;
mod typed;
