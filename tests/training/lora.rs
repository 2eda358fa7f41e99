//! Low-rank adapters on modules of a user's own.

use std::sync::Arc;

use tensure::io::LoraAdapter;
use tensure::nn::{Lora, merge_lora, remove_lora};
use tensure::ops::{checkpointed, linear};
use tensure::prelude::*;
use tensure::{DType, ErrorKind};

use crate::common::{assert_close, assert_error};
use crate::on_every_device;

on_every_device!(
    an_adapter_has_the_values_and_gradients_of_its_formula,
    narrow_weights_stay_narrow_while_adapters_train,
    copies_have_adapters_of_their_own,
    a_run_with_dropout_resumes_from_a_checkpoint,
);

#[derive(Clone, Module)]
struct Net<E: Float = f32, D: Device = Cpu> {
    table: Embedding<5, 32, E, D>,
    hidden: Linear<32, 32, E, D>,
    #[module(linear)]
    mix: Param<Rank2<32, 32>, E, D>,
    head: Linear<32, 5, E, D>,
}

impl<E: Float, D: Device> Net<E, D> {
    fn new(dev: &D) -> Self {
        let (table, mut head) = (Embedding::new(dev), Linear::new(dev));
        head.weight = table.weight.tie();
        Self { table, hidden: Linear::new(dev), mix: Linear::new(dev).weight, head }
    }

    fn loss(&self, dev: &D) -> Tensor<(), E, D> {
        let hidden = self.hidden.forward(&self.table.forward(&dev.tensor([0, 3, 1]))).tanh();
        let mixed = linear(&hidden, &self.mix.as_weight(), None);
        cross_entropy(&self.head.forward(&mixed), &dev.tensor([4, 2, 2]))
    }

    /// The last loss.
    fn fit(&mut self, dev: &D, steps: usize) -> E {
        let mut optimizer = AdamW::new(0.02);
        for _ in 0..steps {
            let gradients = self.loss(dev).backward();
            optimizer.step(self, &gradients).unwrap();
        }
        self.loss(dev).item()
    }
}

fn trainable(module: &dyn Module) -> Vec<String> {
    let all = module.named_parameters();
    all.iter().filter(|named| named.is_trainable()).map(|named| named.name().into()).collect()
}

fn an_adapter_has_the_values_and_gradients_of_its_formula<D: Device>(dev: &D) {
    let mut layer = Linear::<6, 4, f32, D>::new(dev);
    let (weight, bias) = (layer.weight.tensor().detach(), layer.bias.clone().unwrap().tensor());
    let x = dev.sample_normal::<Rank3<6, 2, 3>, f32>().permute(Axes3::<2, 1, 0>).trace();
    let before = layer.forward(&x).to_vec();
    Lora::new(2).alpha(3.0).attach(&mut layer).unwrap();
    assert_eq!(layer.forward(&x).to_vec(), before);
    assert_eq!(trainable(&layer), ["lora_A.weight", "lora_B.weight"]);

    let mut named = layer.named_parameters();
    named[2].set(&dev.sample_normal::<Rank2<4, 2>, f32>());
    let (a, b) =
        (named[1].tensor::<Rank2<2, 6>, f32, D>(), named[2].tensor::<Rank2<4, 2>, f32, D>());
    let whole = &weight + b.matmul(&a) * 1.5;
    let results = |y: Tensor<Rank3<3, 2, 4>, f32, D>| {
        let gradients = (&y * y.detach().cos()).sum().backward();
        let [of_a, of_b] = [gradients.get(&a).to_vec(), gradients.get(&b).to_vec()];
        [y.to_vec(), of_a, of_b, gradients.get(&x).to_vec()].concat()
    };
    let expected = results(x.matmul(&whole.permute(Axes2::<1, 0>)) + &bias);
    assert_close(&results(layer.forward(&x)), &expected, 1e-5, "plain");
    assert_close(&fused(|| results(layer.forward(&x))), &expected, 1e-5, "fused");
    assert_close(&layer.weight.tensor().to_vec(), &whole.to_vec(), 1e-6, "tensor");
    let rows = layer.weight.as_weight().rows(1, 3).lookup(&dev.tensor([[1], [2]]));
    assert_close(&rows.to_vec(), &whole.to_vec()[12..], 1e-6, "rows");

    let mut merged = layer.clone();
    merge_lora(&mut merged).unwrap();
    assert_close(&merged.weight.tensor().to_vec(), &whole.to_vec(), 1e-6, "merged");
    assert_eq!(Vec::from_iter(merged.state_dict().unwrap().names()), ["bias", "weight"]);
    remove_lora(&mut layer);
    assert_eq!(layer.forward(&x).to_vec(), before);
}

fn narrow_weights_stay_narrow_while_adapters_train<D: Device>(dev: &D) {
    let mut plain = Net::<f32, D>::new(dev);
    plain.freeze();
    let (mut halves, mut forms) = (plain.clone(), vec![(plain.clone(), DType::F32)]);
    let state = plain.to_dtype::<bf16>().state_dict().unwrap();
    halves.load_state_dict(&state, LoadOptions::new().keep_half()).unwrap();
    forms.push((halves, DType::BF16));
    #[cfg(feature = "quantized")]
    {
        let mut blocks = plain.clone();
        tensure::nn::quantize(&mut blocks, tensure::nn::Quantization::Q4_0).unwrap();
        forms.push((blocks, DType::U8));
    }
    for (mut model, held) in forms {
        Lora::new(4).attach(&mut model).unwrap();
        let (first, last) = (model.fit(dev, 0), model.fit(dev, 12));
        assert!(last < first / 10.0, "{held}: from {first} to {last}");
        assert_eq!(model.named_parameters()[1].held_dtype(), held);
        merge_lora(&mut model).unwrap();
        assert_eq!(model.named_parameters()[1].held_dtype(), DType::F32);
        assert_close(&[model.fit(dev, 0)], &[last], 0.02, "merged");
    }
    let mut half = plain.to_dtype::<bf16>();
    Lora::new(4).attach(&mut half).unwrap();
    assert!(half.fit(dev, 0).to_f32() > 10.0 * half.fit(dev, 12).to_f32());
}

fn copies_have_adapters_of_their_own<D: Device>(dev: &D) {
    let cpu = Cpu::default();
    let mut model = Net::<f32>::new(&cpu);
    Lora::new(2).targets(["mix", "head"]).attach(&mut model).unwrap();
    let loss = model.fit(&cpu, 1);
    for mut copy in [model.clone(), model.deep_clone()] {
        assert_eq!(copy.fit(&cpu, 0), loss);
        assert_ne!(copy.fit(&cpu, 1), loss);
    }
    let mut moved = model.to_device(dev);
    assert_close(&[moved.fit(dev, 0)], &[loss], 1e-5, "moved");
    assert!(moved.fit(dev, 3) < loss);
    assert_eq!(trainable(&moved), trainable(&model));
    assert_close(&[model.to_dtype::<f64>().fit(&cpu, 0)], &[loss], 1e-5, "widened");
    assert_eq!(model.fit(&cpu, 0), loss);
}

fn a_run_with_dropout_resumes_from_a_checkpoint<D: Device>(dev: &D) {
    let folder = tempfile::tempdir().unwrap();
    let train = |file: &str, steps: u32| {
        dev.seed(3);
        let (path, mut model) = (folder.path().join(file), Net::<f32, D>::new(dev));
        Lora::new(2).dropout(0.5).attach(&mut model).unwrap();
        let (mut adam, mut step) = (Adam::new(0.05), 0u32);
        let parts: &mut [(&str, &mut dyn tensure::io::State)] =
            &mut [("adam", &mut adam), ("step", &mut step)];
        Checkpoint::resume(&path, dev, &mut model, parts).unwrap();
        for _ in step..steps {
            let gradients = model.loss(dev).backward();
            adam.step(&mut model, &gradients).unwrap();
        }
        Checkpoint::save(&path, dev, &model, &[("adam", &adam), ("step", &steps)]).unwrap();
        assert_ne!(model.fit(dev, 0), model.fit(dev, 0));
        model.eval();
        assert_eq!(model.fit(dev, 0), model.fit(dev, 0));
        model.fit(dev, 0)
    };
    assert_ne!(train("broken", 2), train("whole", 4));
    assert_eq!(train("broken", 4), train("whole", 4));
}

#[cfg(feature = "quantized")]
#[test]
fn a_frozen_adapter_is_not_quantised() {
    let mut layer = Linear::<32, 32>::new(&Cpu::default());
    Lora::new(32).attach(&mut layer).unwrap();
    layer.freeze();
    tensure::nn::quantize(&mut layer, tensure::nn::Quantization::Q4_0).unwrap();
    let forms = layer.named_parameters().into_iter().map(|named| named.quantization().is_some());
    assert_eq!(Vec::from_iter(forms), [true, false, false, false]);
}

#[test]
fn dropout_keeps_the_mean_and_is_replayed() {
    let dev = Cpu::default();
    let mut layer = Linear::<2000, 1>::new(&dev).without_bias();
    layer.weight.set(&dev.zeros());
    Lora::new(1).dropout(0.75).attach(&mut layer).unwrap();
    let mut named = layer.named_parameters();
    named[1].set(&dev.ones::<Rank2<1, 2000>, f32>());
    named[2].set(&dev.ones::<Rank2<1, 1>, f32>());
    let (layer, x) = (Arc::new(layer), dev.ones::<Rank1<2000>, f32>().trace());
    let y = checkpointed(&x, move |x| layer.forward(x)).sum();
    assert!((1700.0..2300.0).contains(&y.item()), "{y:?}");
    assert_eq!(y.item(), y.backward().get(&x).sum().item());
}

#[test]
fn layers_are_chosen_by_the_ends_of_their_paths() {
    let dev = Cpu::default();
    let chosen = |lora: Lora| {
        let shared = Arc::new(Linear::<2, 2>::new(&dev));
        let mut model =
            (Net::<f32>::new(&dev), EncoderBlock::<4, 2, 8>::new(&dev), [shared.clone(), shared]);
        lora.attach(&mut model)?;
        let names = trainable(&model);
        Ok(Vec::from_iter(names.iter().filter_map(|name| name.strip_suffix(".lora_A.weight")))
            .join(" "))
    };
    let all = "0.hidden 0.mix 1.self_attn 1.self_attn.out_proj 1.linear1 1.linear2 2.0";
    assert_eq!(chosen(Lora::new(1)).unwrap(), all);
    let named = |targets: &[&str]| chosen(Lora::new(1).targets(targets.iter().copied()));
    assert_eq!(named(&["0.head", "out_proj", "2.1"]).unwrap(), "0.head 1.self_attn.out_proj 2.0");
    assert_eq!(named(&["self_attn"]).unwrap(), "1.self_attn 1.self_attn.out_proj");
    assert_error(named(&["mix", "proj"]), ErrorKind::Argument, &["`proj`", "`out_proj`"]);
    assert_error(named(&["table"]), ErrorKind::Argument, &["`table`"]);
    assert_error(named(&[]), ErrorKind::Argument, &["no linear layer is chosen"]);
    assert_error(chosen(Lora::new(0)), ErrorKind::Argument, &["rank"]);
    assert_error(chosen(Lora::new(1).dropout(1.0)), ErrorKind::Argument, &["dropout of 1"]);
}

#[test]
fn what_is_refused_changes_nothing() {
    let dev = Cpu::default();
    let mut model = Net::<f32>::new(&dev);
    assert_error(merge_lora(&mut model), ErrorKind::Argument, &["no adapter"]);
    Lora::new(1).targets(["hidden"]).attach(&mut model).unwrap();
    Lora::new(2).targets(["head"]).attach(&mut model).unwrap();
    assert_error(
        Lora::new(1).attach(&mut model),
        ErrorKind::Argument,
        &["`hidden` has an adapter"],
    );
    assert_error(merge_lora(&mut model), ErrorKind::Argument, &["`head`", "tied"]);
    assert_error(merge_lora(&mut model.clone().head), ErrorKind::Argument, &["tied"]);
    assert_eq!(trainable(&model).len(), 4);

    let mut narrow = (Linear::<3, 2>::new(&dev),);
    let mut wide = (Linear::<4, 2>::new(&dev), Linear::<2, 2>::new(&dev));
    Lora::new(1).attach(&mut wide).unwrap();
    let adapter = LoraAdapter::of(&wide).unwrap();
    assert_error(adapter.attach(&mut narrow), ErrorKind::Shape, &["from 4 features", "from 3"]);
    assert_error(adapter.attach(&mut Linear::<4, 2>::new(&dev)), ErrorKind::Argument, &["`0`"]);
    assert_eq!(trainable(&narrow), ["0.weight", "0.bias"]);
}

#[test]
fn a_saved_adapter_has_all_that_was_trained() {
    let (dev, folder) = (Cpu::default(), tempfile::tempdir().unwrap());
    let mut base = Net::<f32>::new(&dev);
    let mut model = base.clone();
    Lora::new(2).alpha(0.7).targets(["hidden"]).attach(&mut model).unwrap();
    Lora::new(4).rank_stabilized().targets(["mix"]).attach(&mut model).unwrap();
    (&mut model.head, &mut model.hidden.bias).unfreeze();
    let loss = model.fit(&dev, 2);
    LoraAdapter::of(&model).unwrap().save(folder.path().join("new/folder")).unwrap();
    LoraAdapter::open(folder.path().join("new/folder")).unwrap().attach(&mut base).unwrap();
    assert_eq!(base.fit(&dev, 0), loss);
    assert_eq!(trainable(&base), trainable(&model));
}
