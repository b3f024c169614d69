receivers:
  gpumemory: &scope
    cgroup: ${env:GPUSEC_CGROUP}
  gpucontext: *scope
  gpucontainer: *scope
  gpuhost: *scope

processors:
  gpucorrelation:
    policy: ${env:GPUSEC_POLICY:-}

connectors:
  gpucorrelation:

exporters:
  gputimeline:
  file/logs:
    path: ${env:GPUSEC_OUT}/logs.jsonl
  file/traces:
    path: ${env:GPUSEC_OUT}/traces.jsonl

service:
  telemetry:
    logs:
      level: error
    metrics:
      level: none
  pipelines:
    logs:
      receivers: [gpumemory, gpucontext, gpucontainer, gpuhost]
      processors: [gpucorrelation]
      exporters: [gputimeline, file/logs, gpucorrelation]
    traces:
      receivers: [gpucorrelation]
      exporters: [file/traces]
