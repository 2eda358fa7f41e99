//! Checkpoints of a job: after a kill, and with another number of ranks.

use std::path::{Path, PathBuf};

use tensure::ErrorKind;
use tensure::distributed::{DataParallel, World};
use tensure::prelude::*;

use crate::common::{assert_close, assert_error};
use crate::failures::be_killed;
use crate::job::{Job, as_rank};
use crate::training::{Net, assert_same_bits, loader, weights};

const FOLDER: &str = "TENSURE_TEST_FOLDER";

/// Twenty steps with a checkpoint after every third, which resume from the file `name`.
fn train(world: &World, name: &Path, dropout: f64, kill_at: u64) -> tensure::Result<Vec<f32>> {
    let dev = Cpu::default();
    let (mut loader, mut model) = (loader(&dev).sharded(world), Net::new(&dev));
    let (mut optimizer, dropout) = (Sgd::new(0.1).momentum(0.9), Dropout::new(dropout));
    let mut parallel = DataParallel::new(world, &dev, &mut model);
    let parts: &mut [(_, &mut dyn tensure::io::State)] =
        &mut [("optimizer", &mut optimizer), ("loader", &mut loader)];
    world.resume_checkpoint(name, &dev, &mut model, parts)?;
    println!("\nstarts after {} steps", optimizer.steps());
    for _ in loader.position().epoch..5 {
        for (mut x, labels) in loader.epoch() {
            // The ranks draw different numbers of times.
            for _ in 0..=world.rank() {
                x = dropout.forward(&x);
            }
            let gradients = parallel.backward(model.loss(&x, &labels), labels.numel());
            optimizer.step(&mut model, &gradients)?;
            if optimizer.steps() == kill_at && world.rank() == 1 {
                be_killed();
            }
            if optimizer.steps() % 3 == 0 {
                let parts: &[(_, &dyn tensure::io::State)] =
                    &[("optimizer", &optimizer), ("loader", &loader)];
                world.save_checkpoint(name, &dev, &model, parts)?;
            }
        }
    }
    assert_same_bits(world, &weights::<Cpu>(&model));
    Ok(weights::<Cpu>(&model))
}

fn folder() -> PathBuf {
    std::env::var_os(FOLDER).unwrap().into()
}

/// Kills one of two ranks in step 11, and gives what `ranks` ranks print when they resume.
fn kill_and_resume(folder: &Path, ranks: usize) -> Option<String> {
    Job::new(2, "kill")?.env(FOLDER, folder).fails(&["signal 9"]);
    let saved = Checkpoint::open(folder.join("run")).unwrap().part("optimizer").unwrap();
    assert_eq!(saved.value::<u64>("steps").unwrap(), 9);
    std::fs::copy(folder.join("run"), folder.join("copy")).unwrap();
    Some(Job::new(ranks, "resume")?.env(FOLDER, folder).succeeds())
}

#[test]
fn a_killed_job_resumes_to_the_same_bits_with_dropout() {
    as_rank(|world, scene| {
        let resumed =
            train(world, &folder().join("run"), 0.2, if scene == "kill" { 11 } else { 0 })?;
        assert_eq!(resumed, train(world, &folder().join("unbroken"), 0.2, 0)?);
        faults_reach_every_rank(world);
        Ok(())
    });
    let folder = tempfile::tempdir().unwrap();
    let Some(output) = kill_and_resume(folder.path(), 2) else { return };
    assert_eq!(output.matches("starts after 9 steps").count(), 2);
}

#[test]
fn a_killed_job_resumes_with_another_number_of_ranks() {
    as_rank(|world, scene| {
        let resumed =
            train(world, &folder().join("run"), 0.0, if scene == "kill" { 11 } else { 0 })?;
        let dev = Cpu::default();
        let mut alone = Param::new(&dev.zeros_like((resumed.len(),)));
        alone.load(folder().join("alone.safetensors"))?;
        assert_close::<_, f32>(&resumed, &alone.tensor().to_vec(), 1e-5, "three ranks");
        Ok(())
    });
    let folder = tempfile::tempdir().unwrap();
    let alone = |name| World::run(|world| train(world, &folder.path().join(name), 0.0, 0)).unwrap();
    let unbroken = alone("unbroken");
    let expected = Cpu::default().tensor_from_vec(unbroken.clone(), (unbroken.len(),));
    Param::new(&expected).save(folder.path().join("alone.safetensors")).unwrap();
    let Some(output) = kill_and_resume(folder.path(), 3) else { return };
    assert_eq!(output.matches("starts after 9 steps").count(), 3);
    assert_close(&alone("copy"), &unbroken, 1e-5, "one rank");
}

fn faults_reach_every_rank(world: &World) {
    let (dev, rank) = (Cpu::default(), world.rank());
    let mut model = Linear::<1, 1>::new(&dev);
    let kind = [ErrorKind::Io, ErrorKind::Distributed][rank];
    let nowhere = folder().join("missing/run");
    assert_error(world.save_checkpoint(nowhere, &dev, &model, &[]), kind, &["missing"]);

    // As on hosts that share no folder.
    let own = folder().join(format!("host{rank}"));
    world.save_checkpoint(&own, &dev, &model, &[]).unwrap();
    assert_eq!(own.exists(), rank == 0);
    let result = world.resume_checkpoint(&own, &dev, &mut model, &mut []);
    assert_error(result, ErrorKind::Distributed, &["rank 1 has no such file", "every host"]);
}
