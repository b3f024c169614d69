package gpucorrelationprocessor

import (
	"context"
	"sync"
	"time"

	"go.opentelemetry.io/collector/component"
	"go.opentelemetry.io/collector/consumer"
	"go.opentelemetry.io/collector/pdata/plog"
	"go.uber.org/zap"

	"github.com/otelcol-gpusec/otelcol-gpusec/internal/correlate"
	"github.com/otelcol-gpusec/otelcol-gpusec/processor/gpucorrelationprocessor/internal/metadata"
)

const warningInterval = time.Minute

type correlator struct {
	component.StartFunc
	next      consumer.Logs
	logger    *zap.Logger
	telemetry *metadata.TelemetryBuilder
	outbox    *outbox

	// mu is held until a batch is passed on, so that a recording has the order that the engine saw.
	mu       sync.Mutex
	engine   *correlate.Engine
	warnedAt time.Time
}

func (*correlator) Capabilities() consumer.Capabilities {
	return consumer.Capabilities{MutatesData: true}
}

func (c *correlator) ConsumeLogs(ctx context.Context, logs plog.Logs) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	result := c.engine.Observe(ctx, logs)
	if result.Evicted > 0 {
		c.telemetry.GpusecCorrelationEvicted.Add(ctx, result.Evicted)
	}
	if result.Skipped > 0 {
		c.telemetry.GpusecCorrelationSkipped.Add(ctx, result.Skipped)
		if time.Since(c.warnedAt) >= warningInterval {
			c.warnedAt = time.Now()
			c.logger.Warn("Records could not be evaluated", zap.Error(result.Cause))
		}
	}
	// Detections travel on their own, so that refusing the events does not refuse them.
	err := c.next.ConsumeLogs(ctx, logs)
	c.outbox.send(context.WithoutCancel(ctx), result.Detections)
	return err
}

func (c *correlator) Shutdown(ctx context.Context) error {
	defer c.telemetry.Shutdown()
	return c.outbox.close(ctx)
}
