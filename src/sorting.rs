//! One sort for the lists whose speed does not matter.
//!
//! Each use of the standard sort on another type adds tenths of a second to every user's first
//! build. Collecting into a `BTreeMap` is such a use, and each type of map costs about as much again.

use std::collections::BTreeSet;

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

/// The items with each key, in their own order, and the lists in that of their keys.
pub(crate) fn group_by_key<T>(mut items: Vec<T>, key: impl Fn(&T) -> u64) -> Vec<Vec<T>> {
    sort_by_key(&mut items, |item| [key(item), 0]);
    let mut groups = Vec::<Vec<T>>::new();
    for item in items {
        match groups.last_mut().filter(|group| key(&group[0]) == key(&item)) {
            Some(group) => group.push(item),
            None => groups.push(vec![item]),
        }
    }
    groups
}

/// The names in order, each once.
pub(crate) fn name_set<'a>(names: impl Iterator<Item = &'a str>) -> BTreeSet<String> {
    let mut set = BTreeSet::new();
    set.extend(names.map(String::from));
    set
}
