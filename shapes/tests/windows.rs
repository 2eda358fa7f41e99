//! Window sizes in types, on values and by counting must all agree.

use tensure_shapes::*;

dim!(Height);

/// Counts the windows one by one.
fn count(size: usize, window: WindowSizes, ceil: bool) -> Option<usize> {
    let WindowSizes { kernel, stride, padding, dilation, .. } = window;
    let reach = dilation * (kernel - 1) + 1;
    let limit = size + 2 * padding + if ceil { stride - 1 } else { 0 };
    let starts = (0..).step_by(stride).take_while(|start| start + reach <= limit);
    let count = starts.filter(|&start| !ceil || start < size + padding).count();
    (count > 0).then_some(count)
}

#[test]
fn values_agree_with_counting() {
    for size in 1..12 {
        for code in 0..4 * 4 * 3 * 3 {
            let window =
                WindowSizes::new(code % 4 + 1, code / 4 % 4 + 1, code / 16 % 3, code / 48 + 1);
            for ceil in [false, true] {
                assert_eq!(
                    window.output(size, ceil),
                    count(size, window, ceil),
                    "{size} {window:?}"
                );
            }
        }
    }
}

#[test]
fn impossible_values_give_none() {
    for window in [(0, 1, 0, 1), (1, 0, 0, 1), (1, 1, 0, 0), (3, 1, usize::MAX, 1)] {
        let window = WindowSizes::new(window.0, window.1, window.2, window.3);
        assert_eq!((window.output(5, true), window.transposed_output(5, 0)), (None, None));
    }
    assert_eq!(WindowSizes::new(2, 1, 1, 1).transposed_output(1, 0), None);
}

macro_rules! check {
    ($($size:literal: $k:literal $s:literal $p:literal $d:literal;)*) => {$({
        type Out<R> = <Const<$size> as Window<Const<$k>, Const<$s>, Const<$p>, Const<$d>, R>>::Out;
        type Back =
            <Out<Floor> as TransposedWindow<Const<$k>, Const<$s>, Const<$p>, Const<1>, Const<$d>>>::Out;
        let window = WindowSizes::new($k, $s, $p, $d);
        assert_eq!(<Out<Floor>>::STATIC, count($size, window, Floor::CEIL));
        assert_eq!(<Out<Ceil>>::STATIC, count($size, window, Ceil::CEIL));
        assert_eq!(Back::STATIC, window.transposed_output(<Out<Floor>>::SIZE, 1));
    })*};
}

#[test]
fn types_agree_with_counting() {
    check! {
        28: 3 1 1 1;
        224: 7 2 3 1;
        112: 3 2 0 1;
        5: 3 3 0 1;
        5: 2 2 1 1;
        3: 3 4 1 2;
        33: 3 2 2 4;
        4000: 1 1 0 1;
    }
}

#[test]
fn run_time_operands_give_usize() {
    let _: <Height as Window<Const<3>, Const<2>, Const<1>, Const<1>, Ceil>>::Out = 1usize;
    let _: <Const<50_257> as Window<usize, Const<2>, Const<1>>>::Out = 1usize;
    let _: <usize as TransposedWindow<Const<3>, Const<2>, Const<1>>>::Out = 1usize;
}
