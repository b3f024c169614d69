# The distribution's components. `make generate` writes cmd/otelcol-gpusec from this file.
# go.mod decides which versions are linked; a test keeps the two in step.
dist:
  module: github.com/otelcol-gpusec/otelcol-gpusec
  name: otelcol-gpusec
  description: OpenTelemetry Collector distribution for GPU runtime security
  version: 0.1.0
  output_path: ./cmd/otelcol-gpusec
  cgo_enabled: true

receivers:
  - gomod: github.com/otelcol-gpusec/otelcol-gpusec v0.1.0
    import: github.com/otelcol-gpusec/otelcol-gpusec/receiver/gpumemoryreceiver
  - gomod: github.com/otelcol-gpusec/otelcol-gpusec v0.1.0
    import: github.com/otelcol-gpusec/otelcol-gpusec/receiver/gpucontextreceiver
  - gomod: github.com/otelcol-gpusec/otelcol-gpusec v0.1.0
    import: github.com/otelcol-gpusec/otelcol-gpusec/receiver/gpucontainerreceiver
  - gomod: github.com/otelcol-gpusec/otelcol-gpusec v0.1.0
    import: github.com/otelcol-gpusec/otelcol-gpusec/receiver/gpuhostreceiver
  - gomod: go.opentelemetry.io/collector/receiver/otlpreceiver v0.165.0
  - gomod: github.com/open-telemetry/opentelemetry-collector-contrib/receiver/filelogreceiver v0.165.0
  - gomod: github.com/open-telemetry/opentelemetry-collector-contrib/receiver/kafkareceiver v0.165.0

processors:
  - gomod: github.com/otelcol-gpusec/otelcol-gpusec v0.1.0
    import: github.com/otelcol-gpusec/otelcol-gpusec/processor/gpucorrelationprocessor
  - gomod: go.opentelemetry.io/collector/processor/batchprocessor v0.165.0
  - gomod: go.opentelemetry.io/collector/processor/memorylimiterprocessor v0.165.0
  - gomod: github.com/open-telemetry/opentelemetry-collector-contrib/processor/filterprocessor v0.165.0
  - gomod: github.com/open-telemetry/opentelemetry-collector-contrib/processor/resourceprocessor v0.165.0
  - gomod: github.com/open-telemetry/opentelemetry-collector-contrib/processor/transformprocessor v0.165.0

connectors:
  - gomod: github.com/otelcol-gpusec/otelcol-gpusec v0.1.0
    import: github.com/otelcol-gpusec/otelcol-gpusec/processor/gpucorrelationprocessor/gpucorrelationconnector
  - gomod: go.opentelemetry.io/collector/connector/forwardconnector v0.165.0
  - gomod: github.com/open-telemetry/opentelemetry-collector-contrib/connector/countconnector v0.165.0

exporters:
  - gomod: github.com/otelcol-gpusec/otelcol-gpusec v0.1.0
    import: github.com/otelcol-gpusec/otelcol-gpusec/exporter/gputimelineexporter
  - gomod: go.opentelemetry.io/collector/exporter/debugexporter v0.165.0
  - gomod: go.opentelemetry.io/collector/exporter/nopexporter v0.165.0
  - gomod: go.opentelemetry.io/collector/exporter/otlpexporter v0.165.0
  - gomod: go.opentelemetry.io/collector/exporter/otlphttpexporter v0.165.0
  - gomod: github.com/open-telemetry/opentelemetry-collector-contrib/exporter/fileexporter v0.165.0
  - gomod: github.com/open-telemetry/opentelemetry-collector-contrib/exporter/kafkaexporter v0.165.0
  - gomod: github.com/open-telemetry/opentelemetry-collector-contrib/exporter/prometheusexporter v0.165.0

extensions:
  - gomod: github.com/open-telemetry/opentelemetry-collector-contrib/extension/basicauthextension v0.165.0
  - gomod: github.com/open-telemetry/opentelemetry-collector-contrib/extension/bearertokenauthextension v0.165.0
  - gomod: github.com/open-telemetry/opentelemetry-collector-contrib/extension/healthcheckextension v0.165.0
  - gomod: github.com/open-telemetry/opentelemetry-collector-contrib/extension/pprofextension v0.165.0
  - gomod: github.com/open-telemetry/opentelemetry-collector-contrib/extension/storage/filestorage v0.165.0

providers:
  - gomod: go.opentelemetry.io/collector/confmap/provider/envprovider v1.71.0
  - gomod: go.opentelemetry.io/collector/confmap/provider/fileprovider v1.71.0
  - gomod: go.opentelemetry.io/collector/confmap/provider/yamlprovider v1.71.0
