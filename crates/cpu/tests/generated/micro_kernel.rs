//! The innermost loop of a large matrix product, for each instruction set of this architecture.
//!
//! `--nocapture` prints the loops, for `llvm-mca`.

use primfuse_cpu::{Isa, recording};
use primfuse_ir::{DType, Destination, Size, TensorType, contiguous_strides};

use crate::case::Case;
use crate::compare::Tolerance;
use crate::data::Fill;

const ISAS: &[Isa] = if cfg!(target_arch = "x86_64") { &[Isa::Avx2, Isa::Avx512] } else { &[Isa::Neon] };

fn is_multiply_add(line: &&&str) -> bool {
    line.starts_with("vfmadd") || line.starts_with("fmla")
}

/// Among the loops with no jump inside, the one with the most multiply-adds. Its own jump is left out.
fn hottest_loop(listing: &str) -> Vec<&str> {
    let hexadecimal = |text: &str| usize::from_str_radix(text, 16).ok();
    let (addresses, lines): (Vec<_>, Vec<_>) =
        listing.lines().filter_map(|line| line.split_once("  ")).unzip();
    let is_jump = |line: &&str| line.starts_with('j') || line.starts_with("b.");
    let body = |end: usize| {
        let target = hexadecimal(lines[end].rsplit_once("0x")?.1)?;
        let target = if lines[end].contains("$-") { hexadecimal(addresses[end])? - target } else { target };
        let start = addresses[..end].iter().rposition(|own| hexadecimal(own) == Some(target))?;
        Some(&lines[start..end]).filter(|body| !body.iter().any(is_jump))
    };
    let loops = (0..lines.len()).filter(|&end| is_jump(&lines[end])).filter_map(body);
    loops.max_by_key(|body| body.iter().filter(is_multiply_add).count()).unwrap().to_vec()
}

#[test]
fn it_spills_nothing_and_is_mostly_multiply_adds() {
    for (dtype, is_transposed) in [(DType::F32, false), (DType::F32, true), (DType::F64, false)] {
        let case = Case::trace(|draft| {
            let side = Size::from(768);
            let [square, cube] = [2, 3].map(|rank| vec![side.clone(); rank]);
            let [a, b] = [(); 2].map(|()| {
                draft.input(
                    TensorType { dtype, shape: square.clone() },
                    contiguous_strides(&square),
                    Fill::Whole,
                )
            });
            let b = if is_transposed { b } else { b.transpose(&[1, 0]) };
            let rows = a.reshape(&[side.clone(), Size::ONE, side.clone()]).broadcast(&cube);
            let product = rows.dot(b.reshape(&[Size::ONE, side.clone(), side]).broadcast(&cube), &[2]);
            draft.output(
                product,
                Destination::Fresh { strides: contiguous_strides(&square) },
                Tolerance::Exact,
            );
        });
        for isa in ISAS {
            let listing = recording::disassembly(&case.program, isa.target());
            let lines = hottest_loop(&listing);
            let text = lines.join("\n");
            println!("# {isa} {dtype} {is_transposed}\n{text}");
            assert!(!text.contains("[rsp") && !text.contains("[sp"), "it spills");
            assert!(2 * lines.iter().filter(is_multiply_add).count() > lines.len());
        }
    }
}
