//! A long softmax row and a crowded scatter fill a GPU, and give the same bits each run.

use tensure::prelude::*;
use tensure::{Profile, profile};

use crate::common::{assert_close, both_families, noise};

/// The work-groups of each launch whose kernel has one of these in its name.
fn work_groups(report: &Profile, names: &[&str]) -> Vec<u64> {
    let launches = report.launches().iter();
    let named = launches.filter(|run| names.iter().any(|name| run.kernel.contains(name)));
    named.map(|run| run.work_groups).collect()
}

fn is_gpu(dev: &OpenCl) -> bool {
    dev.family() == tensure::opencl::KernelFamily::Gpu
}

/// Softmax, its logarithm and a loss, each followed by its gradient.
fn of_rows<E: Float, D: Device>(dev: &D, values: &[f32], rows: usize) -> Vec<Vec<f64>> {
    let shape = (rows, values.len() / rows);
    let x = dev.tensor_from_vec(values, shape).to_dtype::<E>().trace();
    let upstream = dev.tensor_from_vec(noise::<f32>(9, values.len()), shape).to_dtype::<E>();
    let read = |x: &Tensor<(usize, usize), E, D>| x.to_dtype::<f64>().to_vec();
    let mut results = Vec::new();
    for y in [x.softmax(Axis::<1>) * shape.1 as f64, x.log_softmax(Axis::<1>)] {
        results.extend([read(&y), read(&y.backward_with(&upstream).get(&x))]);
    }
    let loss = cross_entropy(&x, &dev.tensor(vec![shape.1 as i64 - 2; rows]));
    results.push(loss.to_dtype::<f64>().to_vec());
    results.push(read(&(loss.backward().get(&x) * shape.1 as f64)));
    results
}

#[test]
fn one_long_row_is_shared_by_many_groups() {
    for dev in both_families() {
        let (len, least) = if is_gpu(&dev) { (49_152, 100) } else { (300_001, 16) };
        let values = noise::<f32>(1, len);
        let (found, report) = profile(&dev, || of_rows::<f32, _>(&dev, &values, 1));
        let groups =
            work_groups(&report, &["softmax", "pieces", "entropy_forward", "entropy_backward"]);
        assert!(groups.len() == 12 && groups.iter().all(|&count| count >= least), "{groups:?}");
        assert!(found == of_rows::<f32, _>(&dev, &values, 1));
        for (found, expected) in found.iter().zip(of_rows::<f64, _>(&Cpu::default(), &values, 1)) {
            assert_close(found, &expected, 1e-4, dev.family());
        }
    }
}

#[test]
fn pieces_of_a_row_may_be_masked_or_not_finite() {
    for dev in both_families() {
        let len = if is_gpu(&dev) { 5003 } else { 270_001 };
        let mut values = noise::<f32>(2, 5 * len);
        values[..len - 7].fill(f32::NEG_INFINITY);
        values[len..2 * len].fill(f32::NEG_INFINITY);
        (values[2 * len + 600], values[4 * len - 1]) = (f32::INFINITY, f32::NAN);
        values[4 * len + len / 2] = 3e38;
        let on_host = Cpu::default().tensor_from_vec(values, (5, len));
        let (found, expected) = (on_host.to_device(&dev).flip(Axis::<1>), on_host.flip(Axis::<1>));
        let [found, expected] = [
            [found.softmax(Axis::<1>).to_vec(), found.log_softmax(Axis::<1>).to_vec()],
            [expected.softmax(Axis::<1>).to_vec(), expected.log_softmax(Axis::<1>).to_vec()],
        ];
        assert_close(&found.concat(), &expected.concat(), 1e-5, dev.family());
    }
}

#[test]
fn a_crowded_scatter_is_shared_by_many_groups() {
    const LEN: usize = 450_001;
    // Runs that end inside, and at the edges of, the blocks of each level.
    let ends = [1, 64, 127, 4096, 4160, 12_289, 262_144 + 100_000];
    let place = |i: usize| ends.iter().filter(|&&end| i * 7919 % LEN >= end).count();
    let (index, values) = (Vec::from_iter((0..LEN).map(|i| place(i) as i64)), noise::<f32>(3, LEN));
    let (mut sums, mut greatest, mut last) = ([0f64; 9], [0f32; 9], [0f32; 9]);
    let mut counts = [0f32; 9];
    for (&at, &value) in index.iter().zip(&values) {
        let at = at as usize;
        (sums[at], counts[at]) = (sums[at] + f64::from(value), counts[at] + 1.);
        (greatest[at], last[at]) = (greatest[at].max(value), value);
    }
    for dev in both_families() {
        let (index, values) = (dev.tensor(index.clone()), dev.tensor(values.clone()));
        let zeros = dev.zeros_like::<_, f32>((9,));
        let add = |index, values| zeros.scatter_add(Axis::<0>, index, values).to_vec();
        let (found, report) = profile(&dev, || add(&index, &values));
        let groups = work_groups(&report, &["scatter"]);
        assert!(groups.len() == 4 && groups[0] >= 100 && groups[3] >= 100, "{groups:?}");
        assert!(found == add(&index, &values));
        assert_close(&found, &sums.map(|sum| sum as f32), 1e-3, dev.family());

        let (ones, one_place) = (dev.ones_like((LEN,)), dev.full_like((LEN,), 8i64));
        assert_eq!(add(&index, &ones), counts);
        assert_eq!(add(&one_place, &ones)[7..], [0., LEN as f32]);
        assert_eq!(zeros.scatter_max(Axis::<0>, &index, &values, true).to_vec(), greatest);
        assert_eq!(zeros.scatter(Axis::<0>, &index, &values).to_vec(), last);
    }
}
