type: gpucorrelation

status:
  class: processor
  stability:
    alpha: [logs]

attributes:
  rule:
    description: The rule's id.
    type: string
  severity:
    description: The detection's severity.
    type: string

telemetry:
  metrics:
    gpusec_correlation_detections:
      enabled: true
      stability: alpha
      description: Detections that the next consumer took.
      unit: "{detection}"
      attributes: [rule, severity]
      sum:
        value_type: int
        monotonic: true
    gpusec_correlation_detections_lost:
      enabled: true
      stability: alpha
      description: Detections that the next consumer refused for good, or for too long.
      unit: "{detection}"
      sum:
        value_type: int
        monotonic: true
    gpusec_correlation_evicted:
      enabled: true
      stability: alpha
      description: Workloads whose evidence was dropped to keep state within its bounds.
      unit: "{workload}"
      sum:
        value_type: int
        monotonic: true
    gpusec_correlation_skipped:
      enabled: true
      stability: alpha
      description: Records of ours that were passed on without being evaluated in full.
      unit: "{record}"
      sum:
        value_type: int
        monotonic: true
