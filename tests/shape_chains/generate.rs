//! Writes random chains, with a model of each operation's effect on a shape.

use std::fmt::Write;

use proptest::{
    prelude::RngExt,
    test_runner::{RngAlgorithm, TestRng},
};

const STEPS: usize = 4;
const MAX_RANK: usize = 6;
/// Keeps every product of sizes within the table.
const MAX_ELEMENTS: usize = 4096;

/// A dimension: its size, and the name of its type unless that is `Const`.
#[derive(Clone, Copy, PartialEq)]
struct Dim(usize, Option<&'static str>);

impl Dim {
    /// A computed size, which is `Const` if all that it came from are.
    fn computed(size: usize, from: &[Dim]) -> Self {
        Self(size, from.iter().any(|dim| dim.1.is_some()).then_some("usize"))
    }

    fn type_name(&self) -> String {
        self.1.map_or(format!("Const<{}>", self.0), str::to_owned)
    }

    fn value(&self) -> String {
        match *self {
            Self(size, None) => format!("Const::<{size}>"),
            Self(size, Some("usize")) => format!("{size}usize"),
            Self(size, Some(name)) => format!("{name}({size})"),
        }
    }
}

fn tuple(dims: &[Dim], write: fn(&Dim) -> String) -> String {
    format!("({})", dims.iter().map(|dim| write(dim) + ",").collect::<String>())
}

/// The source of `count` test functions.
pub fn chains(seed: u64, count: usize) -> String {
    let rng = TestRng::from_seed(RngAlgorithm::XorShift, &seed.to_le_bytes().repeat(2));
    let mut chain = Chain { rng, dims: Vec::new() };
    let mut source = String::new();
    for number in 0..count {
        chain.dims = (0..number % (MAX_RANK + 1)).map(|_| chain.dim(1, 4)).collect();
        if let [only] = &mut chain.dims[..] {
            only.0 = chain.rng.random_range(1..=MAX_ELEMENTS);
        }
        writeln!(source, "#[test]\nfn chain{number}() {{").unwrap();
        let mut call = format!("Cpu::default().zeros_like({})", tuple(&chain.dims, Dim::value));
        writeln!(source, "let x: Tensor<_> = {call};").unwrap();
        for _ in 0..STEPS {
            call = chain.step();
            let sizes: Vec<_> = chain.dims.iter().map(|dim| dim.0).collect();
            let shape = tuple(&chain.dims, Dim::type_name);
            writeln!(source, "let x = {call};\ncheck::<{shape}>(&x, &{sizes:?});").unwrap();
        }
        source.push_str("}\n");
    }
    source
}

/// The shape that a chain has reached. Each operation changes it and gives the call, or `None` if
/// it does not apply.
struct Chain {
    rng: TestRng,
    dims: Vec<Dim>,
}

impl Chain {
    fn step(&mut self) -> String {
        let operations = [
            Self::slice,
            Self::slice,
            Self::slice,
            Self::concat,
            Self::stack,
            Self::permute,
            Self::squeeze,
            Self::unsqueeze,
            Self::flatten,
            Self::unflatten,
            Self::narrow,
            Self::select,
            Self::chunk,
            Self::pad,
            Self::repeat,
            Self::sum,
        ];
        loop {
            let before = self.dims.clone();
            let call = operations[self.between(0, operations.len() - 1)](self);
            let elements: usize = self.dims.iter().map(|dim| dim.0.max(1)).product();
            match call {
                Some(call) if self.dims.len() <= MAX_RANK && elements <= MAX_ELEMENTS => {
                    return call;
                }
                _ => self.dims = before,
            }
        }
    }

    fn between(&mut self, least: usize, most: usize) -> usize {
        self.rng.random_range(least..=most)
    }

    fn one_in(&mut self, chances: usize) -> bool {
        self.between(1, chances) == 1
    }

    fn dim(&mut self, least: usize, most: usize) -> Dim {
        let name = ["usize", "Batch", "Seq"].get(self.between(0, 9)).copied();
        Dim(self.between(least, most), name)
    }

    /// Writes `index` of `len` from the start or, at random, from the end.
    fn either_end(&mut self, index: usize, len: usize) -> isize {
        index as isize - if index < len && self.one_in(2) { len as isize } else { 0 }
    }

    fn axis_among(&mut self, rank: usize) -> Option<(usize, String)> {
        let axis = self.between(0, rank.checked_sub(1)?);
        Some((axis, format!("Axis::<{}>", self.either_end(axis, rank))))
    }

    fn axis(&mut self) -> Option<(usize, String)> {
        self.axis_among(self.dims.len())
    }

    /// The axes in a random order.
    fn shuffled(&mut self) -> Vec<usize> {
        let mut order = Vec::new();
        for axis in 0..self.dims.len() {
            order.insert(self.between(0, axis), axis);
        }
        order
    }

    fn axes(&mut self, axes: &[usize]) -> String {
        let rank = self.dims.len();
        let list: Vec<_> =
            axes.iter().map(|&axis| self.either_end(axis, rank).to_string()).collect();
        match list.len() {
            0 => "()".to_owned(),
            1 => format!("Axis::<{}>", list[0]),
            count => format!("Axes{count}::<{}>", list.join(", ")),
        }
    }

    fn slice(&mut self) -> Option<String> {
        let mut entries = Vec::new();
        for dim in std::mem::take(&mut self.dims) {
            if self.one_in(12) {
                entries.push("NewAxis".to_owned());
                self.dims.push(Dim(1, None));
            }
            let (entry, left) = match self.between(0, 7) {
                0 | 1 => ("..".to_owned(), Some(dim)),
                2 => ("..;-1".to_owned(), Some(dim)),
                3 if dim.0 > 0 => {
                    let index = self.between(0, dim.0 - 1);
                    (self.either_end(index, dim.0).to_string(), None)
                }
                _ => self.range(dim),
            };
            entries.push(entry);
            self.dims.extend(left);
        }
        Some(format!("x.slice(s![{}])", entries.join(", ")))
    }

    fn range(&mut self, dim: Dim) -> (String, Option<Dim>) {
        let size = dim.0;
        let start = self.between(0, size / 2);
        let end = if self.one_in(12) { start } else { self.between(size.div_ceil(2), size) };
        let step = [1, 1, 2, 3, -1, -2][self.between(0, 5)];
        let len = (start..end).step_by(isize::unsigned_abs(step)).count();

        let first = self.either_end(start, size);
        let (stop, from_end) = if end == size && start > 0 && self.one_in(2) {
            ("..".to_owned(), true)
        } else if end > 0 && self.one_in(3) {
            let last = self.either_end(end - 1, size);
            (format!("..={last}"), last < 0)
        } else {
            let end = self.either_end(end, size);
            (format!("..{end}"), end < 0)
        };
        let at_run_time = self.one_in(8);
        let known = !at_run_time && (dim.1.is_none() || (first < 0) == from_end);
        let first = match first {
            _ if at_run_time => format!("std::hint::black_box({first})"),
            0 if self.one_in(2) => String::new(),
            1.. if self.one_in(4) => format!("{{ {} + 1 }}", first - 1),
            _ => first.to_string(),
        };
        let step = if step == 1 { String::new() } else { format!(";{step}") };
        (format!("{first}{stop}{step}"), Some(Dim(len, (!known).then_some("usize"))))
    }

    fn concat(&mut self) -> Option<String> {
        let (axis, name) = self.axis()?;
        let old = self.dims[axis];
        let (parts, other) = match self.between(0, 3) {
            0 => ("[&x, &x]".to_owned(), old),
            1 => ("vec![&x, &x]".to_owned(), Dim(old.0, Some("usize"))),
            _ => {
                let part = self.dim(0, old.0);
                (format!("(&x, &x.narrow({name}, 0, {}))", part.value()), part)
            }
        };
        self.dims[axis] = Dim::computed(old.0 + other.0, &[old, other]);
        Some(format!("{parts}.concat_along({name})"))
    }

    fn stack(&mut self) -> Option<String> {
        let (axis, name) = self.axis_among(self.dims.len() + 1)?;
        let (parts, count) = [
            ("(&x, &x)", Dim(2, None)),
            ("[&x, &x, &x]", Dim(3, None)),
            ("vec![&x, &x]", Dim(2, Some("usize"))),
        ][self.between(0, 2)];
        self.dims.insert(axis, count);
        Some(format!("{parts}.stack_along({name})"))
    }

    fn permute(&mut self) -> Option<String> {
        let order = self.shuffled();
        self.dims = order.iter().map(|&axis| self.dims[axis]).collect();
        Some(format!("x.permute({})", self.axes(&order)))
    }

    fn squeeze(&mut self) -> Option<String> {
        let axis = self.dims.iter().position(|&dim| dim == Dim(1, None))?;
        let name = self.axes(&[axis]);
        self.dims.remove(axis);
        Some(format!("x.squeeze({name})"))
    }

    fn unsqueeze(&mut self) -> Option<String> {
        let (axis, name) = self.axis_among(self.dims.len() + 1)?;
        self.dims.insert(axis, Dim(1, None));
        Some(format!("x.unsqueeze({name})"))
    }

    fn flatten(&mut self) -> Option<String> {
        let (first, name) = self.axis()?;
        let last = self.between(first, self.dims.len() - 1);
        let to_the_end = last == self.dims.len() - 1 && self.one_in(2);
        let name = if to_the_end { name } else { self.axes(&[first, last]) };
        let run = &self.dims[first..=last];
        let size = run.iter().map(|dim| dim.0).product();
        let merged = if first == last { run[0] } else { Dim::computed(size, run) };
        self.dims.splice(first..=last, [merged]);
        Some(format!("x.flatten({name})"))
    }

    /// An axis, and a number that divides its size.
    fn divisible_axis(&mut self) -> Option<(usize, String, usize)> {
        let (axis, name) = self.axis()?;
        let divisor =
            (1..=self.between(2, 5)).rfind(|count| self.dims[axis].0.is_multiple_of(*count))?;
        Some((axis, name, divisor))
    }

    fn unflatten(&mut self) -> Option<String> {
        let (axis, name, divisor) = self.divisible_axis()?;
        let old = self.dims[axis];
        let parts = [Dim(divisor, None), Dim::computed(old.0 / divisor, &[old])];
        self.dims.splice(axis..=axis, parts);
        Some(format!("x.unflatten({name}, {})", tuple(&parts, Dim::value)))
    }

    fn chunk(&mut self) -> Option<String> {
        let (axis, name, count) = self.divisible_axis()?;
        self.dims[axis] = Dim::computed(self.dims[axis].0 / count, &[self.dims[axis]]);
        Some(format!("x.chunk({name}, Const::<{count}>)[{}].clone()", count - 1))
    }

    fn narrow(&mut self) -> Option<String> {
        let (axis, name) = self.axis()?;
        let size = self.dims[axis].0;
        self.dims[axis] = self.dim(size / 2, size);
        let start = self.between(0, size - self.dims[axis].0);
        Some(format!("x.narrow({name}, {start}, {})", self.dims[axis].value()))
    }

    fn select(&mut self) -> Option<String> {
        let (axis, name) = self.axis()?;
        (self.dims.remove(axis).0 > 0).then(|| format!("x.select({name}, -1)"))
    }

    fn pad(&mut self) -> Option<String> {
        let (axis, name) = self.axis()?;
        let parts = [self.dim(0, 3), self.dim(0, 3), self.dims[axis]];
        self.dims[axis] = Dim::computed(parts.iter().map(|dim| dim.0).sum(), &parts);
        Some(format!("x.pad({name}, {}, 0.5)", tuple(&parts[..2], Dim::value)))
    }

    fn repeat(&mut self) -> Option<String> {
        let (axis, name) = self.axis()?;
        let (old, count) = (self.dims[axis], self.dim(1, 3));
        self.dims[axis] = Dim::computed(old.0 * count.0, &[old, count]);
        Some(format!("x.repeat({name}, {})", count.value()))
    }

    fn sum(&mut self) -> Option<String> {
        let mut axes = self.shuffled();
        axes.truncate(self.between(1, 3));
        let name = (!axes.is_empty()).then(|| self.axes(&axes))?;
        let kept = self.dims.iter().enumerate().filter(|(axis, _)| !axes.contains(axis));
        self.dims = kept.map(|(_, &dim)| dim).collect();
        Some(format!("x.sum_along({name})"))
    }
}
