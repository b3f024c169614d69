package live

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/otelcol-gpusec/otelcol-gpusec/testbed/rig"
)

const nobody = 65534

// unprivileged prepares a built program to run with only these capabilities. It goes by a
// descriptor, since another user may not be able to reach the checkout.
func unprivileged(t *testing.T, capabilities []uintptr, program string, args ...string) *exec.Cmd {
	file, err := os.Open(filepath.Join(bin, program))
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, file.Close()) })
	command := exec.CommandContext(t.Context(), "/proc/self/fd/3", args...)
	command.ExtraFiles, command.Dir = []*os.File{file}, "/"
	if os.Geteuid() == 0 {
		command.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}, AmbientCaps: capabilities}
	}
	return command
}

func localConfig(t *testing.T) string {
	content, err := os.ReadFile("../../deploy/local.yaml")
	require.NoError(t, err)
	return "--config=yaml:" + string(content)
}

func TestBadConfigurationNamesItsCause(t *testing.T) {
	badPolicy := filepath.Join(t.TempDir(), "policy.yaml")
	require.NoError(t, os.WriteFile(badPolicy, []byte("workloads:\n  - name: a\n    macth: {pod: a}\n"), 0o600))
	for overlay, cause := range map[string]string{
		`receivers: {gpumemory: {cgrop: /x}}`:                       "has invalid keys: cgrop",
		`receivers: {gpucontainer: {cgroup: kubepods}}`:             `cgroup "kubepods" must be the absolute path`,
		`receivers: {gpucontext: {root_path: host}}`:                `root_path "host" must be an absolute path`,
		`receivers: {gpuhost: {flush_interval: 1h}}`:                "flush_interval 1h0m0s must be from 100ms to 5s",
		`processors: {gpucorrelation: {polcy: x}}`:                  "has invalid keys: polcy",
		`processors: {gpucorrelation: {warmup: 0s}}`:                "warmup 0s must be at least 1s",
		`processors: {gpucorrelation: {policy: /missing.yaml}}`:     "policy: open /missing.yaml: no such file",
		`processors: {gpucorrelation: {policy: ` + badPolicy + `}}`: `policy.yaml: line 3: unknown key "macth"`,
		`processors: {gpucorrelation: {rules: /missing}}`:           "rules: open /missing: no such file",
		`connectors: {gpucorrelation: {window: 1m}}`:                "has invalid keys: window",
		`exporters: {gputimeline: {min_severity: severe}}`:          `severity "severe" is not one of`,
		`exporters: {gputimeline: {min_severity: 9}}`:               "min_severity must be one of",
	} {
		output, err := exec.Command(filepath.Join(bin, "otelcol-gpusec"), "validate", localConfig(t), "--config=yaml:"+overlay).CombinedOutput()
		require.Error(t, err, overlay)
		assert.Equal(t, 1, strings.Count(string(output), cause), "%s:\n%s", overlay, output)
	}
}

func TestShippedConfigurationsAreValid(t *testing.T) {
	configs, _ := filepath.Glob("../../deploy/*.yaml")
	require.NotEmpty(t, configs)
	for _, config := range configs {
		command := exec.Command(filepath.Join(bin, "otelcol-gpusec"), "validate", localConfig(t), "--config", config)
		command.Env = []string{"OTLP_ENDPOINT=127.0.0.1:4317"}
		output, err := command.CombinedOutput()
		assert.NoError(t, err, "%s: %s", config, output)
	}
}

func TestAScopeThatIsNoCgroupIsRefused(t *testing.T) {
	for dir, cause := range map[string]string{"/missing": "cgroup /missing: no such file", "/tmp": "cgroup /tmp is not a cgroup v2 directory"} {
		command := unprivileged(t, nil, "otelcol-gpusec", localConfig(t))
		command.Env = []string{"GPUSEC_CGROUP=" + dir}
		output, err := command.CombinedOutput()
		require.Error(t, err)
		assert.Equal(t, 1, strings.Count(string(output), cause), string(output))
	}
}

func TestAMissingRootPathIsRefused(t *testing.T) {
	output, err := unprivileged(t, nil, "otelcol-gpusec", localConfig(t),
		"--config=yaml:{receivers: {gpuhost: {root_path: /missing}}, service: {pipelines: {logs: {receivers: [gpuhost]}}}}").CombinedOutput()
	require.Error(t, err)
	assert.Contains(t, string(output), "root_path: open /missing: no such file")
}

func TestWithoutPrivilegesItSaysWhatItNeeds(t *testing.T) {
	for _, command := range []*exec.Cmd{unprivileged(t, nil, "otelcol-gpusec", localConfig(t)), unprivileged(t, nil, "gpusecctl", "preflight")} {
		output, err := command.CombinedOutput()
		_, failed := errors.AsType[*exec.ExitError](err)
		require.True(t, failed, err)
		assert.Contains(t, string(output), "missing privileges: CAP_BPF, CAP_PERFMON. Run as root, or grant")
		assert.Equal(t, 1, strings.Count(string(output), "\n"), string(output))
	}
}

func TestASensorThatLacksAPrivilegeLeavesTheOthersRunning(t *testing.T) {
	s := newStage(t)
	granted := []uintptr{unix.CAP_BPF, unix.CAP_PERFMON}
	if !kernelAtLeast(t, 5, 11) {
		granted = append(granted, unix.CAP_SYS_RESOURCE)
	}
	command := unprivileged(t, granted, "otelcol-gpusec", localConfig(t))
	command.Env = []string{"GPUSEC_CGROUP=" + s.Cgroup}
	printed := s.run(command, rig.SensorsReported).Printed()
	assert.Regexp(t, `sensor process +live`, printed)
	assert.Regexp(t, `sensor egress +off +missing privileges: CAP_NET_ADMIN\n`, printed)
	assert.Regexp(t, `sensor cuda +off +missing privileges: CAP_SYS_ADMIN, CAP_SYS_PTRACE, CAP_DAC_READ_SEARCH\n`, printed)
}
