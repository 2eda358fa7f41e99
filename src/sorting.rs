//! One sort for the lists whose speed does not matter.
//!
//! Each use of the standard sort on another type adds tenths of a second to every user's first
//! build. Collecting into a `BTreeMap` is such a use, and inserting into one is not.

/// Sorts by a key. Equal items keep their order.
pub(crate) fn sort_by_key<T>(items: &mut Vec<T>, key: impl Fn(&T) -> [u64; 2]) {
    let (mut order, mut places) = (Vec::new(), Vec::new());
    for item in items.drain(..) {
        order.push((key(&item), places.len()));
        places.push(Some(item));
    }
    order.sort_unstable();
    for (_, place) in order {
        items.push(places[place].take().expect("each place comes once"));
    }
}
