//! Cases for the indexing kernels.

use tensure::prelude::*;

use crate::trial::Trial;

pub fn cases<D: Device>(t: &mut Trial<D>) {
    t.case("embedding", |t| {
        let table = t.input::<_, f32>((11, t.size(7, 300)));
        let tokens = t.indices((2, t.size(20, 1000)), 11);
        t.gradients(table.index_select(Axis::<0>, &tokens));
        t.out_of_range(table.try_index_select(Axis::<0>, &t.dev.full_like(&tokens, -1)));
    });
    t.case("gather and scatter", |t| {
        let (rows, count) = (t.size(3, 200), t.size(19, 500));
        let (x, values) = (t.input::<_, f32>((rows, 13)), t.input((rows, count)));
        let index = t.indices((rows, count), 13);
        t.gradients(x.gather(Axis::<1>, &index));
        t.gradients(x.scatter(Axis::<1>, &index, &values));
        t.out_of_range(x.try_scatter_add(Axis::<1>, &t.dev.full_like(&index, 13), &values));
    });
    t.case("scatters that combine", |t| {
        let (rows, count) = (t.size(3, 200), t.size(19, 500));
        let (x, values) = (t.input::<_, f32>((rows, 13)), t.input((rows, count)));
        let index = t.indices((rows, count), 13);
        t.gradients(x.scatter_max(Axis::<1>, &index, &values, true));
        t.gradients(x.scatter_min(Axis::<1>, &index, &values, false));
    });
    t.case("scatters to few places", |t| {
        let count = t.size(2200, 30_000);
        let (x, values) = (t.input::<_, f32>((3, 2)), t.input((count, 2)));
        let index = t.indices((count,), 2);
        t.gradients(x.index_add(Axis::<0>, &index, &values));
        t.values(&x.scatter_max(Axis::<0>, &t.indices((count, 2), 2), &values, true));
    });
    t.case("running products and extremes", |t| {
        let x = t.input::<_, f32>((t.size(3, 200), 9));
        t.gradients(x.cumprod(Axis::<1>));
        t.gradients(x.cummax(Axis::<0>).0);
    });
    t.case("masks and searches", |t| {
        let x = t.data::<_, f32>((t.size(3, 200), t.size(7, 300)));
        t.values(&x.gt(0.0).nonzero());
        t.values(&x.sort(Axis::<1>, false).0.searchsorted(&x, true));
    });
    t.case("multinomial", |t| {
        let weights = t.data::<_, f32>((3, t.size(40, 5000))).abs();
        t.values(&weights.multinomial(20, true));
        t.values(&weights.multinomial(20, false));
    });
}
