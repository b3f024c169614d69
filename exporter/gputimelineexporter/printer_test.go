package gputimelineexporter

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/plog"
	"go.uber.org/zap"

	"github.com/otelcol-gpusec/otelcol-gpusec/internal/event"
	"github.com/otelcol-gpusec/otelcol-gpusec/internal/event/eventtest"
)

func printed(t *testing.T, minSeverity event.Severity, batches ...plog.Logs) string {
	var out strings.Builder
	p := newPrinter(&out, minSeverity, zap.NewNop())
	for _, logs := range batches {
		require.NoError(t, p.print(t.Context(), logs))
	}
	return out.String()
}

func TestADetectionIsPrintedOnce(t *testing.T) {
	logs := eventtest.Logs(eventtest.InPod("llm\x1b[2J").Loads(0, ""))
	detection := event.Detection{
		ID: pcommon.TraceID{1}, Revision: 1, Rule: "a-rule", Severity: event.Medium, Summary: "It happened.",
		JoinedBy: "process", Confidence: "high", Time: eventtest.Boot, Process: event.Process{PID: 7, Executable: "/bin/x"},
		Evidence: []event.Evidence{
			{Name: event.NameAlloc, Summary: "allocated", Uptime: time.Second, Attributes: pcommon.NewMap()},
			{Name: event.NameEgress, Summary: "sent\nit", Uptime: 2500 * time.Millisecond, Attributes: pcommon.NewMap()},
		},
	}
	detection.AppendLog(logs, logs.ResourceLogs().At(0).Resource())

	assert.Equal(t, `
MEDIUM  a-rule  `+eventtest.Boot.Local().Format(time.DateTime+" MST")+`
  It happened.

     +0.000s  memory     allocated
     +1.500s  host       sent\nit

  node       node-1
  pod        prod/llm\x1b[2J
  container  id-llm\x1b[2J registry.example/llm:1
  process    7 /bin/x
  joined by  process (high confidence)
  trace      01000000000000000000000000000000
`, printed(t, event.Medium, logs, logs))
	assert.Empty(t, printed(t, event.High, logs))
}

func TestAStatusIsPrintedWhenItHasNews(t *testing.T) {
	status := func(state event.SensorState, lost int64) plog.Logs {
		return eventtest.Logs(event.Event{Detail: event.SensorStatus{Sensor: "uvm", State: state, Detail: "why", Lost: lost}})
	}
	assert.Equal(t, "sensor uvm      waiting  why\nsensor uvm      live     why\nsensor uvm      live     why; events lost: 3\n",
		printed(t, event.Low, status("waiting", 0), status("waiting", 0), status("live", 0), status("live", 3), status("live", 0)))
}
