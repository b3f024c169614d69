package workload

import (
	"io"
	"path"
	"slices"

	"github.com/spf13/pflag"

	"github.com/otelcol-gpusec/otelcol-gpusec/internal/event"
)

// StageUnknown is the stage of a hook that cannot be told from its bundle.
const StageUnknown = "unknown"

// Launch is one run of an OCI runtime for one container.
type Launch struct {
	Workload *event.Workload
	// RuntimeCgroup is the id of the cgroup that the runtime itself started in.
	RuntimeCgroup uint64
	verb          string
	hooks         map[string][]hook
}

// Creates reports whether this run makes the container, as opposed to acting on one that exists.
func (l *Launch) Creates() bool { return l.verb == "create" || l.verb == "run" }

// HookStage names the stage of the hook that the runtime started with these arguments.
func (l *Launch) HookStage(args []string, inRuntimeMounts bool) string {
	switch {
	case !inRuntimeMounts:
		return "createContainer"
	case l.verb == "start":
		return "poststart"
	case l.verb == "delete":
		return "poststop"
	}
	stages := slices.DeleteFunc([]string{"prestart", "createRuntime", "poststart", "poststop"}, func(stage string) bool {
		canRunNow := l.verb == "run" || stage != "poststop"
		return !canRunNow || !slices.ContainsFunc(l.hooks[stage], func(h hook) bool { return h.ranAs(args) })
	})
	if len(stages) != 1 {
		return StageUnknown
	}
	return stages[0]
}

func (h hook) ranAs(args []string) bool {
	if slices.Equal(h.Args, args) {
		return true
	}
	// For a script, the kernel puts the interpreter first and the script's path in place of args[0].
	byPath := append([]string{h.Path}, h.Args[min(1, len(h.Args)):]...)
	return len(args) >= len(byPath) && slices.Equal(args[len(args)-len(byPath):], byPath)
}

// parseRuntimeArgs reads the command line of runc or crun. The id is "" if it names no container.
func parseRuntimeArgs(args []string, cwd string) (verb, id, bundleDir string) {
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	flags.SetOutput(io.Discard)
	// An unknown flag takes the next word as its value, so only those without a value are listed.
	flags.ParseErrorsAllowlist.UnknownFlags = true
	for _, name := range []string{"debug", "systemd-cgroup", "keep", "no-pivot", "no-new-keyring", "no-subreaper"} {
		flags.Bool(name, false, "")
	}
	flags.BoolP("detach", "d", false, "")
	flags.BoolP("force", "f", false, "")
	flags.StringVarP(&bundleDir, "bundle", "b", "", "")
	if len(args) == 0 || flags.Parse(args[1:]) != nil {
		return "", "", ""
	}
	if !path.IsAbs(bundleDir) {
		bundleDir = path.Join(cwd, bundleDir)
	}
	return flags.Arg(0), flags.Arg(1), bundleDir
}
