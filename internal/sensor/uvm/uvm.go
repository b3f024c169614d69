// Package uvm is the layer 1 sensor: managed-memory allocations, and ioctls on NVIDIA's UVM device.
package uvm

import (
	"fmt"
	"time"

	"github.com/otelcol-gpusec/otelcol-gpusec/internal/event"
	"github.com/otelcol-gpusec/otelcol-gpusec/internal/nvidia"
	"github.com/otelcol-gpusec/otelcol-gpusec/internal/sensor"
	"github.com/otelcol-gpusec/otelcol-gpusec/internal/sensor/bpf"
)

const (
	driverCheckInterval = time.Second
	kernelMinorBits     = 20
)

var details = map[bpf.Measure]event.Detail{
	bpf.MEASURE_MANAGED_ALLOC:     event.ManagedAlloc{},
	bpf.MEASURE_EXTERNAL_RANGE:    event.Map{},
	bpf.MEASURE_MIGRATE_TO_HOST:   event.Migrate{Direction: event.DeviceToHost},
	bpf.MEASURE_MIGRATE_TO_DEVICE: event.Migrate{Direction: event.HostToDevice},
}

// New returns the sensor, which reports its totals once an interval.
func New(interval time.Duration) sensor.Sensor {
	return sensor.Sensor{
		Name:   "uvm",
		Source: bpf.SOURCE_UVM,
		Method: "syscall tracepoint",
		Start:  func(s *sensor.Session) error { return start(s, interval) },
	}
}

func start(s *sensor.Session, interval time.Duration) error {
	syscalls, err := s.Syscalls()
	if err != nil {
		return err
	}
	err = s.ReportTotals(interval, func(key *bpf.TotalKey, process *sensor.Process) event.Detail {
		process.UsesGPU = true
		return details[key.Measure]
	})
	if err != nil {
		return err
	}
	number := syscalls.Variables[bpf.SyscallVarUvmDevice]
	s.OnClose(func() { _ = number.Set(uint32(0)) })

	// The driver often loads after us, and may come back under another number.
	followDriver := func() {
		device, found := nvidia.FindUVM(s.Scope().Root)
		state, detail := event.SensorLive, fmt.Sprintf("managed memory and UVM calls on device %d:%d", device.Major, device.Minor)
		if !found {
			device = nvidia.Device{}
			state, detail = event.SensorWaiting, "NVIDIA's nvidia-uvm driver is not loaded; it is picked up when it loads"
		}
		if err := number.Set(device.Major<<kernelMinorBits | device.Minor); err != nil {
			state, detail = event.SensorOff, err.Error()
		}
		s.SetState(state, detail)
	}
	followDriver()
	s.Every(driverCheckInterval, followDriver)
	return nil
}
