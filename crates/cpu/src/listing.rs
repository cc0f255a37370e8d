//! An executable's kernels as text.

use primfuse_schedule::{Kernel, Step};

use crate::Executable;
use crate::launch::CompiledKernel;
use crate::vectorize::vectorize;

impl Executable {
    /// It is made again, since only the machine code is kept.
    pub fn vector_ir(&self) -> String {
        self.listing(&|own, kernel, _| vectorize(own.plan(), kernel).0.to_string())
    }

    pub fn disassembly(&self) -> String {
        self.listing(&|_, _, compiled| compiled.code.disassembly())
    }

    fn listing(&self, show: &dyn Fn(&Executable, &Kernel, &CompiledKernel) -> String) -> String {
        let (mut kernels, mut routines) = (self.kernels.iter(), self.routines.iter());
        let show_step = |(number, step): (usize, &Step)| {
            let text: String = match step {
                Step::Kernel(kernel) => {
                    kernels.next().map(|compiled| show(self, kernel, compiled)).unwrap_or_default()
                }
                Step::Routine(_) => {
                    routines.next().into_iter().flatten().map(|part| part.listing(show)).collect()
                }
            };
            let lines: String = text.lines().map(|line| format!("  {line}\n")).collect();
            format!("kernel {number} {}\n{lines}", step.name())
        };
        self.plan().steps.iter().enumerate().map(show_step).collect()
    }
}
