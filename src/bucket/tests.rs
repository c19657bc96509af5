use proptest::{collection::vec, prelude::*};

use super::*;
use crate::limit::{MAX_PERIOD_MICROS, Period};

/// 2027-01-01T00:00:00Z.
const START: u64 = 1_798_761_600 * SECOND;
const SECOND: u64 = MICROS_PER_SECOND;

fn bucket(tokens: u64, micros: u64, burst: u64) -> Limit {
    Limit::bucket(Rate::new(tokens.into(), micros.into()).unwrap(), burst)
}

fn charge_at(state: &mut State, now: Now, charge: Charge) -> Outcome {
    settle(&[charge], std::slice::from_mut(state), now).outcomes[0]
}

fn take(state: &mut State, elapsed: u64, limit: Limit, cost: u64) -> Outcome {
    charge_at(state, Now::at(START + elapsed), Charge::new(limit, cost))
}

#[test]
fn a_bucket_follows_its_timeline_to_the_microsecond() {
    let (limit, mut state) = (bucket(3, SECOND, 5), State::default());
    for (time, cost, had_room, balance, wait, until_full) in [
        (0, 1, true, 4, Some(0), 333_334),
        (0, 4, true, 0, Some(0), 1_666_667),
        (0, 1, false, 0, Some(333_334), 1_666_667),
        (333_333, 1, false, 0, Some(1), 1_333_334),
        (333_334, 1, true, 0, Some(0), 1_666_666),
        (999_999, 2, false, 1, Some(1), 1_000_001),
        (SECOND, 2, true, 0, Some(0), 1_666_667),
        (60 * SECOND, 6, false, 5, None, 0),
        (60 * SECOND, 5, true, 0, Some(0), 1_666_667),
    ] {
        let expected = Outcome { had_room, taken: if had_room { cost } else { 0 }, balance, wait, until_full };
        assert_eq!(take(&mut state, time, limit, cost), expected, "at {time}");
    }
}

#[test]
fn a_changed_limit_keeps_spending_and_debt_but_leaves_nobody_worse_than_empty() {
    let hourly = |burst| bucket(1, 3_600 * SECOND, burst);
    let mut state = State::default();
    take(&mut state, 0, hourly(100), 80);
    assert_eq!(take(&mut state, 0, hourly(150), 0).balance, 70);
    assert_eq!(take(&mut state, 0, hourly(10), 0).balance, 0);

    let report = Charge { reported: 4, overdraft: Some(true), ..Charge::new(hourly(10), 4) };
    assert_eq!(charge_at(&mut state, Now::at(START), report).balance, -4);
    assert_eq!(take(&mut state, 0, hourly(5), 0).balance, -4);
}

#[test]
fn a_part_earned_token_survives_a_change_of_rate() {
    let mut state = State::default();
    take(&mut state, 0, bucket(1, 100 * SECOND, 1), 1);
    take(&mut state, 50 * SECOND, bucket(1, 100 * SECOND, 1), 1);
    assert_eq!(take(&mut state, 50 * SECOND, bucket(1, 10 * SECOND, 1), 1).wait, Some(5 * SECOND));
}

#[test]
fn a_stepping_wall_clock_does_not_touch_a_bucket() {
    let (limit, mut state) = (bucket(1, SECOND, 10), State::default());
    take(&mut state, 0, limit, 10);
    for (elapsed, utc, balance) in [(1, START + 86_400 * SECOND, 1), (2, START - 86_400 * SECOND, 2)] {
        let now = Now { steady: START + elapsed * SECOND, utc };
        assert_eq!(charge_at(&mut state, now, Charge::new(limit, 0)).balance, balance);
    }
}

#[test]
fn a_stepping_wall_clock_costs_or_gives_a_window_one_refill_at_most() {
    let (limit, mut state) = (Limit::window(10, Period::from(Unit::Minute)), State::default());
    let mut take_all = |utc| charge_at(&mut state, Now { steady: START, utc }, Charge::new(limit, 10));
    assert!(take_all(START).had_room);
    let year = Unit::Year.micros();
    assert_eq!([take_all(START + year).had_room, take_all(START + year).had_room], [true, false]);
    assert_eq!(take_all(START - year).wait, Some(60 * SECOND));
    assert!(take_all(START - year + 60 * SECOND).had_room);
}

#[test]
fn a_clock_that_runs_backwards_locks_nobody_out() {
    let (limit, mut state) = (bucket(1, SECOND, 10), State::default());
    take(&mut state, 3_600 * SECOND, limit, 10);
    assert_eq!(take(&mut state, 0, limit, 1).wait, Some(SECOND));
    assert!(take(&mut state, SECOND, limit, 1).had_room);
}

/// From one a year to a billion a second, with awkward fractions between.
fn rates() -> impl Strategy<Value = (u64, u64)> {
    prop_oneof![
        Just((1, Unit::Year.micros())),
        Just((1_000_000_000, SECOND)),
        Just((999_999_937, SECOND)),
        (1..1_000u64, 1..100 * SECOND),
        (1..5_000_000u64, Just(Unit::Month.micros())),
        (1..1_000u64, MAX_PERIOD_MICROS / 2..=MAX_PERIOD_MICROS).prop_map(|(tokens, micros)| (tokens * 1_000, micros)),
    ]
}

proptest! {
    #![proptest_config(crate::testing::seeded(400))]

    #[test]
    fn no_span_admits_more_than_burst_plus_rate_times_time(
        (tokens, micros) in rates(),
        burst in 1..5_000u64,
        calls in vec((0.0..0.3f64, 0.0..0.7f64), 1..60),
    ) {
        let (limit, mut state) = (bucket(tokens, micros, burst), State::default());
        let fill_time = (burst as f64 * micros as f64 / tokens as f64).min(Unit::Year.micros() as f64);
        let mut time = 0;
        let admitted: Vec<_> = calls.iter().map(|(pause, size)| {
            time += (pause * fill_time) as u64;
            (time, take(&mut state, time, limit, (size * burst as f64) as u64 + 1).taken)
        }).collect();
        for (first, (from, _)) in admitted.iter().enumerate() {
            let mut total = 0;
            for (to, taken) in &admitted[first..] {
                total += u128::from(*taken);
                prop_assert!(total <= u128::from(burst) + u128::from(to - from) * u128::from(tokens) / u128::from(micros));
            }
        }
    }

    #[test]
    fn steady_pressure_admits_exactly_burst_plus_rate_times_time(
        (tokens, micros) in rates(),
        burst in prop_oneof![2_000..100_000u64, Just(MAX_COUNT)],
        pauses in vec(0.0..1.0f64, 1..200),
    ) {
        let (limit, mut state) = (bucket(tokens, micros, burst), State::default());
        let longest_pause = (1_000.0 * micros as f64 / tokens as f64).min(Unit::Month.micros() as f64);
        let (mut time, mut total) = (0, u128::from(take(&mut state, 0, limit, burst).taken));
        for pause in pauses {
            time += (pause * longest_pause).round() as u64;
            let left = take(&mut state, time, limit, 0).balance as u64;
            total += u128::from(take(&mut state, time, limit, left).taken);
        }
        prop_assert_eq!(total, u128::from(burst) + u128::from(time) * u128::from(tokens) / u128::from(micros));
    }

    #[test]
    fn a_denied_call_passes_after_exactly_its_wait((tokens, micros) in rates(), burst in 1..30u64, cost in 1..30u64) {
        let (limit, mut state, cost) = (bucket(tokens, micros, burst), State::default(), cost.min(burst));
        take(&mut state, 0, limit, burst);
        let wait = take(&mut state, 0, limit, cost).wait.unwrap();
        prop_assert!(!take(&mut state, wait - 1, limit, cost).had_room);
        prop_assert!(take(&mut state, wait, limit, cost).had_room);
    }
}
