//! Selects constants, integer instructions and tests.

use regalloc2::{Operand, RegClass, VReg};
use rustc_hash::FxHashMap;

use super::instruction::{Unit, move_integer, transfer};
use crate::machine::{Selector, Test};
use crate::vir::{Condition, Function, Inst, IntOp, LaneOp, Op, Reg, Source, Vector};

/// The register that points to the constants.
const CONSTANTS: u8 = 15;

pub(crate) struct State {
    /// By register: its uses other than as a factor of a multiply-add.
    other_uses: Vec<u32>,
    /// Repeated elements that lie only in their register's first lane, and whether they are wide.
    pub(super) in_first_lane: FxHashMap<Reg, bool>,
    /// The sums of a base and a scaled index that this block has made.
    pub(super) addresses: FxHashMap<(Reg, Reg, u8), VReg>,
}

impl State {
    pub fn new(function: &Function, mut uses: Vec<u32>) -> State {
        fn drop_factors(body: &[Inst], uses: &mut [u32]) {
            for inst in body {
                match inst {
                    Inst::Op { op: Op::Lanes(LaneOp::Fma { .. }, _), operands, .. } => {
                        operands[..2].iter().for_each(|factor| uses[factor.index()] -= 1)
                    }
                    Inst::Op { .. } => {}
                    Inst::Loop { body, .. } | Inst::If { body, .. } => drop_factors(body, uses),
                }
            }
        }
        drop_factors(&function.body, &mut uses);
        State { other_uses: uses, in_first_lane: FxHashMap::default(), addresses: FxHashMap::default() }
    }

    pub(super) fn is_only_a_factor(&self, reg: Reg) -> bool {
        self.other_uses[reg.index()] == 0
    }
}

impl Selector<'_> {
    /// The value in a register. A constant is loaded anew for each use, as the allocator would spill it.
    pub(crate) fn register(&mut self, reg: Reg) -> VReg {
        match (self.source(reg), self.held(reg).or(self.value(reg))) {
            (_, Some(value)) => match self.state.in_first_lane.get(&reg) {
                Some(&wide) => self.repeated(value, if wide { 8 } else { 4 }),
                None => value,
            },
            (Source::Int(value), _) => {
                let result = self.fresh(RegClass::Int);
                self.push(
                    Box::new(move |code, own| move_integer(code, own[0], value)),
                    vec![Operand::reg_def(result)],
                );
                result
            }
            (Source::Vector(words), _) => self.constant(words),
            (Source::Computed(_), None) => unreachable!("a value is defined before its use"),
        }
    }

    pub(super) fn constant(&mut self, words: Vector) -> VReg {
        if words == Vector::default() {
            return compute!(self, d: Float; movi V(d).B16, 0);
        }
        let (offset, result) = (self.machine.constant(&words[..4]) as i64, self.fresh(RegClass::Float));
        let load =
            move |code: &mut _, own: &[u8]| transfer(code, true, Unit::Vector(16), own[0], CONSTANTS, offset);
        self.push(Box::new(load), vec![Operand::reg_def(result)]);
        result
    }

    /// The vector's first element of so many bytes, in every position.
    pub(super) fn repeated(&mut self, value: VReg, bytes: u8) -> VReg {
        match bytes {
            1 => compute!(self, d: Float, a = value; dup V(d).B16, V(a).B[0]),
            2 => compute!(self, d: Float, a = value; dup V(d).H8, V(a).H[0]),
            4 => compute!(self, d: Float, a = value; dup V(d).S4, V(a).S[0]),
            8 => compute!(self, d: Float, a = value; dup V(d).D2, V(a).D[0]),
            _ => value,
        }
    }

    pub(crate) fn finish_block(&mut self) {
        self.state.addresses.clear();
    }

    /// The constant, if an instruction can hold it.
    fn immediate(&self, reg: Reg, sign: i64) -> Option<u32> {
        let Source::Int(value) = self.source(reg) else { return None };
        u32::try_from(value.checked_mul(sign)?).ok().filter(|&small| small < 4096)
    }

    pub(crate) fn test(&mut self, condition: Condition) -> Test {
        match condition {
            Condition::Less(a, b) | Condition::NotEqual(a, b) => {
                let left = Operand::reg_use(self.register(a));
                match self.immediate(b, 1) {
                    Some(small) => emit!(self, [a = left]; cmp XSP(a), small),
                    None => emit!(self, [a = left, b = Operand::reg_use(self.register(b))]; cmp X(a), X(b)),
                }
            }
            Condition::Any(mask) => {
                let pairs =
                    compute!(self, d: Float, a = self.register(mask); umaxp V(d).S4, V(a).S4, V(a).S4);
                emit!(self, [a = Operand::reg_use(pairs)]; fmov x16, D(a); cmp x16, 0);
            }
        }
        if matches!(condition, Condition::Less(..)) { Test::Less } else { Test::NotEqual }
    }

    pub(crate) fn op(&mut self, op: Op, operands: &[Reg], result: Option<Reg>) {
        let (value, result) = match (op, result) {
            (Op::Store(access), _) => return self.store(access, operands),
            (Op::Prefetch(access), _) => return self.prefetch(access, operands),
            (Op::Load(access), Some(result)) => (self.load(access, operands, result), result),
            (Op::Int(op), Some(result)) => (self.int_op(op, operands[0], operands[1]), result),
            (_, Some(result)) => (self.vector_op(op, operands), result),
            (_, None) => unreachable!("an operation without effects has a result"),
        };
        self.bind(result, value);
    }

    fn int_op(&mut self, op: IntOp, a: Reg, b: Reg) -> VReg {
        let a = self.register(a);
        match (op, self.immediate(b, 1), self.immediate(b, -1)) {
            (IntOp::Add, Some(small), _) => return compute!(self, d: Int, a = a; add XSP(d), XSP(a), small),
            (IntOp::Add, _, Some(small)) => return compute!(self, d: Int, a = a; sub XSP(d), XSP(a), small),
            (IntOp::Mul, Some(small), _) if small.is_power_of_two() => {
                return compute!(self, d: Int, a = a; lsl X(d), X(a), small.ilog2());
            }
            (IntOp::FloorDiv, Some(small), _) if small.is_power_of_two() => {
                return compute!(self, d: Int, a = a; asr X(d), X(a), small.ilog2());
            }
            _ => {}
        }
        let b = self.register(b);
        match op {
            IntOp::Add => compute!(self, d: Int, a = a, b = b; add X(d), X(a), X(b)),
            IntOp::Mul => compute!(self, d: Int, a = a, b = b; mul X(d), X(a), X(b)),
            IntOp::Min => compute!(self, d: Int, a = a, b = b; cmp X(a), X(b); csel X(d), X(a), X(b), lt),
            IntOp::Max => compute!(self, d: Int, a = a, b = b; cmp X(a), X(b); csel X(d), X(a), X(b), gt),
            // A negative remainder takes one from the quotient.
            IntOp::FloorDiv => compute!(self, d: Int, a = a, b = b;
                sdiv x16, X(a), X(b); msub x17, x16, X(b), X(a); add X(d), x16, x17, ASR 63),
        }
    }
}
