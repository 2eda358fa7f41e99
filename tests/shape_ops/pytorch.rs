//! Each operation against PyTorch.

use tensure::prelude::*;

use crate::common::fixtures::{Case, check};

crate::on_every_device!(parts, joins, axes, reshapes, padding, matrices);

type Block = Rank3<2, 3, 4>;

fn block<D: Device>(case: &mut Case<D>) -> Tensor<Block, f32, D> {
    case.input(0)
}

fn any<D: Device>(case: &mut Case<D>, position: usize) -> Tensor<DynShape, f32, D> {
    case.input(position)
}

fn parts<D: Device>(dev: &D) {
    check(dev, "shape", "slice", |case| block(case).slice(s![-1, NewAxis, 1.., ..=2;-2]));
    check(dev, "shape", "slice_assign", |case| {
        let mut x = block(case);
        x.slice_assign(s![1, .., 1..;2], &case.input(1));
        x
    });
    check(dev, "shape", "narrow", |case| block(case).narrow(Axis::<2>, -3, Const::<2>));
    check(dev, "shape", "select", |case| block(case).select(Axis::<1>, -2));
    check(dev, "shape", "split", |case| {
        let (head, tail) = block(case).split(Axis::<2>, (Const::<1>, Const::<3>));
        (tail, head).concat_along(Axis::<2>)
    });
    check(dev, "shape", "unbind", |case| block(case).unbind(Axis::<1>).stack());
    check(dev, "shape", "chunk", |case| {
        let mut chunks = any(case, 0).chunk(1, case.size("count"));
        chunks.reverse();
        chunks.concat_along(1)
    });
}

fn joins<D: Device>(dev: &D) {
    check(dev, "shape", "concat_along", |case| {
        (any(case, 0), any(case, 1), any(case, 0)).concat_along(case.int("axis"))
    });
    check(dev, "shape", "stack", |case| [block(case), case.input(1)].stack());
    check(dev, "shape", "stack_along", |case| {
        (block(case), case.input::<Block, f32>(1)).stack_along(Axis::<-2>)
    });
}

fn axes<D: Device>(dev: &D) {
    check(dev, "shape", "transpose", |case| block(case).transpose());
    check(dev, "shape", "permute", |case| block(case).permute(Axes3::<2, 0, 1>));
    check(dev, "shape", "squeeze", |case| case.input::<Rank3<2, 1, 4>, f32>(0).squeeze(Axis::<1>));
    check(dev, "shape", "unsqueeze", |case| block(case).unsqueeze(Axis::<-2>));
    check(dev, "shape", "flip", |case| block(case).flip(Axes2::<0, -1>));
    check(dev, "shape", "roll", |case| block(case).roll(Axis::<1>, case.int("shift")));
}

fn reshapes<D: Device>(dev: &D) {
    check(dev, "shape", "reshape", |case| block(case).reshape::<Rank2<4, 6>>());
    check(dev, "shape", "flatten", |case| block(case).flatten(Axis::<1>));
    check(dev, "shape", "unflatten", |case| block(case).unflatten(Axis::<-1>, (Const::<2>, 2)));
    check(dev, "shape", "broadcast", |case| {
        case.input::<Rank2<2, 4>, f32>(0).broadcast::<Block, _>()
    });
    check(dev, "shape", "expand", |case| {
        case.input::<Rank2<3, 1>, f32>(0).expand(Block::default())
    });
    check(dev, "shape", "repeat", |case| block(case).repeat(Axis::<1>, Const::<2>));
}

fn padding<D: Device>(dev: &D) {
    check(dev, "shape", "pad", |case| {
        let padding = match case.setting("mode").as_str().unwrap() {
            "reflect" => Padding::Reflect,
            "replicate" => Padding::Replicate,
            "circular" => Padding::Circular,
            _ => Padding::Constant(1.5),
        };
        block(case).pad(Axis::<-1>, (case.size("before"), case.size("after")), padding)
    });
}

fn matrices<D: Device>(dev: &D) {
    check(dev, "shape", "diagonal", |case| case.input::<Rank3<2, 3, 3>, f32>(0).diagonal());
    check(dev, "shape", "diagonal_at", |case| any(case, 0).diagonal_at(case.int("offset")));
    check(dev, "shape", "tril", |case| any(case, 0).tril(case.int("offset")));
    check(dev, "shape", "triu", |case| any(case, 0).triu(case.int("offset")));
}
