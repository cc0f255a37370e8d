//! Builds the vector IR. Each pure operation is made once, in the outermost loop that has its operands.

use rustc_hash::FxHashMap;

use super::{
    Carried, Class, Condition, Format, Function, Inst, IntOp, Lane, LaneOp, Merged, Op, Reg, Source, Vector,
    prune, splat,
};

#[derive(Default)]
struct Block {
    insts: Vec<Inst>,
    /// Nothing is hoisted to a block outside this one.
    floor: usize,
    /// The keys in `known` that end with this block.
    known: Vec<(Op, [Reg; 3])>,
    /// If it is a loop: its parameters, and their first values.
    params: Vec<(Reg, Reg)>,
}

#[derive(Clone, Copy)]
struct Facts {
    depth: usize,
    /// Whether all lanes are known to be equal.
    uniform: bool,
    definition: Option<(Op, [Reg; 3])>,
}

pub(crate) struct Builder {
    width: usize,
    registers: Vec<Source>,
    facts: Vec<Facts>,
    blocks: Vec<Block>,
    known: FxHashMap<(Op, [Reg; 3]), Reg>,
    constants: FxHashMap<Source, Reg>,
}

impl Builder {
    pub fn new(width: usize) -> (Self, [Reg; Function::PARAMS]) {
        let blocks = vec![Block::default()];
        let mut builder = Self {
            width,
            registers: vec![],
            facts: vec![],
            blocks,
            known: <_>::default(),
            constants: <_>::default(),
        };
        let params = std::array::from_fn(|_| builder.fresh(Class::Int));
        (builder, params)
    }

    pub fn finish(mut self) -> Function {
        let mut function =
            Function { width: self.width, registers: self.registers, body: self.blocks.remove(0).insts };
        prune::prune(&mut function);
        function
    }

    fn register(&mut self, source: Source, facts: Facts) -> Reg {
        self.registers.push(source);
        self.facts.push(facts);
        Reg(self.registers.len() as u32 - 1)
    }

    fn fresh(&mut self, class: Class) -> Reg {
        self.register(
            Source::Computed(class),
            Facts { depth: self.blocks.len() - 1, uniform: false, definition: None },
        )
    }

    fn fresh_like(&mut self, other: Reg) -> Reg {
        self.fresh(self.registers[other.index()].class())
    }

    fn constant(&mut self, source: Source, uniform: bool) -> Reg {
        if let Some(&known) = self.constants.get(&source) {
            return known;
        }
        let reg = self.register(source, Facts { depth: 0, uniform, definition: None });
        self.constants.insert(source, reg);
        reg
    }

    pub fn int(&mut self, value: i64) -> Reg {
        self.constant(Source::Int(value), true)
    }

    /// The constant with these words.
    pub fn vector(&mut self, word: impl Fn(usize) -> u32) -> Reg {
        self.words(std::array::from_fn(|number| word(number % self.width)))
    }

    fn words(&mut self, words: Vector) -> Reg {
        self.constant(Source::Vector(words), words.iter().all(|&word| word == words[0]))
    }

    pub fn splat(&mut self, bits: u64, wide: bool) -> Reg {
        self.words(splat(bits, wide))
    }

    /// Each word takes the one that `source` names, counting round the vector.
    pub fn permute(&mut self, reg: Reg, source: impl Fn(usize) -> usize) -> Reg {
        let width = self.width;
        if (0..width).all(|word| source(word) % width == word) {
            return reg;
        }
        let order = self.vector(|word| (source(word) % width) as u32);
        self.pure(Op::Permute, &[order, reg])
    }

    /// The words that `is_taken` come from `other`.
    pub fn blend(&mut self, reg: Reg, other: Reg, is_taken: impl Fn(usize) -> bool) -> Reg {
        match (0..self.width).filter(|&word| is_taken(word)).map(|word| 1 << word).sum::<u16>() {
            0 => reg,
            lanes if lanes.count_ones() as usize == self.width => other,
            lanes => self.pure(Op::Blend { lanes }, &[reg, other]),
        }
    }

    pub fn as_int(&self, reg: Reg) -> Option<i64> {
        if let Source::Int(value) = self.registers[reg.index()] { Some(value) } else { None }
    }

    /// The bits in each lane, if the register is such a constant.
    pub fn as_splat(&self, reg: Reg, wide: bool) -> Option<u64> {
        let Source::Vector(words) = self.registers[reg.index()] else { return None };
        let bits = u64::from(words[0]) | if wide { u64::from(words[1]) << 32 } else { 0 };
        (words == splat(bits, wide)).then_some(bits)
    }

    /// How many blocks deep the register is computed.
    pub fn depth(&self, reg: Reg) -> usize {
        self.facts[reg.index()].depth
    }

    pub fn is_uniform(&self, reg: Reg, wide: bool) -> bool {
        self.facts[reg.index()].uniform || self.as_splat(reg, wide).is_some()
    }

    /// The pure operation that gives the register. Unused operands repeat the first.
    pub fn definition(&self, reg: Reg) -> Option<(Op, [Reg; 3])> {
        self.facts[reg.index()].definition
    }

    /// An operation whose result depends on its operands alone, until the innermost scope ends.
    pub fn pure(&mut self, op: Op, operands: &[Reg]) -> Reg {
        let key = (op, std::array::from_fn(|n| *operands.get(n).unwrap_or(&operands[0])));
        if let Some(&known) = self.known.get(&key) {
            return known;
        }
        let floor = self.blocks.last().expect("the function's block").floor;
        let depth = operands.iter().map(|&operand| self.depth(operand)).fold(floor, usize::max);
        let all_uniform = |wide| operands.iter().all(|&operand| self.is_uniform(operand, wide));
        let uniform = match op {
            Op::Splat(_) => true,
            Op::Load(access) => matches!(access.format, Format::Repeated { bytes: ..=8 }),
            Op::Lanes(_, from) | Op::Widen { from, .. } => all_uniform(from.is_wide()),
            Op::Narrow { .. } => operands[0] == operands[1] && all_uniform(true),
            Op::Convert { .. } | Op::HalfToFloat | Op::FloatToHalf => all_uniform(false),
            _ => false,
        };
        let result = self
            .register(Source::Computed(result_class(op)), Facts { depth, uniform, definition: Some(key) });
        self.blocks[depth].insts.push(Inst::Op { op, operands: operands.to_vec(), result: Some(result) });
        self.blocks[depth].known.push(key);
        self.known.insert(key, result);
        result
    }

    /// An operation that stays where it is, such as a load of what was just stored.
    pub fn pinned(&mut self, op: Op, operands: &[Reg]) -> Reg {
        let result = self.fresh(result_class(op));
        self.push(Inst::Op { op, operands: operands.to_vec(), result: Some(result) });
        result
    }

    pub fn effect(&mut self, op: Op, operands: &[Reg]) {
        self.push(Inst::Op { op, operands: operands.to_vec(), result: None });
    }

    fn push(&mut self, inst: Inst) {
        self.blocks.last_mut().expect("the function's block").insts.push(inst);
    }

    pub fn int_op(&mut self, op: IntOp, a: Reg, b: Reg) -> Reg {
        match (op, self.as_int(a), self.as_int(b)) {
            (_, Some(a), Some(b)) => self.int(op.apply(a, b)),
            (IntOp::Add | IntOp::Mul | IntOp::Min | IntOp::Max, Some(_), None) => self.int_op(op, b, a),
            (IntOp::Add, _, Some(0)) | (IntOp::Mul | IntOp::FloorDiv, _, Some(1)) => a,
            (IntOp::Mul, _, Some(0)) => b,
            _ => self.pure(Op::Int(op), &[a, b]),
        }
    }

    pub fn add_int(&mut self, a: Reg, b: i64) -> Reg {
        let b = self.int(b);
        self.int_op(IntOp::Add, a, b)
    }

    pub fn lanes(&mut self, op: LaneOp, lane: Lane, operands: &[Reg]) -> Reg {
        self.pure(Op::Lanes(op, lane), operands)
    }

    /// Opens a block that `end_scope` or `end_if` closes. Nothing is hoisted out of a sealed one.
    pub fn begin(&mut self, sealed: bool) {
        let floor =
            if sealed { self.blocks.len() } else { self.blocks.last().expect("the function's block").floor };
        self.blocks.push(Block { floor, ..Block::default() });
    }

    fn end(&mut self) -> Block {
        let block = self.blocks.pop().expect("an open block");
        block.known.iter().for_each(|key| _ = self.known.remove(key));
        block
    }

    /// The block runs once. After it, its registers may only be carried by a loop.
    pub fn end_scope(&mut self) {
        self.end().insts.into_iter().for_each(|inst| self.push(inst));
    }

    /// The block runs if the condition holds. Gives `taken` if it did, and `skipped` otherwise.
    pub fn end_if(&mut self, condition: Condition, taken: &[Reg], skipped: &[Reg]) -> Vec<Reg> {
        let body = self.end().insts;
        let merge = |(&taken, &skipped)| Merged { taken, skipped, result: self.fresh_like(taken) };
        let merged: Vec<Merged> = taken.iter().zip(skipped).map(merge).collect();
        let results = merged.iter().map(|merged| merged.result).collect();
        self.push(Inst::If { condition, body, merged });
        results
    }

    /// Gives the loop's parameters.
    pub fn begin_loop(&mut self, first: &[Reg]) -> Vec<Reg> {
        self.begin(false);
        let params: Vec<Reg> = first.iter().map(|&first| self.fresh_like(first)).collect();
        self.blocks.last_mut().expect("the loop").params =
            params.iter().copied().zip(first.iter().copied()).collect();
        params
    }

    /// Gives the last values of `next`.
    pub fn end_loop(&mut self, repeat: Condition, next: &[Reg]) -> Vec<Reg> {
        let Block { insts: body, params, .. } = self.end();
        let carry = |((param, first), &next)| Carried { param, first, next, result: self.fresh_like(next) };
        let carried: Vec<Carried> = params.into_iter().zip(next).map(carry).collect();
        let results = carried.iter().map(|carried| carried.result).collect();
        self.push(Inst::Loop { carried, body, repeat });
        results
    }
}

fn result_class(op: Op) -> Class {
    match op {
        Op::Int(_) | Op::First => Class::Int,
        Op::Load(access) if matches!(access.format, Format::Int { .. }) => Class::Int,
        _ => Class::Vector,
    }
}

impl IntOp {
    pub fn apply(self, a: i64, b: i64) -> i64 {
        match self {
            IntOp::Add => a.wrapping_add(b),
            IntOp::Mul => a.wrapping_mul(b),
            IntOp::Min => a.min(b),
            IntOp::Max => a.max(b),
            IntOp::FloorDiv => a.div_euclid(b),
        }
    }
}
