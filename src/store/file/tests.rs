use std::os::unix::fs::{PermissionsExt, symlink};
use std::sync::Arc;
use std::time::Duration;

use proptest::{collection::vec, prelude::*, sample::Index};
use tempfile::TempDir;

use super::*;
use crate::bucket::{Charge, Outcome};
use crate::clock::ManualClock;
use crate::limit::{Limit, Rate, Unit};
use crate::store::Key;

const SECOND: u64 = MICROS_PER_SECOND;
const DAY: u64 = 86_400 * SECOND;
/// 2027-01-15T08:00:00Z
const START: u64 = 1_800_000_000 * SECOND;
/// Holds what [`spent_store`] does. Every later release must read it.
const VERSION_1: &[u8] = include_bytes!("version-1.state");

const BUCKET: Key = Key([1; 16]);
const MONTHLY: Key = Key([2; 16]);

/// A token every ten seconds.
fn bucket() -> Limit {
    Limit::bucket(Rate::new(1, (10 * SECOND).into()).unwrap(), 100)
}

fn monthly() -> Limit {
    Limit::window(1_000, Unit::Month.into())
}

fn store_at(now: Now) -> (MemoryStore, Arc<ManualClock>) {
    let clock = ManualClock::at(0);
    clock.set(now);
    (MemoryStore::new(100_000, clock.clone()), clock)
}

fn take(store: &MemoryStore, key: Key, limit: Limit, cost: u64) -> Outcome {
    store.take(&[key], &[Charge::new(limit, cost)]).outcomes[0]
}

fn balances(store: &MemoryStore) -> [i64; 2] {
    [take(store, BUCKET, bucket(), 0).balance, take(store, MONTHLY, monthly(), 0).balance]
}

/// At `START`, on a steady clock that is `drift` ahead: half a token in the bucket, and 300 left of the month.
fn spent_store(drift: i64) -> MemoryStore {
    let before = START - 5 * SECOND;
    let (store, clock) = store_at(Now { steady: before.strict_add_signed(drift), utc: before });
    take(&store, BUCKET, bucket(), 100);
    take(&store, MONTHLY, monthly(), 700);
    clock.advance(Duration::from_secs(3));
    assert!(!take(&store, BUCKET, bucket(), 1).had_room);
    clock.advance(Duration::from_secs(2));
    store
}

fn folder() -> (TempDir, PathBuf) {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("state");
    (folder, path)
}

fn restart(store: &MemoryStore, into: &MemoryStore) -> Restored {
    let (_folder, path) = folder();
    StateFile::open(&path).unwrap().save(store).unwrap();
    StateFile::open(&path).unwrap().restore(into).unwrap()
}

fn contents(store: &MemoryStore) -> Vec<(Key, State)> {
    let mut buckets: Vec<_> = (0..store.shards()).flat_map(|shard| store.snapshot(shard)).collect();
    buckets.sort_by_key(|&(key, _)| key);
    buckets
}

fn resealed(mut bytes: Vec<u8>) -> Vec<u8> {
    for end in [12, bytes.len() - 4] {
        let sum = crc32fast::hash(&bytes[..end]);
        bytes[end..end + 4].copy_from_slice(&sum.to_le_bytes());
    }
    bytes
}

#[test]
fn version_1_stays_readable() {
    let ((_folder, path), (store, _)) = (folder(), store_at(Now::at(START)));
    fs::write(&path, VERSION_1).unwrap();
    assert_eq!(StateFile::open(&path).unwrap().restore(&store).unwrap(), Restored::Buckets { clock_behind: 0 });
    assert_eq!(contents(&store), contents(&spent_store(0)));
}

#[test]
fn downtime_refills_to_the_microsecond_however_either_steady_clock_has_drifted() {
    let drifts = [0, 40 * DAY as i64 + 1, -40 * DAY as i64 - 1];
    for (old_drift, new_drift) in drifts.into_iter().flat_map(|old| drifts.map(|new| (old, new))) {
        for (downtime, expected) in [
            (0, [0, 300]),
            (5 * SECOND - 1, [0, 300]),
            (5 * SECOND, [1, 300]),
            (995 * SECOND - 1, [99, 300]),
            (16 * DAY, [100, 300]),
            (17 * DAY, [100, 1_000]),
        ] {
            let utc = START + downtime;
            let (store, _) = store_at(Now { steady: utc.strict_add_signed(new_drift), utc });
            restart(&spent_store(old_drift), &store);
            assert_eq!(balances(&store), expected, "down for {downtime}, drifts {old_drift} and {new_drift}");
        }
    }
}

#[test]
fn a_clock_that_went_backwards_neither_mints_nor_locks_out() {
    let (store, clock) = store_at(Now::at(START - 365 * DAY));
    assert_eq!(restart(&spent_store(0), &store), Restored::Buckets { clock_behind: 365 * DAY });
    assert_eq!(balances(&store), [0, 300]);
    clock.advance(Duration::from_secs(5));
    assert_eq!(balances(&store), [1, 300]);
    assert!(!take(&store, MONTHLY, monthly(), 301).had_room);
    clock.advance(Duration::from_micros(17 * DAY));
    assert_eq!(balances(&store), [100, 1_000]);
}

#[test]
fn debt_and_the_memory_of_a_check_survive() {
    let (before, _) = store_at(Now::at(START));
    let report = |cost| Charge { reported: cost, ..Charge::new(bucket(), cost) };
    let (checked, owing) = (Key([3; 16]), Key([4; 16]));
    before.take(&[checked], &[Charge { check: true, ..Charge::new(bucket(), 0) }]);
    before.take(&[owing], &[Charge { overdraft: Some(true), ..report(150) }]);
    let (after, _) = store_at(Now::at(START + 100 * SECOND));
    restart(&before, &after);
    assert_eq!(take(&after, owing, bucket(), 0).balance, -40);
    assert_eq!(after.take(&[checked], &[report(120)]).outcomes[0].balance, -20);
}

#[test]
fn a_smaller_store_keeps_the_buckets_that_have_spent_most() {
    let before = spent_store(0);
    for number in 0..LOADED_AT_ONCE as u128 {
        take(&before, Key(number.to_le_bytes()), monthly(), if number < 500 { 900 } else { 1 });
    }
    let after = MemoryStore::new(5_000, ManualClock::at(START));
    restart(&before, &after);
    assert!(after.buckets() <= 5_000);
    assert_eq!(after.buckets() as u64 + after.evictions(), LOADED_AT_ONCE as u64 + 2);
    assert!((0..500_u128).all(|number| take(&after, Key(number.to_le_bytes()), monthly(), 0).balance == 100));
    assert_eq!(balances(&after), [0, 300]);
}

#[test]
fn every_cut_flipped_bit_and_extra_byte_is_damage() {
    let cuts = (0..VERSION_1.len()).map(|length| VERSION_1[..length].to_vec());
    let flips = (0..VERSION_1.len() * 8).map(|bit| {
        let mut bytes = VERSION_1.to_vec();
        bytes[bit / 8] ^= 1 << (bit % 8);
        bytes
    });
    for bytes in cuts.chain(flips).chain([[VERSION_1, b"\n"].concat()]) {
        assert!(matches!(format::read(&bytes[..], |_, _| {}), Err(ReadError::Damaged(_))), "{bytes:?}");
    }
}

#[test]
fn damaged_files_load_nothing_and_are_each_kept() {
    let ((folder, path), (store, _)) = (folder(), store_at(Now::at(START)));
    let file = StateFile::open(&path).unwrap();
    let cases = [(1, &VERSION_1[..VERSION_1.len() - 1], Damage::CutShort), (2, b"domain: edge", Damage::Foreign)];
    let aside = |number| folder.path().join(format!("state.damaged-{number}"));
    for (number, bytes, damage) in cases {
        fs::write(&path, bytes).unwrap();
        assert_eq!(file.restore(&store).unwrap(), Restored::SetAside { damage, moved_to: aside(number) });
    }
    assert_eq!((store.buckets(), file.restore(&store).unwrap()), (0, Restored::Nothing));
    cases.iter().for_each(|&(number, bytes, _)| assert_eq!(fs::read(aside(number)).unwrap(), bytes));
}

#[test]
fn a_newer_version_is_refused_and_left_in_place() {
    let (_folder, path) = folder();
    let mut newer = VERSION_1.to_vec();
    newer[8] = 2;
    let newer = resealed(newer);
    fs::write(&path, &newer).unwrap();
    let error = StateFile::open(&path).unwrap().restore(&spent_store(0)).unwrap_err();
    assert!(error.to_string().contains("has format version 2"), "{error}");
    assert_eq!(fs::read(&path).unwrap(), newer);
}

#[test]
fn a_file_that_cannot_be_read_is_an_error_and_not_an_empty_start() {
    // Permissions would not stop root.
    let (_folder, path) = folder();
    symlink("state", &path).unwrap();
    let error = StateFile::open(&path).unwrap().restore(&spent_store(0)).unwrap_err();
    assert!(error.to_string().contains("cannot be read"), "{error}");
}

#[test]
fn a_lock_that_cannot_be_opened_is_named_and_not_blamed_on_the_folder() {
    // Stands for one that another user left, which would not stop root.
    let (folder, path) = folder();
    fs::create_dir(folder.path().join("state.lock")).unwrap();
    let error = StateFile::open(&path).err().unwrap().to_string();
    assert!(error.contains("state.lock") && !error.contains("needs a folder"), "{error}");
}

#[test]
fn a_link_is_followed_to_a_private_file_and_shares_its_lock() {
    let (folder, path) = folder();
    let link = folder.path().join("link");
    symlink("state", &link).unwrap();
    let mut file = StateFile::open(&link).unwrap();
    assert_eq!(file.save(&spent_store(0)).unwrap(), 2);
    assert!(link.is_symlink());
    assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    assert!(matches!(StateFile::open(&path), Err(Error { cause: Cause::InUse, .. })));
}

proptest! {
    #![proptest_config(crate::testing::seeded(2_048))]

    #[test]
    fn arbitrary_bytes_are_damage(header in 0..=20_usize, bytes in vec(any::<u8>(), 0..200)) {
        let bytes = [&VERSION_1[..header], &bytes].concat();
        let read = format::read(&bytes[..], |_, _| ());
        prop_assert!(matches!(read, Err(ReadError::Damaged(_))));
    }

    #[test]
    fn whatever_passes_the_checksum_is_refused_or_safe_to_decide_with(edits in vec(any::<(Index, u8)>(), 1..6)) {
        let mut bytes = VERSION_1.to_vec();
        edits.iter().for_each(|(place, byte)| *place.get_mut(&mut bytes[16..]) = *byte);
        let mut buckets = Vec::new();
        if let Ok(saved) = format::read(&resealed(bytes)[..], |_, state| buckets.push(state)) {
            let now = Now::at(START);
            for (state, limit) in buckets.into_iter().flat_map(|state| [(state, bucket()), (state, monthly())]) {
                let mut states = [carry_over(state, saved, now)];
                prop_assert!(states[0].spent_share(now) >= 0.0 || state.capacity == 0);
                let verdict = crate::bucket::settle(&[Charge::new(limit, 1)], &mut states, now);
                prop_assert!(verdict.outcomes[0].balance < limit.capacity as i64);
            }
        }
    }
}
