//! Cases for the elementwise kernels.

use tensure::prelude::*;

use crate::trial::Trial;

pub fn cases<D: Device>(_: &mut Trial<D>) {}
