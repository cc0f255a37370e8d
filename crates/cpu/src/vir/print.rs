//! The vector IR as text. Integer registers are `r`, and vectors `v`.

use std::fmt::{self, Display, Formatter};

use super::{Access, Carried, Class, Condition, Function, Inst, Merged, Op, Reg, Source};

impl Display for Function {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.write(f, &self.body, "")
    }
}

impl Function {
    fn name(&self, register: Reg) -> String {
        match self.registers[register.index()] {
            Source::Computed(Class::Int) => format!("r{}", register.0),
            Source::Computed(Class::Vector) => format!("v{}", register.0),
            Source::Int(value) => value.to_string(),
            Source::Vector(words) if words.iter().all(|&word| word == words[0]) => {
                format!("[{:#x}]", words[0])
            }
            Source::Vector(words) => format!("{:x?}", &words[..self.width]),
        }
    }

    fn condition(&self, condition: Condition) -> String {
        let [a, b] = condition.operands().map(|own| self.name(own));
        match condition {
            Condition::Less(..) => format!("{a} < {b}"),
            Condition::NotEqual(..) => format!("{a} != {b}"),
            Condition::Any(_) => format!("any({a})"),
        }
    }

    fn operation(&self, op: Op, operands: &[Reg]) -> String {
        let mut names = Vec::from_iter(operands.iter().map(|&own| self.name(own)));
        let mut at = |verb: &str, Access { format, scale, displacement }| {
            let address = format!("[{} + {} * {scale} + {displacement}]", names[0], names[1]);
            names.splice(..2, [address]);
            format!("{verb}.{format:?}")
        };
        let verb = match op {
            Op::Int(op) => format!("{op:?}"),
            Op::Lanes(op, lane) => format!("{op:?}.{lane:?}"),
            Op::Load(access) => at("Load", access),
            Op::Store(access) => at("Store", access),
            Op::Prefetch(access) => at("Prefetch", access),
            _ => format!("{op:?}"),
        };
        format!("{verb} {}", names.join(", "))
    }

    fn write(&self, f: &mut Formatter<'_>, body: &[Inst], margin: &str) -> fmt::Result {
        let inner = format!("{margin}  ");
        for inst in body {
            match inst {
                Inst::Op { op, operands, result } => {
                    let target = result.map(|own| format!("{} = ", self.name(own))).unwrap_or_default();
                    writeln!(f, "{margin}{target}{}", self.operation(*op, operands))?;
                }
                Inst::Loop { carried, body, repeat } => {
                    writeln!(f, "{margin}loop")?;
                    for &Carried { param, first, next, result } in carried {
                        let [param, first, next, result] =
                            [param, first, next, result].map(|own| self.name(own));
                        writeln!(f, "{inner}{param} = {first}, then {next}, and afterwards is {result}")?;
                    }
                    self.write(f, body, &inner)?;
                    writeln!(f, "{margin}while {}", self.condition(*repeat))?;
                }
                Inst::If { condition, body, merged } => {
                    writeln!(f, "{margin}if {}", self.condition(*condition))?;
                    self.write(f, body, &inner)?;
                    for &Merged { taken, skipped, result } in merged {
                        let [taken, skipped, result] = [taken, skipped, result].map(|own| self.name(own));
                        writeln!(f, "{margin}{result} = {taken} if taken, else {skipped}")?;
                    }
                }
            }
        }
        Ok(())
    }
}
