// Package replay runs the collector's own correlation processor over a recording.
package replay

import (
	"context"
	"errors"
	"fmt"
	"io"

	"go.opentelemetry.io/collector/component"
	"go.opentelemetry.io/collector/confmap"
	"go.opentelemetry.io/collector/consumer"
	"go.opentelemetry.io/collector/pdata/plog"
	"go.opentelemetry.io/collector/processor"
	metricnoop "go.opentelemetry.io/otel/metric/noop"
	tracenoop "go.opentelemetry.io/otel/trace/noop"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
	"go.uber.org/zap/zaptest/observer"

	"github.com/otelcol-gpusec/otelcol-gpusec/internal/event"
	"github.com/otelcol-gpusec/otelcol-gpusec/internal/recording"
	"github.com/otelcol-gpusec/otelcol-gpusec/processor/gpucorrelationprocessor"
)

// Counts says how much a replay went through.
type Counts struct{ Events, Detections int }

// DefaultConfig returns the processor's defaults.
func DefaultConfig() *gpucorrelationprocessor.Config {
	return gpucorrelationprocessor.NewFactory().CreateDefaultConfig().(*gpucorrelationprocessor.Config)
}

// Run calls found for each detection, as it arises. What was found before an error still stands.
// name is the recording's, for messages.
func Run(ctx context.Context, config *gpucorrelationprocessor.Config, name string, input io.Reader,
	found func(*event.Origin, *event.Detection) error,
) (Counts, error) {
	var counts Counts
	var outputErr error
	sink, err := consumer.NewLogs(func(_ context.Context, logs plog.Logs) error {
		for resource, record := range event.Named(logs, event.NameDetection) {
			origin, _ := event.ReadOrigin(resource) // the processor has read it
			detection, err := event.ReadDetection(record)
			if err == nil {
				counts.Detections++
				err = found(&origin, &detection)
			}
			outputErr = errors.Join(outputErr, err)
		}
		return nil
	})
	if err != nil {
		return counts, err
	}
	core, warnings := observer.New(zapcore.WarnLevel)
	correlator, err := newProcessor(ctx, config, zap.New(core), sink)
	if err != nil {
		return counts, err
	}
	defer func() { _ = correlator.Shutdown(ctx) }() // the sink refuses nothing, so nothing is waiting

	for logs, err := range recording.Batches(input) {
		if err != nil {
			return counts, fmt.Errorf("%s: %w", name, err)
		}
		counts.Events += dropDetections(logs)
		if err := errors.Join(correlator.ConsumeLogs(ctx, logs), outputErr); err != nil {
			return counts, err
		}
	}
	if warnings.Len() > 0 {
		warning := warnings.All()[0]
		return counts, fmt.Errorf("%s: %s: %v", name, warning.Message, warning.ContextMap()["error"])
	}
	if counts.Events == 0 {
		return counts, fmt.Errorf("%s holds no gpusec events: it must be the file exporter's output for a logs pipeline", name)
	}
	return counts, nil
}

func newProcessor(ctx context.Context, config *gpucorrelationprocessor.Config, logger *zap.Logger, next consumer.Logs) (processor.Logs, error) {
	if err := confmap.Validate(config); err != nil {
		return nil, err
	}
	factory := gpucorrelationprocessor.NewFactory()
	return factory.CreateLogs(ctx, processor.Settings{
		ID: component.NewID(factory.Type()),
		TelemetrySettings: component.TelemetrySettings{
			Logger:         logger,
			MeterProvider:  metricnoop.NewMeterProvider(),
			TracerProvider: tracenoop.NewTracerProvider(),
		},
	}, config, next)
}

// dropDetections returns how many events of ours are left.
func dropDetections(logs plog.Logs) (events int) {
	for _, group := range logs.ResourceLogs().All() {
		for _, scope := range group.ScopeLogs().All() {
			scope.LogRecords().RemoveIf(func(record plog.LogRecord) bool {
				name := event.NameOf(record)
				if name.Layer() != "" && name != event.NameDetection {
					events++
				}
				return name == event.NameDetection
			})
		}
	}
	return events
}
