//! The OpenCL device itself: choosing it, sharing it, its cache, and each way that it can fail.
#![cfg(feature = "opencl")]

#[path = "../common/mod.rs"]
mod common;
mod for_gpus;

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use common::{assert_error, opencl, skip};
use tensure::ErrorKind;
use tensure::opencl::{DeviceKind, KernelFamily, Options};
use tensure::prelude::*;

/// Drivers and settings are read once, or from the environment, so some tests run again in a child.
fn is_child() -> bool {
    std::env::var_os("TENSURE_TEST_CHILD").is_some()
}

fn spawn_child(variables: &[(&str, &dyn AsRef<OsStr>)]) -> Child {
    let test = std::thread::current().name().expect("a test's thread has its name").to_owned();
    Command::new(std::env::current_exe().unwrap())
        .args(["--exact", &test, "--nocapture"])
        .env("TENSURE_TEST_CHILD", "1")
        .envs(variables.iter().map(|(name, value)| (name, value.as_ref())))
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap()
}

/// What a child that passes writes to standard error.
fn finish(child: Child) -> String {
    let output = child.wait_with_output().unwrap();
    let [out, log] = [output.stdout, output.stderr].map(|text| String::from_utf8(text).unwrap());
    assert!(output.status.success() && out.contains("1 passed"), "{out}\n{log}");
    log
}

/// For tests that use PoCL's own settings to make it fail.
fn is_pocl_alone() -> bool {
    let Some(_) = opencl() else { return false };
    let devices = OpenCl::devices().unwrap();
    let alone = devices.iter().all(|device| device.platform == "Portable Computing Language");
    if !alone {
        skip("it needs PoCL as the only driver");
    }
    alone
}

fn transposes(dev: &OpenCl) -> tensure::Result<()> {
    let x = dev.try_tensor([[1f32, 2.], [3., 4.]])?;
    assert_eq!(x.transpose().try_array()?, [[1., 3.], [2., 4.]]);
    Ok(())
}

#[test]
fn devices_are_chosen_by_index_or_name() {
    let Some(default) = opencl() else { return };
    let devices = OpenCl::devices().unwrap();
    for (index, info) in devices.iter().enumerate() {
        assert_eq!(OpenCl::by_index(index).unwrap().info().name, info.name);
        let named = OpenCl::by_name(&info.name.to_uppercase()).unwrap();
        assert!(named.info().name.contains(&info.name));
    }
    let listed = [&*devices[0].name, "choose one of"];
    assert_error(OpenCl::by_index(devices.len()), ErrorKind::Device, &listed);
    assert_error(OpenCl::by_name("no such maker"), ErrorKind::Device, &listed);
    assert_error(
        OpenCl::with_options(Options::default().max_work_group(0)),
        ErrorKind::Argument,
        &["0"],
    );
    if std::env::var_os("TENSURE_OPENCL_KERNELS").is_none() {
        assert_eq!(default.family() == KernelFamily::Cpu, default.info().kind == DeviceKind::Cpu);
    }
}

#[test]
fn the_environment_gives_what_the_code_leaves_unset() {
    if is_child() {
        assert_error(OpenCl::try_default(), ErrorKind::Device, &["index 99"]);
        assert_eq!(OpenCl::by_index(0).unwrap().family(), KernelFamily::Gpu);
    } else if opencl().is_some() {
        finish(spawn_child(&[
            ("TENSURE_OPENCL_DEVICE", &"99"),
            ("TENSURE_OPENCL_KERNELS", &"gpu"),
        ]));
    }
}

#[test]
fn a_misspelt_setting_is_an_error() {
    if is_child() {
        let parts = ["TENSURE_OPENCL_KERNELS", "fast", "`gpu` or `cpu`"];
        return assert_error(OpenCl::try_default(), ErrorKind::Argument, &parts);
    }
    finish(spawn_child(&[("TENSURE_OPENCL_KERNELS", &"fast")]));
}

#[test]
#[cfg(target_os = "linux")]
fn a_program_runs_without_the_opencl_library() {
    if is_child() {
        assert_eq!(Cpu::default().tensor([1f32, 2.]).sum().item(), 3.);
        let parts = ["cannot load the OpenCL library", "ocl-icd-libopencl1", "`Cpu`"];
        return assert_error(OpenCl::try_default(), ErrorKind::Device, &parts);
    }
    // The dynamic linker stops at the first file of this name, even one that it cannot load.
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("libOpenCL.so.1"), "").unwrap();
    finish(spawn_child(&[("LD_LIBRARY_PATH", &folder.path()), ("OPENCL_DYLIB_PATH", &"/missing")]));
}

#[test]
fn no_driver_is_an_error_that_says_what_to_install() {
    if is_child() {
        let parts = ["no OpenCL driver", "pocl-opencl-icd"];
        assert_error(OpenCl::devices(), ErrorKind::Device, &parts);
    } else if is_pocl_alone() {
        let empty = tempfile::tempdir().unwrap();
        finish(spawn_child(&[("OCL_ICD_VENDORS", &empty.path())]));
    }
}

#[test]
fn a_driver_without_devices_is_named() {
    if is_child() {
        let parts = ["Portable Computing Language", "no device", "clinfo"];
        assert_error(OpenCl::try_default(), ErrorKind::Device, &parts);
    } else if is_pocl_alone() {
        finish(spawn_child(&[("POCL_DEVICES", &"none")]));
    }
}

#[test]
fn a_failed_build_gives_the_log_and_spoils_nothing_else() {
    if is_child() {
        let dev = OpenCl::default();
        for _ in 0..2 {
            let parts = ["failed to build region.cl", "driver", "error"];
            assert_error(transposes(&dev), ErrorKind::Device, &parts);
        }
        assert_eq!(dev.tensor([1i64, 2]).array(), [1, 2]);
    } else if is_pocl_alone() {
        finish(spawn_child(&[
            ("POCL_EXTRA_BUILD_FLAGS", &"-Dlocate=1"),
            ("TENSURE_OPENCL_CACHE", &"off"),
        ]));
    }
}

#[test]
fn without_fp64_doubles_are_refused_and_floats_work() {
    let Some(_) = opencl() else { return };
    let dev = OpenCl::with_options(Options::default().fp64(false)).unwrap();
    assert!(!dev.supports_f64());
    let parts = ["fp64", "to_dtype", &dev.info().name];
    assert_error(dev.try_tensor([1f64]), ErrorKind::Device, &parts);
    assert_error(dev.try_zeros::<Rank1<2>, Complex64>(), ErrorKind::Device, &parts);
    assert_error(dev.tensor([1f32]).try_to_dtype::<f64>(), ErrorKind::Device, &parts);
    transposes(&dev).unwrap();
}

#[test]
fn a_buffer_over_the_limit_is_an_error_with_both_sizes() {
    let Some(dev) = opencl() else { return };
    let limit = dev.info().max_allocation;
    let len = limit as usize / 4 + 1;
    let huge = |len: usize| dev.tensor_from_strided([1f32], (len,), &[0], 0).try_contiguous();
    let parts = [&*(4 * len).to_string(), &limit.to_string(), "smaller batch"];
    assert_error(huge(len), ErrorKind::Memory, &parts);
    assert_error(huge(isize::MAX as usize), ErrorKind::Memory, &[&limit.to_string()]);
    transposes(&dev).unwrap();
}

fn with_cache(folder: &Path) -> Child {
    spawn_child(&[("TENSURE_OPENCL_CACHE", &folder), ("TENSURE_OPENCL_LOG", &"on")])
}

/// Whether a child's one program came from the cache.
fn loaded(child: Child) -> bool {
    let log = finish(child);
    assert_ne!(log.contains("tensure: loaded"), log.contains("tensure: built"), "{log}");
    log.contains("tensure: loaded")
}

fn only_file(folder: &Path) -> PathBuf {
    let files: Vec<_> = fs::read_dir(folder).unwrap().map(|file| file.unwrap().path()).collect();
    assert_eq!(files.len(), 1, "{files:?}");
    files[0].clone()
}

#[test]
fn the_cache_is_used_and_mended() {
    let Some(dev) = opencl() else { return };
    if is_child() {
        return transposes(&dev).unwrap();
    }
    let folder = tempfile::tempdir().unwrap();
    let folder = &folder.path().join("not yet made");
    assert!(!loaded(with_cache(folder)));
    assert!(loaded(with_cache(folder)));
    let file = only_file(folder);
    let good = fs::read(&file).unwrap();
    let mut flipped = good.clone();
    flipped[good.len() / 2] ^= 1;
    for damaged in [&flipped, &good[..good.len() / 2], &good[..8], &[]] {
        fs::write(&file, damaged).unwrap();
        assert!(!loaded(with_cache(folder)));
    }
    assert!(loaded(with_cache(folder)));
    // A file where the folder should be: nothing can be kept, and the program still runs.
    assert!(!loaded(with_cache(&file)));
}

#[test]
fn processes_fill_one_cache_at_the_same_time() {
    let Some(dev) = opencl() else { return };
    if is_child() {
        return transposes(&dev).unwrap();
    }
    let folder = tempfile::tempdir().unwrap();
    let children: Vec<_> = (0..4).map(|_| with_cache(folder.path())).collect();
    assert!(children.into_iter().map(loaded).filter(|loaded| !loaded).count() >= 1);
    assert_eq!(only_file(folder.path()).extension().unwrap(), "bin");
    assert!(loaded(with_cache(folder.path())));
}

#[test]
fn threads_share_a_device_and_its_tensors() {
    let Some(dev) = opencl() else { return };
    let twice = dev.tensor([[2f32, 0.], [0., 2.]]);
    std::thread::scope(|scope| {
        for thread in 0..6 {
            let (twice, dev) =
                (&twice, if thread % 2 == 0 { dev.clone() } else { OpenCl::default() });
            scope.spawn(move || {
                for round in 0..60 {
                    let (rows, value) = (3 + 7 * round, (thread * 100 + round) as f32);
                    let x = dev.tensor_from_vec(vec![value; 2 * rows], (rows, Const::<2>));
                    let y = x.matmul(twice).matmul(twice).transpose();
                    assert_eq!(y.to_vec(), vec![4. * value; 2 * rows]);
                }
            });
        }
    });
}

#[test]
fn a_long_queue_keeps_its_order_and_its_uploads() {
    let Some(dev) = opencl() else { return };
    let mut elements = [0i64; 40];
    let mut total = dev.tensor(elements);
    for step in 1..=9000 {
        elements.fill(step);
        total += dev.tensor(elements);
    }
    dev.empty_cache();
    assert_eq!(total.array(), [9000 * 9001 / 2; 40]);
}

#[test]
fn handles_share_memory_but_not_their_random_stream() {
    use tensure::kernels::Backend;
    let (Some(first), Some(second)) = (opencl(), opencl()) else { return };
    assert!(first.shares_memory_with(&second));
    first.seed(7);
    let seeds = [&first.clone(), &second].map(|dev| dev.random_stream().position().seed);
    assert_eq!(seeds, [7, 0]);
}

#[test]
fn gradients_cross_devices_in_both_directions() {
    let Some(dev) = opencl() else { return };
    let (cpu, weights) = (Cpu::default(), [[1f32, 10.], [100., 1000.]]);
    let x = cpu.tensor([[1f32, 2.], [3., 4.]]).trace();
    let y = dev.tensor([[5f32, 6.], [7., 8.]]).trace();
    let product = (x.transpose().to_device(&dev) * &y).transpose().to_device(&cpu);
    assert_eq!(product.array(), [[5., 14.], [18., 32.]]);
    let gradients = product.backward_with(&cpu.tensor(weights));
    assert_eq!(gradients.get(&x).array(), [[5., 70.], [600., 8000.]]);
    assert_eq!(gradients.get(&y).array(), [[1., 300.], [20., 4000.]]);
}

#[test]
fn a_bad_index_is_reported_once_at_the_next_read() {
    let (Some(dev), Some(other)) = (opencl(), opencl()) else { return };
    let (x, unrelated) = (dev.tensor([1f32, 2., 3.]), other.tensor([4f32, 5.]));
    let pick =
        |index: i64| x.try_gather(Axis::<0>, &dev.tensor([0, index])).expect("it is only queued");

    let picked = pick(3);
    assert_eq!(unrelated.array(), [4., 5.]);
    assert_error(picked.try_to_vec(), ErrorKind::Index, &["gather", "3 is out of range", "size 3"]);
    assert_eq!(pick(2).array(), [1., 3.]);

    drop(pick(i64::MIN));
    assert_error(dev.synchronize(), ErrorKind::Index, &[&i64::MIN.to_string()]);
    dev.synchronize().unwrap();

    let mixed = &unrelated + &pick(1 << 32);
    assert_error(mixed.try_to_vec(), ErrorKind::Index, &["4294967296"]);
    dev.synchronize().unwrap();
}

/// Runs this test in a child whose driver acts as `{name}_driver.c` says, and gives its log.
fn with_driver(name: &str, mode: &str) -> Option<String> {
    opencl()?;
    let folder = tempfile::tempdir().unwrap();
    let library = folder.path().join("driver.so");
    let source = &format!("{}/tests/opencl_device/{name}_driver.c", env!("CARGO_MANIFEST_DIR"));
    let arguments =
        ["-shared", "-fPIC", source, "-Wl,--no-as-needed", "-l:libOpenCL.so.1", "-ldl", "-o"];
    if !Command::new("cc")
        .args(arguments)
        .arg(&library)
        .status()
        .is_ok_and(|status| status.success())
    {
        skip("it needs a C compiler that finds libOpenCL.so.1");
        return None;
    }
    Some(finish(spawn_child(&[("OPENCL_DYLIB_PATH", &library), ("MODE", &mode)])))
}

#[test]
fn a_failed_flush_repeats_no_launch() {
    if is_child() {
        let mut x = OpenCl::default().tensor([0f32, 0.5]);
        (0..40).for_each(|_| x += 1.0);
        assert_eq!(x.array(), [40., 40.5]);
    } else if let Some(log) = with_driver("failing", "flush") {
        assert!(log.contains("failed flush") && log.matches("launch\n").count() == 40, "{log}");
    }
}

#[test]
fn a_reset_is_not_called_a_lack_of_memory() {
    if is_child() {
        let dev = OpenCl::default();
        let (x, parts) =
            (dev.tensor([1f32, 2.]) + 1.0, ["CL_OUT_OF_RESOURCES", "reset", "watchdog"]);
        assert_error(x.try_to_vec(), ErrorKind::Device, &parts);
        assert_error(dev.synchronize(), ErrorKind::Device, &parts);
    } else {
        with_driver("failing", "reset");
    }
}
