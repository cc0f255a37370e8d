//! What all emitters share: instructions over virtual registers, in the form that `regalloc2` allocates.
//!
//! `select` walks the vector IR's control flow, and `layout` walks the allocated blocks. They leave each instruction to
//! `native`, the module for this architecture, which has the types `Instruction`, `State` and `Assembler`.

mod layout;
mod select;

use primfuse_ir::{Error, ErrorKind, Result};
use regalloc2::{
    Block, Inst, InstRange, MachineEnv, Operand, Output, PReg, PRegSet, RegClass, RegallocOptions, VReg,
};

pub(crate) use self::select::Selector;
use crate::native::Instruction;
use crate::vir::Function;

/// Position-independent code, to be placed on a page boundary, and the offset of its entry. Constants come before that.
pub(crate) fn emit(function: &Function) -> Result<(Vec<u8>, usize)> {
    let machine = select::select(function);
    layout::assemble(&machine, &machine.allocate()?)
}

/// Of two signed integers that were just compared.
#[derive(Clone, Copy)]
pub(crate) enum Test {
    Less,
    AtLeast,
    Equal,
    NotEqual,
}

impl Test {
    fn opposite(self) -> Test {
        match self {
            Test::Less => Test::AtLeast,
            Test::AtLeast => Test::Less,
            Test::Equal => Test::NotEqual,
            Test::NotEqual => Test::Equal,
        }
    }
}

pub(crate) enum Kind {
    Plain(Instruction),
    /// Defines the parameters.
    Entry,
    /// To the block's only successor, with its parameters.
    Jump(Vec<VReg>),
    /// To the first successor if the test holds, or else to the second.
    Branch(Test),
    Return,
}

pub(crate) struct MachineInst {
    pub kind: Kind,
    pub operands: Vec<Operand>,
}

#[derive(Debug, Default)]
pub(crate) struct MachineBlock {
    pub insts: std::ops::Range<usize>,
    pub params: Vec<VReg>,
    pub successors: Vec<Block>,
    pub predecessors: Vec<Block>,
}

/// Blocks are numbered, and laid out, in the order of their instructions.
#[derive(Default)]
pub(crate) struct Machine {
    /// The 32-bit words in a vector.
    pub width: usize,
    pub insts: Vec<MachineInst>,
    pub blocks: Vec<MachineBlock>,
    pub constants: Vec<u32>,
    pub values: usize,
}

/// The size of the allocator's unit of stack space.
pub(crate) const SLOT_BYTES: usize = 8;

pub(crate) const fn int_register(number: usize) -> PReg {
    PReg::new(number, RegClass::Int)
}

impl Machine {
    /// Where these words lie among the constants, in bytes. They are aligned to their length.
    pub fn constant(&mut self, words: &[u32]) -> usize {
        let number =
            self.constants.chunks_exact(words.len()).position(|known| known == words).unwrap_or_else(|| {
                self.constants.resize(self.constants.len().next_multiple_of(words.len()), 0);
                self.constants.extend(words);
                self.constants.len() / words.len() - 1
            });
        4 * number * words.len()
    }

    fn allocate(&self) -> Result<Output> {
        let environment = MachineEnv {
            preferred_regs_by_class: self.registers(),
            non_preferred_regs_by_class: [PRegSet::empty(); 3],
            scratch_by_class: [None; 3],
            fixed_stack_slots: Vec::new(),
        };
        let options = RegallocOptions { validate_ssa: cfg!(debug_assertions), ..RegallocOptions::default() };
        regalloc2::run(self, &environment, &options)
            .map_err(|error| Error::new(ErrorKind::Internal, format!("register allocation failed: {error}")))
    }
}

impl regalloc2::Function for Machine {
    fn num_insts(&self) -> usize {
        self.insts.len()
    }

    fn num_blocks(&self) -> usize {
        self.blocks.len()
    }

    fn entry_block(&self) -> Block {
        Block::new(0)
    }

    fn block_insns(&self, block: Block) -> InstRange {
        let insts = &self.blocks[block.index()].insts;
        InstRange::new(Inst::new(insts.start), Inst::new(insts.end))
    }

    fn block_succs(&self, block: Block) -> &[Block] {
        &self.blocks[block.index()].successors
    }

    fn block_preds(&self, block: Block) -> &[Block] {
        &self.blocks[block.index()].predecessors
    }

    fn block_params(&self, block: Block) -> &[VReg] {
        &self.blocks[block.index()].params
    }

    fn is_ret(&self, inst: Inst) -> bool {
        matches!(self.insts[inst.index()].kind, Kind::Return)
    }

    fn is_branch(&self, inst: Inst) -> bool {
        matches!(self.insts[inst.index()].kind, Kind::Jump(_) | Kind::Branch(..))
    }

    fn branch_blockparams(&self, _: Block, inst: Inst, _: usize) -> &[VReg] {
        match &self.insts[inst.index()].kind {
            Kind::Jump(arguments) => arguments,
            _ => &[],
        }
    }

    fn inst_operands(&self, inst: Inst) -> &[Operand] {
        &self.insts[inst.index()].operands
    }

    fn inst_clobbers(&self, _: Inst) -> PRegSet {
        PRegSet::empty()
    }

    fn num_vregs(&self) -> usize {
        self.values
    }

    fn spillslot_size(&self, class: RegClass) -> usize {
        if class == RegClass::Float { 4 * self.width / SLOT_BYTES } else { 1 }
    }
}
