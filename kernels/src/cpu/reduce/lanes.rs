//! Folding a slice in independent lanes, which the compiler turns into vectors.
//!
//! The number of lanes is fixed, so the order of the operations depends on the length alone.

/// Enough lanes to hide the latency of an addition.
const WIDE: usize = 32;
const NARROW: usize = 8;

/// Joins `term(index, element)` over a slice. Joining anything with `identity` leaves it alone.
#[inline(always)]
pub fn fold<T: Copy, A: Copy>(
    line: &[T],
    identity: A,
    term: impl Fn(i32, T) -> A,
    join: impl Fn(A, A) -> A,
) -> A {
    fold_pairs(
        line,
        line,
        identity,
        #[inline(always)]
        |index, x, _| term(index, x),
        join,
    )
}

/// [`fold`] over two slices of one length.
#[inline(always)]
pub fn fold_pairs<T: Copy, A: Copy>(
    first: &[T],
    second: &[T],
    identity: A,
    term: impl Fn(i32, T, T) -> A,
    join: impl Fn(A, A) -> A,
) -> A {
    let mut rest = (0, first, &second[..first.len()]);
    let mut total = identity;
    if first.len() >= NARROW {
        let mut lanes = [identity; NARROW];
        if first.len() >= WIDE {
            let mut wide = [identity; WIDE];
            absorb(&mut wide, &mut rest, &term, &join);
            for (i, lane) in lanes.iter_mut().enumerate() {
                *lane = join(join(wide[i], wide[i + 16]), join(wide[i + 8], wide[i + 24]));
            }
        }
        absorb(&mut lanes, &mut rest, &term, &join);
        let [a, b, c, d, e, f, g, h] = lanes;
        total = join(join(join(a, e), join(c, g)), join(join(b, f), join(d, h)));
    }
    let mut last = [total];
    absorb(&mut last, &mut rest, &term, &join);
    last[0]
}

/// Takes whole groups of `N` from the front of `rest`, which also holds the index of its start.
#[inline(always)]
fn absorb<T: Copy, A: Copy, const N: usize>(
    lanes: &mut [A; N],
    rest: &mut (i32, &[T], &[T]),
    term: &impl Fn(i32, T, T) -> A,
    join: &impl Fn(A, A) -> A,
) {
    let (mut index, first, second) = (rest.0, rest.1.as_chunks::<N>(), rest.2.as_chunks::<N>());
    for (xs, ys) in first.0.iter().zip(second.0) {
        for i in 0..N {
            lanes[i] = join(lanes[i], term(index.wrapping_add(i as i32), xs[i], ys[i]));
        }
        index = index.wrapping_add(N as i32);
    }
    *rest = (index, first.1, second.1);
}
