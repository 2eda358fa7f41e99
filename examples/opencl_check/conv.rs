//! Cases for the convolutions and batch norm. Their gradients launch the other passes.

use tensure::prelude::*;

use crate::trial::{Case, Trial};

pub fn cases<D: Device>(t: &mut Trial<D>) {
    t.case("3 by 3", |t| {
        square::<f32, D>(t, [t.size(2, 32), t.size(2, 48), 1], [t.size(10, 57), 3, 1, 1])
    });
    t.case("strided", |t| square::<f32, D>(t, [2, t.size(2, 20), 2], [t.size(7, 64), 4, 3, 2]));
    t.case("wide and strided", |t| {
        square::<f32, D>(t, [t.size(1, 9), t.size(5, 30), 2], [t.size(18, 90), 3, 2, 1])
    });
    t.case("depthwise", |t| square::<f32, D>(t, [1, 1, t.size(2, 70)], [t.size(10, 57), 3, 1, 1]));
    t.case("depthwise, strided", |t| square::<f32, D>(t, [1, 1, 3], [t.size(6, 64), 3, 2, 2]));
    t.case("f64", |t| square::<f64, D>(t, [2, 3, 1], [t.size(4, 19), 2, 1, 0]));
    t.case("f16", |t| square::<f16, D>(t, [2, 3, 1], [t.size(4, 19), 2, 1, 0]));
    t.case("transposed", |t| {
        let x = t.input::<_, f32>((2, 3, t.size(5, 3000)));
        let settings = Conv::new().stride(3).dilation(2).padding(1).output_padding(2);
        t.gradients(x.conv_transpose1d(&t.input((3, 2, 3)), Some(&t.input((2,))), settings));
    });
    t.case("long sums", |t| {
        let x = t.input::<_, f32>((1, t.size(1, 70), t.size(520, 3000)));
        t.gradients(x.conv1d(&t.input((2, x.shape().1, t.size(2, 9))), None, Conv::new()));
    });
    t.case("batch norm", |t| batch_norm::<f32, D>(t, true));
    t.case("batch norm, eval, f64", |t| batch_norm::<f64, D>(t, false));
}

fn batch_norm<E: Float, D: Device>(t: &Case<D>, training: bool) {
    let x = t.input::<_, E>((t.size(2, 9), t.size(3, 21), t.size(11, 700)));
    let mut layer = BatchNormOf::with_sizes(x.device(), x.shape().1);
    if !training {
        layer.eval();
    }
    t.gradients(layer.forward(&x));
}

fn square<E: Float, D: Device>(
    t: &Case<D>,
    [inputs, outputs, groups]: [usize; 3],
    [size, kernel, stride, padding]: [usize; 4],
) {
    let x = t.input::<_, E>((t.size(2, 5), groups * inputs, size / 2 + 1, size));
    let weight = t.input((groups * outputs, inputs, kernel, kernel));
    let settings = Conv::new().stride(stride).padding(padding).groups(groups);
    t.gradients(x.conv2d(&weight, Some(&t.input((groups * outputs,))), settings));
}
