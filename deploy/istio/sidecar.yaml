# Has one workload's sidecars ask Spillway about every request they receive. Set the labels, and apply it in the
# workload's namespace. It expects the chart as release `spillway` in namespace `spillway`.
apiVersion: networking.istio.io/v1alpha3
kind: EnvoyFilter
metadata:
  name: spillway-sidecar
spec:
  workloadSelector:
    labels: {app: my-service}
  configPatches:
    - applyTo: HTTP_FILTER
      match:
        context: SIDECAR_INBOUND
        listener:
          filterChain:
            filter:
              name: envoy.filters.network.http_connection_manager
              subFilter: {name: envoy.filters.http.router}
      patch:
        operation: INSERT_BEFORE
        value:
          name: envoy.filters.http.ratelimit
          typed_config:
            "@type": type.googleapis.com/envoy.extensions.filters.http.ratelimit.v3.RateLimit
            domain: my-service
            # A request goes through if Spillway errs or takes longer than this.
            timeout: 0.02s
            failure_mode_deny: false
            enable_x_ratelimit_headers: DRAFT_VERSION_03
            rate_limit_service:
              transport_api_version: V3
              grpc_service:
                envoy_grpc:
                  cluster_name: outbound|8081||spillway.spillway.svc.cluster.local
                  # The default is the cluster's name, which is not a valid host.
                  authority: spillway.spillway.svc.cluster.local
                # Neither failure has spent a token, so a retry cannot charge twice.
                retry_policy:
                  retry_on: refused-stream,connect-failure
                  num_retries: 1
                  # Envoy also uses max_interval as the timeout of each try.
                  retry_back_off: {base_interval: 0.001s, max_interval: 60s}

    - applyTo: VIRTUAL_HOST
      match:
        context: SIDECAR_INBOUND
      patch:
        operation: MERGE
        value:
          # No remote_address here: a sidecar takes it from X-Forwarded-For, which the caller chooses.
          rate_limits:
            - actions: [{generic_key: {descriptor_key: scope, descriptor_value: all}}]
            - actions: [{request_headers: {header_name: x-api-key, descriptor_key: api_key}}]
