//! Running a kernel: dropping the steps that nothing needs, and finding memory for its results.

use std::sync::Arc;

use tensure_kernels::traits::{
    Epilogue, Extent, Function, Grid, Instruction, Map, Opcode, Program,
};
use tensure_kernels::{Buffer, DType, Layout, ViewMut};

use super::builder::{Builder, Member, Shape};
use super::demand::Demand;
use super::lazy;
use super::node::{Deferred, Expression};
use super::retain::{Fate, fates};
use super::storage::Storage;
use crate::context::{Id, charged_to};
use crate::error::{Error, Result};
use crate::raw::RawTensor;

/// Computes the members that need memory. Returns those that are inlined instead. `later` are the next nodes.
pub(super) fn launch(
    builder: Builder,
    later: &[Arc<Deferred>],
    demand: &mut Demand<'_>,
) -> Vec<Arc<Deferred>> {
    let fates = fates(&builder, later, demand);
    let Builder { shape, members, mut instructions, inputs, .. } = builder;
    let stored = members.iter().zip(&fates).filter(|(_, fate)| **fate == Fate::Stored);
    let numbers = prune(&mut instructions, stored.map(|(member, _)| member.value));
    let inputs = used_inputs(&mut instructions, inputs);

    // From here on only `inputs` holds what the members read, so a buffer may turn out to be spare.
    let (mut outputs, mut inlined, mut labels, mut first) =
        (Vec::new(), Vec::new(), lazy::labels(&inputs), None);
    for (Member { node, expression, value }, fate) in members.into_iter().zip(fates) {
        labels.extend(node.label.filter(|_| numbers[value].is_some()));
        let name = expression.name();
        if numbers[value].is_some() && !matches!(*expression, Expression::Map(..)) {
            first.get_or_insert_with(|| expression.clone());
        }
        match (fate, numbers[value]) {
            (Fate::Stored, Some(value)) => {
                node.drop_expression();
                outputs.push(Output { node, value, name });
            }
            (Fate::Inlined, _) => inlined.push(node),
            _ => {}
        }
    }
    if outputs.is_empty() {
        return inlined;
    }
    let mut kernel = Kernel { shape, instructions, inputs, outputs: &outputs };
    let region =
        demand.region.take_if(|(id, _)| outputs.iter().any(|output| output.node.id == *id));
    let result = charged_to(&labels, || match (first, &kernel.instructions[..]) {
        (
            Some(plain),
            [
                Instruction { step: Opcode::Input(_), .. },
                Instruction { step: Opcode::Reduce(..), .. },
            ]
            | [Instruction { step: Opcode::Concat { .. }, .. }],
        ) if outputs.len() == 1 => kernel.run_alone(&plain),
        (first, _) => {
            let producer = first.filter(|first| matches!(**first, Expression::Kernel(..)));
            kernel.run(producer.as_deref(), region, demand.adds)
        }
    });
    if let Err(error) = result {
        for Output { node, name, .. } in &outputs {
            let error = Error::new(
                error.kind(),
                format_args!("cannot compute the deferred `{name}`: {error}"),
            );
            node.set_result(Err(demand.failure.get_or_insert(error).clone()));
        }
    }
    inlined
}

/// Keeps the instructions that the results need, and gives the new number of each.
fn prune(
    instructions: &mut Vec<Instruction>,
    results: impl Iterator<Item = usize>,
) -> Vec<Option<usize>> {
    let mut numbers = vec![None; instructions.len()];
    results.for_each(|result| numbers[result] = Some(0));
    for (index, instruction) in instructions.iter().enumerate().rev() {
        if numbers[index].is_some() {
            instruction.step.operands().iter().for_each(|&operand| numbers[operand] = Some(0));
        }
    }
    numbers.iter_mut().flatten().enumerate().for_each(|(new, number)| *number = new);
    let mut kept = numbers.iter();
    instructions.retain(|_| kept.next().is_some_and(Option::is_some));
    for operand in instructions.iter_mut().flat_map(|instruction| instruction.step.operands_mut()) {
        *operand = numbers[*operand].expect("an operand is kept");
    }
    numbers
}

/// Keeps the inputs that a step reads, and numbers them anew.
fn used_inputs(instructions: &mut [Instruction], inputs: Vec<RawTensor>) -> Vec<RawTensor> {
    let (mut inputs, mut used) = (inputs.into_iter().enumerate(), Vec::new());
    for instruction in instructions {
        if let Some((first, count)) = instruction.step.inputs_mut() {
            used.extend(
                inputs
                    .by_ref()
                    .skip_while(|(old, _)| old < first)
                    .take(count)
                    .map(|(_, tensor)| tensor),
            );
            *first = used.len() - count;
        }
    }
    used
}

struct Output {
    node: Arc<Deferred>,
    value: usize,
    name: &'static str,
}

struct Kernel<'a> {
    shape: Shape,
    instructions: Vec<Instruction>,
    inputs: Vec<RawTensor>,
    outputs: &'a [Output],
}

impl<'a> Kernel<'a> {
    /// A reduction or a concatenation with nothing to fuse has a kernel of its own.
    fn run_alone(&self, expression: &Expression) -> Result<()> {
        let node = &self.outputs[0].node;
        let views = expression.tensors().map(RawTensor::view).collect::<Result<Vec<_>>>()?;
        node.set_result(Ok(match expression {
            Expression::Reduce { op, axes, .. } => node.device.reduce_axes(*op, views[0], axes)?,
            Expression::Concat(_, axis) => node.device.concat_regions(&views, *axis)?.0,
            _ => unreachable!("its step is one of those"),
        }));
        Ok(())
    }

    fn run(
        &mut self,
        producer: Option<&Expression>,
        mut region: Option<(Id, ViewMut<'_>)>,
        adds: bool,
    ) -> Result<()> {
        let is_total = |output: &&Output| self.instructions[output.value].extent == Extent::Total;
        let (totals, mut stored): (Vec<_>, Vec<_>) = self.outputs.iter().partition(is_total);
        let in_region = stored
            .iter()
            .position(|output| region.as_ref().is_some_and(|(id, _)| *id == output.node.id));
        let in_region = in_region.map(|at| stored.remove(at));

        // A product's memory goes to the product if that is stored, and else to the first value that fits.
        let product = producer.map(|_| self.instructions[0].dtype);
        let heir = stored
            .iter()
            .position(|output| Some(output.node.dtype) == product)
            .map(|at| stored.remove(at));
        let mut stores = Vec::from_iter(product.map(|_| heir.map_or(0, |heir| heir.value)));
        let mut buffers = Vec::with_capacity(stored.len());
        for Output { node, value, .. } in &stored {
            let spare = self.take_spare(node, *value, stores.len());
            buffers.push((
                spare.map_or_else(|| node.device.allocate(node.dtype, node.len), Ok)?,
                Layout::dense(&[node.len])?,
            ));
            stores.push(*value);
        }
        if let Some(&Output { mut value, .. }) = in_region {
            if adds {
                let (like, held) = (self.instructions[value], self.instructions.len());
                let sum = Opcode::Map(Map::Value(Function::Add), [held, value, 0, 0]);
                self.instructions.extend(
                    [Opcode::Target(stores.len()), sum].map(|step| Instruction { step, ..like }),
                );
                value = held + 1;
            }
            stores.push(value);
        }

        let is_plain = producer.is_none() && self.shape.columns.is_none() && totals.is_empty();
        let products = lazy::Products::take(&mut self.inputs, is_plain)?;
        let inputs = self.inputs.iter().map(RawTensor::view).collect::<Result<Vec<_>>>()?;
        let targets = buffers.iter_mut().map(|(buffer, layout)| ViewMut::new(buffer, layout));
        let mut targets =
            targets.chain(region.take().map(|(_, view)| Ok(view))).collect::<Result<Vec<_>>>()?;
        let Shape { len, float, columns, group, .. } = self.shape;
        let program = &Program {
            len,
            grid: columns.map(|columns| Grid { columns, group: group.unwrap_or(1) }),
            float: float.unwrap_or(DType::F32),
            instructions: &self.instructions,
            inputs: &inputs,
            stores: &stores,
        };
        let finished = if let Some(Expression::Kernel(_, kernel)) = producer {
            let buffer =
                kernel((self.instructions.len() > 1).then_some(Epilogue { program, targets }))?;
            Vec::from_iter(heir.map(|heir| (heir, buffer)))
        } else {
            let buffers = products.run(&self.outputs[0].node.device, program, &mut targets)?;
            totals.into_iter().zip(buffers).collect()
        };
        let written = stored.into_iter().zip(buffers.into_iter().map(|(buffer, _)| buffer));
        for (output, buffer) in finished.into_iter().chain(written) {
            output.node.set_result(Ok(buffer.on_handle(&output.node.device)));
        }
        Ok(())
    }

    /// Takes the buffer of an input that nothing else holds, that has a node's elements in its order,
    /// and that is read before the node is computed. The input becomes the target with this number.
    fn take_spare(&mut self, node: &Deferred, value: usize, target: usize) -> Option<Buffer> {
        let fits = |tensor: &RawTensor| {
            tensor.dtype() == node.dtype
                && tensor.layout.len() == node.len
                && tensor.is_compact()
                && !tensor.is_shared()
        };
        let (at, input) =
            self.instructions[..value].iter().enumerate().find_map(|(at, instruction)| {
                match instruction.step {
                    Opcode::Input(input) if fits(&self.inputs[input]) => Some((at, input)),
                    _ => None,
                }
            })?;
        let Storage::Ready(buffer) = self.inputs.remove(input).storage else {
            unreachable!("an input is settled")
        };
        self.instructions[at].step = Opcode::Target(target);
        for instruction in &mut self.instructions[at..] {
            if let Some((later, _)) = instruction.step.inputs_mut() {
                *later -= 1;
            }
        }
        Some(Arc::into_inner(buffer).expect("it has no other holder"))
    }
}
