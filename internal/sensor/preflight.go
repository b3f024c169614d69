package sensor

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
)

// The kernel gives its first namespaces these fixed numbers.
const (
	hostPIDNamespace  = "pid:[4026531836]"
	hostUserNamespace = "user:[4026531837]"
)

// Capability is a Linux capability, by number.
type Capability uint

var capabilityNames = map[Capability]string{
	unix.CAP_BPF:             "CAP_BPF",
	unix.CAP_PERFMON:         "CAP_PERFMON",
	unix.CAP_NET_ADMIN:       "CAP_NET_ADMIN",
	unix.CAP_SYS_ADMIN:       "CAP_SYS_ADMIN",
	unix.CAP_SYS_PTRACE:      "CAP_SYS_PTRACE",
	unix.CAP_DAC_READ_SEARCH: "CAP_DAC_READ_SEARCH",
}

// Require names those of the capabilities that this process lacks.
func Require(capabilities ...Capability) error {
	var sets [2]unix.CapUserData
	if err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &sets[0]); err != nil {
		return fmt.Errorf("read this process's capabilities: %w", err)
	}
	has := func(c Capability) bool { return sets[c/32].Effective&(1<<(c%32)) != 0 }
	var missing []string
	for _, c := range capabilities {
		implied := (c == unix.CAP_BPF || c == unix.CAP_PERFMON) && has(unix.CAP_SYS_ADMIN)
		if !has(c) && !implied {
			missing = append(missing, capabilityNames[c])
		}
	}
	if len(missing) > 0 {
		return fmt.Errorf("missing privileges: %s", strings.Join(missing, ", "))
	}
	return nil
}

// Preflight says in one sentence why no sensor can work in this process, or returns nil.
func Preflight() error {
	if err := Require(unix.CAP_BPF, unix.CAP_PERFMON); err != nil {
		return fmt.Errorf("%w. Run as root, or grant CAP_BPF and CAP_PERFMON (all sensors), CAP_NET_ADMIN (egress), "+
			"and CAP_SYS_ADMIN, CAP_SYS_PTRACE and CAP_DAC_READ_SEARCH (cuda)", err)
	}
	if name, err := os.Readlink("/proc/self/ns/user"); err == nil && name != hostUserNamespace {
		return errors.New("missing privileges: eBPF needs the host's root, and this process is in a user namespace")
	}
	if name, err := os.Readlink("/proc/self/ns/pid"); err == nil && name != hostPIDNamespace {
		return errors.New("sensors need the host's PID namespace: set hostPID: true, or pass --pid=host")
	}
	if _, err := os.Stat("/sys/kernel/btf/vmlinux"); err != nil {
		return fmt.Errorf("sensors need Linux 5.10 or later, built with CONFIG_DEBUG_INFO_BTF: %w", err)
	}
	return nil
}

// cgroupID returns 0 for the whole machine.
func (s Scope) cgroupID() (uint64, error) {
	if s.Cgroup == "" {
		return 0, nil
	}
	var filesystem unix.Statfs_t
	var stat unix.Stat_t
	if err := unix.Stat(s.Cgroup, &stat); err != nil {
		return 0, fmt.Errorf("cgroup %s: %w", s.Cgroup, err)
	}
	if unix.Statfs(s.Cgroup, &filesystem) != nil || filesystem.Type != unix.CGROUP2_SUPER_MAGIC ||
		stat.Mode&unix.S_IFMT != unix.S_IFDIR {
		return 0, fmt.Errorf("cgroup %s is not a cgroup v2 directory", s.Cgroup)
	}
	return stat.Ino, nil
}

// CgroupDir returns the directory to which cgroup programs attach.
func (s Scope) CgroupDir() (string, error) {
	if s.Cgroup != "" {
		return s.Cgroup, nil
	}
	return CgroupRoot(s.Root)
}

// CgroupRoot finds the top of the host's cgroup v2 hierarchy beneath root.
func CgroupRoot(root string) (string, error) {
	mounts, err := mountinfo.GetMounts(mountinfo.FSTypeFilter("cgroup2"))
	if err != nil {
		return "", err
	}
	under := filepath.Join(root, "sys/fs/cgroup")
	for _, mount := range mounts {
		// A container's own mount shows only its own subtree; the true top has no cgroup.type.
		if _, err := os.Stat(filepath.Join(mount.Mountpoint, "cgroup.type")); err != nil && strings.HasPrefix(mount.Mountpoint, under) {
			return mount.Mountpoint, nil
		}
	}
	return "", fmt.Errorf("the host's cgroup v2 hierarchy is not mounted at or beneath %s", under)
}
