//go:generate mdatagen metadata.yaml

// Package gputimelineexporter prints detections, and changes in what the sensors can see.
package gputimelineexporter

import (
	"context"
	"errors"
	"os"

	"go.opentelemetry.io/collector/component"
	"go.opentelemetry.io/collector/consumer"
	"go.opentelemetry.io/collector/exporter"
	"go.opentelemetry.io/collector/exporter/exporterhelper"

	"github.com/otelcol-gpusec/otelcol-gpusec/exporter/gputimelineexporter/internal/metadata"
	"github.com/otelcol-gpusec/otelcol-gpusec/internal/event"
)

// Config is the exporter's configuration.
type Config struct {
	// MinSeverity is the lowest severity that is printed.
	MinSeverity event.Severity `mapstructure:"min_severity"`
}

// Validate catches a severity given as a number or left empty.
func (c *Config) Validate() error {
	if c.MinSeverity < event.Low || c.MinSeverity > event.Critical {
		return errors.New("min_severity must be one of low, medium, high, critical")
	}
	return nil
}

// NewFactory returns the exporter's factory.
func NewFactory() exporter.Factory {
	return exporter.NewFactory(metadata.Type, func() component.Config { return &Config{MinSeverity: event.Low} },
		exporter.WithLogs(createLogs, metadata.LogsStability))
}

func createLogs(ctx context.Context, settings exporter.Settings, config component.Config) (exporter.Logs, error) {
	p := newPrinter(os.Stdout, config.(*Config).MinSeverity, settings.Logger)
	return exporterhelper.NewLogs(ctx, settings, config, p.print, exporterhelper.WithCapabilities(consumer.Capabilities{}))
}
