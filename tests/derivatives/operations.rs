//! A row for every operation that has a gradient.

use std::collections::BTreeSet;
use std::path::Path;

use tensure::ops::{checkpointed, custom_op, hessian, jacobian, jvp};
use tensure::prelude::*;

use crate::functional::functional;
use crate::on_every_device;
use crate::science::science;
use crate::table::{Any, Point, Row, check_against_differences, check_both_forms};

on_every_device!(
    higher_derivatives_of_elementwise_functions,
    higher_derivatives_of_views_and_reductions,
    higher_derivatives_of_products_windows_and_losses,
    each_fused_rule_equals_its_composed_form
);

fn higher_derivatives_of_elementwise_functions<D: Device>(dev: &D) {
    check_against_differences(dev, &[elementwise(), complex()].concat());
}

fn higher_derivatives_of_views_and_reductions<D: Device>(dev: &D) {
    check_against_differences(dev, &[views(), reductions()].concat());
}

fn higher_derivatives_of_products_windows_and_losses<D: Device>(dev: &D) {
    check_against_differences(
        dev,
        &[products(), windows(), functional(), losses(), closures()].concat(),
    );
}

fn each_fused_rule_equals_its_composed_form<D: Device>(dev: &D) {
    check_both_forms::<f64, D>(dev, &all());
    check_both_forms::<f32, D>(dev, &[products(), windows(), functional(), losses()].concat());
}

fn all<D: Device>() -> Vec<Row<f64, D>> {
    let families = [elementwise(), complex(), views(), reductions(), products(), windows()];
    [families.concat(), functional(), losses(), closures()].concat()
}

/// The operations that have no gradient, the inner names of the assigning operators, and a scope
/// that `tests/fusion` differentiates. Those that make tensors are not looked for.
const EXEMPT: &str = "all all_along any any_along argmax argmax_along argmin argmin_along argsort
    bincount bucketize nonzero searchsorted bitwise_and bitwise_not bitwise_or bitwise_xor shl shr
    bitand bitor bitxor eq ge gt is_finite is_nan le lt multinomial ne not one_hot
    assign assign:ident fused";

/// Every operation has a `try_` form, so those names are the list of them.
fn operations(path: &Path) -> BTreeSet<String> {
    if path.is_dir() {
        let entries = path.read_dir().unwrap().map(|entry| entry.unwrap().path());
        return entries
            .filter(|path| !path.ends_with("create"))
            .filter(|path| cfg!(feature = "linalg") || !path.ends_with("linalg"))
            .filter(|path| cfg!(feature = "fft") || !path.ends_with("fft"))
            .flat_map(|path| operations(&path))
            .collect();
    }
    let text = std::fs::read_to_string(path).unwrap();
    let words = text.split(|c: char| !c.is_alphanumeric() && !"_.:".contains(c));
    words
        .filter_map(|word| word.strip_prefix("try_"))
        .filter(|name| !name.is_empty())
        .map(str::to_owned)
        .collect()
}

#[test]
fn every_operation_has_a_row() {
    let rows = [all::<Cpu>(), crate::selections::rows()].concat();
    let rows = BTreeSet::from_iter(rows.into_iter().chain(science()).map(|row| row.0));
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let operations = &operations(&source.join("ops")) | &operations(&source.join("nn/loss"));
    assert!(operations.len() > 150, "only {} operations were found", operations.len());
    let has_row = |name: &str| {
        // These forms differ from their operation only in how they state a shape or take a result.
        let base = ["_as", "_like", "_assign"].iter().find_map(|form| name.strip_suffix(form));
        [Some(name), base].into_iter().flatten().any(|name| {
            rows.contains(name) || EXEMPT.split_whitespace().any(|exempt| exempt == name)
        })
    };
    let missing = Vec::from_iter(operations.iter().filter(|name| !has_row(name)));
    assert!(missing.is_empty(), "no row checks the second derivative of {missing:?}");
}

fn elementwise<E: Float, D: Device>() -> Vec<Row<E, D>> {
    rows! { |x|
        add: x.matrix() + x.any::<Rank1<4>>();
        sub: 2.0 - (x.any::<Rank1<4>>() - x.matrix());
        log2: x.positive().log2();
        log10: x.positive().log10();
        lgamma: (x.matrix() * 0.25 - 1.5).lgamma() + x.positive().lgamma();
        digamma: (x.matrix() * 0.25 - 1.5).digamma() + x.positive().digamma();
        erfinv: x.matrix().erfinv();
        clamp_between: x.matrix().clamp_between(x.any::<Rank1<4>>() - 0.3, x.matrix() + 0.4);
        mul: x.matrix() * x.any::<Rank1<4>>() * 1.5;
        mul: { let a = x.matrix(); &a * &a };
        div: x.matrix() / x.positive() + 2.0 / x.positive();
        rem: x.matrix() * 4.0 % x.positive();
        neg: -x.matrix();
        relu: x.matrix().relu();
        leaky_relu: x.matrix().leaky_relu(0.2);
        prelu: x.matrix().prelu(x.any::<Rank1<4>>());
        elu: (x.matrix() * 2.0).elu(0.7);
        elu: (x.matrix() + 1000.0).elu(0.7) - 1000.0;
        gelu: x.matrix().gelu();
        fast_gelu: x.matrix().fast_gelu();
        silu: x.matrix().silu();
        sigmoid: x.matrix().sigmoid();
        softplus: x.matrix().softplus();
        mish: x.matrix().mish();
        minimum: x.matrix().minimum(x.matrix()).minimum(0.5);
        maximum: x.matrix().maximum(x.any::<Rank1<4>>());
        clamp: x.matrix().clamp(-0.5, 0.25);
        clamp_min: x.matrix().clamp_min(0.0);
        clamp_max: x.matrix().clamp_max(0.0);
        nan_to_num: x.matrix().nan_to_num();
        nan_to_num_with: x.matrix().nan_to_num_with(1.0, 2.0, 3.0);
        masked_fill: { let a = x.matrix(); a.masked_fill(&a.gt(0.0), 2.0) };
        choose: { let a = x.matrix(); a.gt(0.0).choose(&a, x.matrix()) };
        abs: x.matrix().abs();
        square: x.matrix().square();
        sign: x.matrix().sign();
        floor: x.matrix().floor();
        ceil: x.matrix().ceil();
        round: x.matrix().round();
        trunc: x.matrix().trunc();
        recip: x.positive().recip();
        sqrt: x.positive().sqrt();
        rsqrt: x.positive().rsqrt();
        pow: x.positive().pow(x.matrix());
        powf: x.positive().powf(1.5);
        powi: x.matrix().powi(3) + x.matrix().powi(1) + x.matrix().relu().powi(4);
        exp: x.matrix().exp();
        expm1: x.matrix().expm1();
        ln: x.positive().ln();
        log1p: x.positive().log1p();
        sin: x.matrix().sin();
        cos: x.matrix().cos();
        tan: x.matrix().tan();
        asin: x.matrix().asin();
        acos: x.matrix().acos();
        atan: x.matrix().atan();
        atan2: x.matrix().atan2(x.positive());
        sinh: x.matrix().sinh();
        cosh: x.matrix().cosh();
        tanh: x.matrix().tanh();
        erf: x.matrix().erf();
        to_device: x.matrix().to_device(&Cpu::default()).exp().to_device(&x.dev);
    }
}

fn complex<D: Device>() -> Vec<Row<f64, D>> {
    type E = f64;
    fn z<D: Device>(x: &mut Point<E, D>) -> Tensor<Rank2<3, 4>, Complex64, D> {
        x.positive().complex(x.matrix())
    }
    rows! { |x|
        complex: (z(x) * z(x) / z(x)).abs();
        conj: (z(x).conj().exp() * 0.25).real();
        real: z(x).square().real();
        imag: z(x).recip().imag();
        angle: z(x).angle();
        to_dtype: (x.matrix().to_dtype::<Complex64>() * z(x)).to_dtype::<f64>();
        matmul: (z(x).matmul(&z(x).transpose()) * 0.1).imag();
        prod_along: (z(x).prod_along(Axis::<0>) * 0.1).real();
    }
}

fn views<E: Float, D: Device>() -> Vec<Row<E, D>> {
    rows! { |x|
        contiguous: x.matrix().transpose().contiguous();
        transpose: x.matrix().transpose();
        permute: x.sequences().permute(Axes3::<2, 0, 1>);
        squeeze: x.any::<Rank2<3, 1>>().squeeze(Axis::<1>);
        unsqueeze: x.matrix().unsqueeze(Axis::<1>);
        flip: x.matrix().flip(Axis::<1>);
        roll: x.matrix().roll(Axis::<1>, 1);
        broadcast: x.any::<Rank1<3>>().broadcast::<Rank2<3, 2>, Axis<1>>();
        expand: x.any::<Rank2<3, 1>>().expand(Rank3::<2, 3, 4>::default());
        pad: x.matrix().pad(Axis::<1>, (2, 1), Padding::Reflect);
        repeat: x.matrix().repeat(Axis::<0>, 2);
        concat_along: { let a = x.matrix(); (&a, &x.matrix(), &a).concat_along(Axis::<1>) };
        concat_as: (x.matrix(), x.matrix()).concat_as(Axis::<0>, Rank2::<6, 4>::default());
        stack: [x.matrix(), x.matrix()].stack();
        stack_along: (x.matrix(), x.matrix()).stack_along(Axis::<1>);
        tril: x.matrix().tril(0);
        triu: x.matrix().triu(1);
        diagonal: x.any::<Rank2<3, 3>>().diagonal();
        diagonal_at: x.matrix().diagonal_at(1);
        reshape: x.matrix().reshape::<Rank2<2, 6>>();
        rearrange: rearrange!("b (t p) c -> (p b) 1 (c t)", x.sequences(), p = 2);
        reduce: tensure::reduce!("b t (c 2) -> c b", x.sequences(), prod);
        repeat: tensure::repeat!("a b -> (b 2) n a", x.matrix(), n = 3);
        flatten: x.sequences().flatten(Axis::<1>);
        unflatten: x.matrix().unflatten(Axis::<1>, (Const::<2>, Const::<2>));
        slice: { let a = x.matrix(); a.slice(s![1.., ..;-2]) * a.slice(s![..2, 1..3]) };
        slice: x.any::<Rank2<0, 4>>().slice(s![.., 1..]);
        slice_assign: {
            let mut a = x.matrix().exp();
            a.slice_assign(s![1, ..], &(a.select(Axis::<0>, 0) * x.any::<Rank1<4>>()));
            a.slice_assign(s![2, ..], &a.select(Axis::<0>, 1).square());
            a
        };
        join: x.matrix().join(Axis::<1>, &x.matrix());
        unjoin: { let (a, b) = x.matrix().join(Axis::<0>, &x.matrix()).sin().unjoin(Axis::<0>); a * b };
        swap_axes: x.sequences().swap_axes(Axis::<0>, Axis::<-1>);
        narrow: x.matrix().narrow(Axis::<1>, 1, 2);
        select: x.matrix().select(Axis::<1>, 2);
        split: { let (a, b) = x.matrix().split(Axis::<1>, (Const::<2>, Const::<2>)); a * b };
        chunk: { let [a, b] = x.matrix().chunk(Axis::<1>, Const::<2>); a * b };
        unbind: { let rows = x.matrix().unbind(Axis::<0>); &rows[0] * &rows[2] };
        gather: x.matrix().gather(Axis::<1>, &x.dev.tensor([[2, 2], [0, 1], [3, 0]]));
        index_select: x.matrix().index_select(Axis::<0>, &x.dev.tensor([2, 0, 2]));
        scatter: x.any::<Rank1<4>>().scatter(Axis::<0>, &x.dev.tensor([2, 0, 2]), &x.any());
        scatter_add: x.any::<Rank1<4>>().scatter_add(Axis::<0>, &x.dev.tensor([2, 0, 2]), &x.any());
        index_add: x.matrix().index_add(Axis::<0>, &x.dev.tensor([1, 1]), &x.any());
    }
}

fn reductions<E: Float, D: Device>() -> Vec<Row<E, D>> {
    rows! { |x|
        sum: x.matrix().sum();
        sum_along: x.sequences().sum_along(Axes2::<0, 2>);
        mean: x.matrix().mean();
        mean_along: x.matrix().mean_along(Keep(Axis::<0>));
        prod: (x.positive() * 0.7).prod();
        prod_along: x.sequences().prod_along(Axis::<2>);
        max: x.matrix().max();
        max_along: x.matrix().max_along(Axis::<0>);
        min: x.matrix().min();
        min_along: x.matrix().min_along(Axis::<1>);
        var: x.matrix().var();
        var_along: x.matrix().var_along(Axis::<0>);
        var_with: x.matrix().var_with(Axis::<1>, 0);
        std: x.matrix().std();
        std_along: x.matrix().std_along(Axis::<0>);
        std_with: x.matrix().std_with(Axis::<1>, 2);
        norm: x.matrix().norm();
        norm_along: x.matrix().norm_along(Axis::<1>);
        norm_with: x.matrix().norm_with(Axis::<1>, 1.0) * x.matrix().norm_with(Axis::<1>, 3.0);
        norm_with: x.matrix().norm_with(Axis::<0>, f64::INFINITY) + x.matrix().norm_with(Axis::<0>, 0.0);
        logsumexp: x.matrix().logsumexp();
        logsumexp_along: x.matrix().logsumexp_along(Axis::<0>);
        cumsum: x.matrix().cumsum(Axis::<0>);
        sort: x.matrix().sort(Axis::<1>, true).0;
        topk: x.matrix().topk(Axis::<0>, 2).0;
    }
}

fn products<E: Float, D: Device>() -> Vec<Row<E, D>> {
    type Heads<const H: usize, const N: usize> = Rank4<2, H, N, 2>;
    rows! { |x|
        matmul: x.matrix().matmul(&x.any::<Rank2<4, 2>>());
        matmul: { let a = x.sequences(); a.matmul(&a.transpose()) };
        matmul: x.sequences().matmul(&x.any::<Rank1<6>>());
        einsum: einsum!("bij,ki->bk", x.sequences(), x.matrix());
        softmax: x.matrix().softmax(Axis::<0>);
        log_softmax: x.matrix().log_softmax(Axis::<1>);
        layer_norm: x.matrix().layer_norm(Some(&x.any()), Some(&x.any()), 1e-3);
        layer_norm: { let a = x.matrix(); a.layer_norm(None, Some(&x.any()), 1e-3) * a };
        rms_norm: x.matrix().rms_norm(Some(&x.any()), None, 1e-3);
        normalize: x.matrix().normalize(Axis::<0>);
        scaled_dot_product_attention: {
            let (q, k, v) = (x.any::<Heads<2, 3>>(), x.any::<Heads<2, 4>>(), x.any::<Heads<2, 4>>());
            q.scaled_dot_product_attention(&k, &v, Attention::new().bias(&x.matrix()).scale(0.9))
        };
        scaled_dot_product_attention: {
            // The first query of the first sequence sees no key, and a hidden key holds NaN.
            let (q, seen) = (x.any::<Heads<1, 3>>(), x.dev.tensor([[false, true, true], [true; 3]]));
            let hidden = (!&seen).unsqueeze(Axis::<1>).unsqueeze(Axis::<3>).broadcast_like(&q);
            let k = q.masked_fill(&hidden, f64::NAN);
            q.scaled_dot_product_attention(&k, &k, Attention::new().causal().key_mask(&seen))
        };
        attention_weights: {
            let (q, k) = (x.any::<Heads<4, 2>>(), x.any::<Heads<2, 3>>());
            q.attention_weights(&k, Attention::new().causal())
        };
        grouped_query_attention: {
            let (q, k, v) = (x.any::<Heads<4, 2>>(), x.any::<Heads<2, 3>>(), x.any::<Heads<2, 3>>());
            let allowed = x.dev.tensor([[true, false, true], [false, true, true]]);
            q.grouped_query_attention(&k, &v, Attention::new().mask(&allowed))
        };
    }
}

fn windows<E: Float, D: Device>() -> Vec<Row<E, D>> {
    rows! { |x|
        conv1d: x.sequences().conv1d(&x.any::<Rank3<3, 4, 2>>(), Some(&x.any()), Conv::new().stride(2));
        conv2d: x.images().conv2d(&x.any::<Rank4<2, 4, 3, 3>>(), Some(&x.any()), Conv::new().stride(2).padding(1));
        conv2d: x.images().conv2d(&x.any::<Rank4<4, 1, 2, 2>>(), None, Conv::new().groups(4).dilation(2));
        conv_transpose1d: x.sequences().conv_transpose1d(&x.any::<Rank3<4, 2, 3>>(), None, Conv::new());
        conv_transpose2d: {
            let settings = Conv::new().stride(2).output_padding(1);
            x.images().conv_transpose2d(&x.any::<Rank4<4, 2, 2, 2>>(), Some(&x.any()), settings)
        };
        max_pool1d: x.sequences().max_pool1d(2);
        max_pool2d: x.images().max_pool2d(Pool::new(3).stride(2).padding(1));
        avg_pool1d: x.sequences().avg_pool1d(Pool::new(4).ceil_mode());
        avg_pool2d: x.images().avg_pool2d(Pool::new(2).padding(1));
        adaptive_avg_pool1d: x.sequences().adaptive_avg_pool1d(4);
        adaptive_avg_pool2d: x.images().adaptive_avg_pool2d((2, 4));
        adaptive_max_pool1d: x.sequences().adaptive_max_pool1d(4);
        adaptive_max_pool2d: x.images().adaptive_max_pool2d((2, 4));
        global_avg_pool1d: x.sequences().global_avg_pool1d();
        global_avg_pool2d: x.images().global_avg_pool2d();
        global_max_pool1d: x.sequences().global_max_pool1d();
        global_max_pool2d: x.images().global_max_pool2d();
        interpolate: x.images().interpolate((3, 8), Interpolation::Bilinear);
        upsample: x.images().upsample(2, Interpolation::Nearest);
    }
}

fn losses<E: Float, D: Device>() -> Vec<Row<E, D>> {
    fn options<E: Float, D: Device>(x: &Point<E, D>) -> CrossEntropyOptions<Const<4>, E, D> {
        CrossEntropyOptions::new().class_weights(&x.dev.tensor([1f32, 2., 0.5, 3.]).to_dtype())
    }
    rows! { |x|
        cross_entropy: cross_entropy(&x.matrix(), &x.dev.tensor([3, 0, 1]));
        cross_entropy_with: {
            let options = options(x).label_smoothing(0.2).ignore_index(-100);
            cross_entropy_with(&x.matrix(), &x.dev.tensor([3, -100, 1]), &options)
        };
        cross_entropy_each: cross_entropy_each(&x.matrix(), &x.dev.tensor([3, 0, 1]), &options(x).ignore_index(0));
        soft_cross_entropy: soft_cross_entropy(&x.matrix(), &x.positive());
        soft_cross_entropy_with: soft_cross_entropy_with(&x.matrix(), &(x.positive() * 0.1), &options(x));
        soft_cross_entropy_each: soft_cross_entropy_each(&x.matrix(), &(x.positive() * 0.1), &options(x));
        nll_loss: nll_loss(&x.matrix(), &x.dev.tensor([3, 0, 1]));
        nll_loss_with: nll_loss_with(&x.matrix(), &x.dev.tensor([3, 0, 1]), &options(x).ignore_index(0));
        nll_loss_each: nll_loss_each(&x.matrix(), &x.dev.tensor([3, 0, 1]), &options(x));
        kl_div: kl_div(&x.matrix(), &x.positive());
        kl_div_each: kl_div_each(&x.matrix(), &x.positive());
        mse_loss: mse_loss(&x.matrix(), &x.matrix());
        mse_loss_each: mse_loss_each(&x.matrix(), &x.matrix());
        l1_loss: l1_loss(&x.matrix(), &x.matrix());
        l1_loss_each: l1_loss_each(&x.matrix(), &x.matrix());
        huber_loss: huber_loss(&x.matrix(), &x.matrix(), 0.9);
        huber_loss_each: huber_loss_each(&x.matrix(), &x.matrix(), 0.9);
        binary_cross_entropy_with_logits: binary_cross_entropy_with_logits(&x.matrix(), &x.matrix());
        binary_cross_entropy_with_logits_each: binary_cross_entropy_with_logits_each(&x.matrix(), &x.matrix());
    }
}

fn closures<E: Float, D: Device>() -> Vec<Row<E, D>> {
    rows! { |x|
        custom_op: {
            let inputs = (&x.matrix(), &x.positive());
            custom_op(inputs, |(a, b)| a.exp() / b, |g, (_, b), y| (g * y, -(g * y) / b))
        };
        checkpointed: {
            let captured = x.matrix().exp();
            checkpointed(&x.matrix(), move |a| Dropout::new(0.3).forward(&(a * &captured).tanh()))
        };
        jacobian: { let w = x.matrix(); jacobian(&x.any::<Rank1<3>>(), |a| a.matmul(&w).tanh()) };
        hessian: { let w = x.matrix(); hessian(&x.any::<Rank1<3>>(), |a| a.matmul(&w).logsumexp()) };
        jvp: {
            let (w, inputs, tangents) = (x.matrix(), (&x.matrix(), &x.matrix()), (&x.matrix(), &x.matrix()));
            let (value, slope) = jvp(inputs, tangents, |(a, b)| (a * b * &w).sin());
            value + slope
        };
    }
}
