//! PyTorch and NumPy read what we write. `PYTHON` names the interpreter, `python3` by default.

use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use tensure::prelude::*;

use crate::common::skip;
use crate::network::Network;
use crate::on_every_device;
use crate::support::{every_type, fixture};

on_every_device!(python_reads_what_we_write);

/// One of each kind of layer, under PyTorch's names. Its twin is in read.py.
#[derive(Module)]
struct Layers<D: Device> {
    embedding: Embedding<7, 4, f32, D>,
    encoder: EncoderBlock<4, 2, 8, f32, D>,
    lstm: Lstm<4, 4, 2, f32, D>,
    conv: Conv1d<3, 5, 2, 1, 0, f32, D>,
    norm: BatchNorm<5, f32, D>,
}

impl<D: Device> Layers<D> {
    fn forward(&self, tokens: &Tensor<Rank2<2, 3>, i64, D>) -> Tensor<Rank3<2, 5, 3>, f32, D> {
        let x = self.lstm.forward(&self.encoder.forward(&self.embedding.forward(tokens)));
        self.norm.forward(&self.conv.forward(&x))
    }
}

/// After a step of training, so that no weight or statistic has the value that PyTorch starts with.
fn write_layers<D: Device>(dev: &D, folder: &Path) -> tensure::Result<()> {
    let mut layers = Layers {
        embedding: Embedding::new(dev),
        encoder: EncoderBlock::new(dev),
        lstm: Lstm::new(dev),
        conv: Conv1d::new(dev),
        norm: BatchNorm::new(dev),
    };
    let tokens = dev.tensor([[0, 6, 2], [5, 5, 1]]);
    let gradients = layers.forward(&tokens).exp().mean().backward();
    Adam::new(0.1).step(&mut layers, &gradients)?;
    layers.eval();
    layers.save(folder.join("layers.safetensors"))?;
    write_run(&tokens, &layers.forward(&tokens), &folder.join("layers_output.safetensors"))
}

fn write_run<D: Device>(
    input: &Tensor<impl Shape, impl Element, D>,
    output: &Tensor<impl Shape, f32, D>,
    path: &Path,
) -> tensure::Result<()> {
    let mut run = StateDict::new();
    run.insert("input", input);
    run.insert("output", output);
    run.save(path)
}

fn python(arguments: &[&Path]) -> std::io::Result<Output> {
    let program = std::env::var_os("PYTHON").unwrap_or("python3".into());
    Command::new(program).arg("-B").args(arguments).output()
}

fn python_reads_what_we_write<D: Device>(dev: &D) {
    // Looking for the packages is far quicker than importing them.
    let probe = "from importlib.util import find_spec
assert all(map(find_spec, ['torch', 'numpy', 'safetensors']))";
    if !python(&["-c", probe].map(Path::new)).is_ok_and(|output| output.status.success()) {
        return skip("set PYTHON to an interpreter that has torch, numpy and safetensors");
    }
    let scratch = tempfile::tempdir().unwrap();
    let kept = std::env::var_os("TENSURE_KEEP_FILES").map(PathBuf::from);
    let folder = kept.as_deref().unwrap_or(scratch.path());
    std::fs::create_dir_all(folder).unwrap();
    write_files(dev, folder).unwrap();

    let output = python(&[&fixture("read.py"), folder]).unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let report = String::from_utf8_lossy(&output.stdout);
    assert_eq!(report.lines().count(), if cfg!(feature = "npy") { 7 } else { 2 }, "{report}");
}

fn write_files<D: Device>(dev: &D, folder: &Path) -> tensure::Result<()> {
    let (network, input) = (Network::new(dev), dev.sample_normal());
    network.save(folder.join("network.safetensors"))?;
    Checkpoint::save(folder.join("network.checkpoint"), dev, &network, &[("epoch", &1)])?;
    write_run(&input, &network.forward(&input), &folder.join("network_output.safetensors"))?;
    write_layers(dev, folder)?;

    #[cfg(feature = "npy")]
    {
        let mut state = every_type(dev);
        state.retain(|name| name != "bfloat16");
        for (style, options) in crate::numpy::every_style() {
            state.save_npz(folder.join(format!("{style}.npz")), options)?;
        }
        state.retain(|name| name == "complex64");
        state.save(folder.join("complex64.npy"))?;
    }
    every_type(dev).save(folder.join("types.safetensors"))
}
