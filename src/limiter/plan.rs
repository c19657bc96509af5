//! From a call and the rules to the charges that the store must settle.

use std::collections::{BTreeMap, BTreeSet};

use smallvec::SmallVec;

use super::Policy;
use crate::bucket::{Charge, Role};
use crate::call::{Call, Descriptor};
use crate::clock::micros;
use crate::limit::{Limit, MAX_COUNT, Quota, UnitLimits};
use crate::metrics::OVERRIDE_LABEL;
use crate::rules::{Domain, Rule, RuleLimit, RuleSet};
use crate::store::{Key, KeyBuilder};

#[derive(Default)]
pub struct Plan<'rules> {
    pub domain: Option<&'rules Domain>,
    /// In the order of the descriptors.
    pub claims: SmallVec<[Claim<'rules>; 3]>,
    /// The descriptors to which the rules give no limit.
    pub unmatched: SmallVec<[u16; 8]>,
    /// One for each distinct bucket.
    pub keys: SmallVec<[Key; 3]>,
    pub charges: SmallVec<[Charge; 3]>,
}

/// One limit on one descriptor.
pub struct Claim<'rules> {
    pub descriptor: u16,
    /// Only an override can do without a rule, or without one of a rule's limits.
    pub rule: Option<&'rules Rule>,
    pub limit: Option<&'rules RuleLimit>,
    pub quota: Option<Quota>,
    /// Its position in [`Plan::charges`]; `None` if unlimited.
    pub charge: Option<usize>,
    pub cost: u64,
    pub shadow: bool,
}

impl<'rules> Claim<'rules> {
    pub fn label(&self) -> &'rules str {
        self.rule.zip(self.limit).map_or(OVERRIDE_LABEL, |(rule, limit)| rule.label(limit))
    }
}

impl<'rules> Plan<'rules> {
    /// Fills an empty plan in place, since a plan is too large to move cheaply.
    pub fn draw_up(&mut self, rules: &'rules RuleSet, call: &Call, policy: &Policy) {
        self.domain = rules.domain(&call.domain);
        let find = |descriptor: &Descriptor| self.domain?.find(&descriptor.entries);
        let matched: SmallVec<[Option<&Rule>; 8]> = call.descriptors.iter().map(find).collect();
        let mut replaced = BTreeSet::new();
        replaced.extend(matched.iter().flatten().flat_map(|rule| &rule.replaces));

        let mut a_quota_is_never_out = false;
        for ((position, descriptor), &rule) in (0..).zip(&call.descriptors).zip(&matched) {
            let limit_override = descriptor.limit_override.filter(|_| self.domain.is_some());
            if rule.is_none_or(|rule| rule.limits.is_empty()) && limit_override.is_none() {
                self.unmatched.push(position);
                continue;
            }
            let role = role_of(position, rule, policy);
            let cost = descriptor.cost.unwrap_or(call.cost.max(1).into()).min(MAX_COUNT);
            let shadow = policy.shadow || matches!(role, Role::Optional(_));
            let mut identity = KeyBuilder::new(&call.domain);
            identify(&mut identity, descriptor, rule);
            let (claims_before, charges_before) = (self.claims.len(), self.charges.len());

            for (limit, bound) in limits_of(rule, limit_override, policy) {
                if limit.and_then(|limit| limit.name.as_ref()).is_some_and(|name| replaced.contains(name)) {
                    continue;
                }
                let (charge, quota) = (bound.map(|_| self.charges.len()), bound.map(|(_, quota)| quota));
                self.claims.push(Claim { descriptor: position, rule, limit, quota, charge, cost, shadow });
                if let Some((bound, _)) = bound {
                    self.keys.push(identity.key(limit.map_or("", |limit| &limit.identity)));
                    self.charges.push(charge_for(descriptor, cost, bound, limit, role));
                }
            }

            let unlimited = self.claims.len() > claims_before && self.charges.len() == charges_before;
            a_quota_is_never_out |= rule.is_some_and(|rule| is_an_endless_quota(rule, unlimited, policy));
        }

        if a_quota_is_never_out {
            self.make_alternatives_optional();
        }
        if call.descriptors.iter().filter(|descriptor| descriptor.limit_override.is_some()).count() > 1 {
            self.count_shorter_overrides_apart();
        }
        self.merge_charges_on_one_bucket();
    }

    fn make_alternatives_optional(&mut self) {
        for charge in &mut self.charges {
            if let Role::Alternative(group) = charge.role {
                charge.role = Role::Optional(group);
            }
        }
    }

    /// Overrides of 10 a second and 1,000 a day on the same entries must both hold. The longest keeps the bucket.
    fn count_shorter_overrides_apart(&mut self) {
        let with_period = |claim: &Claim| Some((claim.charge?, claim.quota?.period.micros()));
        let overrides =
            self.claims.iter().filter_map(with_period).filter(|&(charge, _)| self.charges[charge].keep_spending);
        let mut longest = BTreeMap::new();
        for (charge, period) in overrides.clone() {
            longest.entry(self.keys[charge]).and_modify(|other| *other = period.max(*other)).or_insert(period);
        }
        for (charge, period) in overrides {
            if longest.get(&self.keys[charge]) != Some(&period) {
                self.keys[charge] = self.keys[charge].for_period(period);
            }
        }
    }

    fn merge_charges_on_one_bucket(&mut self) {
        if self.keys.len() < 2 {
            return;
        }
        let number = |key: Key| u128::from_le_bytes(key.0);
        let mut order: SmallVec<[usize; 8]> = (0..self.keys.len()).collect();
        order.sort_by_key(|&position| number(self.keys[position]));
        if order.windows(2).all(|pair| self.keys[pair[0]] != self.keys[pair[1]]) {
            return;
        }
        let (keys, charges) = (std::mem::take(&mut self.keys), std::mem::take(&mut self.charges));
        let mut moved_to = vec![0; keys.len()];
        for position in order {
            match self.charges.last_mut() {
                Some(merged) if self.keys.last() == Some(&keys[position]) => add_up(merged, charges[position]),
                _ => {
                    self.keys.push(keys[position]);
                    self.charges.push(charges[position]);
                }
            }
            moved_to[position] = self.keys.len() - 1;
        }
        self.claims.iter_mut().filter_map(|claim| claim.charge.as_mut()).for_each(|charge| *charge = moved_to[*charge]);
    }

    pub fn may_delay(&self) -> bool {
        self.charges.iter().any(|charge| charge.max_delay > 0)
    }

    pub fn delay_at_most(&mut self, micros: u64) {
        self.charges.iter_mut().for_each(|charge| charge.max_delay = charge.max_delay.min(micros));
    }
}

fn role_of(position: u16, rule: Option<&Rule>, policy: &Policy) -> Role {
    if rule.is_some_and(|rule| rule.shadow) {
        Role::Optional(position)
    } else if policy.quota_mode || rule.is_some_and(|rule| rule.quota_mode) {
        Role::Alternative(position)
    } else {
        Role::Required
    }
}

/// Quotas deny only when all are out, so one that cannot run out lets the call through.
fn is_an_endless_quota(rule: &Rule, unlimited: bool, policy: &Policy) -> bool {
    (rule.quota_mode && unlimited) || (rule.shadow && (rule.quota_mode || policy.quota_mode))
}

/// The rule's limits, or else the override in their place. Each comes as written, and as it is to be enforced.
fn limits_of<'rules>(
    rule: Option<&'rules Rule>,
    limit_override: Option<Quota>,
    policy: &Policy,
) -> impl Iterator<Item = (Option<&'rules RuleLimit>, Option<(Limit, Quota)>)> {
    let limits = rule.map_or(&[][..], |rule| &rule.limits);
    let overriding = limit_override.map(|quota| {
        let lone = limits.first().filter(|_| limits.len() == 1);
        let is_bucket = lone.and_then(|limit| limit.bound).is_some_and(|(limit, _)| !limit.is_window());
        let kind = if is_bucket { UnitLimits::Bucket } else { policy.unit_limits };
        (lone, Some((Limit::per_period(quota.count, quota.period, kind), quota)))
    });
    let standing = if overriding.is_some() { &[] } else { limits };
    overriding.into_iter().chain(standing.iter().map(|limit| (Some(limit), limit.bound)))
}

fn identify(builder: &mut KeyBuilder, descriptor: &Descriptor, rule: Option<&Rule>) {
    for (position, entry) in descriptor.entries.iter().enumerate() {
        match rule.and_then(|rule| rule.shared.iter().find(|(shared, _)| *shared == position)) {
            Some((_, pattern)) => builder.shared_entry(&entry.key, pattern),
            None => builder.entry(&entry.key, &entry.value),
        }
    }
}

fn charge_for(descriptor: &Descriptor, cost: u64, limit: Limit, written: Option<&RuleLimit>, role: Role) -> Charge {
    let (cost, refund) = if descriptor.refund { (0, cost) } else { (cost, 0) };
    Charge {
        limit,
        role,
        cost,
        reported: if descriptor.cost.is_some() { cost } else { 0 },
        refund,
        check: cost == 0 && !descriptor.refund,
        overdraft: written.and_then(|written| written.overdraft),
        keep_spending: descriptor.limit_override.is_some(),
        max_delay: written.filter(|_| !limit.is_window()).map_or(0, |written| micros(written.max_delay)),
    }
}

/// Where overrides give one bucket two limits, the smaller holds.
fn add_up(merged: &mut Charge, other: Charge) {
    let sum = |a: u64, b: u64| (a + b).min(MAX_COUNT);
    let stricter = if other.limit.capacity < merged.limit.capacity { other } else { *merged };
    *merged = Charge {
        role: merged.role,
        cost: sum(merged.cost, other.cost),
        reported: sum(merged.reported, other.reported),
        refund: sum(merged.refund, other.refund),
        check: merged.check || other.check,
        keep_spending: merged.keep_spending || other.keep_spending,
        ..stricter
    };
}
