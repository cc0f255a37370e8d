//! Shapes the tile of sums that stays in registers.
//!
//! Times are in cycles of a processor that starts two multiply-adds and two loads in each, and takes four for
//! a multiply-add.

use crate::Target;

/// A little over, since a tile that only just hides the latency stalls at every hiccup.
const LATENCY: f64 = 4.7;
const LOOP_OVERHEAD: f64 = 0.3;
/// Of adding up the lanes of one sum, and storing it.
const ACROSS_LANES: f64 = 5.0;
/// Each row may need an address register of its own.
const MAX_ROWS: i64 = 8;

#[derive(Clone, Copy)]
pub(super) struct RegisterTile {
    pub rows: i64,
    pub columns: i64,
    /// For all rows and columns.
    pub cycles: f64,
}

fn step_cycles(sums: i64, loads: i64) -> f64 {
    (sums as f64 / 2.0).max(loads as f64 / 1.9).max(LATENCY) + LOOP_OVERHEAD
}

/// A row's operand passes through one register, while those of the columns stay in theirs.
fn fits(target: Target, rows: i64, columns: i64, parts: i64) -> bool {
    (rows * columns + if rows > 1 { columns + 1 } else { 1 }) * parts <= target.registers + (parts - 1)
}

fn fastest(tiles: impl Iterator<Item = RegisterTile>) -> RegisterTile {
    tiles.min_by(|a, b| a.cycles.total_cmp(&b.cycles)).expect("one sum fits")
}

fn groups(count: i64, size: i64) -> i64 {
    (count + size - 1) / size
}

/// Its columns are vectors along a kept axis of `width` elements. A row's operand is one broadcast element,
/// unless `rows_vary` along the vectors too.
pub(super) fn across_outputs(
    target: Target,
    rows: i64,
    width: i64,
    terms: i64,
    parts: i64,
    rows_vary: bool,
) -> RegisterTile {
    let vectors = groups(width, target.lanes);
    // Rows that vary keep the vectors of their window in registers too.
    let most_rows = if rows_vary { MAX_ROWS.min((target.registers - 2) / (2 * parts)) } else { MAX_ROWS };
    let widths: &[i64] = if rows_vary && rows > 3 {
        &[1]
    } else if vectors == 3 {
        &[1, 2, 3]
    } else {
        &[1, 2, 4, 8]
    };
    let shapes =
        (1..=rows.min(most_rows)).flat_map(|height| widths.iter().map(move |&columns| (height, columns)));
    fastest(
        shapes.filter(|&(height, columns)| columns <= vectors && fits(target, height, columns, parts)).map(
            |(height, columns)| {
                let cycles = |columns: i64| {
                    let sums = height * columns * parts;
                    step_cycles(sums, columns * parts + if rows_vary { sums } else { height }) * terms as f64
                        + sums as f64
                };
                let (whole, rest) =
                    (width / (columns * target.lanes), vectors - width / (columns * target.lanes) * columns);
                // The last step can overlap the one before.
                let for_rest =
                    if whole > 0 && 2 * rest > columns { cycles(columns) } else { rest as f64 * cycles(1) };
                let for_rows = whole as f64 * cycles(columns) + for_rest;
                RegisterTile { rows: height, columns, cycles: groups(rows, height) as f64 * for_rows }
            },
        ),
    )
}

/// Each of its sums is a vector along the terms.
pub(super) fn along_terms(target: Target, rows: i64, columns: i64, terms: i64, parts: i64) -> RegisterTile {
    let shapes =
        (1..=rows.min(MAX_ROWS)).flat_map(|height| (1..=columns.min(5)).map(move |width| (height, width)));
    fastest(shapes.filter(|&(height, width)| fits(target, height, width, parts)).map(|(height, width)| {
        let step = step_cycles(height * width * parts, (height + width + 1) * parts);
        let tile = step * groups(terms, target.lanes) as f64 + (height * width) as f64 * ACROSS_LANES;
        RegisterTile {
            rows: height,
            columns: width,
            cycles: (groups(rows, height) * groups(columns, width)) as f64 * tile,
        }
    }))
}
