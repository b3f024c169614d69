package gpucorrelationprocessor

import (
	"context"
	"fmt"
	"sync"
	"time"

	"go.opentelemetry.io/collector/consumer"
	"go.opentelemetry.io/collector/consumer/consumererror"
	"go.opentelemetry.io/collector/pdata/plog"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	"go.uber.org/zap"

	"github.com/otelcol-gpusec/otelcol-gpusec/internal/event"
	"github.com/otelcol-gpusec/otelcol-gpusec/processor/gpucorrelationprocessor/internal/metadata"
)

const (
	maxWaiting = 4096
	firstRetry = 250 * time.Millisecond
	lastRetry  = 30 * time.Second
)

// outbox keeps each detection until the next consumer has taken it.
type outbox struct {
	next      consumer.Logs
	logger    *zap.Logger
	telemetry *metadata.TelemetryBuilder

	mu      sync.Mutex
	waiting []plog.Logs // one detection each
	delay   time.Duration
	retry   *time.Timer
	closed  bool
}

func (o *outbox) send(ctx context.Context, detections plog.Logs) {
	if detections.ResourceLogs().Len() == 0 {
		return
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, group := range detections.ResourceLogs().All() {
		one := plog.NewLogs()
		group.MoveTo(one.ResourceLogs().AppendEmpty())
		// A new detection gets its own try, for the consumers that are not the ones refusing.
		if o.offer(ctx, one) {
			continue
		}
		if len(o.waiting) == maxWaiting {
			o.telemetry.GpusecCorrelationDetectionsLost.Add(ctx, 1)
			continue
		}
		o.waiting = append(o.waiting, one)
		if o.retry == nil {
			o.delay = firstRetry
			o.retry = time.AfterFunc(o.delay, o.tryAgain)
		}
	}
}

func (o *outbox) tryAgain() {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.closed {
		return
	}
	if o.flush(context.Background()) {
		o.retry = nil
		return
	}
	o.delay = min(2*o.delay, lastRetry)
	o.retry.Reset(o.delay)
}

// flush reports whether nothing is left.
func (o *outbox) flush(ctx context.Context) bool {
	for len(o.waiting) > 0 && o.offer(ctx, o.waiting[0]) {
		o.waiting = o.waiting[1:]
	}
	return len(o.waiting) == 0
}

// offer reports whether the detection is done with.
func (o *outbox) offer(ctx context.Context, detection plog.Logs) bool {
	given := plog.NewLogs() // a consumer owns what it is given, even if it then refuses it
	detection.CopyTo(given)
	err := o.next.ConsumeLogs(ctx, given)
	switch {
	case consumererror.IsPermanent(err):
		o.telemetry.GpusecCorrelationDetectionsLost.Add(ctx, 1)
		o.logger.Error("A detection was refused for good", zap.Error(err))
	case err != nil:
		o.logger.Warn("A detection was refused, and will be offered again", zap.Error(err))
		return false
	default:
		for _, record := range event.Named(detection, event.NameDetection) {
			d, _ := event.ReadDetection(record) // the engine wrote it
			o.telemetry.GpusecCorrelationDetections.Add(ctx, 1,
				metric.WithAttributes(attribute.String("rule", d.Rule), attribute.Stringer("severity", d.Severity)))
		}
	}
	return true
}

func (o *outbox) close(ctx context.Context) error {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.closed = true
	if o.retry != nil {
		o.retry.Stop()
	}
	if !o.flush(ctx) {
		return fmt.Errorf("the next consumer is still refusing; detections lost: %d", len(o.waiting))
	}
	return nil
}
