//! Cases for the generated kernels. On a CPU driver only a large tensor waits, so even a small case is that large.

use tensure::ops::{Weight, linear};
use tensure::prelude::*;

use crate::trial::Trial;

pub fn cases<D: Device>(t: &mut Trial<D>) {
    t.case("a fused chain, into a region", |t| {
        let x = t.data::<_, f32>((t.size(131, 1300), 253));
        t.values(&fused(|| {
            (x.gt(0.5).choose(&x * &x, 1.0), x.flip(Axis::<1>) + &x).concat_along(Axis::<1>)
        }));
    });
    t.case("fused rows", |t| {
        let x = t.data::<_, f32>((t.size(33, 700), 1001));
        t.values(&fused(|| &x - (&x * 0.5).mean_along(Keep(Axis::<1>)).broadcast_like(&x)));
    });
    t.case("fused columns and totals", |t| {
        let x = t.data::<_, f32>((2, t.size(331, 3001), 50));
        t.values(&fused(|| x.square().mean_along(Axis::<1>)));
        t.values(&fused(|| x.square().max()));
    });
    for (name, len) in [("aligned", 20), ("unaligned", 17)] {
        t.case(format!("layers of one row, {name}"), |t| {
            let (results, len) = (t.size(3, 1500), t.size(len, 30 * len + 4));
            let (x, scale) = (t.data::<_, f32>((1, len)), t.data((len,)));
            let [gate, up] = [(); 2].map(|()| Weight::new(&(t.data((results, len)) * 0.1)));
            let bias = t.data((results,));
            t.values(&fused(|| {
                let normed = x.layer_norm(Some(&scale), Some(&scale), 1e-5);
                linear(&normed, &gate, Some(&bias)).silu() + linear(&normed, &up, None)
            }));
        });
    }
}
