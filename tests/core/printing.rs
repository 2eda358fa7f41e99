//! Tensors print as NumPy's arrays do. Each expected text is NumPy's, with Rust's `true` and `false`.

use crate::common::Arrangement;
use crate::on_every_device;
use tensure::prelude::*;

on_every_device!(points_line_up, large_tensors_are_shortened, debug_names_the_types);

fn points_line_up<D: Device>(dev: &D) {
    assert_eq!(
        dev.tensor([[1f32, -2.5], [30., 0.125]]).to_string(),
        "[[ 1.    -2.5  ]\n [30.     0.125]]"
    );
    assert_eq!(dev.tensor([0.1f32, 1. / 3.]).to_string(), "[0.1        0.33333334]");
    assert_eq!(dev.tensor([1e-5, 1.5, 0.]).to_string(), "[1.0e-05 1.5e+00 0.0e+00]");
    assert_eq!(dev.tensor([f32::NAN, f32::NEG_INFINITY, 1.]).to_string(), "[ nan -inf   1.]");
    assert_eq!(format!("{:.2}", dev.tensor([1f32, 2.345678])), "[1.00 2.35]");
    assert_eq!(dev.tensor([[[1i64, -20]], [[3, 4]]]).to_string(), "[[[  1 -20]]\n\n [[  3   4]]]");
    assert_eq!(dev.tensor([true, false]).to_string(), "[ true false]");
    assert_eq!(
        dev.tensor([Complex32::new(1., 2.), Complex32::new(0.5, -1.25)]).to_string(),
        "[1. +2.j   0.5-1.25j]"
    );
    assert_eq!(dev.tensor([f16::from_f32(0.1)]).to_string(), "[0.1]");
    assert_eq!(dev.tensor(2f32).to_string(), "2.0");
    assert_eq!(dev.zeros::<Rank2<3, 0>, f32>().to_string(), "[]");
    let wrapped = dev.tensor((100..120).collect::<Vec<i64>>()).to_string();
    assert!(wrapped.ends_with("116 117\n 118 119]"), "{wrapped}");
}

fn large_tensors_are_shortened<D: Device>(dev: &D) {
    let expected = "\
[[   0    1    2 ...   37   38   39]
 [  40   41   42 ...   77   78   79]
 [  80   81   82 ...  117  118  119]
 ...
 [1080 1081 1082 ... 1117 1118 1119]
 [1120 1121 1122 ... 1157 1158 1159]
 [1160 1161 1162 ... 1197 1198 1199]]";
    for arrangement in Arrangement::ALL {
        let x: Tensor<Rank2<30, 40>, i64, D> =
            arrangement.tensor(dev, &Vec::from_iter(0..1200), &[30, 40]);
        assert_eq!(x.to_string(), expected);
    }
    let huge = dev.tensor_from_strided([7u8], (usize::MAX / 4,), &[0], 0);
    assert_eq!(huge.to_string(), "[7 7 7 ... 7 7 7]");
}

fn debug_names_the_types<D: Device>(dev: &D) {
    let text = format!("{:?}", dev.tensor([[1f32, 2.], [3., 4.]]).trace());
    assert_eq!(
        text,
        format!(
            "Tensor([[1., 2.],\n        [3., 4.]], shape=(2, 2), dtype=f32, device={dev:?}, tracked)"
        )
    );
}
