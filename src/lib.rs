//! Tensure.
