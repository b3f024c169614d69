// Package lifecycle is the layer 3 sensor: OCI hooks, containers and their processes.
package lifecycle

import (
	"cmp"

	"github.com/otelcol-gpusec/otelcol-gpusec/internal/event"
	"github.com/otelcol-gpusec/otelcol-gpusec/internal/sensor"
	"github.com/otelcol-gpusec/otelcol-gpusec/internal/sensor/bpf"
	"github.com/otelcol-gpusec/otelcol-gpusec/internal/workload"
)

// signalExitBase is what shells add to a signal to make an exit code of it.
const signalExitBase = 128

// New returns the sensor.
func New() sensor.Sensor {
	return sensor.Sensor{
		Name:   "process",
		Source: bpf.SOURCE_PROCESS,
		Method: "scheduler tracepoints",
		Start: func(s *sensor.Session) error {
			s.HandleChanges(func(change *sensor.Change) { report(change, s.Emit) })
			s.SetState(event.SensorLive, "hooks, containers and their processes")
			return nil
		},
	}
}

func report(change *sensor.Change, emit func(event.Event)) {
	e, process := change.Event, change.Process
	say := func(detail event.Detail) {
		e.Detail = detail
		emit(e)
	}
	isHook := process.Role == bpf.ROLE_HOOK || process.HookStage != ""
	switch {
	case isHook && !change.Exited:
		// Most hooks run in the runtime's cgroup, which says nothing about their container.
		if process.Launch != nil {
			e.Workload = process.Launch.Workload
		}
		say(event.HookExec{
			Exec:  event.Exec{Args: maskArgs(change.Args, true)},
			Stage: cmp.Or(process.HookStage, workload.StageUnknown),
		})
	case isHook, e.Workload == nil && !process.UsesGPU:
	case process.Role == bpf.ROLE_RUNTIME:
		// The runtime's own helpers pass through the container's cgroup.
	case change.Exited:
		exit := event.Exit{Code: int64(change.Status.ExitStatus())}
		if change.Status.Signaled() {
			exit.Code = signalExitBase + int64(change.Status.Signal())
		}
		say(exit)
		if process.FirstInContainer {
			say(event.ContainerStop{Exit: exit})
		}
	default:
		if process.FirstInContainer && change.NewRole {
			say(event.ContainerStart{})
		}
		say(event.Exec{Args: maskArgs(change.Args, false)})
	}
}
