//! Sorts rows of integer keys. Each key is joined with its position, which keeps equal keys in order.

use std::ops::Range;

use smallvec::SmallVec;

/// Rows from this length on are sorted by their digits, if they have at most two. More are no faster than comparing.
const LONG_ROW: usize = 192;
/// Picking the least of a row pays when it has this many elements for each that is picked.
const FEW_PICKED: usize = 16;
const BLOCK: usize = 16;

pub(crate) trait Key: Copy + Ord + Into<i64> {
    const GREATEST: Self;
    /// Orders as the pair of the key and its position does.
    type Joined: Copy + Ord;
    fn join(self, position: usize) -> Self::Joined;
    fn position(joined: Self::Joined) -> i64;
}

/// For rows of at most 2³² elements.
impl Key for i32 {
    const GREATEST: i32 = i32::MAX;
    type Joined = i64;
    fn join(self, position: usize) -> i64 {
        i64::from(self) << 32 | position as i64
    }
    fn position(joined: i64) -> i64 {
        joined & 0xffff_ffff
    }
}

impl Key for i64 {
    const GREATEST: i64 = i64::MAX;
    type Joined = i128;
    fn join(self, position: usize) -> i128 {
        i128::from(self) << 64 | position as i128
    }
    fn position(joined: i128) -> i64 {
        joined as i64
    }
}

/// For each row of `keys`, writes the positions of the elements whose places in the sorted row are `ranks`.
pub(crate) fn sort_rows<K: Key>(keys: &[K], length: usize, ranks: Range<usize>, positions: &mut [i64]) {
    let (mut packed, mut joined) = (Vec::new(), Vec::new());
    for (row, positions) in keys.chunks_exact(length).zip(positions.chunks_exact_mut(ranks.len())) {
        match length {
            ..=4 => rank_by_counting::<K, 4>(row, ranks.start, positions),
            5..=8 => rank_by_counting::<K, 8>(row, ranks.start, positions),
            9..=16 => rank_by_counting::<K, 16>(row, ranks.start, positions),
            _ if row.is_sorted() => {
                positions.iter_mut().zip(ranks.start as i64..).for_each(|(to, own)| *to = own)
            }
            _ if ranks.len() > length / 2 && u32::try_from(length).is_ok() => {
                sort_whole(row, &mut packed);
                positions
                    .iter_mut()
                    .zip(&packed[ranks.clone()])
                    .for_each(|(to, &own)| *to = (own as u32).into());
            }
            _ => {
                sort_part(row, ranks.clone(), &mut joined);
                positions
                    .iter_mut()
                    .zip(&joined[ranks.clone()])
                    .for_each(|(to, &own)| *to = K::position(own));
            }
        }
    }
}

/// For a row of at most `N` keys. It compares all pairs, which takes no branch.
fn rank_by_counting<K: Key, const N: usize>(row: &[K], start: usize, positions: &mut [i64]) {
    let padded: [K; N] = std::array::from_fn(|position| row.get(position).copied().unwrap_or(K::GREATEST));
    let mut below = [0; N];
    for &other in row {
        (0..N).for_each(|own| below[own] += u32::from(other < padded[own]));
    }
    // Equal keys have as many below them, and take the places from there on in turn.
    let (mut taken, mut order) = ([0; N], [0; N]);
    for (position, &first) in below[..row.len()].iter().enumerate() {
        let first = first as usize % N;
        order[(first + usize::from(taken[first])) % N] = position as u8;
        taken[first] += 1u8;
    }
    positions.iter_mut().zip(&order[start..]).for_each(|(to, &own)| *to = own.into());
}

/// Leaves the positions, in sorted order, in the low halves of `packed`.
///
/// The high halves hold the leading bits of each key's distance from the least. Few keys of a wider range share
/// them, and those are sorted once more.
fn sort_whole<K: Key>(row: &[K], packed: &mut Vec<u64>) {
    let (least, greatest) =
        row.iter().fold((row[0], row[0]), |(low, high), &key| (low.min(key), high.max(key)));
    let distance = |key: K| key.into().abs_diff(least.into());
    let bits = u64::BITS - distance(greatest).leading_zeros();
    let dropped = bits.saturating_sub(u32::BITS);
    packed.clear();
    packed.extend(
        row.iter().enumerate().map(|(position, &key)| distance(key) >> dropped << 32 | position as u64),
    );
    match bits {
        _ if row.len() < LONG_ROW => packed.sort_unstable(),
        ..=8 => radsort::sort_by_key(packed, |own| (own >> 32) as u8),
        9..=16 => radsort::sort_by_key(packed, |own| (own >> 32) as u16),
        _ => packed.sort_unstable(),
    }
    if dropped > 0 {
        for alike in packed.chunk_by_mut(|a, b| a >> 32 == b >> 32) {
            alike.sort_by_key(|&own| row[own as u32 as usize]);
        }
    }
}

/// Leaves the elements of these ranks at their places in `joined`.
fn sort_part<K: Key>(row: &[K], ranks: Range<usize>, joined: &mut Vec<K::Joined>) {
    joined.clear();
    if ranks.end.saturating_mul(FEW_PICKED) <= row.len() {
        keep_least(row, ranks.end, joined);
    } else {
        joined.extend(row.iter().enumerate().map(|(position, key)| key.join(position)));
    }
    let (before, ..) = joined.select_nth_unstable(ranks.end - 1);
    if ranks.len() > 1 {
        if ranks.start > 0 {
            before.select_nth_unstable(ranks.start);
        }
        before[ranks.start..].sort_unstable();
    }
}

/// Keeps a few elements, with the least `count` among them.
///
/// The row is dealt into piles. `count` piles have an element that is not above the bar, and most blocks have none.
fn keep_least<K: Key>(row: &[K], count: usize, kept: &mut Vec<K::Joined>) {
    let (first, rest) = row.split_at((2 * count).next_multiple_of(BLOCK));
    let mut least = SmallVec::<[K; 64]>::from_slice(first);
    for round in rest.chunks(first.len()) {
        least.iter_mut().zip(round).for_each(|(least, &key)| *least = key.min(*least));
    }
    let bar = *least.select_nth_unstable(count - 1).1;
    let mut ties = 0;
    for (number, block) in row.chunks(BLOCK).enumerate() {
        let passes = |key: K| (key < bar) | (ties < count) & (key == bar);
        if block.iter().fold(false, |any, &key| any | passes(key)) {
            let mut found = block.iter().rev().fold(0u32, |bits, &key| bits << 1 | u32::from(passes(key)));
            while found != 0 {
                let position = number * BLOCK + found.trailing_zeros() as usize;
                kept.push(row[position].join(position));
                ties += usize::from(row[position] == bar);
                found &= found - 1;
            }
        }
    }
}
