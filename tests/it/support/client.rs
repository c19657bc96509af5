//! A blocking gRPC client.

use spillway::call::Descriptor;
use spillway::proto::common::{RateLimitDescriptor, rate_limit_descriptor::Entry};
use spillway::proto::rls::rate_limit_response::Code;
use spillway::proto::rls::rate_limit_service_client::RateLimitServiceClient;
use spillway::proto::rls::{RateLimitRequest, RateLimitResponse};
use tokio::runtime::{Builder, Runtime};
use tonic::transport::{Channel, Endpoint};
use tonic::{IntoRequest, Status};

pub struct Client {
    pub channel: Channel,
    pub runtime: Runtime,
}

impl Client {
    pub fn connect(address: &str) -> Self {
        let scheme = if address.starts_with("unix:") { "" } else { "http://" };
        Self::over(Endpoint::from_shared(format!("{scheme}{address}")).unwrap())
    }

    /// Connects with the first call, and again after a failure.
    pub fn over(endpoint: Endpoint) -> Self {
        let runtime = Builder::new_current_thread().enable_all().build().unwrap();
        Self { channel: runtime.block_on(async { endpoint.connect_lazy() }), runtime }
    }

    pub fn call(&self, request: impl IntoRequest<RateLimitRequest>) -> Result<RateLimitResponse, Status> {
        let mut client = RateLimitServiceClient::new(self.channel.clone());
        self.runtime.block_on(client.should_rate_limit(request)).map(tonic::Response::into_inner)
    }

    #[track_caller]
    pub fn allows(&self, domain: &str, descriptors: &[&str]) -> bool {
        self.call(request(domain, descriptors)).unwrap().overall_code() == Code::Ok
    }
}

/// Each descriptor is `key=value,key=value`.
pub fn request(domain: &str, descriptors: &[&str]) -> RateLimitRequest {
    let descriptor = |text: &&str| {
        let entries = text.parse::<Descriptor>().unwrap().entries.into_iter();
        let entries = entries.map(|entry| Entry { key: entry.key, value: entry.value }).collect();
        RateLimitDescriptor { entries, ..RateLimitDescriptor::default() }
    };
    RateLimitRequest {
        domain: domain.to_owned().into(),
        descriptors: descriptors.iter().map(descriptor).collect(),
        hits_addend: 0,
    }
}
