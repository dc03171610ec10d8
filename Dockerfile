FROM golang:1.26-bookworm AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG VERSION=devel
RUN CGO_ENABLED=0 go build -trimpath -o /image/usr/bin/ \
      -ldflags "-s -w -X example.com/mailqueued/internal/buildinfo.version=$VERSION" ./cmd/... \
 && install -D -m 0644 /etc/ssl/certs/ca-certificates.crt /image/etc/ssl/certs/ca-certificates.crt \
 && install -d -m 1777 /image/tmp \
 && install -d -m 0700 /state/mailqueued

FROM scratch
COPY --from=build /image /
COPY --from=build --chown=65532:65532 /state /var/lib
USER 65532:65532
ENV PATH=/usr/bin \
    STATE_DIRECTORY=/var/lib/mailqueued \
    MAILQUEUED_SMTP=:2525 \
    MAILQUEUED_HTTP=:8025
VOLUME /var/lib/mailqueued
EXPOSE 2525 8025
ENTRYPOINT ["mailqueued"]
