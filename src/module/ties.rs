//! Letting the structure of a module decide which clones of tied parameters are tied.
//!
//! Clones of different places of one tie belong together if some part of the module holds them, and
//! no other clone that could stand in for one of them. The smallest such part decides, so each model
//! of an ensemble keeps to itself.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::handle::{Family, Member, Membership, Tie};
use super::slot::{Predecessor, lock};
use crate::context::{Id, IdMap};
use crate::sorting::{group_by_key, sort_by_key};

type Members = IdMap<Member>;

/// A clone in a module.
struct Found<'a> {
    path: &'a str,
    key: Id,
    family: &'a Family,
}

/// Members that are clones of different places, in the order of those.
type Group = Vec<Id>;

/// Gives the clones, which come in the order of a walk, the ties that their paths call for. The
/// result has the paths of two that should be tied and cannot be.
pub(super) fn settle<'a>(
    clones: impl Iterator<Item = (&'a str, &'a Membership)>,
) -> Option<[&'a str; 2]> {
    let mut seen = IdMap::default();
    // A block that is in one `Arc` twice comes twice.
    let clones = clones.filter(|(_, clone)| seen.insert(clone.key, ()).is_none());
    let found = clones.map(|(path, Membership { family, key })| Found { path, key: *key, family });
    let families =
        group_by_key(found.collect(), |found| std::ptr::from_ref(found.family).addr() as u64);
    families.iter().filter_map(|found| settle_family(found[0].family, found)).min()
}

fn settle_family<'a>(family: &Family, found: &[Found<'a>]) -> Option<[&'a str; 2]> {
    let members = &mut *lock(&family.members);
    for group in groups(found, 0, members) {
        let places = group.len();
        let ties = group_by_key(group, |key| members[key].tie.slot.id.number());
        let is_tied = ties.len() == 1 || repair(family, &ties, members);
        if is_tied && places >= family.places {
            members[&ties[0][0]].tie.is_settled.store(true, Relaxed);
        }
    }
    let split = split_pair(found, members);
    for Found { key, .. } in found {
        let member = members.get_mut(key).expect("the walk holds it");
        // The walk hands out its slot.
        member.is_in_graph = true;
        if split.is_none() && !family.is_unchanged(&member.tie) {
            member.tie.is_settled.store(true, Relaxed);
        }
    }
    split
}

/// The groups within one part of a module, whose paths agree in their first `depth` names.
fn groups(found: &[Found<'_>], depth: usize, members: &Members) -> Vec<Group> {
    if let [Found { key, .. }] = found {
        return vec![vec![*key]];
    }
    let is_same_child = |a: &Found<'_>, b: &Found<'_>| {
        let name = a.path.split('.').nth(depth);
        name.is_some() && name == b.path.split('.').nth(depth)
    };
    let children = found.chunk_by(is_same_child);
    join(children.flat_map(|child| groups(child, depth + 1, members)).collect(), members)
}

/// Makes one of the groups that lack each other's places, if there is only one way to do so.
fn join(groups: Vec<Group>, members: &Members) -> Vec<Group> {
    let mut place_sets = Vec::new();
    for own in groups.iter().map(|group| places(group, members)) {
        place_sets.extend((!place_sets.contains(&own)).then_some(own));
    }
    let fits_another = |group: &Group| {
        let own = places(group, members);
        place_sets.iter().any(|other| are_disjoint(other, &own))
    };
    let (partial, mut whole): (Vec<_>, Vec<_>) = groups.into_iter().partition(fits_another);
    let mut joined = partial.concat();
    sort_by_key(&mut joined, |key| [members[key].place.number(), 0]);
    if joined.is_empty() || places(&joined, members).len() < joined.len() {
        whole.extend(partial);
    } else {
        whole.push(joined);
    }
    whole
}

/// The places that some members are clones of, in order and each once.
fn places(keys: &[Id], members: &Members) -> Vec<Id> {
    let mut places = Vec::from_iter(keys.iter().map(|key| members[key].place));
    sort_by_key(&mut places, |place| [place.number(), 0]);
    places.dedup();
    places
}

fn are_disjoint(a: &[Id], b: &[Id]) -> bool {
    a.iter().all(|place| b.binary_search(place).is_err())
}

/// Moves members from several slots to a new one, and the others on each of those slots to one of
/// their own. It does nothing, and says so, if that would lose a write or undo a settled tie.
fn repair(family: &Family, lists: &[Vec<Id>], members: &mut Members) -> bool {
    let can_move = |list: &Vec<Id>| {
        let tie = &members[&list[0]].tie;
        let is_bound = tie.is_settled.load(Relaxed) && Arc::strong_count(tie) > list.len();
        // A `NamedParam` would go on writing to the old slot.
        family.is_unchanged(tie) && !is_bound && Arc::strong_count(&tie.slot) == 1
    };
    if !lists.iter().all(can_move) {
        return false;
    }
    let mut predecessors = Vec::new();
    for list in lists {
        let tie = &members[&list[0]].tie;
        let on_tie = members.iter().filter(|(_, member)| Arc::ptr_eq(&member.tie, tie));
        let others = Vec::from_iter(on_tie.map(|(key, _)| *key).filter(|key| !list.contains(key)));
        predecessors.extend(handed_on(tie, list, &others, members));
        if !others.is_empty() {
            move_to_new_slot(&others, handed_on(tie, &others, list, members), members);
        }
    }
    move_to_new_slot(&lists.concat(), predecessors, members);
    true
}

/// The ids under which graphs give the gradient of some members that leave a slot.
fn handed_on(tie: &Tie, leaving: &[Id], others: &[Id], members: &Members) -> Vec<Predecessor> {
    let is_in_graph = |keys: &[Id]| keys.iter().any(|key| members[key].is_in_graph);
    if !is_in_graph(leaving) {
        return Vec::new();
    }
    let mut all = tie.slot.predecessors.get().cloned().unwrap_or_default();
    all.push(Predecessor { id: tie.slot.id, is_mixed: false });
    all.iter_mut().for_each(|predecessor| predecessor.is_mixed |= is_in_graph(others));
    all
}

fn move_to_new_slot(keys: &[Id], mut predecessors: Vec<Predecessor>, members: &mut Members) {
    let tie = Tie::new(members[&keys[0]].tie.slot.copy(), false);
    // Two slots can have come from one.
    sort_by_key(&mut predecessors, |predecessor| {
        [predecessor.id.number(), (!predecessor.is_mixed).into()]
    });
    predecessors.dedup_by_key(|predecessor| predecessor.id);
    _ = tie.slot.predecessors.set(predecessors);
    tie.handles.store(keys.len(), Relaxed);
    for key in keys {
        members.get_mut(key).expect("the family is locked").tie = tie.clone();
    }
}

/// Two slots of the module that hold different places of the tie. Freezing one of them is a way to
/// say that they are apart, unless that can have been done through something outside.
fn split_pair<'a>(found: &[Found<'a>], members: &Members) -> Option<[&'a str; 2]> {
    let tie = |order: usize| &members[&found[order].key].tie;
    let mut classes = Vec::new();
    for orders in group_by_key(Vec::from_iter(0..found.len()), |&order| tie(order).slot.id.number())
    {
        let keys = Vec::from_iter(orders.iter().map(|&order| found[order].key));
        let (places, tie) = (places(&keys, members), tie(orders[0]));
        let reaches_outside = Arc::strong_count(tie) > places.len() || tie.began_changed;
        let class = (places, tie.slot.is_trainable(), reaches_outside);
        classes.retain(|(other, _)| *other != class);
        classes.push((class, orders[0]));
    }
    let pairs = classes.iter().flat_map(|a| classes.iter().map(move |b| (a, b)));
    let split =
        pairs.filter(|((a, _), (b, _))| are_disjoint(&a.0, &b.0) && (a.1 && b.1 || a.2 || b.2));
    split.map(|((_, a), (_, b))| [*a, *b]).min().map(|pair| pair.map(|order| found[order].path))
}
