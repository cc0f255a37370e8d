//! The vector IR: structured SSA over machine-sized registers.
//!
//! A register holds a 64-bit integer or one vector. Operations say how they read a vector's lanes. A mask is
//! a vector whose lanes are all ones or all zeros.

mod builder;
mod print;
mod prune;

pub(crate) use builder::Builder;

/// The most 32-bit words in a vector.
pub(crate) const MAX_WIDTH: usize = 16;

/// In a constant, the words past the function's width repeat those within it.
pub(crate) type Vector = [u32; MAX_WIDTH];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Reg(pub u32);

impl Reg {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Class {
    Int,
    Vector,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Lane {
    I32,
    I64,
    F32,
    F64,
}

impl Lane {
    pub fn is_wide(self) -> bool {
        matches!(self, Lane::I64 | Lane::F64)
    }

    pub fn is_float(self) -> bool {
        matches!(self, Lane::F32 | Lane::F64)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum IntOp {
    Add,
    Mul,
    Min,
    Max,
    /// By a positive divisor, as every extent is. Any other may trap.
    FloorDiv,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum LaneOp {
    Add,
    Sub,
    Mul,
    /// Of floats.
    Div,
    /// `if a < b { a } else { b }`, for all but `I64`.
    Min,
    /// `if a > b { a } else { b }`, for all but `I64`.
    Max,
    And,
    /// `!a & b`.
    AndNot,
    Or,
    Xor,
    /// A count past the width, taken as unsigned, shifts all bits out.
    ShiftLeft,
    ShiftRight,
    ShiftRightLogical,
    /// Of unsigned `I32`s.
    MulHigh,
    Equal,
    Less,
    /// `NotEqual` and `LessEqual` are for floats.
    NotEqual,
    LessEqual,
    Sqrt,
    Floor,
    Ceil,
    Trunc,
    Round,
    /// `±a * b ± c`, rounded once.
    Fma {
        negate_product: bool,
        negate_addend: bool,
    },
    /// Takes a mask, then the lanes for ones, then those for zeros.
    Select,
}

impl LaneOp {
    pub fn is_shift(self) -> bool {
        matches!(self, LaneOp::ShiftLeft | LaneOp::ShiftRight | LaneOp::ShiftRightLogical)
    }
}

/// How the lanes of a vector lie in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Format {
    Whole,
    /// Those lanes of `Whole` that a further operand, a mask, selects. The others are not touched, and load as 0.
    Masked,
    /// Elements of 1 or 2 bytes, extended to or truncated from `I32` lanes.
    Narrow {
        bytes: u8,
        signed: bool,
    },
    /// Float16s, converted to or from `F32` lanes.
    Half,
    /// One element of 1, 2, 4, 8 or 16 bytes, loaded into every position of the vector.
    Repeated {
        bytes: u8,
    },
    /// One element of 1, 2, 4 or 8 bytes, zero-extended to or truncated from an integer register.
    Int {
        bytes: u8,
    },
}

/// The address is `operands[0] + operands[1] * scale + displacement`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Access {
    pub format: Format,
    pub scale: u8,
    pub displacement: i32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Op {
    Int(IntOp),
    Lanes(LaneOp, Lane),
    /// Between `I32` and `F32`. Truncates, and gives `MIN` out of range.
    Convert {
        to: Lane,
    },
    /// One half of a vector of `I32` to `I64` or `F64`, or of `F32` to `F64`.
    Widen {
        from: Lane,
        to: Lane,
        high: bool,
    },
    /// The reverse of `Widen`, from two vectors.
    Narrow {
        from: Lane,
        to: Lane,
    },
    /// From the low 16 bits of `I32` lanes to `F32`.
    HalfToFloat,
    FloatToHalf,
    /// `operands[1][operands[0] % width]` in each 32-bit lane.
    Permute,
    /// Exchanges neighbouring runs of 4, 8, 16 or 32 bytes.
    Swap {
        bytes: u8,
    },
    /// Within each 16 bytes: alternates the 4- or 8-byte lanes of the low or high halves of two vectors.
    Interleave {
        wide: bool,
        high: bool,
    },
    /// Takes the 32-bit lanes whose bit is set from the second operand.
    Blend {
        lanes: u16,
    },
    /// The low 16 bits of each 32-bit lane of the first operand, and the high 16 bits of the second.
    JoinHalves,
    /// Within each 16 bytes: the lanes of one vector and then those of another, halved to 1 or 2 bytes. Every
    /// lane's high half has to be zero.
    Halve {
        bytes: u8,
    },
    /// An integer in every lane.
    Splat(Lane),
    /// The first 8 bytes of a vector, as an integer.
    First,
    Load(Access),
    /// The value is the third operand.
    Store(Access),
    /// Asks for the cache line at the address, which need not be valid.
    Prefetch(Access),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Condition {
    Less(Reg, Reg),
    NotEqual(Reg, Reg),
    /// Whether any lane of a mask is set.
    Any(Reg),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Inst {
    Op {
        op: Op,
        operands: Vec<Reg>,
        result: Option<Reg>,
    },
    /// Runs at least once, and again while `repeat` holds at the end.
    Loop {
        carried: Vec<Carried>,
        body: Vec<Inst>,
        repeat: Condition,
    },
    If {
        condition: Condition,
        body: Vec<Inst>,
        merged: Vec<Merged>,
    },
}

/// `param` is `first` in the first iteration and then `next`. After the loop, `result` is the last `next`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Carried {
    pub param: Reg,
    pub first: Reg,
    pub next: Reg,
    pub result: Reg,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Merged {
    pub taken: Reg,
    pub skipped: Reg,
    pub result: Reg,
}

/// Constants have no instruction: an emitter folds them into each use.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Source {
    Computed(Class),
    Int(i64),
    Vector(Vector),
}

impl Source {
    pub fn class(self) -> Class {
        match self {
            Source::Computed(class) => class,
            Source::Int(_) => Class::Int,
            Source::Vector(_) => Class::Vector,
        }
    }
}

/// Its first registers are its integer parameters.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Function {
    /// The 32-bit words in a vector: 4, 8 or 16.
    pub width: usize,
    pub registers: Vec<Source>,
    pub body: Vec<Inst>,
}

impl Function {
    pub const PARAMS: usize = 4;
}

impl Condition {
    pub fn operands(self) -> [Reg; 2] {
        match self {
            Condition::Less(a, b) | Condition::NotEqual(a, b) => [a, b],
            Condition::Any(mask) => [mask, mask],
        }
    }
}

/// A vector with the bits in each lane of 32 or 64 bits.
pub(crate) fn splat(bits: u64, wide: bool) -> Vector {
    std::array::from_fn(|word| if wide && word % 2 == 1 { (bits >> 32) as u32 } else { bits as u32 })
}
