# From the project's root:
#   docker build -f deploy/Dockerfile -t spillway .
FROM docker.io/library/rust:1.95-slim-trixie AS build
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/src/target \
    cargo build --release --locked \
    && install -D --strip target/release/spillway /out/spillway \
    && ln -s spillway /out/ratelimit

# The C library and CA certificates, with no shell.
FROM gcr.io/distroless/cc-debian13:nonroot
# Manifests written for envoyproxy/ratelimit run /bin/ratelimit, and /bin leads here.
# Copying the folder keeps `ratelimit` a link.
COPY --from=build /out/ /usr/bin/
# A number, so that Kubernetes can verify runAsNonRoot.
USER 65532:65532
# The admin listener stays on loopback. Rules have no default, which would add to those that RUNTIME_* or xDS give.
ENV SPILLWAY_GRPC_ADDR=[::]:8081
ENV SPILLWAY_HTTP_ADDR=[::]:8080
EXPOSE 8080 8081
ENTRYPOINT ["/bin/spillway"]
