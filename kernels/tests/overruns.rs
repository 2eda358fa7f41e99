//! Overruns made on purpose. `tests/memcheck` demands that each of its checks catches them.

use tensure_kernels::DType;
use tensure_kernels::cpu::Cpu;
use tensure_kernels::traits::MemoryKernel;

/// Reads one element beside a buffer of `LEN` elements, after a larger one has been freed.
fn read_at(index: impl Fn(isize) -> isize) {
    let len: usize = std::env::var("LEN").unwrap().parse().unwrap();
    drop(Cpu::default().allocate(DType::F32, len + 8));
    let buffer = Cpu::default().allocate(DType::F32, len).unwrap();
    let place = buffer.host::<f32>().unwrap().as_ptr().wrapping_offset(index(len as isize));
    // SAFETY: only for an index inside the buffer. The others are there to be caught.
    let value = unsafe { place.read_volatile() };
    println!("read {value}");
}

#[test]
#[ignore = "for tests/memcheck"]
fn inside() {
    read_at(|_| 0);
    read_at(|len| len - 1);
}

#[test]
#[ignore = "for tests/memcheck"]
fn past_the_tail() {
    read_at(|len| len);
}

#[test]
#[ignore = "for tests/memcheck"]
fn before_the_head() {
    read_at(|_| -1);
}
