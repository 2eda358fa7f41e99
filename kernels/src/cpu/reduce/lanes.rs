//! Folding a slice in independent lanes, which the compiler turns into vectors.
//!
//! The number of lanes is fixed, so the order of the operations depends on the length alone.

/// Enough lanes to hide the latency of an addition.
const WIDE: usize = 32;
const NARROW: usize = 8;

/// Joins the `term` of each element of a slice. Joining anything with `identity` leaves it alone.
#[inline(always)]
pub fn fold<T: Copy>(
    line: &[T],
    identity: T,
    term: impl Fn(T) -> T,
    join: impl Fn(T, T) -> T,
) -> T {
    fold_pairs(
        line,
        line,
        identity,
        #[inline(always)]
        |x, _| term(x),
        join,
    )
}

/// [`fold`] over two slices of one length.
#[inline(always)]
pub fn fold_pairs<T: Copy>(
    first: &[T],
    second: &[T],
    identity: T,
    term: impl Fn(T, T) -> T,
    join: impl Fn(T, T) -> T,
) -> T {
    let mut rest = [first, &second[..first.len()]];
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

/// Takes whole groups of `N` from the front of both slices.
#[inline(always)]
fn absorb<T: Copy, const N: usize>(
    lanes: &mut [T; N],
    rest: &mut [&[T]; 2],
    term: &impl Fn(T, T) -> T,
    join: &impl Fn(T, T) -> T,
) {
    let (first, second) = (rest[0].as_chunks::<N>(), rest[1].as_chunks::<N>());
    for (xs, ys) in first.0.iter().zip(second.0) {
        for i in 0..N {
            lanes[i] = join(lanes[i], term(xs[i], ys[i]));
        }
    }
    *rest = [first.1, second.1];
}

/// The position of the first element that `hits`, or the length if there is none.
#[inline(always)]
pub fn position<T: Copy>(line: &[T], hits: impl Fn(T) -> bool) -> usize {
    let mut start = 0;
    for group in line.as_chunks::<WIDE>().0 {
        if group.iter().fold(false, |any, &x| any | hits(x)) {
            break;
        }
        start += WIDE;
    }
    start + line[start..].iter().take_while(|&&x| !hits(x)).count()
}
