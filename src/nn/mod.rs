//! Layers, and the parts that models are made of.
//!
//! A model is a struct of layers with `#[derive(Module)]`, and a `forward` whose signature says the
//! shapes.
//!
//! ```
//! use tensure::prelude::*;
//!
//! #[derive(Clone, Module, BuildModule)]
//! struct Net {
//!     hidden: Linear<4, 8>,
//!     output: Linear<8, 3>,
//! }
//!
//! impl Net {
//!     fn forward<B: Dim>(&self, x: &Tensor<(B, Const<4>)>) -> Tensor<(B, Const<3>)> {
//!         self.output.forward(&self.hidden.forward(x).relu())
//!     }
//! }
//!
//! let dev = Cpu::default();
//! let net = Net::build(&dev);
//! assert_eq!(net.forward(&dev.zeros_like((5, Const))).sizes(), [5, 3]);
//! assert_eq!(net.parameter_count(), 67);
//! ```

mod chain;
mod forward;
mod layers;
mod loss;

pub use crate::ops::ctc::{CtcOptions, ctc_loss, ctc_loss_each, try_ctc_loss, try_ctc_loss_each};
pub use forward::Forward;
pub use layers::*;
pub use loss::*;
pub use tensure_kernels::quantized::Quantization;
/// Implements [`BuildModule`](trait@BuildModule) for a struct whose fields all do.
pub use tensure_macros::BuildModule;
/// Implements [`Module`](trait@Module) for a struct whose fields are modules.
///
/// Fields can be layers, [`Param`]s, [`Buffer`]s, other modules, and tuples, arrays, `Vec`s,
/// `Option`s, `Box`es and `Arc`s of them. Numbers, strings, dimensions and [`Constant`]s are carried
/// along. Mark any other field `#[module(skip)]`. A field is saved under its name, or under another
/// with `#[module(rename = "name")]`; the empty name puts its parts directly under the struct.
/// `#[module(linear)]` marks a `Param` that the struct multiplies by, so that [`Lora`] can adapt it.
///
/// The struct gets `to_device` if it has a type parameter bound by `Device`, and `to_dtype` if it
/// has one bound by `Float`; a parameter bound by `Module` gives both. A struct with no weights
/// that should pass through both unchanged, as in a chain, takes `#[module(stateless)]`.
pub use tensure_macros::Module;

#[cfg(feature = "quantized")]
pub use crate::module::quantize;
pub use crate::module::{
    Buffer, BuildModule, Constant, Conversion, FromModule, Generator, Lora, Mode, Module,
    NamedParam, Param, ParamFn, Summary, Visitor, WithDevice, WithDtype, merge_lora, remove_lora,
    without_init,
};
#[doc(hidden)]
pub use crate::module::{Carry, field};
pub(crate) use crate::module::{Role, Slot, model_streams, named_slots};
pub use crate::ops::reduce::entropy::{
    CrossEntropyOptions, cross_entropy, cross_entropy_each, cross_entropy_with, try_cross_entropy,
    try_cross_entropy_each, try_cross_entropy_with,
};

pub(crate) mod prelude {
    pub use super::layers::prelude::*;
    pub use super::loss::*;
    pub use super::{Buffer, BuildModule, Constant, Forward, Module, Param};
    pub use super::{
        CrossEntropyOptions, cross_entropy, cross_entropy_each, cross_entropy_with,
        try_cross_entropy, try_cross_entropy_each, try_cross_entropy_with,
    };
}
