// Package workload works out which container, pod or Slurm job a process belongs to, with no API server.
package workload

import (
	"regexp"
	"strings"
)

// Placement is what a cgroup path says about the processes in it.
type Placement struct {
	ContainerID string // the innermost
	PodUID      string
	SlurmJob    string
	// Owners are the user, job and containers along the path, outermost first. Each can name
	// the cgroups beneath it as it likes, so only the first is vouched for by the host.
	Owners []string
}

// IsWorkload reports whether the path names a container or a job.
func (p Placement) IsWorkload() bool { return p.ContainerID != "" || p.SlurmJob != "" }

var (
	containerSegment = regexp.MustCompile(
		`^(?:(?:docker|cri-containerd|nerdctl|crio|libpod|libpod-payload)-|.*\.slice:[a-z-]+:)?([0-9a-f]{64})(?:\.scope)?$`)
	podSegment = regexp.MustCompile(
		`^(?:(?:kubelet-)?kubepods-(?:[a-z]+-)?)?pod([0-9a-f]{8}(?:[-_]?[0-9a-f]{4}){3}[-_]?[0-9a-f]{12})(?:$|\.slice)`)
	slurmParent = regexp.MustCompile(`^uid_[0-9]+$|slurmstepd\.scope$`)
	slurmJob    = regexp.MustCompile(`^(?:job_([0-9]+)|(s[0-9A-Z]{13,14}))$`)
	userSegment = regexp.MustCompile(`^user@[0-9]+\.service$`)
)

// ParseCgroup matches whole path segments, since mount units and monitors also contain container ids.
func ParseCgroup(path string) Placement {
	var p Placement
	var parent string
	for segment := range strings.SplitSeq(path, "/") {
		if match := podSegment.FindStringSubmatch(segment); match != nil {
			p.PodUID = strings.ReplaceAll(match[1], "_", "-")
		}
		if id := containerIn(parent, segment); id != "" {
			p.ContainerID = id
			p.Owners = append(p.Owners, id)
		} else if match := slurmJob.FindStringSubmatch(segment); match != nil && slurmParent.MatchString(parent) {
			p.SlurmJob = match[1] + match[2]
			p.Owners = append(p.Owners, "slurm:"+p.SlurmJob)
		} else if userSegment.MatchString(segment) {
			p.Owners = append(p.Owners, segment)
		}
		parent = segment
	}
	return p
}

func containerIn(parent, segment string) string {
	if match := containerSegment.FindStringSubmatch(segment); match != nil {
		return match[1]
	}
	if name, ok := strings.CutPrefix(segment, "lxc.payload."); ok {
		return name
	}
	if parent == "lxc" {
		return segment
	}
	return ""
}
