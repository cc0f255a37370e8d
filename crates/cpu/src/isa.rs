//! The instruction sets, and the choice among them.

use std::fmt;
use std::sync::LazyLock;

use primfuse_ir::{Error, ErrorKind, Result};
use primfuse_schedule::Target;

/// The instructions that kernels are made of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Isa {
    /// With F, VL, BW and DQ.
    Avx512,
    /// With FMA and F16C.
    Avx2,
    Neon,
    /// An interpreter, which runs anywhere.
    Portable,
}

impl Isa {
    /// The fastest first.
    pub const ALL: [Isa; 4] = [Isa::Avx512, Isa::Avx2, Isa::Neon, Isa::Portable];

    /// The one that `PRIMFUSE_ISA` names, or else the fastest that this processor has.
    pub fn chosen() -> Result<Isa> {
        static CHOSEN: LazyLock<Result<Isa>> = LazyLock::new(|| {
            let name = std::env::var_os("PRIMFUSE_ISA").unwrap_or_default();
            let mut available = Isa::ALL.into_iter().filter(|isa| isa.is_available());
            let listed = Vec::from_iter(available.clone().map(|isa| isa.to_string())).join(", ");
            available.find(|isa| name.is_empty() || name == *isa.to_string()).ok_or_else(|| {
                let is_known = Isa::ALL.iter().any(|isa| name == *isa.to_string());
                let cause = if is_known { "this processor lacks" } else { "is no instruction set" };
                let message =
                    format!("PRIMFUSE_ISA is {name:?}, which {cause}. Unset it, or use one of: {listed}");
                Error::new(ErrorKind::Value, message)
            })
        });
        CHOSEN.clone()
    }

    pub fn is_available(self) -> bool {
        match self {
            #[cfg(target_arch = "x86_64")]
            Isa::Avx512 => {
                use std::is_x86_feature_detected as has;
                has!("avx512f") && has!("avx512vl") && has!("avx512bw") && has!("avx512dq")
            }
            #[cfg(target_arch = "x86_64")]
            Isa::Avx2 => {
                use std::is_x86_feature_detected as has;
                has!("avx2") && has!("fma") && has!("f16c")
            }
            Isa::Neon => cfg!(all(target_arch = "aarch64", target_endian = "little")),
            _ => self == Isa::Portable,
        }
    }

    pub fn target(self) -> Target {
        static CACHE_BYTES: LazyLock<i64> = LazyLock::new(cache_bytes);
        let (lanes, registers) = match self {
            // The interpreter takes about as long for a wide vector as for a narrow one.
            Isa::Avx512 | Isa::Portable => (16, 32),
            Isa::Avx2 => (8, 16),
            Isa::Neon => (4, 32),
        };
        Target { lanes, registers, cache_bytes: *CACHE_BYTES }
    }
}

/// Of the second-level cache. A larger one than 1 MiB is often shared among cores.
fn cache_bytes() -> i64 {
    #[cfg(target_arch = "x86_64")]
    let kibibytes =
        Some(i64::from(std::arch::x86_64::__cpuid(0x8000_0006).ecx >> 16)).filter(|&size| size > 0);
    #[cfg(not(target_arch = "x86_64"))]
    let kibibytes = std::fs::read_to_string("/sys/devices/system/cpu/cpu0/cache/index2/size")
        .ok()
        .and_then(|text| text.trim_end().strip_suffix('K')?.parse::<i64>().ok());
    1024 * kibibytes.unwrap_or(512).clamp(256, 1024)
}

impl fmt::Display for Isa {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}
