//! Every family of CPU kernels at sizes that end inside a vector, a tile or a task.
//!
//! Other tests check the values. This one does so little besides calling kernels that valgrind can
//! run it. `tests/memcheck` does, with fresh memory that is full of NaN, so a result that is finite
//! took in nothing unwritten.

use tensure::prelude::*;

type Matrix<E> = Tensor<(usize, usize), E>;
type Images<E> = Tensor<(usize, usize, usize, usize), E>;

/// Around each width of a vector, and of two and four.
const LENGTHS: [usize; 8] = [1, 3, 7, 9, 17, 31, 65, 131];

fn data<S: Shape, E: Element>(shape: S) -> Tensor<S, E> {
    Cpu::default().sample_normal_like::<S, f32>(shape).to_dtype()
}

#[track_caller]
fn finite<S: Shape, E: Element>(x: &Tensor<S, E>) {
    assert!(x.detach().to_dtype::<f32>().is_finite().all().item(), "shape {:?}", x.sizes());
}

/// Checks a result and the gradients of some of its inputs.
macro_rules! with_gradients {
    ($result:expr; $($input:expr),+) => {{
        let result = $result;
        finite(&result);
        let upstream = data(result.shape());
        let gradients = result.backward_with(&upstream);
        $(finite(&gradients.get($input));)+
    }};
}

/// Dense, transposed, reversed, stepped and broadcast. Each touches both ends of its buffer.
fn views<E: Element>(rows: usize, columns: usize) -> [Matrix<E>; 5] {
    [
        data((rows, columns)),
        data((columns, rows)).transpose(),
        data((rows, columns)).flip(Axis::<0>).flip(Axis::<1>),
        data((rows, 2 * columns - 1)).slice(s![.., ..;2]),
        data((1, columns)).expand((rows, columns)),
    ]
}

/// Tracked views of some small shapes, and of one that takes several tasks.
fn matrices<E: Differentiable>() -> impl Iterator<Item = Matrix<E>> {
    let shapes = LENGTHS.map(|columns| (1 + columns % 5, columns));
    let all = shapes.into_iter().chain([(259, 131)]);
    all.flat_map(|(rows, columns)| views::<E>(rows, columns)).map(|x| x.trace())
}

/// With the channels first, and with them last.
fn images<E: Float>([batch, channels, rows, columns]: [usize; 4]) -> [Images<E>; 2] {
    let last = data((batch, rows, columns, channels)).permute(Axes4::<0, 3, 1, 2>);
    [data((batch, channels, rows, columns)).trace(), last.trace()]
}

#[test]
fn elementwise() {
    fn arithmetic<E: Float>() {
        for x in matrices::<E>() {
            let row = data::<_, E>((x.shape().1,));
            with_gradients!(x.lt(&row).choose(&x * &row - 1.0, x.maximum(&row).tanh()); &x);
        }
    }
    arithmetic::<f32>();
    arithmetic::<f64>();
    arithmetic::<f16>();
    arithmetic::<bf16>();
    for len in LENGTHS {
        let x = data::<_, f32>((len,)).trace();
        let smooth = x.gelu() + x.fast_gelu() + x.silu() + x.sigmoid() + x.softplus() + x.erf();
        with_gradients!(smooth + x.sin() + (x.exp() + 1.0).ln().sqrt() + x.relu().floor(); &x);
        with_gradients!(x.complex(&x).exp().abs(); &x);
        let whole = data::<_, i64>((len,));
        finite(&(&whole * 3 % 2).to_dtype::<i32>().to_dtype::<u8>().to_dtype::<f16>());
    }
}

#[test]
fn copies_and_indexing() {
    fn moves<E: Differentiable>() {
        for x in matrices::<E>() {
            let (dev, (rows, columns)) = (Cpu::default(), x.shape());
            with_gradients!((&x, &x.contiguous()).concat_along(Axis::<1>); &x);
            let index = dev.sample_like((rows, 5), 0..columns as i64);
            with_gradients!(x.scatter_add(Axis::<1>, &index, &x.gather(Axis::<1>, &index)); &x);
            with_gradients!(x.index_select(Axis::<0>, &dev.tensor([rows as i64 - 1, 0])); &x);
        }
    }
    moves::<f32>();
    moves::<bf16>();
    moves::<Complex64>();
    for len in LENGTHS {
        let dev = Cpu::default();
        finite(&data::<_, u8>((len, 19)).transpose().contiguous());
        finite(&dev.sample_normal_like::<_, f64>((len,)));
        finite(&dev.arange_by(0, len as i64, 1));
        let weights = data::<_, f32>((3, len)).exp();
        finite(&(weights.multinomial(1, true) + weights.multinomial(1, false)));
        finite(&Dropout::new(0.5).forward(&weights));
    }
}

#[test]
fn reductions() {
    fn reduce<E: Float>(skip: usize) {
        for x in matrices::<E>().step_by(skip) {
            let (rows, columns) = x.shape();
            with_gradients!(x.mean_along(Axis::<0>) + x.max_along(Axis::<0>) + x.mean(); &x);
            with_gradients!(x.sum_along(Axis::<1>) + x.logsumexp_along(Axis::<1>); &x);
            with_gradients!(x.softmax(Axis::<1>) + x.log_softmax(Axis::<0>); &x);
            with_gradients!(x.cumsum(Axis::<1>); &x);
            let (weight, bias) = (data((columns,)).trace(), data((columns,)).trace());
            with_gradients!(x.layer_norm(Some(&weight), Some(&bias), 0.1); &x, &weight, &bias);
            with_gradients!(x.rms_norm(Some(&weight), None, 0.1); &x, &weight);
            let labels = Cpu::default().sample_like((rows,), 0..columns as i64);
            with_gradients!(cross_entropy(&x, &labels); &x);
            finite(&(x.argmax_along(Axis::<0>).sum() + x.argmin_along(Axis::<1>).sum()));
            finite(&x.topk(Axis::<1>, 1).0);
        }
    }
    reduce::<f32>(1);
    reduce::<f64>(7);
    reduce::<f16>(7);
    finite(&data::<_, f32>((70_001,)).var());
    finite(&data::<_, f32>((3, 1001)).argsort(Axis::<1>, false));
}

#[test]
fn matrix_products() {
    fn product<E: Differentiable>([m, k, n]: [usize; 3], arrangements: usize) {
        let rights = views::<E>(k, n);
        for (number, left) in views::<E>(m, k).iter().take(arrangements).enumerate() {
            let (left, right) = (left.trace(), rights[(2 * number + m) % 5].trace());
            with_gradients!(left.matmul(&right); &left, &right);
        }
    }
    let tiny_and_thin = [[3, 5, 7], [1, 131, 67], [67, 131, 1], [3, 65, 35], [35, 1, 19]];
    for sizes in tiny_and_thin.into_iter().chain([[13, 17, 31], [37, 33, 53]]) {
        product::<f32>(sizes, 5);
        product::<f64>(sizes, 1);
        product::<f16>(sizes, 2);
        product::<Complex32>(sizes, 1);
        finite(&data::<_, i32>((sizes[0], sizes[1])).matmul(&data((sizes[1], sizes[2]))));
    }
    for sizes in [[1, 523, 301], [15, 531, 163], [203, 67, 71]] {
        product::<f32>(sizes, 2);
    }
    let batch = data::<_, f32>((5, 11, 19)).trace();
    with_gradients!(batch.matmul(&data((5usize, 19usize, 23usize))); &batch);
}

#[test]
fn linear_layers_and_optimizers() {
    fn train<E: Float>(mut optimizer: impl Optimizer) {
        let dev = Cpu::default();
        let mut model = (Linear::<67, 131, E>::new(&dev), Gelu, Linear::<131, 19, E>::new(&dev));
        for rows in [1usize, 13] {
            let loss = model.forward(&data((rows, Const::<67>))).mean();
            optimizer.step(&mut model, &loss.backward()).unwrap();
        }
        // Frozen weights are packed, perhaps only once they have been used a few times.
        model.freeze();
        for rows in [29usize, 1, 3, 29] {
            finite(&model.forward(&data((rows, Const::<67>))));
        }
    }
    train::<f32>(Sgd::new(0.01).momentum(0.9));
    train::<f32>(AdamW::new(0.01));
    train::<f64>(RmsProp::new(0.001));
    train::<bf16>(Adam::new(0.01));
}

/// Chains whose members are fused, while they train and then frozen.
#[test]
fn fused_layers() {
    let dev = Cpu::default();
    let mut cnn = (
        (
            Conv2d::<3, 17, 3, 1, 1>::new(&dev),
            BatchNorm::<17>::new(&dev),
            Relu,
            MaxPool2d::<2>::new(),
        ),
        (Conv2d::<17, 19, 3, 1, 1>::new(&dev), BatchNorm::<19>::new(&dev), Relu),
    );
    let mut sequential =
        (EncoderBlock::<21, 3, 37>::new(&dev), Lstm::<21, 19>::new(&dev), Gru::<19, 9>::new(&dev));
    let images = data::<_, f32>((1usize, Const::<3>, 23usize, 27usize)).trace();
    let tokens = data::<_, f32>((3usize, 5usize, Const::<21>)).trace();
    for _ in 0..3 {
        with_gradients!(cnn.forward(&images); &images);
        with_gradients!(sequential.forward(&tokens); &tokens);
        finite(&no_grad(|| cnn.forward(&images).sum() + sequential.forward(&tokens).sum()));
        cnn.freeze();
        cnn.eval();
        sequential.freeze();
        sequential.eval();
    }
}

#[test]
fn convolutions() {
    fn convolve<E: Float>(sizes: [usize; 4], [outputs, groups, kernel, stride]: [usize; 4]) {
        let settings = Conv::new().stride(stride).padding(kernel / 2).groups(groups);
        let weight = data::<_, E>((outputs, sizes[1] / groups, kernel, kernel)).trace();
        let bias = data::<_, E>((outputs,)).trace();
        for x in images::<E>(sizes) {
            with_gradients!(x.conv2d(&weight, Some(&bias), settings); &x, &weight, &bias);
            finite(&no_grad(|| x.conv2d(&weight, None, settings)));
        }
    }
    convolve::<f32>([3, 1, 9, 19], [5, 1, 3, 1]);
    convolve::<f32>([1, 3, 15, 21], [19, 1, 7, 2]);
    convolve::<f32>([2, 19, 5, 7], [35, 1, 1, 1]);
    convolve::<f32>([1, 17, 9, 11], [19, 1, 3, 2]);
    convolve::<f32>([2, 6, 7, 9], [10, 2, 2, 1]);
    convolve::<f32>([1, 19, 7, 35], [3, 1, 3, 1]);
    // Winograd's method, with tiles that hang over both edges.
    convolve::<f32>([2, 33, 13, 15], [35, 1, 3, 1]);
    convolve::<f32>([1, 65, 11, 11], [67, 1, 3, 1]);
    // Depthwise.
    convolve::<f32>([2, 19, 9, 21], [19, 19, 3, 1]);
    convolve::<f32>([1, 3, 7, 37], [3, 3, 3, 2]);
    convolve::<f32>([1, 5, 11, 9], [5, 5, 5, 2]);
    convolve::<f32>([2, 37, 7, 5], [37, 37, 7, 1]);
    // Whole planes as matrices.
    convolve::<f32>([2, 9, 11, 13], [19, 1, 1, 1]);
    convolve::<f64>([2, 5, 7, 9], [7, 1, 3, 2]);
    convolve::<f16>([2, 5, 7, 9], [7, 1, 3, 1]);
}

#[test]
fn pooling_and_batch_norm() {
    fn pool<E: Float>(sizes: [usize; 4]) {
        let mut norm = BatchNormOf::<usize, E>::with_sizes(&Cpu::default(), sizes[1]);
        for x in images::<E>(sizes) {
            let overlapping = Pool::new(3).stride(2).padding(1).ceil_mode();
            with_gradients!(x.max_pool2d(2); &x);
            with_gradients!(x.max_pool2d(overlapping) + x.avg_pool2d(overlapping); &x);
            with_gradients!(x.adaptive_avg_pool2d((2, 3)) + x.adaptive_max_pool2d((2, 3)); &x);
            with_gradients!(x.interpolate((5, 19), Interpolation::Bilinear); &x);
            with_gradients!(x.upsample((1, 2), Interpolation::Nearest); &x);
            finite(&no_grad(|| x.max_pool2d(2).sum() + x.max_pool2d(overlapping).mean()));
            norm.train();
            with_gradients!(norm.forward(&x); &x);
            norm.eval();
            finite(&no_grad(|| norm.forward(&x)));
        }
    }
    for sizes in [[1, 1, 3, 3], [2, 3, 6, 34], [3, 19, 7, 21], [2, 37, 4, 6]] {
        pool::<f32>(sizes);
    }
    pool::<f64>([2, 3, 5, 9]);
    pool::<bf16>([2, 3, 5, 9]);
}

#[test]
fn attention() {
    fn attend<E: Float>([heads, queries, keys, width]: [usize; 4]) {
        let masked = Attention::new().key_mask(&data::<_, f32>((1usize, keys)).gt(-1.0));
        let masked = masked.bias(&data((heads, queries, keys)).trace());
        for settings in [Attention::new().causal(), masked] {
            let q = data::<_, E>((1usize, heads, queries, width)).trace();
            let k = data((1usize, Const::<1>, width, keys)).transpose().trace();
            let v = data((1usize, Const::<1>, keys, width + 2)).trace();
            with_gradients!(q.grouped_query_attention(&k, &v, settings.clone()); &q, &k, &v);
            finite(&no_grad(|| q.grouped_query_attention(&k.contiguous(), &v, settings)));
        }
    }
    for sizes in [[1, 1, 1, 1], [3, 1, 131, 17], [2, 3, 19, 7], [2, 35, 37, 33], [1, 67, 269, 9]] {
        attend::<f32>(sizes);
    }
    attend::<f64>([2, 9, 19, 5]);
    attend::<f16>([2, 9, 19, 5]);
}
