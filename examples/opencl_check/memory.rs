//! Cases for copying, random numbers and optimizer steps.

use tensure::prelude::*;

use crate::trial::{Case, Trial};

pub fn cases<D: Device>(t: &mut Trial<D>) {
    t.case("copy bool", copy::<bool, D>);
    t.case("copy f16", copy::<f16, D>);
    t.case("copy f32", copy::<f32, D>);
    t.case("copy i64", copy::<i64, D>);
    t.case("copy Complex64", copy::<Complex64, D>);
}

fn copy<E: Element, D: Device>(t: &mut Case<D>) {
    let shape = (t.size(5, 301), t.size(19, 203));
    let elements = t.data::<_, E>(shape).to_vec();
    t.values(&t.dev.tensor_from_strided(&elements, shape, &[1, shape.0 as isize], 0));
    t.values(&t.dev.ones_like::<_, E>(shape));
}
