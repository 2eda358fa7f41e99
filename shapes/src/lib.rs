//! Dimensions, shapes and the rules that compute one shape from another.
#![no_std]
#![forbid(unsafe_code)]
