//! Sorts rows of integer keys. Each key is joined with its position, which keeps equal keys in order.

use std::ops::Range;

/// Rows from this length on are sorted by their digits.
const LONG_ROW: usize = 192;
/// Picking the least of a row pays when it has this many elements for each that is picked.
const FEW_PICKED: usize = 16;
const BLOCK: usize = 32;

pub(crate) trait Key: Copy + Ord + radsort::Key {
    /// Orders as the pair of the key and its position does.
    type Joined: Copy + Ord;
    fn join(self, position: usize) -> Self::Joined;
    fn split(joined: Self::Joined) -> (Self, i64);
}

/// For rows of at most 2³² elements.
impl Key for i32 {
    type Joined = i64;
    fn join(self, position: usize) -> i64 {
        i64::from(self) << 32 | position as i64
    }
    fn split(joined: i64) -> (i32, i64) {
        ((joined >> 32) as i32, joined & 0xffff_ffff)
    }
}

impl Key for i64 {
    type Joined = i128;
    fn join(self, position: usize) -> i128 {
        i128::from(self) << 64 | position as i128
    }
    fn split(joined: i128) -> (i64, i64) {
        ((joined >> 64) as i64, joined as i64)
    }
}

/// For each row of `keys`, writes the positions of the elements whose places in the sorted row are `ranks`.
pub(crate) fn sort_rows<K: Key>(keys: &[K], length: usize, ranks: Range<usize>, positions: &mut [i64]) {
    let mut joined = Vec::new();
    for (row, positions) in keys.chunks_exact(length).zip(positions.chunks_exact_mut(ranks.len())) {
        joined.clear();
        if ranks.end.saturating_mul(FEW_PICKED) <= length {
            keep_least(row, ranks.end, &mut joined);
        } else {
            joined.extend(row.iter().zip(0..).map(|(key, position)| key.join(position)));
        }
        if length >= LONG_ROW && ranks.len() > length / 2 {
            radsort::sort_by_key(&mut joined, |&own| K::split(own).0);
        } else {
            if ranks.end < joined.len() {
                joined.select_nth_unstable(ranks.end - 1);
            }
            if ranks.start + 1 < ranks.end || ranks.end == joined.len() {
                joined[..ranks.end].select_nth_unstable(ranks.start);
                joined[ranks.clone()].sort_unstable();
            }
        }
        positions.iter_mut().zip(&joined[ranks.clone()]).for_each(|(to, &own)| *to = K::split(own).1);
    }
}

/// Keeps a few elements, with the least `count` among them. Most blocks hold none that beats those kept so far.
fn keep_least<K: Key>(row: &[K], count: usize, kept: &mut Vec<K::Joined>) {
    let mut bar: Option<K> = None;
    for (number, block) in row.chunks(BLOCK).enumerate() {
        let candidates = block.iter().zip(number * BLOCK..);
        match bar {
            Some(bar) if !block.iter().fold(false, |any, &key| any | (key < bar)) => continue,
            Some(bar) => kept.extend(candidates.filter(|(key, _)| **key < bar).map(|(key, at)| key.join(at))),
            None => kept.extend(candidates.map(|(key, position)| key.join(position))),
        }
        if kept.len() >= 2 * count + BLOCK / 2 {
            bar = Some(K::split(*kept.select_nth_unstable(count - 1).1).0);
            kept.truncate(count);
        }
    }
}
