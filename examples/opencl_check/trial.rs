//! Runs cases on the CPU to record their results, then on a device to compare them.
//!
//! ```text
//! t.case("tanh", |t| {
//!     let x = t.input::<_, f32>((3, t.size(21, 5000)));
//!     t.gradients(x.transpose().tanh());
//! });
//! ```

use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Instant;

use tensure::DType;
use tensure::prelude::*;
use tensure_kernels::{Draw, Scalar};

/// Which cases to run, and how.
#[derive(Clone)]
pub struct Selection {
    pub filters: Vec<String>,
    pub small: bool,
    pub verbose: bool,
    /// Multiplies every tolerance.
    pub slack: f64,
}

/// Each case's results, or the text of its panic.
pub type Record = HashMap<String, Result<Vec<Values>, String>>;

#[derive(Clone)]
pub struct Values {
    role: &'static str,
    sizes: Vec<usize>,
    dtype: DType,
    elements: Vec<Scalar>,
}

/// One run of the cases on one device.
pub struct Trial<D> {
    dev: D,
    selection: Selection,
    group: &'static str,
    /// What the CPU gave; `None` while it is the CPU that runs.
    expected: Option<Record>,
    record: Record,
    passed: usize,
    failed: usize,
    skipped: usize,
}

impl<D: Device> Trial<D> {
    pub fn new(dev: D, selection: Selection, expected: Option<Record>) -> Self {
        let record = Record::new();
        Self { dev, selection, group: "", expected, record, passed: 0, failed: 0, skipped: 0 }
    }

    /// Runs one family's cases, and prints how they went.
    pub fn group(&mut self, name: &'static str, cases: fn(&mut Self)) {
        let (before, start) = ([self.passed, self.failed, self.skipped], Instant::now());
        self.group = name;
        cases(self);
        let [passed, failed, skipped] =
            [self.passed - before[0], self.failed - before[1], self.skipped - before[2]];
        if passed + failed + skipped > 0 {
            let seconds = start.elapsed().as_secs_f64();
            println!(
                "  {name:12} {passed} passed, {failed} failed, {skipped} skipped for want of fp64 ({seconds:.1} s)"
            );
        }
    }

    /// Runs a case, which gives its results to [`Case::values`] or [`Case::gradients`].
    pub fn case(&mut self, name: impl std::fmt::Display, body: impl FnOnce(&mut Case<D>)) {
        self.run_case(format!("{}/{name}", self.group), Box::new(body));
    }

    fn run_case(&mut self, mut name: String, body: Box<dyn FnOnce(&mut Case<D>) + '_>) {
        let Selection { filters, small, verbose, slack } = &self.selection;
        if !filters.is_empty() && !filters.iter().any(|filter| name.contains(filter)) {
            return;
        }
        while self.record.contains_key(&name) {
            name.push('\'');
        }
        self.dev.seed(0);
        let (dev, start) = (self.dev.clone(), Instant::now());
        let mut case = Case {
            dev,
            small: *small,
            slack: 1.0,
            draws: 0.into(),
            inputs: vec![].into(),
            results: vec![].into(),
        };
        let outcome = catch_unwind(AssertUnwindSafe(|| body(&mut case)));
        // A fault that is left in the queue belongs to this case, not to the next.
        let drained = self.dev.synchronize().map_err(|error| error.to_string());
        let outcome = outcome.map_err(panic_text).and(drained).map(|()| case.results.take());
        let Some(expected) = &self.expected else {
            self.record.insert(name, outcome);
            return;
        };
        let verdict = match (outcome, &expected[&name]) {
            (_, Err(text)) => Err(format!("on the CPU: {text}")),
            (Err(text), _) => Err(text),
            (Ok(actual), Ok(expected)) => compare(&actual, expected, slack * case.slack),
        };
        match verdict {
            Ok(()) => self.passed += 1,
            Err(text) if text.contains("has no double precision") => self.skipped += 1,
            Err(text) => {
                println!("  FAILED {name}: {text}");
                self.failed += 1;
            }
        }
        if *verbose {
            println!("    {name} ({:.2} s)", start.elapsed().as_secs_f64());
        }
        self.record.insert(name, Ok(Vec::new()));
    }

    pub fn into_record(self) -> Record {
        self.record
    }

    pub fn passed(&self) -> bool {
        self.failed == 0 && self.passed > 0
    }
}

type GradientOf = Box<dyn Fn(&Gradients) -> Option<Values>>;

/// Gives a case the same inputs on every device, and takes its results.
pub struct Case<D> {
    /// The device, with its random stream at the start.
    pub dev: D,
    /// Multiplies the tolerance, for an operation whose errors grow.
    pub slack: f64,
    small: bool,
    draws: std::cell::Cell<u64>,
    inputs: std::cell::RefCell<Vec<GradientOf>>,
    results: std::cell::RefCell<Vec<Values>>,
}

impl<D: Device> Case<D> {
    /// A size for a simulator, or one for a real device.
    pub fn size(&self, small: usize, large: usize) -> usize {
        if self.small { small } else { large }
    }

    /// Irregular values in [-2, 2) that every float holds exactly, integers from -8 to 7, or booleans.
    pub fn data<S: Shape, E: Element>(&self, shape: S) -> Tensor<S, E, D> {
        self.generate(shape, &|draw, i| {
            let part = |index| (draw.below(index, 256) as f64 - 128.0) / 64.0;
            match E::DTYPE {
                DType::Bool => Scalar::Int(draw.below(i, 2) as i64),
                dtype if dtype.is_differentiable() => Scalar::Complex(part(2 * i), part(2 * i + 1)),
                _ => Scalar::Int(draw.below(i, 16) as i64 - 8),
            }
        })
    }

    /// Indices from 0 to below `bound`.
    pub fn indices<S: Shape>(&self, shape: S, bound: usize) -> Tensor<S, i64, D> {
        self.generate(shape, &|draw, i| Scalar::Int(draw.below(i, bound as u64) as i64))
    }

    /// [`Case::data`] that is tracked.
    pub fn input<S: Shape, E: Differentiable>(&self, shape: S) -> Tensor<S, E, D> {
        self.track(self.data(shape))
    }

    /// Traces a tensor, so that [`Case::gradients`] compares its gradient.
    pub fn track<S: Shape, E: Differentiable>(&self, x: Tensor<S, E, D>) -> Tensor<S, E, D> {
        let x = x.trace();
        let ghost = x.ghost();
        self.inputs.borrow_mut().push(Box::new(move |gradients| {
            gradients.contains(&ghost).then(|| read("gradient", &gradients.get(&ghost)))
        }));
        x
    }

    /// Compares a result.
    pub fn values<S: Shape, E: Element>(&self, result: &Tensor<S, E, D>) {
        self.results.borrow_mut().push(read("value", result));
    }

    /// Compares a result, and the gradients that an irregular upstream gradient gives its inputs.
    pub fn gradients<S: Shape, E: Differentiable>(&self, result: Tensor<S, E, D>) {
        self.values(&result);
        let upstream = self.data(result.shape());
        let gradients = result.backward_with(&upstream);
        let inputs = self.inputs.borrow();
        self.results.borrow_mut().extend(inputs.iter().filter_map(|input| input(&gradients)));
    }

    /// Checks that `result`, or reading it, is an error of an index that is out of range.
    pub fn out_of_range<S: Shape, E: Element>(&self, result: tensure::Result<Tensor<S, E, D>>) {
        let kind = result.and_then(|result| result.try_to_vec()).err().map(|error| error.kind());
        assert_eq!(kind, Some(tensure::ErrorKind::Index), "an index is out of range");
        self.values(&self.dev.tensor([true]));
    }

    fn generate<S: Shape, E: Element>(
        &self,
        shape: S,
        element: &dyn Fn(Draw, u64) -> Scalar,
    ) -> Tensor<S, E, D> {
        let draw = Draw { seed: 1, number: self.draws.replace(self.draws.get() + 1) };
        let count = shape.to_dyn().iter().product::<usize>() as u64;
        let elements: Vec<E> = (0..count).map(|i| E::from_scalar(element(draw, i))).collect();
        self.dev.tensor_from_vec(elements, shape)
    }
}

fn read<S: Shape, E: Element, D: Device>(role: &'static str, x: &Tensor<S, E, D>) -> Values {
    let elements = x.to_vec().into_iter().map(E::to_scalar).collect();
    Values { role, sizes: x.sizes().to_vec(), dtype: E::DTYPE, elements }
}

fn panic_text(payload: Box<dyn std::any::Any + Send>) -> String {
    match payload.downcast::<String>() {
        Ok(text) => *text,
        Err(other) => other.downcast_ref::<&str>().unwrap_or(&"a panic").to_string(),
    }
}

fn compare(actual: &[Values], expected: &[Values], slack: f64) -> Result<(), String> {
    if actual.is_empty() || actual.len() != expected.len() {
        return Err(format!("{} results, where the CPU has {}", actual.len(), expected.len()));
    }
    for (number, (actual, expected)) in actual.iter().zip(expected).enumerate() {
        let Values { role, sizes, dtype, elements } = expected;
        if actual.sizes != *sizes {
            return Err(format!("result {number} has shape {:?}, not {sizes:?}", actual.sizes));
        }
        let tolerance = slack
            * match dtype {
                DType::F64 | DType::Complex64 => 1e-11,
                DType::F16 => 4e-3,
                DType::BF16 => 3e-2,
                _ => 2e-5,
            };
        // A sum that cancels keeps the error of its terms, whose size the typical element shows.
        let mut magnitudes: Vec<_> =
            elements.iter().map(|x| x.real().abs()).filter(|x| x.is_finite()).collect();
        magnitudes.sort_by(f64::total_cmp);
        let typical = magnitudes.get(magnitudes.len() / 2).map_or(1.0, |median| median.max(1.0));
        let near = |a: f64, b: f64| {
            a == b
                || a.is_nan() && b.is_nan()
                || b.is_finite() && (a - b).abs() <= tolerance * (typical + b.abs())
        };
        let differs = |pair: (&Scalar, &Scalar)| match pair {
            (Scalar::Int(a), Scalar::Int(b)) => a != b,
            (a, b) => !near(a.real(), b.real()) || !near(a.imag(), b.imag()),
        };
        if let Some(at) = actual.elements.iter().zip(elements).position(differs) {
            return Err(format!(
                "element {at} of result {number} (a {role} of {dtype}, shape {sizes:?}) is {:?}, where the CPU has {:?}",
                actual.elements[at], elements[at]
            ));
        }
    }
    Ok(())
}
