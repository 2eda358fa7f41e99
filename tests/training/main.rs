//! Layers, losses, modules and optimizers, and whole runs beside PyTorch's.
#[path = "../common/mod.rs"]
mod common;
#[path = "../common/lion.rs"]
mod lion;

mod blocks;
mod build;
mod caches;
mod functional;
mod halves;
mod initializers;
mod layers;
mod lora;
mod losses;
mod masters;
mod meta;
mod modules;
mod optimizers;
mod precision;
mod recurrent;
mod rollback;
mod rules;
mod runs;
mod sparse;
mod ties;

use serde_json::Value;
use tensure::prelude::*;

/// The first case of this name.
fn fixture(family: &str, name: &str) -> &'static Value {
    common::fixtures::find(family, name)[0]
}

fn tensor<S: Shape, E: Element, D: Device>(dev: &D, json: &Value) -> Tensor<S, E, D> {
    let (sizes, values) = common::fixtures::parse(json);
    dev.tensor_from_vec(
        Vec::from_iter(values.into_iter().map(E::from_scalar)),
        DynShape::new(&sizes),
    )
    .realize()
}

/// Loads a case's weights by PyTorch's names. Any key that either side lacks is an error.
fn load_weights(model: &mut impl Module, case: &Value) {
    let mut state = StateDict::new();
    for (name, json) in case["state"].as_object().unwrap() {
        if name.ends_with("num_batches_tracked") {
            state.insert(name, &tensor::<DynShape, i64, _>(&Cpu::default(), json));
        } else {
            state.insert(name, &tensor::<DynShape, f64, _>(&Cpu::default(), json));
        }
    }
    model.load_state_dict(&state, tensure::io::LoadOptions::new().convert_types()).unwrap();
}
