package gpucorrelationprocessor

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/component/componenttest"
	"go.opentelemetry.io/collector/connector/connectortest"
	"go.opentelemetry.io/collector/consumer"
	"go.opentelemetry.io/collector/consumer/consumererror"
	"go.opentelemetry.io/collector/consumer/consumertest"
	"go.opentelemetry.io/collector/pdata/plog"
	"go.opentelemetry.io/collector/pdata/ptrace"
	"go.opentelemetry.io/collector/processor"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	"go.opentelemetry.io/otel/sdk/metric/metricdata/metricdatatest"

	"github.com/otelcol-gpusec/otelcol-gpusec/internal/event"
	"github.com/otelcol-gpusec/otelcol-gpusec/internal/event/eventtest"
	"github.com/otelcol-gpusec/otelcol-gpusec/processor/gpucorrelationprocessor/gpucorrelationconnector"
	"github.com/otelcol-gpusec/otelcol-gpusec/processor/gpucorrelationprocessor/internal/metadatatest"
)

func newProcessor(t *testing.T, next consumer.Logs) (processor.Logs, *componenttest.Telemetry) {
	config := defaultConfig().(*Config)
	config.Policy = filepath.Join(t.TempDir(), "policy.yaml")
	require.NoError(t, os.WriteFile(config.Policy, []byte(eventtest.Policy), 0o600))
	telemetry := componenttest.NewTelemetry()
	t.Cleanup(func() { require.NoError(t, telemetry.Shutdown(context.Background())) })
	created, err := NewFactory().CreateLogs(t.Context(), metadatatest.NewSettings(telemetry), config, next)
	require.NoError(t, err)
	return created, telemetry
}

func detections(sink *consumertest.LogsSink) (count int) {
	for _, logs := range sink.AllLogs() {
		for range event.Named(logs, event.NameDetection) {
			count++
		}
	}
	return count
}

func theft() plog.Logs { return eventtest.Logs(eventtest.InPod("a").Steals(0)...) }

func TestOthersLogsAndIncomingDetectionsPassUntouched(t *testing.T) {
	node, gateway := &consumertest.LogsSink{}, &consumertest.LogsSink{}
	first, _ := newProcessor(t, node)
	require.NoError(t, first.ConsumeLogs(t.Context(), theft()))
	logs := node.AllLogs()[1]
	logs.ResourceLogs().AppendEmpty().ScopeLogs().AppendEmpty().LogRecords().AppendEmpty().Body().SetStr("not ours")
	want := plog.NewLogs()
	logs.CopyTo(want)

	second, _ := newProcessor(t, gateway)
	require.NoError(t, second.ConsumeLogs(t.Context(), logs))
	assert.Equal(t, []plog.Logs{want}, gateway.AllLogs())
}

func TestReceiversMayCallAtOnce(t *testing.T) {
	sink := &consumertest.LogsSink{}
	correlator, _ := newProcessor(t, sink)
	var calls sync.WaitGroup
	for _, pod := range []string{"a", "b", "c", "d"} {
		for _, e := range eventtest.InPod(pod).Steals(0) {
			calls.Go(func() { assert.NoError(t, correlator.ConsumeLogs(t.Context(), eventtest.Logs(e))) })
		}
	}
	calls.Wait()
	assert.Equal(t, 4, detections(sink))
	assert.Equal(t, 16, sink.LogRecordCount())
}

func TestARefusedDetectionIsOfferedUntilItIsTaken(t *testing.T) {
	sink, errFull := &consumertest.LogsSink{}, errors.New("queue is full")
	var refusals atomic.Int64
	refusals.Store(3) // the events, the detection, and its first retry
	flaky, err := consumer.NewLogs(func(ctx context.Context, logs plog.Logs) error {
		if refusals.Add(-1) >= 0 {
			logs.ResourceLogs().RemoveIf(func(plog.ResourceLogs) bool { return true })
			return errFull
		}
		return sink.ConsumeLogs(ctx, logs)
	})
	require.NoError(t, err)
	correlator, _ := newProcessor(t, flaky)
	require.ErrorIs(t, correlator.ConsumeLogs(t.Context(), theft()), errFull)
	require.Eventually(t, func() bool { return detections(sink) == 1 }, time.Minute, 10*time.Millisecond)
	require.NoError(t, correlator.Shutdown(t.Context()))
	assert.Equal(t, 1, detections(sink))
}

func TestALostDetectionIsNeverSilent(t *testing.T) {
	correlator, _ := newProcessor(t, consumertest.NewErr(errors.New("down")))
	require.Error(t, correlator.ConsumeLogs(t.Context(), theft()))
	require.ErrorContains(t, correlator.Shutdown(t.Context()), "detections lost: 1")

	correlator, telemetry := newProcessor(t, consumertest.NewErr(consumererror.NewPermanent(errors.New("no"))))
	require.Error(t, correlator.ConsumeLogs(t.Context(), theft()))
	metadatatest.AssertEqualGpusecCorrelationDetectionsLost(t, telemetry, []metricdata.DataPoint[int64]{{Value: 1}}, metricdatatest.IgnoreTimestamp())
}

func TestTheConnectorMakesOneTreeOfAllRevisions(t *testing.T) {
	traces, logs := &consumertest.TracesSink{}, &consumertest.LogsSink{}
	factory := gpucorrelationconnector.NewFactory()
	connector, err := factory.CreateLogsToTraces(t.Context(), connectortest.NewNopSettings(factory.Type()), factory.CreateDefaultConfig(), traces)
	require.NoError(t, err)
	correlator, _ := newProcessor(t, logs)
	actor := eventtest.InPod("a")
	steps := actor.Steals(time.Second)
	require.NoError(t, correlator.ConsumeLogs(t.Context(), eventtest.Logs(steps[0], actor.Loads(0, ""), steps[2], steps[1])))
	for _, batch := range logs.AllLogs() {
		require.NoError(t, connector.ConsumeLogs(t.Context(), batch))
	}

	require.Len(t, traces.AllTraces(), 2, "events make no traces")
	spansOf := func(i int) ptrace.SpanSlice {
		return traces.AllTraces()[i].ResourceSpans().At(0).ScopeSpans().At(0).Spans()
	}
	root, record := spansOf(0).At(0), logs.AllLogs()[1].ResourceLogs().At(0).ScopeLogs().At(0).LogRecords().At(0)
	assert.Equal(t, []any{record.TraceID(), record.SpanID(), true}, []any{root.TraceID(), root.SpanID(), root.ParentSpanID().IsEmpty()})
	assert.Equal(t, []time.Time{eventtest.Boot, eventtest.Boot.Add(5 * time.Second)}, []time.Time{root.StartTimestamp().AsTime(), root.EndTimestamp().AsTime()})
	assert.Equal(t, root.SpanID(), spansOf(1).At(0).ParentSpanID())
	assert.Equal(t, 8, traces.SpanCount())
}
