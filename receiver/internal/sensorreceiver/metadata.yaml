type: sensorreceiver

status:
  class: pkg
  stability:
    alpha: [logs]

attributes:
  sensor:
    description: The sensor's name.
    type: string

telemetry:
  metrics:
    gpusec_sensor_lost:
      enabled: true
      stability: alpha
      description: Events that a sensor lost, in the kernel, in its queue, or to a pipeline that refused them.
      unit: "{event}"
      attributes: [sensor]
      sum:
        value_type: int
        monotonic: true
