//! Selects control flow and integer instructions, and folds constants and loads into their users.

use iced_x86::Code;
use regalloc2::{Block, Operand, RegClass, VReg};

use super::machine::{Kind, Machine, MachineBlock, MachineInst, Slot, Width, int_register};
use crate::vir::{Access, Class, Condition, Format, Function, Inst, IntOp, Op, Reg, Source, Vector};

/// An operand of an instruction that is being selected.
#[derive(Clone, Copy)]
pub(super) enum Arg {
    Def(VReg, Width),
    Use(VReg, Width),
    /// Is read, and then overwritten with the second register.
    Update(VReg, VReg, Width),
    /// A whole register that may be read straight from the stack.
    Spillable(VReg, Width),
    Memory {
        base: VReg,
        index: Option<VReg>,
        scale: u8,
        displacement: i32,
    },
    /// Takes no register.
    Plain(Slot),
    /// Is not encoded.
    Implicit(Operand),
}

pub(super) struct Selector<'a> {
    function: &'a Function,
    machine: Machine,
    /// By register of the vector IR.
    values: Vec<Option<VReg>>,
    uses: Vec<u32>,
    /// Loads with one user, which have not been emitted in the hope that it takes a memory operand.
    deferred: Vec<(Reg, Arg)>,
    /// Constants that consecutive instructions use, and that are loaded once for all of them.
    held: Vec<(Reg, VReg)>,
}

pub(super) fn select(function: &Function) -> Machine {
    let count = function.registers.len();
    let mut uses = vec![0; count];
    count_uses(&function.body, &mut uses);
    let mut selector = Selector {
        function,
        machine: Machine::default(),
        values: vec![None; count],
        uses,
        deferred: Vec::new(),
        held: Vec::new(),
    };
    selector.open_block(&[], Vec::new());
    // rdi, rsi, rdx and rcx.
    let param =
        |(param, number)| Operand::reg_fixed_def(selector.define(Reg(param as u32)), int_register(number));
    let operands = [7, 6, 2, 1].into_iter().enumerate().map(param).collect();
    selector.machine.insts.push(MachineInst { kind: Kind::Entry, operands });
    selector.block(&function.body);
    selector.close_block(Kind::Return);
    selector.machine
}

fn count_uses(insts: &[Inst], uses: &mut [u32]) {
    for inst in insts {
        let (operands, body): (Vec<Reg>, &[Inst]) = match inst {
            Inst::Op { operands, .. } => (operands.clone(), &[]),
            Inst::Loop { carried, body, repeat } => (
                carried
                    .iter()
                    .flat_map(|value| [value.first, value.next, value.next])
                    .chain(repeat.operands())
                    .collect(),
                body,
            ),
            Inst::If { condition, body, merged } => (
                merged
                    .iter()
                    .flat_map(|value| [value.taken, value.skipped])
                    .chain(condition.operands())
                    .collect(),
                body,
            ),
        };
        operands.iter().for_each(|operand| uses[operand.index()] += 1);
        count_uses(body, uses);
    }
}

impl Selector<'_> {
    pub(super) fn fresh(&mut self, class: Class) -> VReg {
        self.machine.registers += 1;
        VReg::new(
            self.machine.registers - 1,
            if class == Class::Int { RegClass::Int } else { RegClass::Float },
        )
    }

    fn define(&mut self, reg: Reg) -> VReg {
        let value = self.fresh(self.source(reg).class());
        self.values[reg.index()] = Some(value);
        value
    }

    pub(super) fn source(&self, reg: Reg) -> Source {
        self.function.registers[reg.index()]
    }

    pub(super) fn has_one_use(&self, reg: Reg) -> bool {
        self.uses[reg.index()] == 1 && self.held(reg).is_none()
    }

    pub(super) fn emit(&mut self, code: Code, args: &[Arg]) {
        let (mut slots, mut operands) = (Vec::with_capacity(args.len()), Vec::with_capacity(args.len() + 1));
        for &arg in args {
            let position = operands.len();
            match arg {
                Arg::Def(value, _) => operands.push(Operand::reg_def(value)),
                Arg::Use(value, _) => operands.push(Operand::reg_use(value)),
                Arg::Spillable(value, _) => operands.push(Operand::any_use(value)),
                Arg::Update(old, new, _) => {
                    operands.extend([Operand::reg_use(old), Operand::reg_reuse_def(new, position)])
                }
                Arg::Memory { base, index, .. } => {
                    operands.extend([base].into_iter().chain(index).map(Operand::reg_use))
                }
                Arg::Implicit(operand) => operands.push(operand),
                Arg::Plain(_) => {}
            }
            slots.extend(match arg {
                Arg::Def(_, width)
                | Arg::Use(_, width)
                | Arg::Spillable(_, width)
                | Arg::Update(_, _, width) => Some(Slot::Register(position, width)),
                Arg::Memory { index, scale, displacement, .. } => Some(Slot::Memory {
                    base: position,
                    index: index.map(|_| position + 1),
                    scale,
                    displacement,
                }),
                Arg::Plain(slot) => Some(slot),
                Arg::Implicit(_) => None,
            });
        }
        self.machine.insts.push(MachineInst { kind: Kind::Plain(code, slots), operands });
    }

    /// Emits an instruction whose first operand is a new register, and gives that.
    pub(super) fn compute(&mut self, code: Code, width: Width, args: &[Arg]) -> VReg {
        let result =
            self.fresh(if matches!(width, Width::Xmm | Width::Ymm) { Class::Vector } else { Class::Int });
        self.emit(code, &[&[Arg::Def(result, width)], args].concat());
        result
    }

    pub(super) fn constant(&mut self, words: Vector) -> Arg {
        let constants = &mut self.machine.constants;
        let number = constants.iter().position(|known| *known == words).unwrap_or_else(|| {
            constants.push(words);
            constants.len() - 1
        });
        Arg::Plain(Slot::Constant(number))
    }

    /// Whether the value would be read from memory by `operand`.
    pub(super) fn is_in_memory(&self, reg: Reg) -> bool {
        matches!(self.source(reg), Source::Vector(_)) && self.held(reg).is_none()
            || self.deferred.iter().any(|&(load, _)| load == reg)
    }

    /// A vector, for a position that takes a register or memory.
    pub(super) fn operand(&mut self, reg: Reg) -> Arg {
        match (self.source(reg), self.deferred.iter().position(|&(load, _)| load == reg)) {
            (Source::Vector(words), _) if self.held(reg).is_none() => self.constant(words),
            (_, Some(position)) => self.deferred.remove(position).1,
            _ => Arg::Spillable(self.register(reg), Width::Ymm),
        }
    }

    /// The value in a register. A constant is loaded anew for each use, as the allocator would spill it.
    pub(super) fn register(&mut self, reg: Reg) -> VReg {
        match self.source(reg) {
            Source::Int(value) => match i32::try_from(value) {
                Ok(small) => {
                    self.compute(Code::Mov_rm64_imm32, Width::Qword, &[Arg::Plain(Slot::Dword(small))])
                }
                Err(_) => self.compute(Code::Mov_r64_imm64, Width::Qword, &[Arg::Plain(Slot::Qword(value))]),
            },
            source if self.is_in_memory(reg) => {
                let memory = self.operand(reg);
                let value = self.compute(Code::VEX_Vmovups_ymm_ymmm256, Width::Ymm, &[memory]);
                self.values[reg.index()] = matches!(source, Source::Computed(_)).then_some(value);
                value
            }
            _ => self.held(reg).or(self.values[reg.index()]).expect("defined before use"),
        }
    }

    fn flush_loads(&mut self) {
        while let Some(&(load, _)) = self.deferred.first() {
            self.register(load);
        }
    }

    fn small_int(&self, reg: Reg) -> Option<i32> {
        if let Source::Int(value) = self.source(reg) { value.try_into().ok() } else { None }
    }

    pub(super) fn address(&mut self, access: Access, operands: &[Reg]) -> Arg {
        let base = self.register(operands[0]);
        let index = (self.small_int(operands[1]) != Some(0)).then(|| self.register(operands[1]));
        Arg::Memory { base, index, scale: access.scale, displacement: access.displacement }
    }

    fn open_block(&mut self, predecessors: &[Block], params: Vec<VReg>) -> Block {
        let (block, start) = (Block::new(self.machine.blocks.len()), self.machine.insts.len());
        self.machine.blocks.push(MachineBlock { insts: start..start, params, ..MachineBlock::default() });
        predecessors.iter().for_each(|&predecessor| self.link(predecessor, block));
        block
    }

    fn link(&mut self, from: Block, to: Block) {
        self.machine.blocks[from.index()].successors.push(to);
        self.machine.blocks[to.index()].predecessors.push(from);
    }

    fn close_block(&mut self, kind: Kind) -> Block {
        self.machine.insts.push(MachineInst { kind, operands: Vec::new() });
        let block = self.machine.blocks.len() - 1;
        self.machine.blocks[block].insts.end = self.machine.insts.len();
        Block::new(block)
    }

    fn jump(&mut self, arguments: impl Iterator<Item = Reg>) -> Block {
        self.flush_loads();
        let arguments = arguments.map(|argument| self.register(argument)).collect();
        self.close_block(Kind::Jump(arguments))
    }

    fn branch(&mut self, condition: Condition) -> Block {
        self.flush_loads();
        let kind = match condition {
            Condition::Less(a, b) | Condition::NotEqual(a, b) => {
                let a = Arg::Use(self.register(a), Width::Qword);
                match self.small_int(b) {
                    Some(b) => self.emit(Code::Cmp_rm64_imm32, &[a, Arg::Plain(Slot::Dword(b))]),
                    None => {
                        let b = Arg::Spillable(self.register(b), Width::Qword);
                        self.emit(Code::Cmp_r64_rm64, &[a, b]);
                    }
                }
                match condition {
                    Condition::Less(..) => Kind::Branch(Code::Jl_rel32_64, Code::Jge_rel32_64),
                    _ => Kind::Branch(Code::Jne_rel32_64, Code::Je_rel32_64),
                }
            }
            Condition::Any(mask) => {
                let mask = Arg::Use(self.register(mask), Width::Ymm);
                self.emit(Code::VEX_Vtestps_ymm_ymmm256, &[mask, mask]);
                Kind::Branch(Code::Jne_rel32_64, Code::Je_rel32_64)
            }
        };
        self.close_block(kind)
    }

    /// Every edge that passes values gets a block of its own. `encode` drops those that stay empty.
    fn block(&mut self, insts: &[Inst]) {
        for (position, inst) in insts.iter().enumerate() {
            self.hold_constants(inst, insts.get(position + 1));
            match inst {
                Inst::Op { op, operands, result } => self.op(*op, operands, *result),
                Inst::Loop { carried, body, repeat } => {
                    let entry = self.jump(carried.iter().map(|value| value.first));
                    let params = carried.iter().map(|value| self.define(value.param)).collect();
                    let header = self.open_block(&[entry], params);
                    self.block(body);
                    let next: Vec<VReg> = carried.iter().map(|value| self.register(value.next)).collect();
                    let latch = self.branch(*repeat);
                    self.open_block(&[latch], Vec::new());
                    let back = self.close_block(Kind::Jump(next.clone()));
                    self.link(back, header);
                    self.open_block(&[latch], Vec::new());
                    carried
                        .iter()
                        .zip(next)
                        .for_each(|(value, next)| self.values[value.result.index()] = Some(next));
                }
                Inst::If { condition, body, merged } => {
                    let fork = self.branch(*condition);
                    self.open_block(&[fork], Vec::new());
                    self.block(body);
                    let taken = self.jump(merged.iter().map(|value| value.taken));
                    self.open_block(&[fork], Vec::new());
                    let skipped = self.jump(merged.iter().map(|value| value.skipped));
                    let params = merged.iter().map(|value| self.define(value.result)).collect();
                    self.open_block(&[taken, skipped], params);
                }
            }
        }
        self.held.clear();
    }

    /// An unrolled loop would otherwise be bound by loading the same constant for each of its vectors.
    fn hold_constants(&mut self, inst: &Inst, next: Option<&Inst>) {
        let constants = |inst: Option<&'_ Inst>| match inst {
            Some(Inst::Op { op: Op::Lanes(op, _), operands, .. }) if !op.is_shift() => operands.clone(),
            _ => Vec::new(),
        };
        let (own, next) = (constants(Some(inst)), constants(next));
        self.held.retain(|(constant, _)| own.contains(constant));
        for reg in own.into_iter().filter(|reg| next.contains(reg)) {
            if matches!(self.source(reg), Source::Vector(_)) && self.is_in_memory(reg) {
                let value = self.register(reg);
                self.held.push((reg, value));
            }
        }
    }

    fn held(&self, reg: Reg) -> Option<VReg> {
        self.held.iter().find(|&&(constant, _)| constant == reg).map(|&(_, value)| value)
    }

    fn op(&mut self, op: Op, operands: &[Reg], result: Option<Reg>) {
        let value = match (op, result) {
            (Op::Load(access), Some(result))
                if access.format == Format::Whole && self.has_one_use(result) =>
            {
                let memory = self.address(access, operands);
                return self.deferred.push((result, memory));
            }
            (Op::Store(access), _) => {
                self.flush_loads();
                return self.store(access, operands);
            }
            (Op::Prefetch(access), _) => {
                let memory = self.address(access, operands);
                return self.emit(Code::Prefetcht0_m8, &[memory]);
            }
            (Op::Int(op), _) => self.int_op(op, operands[0], operands[1]),
            _ => self.vector_op(op, operands),
        };
        self.values[result.expect("an operation without effects has a result").index()] = Some(value);
    }

    fn int_op(&mut self, op: IntOp, a: Reg, b: Reg) -> VReg {
        use Width::Qword;
        let a = self.register(a);
        let lea = |index, displacement| [Arg::Memory { base: a, index, scale: 1, displacement }];
        let update = |this: &mut Self, code, old, other| {
            let new = this.fresh(Class::Int);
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
                let (quotient, remainder) = (self.fresh(Class::Int), self.fresh(Class::Int));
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
