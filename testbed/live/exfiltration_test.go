package live

import (
	"encoding/json"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/consumer/consumertest"

	"github.com/otelcol-gpusec/otelcol-gpusec/testbed/rig"
	"github.com/otelcol-gpusec/otelcol-gpusec/testbed/scene"
)

// outcome is what a scene led to.
type outcome struct {
	containers []played
	collector  *rig.Collector
	events     records
	spans      records // as an OTLP receiver got them
}

func (s *stage) playToBackend(containers ...rig.Container) outcome {
	s.t.Helper()
	sink := &consumertest.TracesSink{}
	endpoint, err := s.StartBackend(s.ctx, consumertest.NewNop(), sink)
	require.NoError(s.t, err)
	o := outcome{collector: s.collect(rig.CollectorOptions{Policy: scene.Policy(), Overlay: fmt.Sprintf(`
exporters: {otlp_grpc: {endpoint: %q, tls: {insecure: true}}}
service: {pipelines: {traces: {exporters: [otlp_grpc]}}}`, endpoint)})}
	o.containers = s.play(containers...)
	o.events = s.finish(o.collector)
	for _, traces := range sink.AllTraces() {
		for _, group := range traces.ResourceSpans().All() {
			for _, span := range group.ScopeSpans().At(0).Spans().All() {
				r := merge(group.Resource(), span.Attributes(), span.Name())
				r.PutStr("trace", span.TraceID().String())
				r.PutStr("span", span.SpanID().String())
				r.PutStr("parent", span.ParentSpanID().String())
				o.spans = append(o.spans, r)
			}
		}
	}
	return o
}

func TestExfiltrationReachesTheBackendAsOneTrace(t *testing.T) {
	s := newStage(t)
	o := s.playToBackend(scene.Trainer(), scene.Thief())
	trainer, thief := o.containers[0], o.containers[1]

	roots := o.spans.where("parent", "")
	require.Equal(t, []string{"model-exfiltration"}, roots.texts("name"))
	root := roots[0]
	assert.Equal(t, "high", root.text("gpusec.detection.severity"))
	assert.Equal(t, thief.id, root.text("container.id"))
	assert.Equal(t, fmt.Sprint(thief.pid), root.text("process.pid"))
	assert.Equal(t, "llm-0", root.text("k8s.pod.name"))
	assert.Equal(t, "process", root.text("gpusec.detection.joined_by"))

	evidence := o.spans.where("trace", root.text("trace")).where("parent", root.text("span"))
	assert.Len(t, evidence, len(o.spans)-1)
	assert.Subset(t, evidence.texts("gpusec.layer"), []string{"memory", "context", "container", "host"})
	assert.Equal(t, 600, evidence.named("gpusec.memory.alloc").sum("gpusec.count"))
	assert.Equal(t, []string{rig.Stranger}, evidence.named("gpusec.network.egress").texts("network.peer.address"))

	sha256sum := exec.Command("sha256sum")
	sha256sum.Stdin = strings.NewReader(string(scene.UnknownModule))
	digest, err := sha256sum.Output()
	require.NoError(t, err)
	assert.Equal(t, []string{"sha256:" + string(digest[:64])}, evidence.named("gpusec.module.load").texts("gpusec.module.hash"))

	// The trainer was watched, and did everything but send to a stranger.
	assert.Equal(t, 256*scene.MiB, o.events.of(trainer).named("gpusec.network.egress").sum("gpusec.bytes"))
	assert.Len(t, o.events.of(trainer).where("gpusec.baseline.status", "undeclared"), 1)
	assert.Empty(t, o.events.of(trainer).named("gpusec.detection"))

	t.Run("every layer gives the same identity", func(t *testing.T) {
		for _, layer := range []string{"memory", "context", "container", "host"} {
			own := o.events.where("gpusec.layer", layer).where("process.pid", fmt.Sprint(thief.pid))
			require.NotEmpty(t, own, layer)
			for _, key := range []string{"gpusec.process.key", "gpusec.workload.key", "container.image.name", "process.executable.path"} {
				assert.NotEmpty(t, root.text(key), key)
				assert.Len(t, own.where(key, root.text(key)), len(own), "%s in layer %s", key, layer)
			}
		}
	})

	t.Run("replay gives the same detection", func(t *testing.T) {
		live := o.events.named("gpusec.detection")
		require.Len(t, live, 1)
		logs, policy := filepath.Join(o.collector.OutDir, "logs.jsonl"), filepath.Join(o.collector.OutDir, "policy.yaml")
		for _, flags := range [][]string{{"--policy", policy}, nil} {
			output, err := exec.Command(filepath.Join(bin, "gpusecctl"), append([]string{"replay", logs, "--json"}, flags...)...).Output()
			require.NoError(t, err)
			var replayed struct {
				ID, Rule, Severity, Summary string
				ContainerID                 string `json:"container_id"`
				PID                         int64
			}
			require.NoError(t, json.Unmarshal(output, &replayed), "exactly one line")
			assert.Equal(t, root.text("trace"), replayed.ID)
			assert.Equal(t, root.text("gpusec.detection.summary"), replayed.Summary)
			assert.Equal(t, "model-exfiltration high", replayed.Rule+" "+replayed.Severity)
			assert.Equal(t, thief.id, replayed.ContainerID)
			assert.Equal(t, thief.pid, replayed.PID)
		}
	})
}

func TestIncompleteCasesRaiseNothing(t *testing.T) {
	for name, test := range map[string]struct {
		containers               []rig.Container
		bursts, modules, uploads int
	}{
		"no burst":     {[]rig.Container{scene.Server("a", scene.LoadUnknown, scene.Upload)}, 0, 1, 1},
		"no module":    {[]rig.Container{scene.Server("a", scene.Burst, scene.Upload)}, 1, 0, 1},
		"no upload":    {[]rig.Container{scene.Server("a", scene.Burst, scene.LoadUnknown)}, 1, 1, 0},
		"upload first": {[]rig.Container{scene.Server("a", scene.Upload, scene.Sleep(100), scene.Burst, scene.LoadUnknown)}, 1, 1, 1},
		"three containers": {[]rig.Container{
			scene.Server("a", scene.Burst), scene.Server("b", scene.LoadUnknown), scene.Server("c", scene.Sleep(1500), scene.Upload),
		}, 1, 1, 1},
	} {
		t.Run(name, func(t *testing.T) {
			o := newStage(t).playToBackend(test.containers...)
			undeclared := o.events.where("gpusec.baseline.status", "undeclared")
			assert.Equal(t, 600*test.bursts+4*len(test.containers), o.events.named("gpusec.memory.alloc").sum("gpusec.count"))
			assert.Len(t, undeclared.named("gpusec.module.load"), test.modules)
			assert.Equal(t, 96*scene.MiB*test.uploads, undeclared.named("gpusec.network.egress").sum("gpusec.bytes"))
			assert.Empty(t, o.spans)
			assert.Empty(t, o.events.named("gpusec.detection"))
		})
	}
}

func TestAChildThatSendsIsJoinedByItsContainer(t *testing.T) {
	o := newStage(t).playToBackend(scene.Server("a", scene.Burst, scene.LoadUnknown, scene.Fork(), scene.Upload))
	roots := o.spans.where("parent", "")
	require.Equal(t, []string{"high"}, roots.texts("gpusec.detection.severity"))
	assert.Equal(t, "container", roots[0].text("gpusec.detection.joined_by"))
	assert.Equal(t, fmt.Sprint(o.containers[0].pid), roots[0].text("process.parent_pid"))
}
