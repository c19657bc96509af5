//! Recent rates, worked out from the limiter's counters so that calls pay nothing for them.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};

use serde::Serialize;

use crate::clock::Now;
use crate::limit::MICROS_PER_SECOND;
use crate::limiter::Loaded;
use crate::metrics::Totals;

const HISTORY_POINTS: usize = 300;
/// A limit's rate is the mean over one to two times this.
const BASELINE_MICROS: u64 = 5 * MICROS_PER_SECOND;

pub struct Traffic {
    /// Calls a second, oldest first.
    pub history: VecDeque<Point>,
    calls: (Now, Split<u64>),
    /// The older, and the newer.
    baselines: [Arc<Baseline>; 2],
}

#[derive(Clone, Copy, Default, Debug, PartialEq, Serialize)]
pub struct Split<T> {
    pub allowed: T,
    pub denied: T,
}

#[derive(Clone, Copy, Serialize)]
pub struct Point {
    unix_ms: u64,
    #[serde(flatten)]
    rates: Split<f64>,
}

/// Every limit's decisions up to one moment.
pub struct Baseline {
    rules: Weak<Loaded>,
    taken: Now,
    /// By the limit's index.
    decisions: Vec<Split<u64>>,
}

impl Traffic {
    pub fn new(loaded: &Arc<Loaded>, now: Now) -> Self {
        let baseline = Baseline::take(loaded, now);
        Self { history: VecDeque::new(), calls: (now, calls(loaded)), baselines: [Arc::clone(&baseline), baseline] }
    }

    pub fn tick(&mut self, loaded: &Arc<Loaded>, now: Now) {
        let (then, before) = std::mem::replace(&mut self.calls, (now, calls(loaded)));
        if self.history.len() == HISTORY_POINTS {
            self.history.pop_front();
        }
        self.history.push_back(Point { unix_ms: now.utc / 1_000, rates: self.calls.1.rates_since(before, then, now) });
        self.baseline(loaded, now);
    }

    /// What to measure the rates of these rules against.
    pub fn baseline(&mut self, loaded: &Arc<Loaded>, now: Now) -> Arc<Baseline> {
        let newer = Arc::clone(&self.baselines[1]);
        let reloaded = newer.rules.as_ptr() != Arc::as_ptr(loaded);
        if reloaded || now.steady >= newer.taken.steady + BASELINE_MICROS {
            let newest = Baseline::take(loaded, now);
            self.baselines = [if reloaded { Arc::clone(&newest) } else { newer }, newest];
        }
        Arc::clone(&self.baselines[0])
    }
}

impl Baseline {
    fn take(loaded: &Arc<Loaded>, taken: Now) -> Arc<Self> {
        let limits = loaded.rules.domains().iter().flat_map(|domain| domain.rules()).flat_map(|rule| &rule.limits);
        let decisions = limits.map(|limit| loaded.tallies.limit(limit).totals().into()).collect();
        Arc::new(Self { rules: Arc::downgrade(loaded), taken, decisions })
    }

    /// Decisions a second, given a limit's index and its decisions so far.
    pub fn rates(&self, limit: usize, decisions: Split<u64>, now: Now) -> Split<f64> {
        decisions.rates_since(self.decisions[limit], self.taken, now)
    }
}

/// A limit in shadow mode shows what it would deny.
impl From<Totals> for Split<u64> {
    fn from(totals: Totals) -> Self {
        Self { allowed: totals.allowed, denied: totals.denied + totals.shadow_denied }
    }
}

impl Split<u64> {
    fn rates_since(self, before: Self, then: Now, now: Now) -> Split<f64> {
        // A shorter span would make a flood of one call.
        let micros = now.steady.saturating_sub(then.steady).max(MICROS_PER_SECOND / 2);
        let rate = |count: u64, before| count.saturating_sub(before) as f64 * MICROS_PER_SECOND as f64 / micros as f64;
        Split { allowed: rate(self.allowed, before.allowed), denied: rate(self.denied, before.denied) }
    }
}

/// The calls answered in the domains that are loaded, and in unknown ones.
pub fn calls(loaded: &Loaded) -> Split<u64> {
    let add =
        |sum: Split<u64>, (allowed, denied)| Split { allowed: sum.allowed + allowed, denied: sum.denied + denied };
    loaded.tallies.domains().map(|domain| domain.calls()).fold(Split::default(), add)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::call::Descriptor;
    use crate::limit::UnitLimits;
    use crate::metrics::Tallies;
    use crate::rules::RuleSet;

    fn load(keys: &[&str], previous: &Loaded) -> Arc<Loaded> {
        let rules: Vec<_> = keys.iter().map(|key| format!("{{key: {key}, rate_limit: {{rate: 1}}}}")).collect();
        let text = format!("{{domain: edge, descriptors: [{}]}}", rules.join(","));
        let rules = RuleSet::from_yaml(&text, UnitLimits::Window).unwrap();
        Arc::new(Loaded { tallies: Tallies::new(&rules, &previous.tallies, false), rules })
    }

    /// Denies `count` calls by the last rule in one second, and returns that rule's rate of denials.
    fn deny(traffic: &mut Traffic, loaded: &Arc<Loaded>, count: u64, second: u64) -> f64 {
        let (domain, now) = (&loaded.rules.domains()[0], Now::at(second * MICROS_PER_SECOND));
        let limit = &domain.rules().last().unwrap().limits[0];
        let tally = loaded.tallies.limit(limit);
        for _ in 0..count {
            tally.with_counts(&Descriptor::default(), &[], |counts| counts.count_denied(false));
            loaded.tallies.domain(Some(domain)).count_call(false);
        }
        traffic.tick(loaded, now);
        traffic.baseline(loaded, now).rates(limit.index, tally.totals().into(), now).denied
    }

    #[test]
    fn rates_follow_recent_traffic_and_stay_with_their_rule_across_a_reload() {
        let loaded = load(&["a"], &Loaded::default());
        let mut traffic = Traffic::new(&loaded, Now::at(0));
        assert!((1..400).all(|second| deny(&mut traffic, &loaded, 30, second) == 30.0));
        assert_eq!((400..410).map(|second| deny(&mut traffic, &loaded, 4, second)).last(), Some(4.0));

        let reloaded = load(&["b", "a"], &loaded);
        assert_eq!([410, 411].map(|second| deny(&mut traffic, &reloaded, 7, second)), [0.0, 7.0]);
        assert_eq!(traffic.history.len(), HISTORY_POINTS);
        assert_eq!(traffic.history.back().unwrap().rates, Split { allowed: 0.0, denied: 7.0 });
    }
}
