package event_test

import (
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/pdata/plog"

	"github.com/otelcol-gpusec/otelcol-gpusec/internal/event"
	"github.com/otelcol-gpusec/otelcol-gpusec/internal/event/eventtest"
)

func first(logs plog.Logs) plog.LogRecord {
	return logs.ResourceLogs().At(0).ScopeLogs().At(0).LogRecords().At(0)
}

func TestARecordHasThePublishedNames(t *testing.T) {
	actor := eventtest.InPod("llm-0")
	logs := eventtest.Logs(actor.Sends(5*time.Second, eventtest.Stranger, 3<<20))
	assert.Equal(t, map[string]any{
		"service.name": "otelcol-gpusec", "gpusec.schema.version": int64(1), "host.name": "node-1", "gpusec.boot.id": "boot-1",
		"gpusec.workload.key": "key-llm-0", "container.id": "id-llm-0", "container.image.name": "registry.example/llm",
		"container.image.tags": []any{"1"}, "k8s.pod.name": "llm-0", "k8s.namespace.name": "prod", "k8s.container.name": "server",
	}, logs.ResourceLogs().At(0).Resource().Attributes().AsRaw())

	record := first(logs)
	assert.Equal(t, "gpusec.network.egress", record.EventName())
	assert.Equal(t, "llm-0/server sent 3.00 MiB to 203.0.113.7:443", record.Body().Str())
	assert.Equal(t, eventtest.Boot.Add(5*time.Second), record.Timestamp().AsTime())
	attributes := record.Attributes().AsRaw()
	assert.NotEmpty(t, attributes["log.record.uid"])
	delete(attributes, "log.record.uid")
	assert.Equal(t, map[string]any{
		"otel.event.name": "gpusec.network.egress", "gpusec.layer": "host", "gpusec.uptime": int64(5e9),
		"process.pid": int64(100), "gpusec.process.key": "process-100", "process.executable.path": "/usr/bin/python3",
		"process.user.id": int64(0), "gpusec.count": int64(1), "gpusec.bytes": int64(3 << 20), "gpusec.duration": int64(0),
		"network.peer.address": "203.0.113.7", "network.peer.port": int64(443), "network.transport": "tcp",
		"gpusec.network.outbound": true,
	}, attributes)

	origin, err := event.ReadOrigin(logs.ResourceLogs().At(0).Resource())
	require.NoError(t, err)
	assert.Equal(t, *actor.Workload, origin.Workload)
}

func FuzzATenantsTextIsMadeSafe(f *testing.F) {
	for _, seed := range []string{"a\xffb", "\x1b[2J\r\n\u009b\u202e", strings.Repeat("é", 700), "x" + strings.Repeat("😀", 400)} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		e := eventtest.InPod(text).Does(0, event.Exec{Args: []string{text}}, event.Sum{})
		record := first(eventtest.Logs(e))
		args, _ := record.Attributes().Get("process.command_args")
		for _, value := range []string{record.Body().Str(), args.Slice().At(0).Str()} {
			require.True(t, utf8.ValidString(value))
			require.LessOrEqual(t, len(value), 1024)
		}
		require.False(t, strings.ContainsAny(record.Body().Str(), "\x1b\r\n\u009b\u202e"))
	})
}
