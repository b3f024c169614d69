version: 1
workloads:
  - name: llm-serving
    match: {image: "registry.example/llm:*", namespace: prod}
    role: inference
    modules: ["sha256:9de2d760a1983a4a26cfc597812e1f8dcf99f389b7650a3a3c697eac17bfac66"]
    egress: ["10.0.0.0/8"]
  - name: training
    match: {image: "registry.example/trainer:*", namespace: prod}
    role: training
    modules: ["sha256:9de2d760a1983a4a26cfc597812e1f8dcf99f389b7650a3a3c697eac17bfac66"]
    egress: ["198.51.100.10:443"]
