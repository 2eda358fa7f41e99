//! A model with each kind of layer that keeps a packed form of its weights, and requests for it.

use tensure::prelude::*;

use crate::common::assert_close;

const WORDS: usize = 50;

type Images<E, D> = Tensor<(usize, Const<16>, Const<12>, Const<12>), E, D>;
type Words<D> = Tensor<(usize, Const<36>), i64, D>;
pub type Scores<E, D> = Tensor<(usize, Const<70>), E, D>;

#[derive(Module)]
pub struct Model<E: Float, D: Device> {
    stem: (Conv2d<16, 32, 3, 1, 1, E, D>, BatchNorm<32, E, D>, Relu),
    patches: (Conv2d<32, 64, 3, 2, 1, E, D>, BatchNorm<64, E, D>, Conv2d<64, 64, 1, 1, 0, E, D>),
    words: Embedding<WORDS, 64, E, D>,
    block: EncoderBlock<64, 4, 128, E, D>,
    head: (Linear<64, 256, E, D>, Gelu, Linear<256, 70, E, D>),
}

impl<D: Device> Model<f32, D> {
    /// A frozen model that has never run. Each has the same weights, in memory of its own.
    pub fn frozen(dev: &D) -> Self {
        dev.seed(1);
        let mut model = Self {
            stem: (Conv2d::new(dev), BatchNorm::new(dev), Relu),
            patches: (Conv2d::new(dev), BatchNorm::new(dev), Conv2d::new(dev)),
            words: Embedding::new(dev),
            block: EncoderBlock::new(dev),
            head: (Linear::new(dev), Gelu, Linear::new(dev)),
        };
        model.stem.1.running_mean.set(&dev.sample_normal());
        model.patches.1.running_var.set(&(dev.sample_normal::<Rank1<64>, f32>().square() + 0.5));
        model.freeze();
        model.eval();
        model
    }
}

impl<E: Float, D: Device> Model<E, D> {
    pub fn forward(&self, images: &Images<E, D>, words: &Words<D>) -> Scores<E, D> {
        let patches = self.patches.forward(&self.stem.forward(images));
        let patches = patches.reshape_like((images.shape().0, Const::<64>, Const::<36>));
        let tokens = patches.transpose() + self.words.forward(words);
        self.head.forward(&self.block.forward(&tokens).mean_along(Axis::<1>))
    }
}

/// An input, and its scores in double precision on the CPU, where no weight is packed.
pub struct Request {
    images: Images<f32, Cpu>,
    words: Words<Cpu>,
    expected: Vec<f64>,
}

impl Request {
    /// One for each of some batch sizes, so that threads take different paths at once.
    pub fn several() -> Vec<Self> {
        let cpu = Cpu::default();
        let reference = Model::frozen(&cpu).to_dtype::<f64>();
        let request = |batch| {
            let images: Images<f32, Cpu> = cpu.sample_normal_like((batch, Const, Const, Const));
            let words = cpu.sample_like((batch, Const), 0..WORDS as i64);
            let expected = reference.forward(&images.to_dtype(), &words).to_vec();
            Self { images, words, expected }
        };
        [1, 1, 2, 3, 9].map(request).into()
    }

    #[track_caller]
    pub fn serve<D: Device>(&self, model: &Model<f32, D>, dev: &D) {
        let scores = model.forward(&self.images.to_device(dev), &self.words.to_device(dev));
        assert_close(&scores.to_vec(), &self.expected, 1e-4, "the scores");
    }

    /// Runs it with words that the model does not have.
    pub fn spoil<D: Device>(&self, model: &Model<f32, D>, dev: &D) -> Scores<f32, D> {
        model.forward(&self.images.to_device(dev), &dev.full_like(&self.words, 777))
    }
}
