# Watches this machine and prints detections. It needs no backend and opens no port.
receivers:
  gpumemory: &scope
    cgroup: ${env:GPUSEC_CGROUP:-}
  gpucontext: *scope
  gpucontainer: *scope
  gpuhost: *scope

processors:
  gpucorrelation:
    policy: ${env:GPUSEC_POLICY:-}

exporters:
  gputimeline:

service:
  telemetry:
    logs:
      level: fatal # the log would only repeat what gputimeline and the exit message say
    metrics:
      level: none
  pipelines:
    logs:
      receivers: [gpumemory, gpucontext, gpucontainer, gpuhost]
      processors: [gpucorrelation]
      exporters: [gputimeline]
