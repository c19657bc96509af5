//! `/api/status`: recent traffic, and the state of reloads and the store.

use std::sync::Arc;
use std::time::SystemTime;

use axum::Json;
use axum::extract::State;
use axum::response::Response;
use clap::{ValueEnum, builder::PossibleValue};
use serde_json::{Value, json};

use super::{Refusal, in_background, timestamp};
use crate::admin::{Admin, traffic};
use crate::limiter::Loaded;

pub async fn status(State(admin): State<Arc<Admin>>) -> Result<Response, Refusal> {
    in_background(admin, |admin| {
        let loaded = admin.limiter.loaded();
        Json(json!({
            "version": env!("CARGO_PKG_VERSION"),
            "time": timestamp(SystemTime::now()),
            "shadow": admin.limiter.policy().shadow,
            "rules": rules(admin, &loaded),
            "store": store(admin),
            "calls": traffic::calls(&loaded),
            "history": admin.traffic.lock().history,
        }))
    })
    .await
}

pub fn rules(admin: &Admin, loaded: &Loaded) -> Value {
    let status = admin.reloads.status();
    json!({
        "domains": loaded.rules.domains().len(),
        "limits": loaded.rules.limit_count(),
        "loaded_at": status.loaded_at.map(timestamp),
        "last_error": status.failure.map(|(time, message)| json!({"at": timestamp(time), "message": message})),
    })
}

fn store(admin: &Admin) -> Value {
    let (memory, status) = (admin.limiter.store().memory(), admin.limiter.store().status());
    let on_failure = admin.limiter.policy().on_store_failure.to_possible_value();
    json!({
        "kind": status.kind,
        "up": status.up,
        "since": status.since.map(timestamp),
        "last_error": status.last_error,
        "on_failure": on_failure.as_ref().map(PossibleValue::get_name),
        "buckets": memory.buckets(),
        "evictions": memory.evictions(),
    })
}
