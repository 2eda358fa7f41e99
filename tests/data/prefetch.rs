//! A dataset of the user's own, with and without a thread that runs ahead.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::mpsc::channel;

use tensure::data::{Position, Rows};
use tensure::prelude::*;
use tensure::{Error, ErrorKind, Result};

use crate::common::assert_error;

/// A hundred rows whose batches are their own numbers and seed. It shows each row to a function.
struct Probe<F>(F);

impl<F: Fn(usize) -> Result<()>> Dataset for Probe<F> {
    type Batch<B: Dim> = (Vec<usize>, u64);

    fn len(&self) -> usize {
        100
    }

    fn batch<B: Dim>(&self, rows: Rows<B>) -> Result<Self::Batch<B>> {
        rows.iter().try_for_each(&self.0)?;
        Ok((rows.indices().to_vec(), rows.seed()))
    }
}

#[test]
fn the_batches_and_their_seeds_are_the_same() {
    let run = |depth| {
        let mut loader = Loader::new(Probe(|_| Ok(())), 8).shuffled(4).prefetch(depth);
        (0..2).flat_map(|_| loader.epoch()).collect::<Vec<_>>()
    };
    let direct = run(0);
    for depth in [1, 2, 50] {
        assert_eq!(run(depth), direct);
    }
    let seeds: std::collections::HashSet<_> = direct.iter().map(|batch| batch.1).collect();
    assert_eq!(seeds.len(), 26);
}

#[test]
fn an_error_arrives_at_its_batch_and_is_not_consumed() {
    let unreadable =
        |row| if row == 25 { Err(Error::new(ErrorKind::Io, "bad row")) } else { Ok(()) };
    for depth in [0, 4] {
        let mut loader = Loader::new(Probe(unreadable), 10).prefetch(depth);
        let mut results: Vec<_> = loader.try_epoch().collect();
        assert_error(results.pop().unwrap(), ErrorKind::Io, &["epoch: bad row"]);
        assert!(results.len() == 2 && results.iter().all(Result::is_ok));
        assert_eq!(loader.position(), Position::new(0, 2));

        let panic = catch_unwind(AssertUnwindSafe(|| loader.epoch().count())).unwrap_err();
        assert_eq!(panic.downcast_ref::<String>().unwrap(), "epoch: bad row");
    }
}

#[test]
fn a_panic_arrives_at_its_batch() {
    for depth in [0, 4] {
        let data = Probe(|row| if row == 25 { panic!("cursed row") } else { Ok(()) });
        let mut loader = Loader::new(data, 10).prefetch(depth);
        assert_eq!(loader.epoch().take(2).count(), 2);
        let panic = catch_unwind(AssertUnwindSafe(|| loader.epoch().count())).unwrap_err();
        assert_eq!(panic.downcast_ref::<&str>(), Some(&"cursed row"));
        assert_eq!(loader.position(), Position::new(0, 2));
    }
}

#[test]
fn the_thread_runs_ahead_by_the_depth_and_stops_with_its_epoch() {
    let (sender, made) = channel();
    let data = Arc::new(Probe(move |row| sender.send(row).or(Ok(()))));
    let mut loader = Loader::new(data.clone(), 1).prefetch(3);
    let mut epoch = loader.epoch();
    assert_eq!(epoch.next().unwrap().0, [0]);
    assert_eq!(made.iter().take(4).collect::<Vec<_>>(), [0, 1, 2, 3]);
    assert_eq!(loader.position(), Position::new(0, 1));
    drop((epoch, loader));
    assert_eq!((Arc::strong_count(&data), made.try_iter().count()), (1, 0));
}
