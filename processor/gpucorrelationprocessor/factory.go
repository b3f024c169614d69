//go:generate mdatagen metadata.yaml

// Package gpucorrelationprocessor joins the four layers' events. It passes every record on, and
// adds one self-contained record for each detection.
package gpucorrelationprocessor

import (
	"context"

	"go.opentelemetry.io/collector/component"
	"go.opentelemetry.io/collector/consumer"
	"go.opentelemetry.io/collector/processor"

	"github.com/otelcol-gpusec/otelcol-gpusec/processor/gpucorrelationprocessor/internal/metadata"
)

// NewFactory returns the processor's factory.
func NewFactory() processor.Factory {
	return processor.NewFactory(metadata.Type, defaultConfig, processor.WithLogs(createLogs, metadata.LogsStability))
}

func createLogs(_ context.Context, settings processor.Settings, config component.Config, next consumer.Logs) (processor.Logs, error) {
	engine, err := config.(*Config).newEngine(settings.TelemetrySettings)
	if err != nil {
		return nil, err
	}
	telemetry, err := metadata.NewTelemetryBuilder(settings.TelemetrySettings)
	if err != nil {
		return nil, err
	}
	return &correlator{
		engine:    engine,
		next:      next,
		logger:    settings.Logger,
		telemetry: telemetry,
		outbox:    &outbox{next: next, logger: settings.Logger, telemetry: telemetry},
	}, nil
}
