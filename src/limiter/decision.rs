//! From the store's verdict to the answer for each descriptor.

use std::time::Duration;

use serde_json::{Map, Value};
use tokio::sync::OwnedSemaphorePermit;

use super::Policy;
use super::plan::{Claim, Plan};
use crate::bucket::{Outcome, Role, Verdict};
use crate::call::Call;
use crate::limit::{MICROS_PER_SECOND, Quota};

#[derive(Debug, Default)]
pub struct Decision {
    pub allowed: bool,
    /// One for each descriptor, in order.
    pub statuses: Vec<Status>,
    /// On a denial, the rule with the longest wait.
    pub denied_by: Option<String>,
    /// On a denial, the seconds until this call would pass, unless waiting cannot help.
    pub retry_after: Option<u64>,
    /// The `metadata` of the rules that had room, merged.
    pub metadata: Map<String, Value>,
    pub hold: Option<Hold>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Status {
    pub over_limit: bool,
    /// `None` where no limit applies.
    pub quota: Option<Quota>,
    /// The limit's name, or empty.
    pub name: String,
    /// Whole tokens left; the maximum if unlimited.
    pub remaining: u64,
    /// Seconds, rounded up: without room, until there is room, or one period if there never will be; else until full.
    pub reset: u64,
}

/// The call's tokens are reserved, and arrive after `delay`.
#[derive(Debug)]
pub struct Hold {
    pub delay: Duration,
    _permit: OwnedSemaphorePermit,
}

impl Hold {
    pub async fn wait(self) {
        tokio::time::sleep(self.delay).await;
    }
}

const NEVER: u64 = u64::MAX;

impl Decision {
    pub(super) fn new(
        call: &Call,
        plan: &Plan,
        verdict: &Verdict,
        permit: Option<OwnedSemaphorePermit>,
        policy: &Policy,
    ) -> Self {
        let mut decision = Self::unlimited(call);
        decision.allowed = verdict.passed || policy.shadow;
        // Every required limit must come to have room, but only the soonest of the alternatives.
        let (mut slowest_required, mut soonest_alternative) = (None, None::<(u64, &str)>);
        let (mut an_alternative_has_room, mut delay) = (false, 0);

        for claims in plan.claims.chunk_by(|a, b| a.descriptor == b.descriptor) {
            let settled =
                claims.iter().filter_map(|claim| claim.charge.map(|charge| (claim, charge, &verdict.outcomes[charge])));
            let tightest = settled.clone().min_by_key(|(.., outcome)| tightness(outcome));
            let status = &mut decision.statuses[usize::from(claims[0].descriptor)];
            match tightest {
                None => status.remaining = u64::MAX,
                Some((claim, charge, outcome)) => {
                    *status = Status::new(claim, outcome);
                    let obstacle = (outcome.wait.unwrap_or(NEVER), claim.label());
                    match (plan.charges[charge].role, outcome.had_room) {
                        (Role::Required, false) => slowest_required = slowest_required.max(Some(obstacle)),
                        (Role::Alternative(_), false) => {
                            soonest_alternative =
                                Some(soonest_alternative.map_or(obstacle, |other| other.min(obstacle)));
                        }
                        (Role::Alternative(_), true) => an_alternative_has_room = true,
                        _ => {}
                    }
                    if outcome.had_room && !claim.shadow {
                        delay = settled.filter_map(|(.., outcome)| outcome.wait).fold(delay, u64::max);
                    }
                }
            }
            if let (Some(rule), false) = (claims[0].rule, status.over_limit) {
                merge(&mut decision.metadata, &rule.metadata);
            }
        }

        if decision.allowed {
            decision.hold =
                permit.filter(|_| delay > 0).map(|_permit| Hold { delay: Duration::from_micros(delay), _permit });
        } else if let Some((wait, rule)) =
            slowest_required.max(soonest_alternative.filter(|_| !an_alternative_has_room))
        {
            decision.denied_by = Some(rule.to_owned());
            decision.retry_after = (wait != NEVER).then(|| seconds(wait).max(1));
        }
        decision
    }

    /// The answer when no balance is known: enforced limits all `allow`, or all do not. Refunds always pass.
    pub(super) fn blind(call: &Call, plan: &Plan, allow: bool) -> Self {
        let mut decision = Self::unlimited(call);
        for claim in &plan.claims {
            let Some(charge) = claim.charge.map(|charge| &plan.charges[charge]) else { continue };
            if !allow && !claim.shadow && charge.needs().is_some() && !matches!(charge.role, Role::Optional(_)) {
                decision.statuses[usize::from(claim.descriptor)].over_limit = true;
                decision.allowed = false;
                decision.denied_by.get_or_insert_with(|| claim.label().to_owned());
                decision.retry_after = Some(1);
            }
        }
        decision
    }

    fn unlimited(call: &Call) -> Self {
        Self { allowed: true, statuses: vec![Status::default(); call.descriptors.len()], ..Self::default() }
    }
}

impl Status {
    fn new(claim: &Claim, outcome: &Outcome) -> Self {
        let (remaining, reset) = if outcome.had_room {
            (outcome.balance.max(0) as u64, outcome.until_full)
        } else {
            // Where waiting cannot help, 0 would read as "try again now".
            (0, outcome.wait.or(claim.quota.map(|quota| quota.period.micros())).unwrap_or_default())
        };
        Self {
            over_limit: !outcome.had_room && !claim.shadow,
            quota: claim.quota,
            name: claim.limit.and_then(|limit| limit.name.clone()).unwrap_or_default(),
            remaining,
            reset: seconds(reset),
        }
    }
}

/// Lowest for the limit without room that has the longest wait, or else for the one with least left.
fn tightness(outcome: &Outcome) -> (bool, i128) {
    let wait = i128::from(outcome.wait.unwrap_or(NEVER));
    (outcome.had_room, if outcome.had_room { outcome.balance.into() } else { -wait })
}

fn seconds(micros: u64) -> u64 {
    micros.div_ceil(MICROS_PER_SECOND)
}

/// Maps merge field by field; otherwise the earlier value stays.
fn merge(merged: &mut Map<String, Value>, later: &Map<String, Value>) {
    for (name, value) in later {
        match (merged.get_mut(name), value) {
            (Some(Value::Object(merged)), Value::Object(later)) => merge(merged, later),
            (Some(_), _) => {}
            (None, _) => drop(merged.insert(name.clone(), value.clone())),
        }
    }
}
