//! Runs the Rust blocks of the README and the manual as doc tests.

macro_rules! pages {
    ($($name:ident $path:literal)*) => {$(
        #[doc = include_str!($path)]
        struct $name;
    )*};
}

pages! {
    Readme "../README.md"
    Architecture "../docs/architecture.md"
    Data "../docs/data.md"
    Dfdx "../docs/dfdx.md"
    Distributed "../docs/distributed.md"
    Files "../docs/files.md"
    GettingStarted "../docs/getting-started.md"
    Gradients "../docs/gradients.md"
    Layers "../docs/layers.md"
    Profiling "../docs/profiling.md"
    Random "../docs/random.md"
    Shapes "../docs/shapes.md"
    Training "../docs/training.md"
    Transformer "../docs/transformer.md"
}

#[cfg(feature = "opencl")]
pages!(Devices "../docs/devices.md");

#[cfg(all(feature = "linalg", feature = "fft"))]
pages!(Science "../docs/science.md");

#[cfg(feature = "models")]
pages!(Models "../docs/models.md" Porting "../docs/porting.md");

#[cfg(all(feature = "text", feature = "images", feature = "audio"))]
pages!(Inputs "../docs/inputs.md");

#[cfg(feature = "text")]
pages!(Generation "../docs/generation.md");

#[cfg(feature = "text")]
pages!(Finetuning "../docs/finetuning.md");

#[cfg(feature = "quantized")]
pages!(Precision "../docs/precision.md");
