# The Compose demo's Envoy. It adds to ../envoy/envoy.yaml a cluster for replicas that come and go.
static_resources:
  listeners:
    - address:
        socket_address: {address: 0.0.0.0, port_value: 10000}
      filter_chains:
        - filters:
            - name: envoy.filters.network.http_connection_manager
              typed_config:
                "@type": &manager type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
                stat_prefix: edge
                use_remote_address: true
                route_config:
                  virtual_hosts:
                    - name: everything
                      domains: ["*"]
                      routes: [{match: {prefix: /}, route: {cluster: service}}]
                http_filters:
                  - name: envoy.filters.http.ratelimit
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.ratelimit.v3.RateLimit
                      domain: edge
                      enable_x_ratelimit_headers: DRAFT_VERSION_03
                      rate_limits:
                        - actions: [{remote_address: {}}]
                        - actions: [{request_headers: {header_name: x-api-key, descriptor_key: api_key}}]
                      rate_limit_service:
                        transport_api_version: V3
                        grpc_service:
                          envoy_grpc: {cluster_name: spillway}
                          retry_policy:
                            retry_on: refused-stream,connect-failure
                            num_retries: 1
                            # Envoy also uses max_interval as the timeout of each try.
                            retry_back_off: {base_interval: 0.001s, max_interval: 60s}
                  - &router
                    name: envoy.filters.http.router
                    typed_config: {"@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router}

    # Stands in for your service.
    - address: &service
        socket_address: {address: 127.0.0.1, port_value: 10001}
      filter_chains:
        - filters:
            - name: envoy.filters.network.http_connection_manager
              typed_config:
                "@type": *manager
                stat_prefix: service
                route_config:
                  virtual_hosts:
                    - name: everything
                      domains: ["*"]
                      routes: [{match: {prefix: /}, direct_response: {status: 200, body: {inline_string: "hello\n"}}}]
                http_filters: [*router]

  clusters:
    - name: service
      load_assignment:
        cluster_name: service
        endpoints: [{lb_endpoints: [{endpoint: {address: *service}}]}]

    - name: spillway
      # The name has one address for each replica.
      type: STRICT_DNS
      dns_lookup_family: V4_ONLY
      dns_refresh_rate: 1s
      load_assignment:
        cluster_name: spillway
        endpoints: [{lb_endpoints: [{endpoint: {address: {socket_address: {address: spillway, port_value: 8081}}}}]}]
      # A replica that is told to stop fails this check for five seconds before it closes.
      health_checks:
        - grpc_health_check: {}
          interval: 1s
          no_traffic_interval: 1s
          timeout: 1s
          unhealthy_threshold: 2
          healthy_threshold: 1
      ignore_health_on_host_removal: true
      # By default only three calls may be retrying at once.
      circuit_breakers:
        thresholds: [{max_retries: 1024}]
      typed_extension_protocol_options:
        envoy.extensions.upstreams.http.v3.HttpProtocolOptions:
          "@type": type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions
          explicit_http_config: {http2_protocol_options: {}}
