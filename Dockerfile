FROM rust:1.100-bookworm AS build
# --build-arg FEATURES=kafka-kerberos adds Kerberos for Kafka. Kerberos for HDFS is always there.
ARG FEATURES=""
RUN apt-get update && apt-get install -y --no-install-recommends libsasl2-dev
WORKDIR /source
COPY Cargo.toml Cargo.lock ./
COPY src src
RUN --mount=type=cache,target=/usr/local/cargo/registry --mount=type=cache,target=/source/target \
    cargo install --locked --path . --root /out --features "$FEATURES"

# Not a static image: the HDFS client loads the system's GSSAPI library when it meets Kerberos.
FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates libssl3 libgssapi-krb5-2 libsasl2-modules-gssapi-mit krb5-user \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --user-group --create-home --shell /usr/sbin/nologin lakefeed
COPY --from=build /out/bin/lakefeed /usr/local/bin/
USER 10001:10001
WORKDIR /home/lakefeed
EXPOSE 9464
ENTRYPOINT ["lakefeed"]
CMD ["run", "-c", "/etc/lakefeed/lakefeed.toml"]
