//! Twenty steps beside PyTorch's from the same weights and batches, and the same bits on any threads.

use tensure::prelude::*;

use crate::{fixture, load_weights, on_every_device, tensor};

on_every_device!(
    cnn_with_batch_norm,
    lstm,
    transformer,
    optimizers_and_schedules,
    clipping_accumulation_and_averages
);

/// How a run differs from the plainest.
#[derive(Clone, Copy, Default)]
struct Extras {
    clip: Option<fn(&mut Gradients, &dyn Module)>,
    accumulate: bool,
    /// An average, with its decay if it is exponential.
    average: Option<Option<f64>>,
}

#[track_caller]
fn assert_near(actual: f64, expected: &serde_json::Value, what: impl std::fmt::Debug) {
    let expected = expected.as_f64().unwrap();
    assert!(
        (actual - expected).abs() <= 1e-4 * expected.abs(),
        "{what:?}: {actual}, not {expected}"
    );
}

/// `forward` gets the model and a batch's input, and gives the logits.
fn follow<M: Module + Clone, S: Shape, E: Element, O: Shape, D: Device>(
    dev: &D,
    name: &str,
    mut model: M,
    optimizer: &mut dyn Optimizer,
    extras: Extras,
    forward: impl Fn(&M, &Tensor<S, E, D>) -> Tensor<O, f32, D>,
) {
    let case = fixture("training", name);
    load_weights(&mut model, case);
    let loss_of = |model: &M, number: usize| {
        let batch = &case["batches"][number % 3];
        cross_entropy(&forward(model, &tensor(dev, &batch[0])).into_dyn(), &tensor(dev, &batch[1]))
    };
    let mut average = extras.average.map(|decay| {
        decay.map_or(WeightAverage::uniform(&model), |d| WeightAverage::exponential(&model, d))
    });
    let parts = 1 + usize::from(extras.accumulate);
    for step in 0..20 {
        let mut gradients = Gradients::new();
        for number in step * parts..(step + 1) * parts {
            let loss = loss_of(&model, number);
            assert_near(loss.item().into(), &case["losses"][number], (name, "loss", number));
            gradients.accumulate(loss.backward());
        }
        extras.clip.inspect(|clip| clip(&mut gradients, &model));
        assert_near(optimizer.learning_rate(), &case["rates"][step], (name, "rate", step));
        optimizer.step(&mut model, &gradients).unwrap();
        average.iter_mut().for_each(|average| average.update(&model));
    }
    let mut model = average.map_or(model, WeightAverage::into_model);
    model.eval();
    assert_near(loss_of(&model, 0).item().into(), &case["eval_loss"], (name, "loss in eval mode"));
}

fn mlp<D: Device>(dev: &D, name: &str, optimizer: &mut dyn Optimizer, extras: Extras) {
    let model = (Linear::<3, 6, f32, D>::new(dev), Relu, Linear::<6, 4, f32, D>::new(dev));
    follow(dev, name, model, optimizer, extras, |model, x: &Tensor<(usize, Const<3>), f32, D>| {
        model.forward(x)
    });
}

fn cnn_with_batch_norm<D: Device>(dev: &D) {
    let model = (
        Conv2d::<1, 3, 3, 1, 1, f32, D>::new(dev).without_bias(),
        BatchNorm::<3, f32, D>::new(dev),
        Relu,
        MaxPool2d::<2>::new(),
        Flatten,
        Linear::<27, 4, f32, D>::new(dev),
    );
    type Images<D> = Tensor<(usize, Const<1>, Const<6>, Const<6>), f32, D>;
    follow(dev, "cnn", model, &mut AdamW::new(0.01), Extras::default(), |model, x: &Images<D>| {
        model.forward(x)
    });
}

fn lstm<D: Device>(dev: &D) {
    #[derive(Clone, Module)]
    struct LastStep<D: Device> {
        lstm: Lstm<3, 6, 1, f32, D>,
        output: Linear<6, 4, f32, D>,
    }
    let model = LastStep { lstm: Lstm::new(dev), output: Linear::new(dev) };
    follow(
        dev,
        "lstm",
        model,
        &mut AdamW::new(0.01),
        Extras::default(),
        |model, x: &Tensor<(usize, usize, Const<3>), f32, D>| {
            model.output.forward(&model.lstm.forward(x).select(Axis::<1>, -1))
        },
    );
}

#[derive(Clone, Module)]
struct Language<D: Device> {
    embedding: EmbeddingOf<usize, usize, f32, D>,
    blocks: Vec<EncoderBlockOf<usize, Const<2>, usize, f32, D>>,
    norm: LayerNormOf<usize, f32, D>,
    output: LinearOf<usize, usize, f32, D>,
}

impl<D: Device> Language<D> {
    fn new(dev: &D, tokens: usize, width: usize, dropout: f64) -> Self {
        let embedding = EmbeddingOf::with_sizes(dev, tokens, width);
        let mut output = LinearOf::with_sizes(dev, width, tokens).without_bias();
        output.weight = embedding.weight.tie();
        let block = |_| {
            EncoderBlockOf::with_sizes(dev, width, Const, width * 3 / 2)
                .pre_norm()
                .causal()
                .activation(Activation::Gelu)
                .dropout(dropout)
        };
        Self {
            embedding,
            blocks: (0..2).map(block).collect(),
            norm: LayerNormOf::with_sizes(dev, width),
            output,
        }
    }

    fn forward(
        &self,
        tokens: &Tensor<(usize, usize), i64, D>,
    ) -> Tensor<(usize, usize, usize), f32, D> {
        self.output
            .forward(&self.norm.forward(&self.blocks.forward(&self.embedding.forward(tokens))))
    }
}

fn transformer<D: Device>(dev: &D) {
    follow(
        dev,
        "transformer",
        Language::new(dev, 4, 8, 0.0),
        &mut AdamW::new(0.01),
        Extras::default(),
        Language::forward,
    );
}

fn optimizers_and_schedules<D: Device>(dev: &D) {
    let run = |name, optimizer: &mut dyn Optimizer| mlp(dev, name, optimizer, Extras::default());
    run("mlp", &mut AdamW::new(0.01));
    run("sgd", &mut Sgd::new(0.1).weight_decay(0.05));
    run("momentum", &mut Sgd::new(0.05).momentum(0.9));
    run("nesterov", &mut Sgd::new(0.05).momentum(0.8).nesterov().weight_decay(0.05));
    run("adam", &mut Adam::new(0.02).betas(0.8, 0.9).eps(1e-3).weight_decay(0.1));
    run("adamw", &mut AdamW::new(0.02).betas(0.8, 0.9).eps(1e-3).weight_decay(0.3));
    run("rmsprop", &mut RmsProp::new(0.01));
    run(
        "rmsprop:momentum",
        &mut RmsProp::new(0.01).alpha(0.9).eps(1e-3).weight_decay(0.1).momentum(0.5),
    );
    run("rmsprop:centered", &mut RmsProp::new(0.01).centered());
    run("rmsprop:both", &mut RmsProp::new(0.01).momentum(0.5).centered());
    let grouped = AdamW::new(0.02)
        .weight_decay(0.5)
        .group(ParamGroup::new(|p| p.sizes().len() == 1).weight_decay(0.0))
        .group(ParamGroup::new(|p| p.name().starts_with("0.")).rate_factor(0.1));
    run("groups", &mut grouped.schedule(Schedule::step(8, 0.5)));
    run("step", &mut AdamW::new(0.01).schedule(Schedule::step(6, 0.3)));
    run("cosine", &mut AdamW::new(0.01).schedule(Schedule::cosine(20, 0.1)));
    run("warm_up", &mut AdamW::new(0.01).schedule(Schedule::cosine(15, 0.0).warm_up(5)));
}

fn clipping_accumulation_and_averages<D: Device>(dev: &D) {
    let (run, plain) =
        (|name, extras| mlp(dev, name, &mut Sgd::new(0.2), extras), Extras::default());
    run(
        "clip_norm",
        Extras {
            clip: Some(|gradients, model| _ = clip_grad_norm(model, gradients, 0.5)),
            ..plain
        },
    );
    run(
        "clip_value",
        Extras { clip: Some(|gradients, model| clip_grad_value(model, gradients, 0.05)), ..plain },
    );
    run("accumulate", Extras { accumulate: true, ..plain });
    run("average", Extras { average: Some(None), ..plain });
    run("average:exponential", Extras { average: Some(Some(0.8)), ..plain });
}

/// The sizes are large enough for every kernel to be split among threads.
#[test]
fn one_seed_gives_the_same_bits_on_1_2_and_8_threads() {
    let train = || {
        let dev = Cpu::default();
        dev.seed(5);
        let features = (
            Conv2d::<3, 16, 3, 1, 1>::new(&dev),
            BatchNorm::<16>::new(&dev),
            Relu,
            MaxPool2d::<2>::new(),
        );
        let vision = (
            features,
            Conv2d::<16, 24, 3, 2>::new(&dev),
            Flatten,
            Dropout::new(0.2),
            Linear::<600, 10>::new(&dev),
        );
        let (mut model, mut optimizer) =
            ((Language::new(&dev, 200, 96, 0.1), vision), AdamW::new(1e-2));
        for _ in 0..3 {
            let (tokens, labels) =
                (dev.sample_like((6, 90), 0..200), dev.sample_like((24,), 0..10));
            let images: Tensor<_> =
                dev.sample_normal_like((24, Const::<3>, Const::<24>, Const::<24>));
            let loss = cross_entropy(&model.0.forward(&tokens), &tokens.roll(Axis::<1>, 1))
                + cross_entropy(&model.1.forward(&images), &labels);
            let mut gradients = loss.backward();
            clip_grad_norm(&model, &mut gradients, 1.0);
            optimizer.step(&mut model, &gradients).unwrap();
        }
        let weights = model
            .named_parameters()
            .into_iter()
            .flat_map(|p| p.tensor::<DynShape, f32, Cpu>().to_vec());
        Vec::from_iter(weights.map(f32::to_bits))
    };
    let [one, two, eight] = [1, 2, 8].map(|threads| {
        rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap().install(train)
    });
    assert!(one.iter().all(|&bits| f32::from_bits(bits).is_finite()));
    assert!(one == two && one == eight);
}
