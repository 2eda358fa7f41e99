//! What a token, a training step and an optimizer launch on a GPU. No count depends on the machine.

use tensure::optim::{Engine, Step, UpdateRule};
use tensure::prelude::*;
use tensure::{Launch, profile};

use crate::{assert_near, common, gpu, numbers};

fn launches<T>(dev: &OpenCl, body: impl FnOnce() -> T) -> Vec<Launch> {
    profile(dev, body).1.launches().to_vec()
}

fn count(launches: &[Launch], kernel: &str) -> usize {
    launches.iter().filter(|launch| launch.kernel == kernel).count()
}

/// Has a frozen module hold its matrices in `bf16`.
fn keep_half<D: Device>(dev: &D, module: &mut impl Module) {
    let (wide, mut state) = (module.state_dict().unwrap(), StateDict::new());
    for parameter in module.named_parameters() {
        let values: Tensor<DynShape, f32, D> = wide.get(dev, parameter.name()).unwrap();
        state.insert(parameter.name(), &values.to_dtype::<bf16>());
    }
    module.freeze();
    module.load_state_dict(&state, LoadOptions::new().keep_half()).unwrap();
}

/// A block with SmolLM2's sizes, as a user would write it.
#[derive(Module)]
struct Block<D: Device> {
    norms: [RmsNorm<576, f32, D>; 2],
    query: Linear<576, 576, f32, D>,
    key: Linear<576, 192, f32, D>,
    value: Linear<576, 192, f32, D>,
    out: Linear<576, 576, f32, D>,
    gate: Linear<576, 1536, f32, D>,
    up: Linear<576, 1536, f32, D>,
    down: Linear<1536, 576, f32, D>,
}

type Token<D> = Tensor<Rank3<1, 1, 576>, f32, D>;

impl<D: Device> Block<D> {
    fn new(dev: &D) -> Self {
        dev.seed(1);
        Self {
            norms: [RmsNorm::new(dev), RmsNorm::new(dev)],
            query: Linear::new(dev),
            key: Linear::new(dev),
            value: Linear::new(dev),
            out: Linear::new(dev),
            gate: Linear::new(dev),
            up: Linear::new(dev),
            down: Linear::new(dev),
        }
    }

    fn run(&self, x: &Token<D>, cache: &mut KvCache<f32, D>) -> Token<D> {
        let angles = Rotary::default().table(x.device(), cache.len(), (Const::<1>, Const::<64>));
        let normed = self.norms[0].forward(x);
        let q: Tensor<Rank4<1, 9, 1, 64>, f32, D> = self.query.forward(&normed).reshape();
        let k: Tensor<Rank4<1, 3, 1, 64>, f32, D> = self.key.forward(&normed).reshape();
        let v: Tensor<Rank4<1, 3, 1, 64>, f32, D> = self.value.forward(&normed).reshape();
        let (q, k) = (angles.forward(&q), angles.forward(&k));
        let attended: Token<D> = cache.attend(&q, &k, &v, Attention::new().causal()).reshape();
        let x = self.out.forward(&attended) + x;
        let normed = self.norms[1].forward(&x);
        self.down.forward(&(self.gate.forward(&normed).silu() * self.up.forward(&normed))) + x
    }
}

/// A block's result for the token after 300 others, twice, and the launches that gave it.
fn decode<D: Device>(dev: &D, in_halves: bool) -> ([Vec<f64>; 2], Vec<Launch>) {
    let mut block = Block::new(dev);
    if in_halves {
        keep_half(dev, &mut block);
    }
    let x: Token<D> = dev.sample_uniform();
    let mut cache = KvCache::new();
    cache.reserve(301);
    let earlier: [Tensor<Rank4<1, 3, 300, 64>, f32, D>; 2] =
        [dev.sample_uniform(), dev.sample_uniform()];
    drop(cache.append(&earlier[0], &earlier[1]));
    let mut step = || {
        cache.truncate(300);
        no_grad(|| fused(|| block.run(&x, &mut cache)))
    };
    let (y, report) = profile(dev, &mut step);
    ([numbers(&y), numbers(&step())], report.launches().to_vec())
}

#[test]
fn a_users_block_takes_eight_wide_launches_for_a_token() {
    let Some(dev) = gpu() else { return };
    for (in_halves, bytes_each) in [(false, 4), (true, 2)] {
        let ([found, again], launches) = decode(&dev, in_halves);
        assert_near(&found, &decode(&Cpu::default(), in_halves).0[0], 1e-5, "the block");
        assert_eq!(found, again);
        assert_eq!((launches.len(), count(&launches, "attend_merge")), (8, 1), "{launches:#?}");
        let fills = |launch: &Launch| launch.work_groups >= 100 || launch.kernel == "attend_merge";
        assert!(launches.iter().all(fills), "{launches:#?}");
        // Each weight is read as it is held, and those of the queries and keys twice for their rotation.
        let weights = 576 * (3 * 576 + 3 * 192 + 3 * 1536) * bytes_each;
        let products = launches.iter().filter(|launch| launch.kernel == "run_on_products");
        let bytes: u64 = products.map(|launch| launch.bytes).sum();
        assert!((weights..weights + (600 << 10)).contains(&bytes), "{bytes} for {weights}");
    }
}

#[test]
fn a_linear_layer_reads_halves_for_any_number_of_rows() {
    for dev in common::both_families() {
        let mut layer = Linear::<300, 70, f32, OpenCl>::new(&dev);
        keep_half(&dev, &mut layer);
        let reference = layer.to_device(&Cpu::default());
        for rows in [1, 2, 40, 100] {
            let x = dev.sample_normal_like::<_, f32>((rows, Const::<300>)).trace();
            let on_cpu = x.detach().to_device(&Cpu::default()).trace();
            let (y, report) = profile(&dev, || layer.forward(&x));
            assert_eq!(report.launches().len(), 1, "{:#?}", report.launches());
            let expected = reference.forward(&on_cpu);
            assert_near(&numbers(&y), &numbers(&expected), 1e-5, "the result");
            let found = y.clone().backward_with(&y.detach()).get(&x);
            let expected = expected.clone().backward_with(&expected.detach()).get(&on_cpu);
            assert_near(&numbers(&found), &numbers(&expected), 1e-5, "the gradient");
        }
    }
}

/// Adam, after which it reads and changes what the update wrote.
#[derive(Debug)]
struct AdamThenMore;

impl UpdateRule for AdamThenMore {
    fn state_names(&self) -> Vec<&'static str> {
        vec!["first", "second"]
    }

    fn update<E: Float, D: Device>(&self, step: &mut Step<E, D>) -> tensure::Result<()> {
        step.adam([0.9, 0.99], 1e-3)?;
        match step.weight().numel() % 3 {
            0 => step.set_weight(step.weight() + step.state("first")?),
            1 => step.sgd(0.0, false),
            _ => Ok(()),
        }
    }
}

/// The weights after two steps, of which the second must leave some old ones to their holder.
fn stepped<D: Device>(dev: &D, mut optimizer: impl Optimizer) -> (Vec<f64>, usize) {
    dev.seed(2);
    let sizes = (0..60).map(|at| [at, 2047, 2049, 8193][at % 4]);
    let mut weights =
        Vec::from_iter(sizes.map(|len| Param::new(&dev.sample_uniform_like::<_, f32>((len,)))));
    let (mut held, mut count) = (Vec::new(), 0);
    for _ in 0..2 {
        held.extend(weights.iter().step_by(2).map(|weight| weight.tensor().detach()));
        let terms = weights.iter().map(|weight| weight.tensor().square().sum());
        let gradients = terms.reduce(|a, b| a + b).unwrap().backward();
        let step = || optimizer.step(&mut weights, &gradients).unwrap();
        count = profile(dev, step).1.launches().len();
    }
    let all = weights.iter().map(|weight| weight.tensor()).chain(held);
    (all.flat_map(|values| numbers(&values)).collect(), count)
}

#[test]
fn every_optimizer_steps_many_weights_in_a_launch() {
    fn check<O: Optimizer>(optimizer: impl Fn() -> O, most: usize) {
        let (expected, _) = stepped(&Cpu::default(), optimizer());
        for dev in common::both_families() {
            let (found, launches) = stepped(&dev, optimizer());
            assert_near(&found, &expected, 1e-6, "the weights");
            assert!(launches <= most, "{launches} launches");
        }
    }
    let small = || ParamGroup::new(|parameter| parameter.numel() < 100).rate_factor(0.5);
    check(|| Sgd::new(0.1), 3);
    check(|| Sgd::new(0.1).momentum(0.9).group(small()), 4);
    check(|| AdamW::new(0.1), 4);
    check(|| RmsProp::new(0.1).momentum(0.5), 4);
    check(|| Engine::new(AdamThenMore, 0.1), 100);
}

#[cfg(feature = "models")]
mod models {
    use tensure::models::resnet::Images;
    use tensure::models::*;

    use super::*;

    fn built<M: Pretrained<OpenCl>>(dev: &OpenCl, config: &str) -> M {
        M::from_config(dev, &ConfigFile::parse(config).unwrap()).unwrap()
    }

    /// SmolLM2's layers and vocabulary, which set the count, and less of its width.
    #[test]
    fn a_token_of_thirty_layers_takes_at_most_250_launches() {
        let Some(dev) = gpu() else { return };
        let config = r#"{"model_type": "llama", "hidden_size": 24, "intermediate_size": 32,
            "num_attention_heads": 3, "num_key_value_heads": 1, "num_hidden_layers": 30,
            "vocab_size": 49152, "max_position_embeddings": 128, "tie_word_embeddings": true}"#;
        let mut model: Llama<AnySize, f32, OpenCl> = built(&dev, config);
        keep_half(&dev, &mut model);
        let mut tokens = model.generate(&[5; 66], 3, Sampling::greedy()).unwrap();
        tokens.next().unwrap().unwrap();
        let launches = launches(&dev, || tokens.next().unwrap().unwrap());
        assert_eq!(count(&launches, "attend_merge"), 30);
        assert!(launches.len() <= 250, "{}: {:#?}", launches.len(), &launches[..24]);
    }

    #[test]
    fn a_step_of_resnet18_takes_at_most_400_launches_and_copies_no_weight() {
        let Some(dev) = gpu() else { return };
        let config = r#"{"architecture": "resnet18", "num_classes": 1000}"#;
        let mut model: ResNet18<f32, OpenCl> = built(&dev, config);
        let images: Images<usize, usize, f32, OpenCl> =
            dev.sample_uniform_like((Batch(2), Const, 16, 16));
        let labels = dev.tensor_from_vec(vec![3i64, 7], (Batch(2),));
        let mut optimizer = Sgd::new(0.01).momentum(0.9);
        let mut step = || {
            let gradients = cross_entropy(&model.forward(&images), &labels).backward();
            optimizer.step(&mut model, &gradients).unwrap();
        };
        step();
        let launches = launches(&dev, step);
        // With larger images, each of the 20 weight gradients may take one more to add up its parts.
        assert!(launches.len() <= 380, "{}", launches.len());
        let of_convolutions = launches.iter().filter(|launch| launch.operation.contains("conv2d"));
        let allowed = ["conv_tiled", "reduce_in_groups", "region_elements"];
        let mut kernels = Vec::from_iter(of_convolutions.map(|launch| launch.kernel));
        assert_eq!(count(&launches, "conv_tiled"), 3 * 20 - 1);
        kernels.retain(|kernel| !allowed.contains(kernel));
        assert!(kernels.is_empty(), "{kernels:?}");
        // The only copies are of gradients that meet at a shortcut, and each is smaller than any weight.
        let copies = launches.iter().filter(|launch| launch.kernel == "region_elements");
        assert!(
            copies.clone().all(|copy| copy.bytes < 2 * 4 * 64 * 128),
            "{:#?}",
            Vec::from_iter(copies)
        );
    }

    #[test]
    fn adam_steps_the_148_weights_of_gpt2_in_eight_launches() {
        let Some(dev) = gpu() else { return };
        let config = r#"{"model_type": "gpt2", "n_embd": 8, "n_head": 2, "n_layer": 12,
            "n_positions": 8, "vocab_size": 11}"#;
        let mut model: Gpt2<AnySize, f32, OpenCl> = built(&dev, config);
        assert_eq!(model.named_parameters().len(), 148);
        let tokens = dev.tensor_from_vec(vec![1, 2, 3, 4], (Batch(1), Seq(4)));
        let gradients = model.forward(&tokens).square().sum().backward();
        let mut optimizer = AdamW::new(1e-3);
        optimizer.step(&mut model, &gradients).unwrap();
        let launches = launches(&dev, || optimizer.step(&mut model, &gradients).unwrap());
        assert_eq!((launches.len(), count(&launches, "step_adam")), (8, 8), "{launches:#?}");
    }
}

#[test]
fn many_small_sums_are_shared_among_kernels() {
    let Some(dev) = gpu() else { return };
    let rows = Vec::from_iter((0..12).map(|row| dev.tensor([row as f32; 4096])));
    let sums = || Vec::from_iter(rows.iter().map(|row| row.square().sum()));
    let (sums, report) = profile(&dev, || fused(sums));
    let expected = (0..12).map(|row| (4096 * row * row) as f32);
    assert!(sums.iter().map(|sum| sum.item()).eq(expected));
    assert_eq!(count(report.launches(), "run_by_rows"), 3, "{:#?}", report.launches());
}
