# Has Istio's ingress gateway ask Spillway about every request. It expects the chart as release `spillway` in
# namespace `spillway`; otherwise change cluster_name and authority.
apiVersion: networking.istio.io/v1alpha3
kind: EnvoyFilter
metadata:
  name: spillway-gateway
  namespace: istio-system
spec:
  workloadSelector:
    labels: {istio: ingressgateway}
  configPatches:
    - applyTo: HTTP_FILTER
      match:
        context: GATEWAY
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
            domain: edge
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
        context: GATEWAY
      patch:
        operation: MERGE
        value:
          rate_limits:
            # Behind a load balancer, set numTrustedProxies or externalTrafficPolicy, or all clients share one address.
            - actions: [{remote_address: {}}]
            - actions: [{request_headers: {header_name: x-api-key, descriptor_key: api_key}}]
