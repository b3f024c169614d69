package live

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/otelcol-gpusec/otelcol-gpusec/testbed/rig"
)

func assertDemoResult(t *testing.T, printed, out string) {
	t.Helper()
	assert.Equal(t, 1, strings.Count(printed, "HIGH  model-exfiltration"), printed)
	for file, content := range map[string]string{"logs.jsonl": "resourceLogs", "traces.jsonl": "resourceSpans", "policy.yaml": "workloads"} {
		written, err := os.ReadFile(filepath.Join(out, file))
		require.NoError(t, err)
		assert.Contains(t, string(written), content)
	}
}

func TestDemo(t *testing.T) {
	s := newStage(t)
	rigCgroups := func() []string {
		top, _ := filepath.Glob("/sys/fs/cgroup/gpusec-*")
		nested, _ := filepath.Glob("/sys/fs/cgroup/*/gpusec-*")
		return append(top, nested...)
	}
	before := rigCgroups()
	start := func(t *testing.T) (command *exec.Cmd, printed *rig.Output, out string) {
		out, scratch, printed := t.TempDir(), t.TempDir(), &rig.Output{}
		command = exec.Command(filepath.Join(bin, "testbed/demo"), "-bin", bin, "-out", out)
		command.Env = append(os.Environ(), "TMPDIR="+scratch)
		command.Stdout, command.Stderr = printed, printed
		require.NoError(t, command.Start())
		t.Cleanup(func() {
			left, err := os.ReadDir(scratch)
			require.NoError(t, err)
			assert.Empty(t, left)
			assert.Equal(t, before, rigCgroups(), "a cgroup can be removed only once its processes are gone")
		})
		return command, printed, out
	}

	t.Run("to its end", func(t *testing.T) {
		command, printed, out := start(t)
		require.NoError(t, command.Wait(), printed.Printed())
		assert.NotContains(t, printed.Printed(), "Replaying")
		assertDemoResult(t, printed.Printed(), out)
	})
	for _, moment := range []string{"Starting two containers", "copies off the GPU"} {
		t.Run("interrupted at "+moment, func(t *testing.T) {
			command, printed, _ := start(t)
			s.eventually(moment, func() bool { return strings.Contains(printed.Printed(), moment) })
			require.NoError(t, command.Process.Signal(os.Interrupt))
			require.EqualError(t, command.Wait(), "exit status 130", printed.Printed())
		})
	}
}

func TestDemoReplaysWhereEBPFIsNotAllowed(t *testing.T) {
	dir, err := os.MkdirTemp("", "demo-")
	require.NoError(t, err)
	defer os.RemoveAll(dir)
	program, err := os.ReadFile(filepath.Join(bin, "gpusecctl"))
	require.NoError(t, errors.Join(err, os.Chmod(dir, 0o777), os.WriteFile(filepath.Join(dir, "gpusecctl"), program, 0o755)))

	printed, err := unprivileged(t, nil, "testbed/demo", "-bin", dir, "-out", dir).CombinedOutput()
	require.NoError(t, err, string(printed))
	assert.Contains(t, string(printed), "The live demo cannot run here: missing privileges: CAP_BPF")
	assertDemoResult(t, string(printed), dir)
}
