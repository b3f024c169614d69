type: gpucontainer

status:
  class: receiver
  stability:
    alpha: [logs]
  unsupported_platforms: [darwin, windows]

tests:
  # The generated test would watch the whole machine. testbed/live runs it within a cgroup.
  skip_lifecycle: true
