package rig

import (
	"bytes"
	"cmp"
	"context"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"

	"golang.org/x/sys/unix"
)

//go:embed collector.yaml
var baseConfig []byte

// CollectorOptions adjusts the configuration in collector.yaml.
type CollectorOptions struct {
	Policy   string
	Overlay  string    // YAML that is merged over the configuration
	OutDir   string    // for logs.jsonl, traces.jsonl and policy.yaml; scratch space if empty
	Echo     io.Writer // also gets what the collector prints
	NoDriver bool      // until LoadDriver is called
}

// Collector is the built collector, running.
type Collector struct {
	*Program
	OutDir string
}

// StartCollector runs the collector in the rig's scope, and returns once every sensor has reported.
func (r *Rig) StartCollector(ctx context.Context, options CollectorOptions) (*Collector, error) {
	dir, err := os.MkdirTemp(r.Dir, "collector-")
	if err != nil {
		return nil, err
	}
	c := &Collector{OutDir: cmp.Or(options.OutDir, dir)}
	config, policy := filepath.Join(dir, "config.yaml"), ""
	err = os.WriteFile(config, baseConfig, 0o600)
	if options.Policy != "" {
		policy = filepath.Join(c.OutDir, "policy.yaml")
		err = errors.Join(err, os.WriteFile(policy, []byte(options.Policy), 0o644))
	}
	if err != nil {
		return nil, err
	}
	command := exec.Command(filepath.Join(r.Bin, "otelcol-gpusec"), "--config", config, "--config", "yaml:"+cmp.Or(options.Overlay, "{}"))
	command.Env = []string{"GPUSEC_CGROUP=" + r.Cgroup, "GPUSEC_POLICY=" + policy, "GPUSEC_OUT=" + c.OutDir}
	command.Stdout = options.Echo
	command.SysProcAttr = &unix.SysProcAttr{Setpgid: true, Pdeathsig: unix.SIGTERM}
	if c.Program, err = StartProgram(command, func() error { return enterOwnDev(!options.NoDriver) }); err != nil {
		return nil, err
	}
	r.OnClose(func() error {
		_ = c.Stop() // whoever cares how it ended has asked already
		return nil
	})
	return c, c.WaitFor(ctx, SensorsReported)
}

// enterOwnDev gives the thread a /dev of its own, so that the stand-in node never appears on the
// machine. It also hides a real driver, whose number the collector would otherwise prefer.
func enterOwnDev(withDriver bool) error {
	if err := unix.Unshare(unix.CLONE_NEWNS); err != nil {
		return err
	}
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return err
	}
	devices, err := os.ReadFile("/proc/devices")
	if err != nil {
		return err
	}
	if err := unix.Mount("tmpfs", "/dev", "tmpfs", 0, ""); err != nil {
		return err
	}
	err = errors.Join(
		unix.Mknod("/dev/null", unix.S_IFCHR|0o666, int(unix.Mkdev(1, 3))),
		os.WriteFile("/dev/devices", bytes.ReplaceAll(devices, []byte("nvidia-uvm"), []byte("hidden")), 0o444),
		unix.Mount("/dev/devices", "/proc/devices", "", unix.MS_BIND, ""),
	)
	if withDriver {
		err = errors.Join(err, MakeUVMNode("/dev"))
	}
	return err
}

// LoadDriver makes the stand-in UVM device appear to the collector.
func (c *Collector) LoadDriver() error { return MakeUVMNode(fmt.Sprintf("/proc/%d/root/dev", c.PID)) }
