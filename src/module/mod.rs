//! What modules are made of: parameters, buffers, the walk over them, and conversions.
//!
//! It reaches below the typed API, which [`nn`](crate::nn) does not. Users find it there.

mod adapter;
mod build;
mod constant;
mod containers;
mod convert;
pub mod field;
mod generator;
mod handle;
mod init;
mod lora;
mod mode;
mod named;
mod param;
#[cfg(feature = "quantized")]
mod quantize;
mod slot;
mod sparse;
mod stream;
mod summary;
mod ties;
mod tree;
mod weak_list;

pub(crate) use adapter::{Adapter, AdapterSettings, FACTORS, LinearSite, linear_sites};
pub use build::BuildModule;
pub use constant::Constant;
pub use convert::{Carry, Conversion, FromModule, WithDevice, WithDtype};
pub use generator::Generator;
pub(crate) use generator::model_streams;
pub use init::without_init;
pub use lora::{Lora, merge_lora, remove_lora};
pub(crate) use lora::{adapted_sites, check_vacant, install, parent_path};
pub use mode::Mode;
pub(crate) use named::check_ties;
pub use named::{NamedParam, ParamFn};
pub use param::{Buffer, Param};
#[cfg(feature = "quantized")]
pub use quantize::quantize;
pub(crate) use slot::{History, Role, Slot};
pub use summary::Summary;
pub(crate) use tree::named_slots;
pub use tree::{Module, Visitor};
pub(crate) use weak_list::WeakList;
