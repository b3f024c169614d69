# Merge this over local.yaml to send events as logs, and detections as traces, to an OTLP backend:
#   OTLP_ENDPOINT=backend.example:4317 otelcol-gpusec --config deploy/local.yaml --config deploy/otlp.yaml
connectors:
  gpucorrelation:

exporters:
  otlp_grpc:
    endpoint: ${env:OTLP_ENDPOINT}

service:
  telemetry:
    logs:
      level: warn
      disable_stacktrace: true
  pipelines:
    logs:
      exporters: [gputimeline, otlp_grpc, gpucorrelation]
    traces:
      receivers: [gpucorrelation]
      exporters: [otlp_grpc]
