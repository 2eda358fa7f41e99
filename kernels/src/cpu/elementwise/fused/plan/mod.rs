//! A program as the tile loop needs it: its passes over a tile, and each step's slot in the workspace.

mod place;
mod schedule;
mod segment;

use smallvec::SmallVec;

pub use self::place::{Place, Stream};
pub use self::segment::{Role, Segment};
use super::super::Kernel;
use super::super::run::{GROUP, Loop};
use super::jit;
use crate::cpu::Cpu;
use crate::cpu::cache::LINE_BYTES;
use crate::traits::{Extent, Instruction, MAX_OPERANDS, Opcode, Program};
use crate::{DType, Layout, Result, ViewMut};

/// Keeps slots from lying a multiple of a page apart, where a load waits for an unrelated store.
const SKEW: usize = 5 * LINE_BYTES;

pub struct Plan {
    pub actions: Vec<Action>,
    pub passes: Vec<Pass>,
    /// The inputs, and then the targets.
    pub places: Vec<Place>,
    pub first_target: usize,
    pub streams: Vec<Stream>,
    /// The steps that loop over a whole tile and prefetch the streams, which is left to compiled loops if there are any.
    pub prefetchers: usize,
    pub geometry: Geometry,
    /// The bytes of all slots, which follow the compiled loops' frame.
    pub bytes: usize,
}

// SAFETY: tasks share it to read the inputs, and each writes only its own positions of the targets.
unsafe impl Sync for Plan {}

/// What all tiles have in common.
#[derive(Clone, Copy)]
pub struct Geometry {
    /// The most elements in one, and in one of its rows.
    pub capacity: usize,
    pub width: usize,
    /// The length of the rows that compiled loops take, if they are long enough for that. It is the
    /// program's own if a step has a value for each row.
    pub line: Option<usize>,
    /// Whether tiles say which comes next.
    pub prefetches: bool,
}

pub enum Pass {
    Step(usize),
    Compiled(Segment),
}

pub struct Action {
    pub instruction: Instruction,
    /// The steps that it reads.
    pub operands: SmallVec<[usize; MAX_OPERANDS]>,
    /// A map's loop, and whether that [takes slices](Kernel::takes_slices).
    pub body: Option<(Loop, bool)>,
    /// When it [runs](schedule).
    stage: usize,
    /// Whether it is stored, or another pass reads it.
    has_memory: bool,
    /// Where its values go in the workspace, in bytes.
    pub slot: usize,
    /// Whether what reads it accepts one group that stands for equal values.
    pub may_repeat: bool,
    /// Whether only compiled loops read it, which take rows of any length and at any distance.
    pub may_be_rows: bool,
    /// Whether it is an input of which they read one value for each row.
    pub is_splat: bool,
    /// Whether it may be used where it lies in an input or a target.
    pub in_place: bool,
    /// The place of the target that stores it.
    pub store: Option<usize>,
}

impl Plan {
    /// For a checked program. With `result`, that is the type of a first target, one run whose address
    /// each workspace is told.
    pub fn new(
        cpu: &Cpu,
        program: &Program<'_>,
        result: Option<DType>,
        targets: &mut [ViewMut<'_>],
        geometry: Geometry,
    ) -> Result<Self> {
        let mut places = Vec::with_capacity(program.inputs.len() + program.stores.len());
        for &view in program.inputs {
            places.push(Place::of_input(cpu, view)?);
        }
        places.extend(result.map(|dtype| Place::new(std::ptr::null(), dtype, &Layout::SCALAR)));
        for ViewMut { buffer, layout } in &mut *targets {
            // SAFETY: a target gets values of its own type, which a loop or a copy has made.
            let base = unsafe { buffer.raw_bytes_mut() }?.as_mut_ptr();
            places.push(Place::new(base, buffer.dtype(), layout));
        }
        let mut streams = Vec::from_iter(
            places
                .iter()
                .filter(|place| place.len == program.len)
                .filter_map(|place| place.stream(program.len)),
        );
        for instruction in program.instructions {
            if let Opcode::Concat { first, count, rows } = instruction.step
                && program.len / rows <= geometry.capacity
            {
                streams.extend(
                    places[first..first + count].iter().filter_map(|part| part.stream(program.len)),
                );
            }
        }
        let (actions, passes, first_target) = (Vec::new(), Vec::new(), program.inputs.len());
        let mut plan = Self {
            actions,
            passes,
            places,
            first_target,
            streams,
            prefetchers: 0,
            geometry,
            bytes: 0,
        };
        if !jit::is_available() || plan.arrange(program, true).is_none() {
            plan.arrange(program, false);
        }
        Ok(plan)
    }

    /// Fails only if a loop cannot be compiled.
    fn arrange(&mut self, program: &Program<'_>, compiles: bool) -> Option<()> {
        self.actions =
            Vec::from_iter((0..program.instructions.len()).map(|step| Action::new(program, step)));
        if compiles {
            schedule::schedule(&mut self.actions, self.geometry);
        }
        let (mut order, mut times) =
            (Vec::<SmallVec<[usize; 8]>>::new(), vec![0; self.actions.len()]);
        for stage in 0..=self.actions.iter().map(|action| action.stage).max().unwrap_or(0) {
            let first = order.len();
            for (step, action) in
                self.actions.iter().enumerate().filter(|(_, action)| action.stage == stage)
            {
                if !action.is_compiled() || order.len() == first {
                    order.push(SmallVec::new());
                }
                times[step] = order.len() - 1;
                order[times[step]].push(step);
            }
        }
        let last_uses = self.find_last_uses(program, &times);
        self.add_passes(&order)?;
        let size = self.geometry.capacity.next_multiple_of(GROUP) * program.float.size();
        self.share_slots(&order, &last_uses, size.next_multiple_of(LINE_BYTES) + SKEW);
        Some(())
    }

    /// Finds the last pass that reads each step, and what its readers allow it.
    fn find_last_uses(&mut self, program: &Program<'_>, times: &[usize]) -> Vec<usize> {
        let mut last_uses = times.to_vec();
        for index in (0..self.actions.len()).rev() {
            let Action { instruction, body, has_memory, .. } = self.actions[index];
            if matches!(instruction.step, Opcode::Broadcast(_)) && !has_memory {
                continue;
            }
            let is_compiled = self.actions[index].is_compiled();
            for operand in self.actions[index].operands.clone() {
                let action = &mut self.actions[operand];
                let is_constant = matches!(action.instruction.step, Opcode::Constant(_));
                last_uses[operand] = last_uses[operand].max(times[index]);
                action.has_memory |= times[operand] != times[index];
                action.may_be_rows &= is_compiled;
                action.may_repeat &=
                    if is_compiled { is_constant } else { matches!(body, Some((_, false))) };
            }
        }
        for (index, instruction) in program.instructions.iter().enumerate() {
            match instruction.step {
                Opcode::Input(input) => {
                    let action = &mut self.actions[index];
                    action.is_splat = action.may_be_rows
                        && instruction.extent == Extent::Element
                        && self.places[input].is_constant_along(self.geometry.line);
                }
                // What a target held must be copied if it is read after that is written, or by a loop
                // that cannot work in place while it is written.
                Opcode::Target(target) => {
                    let store = program.stores[target];
                    let writer = &self.actions[store];
                    let takes_slices =
                        matches!(writer.body, Some((_, true))) && !writer.is_compiled();
                    if last_uses[index] > times[store] && store != index {
                        self.actions[index].in_place = false;
                    } else if last_uses[index] == times[store] && takes_slices {
                        self.actions[store].in_place = false;
                    }
                }
                _ => {}
            }
        }
        last_uses
    }

    fn add_passes(&mut self, order: &[SmallVec<[usize; 8]>]) -> Option<()> {
        let over_elements = |is_compiled: bool| {
            let firsts = order.iter().map(|steps| &self.actions[steps[0]]);
            let loops = firsts.filter(|first| first.is_compiled() || first.body.is_some());
            loops.filter(|first| first.is_compiled() == is_compiled && !first.reads_rows()).count()
        };
        let (segments, mut done) = (over_elements(true), 0);
        self.prefetchers = if segments == 0 { over_elements(false) } else { 0 };
        let streams = if self.geometry.prefetches { self.streams.len() } else { 0 };
        self.passes.clear();
        for steps in order {
            let first = &self.actions[steps[0]];
            if first.is_compiled() {
                let before = done;
                done += usize::from(!first.reads_rows());
                let [start, end] =
                    [before, done].map(|done| (done * streams).div_ceil(segments.max(1)));
                let segment = Segment::new(&self.actions, steps, self.geometry.width, start..end)?;
                self.passes.push(Pass::Compiled(segment));
            } else if first.needs_pass() {
                self.passes.push(Pass::Step(steps[0]));
            }
        }
        Some(())
    }

    /// Gives each step a slot, which is free again after its last use unless it outlasts a tile.
    fn share_slots(&mut self, order: &[SmallVec<[usize; 8]>], last_uses: &[usize], size: usize) {
        let frames = self.passes.iter().map(|pass| match pass {
            Pass::Compiled(segment) => segment.code.frame_bytes,
            Pass::Step(_) => 0,
        });
        self.bytes = frames.max().unwrap_or(0).next_multiple_of(LINE_BYTES);
        let (mut free, mut taken) = (Vec::new(), Vec::<usize>::new());
        for (time, steps) in order.iter().enumerate() {
            // A map's own loop may write over another's result. Anything else may be a group that repeats.
            let first = &self.actions[steps[0]];
            let overwrites = matches!(first.body, Some((_, false))) && !first.is_compiled();
            let is_done = |step: &mut usize| {
                last_uses[*step]
                    < time + usize::from(overwrites && self.actions[*step].body.is_some())
            };
            free.extend(taken.extract_if(.., is_done).map(|step| self.actions[step].slot));
            for &index in steps {
                let action = &mut self.actions[index];
                let lasts = match action.instruction.step {
                    Opcode::Map(..) | Opcode::Broadcast(_) if !action.has_memory => continue,
                    Opcode::Input(input) => self.places[input].period().is_some(),
                    Opcode::Constant(_) => true,
                    _ => action.instruction.extent == Extent::Total,
                };
                let reused = if lasts { None } else { free.pop() };
                action.slot = reused.unwrap_or(self.bytes);
                let is_one_group =
                    action.may_repeat && matches!(action.instruction.step, Opcode::Constant(_));
                match reused {
                    None if is_one_group => self.bytes += GROUP * size_of::<f64>(),
                    None => self.bytes += size,
                    Some(_) => {}
                }
                taken.extend((!lasts).then_some(index));
            }
        }
    }
}

impl Action {
    fn new(program: &Program<'_>, step: usize) -> Self {
        let instruction = program.instructions[step];
        let operands = SmallVec::from_slice(instruction.step.operands());
        let body = if let (Opcode::Map(map, _), Some(&last)) = (instruction.step, operands.last()) {
            let Instruction { dtype, .. } = program.instructions[last];
            let Kernel { body, takes_slices, .. } = Kernel::find(map, dtype, instruction.dtype);
            Some((body, takes_slices))
        } else {
            None
        };
        let store = program.stores.iter().position(|&store| store == step);
        Self {
            instruction,
            operands,
            body,
            stage: 0,
            has_memory: store.is_some(),
            slot: 0,
            may_repeat: store.is_none(),
            may_be_rows: store.is_none() || body.is_some(),
            is_splat: false,
            in_place: true,
            store: store.map(|target| program.inputs.len() + target),
        }
    }

    /// Whether it has work to do for each tile, outside a compiled loop.
    fn needs_pass(&self) -> bool {
        match self.instruction.step {
            Opcode::Constant(_) => self.store.is_some(),
            Opcode::Map(..) | Opcode::Broadcast(_) => self.has_memory,
            _ => true,
        }
    }
}
