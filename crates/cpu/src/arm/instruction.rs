//! An instruction that waits for its registers, and the macros that make one.

use dynasmrt::VecAssembler;
use dynasmrt::aarch64::Aarch64Relocation;

pub(super) type Code = VecAssembler<Aarch64Relocation>;

/// It is given the number of each operand's register.
pub(crate) type Instruction = Box<dyn Fn(&mut Code, &[u8])>;

macro_rules! arm {
    ($code:expr; $($text:tt)*) => {{
        #[allow(unused_imports)]
        use dynasmrt::{DynasmApi, DynasmLabelApi};
        #[allow(clippy::useless_conversion, reason = "dynasm converts each register")]
        { dynasmrt::dynasm!($code; .arch aarch64; $($text)*); }
    }};
}

/// Selects the text, in which each name stands for the register of its operand.
macro_rules! emit {
    ($this:expr, [$($name:ident = $operand:expr),*]; $($text:tt)*) => {{
        let operands = vec![$($operand),*];
        let encode = move |code: &mut super::instruction::Code, registers: &[u8]| {
            let &[$($name),*] = registers else { unreachable!("each operand has a register") };
            arm!(code; $($text)*);
        };
        $this.push(Box::new(encode), operands);
    }};
}

/// Selects the text and gives its result, the first name. That is a new register of this class, or else it overwrites a
/// vector. A text of several instructions may write it only once it has read the other operands.
macro_rules! compute {
    ($this:expr, $result:ident: $class:ident $(, $name:ident = $value:expr)*; $($text:tt)*) => {{
        let (result, ($($name,)*)) = ($this.fresh(regalloc2::RegClass::$class), ($($value,)*));
        emit!($this, [$result = regalloc2::Operand::reg_def(result) $(, $name = regalloc2::Operand::reg_use($name))*]; $($text)*);
        result
    }};
    ($this:expr, $result:ident over $old:expr $(, $name:ident = $value:expr)*; $($text:tt)*) => {{
        let (result, old, ($($name,)*)) = ($this.fresh(regalloc2::RegClass::Float), $old, ($($value,)*));
        let [new, old] = [regalloc2::Operand::reg_reuse_def(result, 1), regalloc2::Operand::reg_use(old)];
        emit!($this, [$result = new, _old = old $(, $name = regalloc2::Operand::reg_use($name))*]; $($text)*);
        result
    }};
}

/// An instruction on one or two vectors, whose lanes have 64 bits if `wide` and otherwise 32.
macro_rules! lanewise {
    ($this:expr, $wide:expr, $name:ident $a:expr $(, $b:expr)?) => {
        lanewise!(@named $this, $wide, $name, a = $a $(, b = $b)?)
    };
    (@named $this:expr, $wide:expr, $name:ident, $($operand:ident = $value:expr),*) => {
        match $wide {
            true => compute!($this, d: Float $(, $operand = $value)*; $name V(d).D2 $(, V($operand).D2)*),
            false => compute!($this, d: Float $(, $operand = $value)*; $name V(d).S4 $(, V($operand).S4)*),
        }
    };
}

/// Puts any integer in a register.
pub(super) fn move_integer(code: &mut Code, register: u8, value: i64) {
    let part = |shift: u32| (value >> shift) as u16;
    let fill = if value < 0 { u16::MAX } else { 0 };
    match value < 0 {
        true => arm!(code; movn X(register), u32::from(!part(0))),
        false => arm!(code; movz X(register), u32::from(part(0))),
    }
    for shift in [16, 32, 48].into_iter().filter(|&shift| part(shift) != fill) {
        arm!(code; movk X(register), u32::from(part(shift)), LSL shift);
    }
}

/// The width of an access, and the kind of its register.
#[derive(Clone, Copy)]
pub(super) enum Unit {
    Int(u8),
    Vector(u8),
}

/// Loads or stores at any offset from the base, for which 31 is the stack pointer. It may change x16.
pub(super) fn transfer(code: &mut Code, is_load: bool, unit: Unit, register: u8, base: u8, offset: i64) {
    let (Unit::Int(bytes) | Unit::Vector(bytes)) = unit;
    let is_scaled = offset % i64::from(bytes) == 0 && (0..4096).contains(&(offset / i64::from(bytes)));
    if !is_scaled && !(-256..256).contains(&offset) {
        move_integer(code, 16, offset);
        arm!(code; add x16, XSP(base), x16, UXTX);
        return transfer(code, is_load, unit, register, 16, 0);
    }
    let (scaled, unscaled) = (offset as u32, offset as i32);
    macro_rules! either {
        ($kind:ident: $load:ident $load_unscaled:ident $store:ident $store_unscaled:ident) => {
            match (is_load, is_scaled) {
                (true, true) => arm!(code; $load $kind(register), [XSP(base), scaled]),
                (true, false) => arm!(code; $load_unscaled $kind(register), [XSP(base), unscaled]),
                (false, true) => arm!(code; $store $kind(register), [XSP(base), scaled]),
                (false, false) => arm!(code; $store_unscaled $kind(register), [XSP(base), unscaled]),
            }
        };
    }
    match unit {
        Unit::Int(1) => either!(W: ldrb ldurb strb sturb),
        Unit::Int(2) => either!(W: ldrh ldurh strh sturh),
        Unit::Int(4) => either!(W: ldr ldur str stur),
        Unit::Int(_) => either!(X: ldr ldur str stur),
        Unit::Vector(1) => either!(B: ldr ldur str stur),
        Unit::Vector(2) => either!(H: ldr ldur str stur),
        Unit::Vector(4) => either!(S: ldr ldur str stur),
        Unit::Vector(8) => either!(D: ldr ldur str stur),
        Unit::Vector(_) => either!(Q: ldr ldur str stur),
    }
}
