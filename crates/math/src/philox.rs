//! Philox4x32-10, from Salmon et al., "Parallel random numbers: as easy as 1, 2, 3".

use primfuse_ir::Value;

const ROUNDS: i64 = 10;
const MULTIPLIERS: [i64; 2] = [0xd251_1f53, 0xcd9e_8d57];
const KEY_STEPS: [i64; 2] = [0x9e37_79b9, 0xbb67_ae85];

pub fn philox(counter: [Value; 4], key: [Value; 2]) -> [Value; 4] {
    (0..ROUNDS).fold(counter, |[a, b, c, d], round| {
        let round_key = |n: usize| if round == 0 { key[n] } else { key[n] + round * KEY_STEPS[n] };
        // The key meets the word that is ready first, which keeps it off the multiplications' chain.
        [
            c.mul_high(MULTIPLIERS[1]) ^ (b ^ round_key(0)),
            c * MULTIPLIERS[1],
            a.mul_high(MULTIPLIERS[0]) ^ (d ^ round_key(1)),
            a * MULTIPLIERS[0],
        ]
    })
}
