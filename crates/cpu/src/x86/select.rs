//! Selects integer instructions and tests, and folds constants and loads into their users.

use iced_x86::Code;
use regalloc2::{Operand, RegClass, VReg};
use rustc_hash::FxHashSet;
use smallvec::SmallVec;

use super::MASK;
use super::instruction::{Arg, Instruction, Place, Slot, Width};
use super::widen::widened;
use crate::machine::{Selector, Test, int_register};
use crate::vir::{Access, Condition, Format, Function, IntOp, Op, Reg, Source, Vector, splat};

#[derive(Default)]
pub(crate) struct State {
    /// Loads with one user, which have not been emitted in the hope that it takes a memory operand.
    deferred: Vec<(Reg, Arg)>,
    uses: Vec<u32>,
    pub(super) wide_masks: FxHashSet<VReg>,
}

impl State {
    pub fn new(_: &Function, uses: Vec<u32>) -> State {
        State { uses, ..State::default() }
    }
}

impl Selector<'_> {
    pub(super) fn has_one_use(&self, reg: Reg) -> bool {
        self.state.uses[reg.index()] == 1 && self.held(reg).is_none()
    }

    pub(super) fn emit(&mut self, code: Code, args: &[Arg]) {
        let (code, element) = if self.machine.is_avx512() { widened(code) } else { (code, 0) };
        // A constant that repeats is stored as 8 bytes, so it also serves an instruction on wider lanes.
        let embedded = |arg: &Arg| match *arg {
            Arg::Repeated(Place::Constant(_), bytes) if bytes <= element => *arg,
            Arg::Repeated(_, bytes) if bytes != element => Arg::Use(self.load_vector(*arg), Width::Full),
            _ => *arg,
        };
        let args: SmallVec<[Arg; 5]> = args.iter().map(embedded).collect();
        let (instruction, operands) = Instruction::new(code, &args);
        self.push(instruction, operands);
    }

    /// Emits an instruction whose first operand is a new register, and gives that.
    pub(super) fn compute(&mut self, code: Code, width: Width, args: &[Arg]) -> VReg {
        let result = self.fresh(match width {
            Width::Byte | Width::Word | Width::Dword | Width::Qword => RegClass::Int,
            Width::Xmm | Width::Half | Width::Full => RegClass::Float,
            Width::Mask => MASK,
        });
        self.emit(code, &[&[Arg::Def(result, width)], args].concat());
        result
    }

    pub(super) fn constant(&mut self, words: Vector) -> Arg {
        if self.machine.is_avx512() && words == splat(u64::from(words[0]) | u64::from(words[1]) << 32, true) {
            return Arg::Repeated(
                Place::Constant(self.machine.constant(&words[..2])),
                if words[0] == words[1] { 4 } else { 8 },
            );
        }
        let width = self.machine.width;
        Arg::Memory(Place::Constant(self.machine.constant(&words[..width])))
    }

    pub(super) fn load_vector(&mut self, source: Arg) -> VReg {
        match source {
            Arg::Repeated(place, 4) => self.vector(Code::VEX_Vbroadcastss_ymm_m32, &[Arg::Memory(place)]),
            Arg::Repeated(place, _) => self.vector(Code::VEX_Vbroadcastsd_ymm_m64, &[Arg::Memory(place)]),
            _ => self.vector(Code::VEX_Vmovups_ymm_ymmm256, &[source]),
        }
    }

    /// Whether the value would be read from memory by `operand`.
    pub(super) fn is_in_memory(&self, reg: Reg) -> bool {
        matches!(self.source(reg), Source::Vector(_)) && self.held(reg).is_none()
            || self.state.deferred.iter().any(|&(load, _)| load == reg)
    }

    /// A vector, for a position that takes a register or memory.
    pub(super) fn operand(&mut self, reg: Reg) -> Arg {
        match (self.source(reg), self.state.deferred.iter().position(|&(load, _)| load == reg)) {
            (Source::Vector(words), _) if self.held(reg).is_none() => self.constant(words),
            (_, Some(position)) => self.state.deferred.remove(position).1,
            _ => Arg::Spillable(self.register(reg), Width::Full),
        }
    }

    /// The value in a register. A constant is loaded anew for each use, as the allocator would spill it.
    pub(crate) fn register(&mut self, reg: Reg) -> VReg {
        match self.source(reg) {
            Source::Int(value) => match i32::try_from(value) {
                Ok(small) => {
                    self.compute(Code::Mov_rm64_imm32, Width::Qword, &[Arg::Plain(Slot::Dword(small))])
                }
                Err(_) => self.compute(Code::Mov_r64_imm64, Width::Qword, &[Arg::Plain(Slot::Qword(value))]),
            },
            source if self.is_in_memory(reg) => {
                let memory = self.operand(reg);
                let value = self.load_vector(memory);
                if matches!(source, Source::Computed(_)) {
                    self.bind(reg, value);
                }
                value
            }
            _ => match self.held(reg).or(self.value(reg)).expect("defined before use") {
                mask if mask.class() == MASK => self.spread(mask),
                value => value,
            },
        }
    }

    /// Emits the loads that were deferred.
    pub(crate) fn finish_block(&mut self) {
        while let Some(&(load, _)) = self.state.deferred.first() {
            self.register(load);
        }
    }

    fn small_int(&self, reg: Reg) -> Option<i32> {
        if let Source::Int(value) = self.source(reg) { value.try_into().ok() } else { None }
    }

    pub(super) fn address(&mut self, access: Access, operands: &[Reg]) -> Place {
        let base = self.register(operands[0]);
        let index = (self.small_int(operands[1]) != Some(0)).then(|| self.register(operands[1]));
        Place::Pointer { base, index, scale: access.scale, displacement: access.displacement }
    }

    pub(crate) fn test(&mut self, condition: Condition) -> Test {
        match condition {
            Condition::Less(a, b) | Condition::NotEqual(a, b) => {
                let a = Arg::Use(self.register(a), Width::Qword);
                match self.small_int(b) {
                    Some(b) => self.emit(Code::Cmp_rm64_imm32, &[a, Arg::Plain(Slot::Dword(b))]),
                    None => {
                        let b = Arg::Spillable(self.register(b), Width::Qword);
                        self.emit(Code::Cmp_r64_rm64, &[a, b]);
                    }
                }
            }
            Condition::Any(mask) if self.machine.is_avx512() => self.avx512_test(mask),
            Condition::Any(mask) => {
                let mask = Arg::Use(self.register(mask), Width::Full);
                self.emit(Code::VEX_Vtestps_ymm_ymmm256, &[mask, mask]);
            }
        }
        if matches!(condition, Condition::Less(..)) { Test::Less } else { Test::NotEqual }
    }

    pub(crate) fn op(&mut self, op: Op, operands: &[Reg], result: Option<Reg>) {
        let is_avx512 = self.machine.is_avx512();
        let value = match (op, result) {
            (Op::Load(access), Some(result))
                if access.format == Format::Whole && self.has_one_use(result) =>
            {
                let memory = Arg::Memory(self.address(access, operands));
                return self.state.deferred.push((result, memory));
            }
            (
                Op::Load(access @ Access { format: Format::Repeated { bytes: bytes @ (4 | 8) }, .. }),
                Some(result),
            ) if is_avx512 && self.has_one_use(result) => {
                let memory = Arg::Repeated(self.address(access, operands), bytes);
                return self.state.deferred.push((result, memory));
            }
            (Op::Store(access), _) => {
                self.finish_block();
                if !(is_avx512 && self.avx512_store(access, operands)) {
                    self.store(access, operands);
                }
                return;
            }
            (Op::Prefetch(access), _) => {
                let memory = Arg::Memory(self.address(access, operands));
                return self.emit(Code::Prefetcht0_m8, &[memory]);
            }
            (Op::Int(op), _) => self.int_op(op, operands[0], operands[1]),
            _ if is_avx512 => self.avx512_op(op, operands).unwrap_or_else(|| self.vector_op(op, operands)),
            _ => self.vector_op(op, operands),
        };
        self.bind(result.expect("an operation without effects has a result"), value);
    }

    fn int_op(&mut self, op: IntOp, a: Reg, b: Reg) -> VReg {
        use Width::Qword;
        let a = self.register(a);
        let lea =
            |index, displacement| [Arg::Memory(Place::Pointer { base: a, index, scale: 1, displacement })];
        let update = |this: &mut Self, code, old, other| {
            let new = this.fresh(RegClass::Int);
            this.emit(code, &[Arg::Update(old, new, Qword), other]);
            new
        };
        match (op, self.small_int(b)) {
            (IntOp::Add, Some(b)) => return self.compute(Code::Lea_r64_m, Qword, &lea(None, b)),
            (IntOp::Mul, Some(b)) => {
                return self.compute(
                    Code::Imul_r64_rm64_imm32,
                    Qword,
                    &[Arg::Spillable(a, Qword), Arg::Plain(Slot::Dword(b))],
                );
            }
            (IntOp::FloorDiv, Some(b)) if b.count_ones() == 1 => {
                return update(self, Code::Sar_rm64_imm8, a, Arg::Plain(Slot::Byte(b.ilog2() as u8)));
            }
            _ => {}
        }
        let b = self.register(b);
        match op {
            IntOp::Add => self.compute(Code::Lea_r64_m, Qword, &lea(Some(b), 0)),
            IntOp::Mul => update(self, Code::Imul_r64_rm64, a, Arg::Spillable(b, Qword)),
            IntOp::Min | IntOp::Max => {
                // The allocator's moves in between leave the flags alone.
                self.emit(Code::Cmp_r64_rm64, &[Arg::Use(a, Qword), Arg::Spillable(b, Qword)]);
                let code = if op == IntOp::Min { Code::Cmovg_r64_rm64 } else { Code::Cmovl_r64_rm64 };
                update(self, code, a, Arg::Spillable(b, Qword))
            }
            IntOp::FloorDiv => {
                let (rax, rdx, sign_bit) = (int_register(0), int_register(2), Arg::Plain(Slot::Byte(63)));
                let high = update(self, Code::Sar_rm64_imm8, a, sign_bit);
                let (quotient, remainder) = (self.fresh(RegClass::Int), self.fresh(RegClass::Int));
                let [low, high] = [(a, rax), (high, rdx)]
                    .map(|(value, at)| Arg::Implicit(Operand::reg_fixed_use(value, at)));
                let outputs = [(quotient, rax), (remainder, rdx)]
                    .map(|(value, at)| Arg::Implicit(Operand::reg_fixed_def(value, at)));
                self.emit(Code::Idiv_rm64, &[Arg::Use(b, Qword), low, high, outputs[0], outputs[1]]);
                let borrow = update(self, Code::Sar_rm64_imm8, remainder, sign_bit);
                update(self, Code::Add_r64_rm64, quotient, Arg::Use(borrow, Qword))
            }
        }
    }
}
