//! A training run that uses every kind of state.

use std::path::Path;

use tensure::Result;
use tensure::io::State;
use tensure::prelude::*;

use crate::common::noise;

#[derive(Clone, Module)]
pub struct Model<D: Device> {
    pub hidden: Linear<4, 4, f32, D>,
    pub dropout: Dropout,
    pub output: Linear<4, 4, f32, D>,
    pub calls: Buffer<Rank0, i64, D>,
}

type Rows<D> = Tensor<(usize, Const<4>), f32, D>;

impl<D: Device> Model<D> {
    pub fn new(dev: &D) -> Self {
        let (hidden, mut output) = (Linear::new(dev), Linear::new(dev));
        output.weight = hidden.weight.tie();
        Self { hidden, dropout: Dropout::new(0.25), output, calls: Buffer::new(&dev.zeros()) }
    }

    fn forward(&self, x: &Rows<D>) -> Rows<D> {
        self.calls.set(&(self.calls.tensor() + 1));
        self.output.forward(&self.dropout.forward(&self.hidden.forward(x).tanh()))
    }
}

pub struct Run<D: Device> {
    pub dev: D,
    pub model: Model<D>,
    pub optimizer: Box<dyn Optimizer>,
    pub average: WeightAverage<Model<D>>,
    pub loader: Loader<(Rows<D>, Rows<D>)>,
    pub losses: Vec<f32>,
    pub best: f64,
}

impl<D: Device> Run<D> {
    /// A run whose epochs have four batches, the last of them short. It restarts the device's stream.
    pub fn new(dev: &D, seed: u64) -> Self {
        dev.seed(seed);
        let rows = |seed| dev.tensor_from_vec(noise::<f32>(seed, 40), (10, Const));
        let model = Model::new(dev);
        Self {
            dev: dev.clone(),
            optimizer: Box::new(AdamW::new(0.05).schedule(Schedule::cosine(50, 0.1).warm_up(3))),
            average: WeightAverage::uniform(&model),
            loader: Loader::new((rows(1), rows(2)), 3).shuffled(5),
            losses: Vec::new(),
            best: f64::INFINITY,
            model,
        }
    }

    /// Trains until there have been `steps` steps, and calls `after` after each.
    pub fn train(&mut self, steps: usize, mut after: impl FnMut(&Self)) {
        while self.losses.len() < steps {
            for (x, y) in self.loader.epoch().take(steps - self.losses.len()) {
                let loss = (self.model.forward(&x) - y).square().mean();
                self.best = self.best.min(loss.item().into());
                self.losses.push(loss.item());
                self.optimizer.step(&mut self.model, &loss.backward()).unwrap();
                self.average.update(&self.model);
                after(self);
            }
        }
    }

    /// Saves the run, with `extra` as one more part.
    pub fn save(&self, path: &Path, extra: &dyn State) -> Result<()> {
        let parts: [(_, &dyn State); _] = [
            ("optimizer", &self.optimizer),
            ("average", &self.average),
            ("loader", &self.loader),
            ("losses", &self.losses),
            ("best", &self.best),
            ("extra", extra),
        ];
        Checkpoint::save(path, &self.dev, &self.model, &parts)
    }

    pub fn resume(&mut self, path: &Path, extra: &mut dyn State) -> Result<bool> {
        let mut parts: [(_, &mut dyn State); _] = [
            ("optimizer", &mut self.optimizer),
            ("average", &mut self.average),
            ("loader", &mut self.loader),
            ("losses", &mut self.losses),
            ("best", &mut self.best),
            ("extra", extra),
        ];
        Checkpoint::resume(path, &self.dev, &mut self.model, &mut parts)
    }

    /// Every bit of the run's state.
    pub fn bits(&self) -> Vec<u8> {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("bits");
        self.save(&path, &0).unwrap();
        std::fs::read(path).unwrap()
    }
}
