//! An x86 instruction, while it is selected and until it is encoded.

use iced_x86::Code;
use regalloc2::{Operand, VReg};

pub(crate) struct Instruction {
    pub(super) code: Code,
    pub(super) slots: Vec<Slot>,
}

/// The name by which an instruction uses a register.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Width {
    Byte,
    Word,
    Dword,
    Qword,
    Xmm,
    /// Of a vector.
    Half,
    Full,
    Mask,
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
    /// By its offset among the constants.
    Constant(usize),
    Byte(u8),
    Dword(i32),
    Qword(i64),
    /// These two come last, and only modify the instruction.
    Broadcast,
    Mask {
        position: usize,
        zeroing: bool,
    },
}

/// An operand of an instruction that is being selected.
#[derive(Clone, Copy)]
pub(super) enum Arg {
    Def(VReg, Width),
    Use(VReg, Width),
    /// Is read, and then overwritten with the second register.
    Update(VReg, VReg, Width),
    /// A whole register that may be read straight from the stack.
    Spillable(VReg, Width),
    Memory(Place),
    /// So many bytes, in every position of a vector.
    Repeated(Place, u8),
    /// The lanes that the instruction acts on. Others are zeroed, or else left alone.
    Mask {
        mask: VReg,
        zeroing: bool,
    },
    /// Takes no register.
    Plain(Slot),
    /// Is not encoded.
    Implicit(Operand),
}

#[derive(Clone, Copy)]
pub(super) enum Place {
    Pointer { base: VReg, index: Option<VReg>, scale: u8, displacement: i32 },
    Constant(usize),
}

impl Instruction {
    /// With its operands for the allocator.
    pub(super) fn new(code: Code, args: &[Arg]) -> (Instruction, Vec<Operand>) {
        let (mut slots, mut operands) = (Vec::with_capacity(args.len()), Vec::with_capacity(args.len() + 1));
        for &arg in args {
            let position = operands.len();
            match arg {
                Arg::Def(value, _) => operands.push(Operand::reg_def(value)),
                Arg::Use(value, _) | Arg::Mask { mask: value, .. } => operands.push(Operand::reg_use(value)),
                Arg::Spillable(value, _) => operands.push(Operand::any_use(value)),
                Arg::Update(old, new, _) => {
                    operands.extend([Operand::reg_use(old), Operand::reg_reuse_def(new, position)])
                }
                Arg::Memory(Place::Pointer { base, index, .. })
                | Arg::Repeated(Place::Pointer { base, index, .. }, _) => {
                    operands.extend([base].into_iter().chain(index).map(Operand::reg_use))
                }
                Arg::Implicit(operand) => operands.push(operand),
                Arg::Memory(_) | Arg::Repeated(..) | Arg::Plain(_) => {}
            }
            slots.extend(match arg {
                Arg::Def(_, width)
                | Arg::Use(_, width)
                | Arg::Spillable(_, width)
                | Arg::Update(_, _, width) => Some(Slot::Register(position, width)),
                Arg::Memory(place) | Arg::Repeated(place, _) => Some(match place {
                    Place::Constant(offset) => Slot::Constant(offset),
                    Place::Pointer { index, scale, displacement, .. } => Slot::Memory {
                        base: position,
                        index: index.map(|_| position + 1),
                        scale,
                        displacement,
                    },
                }),
                Arg::Mask { zeroing, .. } => Some(Slot::Mask { position, zeroing }),
                Arg::Plain(slot) => Some(slot),
                Arg::Implicit(_) => None,
            });
        }
        slots.extend(args.iter().any(|arg| matches!(arg, Arg::Repeated(..))).then_some(Slot::Broadcast));
        (Instruction { code, slots }, operands)
    }
}
