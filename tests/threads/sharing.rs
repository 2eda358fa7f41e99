//! Several threads run one frozen model, from its very first call.

use std::sync::Barrier;

use rayon::prelude::*;
use tensure::prelude::*;

use crate::model::{Model, Request};
use crate::on_every_device;

on_every_device!(plain_threads_share_a_model, rayon_jobs_share_a_model);

/// Each round is another race to pack the weights.
const ROUNDS: usize = 4;

fn plain_threads_share_a_model<D: Device + Default>(dev: &D) {
    let requests = Request::several();
    for _ in 0..ROUNDS {
        let (model, start) = (Model::frozen(dev), Barrier::new(requests.len()));
        std::thread::scope(|scope| {
            for (number, request) in requests.iter().enumerate() {
                let (model, start) = (&model, &start);
                let dev = if number % 2 == 0 { dev.clone() } else { D::default() };
                scope.spawn(move || {
                    start.wait();
                    request.serve(model, &dev);
                    no_grad(|| request.serve(model, &dev));
                    request.serve(model, &dev);
                });
            }
        });
    }
}

/// The jobs outnumber the threads, and their kernels ask the same pool for help.
fn rayon_jobs_share_a_model<D: Device>(dev: &D) {
    let requests = Request::several();
    let pool = rayon::ThreadPoolBuilder::new().num_threads(4).build().unwrap();
    for _ in 0..ROUNDS {
        let model = Model::frozen(dev);
        let jobs = requests.par_iter().chain(&requests).with_max_len(1);
        pool.install(|| jobs.for_each(|request| request.serve(&model, dev)));
    }
}
