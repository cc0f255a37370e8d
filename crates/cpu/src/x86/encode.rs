//! Lays out and encodes allocated instructions. The constants come first, then the code.

use iced_x86::{Code, Encoder, IcedError, Instruction, MemoryOperand, OpKind, Register};
use primfuse_ir::{Error, ErrorKind, Result};
use regalloc2::{Allocation, Block, Edit, InstOrEdit, Output, RegClass};

use super::machine::{Kind, Machine, SLOT_BYTES, Slot, Width};
use crate::vir::{VECTOR_BYTES, splat};

const SAVED: [Register; 6] =
    [Register::RBP, Register::RBX, Register::R12, Register::R13, Register::R14, Register::R15];
/// Round to nearest, keep denormals, and mask all exceptions.
const DEFAULT_MXCSR: u64 = 0x1f80;
const LOOP_ALIGNMENT: usize = 32;

pub(super) fn encode(machine: &Machine, allocation: &Output) -> Result<(Vec<u8>, usize)> {
    let mut assembler =
        Assembler { machine, allocation, encoder: Encoder::new(64), length: 0, jumps: Vec::new() };
    assembler
        .assemble()
        .map_err(|error| Error::new(ErrorKind::Internal, format!("cannot encode an instruction: {error}")))
}

struct Assembler<'a> {
    machine: &'a Machine,
    allocation: &'a Output,
    encoder: Encoder,
    length: usize,
    /// Where each jump ends, and the block that it goes to.
    jumps: Vec<(usize, Block)>,
}

fn register(allocation: Allocation, width: Width) -> Register {
    let number = allocation.as_reg().expect("a register").hw_enc() as u32;
    match width {
        // The names of the second bytes of rax to rbx lie in between.
        Width::Byte if number >= 4 => Register::SPL + (number - 4),
        Width::Byte => Register::AL + number,
        Width::Word => Register::AX + number,
        Width::Dword => Register::EAX + number,
        Width::Qword => Register::RAX + number,
        Width::Xmm => Register::XMM0 + number,
        Width::Ymm => Register::YMM0 + number,
    }
}

fn on_stack(offset: usize) -> MemoryOperand {
    MemoryOperand::with_base_displ(Register::RSP, offset as i64)
}

fn constant(number: usize) -> MemoryOperand {
    MemoryOperand::with_base_displ(Register::RIP, (number * VECTOR_BYTES) as i64)
}

impl Assembler<'_> {
    fn put(&mut self, instruction: Instruction) -> Result<(), IcedError> {
        self.length += self.encoder.encode(&instruction, self.length as u64)?;
        Ok(())
    }

    fn put_bytes(&mut self, bytes: impl IntoIterator<Item = u8>) {
        for byte in bytes {
            self.encoder.write_u8(byte);
            self.length += 1;
        }
    }

    /// Whether the block only jumps on, so that it needs no code.
    fn is_empty(&self, block: Block) -> bool {
        let mut contents = self.allocation.block_insts_and_edits(self.machine, block);
        matches!(contents.next(), Some(InstOrEdit::Inst(inst)) if matches!(self.machine.insts[inst.index()].kind, Kind::Jump(_)))
    }

    fn destination(&self, mut block: Block) -> Block {
        while self.is_empty(block) {
            block = self.machine.blocks[block.index()].successors[0];
        }
        block
    }

    fn assemble(&mut self) -> Result<(Vec<u8>, usize), IcedError> {
        let machine = self.machine;
        let constants = machine.constants.iter().copied().chain([splat(DEFAULT_MXCSR, false)]);
        self.put_bytes(constants.flatten().flat_map(u32::to_le_bytes));
        let entry = self.length;
        let blocks: Vec<Block> =
            (0..machine.blocks.len()).map(Block::new).filter(|&block| !self.is_empty(block)).collect();
        let mut starts = vec![0; machine.blocks.len()];
        for (position, &block) in blocks.iter().enumerate() {
            let own = &machine.blocks[block.index()];
            if own.predecessors.iter().any(|&predecessor| predecessor > block) {
                self.align();
            }
            starts[block.index()] = self.length;
            let following = blocks.get(position + 1).copied();
            let targets: Vec<Block> =
                own.successors.iter().map(|&successor| self.destination(successor)).collect();
            for item in self.allocation.block_insts_and_edits(machine, block) {
                match item {
                    InstOrEdit::Edit(&Edit::Move { from, to }) => self.copy(from, to)?,
                    InstOrEdit::Inst(inst) => match &machine.insts[inst.index()].kind {
                        Kind::Plain(code, slots) => {
                            self.plain(*code, slots, self.allocation.inst_allocs(inst))?
                        }
                        Kind::Entry => self.prologue()?,
                        Kind::Return => self.epilogue()?,
                        Kind::Jump(_) => self.jump(Code::Jmp_rel32_64, targets[0], following)?,
                        Kind::Branch(_, opposite) if Some(targets[0]) == following => {
                            self.jump(*opposite, targets[1], None)?
                        }
                        Kind::Branch(code, _) => {
                            self.jump(*code, targets[0], None)?;
                            self.jump(Code::Jmp_rel32_64, targets[1], following)?;
                        }
                    },
                }
            }
        }
        let mut bytes = self.encoder.take_buffer();
        for &(end, target) in &self.jumps {
            bytes[end - 4..end].copy_from_slice(&(starts[target.index()] as i32 - end as i32).to_le_bytes());
        }
        Ok((bytes, entry))
    }

    fn align(&mut self) {
        const LONG_NOP: [u8; 8] = [0x0f, 0x1f, 0x84, 0, 0, 0, 0, 0];
        const OPERAND_SIZE_PREFIX: u8 = 0x66;
        const NOP: u8 = 0x90;
        loop {
            match self.length.next_multiple_of(LOOP_ALIGNMENT) - self.length {
                0 => return,
                8.. => self.put_bytes(LONG_NOP),
                gap => self.put_bytes(std::iter::repeat_n(OPERAND_SIZE_PREFIX, gap.min(3) - 1).chain([NOP])),
            }
        }
    }

    fn jump(&mut self, code: Code, target: Block, following: Option<Block>) -> Result<(), IcedError> {
        if Some(target) != following {
            self.put(Instruction::with_branch(code, 0)?)?;
            self.jumps.push((self.length, target));
        }
        Ok(())
    }

    /// The caller's floating-point mode is kept above the spill slots.
    fn saved_mode(&self) -> usize {
        self.allocation.num_spillslots * SLOT_BYTES
    }

    fn prologue(&mut self) -> Result<(), IcedError> {
        const PAGE: usize = 4096;
        for register in SAVED {
            self.put(Instruction::with1(Code::Push_r64, register)?)?;
        }
        self.put(Instruction::with2(Code::Mov_r64_rm64, Register::RBP, Register::RSP)?)?;
        self.put(Instruction::with2(Code::And_rm64_imm32, Register::RSP, -(VECTOR_BYTES as i32))?)?;
        // The stack is touched page by page, so that a large frame cannot step over its guard.
        let frame = (self.saved_mode() + 4).next_multiple_of(VECTOR_BYTES);
        for start in (0..frame).step_by(PAGE) {
            self.put(Instruction::with2(
                Code::Sub_rm64_imm32,
                Register::RSP,
                (frame - start).min(PAGE) as i32,
            )?)?;
            self.put(Instruction::with2(Code::Mov_rm64_r64, on_stack(0), Register::RBP)?)?;
        }
        self.put(Instruction::with1(Code::VEX_Vstmxcsr_m32, on_stack(self.saved_mode()))?)?;
        self.put(Instruction::with1(Code::VEX_Vldmxcsr_m32, constant(self.machine.constants.len()))?)
    }

    fn epilogue(&mut self) -> Result<(), IcedError> {
        self.put(Instruction::with1(Code::VEX_Vldmxcsr_m32, on_stack(self.saved_mode()))?)?;
        self.put(Instruction::with2(Code::Mov_r64_rm64, Register::RSP, Register::RBP)?)?;
        for register in SAVED.into_iter().rev() {
            self.put(Instruction::with1(Code::Pop_r64, register)?)?;
        }
        self.put(Instruction::with(Code::VEX_Vzeroupper))?;
        self.put(Instruction::with(Code::Retnq))
    }

    fn copy(&mut self, from: Allocation, to: Allocation) -> Result<(), IcedError> {
        let class = from.as_reg().or(to.as_reg()).expect("the allocator moves through a register").class();
        let (code, width) = match (class, to.is_reg()) {
            (RegClass::Int, true) => (Code::Mov_r64_rm64, Width::Qword),
            (RegClass::Int, false) => (Code::Mov_rm64_r64, Width::Qword),
            (_, true) => (Code::VEX_Vmovaps_ymm_ymmm256, Width::Ymm),
            (_, false) => (Code::VEX_Vmovaps_ymmm256_ymm, Width::Ymm),
        };
        self.plain(code, &[Slot::Register(0, width), Slot::Register(1, width)], &[to, from])
    }

    fn plain(&mut self, code: Code, slots: &[Slot], allocations: &[Allocation]) -> Result<(), IcedError> {
        let mut instruction = Instruction::default();
        instruction.set_code(code);
        for (operand, &slot) in (0..).zip(slots) {
            let pointer = |position: usize| register(allocations[position], Width::Qword);
            let (kind, memory) = match slot {
                Slot::Register(position, width) => match allocations[position].as_stack() {
                    Some(slot) => (OpKind::Memory, Some(on_stack(slot.index() * SLOT_BYTES))),
                    None => {
                        instruction.set_op_register(operand, register(allocations[position], width));
                        (OpKind::Register, None)
                    }
                },
                Slot::Memory { base, index, scale, displacement } => {
                    let (index, scale) =
                        index.map_or((Register::None, 1), |index| (pointer(index), scale.into()));
                    let size = u32::from(displacement != 0);
                    let memory = MemoryOperand::with_base_index_scale_displ_size(
                        pointer(base),
                        index,
                        scale,
                        displacement.into(),
                        size,
                    );
                    (OpKind::Memory, Some(memory))
                }
                Slot::Constant(number) => (OpKind::Memory, Some(constant(number))),
                Slot::Byte(value) => {
                    instruction.set_immediate8(value);
                    (OpKind::Immediate8, None)
                }
                Slot::Dword(value) => {
                    instruction.set_immediate32to64(value.into());
                    (OpKind::Immediate32to64, None)
                }
                Slot::Qword(value) => {
                    instruction.set_immediate64(value as u64);
                    (OpKind::Immediate64, None)
                }
            };
            instruction.set_op_kind(operand, kind);
            if let Some(memory) = memory {
                instruction.set_memory_base(memory.base);
                instruction.set_memory_index(memory.index);
                instruction.set_memory_index_scale(memory.scale);
                instruction.set_memory_displacement64(memory.displacement as u64);
                instruction.set_memory_displ_size(memory.displ_size);
            }
        }
        self.put(instruction)
    }
}
