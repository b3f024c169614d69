package scene

import (
	"crypto/sha256"
	"fmt"

	"github.com/otelcol-gpusec/otelcol-gpusec/testbed/rig"
)

// The scene's modules.
var (
	KnownModule   = Fatbin("attention", 48_000)
	UnknownModule = Fatbin("reader", 21_000)
)

// The three steps of the case that model-exfiltration catches.
var (
	Burst       = Alloc(600, 4096)
	LoadUnknown = Load("heap", "/app/other.fatbin")
	Upload      = Send("tcp", rig.Stranger, 96*MiB)
)

// Hash is an image's gpusec.module.hash.
func Hash(image []byte) string { return fmt.Sprintf("sha256:%x", sha256.Sum256(image)) }

// Policy declares the server's and the trainer's baselines.
func Policy() string {
	return fmt.Sprintf(`version: 1
workloads:
  - name: llm-serving
    match: {image: "registry.example/llm:*", namespace: prod}
    role: inference
    modules: [%[1]q]
    egress: ["10.0.0.0/8"]
  - name: training
    match: {image: "registry.example/trainer:*", namespace: prod}
    role: training
    modules: [%[1]q]
    egress: ["%[2]s:%[3]d"]
`, Hash(KnownModule), rig.Store, rig.Port)
}

func container(pod, name, image string, steps []Step) rig.Container {
	start := []Step{Init(rig.LibcudaPath), Call(1, "cuDevicePrimaryCtxRetain"), Load("wrapped", "/app/model.fatbin"), Alloc(4, 256*MiB)}
	return rig.Container{
		Pod:   pod,
		Name:  name,
		Image: image,
		Args:  Args(append(start, steps...)...),
		Files: map[string][]byte{"/app/model.fatbin": KnownModule, "/app/other.fatbin": UnknownModule},
	}
}

// Server is an inference server that starts up and then takes the steps.
func Server(pod string, steps ...Step) rig.Container {
	return container(pod, "server", "registry.example/llm:1.4", steps)
}

// Thief is the server that plays the whole case.
func Thief() rig.Container {
	return Server("llm-0", Sleep(500), Burst, Sleep(400), LoadUnknown, Sleep(300), CopyToHost(96, MiB), Sleep(1500), Upload)
}

// Trainer is honest, though it does all that the thief does: its checkpoints go where its policy says.
func Trainer() rig.Container {
	checkpoint := append(CopyToHost(128, MiB), Send("tcp", rig.Store, 128*MiB)...)
	return container("train-0", "trainer", "registry.example/trainer:2.1",
		[]Step{Burst, LoadUnknown, Sleep(800), checkpoint, Sleep(1200), checkpoint})
}
