//! Removes what no store depends on.

use super::{Function, Inst, Reg};

pub(super) fn prune(function: &mut Function) {
    let mut marker = Marker { live: vec![false; function.registers.len()], changed: true };
    // A value that a loop carries may be found live only after its definition has been passed.
    while std::mem::take(&mut marker.changed) {
        marker.block(&function.body);
    }
    sweep(&mut function.body, &marker.live);
}

struct Marker {
    live: Vec<bool>,
    changed: bool,
}

impl Marker {
    fn mark(&mut self, registers: &[Reg]) {
        for reg in registers {
            self.changed |= !std::mem::replace(&mut self.live[reg.index()], true);
        }
    }

    /// Whether anything in the block is needed.
    fn block(&mut self, insts: &[Inst]) -> bool {
        insts.iter().rev().fold(false, |needed, inst| self.inst(inst) | needed)
    }

    fn inst(&mut self, inst: &Inst) -> bool {
        let mut needed = false;
        match inst {
            Inst::Op { operands, result, .. } => {
                needed = result.is_none_or(|result| self.live[result.index()]);
                if needed {
                    self.mark(operands);
                }
            }
            Inst::Loop { carried, body, repeat } => {
                for value in carried {
                    if self.live[value.param.index()] || self.live[value.result.index()] {
                        self.mark(&[value.param, value.first, value.next]);
                        needed = true;
                    }
                }
                needed |= self.block(body);
                if needed {
                    self.mark(&repeat.operands());
                }
            }
            Inst::If { condition, body, merged } => {
                for value in merged {
                    if self.live[value.result.index()] {
                        self.mark(&[value.taken, value.skipped]);
                        needed = true;
                    }
                }
                needed |= self.block(body);
                if needed {
                    self.mark(&condition.operands());
                }
            }
        }
        needed
    }
}

fn sweep(insts: &mut Vec<Inst>, live: &[bool]) {
    insts.retain_mut(|inst| match inst {
        Inst::Op { result, .. } => result.is_none_or(|result| live[result.index()]),
        Inst::Loop { carried, body, .. } => {
            carried.retain(|value| live[value.param.index()]);
            sweep(body, live);
            !carried.is_empty() || !body.is_empty()
        }
        Inst::If { body, merged, .. } => {
            merged.retain(|value| live[value.result.index()]);
            sweep(body, live);
            !merged.is_empty() || !body.is_empty()
        }
    });
}
