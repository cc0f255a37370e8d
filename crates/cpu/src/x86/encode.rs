//! Encodes allocated instructions. The constants come first, then the code.

use iced_x86::{Code, Encoder, IcedError, Instruction, MemoryOperand, OpKind, Register};
use primfuse_ir::{Error, ErrorKind, Result};
use regalloc2::{Allocation, Block, RegClass};

use super::instruction::{Slot, Width};
use super::widen::widened;
use crate::machine::{Machine, SLOT_BYTES, Test};

const SAVED: [Register; 6] =
    [Register::RBP, Register::RBX, Register::R12, Register::R13, Register::R14, Register::R15];
/// Round to nearest, keep denormals, and mask all exceptions.
const DEFAULT_MXCSR: u32 = 0x1f80;
const LOOP_ALIGNMENT: usize = 32;

pub(crate) struct Assembler<'a> {
    machine: &'a Machine,
    /// The caller's floating-point mode is kept here, above the spill slots.
    saved_mode: usize,
    encoder: Encoder,
    length: usize,
    /// By block.
    starts: Vec<usize>,
    /// Where each jump ends, and the block that it goes to.
    jumps: Vec<(usize, Block)>,
    failure: Option<IcedError>,
}

fn register(allocation: Allocation, width: Width, is_avx512: bool) -> Register {
    let number = allocation.as_reg().expect("a register").hw_enc() as u32;
    match width {
        // The names of the second bytes of rax to rbx lie in between.
        Width::Byte if number >= 4 => Register::SPL + (number - 4),
        Width::Byte => Register::AL + number,
        Width::Word => Register::AX + number,
        Width::Dword => Register::EAX + number,
        Width::Qword => Register::RAX + number,
        Width::Full if is_avx512 => Register::ZMM0 + number,
        Width::Half if is_avx512 => Register::YMM0 + number,
        Width::Full => Register::YMM0 + number,
        Width::Half | Width::Xmm => Register::XMM0 + number,
        Width::Mask => Register::K0 + number,
    }
}

fn on_stack(offset: usize) -> MemoryOperand {
    MemoryOperand::with_base_displ(Register::RSP, offset as i64)
}

fn constant(offset: usize) -> MemoryOperand {
    MemoryOperand::with_base_displ(Register::RIP, offset as i64)
}

impl<'a> Assembler<'a> {
    pub fn after_constants(machine: &'a Machine, spill_slots: usize) -> Self {
        let mut assembler = Assembler {
            machine,
            saved_mode: spill_slots * SLOT_BYTES,
            encoder: Encoder::new(64),
            length: 0,
            starts: vec![0; machine.blocks.len()],
            jumps: Vec::new(),
            failure: None,
        };
        assembler
            .put_bytes(machine.constants.iter().chain([&DEFAULT_MXCSR]).flat_map(|word| word.to_le_bytes()));
        assembler.align();
        assembler
    }

    pub fn position(&self) -> usize {
        self.length
    }

    pub fn finish(mut self) -> Result<Vec<u8>> {
        if let Some(error) = self.failure {
            return Err(Error::new(ErrorKind::Internal, format!("cannot encode an instruction: {error}")));
        }
        let mut bytes = self.encoder.take_buffer();
        for &(end, target) in &self.jumps {
            bytes[end - 4..end]
                .copy_from_slice(&(self.starts[target.index()] as i32 - end as i32).to_le_bytes());
        }
        Ok(bytes)
    }

    fn put(&mut self, instruction: Result<Instruction, IcedError>) {
        match instruction.and_then(|own| self.encoder.encode(&own, self.length as u64)) {
            Ok(length) => self.length += length,
            Err(error) => self.failure = Some(error),
        }
    }

    fn put_bytes(&mut self, bytes: impl IntoIterator<Item = u8>) {
        for byte in bytes {
            self.encoder.write_u8(byte);
            self.length += 1;
        }
    }

    pub fn start_block(&mut self, block: Block, is_loop: bool) {
        if is_loop {
            self.align();
        }
        self.starts[block.index()] = self.length;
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

    pub fn jump(&mut self, test: Option<Test>, target: Block) {
        let code = match test {
            None => Code::Jmp_rel32_64,
            Some(Test::Less) => Code::Jl_rel32_64,
            Some(Test::AtLeast) => Code::Jge_rel32_64,
            Some(Test::Equal) => Code::Je_rel32_64,
            Some(Test::NotEqual) => Code::Jne_rel32_64,
        };
        self.put(Instruction::with_branch(code, 0));
        self.jumps.push((self.length, target));
    }

    pub fn prologue(&mut self) {
        const PAGE: usize = 4096;
        let vector_bytes = 4 * self.machine.width;
        for register in SAVED {
            self.put(Instruction::with1(Code::Push_r64, register));
        }
        self.put(Instruction::with2(Code::Mov_r64_rm64, Register::RBP, Register::RSP));
        self.put(Instruction::with2(Code::And_rm64_imm32, Register::RSP, -(vector_bytes as i32)));
        // The stack is touched page by page, so that a large frame cannot step over its guard.
        let frame = (self.saved_mode + 4).next_multiple_of(vector_bytes);
        for start in (0..frame).step_by(PAGE) {
            self.put(Instruction::with2(
                Code::Sub_rm64_imm32,
                Register::RSP,
                (frame - start).min(PAGE) as i32,
            ));
            self.put(Instruction::with2(Code::Mov_rm64_r64, on_stack(0), Register::RBP));
        }
        self.put(Instruction::with1(Code::VEX_Vstmxcsr_m32, on_stack(self.saved_mode)));
        self.put(Instruction::with1(Code::VEX_Vldmxcsr_m32, constant(4 * self.machine.constants.len())));
    }

    pub fn epilogue(&mut self) {
        self.put(Instruction::with1(Code::VEX_Vldmxcsr_m32, on_stack(self.saved_mode)));
        self.put(Instruction::with2(Code::Mov_r64_rm64, Register::RSP, Register::RBP));
        for register in SAVED.into_iter().rev() {
            self.put(Instruction::with1(Code::Pop_r64, register));
        }
        for code in [Code::VEX_Vzeroupper, Code::Retnq] {
            self.put(Ok(Instruction::with(code)));
        }
    }

    pub fn copy(&mut self, from: Allocation, to: Allocation) {
        let class = from.as_reg().or(to.as_reg()).expect("the allocator moves through a register").class();
        let (code, width) = match (class, to.is_reg()) {
            (RegClass::Int, true) => (Code::Mov_r64_rm64, Width::Qword),
            (RegClass::Int, false) => (Code::Mov_rm64_r64, Width::Qword),
            (RegClass::Float, true) => (Code::VEX_Vmovaps_ymm_ymmm256, Width::Full),
            (RegClass::Float, false) => (Code::VEX_Vmovaps_ymmm256_ymm, Width::Full),
            (_, true) => (Code::VEX_Kmovw_kr_km16, Width::Mask),
            (_, false) => (Code::VEX_Kmovw_m16_kr, Width::Mask),
        };
        let code = if self.machine.is_avx512() { widened(code).0 } else { code };
        self.encode(code, &[Slot::Register(0, width), Slot::Register(1, width)], &[to, from]);
    }

    pub fn plain(&mut self, instruction: &super::Instruction, allocations: &[Allocation]) {
        self.encode(instruction.code, &instruction.slots, allocations);
    }

    fn encode(&mut self, code: Code, slots: &[Slot], allocations: &[Allocation]) {
        let register =
            |position: usize, width| register(allocations[position], width, self.machine.is_avx512());
        let mut instruction = Instruction::default();
        instruction.set_code(code);
        for (operand, &slot) in (0..).zip(slots) {
            let pointer = |position: usize| register(position, Width::Qword);
            let (kind, memory) = match slot {
                Slot::Register(position, width) => match allocations[position].as_stack() {
                    Some(slot) => (OpKind::Memory, Some(on_stack(slot.index() * SLOT_BYTES))),
                    None => {
                        instruction.set_op_register(operand, register(position, width));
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
                Slot::Constant(offset) => (OpKind::Memory, Some(constant(offset))),
                Slot::Broadcast => {
                    instruction.set_is_broadcast(true);
                    continue;
                }
                Slot::Mask { position, zeroing } => {
                    instruction.set_op_mask(register(position, Width::Mask));
                    instruction.set_zeroing_masking(zeroing);
                    continue;
                }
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
        self.put(Ok(instruction));
    }
}
