//! However a rank fails, the job ends and says why.

use std::process::Command;

use tensure::distributed::{DataParallel, World};
use tensure::ops::custom_op;
use tensure::prelude::*;
use tensure::{Error, ErrorKind};

use crate::job::{Job, as_rank};

/// Ends this process as the system does when memory runs out.
pub fn be_killed() -> ! {
    Command::new("sh").args(["-c", "kill -KILL $PPID"]).status().unwrap();
    wait_for_ever()
}

fn wait_for_ever() -> ! {
    loop {
        std::thread::park();
    }
}

#[test]
fn a_failing_rank_ends_the_job_with_its_message() {
    as_rank(|world, scene| {
        let dev = Cpu::default();
        let mut model = [(); 2].map(|()| Param::new(&dev.tensor(2f32)));
        let mut parallel = DataParallel::new(world, &dev, &mut model).bucket_bytes(0);
        let mut x = model[0].tensor();
        match (world.rank(), scene) {
            (0, "error" | "panic") => wait_for_ever(),
            (0, _) => {}
            (_, "error") => return Err(Error::new(ErrorKind::Io, "the disk is gone")),
            (_, "panic") => x = custom_op(&x, |x| x.clone(), |_, _, _| panic!("a bad rule")),
            (_, "return") => return Ok(()),
            (_, "exit") => std::process::exit(0),
            (_, "kill") => be_killed(),
            _ => wait_for_ever(),
        }
        parallel.try_backward(x * model[1].tensor(), 1).map(drop)
    });
    let scenes: [(_, &[_]); 6] = [
        ("error", &["rank 1 of 2 failed: the disk is gone"]),
        ("panic", &["rank 1 of 2 failed: a bad rule"]),
        ("return", &["rank 0 is at `backward`, and rank 1 at the end of the program"]),
        ("exit", &["rank 1", "exiting improperly"]),
        ("kill", &["rank 1", "signal 9"]),
        ("hang", &["rank 0 of 2 failed", "TENSURE_MPI_TIMEOUT"]),
    ];
    for (scene, parts) in scenes {
        let Some(job) = Job::new(2, scene) else { return };
        job.env("TENSURE_MPI_TIMEOUT", if scene == "hang" { "2" } else { "" }).fails(parts);
    }
}

#[test]
fn the_only_rank_gets_its_error_and_its_panic() {
    let failure = World::run(|_| Err::<(), Box<dyn std::error::Error>>("no data".into()));
    assert_eq!(failure.unwrap_err().to_string(), "no data");
    let panic = std::panic::catch_unwind(|| World::run::<(), Error>(|_| panic!("no luck")));
    assert_eq!(panic.unwrap_err().downcast_ref(), Some(&"no luck"));
}

#[test]
fn a_rank_that_cannot_reach_the_others_does_not_train_alone() {
    as_rank(|_, _| Ok(()));
    let launched = || Job::without_launcher("").env("PMI_SIZE", "2");
    launched().env("TENSURE_MPI_CHUNK", "big").fails(&["TENSURE_MPI_CHUNK", "\"big\""]);
    if !cfg!(feature = "mpi") {
        return launched().fails(&["built without Tensure's feature `mpi`"]);
    }
    // With this, Open MPI starts no daemon for a process that it takes to be alone.
    let job = launched().env("OMPI_MCA_ess_singleton_isolated", "1").env("OMPI_MCA_pml", "ob1");
    job.env("OMPI_MCA_btl", "self").fails(&["2 ranks were started, but MPI finds no other"]);
}
