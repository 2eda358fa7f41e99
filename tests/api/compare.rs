//! The differences between two listings.

use std::collections::BTreeSet;

#[derive(Debug, Default)]
pub struct Changes {
    pub breaks: Vec<String>,
    pub additions: Vec<String>,
}

pub fn changes(listed: &str, current: &str) -> Changes {
    let (listed, current) = (entries(listed), entries(current));
    let show = |sign, entry: &[&str]| format!("{sign} {}", entry.join("\n    "));
    let mut changes = Changes::default();
    changes.breaks.extend(listed.difference(&current).map(|gone| show('-', gone)));
    for new in current.difference(&listed) {
        let breaks = match new[..] {
            [_, owner, member] => listed.contains(&new[..2]) && cannot_gain(owner, member),
            _ => false,
        };
        (if breaks { &mut changes.breaks } else { &mut changes.additions }).push(show('+', new));
    }
    changes
}

/// Each line, after those that it is indented under.
fn entries(listing: &str) -> BTreeSet<Vec<&str>> {
    let mut above = Vec::new();
    let lines = listing.lines().filter(|line| !line.is_empty() && !line.starts_with('#'));
    let entry = |line| {
        let text = str::trim_start(line);
        above.truncate((line.len() - text.len()) / 2);
        above.push(text);
        above.clone()
    };
    lines.map(entry).collect()
}

/// Whether programs may rely on having seen all of the members: to implement, match or build.
fn cannot_gain(owner: &str, member: &str) -> bool {
    match owner.split(' ').next() {
        Some("trait") => !member.ends_with("{ .. }"),
        Some("struct") => !owner.ends_with("{ .. }"),
        Some("enum") => true,
        _ => false,
    }
}

#[test]
fn breaks_are_told_from_additions() {
    let counts = |before: &str, after: &str| {
        let Changes { breaks, additions } = changes(before, after);
        (breaks.len(), additions.len())
    };
    for (owner, member, expected) in [
        ("trait T", "fn required(&self)", (1, 0)),
        ("trait T", "fn provided(&self) { .. }", (0, 1)),
        ("enum T", "Variant", (1, 0)),
        ("#[non_exhaustive] enum T", "Variant", (0, 1)),
        ("struct T", "field: u8", (1, 0)),
        ("struct T { .. }", "field: u8", (0, 1)),
        ("impl T", "fn method(&self)", (0, 1)),
    ] {
        let (before, after) =
            (format!("a::T\n  {owner}"), format!("a::T\n  {owner}\n    {member}"));
        assert_eq!(counts(&before, &after), expected, "{after}");
        assert_eq!(counts(&after, &before), (1, 0), "without {member}");
        assert_eq!(counts("", &after), (0, 3), "{after}");
    }
    assert_eq!(counts("a::f\n  fn f(u8)", "a::f\n  fn f(u16)"), (1, 1));
}
