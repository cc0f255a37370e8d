//! Puts the allocated blocks in order, and leaves out the jumps that this makes needless.

use primfuse_ir::Result;
use regalloc2::{Block, Edit, InstOrEdit, Output};

use super::{Kind, Machine};
use crate::native::Assembler;

pub(super) fn assemble(machine: &Machine, allocation: &Output) -> Result<(Vec<u8>, usize)> {
    // Such a block only jumps on, and needs no code.
    let is_empty = |block: Block| {
        let first = allocation.block_insts_and_edits(machine, block).next();
        matches!(first, Some(InstOrEdit::Inst(inst)) if matches!(machine.insts[inst.index()].kind, Kind::Jump(_)))
    };
    let destination = |mut block: Block| {
        while is_empty(block) {
            block = machine.blocks[block.index()].successors[0];
        }
        block
    };
    let mut assembler = Assembler::after_constants(machine, allocation.num_spillslots);
    let entry = assembler.position();
    let blocks: Vec<Block> =
        (0..machine.blocks.len()).map(Block::new).filter(|&block| !is_empty(block)).collect();
    for (position, &block) in blocks.iter().enumerate() {
        let own = &machine.blocks[block.index()];
        assembler.start_block(block, own.predecessors.iter().any(|&predecessor| predecessor > block));
        let target = |number: usize| destination(own.successors[number]);
        let follows = |number: usize| blocks.get(position + 1) == Some(&target(number));
        for item in allocation.block_insts_and_edits(machine, block) {
            match item {
                InstOrEdit::Edit(&Edit::Move { from, to }) => assembler.copy(from, to),
                InstOrEdit::Inst(inst) => match &machine.insts[inst.index()].kind {
                    Kind::Plain(instruction) => assembler.plain(instruction, allocation.inst_allocs(inst)),
                    Kind::Entry => assembler.prologue(),
                    Kind::Return => assembler.epilogue(),
                    Kind::Jump(_) if follows(0) => {}
                    Kind::Jump(_) => assembler.jump(None, target(0)),
                    Kind::Branch(test) if follows(0) => assembler.jump(Some(test.opposite()), target(1)),
                    Kind::Branch(test) => {
                        assembler.jump(Some(*test), target(0));
                        if !follows(1) {
                            assembler.jump(None, target(1));
                        }
                    }
                },
            }
        }
    }
    Ok((assembler.finish()?, entry))
}
