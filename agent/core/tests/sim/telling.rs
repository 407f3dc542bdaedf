//! Seeds that between them fail for each mutant of the gate and of verification, those that fail for the most first.
//!
//! A change to the strategy, the model or the planner gives some of them another meaning. To find a survivor's seed
//! again, run `cargo mutants --iterate` with a wide `QUORATE_SEEDS`: the log of each mutant names the one that failed.

pub const SEEDS: &[u64] = &[
    0, 1, 10, 2, 11, 4, 235, 63, 981, 46, 155, 21, 32, 111, 464, 6, 28, 86, 103, 114, 254, 678, 9, 13, 15,
    17, 20, 25, 54, 95, 133, 577, 2132, 12, 16, 22, 23, 31, 39, 41, 44, 52, 61, 65, 74, 80, 113, 123, 124,
    130, 131, 147, 154, 157, 172, 180, 183, 207, 225, 285, 293, 295, 297, 306, 328, 330, 342, 353, 393, 394,
    499, 504, 508, 627, 634, 637, 684, 812, 950, 1023, 1082, 1107, 1347, 1363, 64, 138, 840, 22290, 39738,
    54780,
];
