//go:generate mdatagen metadata.yaml

// Package gpucorrelationconnector turns each detection record into a span tree. It keeps no state,
// so it can run on a node or on a gateway.
package gpucorrelationconnector

import (
	"context"

	"go.opentelemetry.io/collector/component"
	"go.opentelemetry.io/collector/connector"
	"go.opentelemetry.io/collector/consumer"
	"go.opentelemetry.io/collector/pdata/plog"
	"go.opentelemetry.io/collector/pdata/ptrace"
	"go.uber.org/zap"

	"github.com/otelcol-gpusec/otelcol-gpusec/internal/event"
	"github.com/otelcol-gpusec/otelcol-gpusec/processor/gpucorrelationprocessor/gpucorrelationconnector/internal/metadata"
)

// Config is empty: there is nothing to set.
type Config struct{}

// NewFactory returns the connector's factory.
func NewFactory() connector.Factory {
	create := func(_ context.Context, settings connector.Settings, _ component.Config, next consumer.Traces) (connector.Logs, error) {
		return &spanMaker{next: next, logger: settings.Logger}, nil
	}
	return connector.NewFactory(metadata.Type, func() component.Config { return &Config{} },
		connector.WithLogsToTraces(create, metadata.LogsToTracesStability))
}

type spanMaker struct {
	component.StartFunc
	component.ShutdownFunc
	next   consumer.Traces
	logger *zap.Logger
}

func (*spanMaker) Capabilities() consumer.Capabilities { return consumer.Capabilities{} }

func (s *spanMaker) ConsumeLogs(ctx context.Context, logs plog.Logs) error {
	traces := ptrace.NewTraces()
	for resource, record := range event.Named(logs, event.NameDetection) {
		detection, err := event.ReadDetection(record)
		if err != nil {
			s.logger.Warn("A detection record cannot be made into a trace", zap.Error(err))
			continue
		}
		detection.AppendTrace(traces, resource)
	}
	if traces.SpanCount() == 0 {
		return nil
	}
	return s.next.ConsumeTraces(ctx, traces)
}
