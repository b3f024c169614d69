type: gpucorrelation

status:
  class: connector
  stability:
    alpha: [logs_to_traces]
