# From the root of the checkout: docker build -f examples/kubernetes/Dockerfile -t berth:0.2.0 .
FROM rust:1.100-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo install --locked --path host --root /out

# Plugins are loaded by glibc, so a static or musl image would not do. `kubectl cp` needs its tar.
FROM debian:bookworm-slim
# To know a registry's certificate.
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /out/bin/berth /usr/local/bin/berth
USER 65532:65532
ENTRYPOINT ["berth"]
