# Values for Envoy Gateway's own Helm chart, which make Spillway its rate-limit service.
global:
  images:
    ratelimit:
      # The chart copies this to provider.kubernetes.rateLimitDeployment.container.image.
      image: REGISTRY/spillway:0.1.0

# Already set wherever global rate limiting is on.
config:
  envoyGateway:
    rateLimit:
      backend:
        type: Redis
        redis:
          url: REDIS_HOST:6379
