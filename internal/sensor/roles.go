package sensor

import (
	"slices"

	"github.com/prometheus/procfs"

	"github.com/otelcol-gpusec/otelcol-gpusec/internal/sensor/bpf"
	"github.com/otelcol-gpusec/otelcol-gpusec/internal/workload"
)

// takeRole follows up an exec that made the process a runtime, a hook or a container's.
func (t *table) takeRole(process, parent *Process, record *bpf.ProcessRecord, texts processTexts) {
	launch := process.Launch
	switch {
	case process.Role == bpf.ROLE_RUNTIME:
		t.believeRuntime(process, process.Workload != nil, texts.args, texts.cwd)
		if process.Launch != nil {
			process.Launch.RuntimeCgroup = process.cgroup
		}
	case launch == nil:
	case process.Role == bpf.ROLE_HOOK:
		process.HookStage = launch.HookStage(texts.args, record.InRuntimeMounts)
	case launch.Creates() && process.cgroup != launch.RuntimeCgroup:
		t.resolver.Bind(texts.cgroup, launch.Workload)
		t.cgroups.Add(process.cgroup, launch.Workload)
		process.Workload = launch.Workload
		// The runtime's helper inside the container starts its startContainer hooks.
		if parent != nil && parent.cgroup == process.cgroup {
			process.HookStage = "startContainer"
		} else {
			process.FirstInContainer = true
		}
	}
}

// believeRuntime allows for anyone being able to call a program runc. One in a workload is just
// another of its processes, and only the host's root is believed about a container's names.
func (t *table) believeRuntime(process *Process, inWorkload bool, args []string, cwd string) {
	if inWorkload {
		process.Role, process.posesAsRuntime = bpf.ROLE_NONE, true
	} else if process.UserID == 0 {
		process.Launch = t.resolver.Launch(args, cwd, process.Key)
	}
}

// followUnwatchedRuntime learns which container a runtime outside the scope is making. The runtime
// waits for its child, so it is still there to be asked; if not, the cgroup's path has to do.
func (t *table) followUnwatchedRuntime(child *Process) {
	runtime, err := procfs.NewProc(int(child.ParentPID))
	if err != nil {
		return
	}
	args, argsErr := runtime.CmdLine()
	cwd, _ := runtime.Cwd() // matters only for a bundle's relative path
	cgroups, cgroupsErr := runtime.Cgroups()
	if argsErr == nil && cgroupsErr == nil {
		inWorkload := slices.ContainsFunc(cgroups, func(c procfs.Cgroup) bool { return workload.ParseCgroup(c.Path).IsWorkload() })
		t.believeRuntime(child, inWorkload, args, cwd)
	}
}
