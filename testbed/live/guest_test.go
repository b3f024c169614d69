//go:build guest

package live

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/otelcol-gpusec/otelcol-gpusec/testbed/rig"
	"github.com/otelcol-gpusec/otelcol-gpusec/testbed/scene"
)

// This is what `make run` starts. It watches the whole machine, so it runs only in a guest.
func TestUnscopedWithTheLocalConfiguration(t *testing.T) {
	s := newStage(t)
	policy := filepath.Join(s.Dir, "policy.yaml")
	require.NoError(t, os.WriteFile(policy, []byte(scene.Policy()), 0o600))
	command := exec.Command(filepath.Join(bin, "otelcol-gpusec"), localConfig(t))
	command.Env = []string{"GPUSEC_POLICY=" + policy}
	output := &rig.Output{}
	command.Stdout, command.Stderr = output, output
	require.NoError(t, command.Start())
	defer func() { require.NoError(t, errors.Join(command.Process.Signal(syscall.SIGINT), command.Wait())) }()
	waitFor := func(text string) { s.eventually(text, func() bool { return strings.Contains(output.Printed(), text) }) }
	s.eventually("all sensors report", func() bool { return strings.Count(output.Printed(), "\n") >= 4 })
	assert.Regexp(t, `^(sensor ((process|egress) +live|(uvm|cuda) +waiting) .*\n){4}$`, output.Printed())

	require.NoError(t, rig.MakeUVMNode("/dev"))
	defer os.Remove("/dev/nvidia-uvm")
	waitFor("managed memory and UVM calls")
	thief := s.play(scene.Trainer(), scene.Thief())[1]
	waitFor("HIGH  model-exfiltration")
	assert.Contains(t, output.Printed(), fmt.Sprintf("%d /app/workload", thief.pid))
	assert.NotContains(t, output.Printed(), "train-0")
}
