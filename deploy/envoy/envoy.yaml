# Envoy on 127.0.0.1:10000, asking Spillway on 127.0.0.1:8081 about every request.
# A second listener stands in for your service, so nothing else needs to run:
#   envoy -c deploy/envoy/envoy.yaml
static_resources:
  listeners:
    - name: edge
      address:
        socket_address: {address: 127.0.0.1, port_value: 10000}
      filter_chains:
        - filters:
            - name: envoy.filters.network.http_connection_manager
              typed_config:
                "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
                stat_prefix: edge
                # Without this, clients choose their own remote_address with X-Forwarded-For.
                use_remote_address: true
                route_config:
                  virtual_hosts:
                    - name: everything
                      domains: ["*"]
                      routes:
                        - match: {prefix: /}
                          route: {cluster: service}
                http_filters:
                  - name: envoy.filters.http.ratelimit
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.ratelimit.v3.RateLimit
                      domain: edge
                      # Envoy's defaults: a request goes through if Spillway errs or takes longer than this.
                      timeout: 0.02s
                      failure_mode_deny: false
                      enable_x_ratelimit_headers: DRAFT_VERSION_03
                      # Each item makes one descriptor, which is left out if its header is missing.
                      rate_limits:
                        - actions:
                            - remote_address: {}
                        - actions:
                            - request_headers: {header_name: x-api-key, descriptor_key: api_key}
                      rate_limit_service:
                        transport_api_version: V3
                        grpc_service:
                          envoy_grpc: {cluster_name: spillway}
                          # Neither failure has spent a token, so a retry cannot charge twice.
                          retry_policy:
                            retry_on: refused-stream,connect-failure
                            num_retries: 1
                            # Envoy also uses max_interval as the timeout of each try, and its default here would be 10 ms.
                            retry_back_off: {base_interval: 0.001s, max_interval: 60s}
                  - name: envoy.filters.http.router
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router

    - name: stand_in_service
      address:
        socket_address: {address: 127.0.0.1, port_value: 10001}
      filter_chains:
        - filters:
            - name: envoy.filters.network.http_connection_manager
              typed_config:
                "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
                stat_prefix: stand_in_service
                route_config:
                  virtual_hosts:
                    - name: everything
                      domains: ["*"]
                      routes:
                        - match: {prefix: /}
                          direct_response:
                            status: 200
                            body: {inline_string: "hello\n"}
                http_filters:
                  - name: envoy.filters.http.router
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router

  clusters:
    - name: service
      load_assignment:
        cluster_name: service
        endpoints:
          - lb_endpoints:
              - endpoint: {address: {socket_address: {address: 127.0.0.1, port_value: 10001}}}

    - name: spillway
      # gRPC needs HTTP/2, which Envoy does not assume.
      typed_extension_protocol_options:
        envoy.extensions.upstreams.http.v3.HttpProtocolOptions:
          "@type": type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions
          explicit_http_config:
            http2_protocol_options: {}
      load_assignment:
        cluster_name: spillway
        endpoints:
          - lb_endpoints:
              - endpoint: {address: {socket_address: {address: 127.0.0.1, port_value: 8081}}}
