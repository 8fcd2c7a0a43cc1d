//! Every strategy (bitmap, hash table, sort, binary search) against naive loops.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::*;
use crate::host::Buffer;

type Matrix = Vec<Vec<i32>>;

/// Rows from a pool of values that is dense, far apart, or at the ends of `i32`.
fn matrix(rng: &mut fastrand::Rng, width: usize, pool: &[i32]) -> Matrix {
    let len = [0, 1, 5, 40, 700][rng.usize(..5)];
    (0..len).map(|_| (0..width).map(|_| pool[rng.usize(..pool.len())]).collect()).collect()
}

fn distinct(rows: &[Vec<i32>]) -> Matrix {
    let mut seen = HashSet::new();
    rows.iter().filter(|row| seen.insert(*row)).cloned().collect()
}

fn names(width: usize) -> Names {
    let names: Vec<String> = (0..width).map(|i| format!("d{i}")).collect();
    Names::new(names.iter().map(String::as_str)).unwrap()
}

fn buffer(rows: &[Vec<i32>]) -> Buffer {
    Buffer::copy_of(&rows.concat()).unwrap()
}

fn rows_of(table: &Table) -> Matrix {
    table.rows().iter().map(<[i32]>::to_vec).collect()
}

fn positions(rows: &[Vec<i32>], within: &[Vec<i32>]) -> Vec<u32> {
    let index: HashMap<_, _> = within.iter().zip(0..).collect();
    rows.iter().map(|row| index.get(row).copied().unwrap_or(ABSENT)).collect()
}

fn for_many_inputs(check: impl Fn(usize, Matrix, Matrix)) {
    let mut rng = fastrand::Rng::with_seed(1);
    let pools: [&[i32]; 4] = [
        &[-2, -1, 0, 1, 2, 3],
        &[-900, 0, 7, 300, 1000],
        &[i32::MIN, -1, 0, 5, i32::MAX],
        &[i32::MAX - 1, i32::MAX],
    ];
    for round in 0..1500 {
        let (width, pool) = (round % 9, pools[rng.usize(..4)]);
        let [mut left, mut right] = [(); 2].map(|()| matrix(&mut rng, width, pool));
        for rows in [&mut left, &mut right] {
            if rng.bool() {
                rows.sort();
            }
        }
        check(width, left, right);
    }
}

#[test]
fn repeated_rows_are_found() {
    for_many_inputs(|width, rows, _| {
        let unique = distinct(&rows) == rows;
        assert_eq!(Table::new(names(width), buffer(&rows), rows.len()).is_ok(), unique);
        let promised = Table::promised(names(width), buffer(&rows), rows.len()).unwrap();
        assert_eq!(promised.position(&vec![0; width]).is_ok(), unique);
    });
}

#[test]
fn groups_match_a_naive_version() {
    for_many_inputs(|width, rows, _| {
        let data = rows.concat();
        let sorted = BTreeSet::from_iter(rows.clone()).into_iter().collect();
        for (order, expected) in [(Order::Sorted, sorted), (Order::FirstSeen, distinct(&rows))] {
            let groups = Groups::new(Rows::new(&data, width, rows.len()), order).unwrap();
            assert_eq!(groups.ids, positions(&rows, &expected));
            let first = |row| rows.iter().position(|other| other == row).unwrap() as u32;
            assert_eq!(groups.firsts, expected.iter().map(first).collect::<Vec<_>>());
        }
    });
}

#[test]
fn set_operations_match_a_naive_version() {
    for_many_inputs(|width, left, right| {
        let (left, right) = (distinct(&left), distinct(&right));
        let table = |rows: &Matrix| Table::new(names(width), buffer(rows), rows.len()).unwrap();
        let filter = |rows: &Matrix, others: &Matrix, inside: bool| -> Matrix {
            rows.iter().filter(|row| others.contains(row) == inside).cloned().collect()
        };

        let expected = distinct(&[left.clone(), right.clone()].concat());
        let (union, mapping) = table(&left).union(&table(&right)).unwrap();
        assert_eq!((mapping, rows_of(&union)), (positions(&right, &expected), expected));

        let (short, long) =
            if right.len() < left.len() { (&right, &left) } else { (&left, &right) };
        let expected = filter(short, long, true);
        let (both, mappings) = table(&left).intersection(&table(&right), true).unwrap();
        assert_eq!(mappings, [positions(&left, &expected), positions(&right, &expected)]);
        assert_eq!(rows_of(&both), expected);

        let expected = filter(&left, &right, false);
        let (rest, mapping) = table(&left).difference(&table(&right), true).unwrap();
        assert_eq!((mapping, rows_of(&rest)), (positions(&left, &expected), expected));
    });
}

#[test]
fn matching_equals_a_naive_version() {
    for_many_inputs(|width, rows, wanted| {
        let rows = distinct(&rows);
        let table = Table::new(names(width), buffer(&rows), rows.len()).unwrap();
        for columns in [(0..width / 2).collect::<Vec<_>>(), (width / 2..width).rev().collect()] {
            let project = |row: &Vec<i32>| columns.iter().map(|&c| row[c]).collect::<Vec<_>>();
            let wanted: Matrix = wanted.iter().map(project).collect();
            let hits = (0..rows.len()).filter(|&i| wanted.contains(&project(&rows[i])));
            let data = wanted.concat();
            let found = table.matching(&columns, Rows::new(&data, columns.len(), wanted.len()));
            assert_eq!(found.unwrap(), hits.map(|i| i as u32).collect::<Vec<_>>());
        }
    });
}

#[test]
fn one_row_out_of_order_is_noticed_anywhere() {
    for swapped in [0, 4095, 4096, 8191, 8192, 299_998] {
        let mut data: Vec<i32> = (0..300_000).collect();
        assert!(Rows::new(&data, 1, data.len()).is_sorted());
        data.swap(swapped, swapped + 1);
        assert!(!Rows::new(&data, 1, data.len()).is_sorted());
    }
}

#[test]
fn names_are_distinct_identifiers() {
    assert_eq!(Names::new(["_", "A9", "class"]).unwrap().to_string(), "[_, A9, class]");
    for bad in [["a", ""], ["a", "1a"], ["a", "b c"], ["a", "é"], ["a", "b\0"], ["a", "a"]] {
        assert!(Names::new(bad).is_err(), "{bad:?}");
    }
}
