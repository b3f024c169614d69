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
	"regexp"
	"sync"
	"time"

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
	Output
	OutDir string
	PID    int

	done chan struct{}
	err  error
	stop func()
}

// StartCollector runs the collector in the rig's scope, and returns once every sensor has reported.
func (r *Rig) StartCollector(ctx context.Context, options CollectorOptions) (*Collector, error) {
	c, err := r.launchCollector(options)
	if err != nil {
		return nil, err
	}
	return c, c.WaitFor(ctx, `(?ms)(^sensor .*){4}`)
}

func (r *Rig) launchCollector(options CollectorOptions) (*Collector, error) {
	dir, err := os.MkdirTemp(r.Dir, "collector-")
	if err != nil {
		return nil, err
	}
	c := &Collector{OutDir: cmp.Or(options.OutDir, dir), done: make(chan struct{})}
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
	command.Stdout = io.MultiWriter(c, cmp.Or(options.Echo, io.Discard))
	command.Stderr = command.Stdout
	command.SysProcAttr = &unix.SysProcAttr{Setpgid: true, Pdeathsig: unix.SIGTERM}

	started := make(chan error, 1)
	go func() {
		defer close(c.done)
		// The thread must live as long as the collector, or Pdeathsig would end it.
		c.err = onOwnThread(func() error {
			err := enterOwnDev(!options.NoDriver)
			if err == nil {
				err = command.Start()
			}
			if started <- err; err != nil {
				return err
			}
			return command.Wait()
		})
	}()
	if err := <-started; err != nil {
		return nil, err
	}
	c.PID = command.Process.Pid
	c.stop = sync.OnceFunc(func() { _ = command.Process.Signal(unix.SIGTERM) })
	r.OnClose(func() error {
		_ = c.Stop() // whoever cares how it ended has asked already
		return nil
	})
	return c, nil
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

// WaitFor returns once the collector's output matches the pattern.
func (c *Collector) WaitFor(ctx context.Context, pattern string) error {
	wanted := regexp.MustCompile(pattern)
	for !wanted.MatchString(c.Printed()) {
		select {
		case <-time.After(10 * time.Millisecond):
		case <-c.done:
			return fmt.Errorf("the collector ended: %s", c.Printed())
		case <-ctx.Done():
			return fmt.Errorf("the collector did not print %s: %w\n%s", pattern, ctx.Err(), c.Printed())
		}
	}
	return nil
}

// Stop shuts the collector down, which flushes all that it has seen.
func (c *Collector) Stop() error {
	c.stop()
	<-c.done
	if c.err != nil {
		return fmt.Errorf("collector: %w: %s", c.err, c.Printed())
	}
	return nil
}
