//! The kernel traits, one to a family of operations. Every backend implements all of them.
//!
//! A kernel accepts any view, checks what it relies on, and returns a dense row-major buffer unless
//! it says otherwise. The traits are sealed, so that adding a kernel breaks nobody.

mod attention;
mod batch_norm;
mod channels;
mod conv;
mod elementwise;
mod fusion;
mod indexing;
mod matmul;
mod memory;
mod norm;
mod optimizer;
mod optional;
mod pooling;
mod precision;
mod random;
mod recurrent;
mod reduce;
mod resample;
mod row_products;
mod rows;
mod running;
mod search;
mod sequence;
mod softmax;

pub use attention::*;
pub use batch_norm::*;
pub use channels::*;
pub use conv::*;
pub use elementwise::*;
pub use fusion::*;
pub use indexing::*;
pub use matmul::*;
pub use memory::*;
pub use norm::*;
pub use optimizer::*;
pub use optional::*;
pub use pooling::*;
pub use precision::*;
pub use random::*;
pub use recurrent::*;
pub use reduce::*;
pub use resample::*;
pub use row_products::*;
pub use rows::*;
pub use running::*;
pub use search::*;
pub use sequence::*;
pub use softmax::*;
