//! Writing a fused program as OpenCL C, in the macros of `fused.cl`.
//!
//! The text depends on the steps and on how many axes each layout keeps, and on no size, stride or constant.

use std::fmt::Write;

use super::formula;
use crate::opencl::launch::{Argument, Used, real, value};
use crate::traits::{Extent, Function, Instruction, Map, Opcode, Program, Reduction, RowProduct};
use crate::{Buffer, DType, Layout, View, ViewMut};

/// A kernel's text, and the arguments for its parameters.
#[derive(Default)]
pub struct Generated<'a> {
    pub parameters: String,
    /// What finds the line of each product's weight: see `products.cl`.
    pub lines: String,
    pub body: String,
    pub arguments: Vec<Box<dyn Argument + 'a>>,
}

/// An input or a target: the number in its parameters' names, and the axes that it keeps.
#[derive(Clone, Copy)]
struct Place {
    number: usize,
    rank: usize,
    dtype: DType,
}

struct Generator<'a, 'p> {
    program: &'p Program<'a>,
    products: &'p [RowProduct<'a>],
    /// The inputs, and then the targets.
    places: Vec<Place>,
    /// For each step, how many passes over its row must end before it can be computed.
    phases: Vec<usize>,
    out: Generated<'a>,
}

macro_rules! emit {
    ($text:expr, $($format:tt)*) => {{
        let _ = write!($text, $($format)*);
    }};
}

/// `parts` has a buffer for each total, and `products` take the place of inputs.
pub fn generate<'a>(
    program: &Program<'a>,
    targets: &'a [ViewMut<'_>],
    parts: &'a [Buffer],
    products: &[RowProduct<'a>],
) -> Generated<'a> {
    let (places, phases, out) = Default::default();
    let mut generator = Generator { program, products, places, phases, out };
    for (number, input) in program.inputs.iter().enumerate() {
        match generator.product_of(number) {
            Some(product) => generator.add_product(product),
            None => generator.add_place("const ", input.buffer(), input.layout()),
        }
    }
    generator.out.lines = std::mem::take(&mut generator.out.body);
    for target in targets {
        generator.add_place("", target.buffer, target.layout);
    }
    for ((index, ..), parts) in program.totals().zip(parts) {
        generator.add_parameter(format_args!("global Real *parts{index}"), parts);
    }
    (0..program.instructions.len()).for_each(|index| generator.declare(index));
    let last = generator.phases.iter().copied().max().unwrap_or(0);
    (0..=last).for_each(|phase| generator.add_pass(phase, phase == last));
    generator.out
}

impl<'a> Generator<'a, '_> {
    fn add_parameter(
        &mut self,
        declaration: std::fmt::Arguments<'_>,
        argument: impl Argument + 'a,
    ) {
        emit!(self.out.parameters, ", {declaration}");
        self.out.arguments.push(Box::new(argument));
    }

    /// Axes are numbered from the last, and the size of the first is not needed.
    fn add_place(&mut self, access: &str, buffer: &'a Buffer, layout: &Layout) {
        self.add_place_in(access, Used::through(buffer, layout), layout);
    }

    fn add_place_in(&mut self, access: &str, used @ Used(buffer, _): Used<'a>, layout: &Layout) {
        let (number, [layout]) = (self.places.len(), Layout::coalesce([layout]));
        self.add_parameter(format_args!("global {access}void *data{number}"), used);
        self.add_parameter(format_args!("long offset{number}"), layout.offset());
        for (axis, (size, stride)) in layout.axes().rev().enumerate() {
            self.add_parameter(format_args!("long stride{number}_{axis}"), stride);
            if axis + 1 < layout.rank() {
                self.add_parameter(format_args!("long size{number}_{axis}"), size);
            }
        }
        self.places.push(Place { number, rank: layout.rank(), dtype: buffer.dtype() });
    }

    fn product_of(&self, input: usize) -> Option<usize> {
        self.products.iter().position(|product| product.input == input)
    }

    /// Its place gives the number of a line of the weight.
    fn add_product(&mut self, product: usize) {
        let RowProduct { input, lines, weight, bias } = self.products[product];
        self.add_place_in("const ", Used(weight.buffer(), usize::MAX), lines);
        let line = self.locate(input, Extent::Element, "line");
        emit!(self.out.body, "TAKE_LINE({product}, {input}, {line}) ");
        let run = |view: View<'_>| [view.layout().offset() as isize, view.layout().strides()[0]];
        self.add_parameter(format_args!("long first{input}, long step{input}"), run(weight));
        self.add_parameter(format_args!("global const Real *bias{input}"), bias.map(View::buffer));
        self.add_parameter(
            format_args!("long bias_first{input}, long bias_step{input}"),
            bias.map_or([0; 2], run),
        );
    }

    /// Adds a step's own parameters, and finds its phase.
    fn declare(&mut self, index: usize) {
        let (Instruction { step, dtype, extent }, float) =
            (self.program.instructions[index], self.program.float);
        match step {
            Opcode::Constant(scalar) => {
                self.add_parameter(
                    format_args!("Value constant{index}"),
                    value(scalar.rounded_to(dtype), float),
                );
            }
            Opcode::Reduce(Reduction::Mean, over, _) => {
                // A power of two rounds nothing, and keeps the sum in range wherever the mean is.
                let terms = self.program.terms(over);
                let scale = (terms.next_power_of_two() as f64).recip();
                self.add_parameter(format_args!("Real scale{index}"), real(scale, float));
                self.add_parameter(
                    format_args!("Real divisor{index}"),
                    real(terms as f64 * scale, float),
                );
            }
            _ => {}
        }
        let phase = step.operands().iter().map(|&operand| self.phases[operand]).max().unwrap_or(0);
        self.phases
            .push(phase + usize::from(matches!((step, extent), (Opcode::Reduce(..), Extent::Row))));
    }

    /// Adds the rows' values of a phase, and then a loop over the row. That computes again whatever it
    /// needs of earlier phases. The last loop has the totals and, after every read, the stores.
    fn add_pass(&mut self, phase: usize, is_last: bool) {
        let Program { instructions, stores, .. } = *self.program;
        let (mut needed, mut reductions) = (vec![false; instructions.len()], Vec::new());
        for (index, &Instruction { step, extent, .. }) in instructions.iter().enumerate() {
            if extent == Extent::Row && self.phases[index] == phase {
                self.add_value(index);
            }
            if let Opcode::Reduce(op, _, terms) = step
                && (if extent == Extent::Row { self.phases[terms] == phase } else { is_last })
            {
                let (join, _) = finishing(op, index);
                let scale =
                    if op == Reduction::Mean { format!(" * scale{index}") } else { String::new() };
                emit!(self.out.body, "Lanes total{index} = NEUTRAL_{join}; ");
                reductions.push(format!("TAKE_TERM({join}, total{index}, v{terms}{scale}) "));
                needed[terms] = true;
            }
        }
        let stores = || stores.iter().copied().enumerate().filter(|_| is_last);
        stores().for_each(|(_, store)| needed[store] = true);
        for (index, instruction) in instructions.iter().enumerate().rev() {
            needed[index] &= instruction.extent == Extent::Element;
            if needed[index] {
                instruction.step.operands().iter().for_each(|&operand| needed[operand] = true);
            }
        }
        self.out.body += "EACH_POSITION { ";
        (0..needed.len()).filter(|&index| needed[index]).for_each(|index| self.add_value(index));
        self.out.body.extend(reductions);
        stores()
            .filter(|&(_, store)| needed[store])
            .for_each(|(target, store)| self.add_store(target, store));
        self.out.body += "} ";
        stores()
            .filter(|&(_, store)| !needed[store])
            .for_each(|(target, store)| self.add_store(target, store));
        for (index, op, _) in self.program.totals().filter(|_| is_last) {
            let (join, divisor) = finishing(op, index);
            emit!(self.out.body, "WRITE_TOTAL({join}, parts{index}, total{index}, {divisor}); ");
        }
    }

    fn add_value(&mut self, index: usize) {
        let Instruction { step, dtype, extent } = self.program.instructions[index];
        if let Opcode::Input(input) = step
            && let Some(product) = self.product_of(input)
        {
            return emit!(self.out.body, "const Lanes v{index} = sums[{product}]; ");
        }
        let first_target = self.program.inputs.len();
        let mut read = |place: usize| {
            let (Place { number, .. }, at) =
                (self.places[place], self.locate(place, extent, "read"));
            let dtype = dtype as usize;
            match extent {
                Extent::Row => format!("(Lanes)read_one(data{number}, {dtype}, {at})"),
                _ => format!("read_lanes(data{number}, {dtype}, {at}, stride{number}_0, count)"),
            }
        };
        let value = match step {
            Opcode::Input(input) => read(input),
            Opcode::Concat { .. } => unreachable!("a device with no tiles is given none"),
            Opcode::Target(target) => read(first_target + target),
            Opcode::Constant(_) => format!("(Lanes)constant{index}"),
            Opcode::Broadcast(row) => format!("v{row}"),
            Opcode::Reduce(op, ..) => {
                let (join, divisor) = finishing(op, index);
                format!("(Lanes)(meet_{join}(team, total{index}) / {divisor})")
            }
            // A bool is 0 or 1.
            Opcode::Map(Map::Value(Function::And), [a, b, ..]) => format!("v{a} * v{b}"),
            Opcode::Map(Map::Value(Function::Or), [a, b, ..]) => format!("fmax(v{a}, v{b})"),
            Opcode::Map(Map::Value(Function::Convert), [a, ..]) if dtype == DType::Bool => {
                format!("v{a} != 0 ? ONE : ZERO")
            }
            Opcode::Map(map, _) => {
                let operand = |at: usize| {
                    step.operands().get(at).map_or("ZERO".to_owned(), |v| format!("v{v}"))
                };
                format!("evaluate({}, {})", formula(map), [0, 1, 2, 3].map(operand).join(", "))
            }
        };
        emit!(self.out.body, "const Lanes v{index} = {value}; ");
    }

    fn add_store(&mut self, target: usize, store: usize) {
        let Instruction { step, extent, .. } = self.program.instructions[store];
        if matches!(step, Opcode::Target(own) if own == target) {
            return;
        }
        let place = self.program.inputs.len() + target;
        let (Place { number, dtype, .. }, at) =
            (self.places[place], self.locate(place, extent, "write"));
        let to = format!("data{number}, {}, {at}", dtype as usize);
        match extent {
            Extent::Row => emit!(self.out.body, "if (LEADS) write_one({to}, FIRST(v{store})); "),
            _ => emit!(self.out.body, "write_spaced({to}, stride{number}_0, count, v{store}); "),
        }
    }

    /// Adds the statements that find the current row or position in a place, and names the result.
    fn locate(&mut self, place: usize, extent: Extent, purpose: &str) -> String {
        let (Place { number, rank, .. }, body) = (self.places[place], &mut self.out.body);
        let (name, position) =
            (format!("{purpose}{number}"), if extent == Extent::Row { "row" } else { "at" });
        emit!(body, "long {name} = offset{number}, {name}_rest = {position}; ");
        for axis in 0..rank - 1 {
            emit!(
                body,
                "{name} += peel(&{name}_rest, size{number}_{axis}) * stride{number}_{axis}; "
            );
        }
        emit!(body, "{name} += {name}_rest * stride{number}_{}; ", rank - 1);
        name
    }
}

/// The join of a reduction, and what its result is divided by.
fn finishing(op: Reduction, index: usize) -> (String, String) {
    match op {
        Reduction::Mean => ("Sum".to_owned(), format!("divisor{index}")),
        _ => (format!("{op:?}"), "(Real)1".to_owned()),
    }
}
