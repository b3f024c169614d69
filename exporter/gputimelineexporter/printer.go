package gputimelineexporter

import (
	"context"
	"io"
	"sync"

	"go.opentelemetry.io/collector/consumer/consumererror"
	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/plog"
	"go.uber.org/zap"

	"github.com/otelcol-gpusec/otelcol-gpusec/internal/cache"
	"github.com/otelcol-gpusec/otelcol-gpusec/internal/event"
	"github.com/otelcol-gpusec/otelcol-gpusec/internal/timeline"
)

const remembered = 16384

type sensorID struct {
	node   event.Node
	sensor string
}

type printer struct {
	out         io.Writer
	minSeverity event.Severity
	logger      *zap.Logger

	mu sync.Mutex
	// A detection comes again whenever another exporter has refused it.
	revisions *cache.LRU[pcommon.TraceID, int64]
	statuses  *cache.LRU[sensorID, event.SensorStatus]
}

func newPrinter(out io.Writer, minSeverity event.Severity, logger *zap.Logger) *printer {
	return &printer{
		out:         out,
		minSeverity: minSeverity,
		logger:      logger,
		revisions:   cache.New[pcommon.TraceID, int64](remembered, nil),
		statuses:    cache.New[sensorID, event.SensorStatus](remembered, nil),
	}
}

func (p *printer) print(_ context.Context, logs plog.Logs) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	for resource, record := range event.Named(logs, event.NameSensorStatus) {
		if err := p.printStatus(resource, record); err != nil {
			return consumererror.NewPermanent(err)
		}
	}
	for resource, record := range event.Named(logs, event.NameDetection) {
		if err := p.printDetection(resource, record); err != nil {
			return consumererror.NewPermanent(err)
		}
	}
	return nil
}

// printStatus leaves out a heartbeat that has no news.
func (p *printer) printStatus(resource pcommon.Resource, record plog.LogRecord) error {
	origin, _ := event.ReadOrigin(resource) // a later schema's status is still worth showing
	status := event.ReadSensorStatus(record)
	id := sensorID{origin.Node, status.Sensor}
	last, _ := p.statuses.Get(id)
	p.statuses.Add(id, status)
	if status.Lost == 0 && status.State == last.State && status.Detail == last.Detail {
		return nil
	}
	return timeline.WriteStatus(p.out, status)
}

func (p *printer) printDetection(resource pcommon.Resource, record plog.LogRecord) error {
	origin, _ := event.ReadOrigin(resource)
	detection, err := event.ReadDetection(record)
	if err != nil {
		p.logger.Warn("A detection record cannot be printed", zap.Error(err))
		return nil
	}
	if printed, ok := p.revisions.Get(detection.ID); ok && printed >= detection.Revision || detection.Severity < p.minSeverity {
		return nil
	}
	p.revisions.Add(detection.ID, detection.Revision)
	return timeline.WriteDetection(p.out, &origin, &detection)
}
