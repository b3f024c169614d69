package workload

import (
	"cmp"
	"fmt"
	"path"
	"strings"

	"github.com/otelcol-gpusec/otelcol-gpusec/internal/cache"
	"github.com/otelcol-gpusec/otelcol-gpusec/internal/event"
)

const (
	maxContainers = 8192
	randomIDSize  = 64
)

// Resolver remembers containers, because a bundle goes away with its container.
// It is not safe for concurrent use.
type Resolver struct {
	root     string
	byID     *cache.LRU[string, *event.Workload]
	byCgroup *cache.LRU[string, *event.Workload]
}

// NewResolver reads the host's files beneath root.
func NewResolver(root string) *Resolver {
	return &Resolver{
		root:     root,
		byID:     cache.New[string, *event.Workload](maxContainers, nil),
		byCgroup: cache.New[string, *event.Workload](maxContainers, nil),
	}
}

// Launch takes note of an OCI runtime that root started on the host. run is unique to this run.
// It returns nil for a command that runs no hooks.
func (r *Resolver) Launch(args []string, cwd, run string) *Launch {
	verb, id, bundleDir := parseRuntimeArgs(args, cwd)
	launch := &Launch{verb: verb}
	switch {
	case id == "":
		return nil
	case launch.Creates():
		b, _ := readBundle(r.root, bundleDir)
		workload := describe(r.root, id, b)
		if len(id) != randomIDSize {
			workload.Key += "@" + run // a name that a person chose may be used again
		}
		r.byID.Add(id, &workload)
		launch.Workload, launch.hooks = &workload, b.Hooks
	case verb == "start" || verb == "delete":
		launch.Workload = r.container(id)
	default:
		return nil
	}
	return launch
}

// Bind records the cgroup in which a launched container runs, since its path need not name it.
func (r *Resolver) Bind(cgroup string, workload *event.Workload) { r.byCgroup.Add(cgroup, workload) }

// ForCgroup returns the workload that owns a cgroup, or nil for the host.
func (r *Resolver) ForCgroup(cgroup string) *event.Workload {
	for dir := cgroup; len(dir) > 1; dir = path.Dir(dir) {
		if workload, ok := r.byCgroup.Get(dir); ok && ParseCgroup(cgroup[len(dir):]).ContainerID == "" {
			return workload
		}
	}
	placement := ParseCgroup(cgroup)
	if !placement.IsWorkload() {
		return nil
	}
	// Names decide which policy applies, so they come from the owner that the host vouches for.
	var workload event.Workload
	if outermost := placement.Owners[0]; len(outermost) == randomIDSize {
		workload = *r.container(outermost)
	}
	workload.Key = strings.Join(placement.Owners, "/")
	workload.ContainerID = placement.ContainerID
	workload.PodUID = cmp.Or(workload.PodUID, placement.PodUID)
	workload.SlurmJob = placement.SlurmJob
	return &workload
}

// container also finds the names of a container whose start we did not see.
func (r *Resolver) container(id string) *event.Workload {
	if workload, ok := r.byID.Get(id); ok {
		return workload
	}
	var found bundle
	for _, dir := range bundleDirs {
		if b, ok := readBundle(r.root, fmt.Sprintf(dir, id)); ok {
			found = b
			break
		}
	}
	workload := describe(r.root, id, found)
	r.byID.Add(id, &workload)
	return &workload
}
