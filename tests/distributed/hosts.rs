//! What ranks make of their host: its cores, its devices and its network.

use std::time::{Duration, Instant};

use tensure::distributed::DataParallel;
use tensure::ops::custom_op;
use tensure::prelude::*;
use tensure_kernels::cpu::sharing;

use crate::common::{example, printed, skip};
use crate::job::{Job, as_rank, mpirun};

#[test]
fn ranks_share_out_the_cores() {
    as_rank(|world, scene| {
        let own = Cpu::default().tensor(rayon::current_num_threads() as i64);
        let threads = world.all_gather(&own).stack().to_vec();
        assert_eq!((world.local_rank(), world.local_size()), (world.rank(), world.size()));
        assert_eq!(threads.iter().sum::<i64>().to_string(), scene, "{threads:?}");
        Ok(())
    });
    let cores = std::thread::available_parallelism().unwrap().get();
    if cores != sharing::cores().len() {
        return skip("this process has a quota of processor time");
    }
    // Open MPI binds one or two ranks to one core each, unless it is told not to.
    for ranks in [1, 2, 3] {
        let Some(job) = Job::new(ranks, &cores.max(ranks).to_string()) else { return };
        job.succeeds();
    }
    Job::new(2, "6").unwrap().env("RAYON_NUM_THREADS", "3").succeeds();
    if cfg!(target_os = "linux") {
        Job::new(1, "1")
            .unwrap()
            .options(&["--use-hwthread-cpus", "--bind-to", "hwthread"])
            .succeeds();
    }
}

#[cfg(feature = "opencl")]
#[test]
fn ranks_share_out_the_devices() {
    as_rank(|world, _| {
        assert_eq!(OpenCl::devices()?.len(), 2);
        assert_eq!(OpenCl::default().info().index, world.rank() % 2);
        assert_eq!(OpenCl::by_index(1)?.info().index, 1);
        Ok(())
    });
    let Some(_) = crate::common::opencl() else { return };
    if !matches!(&OpenCl::devices().unwrap()[..], [one] if one.platform.starts_with("Portable")) {
        return skip("it needs PoCL, which can pose as two devices, and no other driver");
    }
    let Some(job) = Job::new(3, "") else { return };
    job.env("POCL_DEVICES", "basic basic").env("TENSURE_OPENCL_DEVICE", "").succeeds();
}

/// The bytes that this process has read, from sockets too, on a system that tells.
fn bytes_read() -> Option<usize> {
    let figures = std::fs::read_to_string("/proc/self/io").ok()?;
    figures.lines().find_map(|line| line.strip_prefix("rchar: ")?.parse().ok())
}

/// The backward pass stops halfway, and goes on only once the first bucket's sum has come.
#[test]
fn gradients_travel_during_the_backward_pass() {
    as_rank(|world, _| {
        let dev = Cpu::default();
        let mut model = [(); 2].map(|()| Param::new(&dev.ones::<Rank1<{ 2 << 20 }>, f32>()));
        let mut parallel = DataParallel::new(world, &dev, &mut model);
        let (before, start) = (bytes_read().unwrap(), Instant::now());
        let waiting = custom_op(&model[0].tensor(), Tensor::clone, move |gradient, _, _| {
            while bytes_read().unwrap() < before + (8 << 20) {
                assert!(start.elapsed().as_secs() < 100, "no bucket has come");
                std::thread::sleep(Duration::from_millis(20));
            }
            gradient.clone()
        });
        let loss = (waiting * model[1].tensor()).sum() * (1 + 2 * world.rank()) as f64;
        let gradient = parallel.backward(loss, 1).get(&model[1]);
        assert_eq!((gradient.min().item(), gradient.max().item()), (2.0, 2.0));
        Ok(())
    });
    if bytes_read().is_none_or(|bytes| bytes == 0) {
        return skip("the system does not count the bytes that a process reads");
    }
    let Some(job) = Job::new(2, "") else { return };
    job.env("OMPI_MCA_btl", "self,tcp").succeeds();
}

#[test]
fn two_ranks_learn_fashion_mnist() {
    if !std::path::Path::new("/usr/share/datasets/fashion-mnist").exists() {
        return skip("dataset-fashion-mnist is not installed");
    }
    let folder = tempfile::tempdir().unwrap();
    let Some((mut job, program)) = mpirun(2).zip(example("fashion_mnist")) else { return };
    job.current_dir(folder.path()).arg(program.get_program());
    let output = printed(job.args(["--model", "mlp", "--epochs", "5"]));
    let accuracies = output.lines().filter_map(|line| line.strip_prefix("test accuracy: "));
    // The test of one process asks the same.
    let accuracies = Vec::from_iter(accuracies.map(|text| text.trim().parse::<f64>().unwrap()));
    assert!(matches!(accuracies[..], [accuracy] if accuracy >= 0.87), "{output}");
}
