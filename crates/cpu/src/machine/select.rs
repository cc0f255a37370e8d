//! Turns the vector IR's loops and branches into blocks. `native` adds the methods `op`, `register`, `test` and
//! `finish_block`, which choose instructions.

use regalloc2::{Block, Operand, RegClass, VReg};

use super::{Kind, Machine, MachineBlock, MachineInst, int_register};
use crate::native::{Instruction, PARAMETERS, State};
use crate::vir::{Class, Condition, Function, Inst, Op, Reg, Source};

pub(crate) struct Selector<'a> {
    function: &'a Function,
    pub machine: Machine,
    /// By register of the vector IR.
    values: Vec<Option<VReg>>,
    /// Constants that consecutive instructions use, and that are loaded once for all of them.
    held: Vec<(Reg, VReg)>,
    pub state: State,
}

pub(super) fn select(function: &Function) -> Machine {
    let count = function.registers.len();
    let mut uses = vec![0; count];
    count_uses(&function.body, &mut uses);
    let mut selector = Selector {
        function,
        machine: Machine { width: function.width, ..Machine::default() },
        values: vec![None; count],
        state: State::new(function, uses),
        held: Vec::new(),
    };
    selector.open_block(&[], Vec::new());
    let param = |(param, number)| Operand::reg_fixed_def(selector.define(Reg(param)), int_register(number));
    let operands = (0..).zip(PARAMETERS).map(param).collect();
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
    pub fn fresh(&mut self, class: RegClass) -> VReg {
        self.machine.values += 1;
        VReg::new(self.machine.values - 1, class)
    }

    fn define(&mut self, reg: Reg) -> VReg {
        let value =
            self.fresh(if self.source(reg).class() == Class::Int { RegClass::Int } else { RegClass::Float });
        self.bind(reg, value);
        value
    }

    pub fn bind(&mut self, reg: Reg, value: VReg) {
        self.values[reg.index()] = Some(value);
    }

    /// The register that has the value, unless that is a constant or has yet to be loaded.
    pub fn value(&self, reg: Reg) -> Option<VReg> {
        self.values[reg.index()]
    }

    pub fn source(&self, reg: Reg) -> Source {
        self.function.registers[reg.index()]
    }

    pub fn push(&mut self, instruction: Instruction, operands: Vec<Operand>) {
        self.machine.insts.push(MachineInst { kind: Kind::Plain(instruction), operands });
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
        self.finish_block();
        let arguments = arguments.map(|argument| self.register(argument)).collect();
        self.close_block(Kind::Jump(arguments))
    }

    fn branch(&mut self, condition: Condition) -> Block {
        self.finish_block();
        let test = self.test(condition);
        self.close_block(Kind::Branch(test))
    }

    /// Every edge that passes values gets a block of its own. `layout` drops those that stay empty.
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
                    carried.iter().zip(next).for_each(|(value, next)| self.bind(value.result, next));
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
            if matches!(self.source(reg), Source::Vector(_)) && self.held(reg).is_none() {
                let value = self.register(reg);
                self.held.push((reg, value));
            }
        }
    }

    pub fn held(&self, reg: Reg) -> Option<VReg> {
        self.held.iter().find(|&&(constant, _)| constant == reg).map(|&(_, value)| value)
    }
}
