type: gputimeline

status:
  class: exporter
  stability:
    alpha: [logs]
