// Package cuda is the layer 2 sensor: contexts, module loads and copies, seen by uprobes on libcuda.
package cuda

import (
	"errors"
	"time"

	"golang.org/x/sys/unix"

	"github.com/otelcol-gpusec/otelcol-gpusec/internal/event"
	"github.com/otelcol-gpusec/otelcol-gpusec/internal/sensor"
	"github.com/otelcol-gpusec/otelcol-gpusec/internal/sensor/bpf"
)

// New returns the sensor, which reports its totals once an interval.
func New(interval time.Duration, uprobes bool) sensor.Sensor {
	return sensor.Sensor{
		Name:   "cuda",
		Source: bpf.SOURCE_CUDA,
		Method: "uprobes",
		Start: func(s *sensor.Session) error {
			if !uprobes {
				return errors.New("uprobes is false, so contexts, modules and copies are not seen")
			}
			return start(s, interval)
		},
	}
}

func start(s *sensor.Session, interval time.Duration) error {
	// To place uprobes, and to read other users' mappings and memory.
	if err := sensor.Require(unix.CAP_SYS_ADMIN, unix.CAP_SYS_PTRACE, unix.CAP_DAC_READ_SEARCH); err != nil {
		return err
	}
	err := s.ReportTotals(interval, func(_ *bpf.TotalKey, process *sensor.Process) event.Detail {
		process.UsesGPU = true
		return event.Copy{Direction: event.DeviceToHost}
	})
	if err != nil {
		return err
	}
	s.Handle(bpf.KIND_CONTEXT, func(raw []byte) {
		record := sensor.As[bpf.ContextRecord](raw)
		e := identify(s, record.Header)
		e.Detail = event.ContextCreate{Device: int64(record.Device)}
		s.Emit(e)
	})
	readers := newWorkers()
	s.OnClose(readers.drain)
	reportModules(s, readers)
	return followLibraries(s, readers)
}

func identify(s *sensor.Session, header bpf.Header) event.Event {
	e, process := s.Identify(header.Who, header.Time)
	process.UsesGPU = true
	return e
}
