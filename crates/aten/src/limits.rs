//! Bounds on what one call may add to a program, so that no argument makes compiling take forever.

use primfuse_ir::Result;

use crate::error::ensure;

pub const MAX_RANK: usize = 64;
const MAX_PIECES: i64 = 1 << 16;

pub fn check_rank(rank: usize) -> Result<()> {
    ensure!(rank <= MAX_RANK, Unsupported, "{rank} dims or factors are more than the limit of {MAX_RANK}");
    Ok(())
}

pub fn check_pieces(count: i64) -> Result<()> {
    ensure!(count <= MAX_PIECES, Unsupported, "{count} pieces are more than the limit of {MAX_PIECES}");
    Ok(())
}
