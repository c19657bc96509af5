//! Rules from a management server, by state-of-the-world ADS.

mod resources;

use std::sync::Arc;
use std::time::Duration;

use futures_util::stream;
use prost_types::Struct;
use tokio::sync::mpsc;
use tracing::{info, warn};

use super::reload::Reloads;
use super::remote::{Failure, Remote, root_cause};
use crate::limit::UnitLimits;
use crate::proto::envoy::service::discovery::v3::aggregated_discovery_service_client::AggregatedDiscoveryServiceClient;
use crate::proto::envoy::service::discovery::v3::discovery_request::{Node, Status};
use crate::proto::envoy::service::discovery::v3::{DiscoveryRequest, DiscoveryResponse};

const MAX_RESPONSE_BYTES: usize = 64 << 20;
const SHORTEST_BACKOFF: Duration = Duration::from_millis(10);
/// Some servers answer a NACK by sending the same rules again at once.
const PAUSE_BEFORE_REPEATED_NACK: Duration = Duration::from_secs(1);
/// A server says nothing to a client that has its version. One that restarted may give the last version to new rules,
/// and go-control-plane gives the empty version to a snapshot with none, so a later stream claims neither.
const STALE_VERSION: &str = "stale";

pub struct XdsSettings {
    pub server: Remote,
    pub node_id: String,
    pub node_metadata: Vec<(String, String)>,
    /// The wait before reconnecting doubles from the first to the longest.
    pub first_backoff: Duration,
    pub longest_backoff: Duration,
    pub unit_limits: UnitLimits,
}

struct Subscription {
    settings: XdsSettings,
    reloads: Arc<Reloads>,
    backoff: Duration,
    connected: metrics::Gauge,
    /// The digest of the last rules received, and why they were refused, if they were.
    last: Option<(blake3::Hash, Option<String>)>,
}

/// Keeps the rules in step with the server. While it is away, the last good ones stay in force.
pub async fn follow(settings: XdsSettings, reloads: Arc<Reloads>) {
    let connected = metrics::gauge!(description: "1 while the xDS server is answering.", "spillway_xds_connected");
    let mut subscription = Subscription { backoff: settings.first_backoff, settings, reloads, connected, last: None };
    loop {
        let ended = subscription.stream().await;
        let cause = ended.map_or_else(|failure| root_cause(&failure), |()| "it ended the stream".to_owned());
        subscription.connected.set(0);
        let backoff = subscription.backoff.min(subscription.settings.longest_backoff).max(SHORTEST_BACKOFF);
        subscription.backoff = backoff.saturating_mul(2);
        // Replicas that lost the server together should not return together.
        let wait = backoff - (backoff / 2).mul_f64(fastrand::f64());
        let server = subscription.settings.server.name();
        warn!(server, cause, retry_in = %format_args!("{wait:.1?}"), "no stream to the xDS server; the rules stay");
        tokio::time::sleep(wait).await;
    }
}

impl Subscription {
    async fn stream(&mut self) -> Result<(), Failure> {
        let (requests, mut queued) = mpsc::channel(1);
        let mut request = self.first_request();
        requests.send(request.clone()).await?;
        let server = &self.settings.server;
        let client = AggregatedDiscoveryServiceClient::new(server.channel().await?);
        let mut client = client.max_decoding_message_size(MAX_RESPONSE_BYTES);
        info!(server = server.name(), node = self.settings.node_id, "asking the xDS server for rules");
        let call = server.grpc_request(stream::poll_fn(move |cx| queued.poll_recv(cx)));
        let mut responses = client.stream_aggregated_resources(call).await?.into_inner();
        while let Some(DiscoveryResponse { version_info, resources, type_url, nonce }) = responses.message().await? {
            if type_url != resources::TYPE_URL {
                continue;
            }
            self.connected.set(1);
            self.backoff = self.settings.first_backoff;
            let refusal = self.apply(resources).await?;
            if refusal.is_none() {
                request.version_info = version_info;
            }
            request.response_nonce = nonce;
            request.error_detail = refusal.map(|message| Status { code: tonic::Code::InvalidArgument.into(), message });
            // If the stream has ended, the next read says why.
            requests.send(request.clone()).await.ok();
        }
        Ok(())
    }

    fn first_request(&self) -> DiscoveryRequest {
        let fields = self.settings.node_metadata.iter().map(|(name, value)| (name.clone(), value.as_str().into()));
        let node = Node {
            id: self.settings.node_id.clone(),
            metadata: Some(Struct { fields: fields.collect() }),
            user_agent_name: "spillway".into(),
        };
        let version_info = if self.last.is_some() { STALE_VERSION } else { "" }.into();
        DiscoveryRequest { version_info, node: Some(node), type_url: resources::TYPE_URL.into(), ..Default::default() }
    }

    /// Returns why the rules were refused, if they were.
    async fn apply(&mut self, resources: Vec<prost_types::Any>) -> Result<Option<String>, Failure> {
        let (reloads, unit_limits, last) = (Arc::clone(&self.reloads), self.settings.unit_limits, self.last.clone());
        let outcome = tokio::task::spawn_blocking(move || {
            let digest = resources::digest(&resources);
            last.filter(|(last, _)| *last == digest).unwrap_or_else(|| {
                let rules = resources::compile(&resources, unit_limits);
                let refusal = rules.as_ref().err().map(ToString::to_string);
                reloads.apply(rules);
                (digest, refusal)
            })
        });
        let outcome = outcome.await?;
        let refusal = outcome.1.clone();
        let was_refused = self.last.replace(outcome).is_some_and(|(_, refusal)| refusal.is_some());
        if was_refused && refusal.is_some() {
            tokio::time::sleep(PAUSE_BEFORE_REPEATED_NACK).await;
        }
        Ok(refusal)
    }
}
