//! Cases for attention.

use tensure::prelude::*;

use crate::trial::{Case, Trial};

pub fn cases<D: Device>(t: &mut Trial<D>) {
    t.case("causal", |t| {
        let sizes =
            [t.size(1, 3), 1, t.size(17, 200), t.size(18, 230), t.size(2, 64), t.size(2, 64)];
        t.gradients(attend::<f32, D>(t, sizes, false))
    });
    t.case("masks", |t| {
        t.gradients(attend::<f32, D>(
            t,
            [1, 2, t.size(4, 70), t.size(5, 90), t.size(17, 80), 3],
            true,
        ))
    });
    t.case("large tile", |t| {
        t.values(&attend::<f32, D>(t, [1, 1, 4, t.size(33, 700), 1, 1], false))
    });
    t.case("one query", |t| {
        let sizes =
            [t.size(1, 4), t.size(1, 3), 1, t.size(9, 1500), t.size(17, 64), t.size(17, 72)];
        t.values(&no_grad(|| attend::<f32, D>(t, sizes, true)))
    });
    t.case("one query, split", |t| {
        t.values(&no_grad(|| attend::<f32, D>(t, [1, 1, 2, t.size(65, 9000), 2, 3], true)))
    });
    t.case("no keys", |t| t.gradients(attend::<f32, D>(t, [1, 1, 2, 0, 2, 2], true)));
    t.case("f64", |t| t.gradients(attend::<f64, D>(t, [1, 1, 2, t.size(3, 150), 2, 2], true)));
    t.case("f16", |t| t.gradients(attend::<f16, D>(t, [1, 1, 2, t.size(3, 150), 2, 2], true)));
}

/// Causal attention whose query heads share one key head.
fn attend<E: Float, D: Device>(
    t: &Case<D>,
    [batch, heads, queries, keys, width, value_width]: [usize; 6],
    masked: bool,
) -> Tensor<(usize, usize, usize, usize), E, D> {
    let mut settings = Attention::new().causal();
    if masked {
        settings = settings.key_mask(&t.data((batch, keys))).mask(&t.data((queries, keys)));
        settings = settings.bias(&t.input((heads, queries, keys)));
    }
    let k = t.input((batch, Const::<1>, keys, width));
    let v = t.input((batch, Const::<1>, keys, value_width));
    t.input((batch, heads, queries, width)).grouped_query_attention(&k, &v, settings)
}
