//! Machine instructions over virtual registers, in the form that `regalloc2` allocates.

use iced_x86::Code;
use primfuse_ir::{Error, ErrorKind, Result};
use regalloc2::{
    Block, Inst, InstRange, MachineEnv, Operand, Output, PReg, PRegSet, RegClass, RegallocOptions, VReg,
};

use crate::vir::{VECTOR_BYTES, Vector};

/// The name by which an instruction uses a register.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Width {
    Byte,
    Word,
    Dword,
    Qword,
    Xmm,
    Ymm,
}

/// An operand as it is encoded. Registers are given by their position among the instruction's operands.
#[derive(Clone, Copy, Debug)]
pub(super) enum Slot {
    /// Or the stack slot that the allocator left the value in.
    Register(usize, Width),
    Memory {
        base: usize,
        index: Option<usize>,
        scale: u8,
        displacement: i32,
    },
    Constant(usize),
    Byte(u8),
    Dword(i32),
    Qword(i64),
}

#[derive(Debug)]
pub(super) enum Kind {
    Plain(Code, Vec<Slot>),
    /// Defines the parameters.
    Entry,
    /// To the block's only successor, with its parameters.
    Jump(Vec<VReg>),
    /// To the first successor by the first code, or else to the second, for which the second code is the test.
    Branch(Code, Code),
    Return,
}

#[derive(Debug)]
pub(super) struct MachineInst {
    pub kind: Kind,
    pub operands: Vec<Operand>,
}

#[derive(Debug, Default)]
pub(super) struct MachineBlock {
    pub insts: std::ops::Range<usize>,
    pub params: Vec<VReg>,
    pub successors: Vec<Block>,
    pub predecessors: Vec<Block>,
}

/// Blocks are numbered, and laid out, in the order of their instructions.
#[derive(Debug, Default)]
pub(super) struct Machine {
    pub insts: Vec<MachineInst>,
    pub blocks: Vec<MachineBlock>,
    pub constants: Vec<Vector>,
    pub registers: usize,
}

/// The size of the allocator's unit of stack space.
pub(super) const SLOT_BYTES: usize = 8;

pub(super) const fn int_register(number: usize) -> PReg {
    PReg::new(number, RegClass::Int)
}

impl Machine {
    pub fn allocate(&self) -> Result<Output> {
        // All but rsp and rbp, which hold the frame.
        let ints = (0..16).filter(|number| !matches!(number, 4 | 5)).map(int_register).collect();
        let vectors = (0..16).map(|number| PReg::new(number, RegClass::Float)).collect();
        let environment = MachineEnv {
            preferred_regs_by_class: [ints, vectors, PRegSet::empty()],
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
        self.registers
    }

    fn spillslot_size(&self, class: RegClass) -> usize {
        if class == RegClass::Int { 1 } else { VECTOR_BYTES / SLOT_BYTES }
    }
}
