package cuda

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/otelcol-gpusec/otelcol-gpusec/internal/event"
	"github.com/otelcol-gpusec/otelcol-gpusec/internal/nvidia"
	"github.com/otelcol-gpusec/otelcol-gpusec/internal/safefile"
	"github.com/otelcol-gpusec/otelcol-gpusec/internal/sensor"
	"github.com/otelcol-gpusec/otelcol-gpusec/internal/sensor/bpf"
)

const (
	sweepInterval = 2 * time.Second
	// unusedFor is how long a library stays probed after its last user. Probes pin its mount.
	unusedFor = 10 * time.Second

	stuckAfter = 30 * time.Second

	maxLibraries = 512
	maxPerTenant = 16

	// hostUser stands in a library's users for its being installed on the host.
	hostUser = ""
)

// libraries keeps every copy of libcuda that is in use probed, once.
type libraries struct {
	session  *sensor.Session
	probes   *probes
	inodes   *inodeFinder
	scanners *workers
	readers  *workers // the modules', whose hangs show in the same status
	upkeep   sync.WaitGroup

	mu      sync.Mutex           // never held while a file is touched
	byInode map[inodeID]*library // nil once closed
}

func followLibraries(s *sensor.Session, readers *workers) error {
	l := &libraries{session: s, scanners: newWorkers(), readers: readers, byInode: map[inodeID]*library{}}
	var err error
	if l.probes, err = loadProbes(s); err != nil {
		return err
	}
	if l.inodes, err = loadInodeFinder(s); err != nil {
		return err
	}
	syscalls, err := s.Syscalls()
	if err != nil {
		return err
	}
	s.OnClose(l.close)

	s.Handle(bpf.KIND_LIBRARY, func(raw []byte) {
		e := identify(s, *sensor.As[bpf.Header](raw))
		tenant := tenantOf(e.Process, e.Workload)
		if !l.scanners.try(tenant, func() { l.scan(e.Process, tenant, true) }) {
			s.Lose(1)
		}
	})
	report := syscalls.Variables[bpf.SyscallVarReportLibraries]
	s.OnClose(func() { _ = report.Set(false) })
	if err := report.Set(true); err != nil {
		return err
	}

	l.sweep()
	running := map[string][]event.Process{}
	for _, process := range s.Running() {
		tenant := tenantOf(process.Process, process.Workload)
		running[tenant] = append(running[tenant], process.Process)
	}
	for tenant, processes := range running {
		l.scanners.try(tenant, func() {
			for _, process := range processes {
				l.scan(process, tenant, false)
			}
		})
	}
	s.Every(sweepInterval, l.sweep)
	return nil
}

// scan probes the libcuda that a process has mapped.
func (l *libraries) scan(process event.Process, tenant string, anyName bool) {
	for _, mapping := range libraryCandidates(process.PID, anyName) {
		// A file by another name is only a guess, and no loss if it cannot be read.
		named := nvidia.IsLibcudaName(mapping.Pathname)
		file, err := openMapped(process.PID, mapping)
		if err == nil && !named && !isLibcuda(file) {
			_ = file.Close()
			continue
		}
		if err == nil {
			err = l.use(file, process.Key, tenant)
		}
		if err != nil && named && !errors.Is(err, fs.ErrNotExist) {
			l.session.Lose(1)
		}
	}
}

func isLibcuda(file *os.File) bool {
	_, err := nvidia.ReadLibcuda(file, machine, func(string) bool { return false })
	return err == nil
}

// use closes the file.
func (l *libraries) use(file *os.File, user, tenant string) error {
	defer file.Close()
	id, err := l.inodes.find(file)
	if err != nil {
		return err
	}
	handle, err := safefile.Hold(safefile.Path(file))
	if err != nil {
		return err
	}
	lib, kept, err := l.register(id, handle, user, tenant)
	if !kept {
		_ = handle.Close()
	}
	if lib != nil {
		l.refresh(lib)
	}
	return err
}

// register keeps the handle if it is the first of its inode.
func (l *libraries) register(id inodeID, handle *os.File, user, tenant string) (lib *library, kept bool, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.byInode == nil {
		return nil, false, nil
	}
	if lib = l.byInode[id]; lib == nil {
		owned := 0
		for _, other := range l.byInode {
			if other.tenant == tenant {
				owned++
			}
		}
		if len(l.byInode) >= maxLibraries || owned >= maxPerTenant {
			return nil, false, errors.New("too many copies of libcuda")
		}
		lib, kept = &library{handle: handle, tenant: tenant, users: map[string]time.Time{}}, true
		l.byInode[id] = lib
	}
	lib.usedAt = time.Now()
	lib.users[user] = lib.usedAt
	return lib, kept, nil
}

func (l *libraries) refresh(lib *library) {
	lib.refresh(l.probes, func(err error) {
		l.mu.Lock()
		defer l.mu.Unlock()
		lib.probed, lib.failure = err == nil, err
		l.setState()
	})
}

// sweep keeps the host's libraries probed, and lets go of those that nobody uses.
func (l *libraries) sweep() {
	began := time.Now()
	root := l.session.Scope().Root
	for _, path := range nvidia.HostLibcudas(root) {
		// Where this fails, so does the scan of the library's first user, which reports it.
		if file, err := safefile.OpenInRoot(root, path, maxLibrarySize); err == nil {
			_ = l.use(file, hostUser, hostUser)
		}
	}
	running := map[string]bool{}
	if l.hasProcessUsers() {
		for _, process := range l.session.Running() {
			running[process.Key] = true
		}
	}

	l.mu.Lock()
	defer l.mu.Unlock()
	for id, lib := range l.byInode {
		// A user that came during this sweep, as the host does every time, is not in the list.
		maps.DeleteFunc(lib.users, func(user string, since time.Time) bool { return since.Before(began) && !running[user] })
		if len(lib.users) > 0 {
			lib.usedAt = began
		}
		if time.Since(lib.usedAt) > unusedFor {
			delete(l.byInode, id)
			l.upkeep.Go(lib.close)
		} else {
			l.upkeep.Go(func() { l.refresh(lib) })
		}
	}
	l.setState()
}

func (l *libraries) hasProcessUsers() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, lib := range l.byInode {
		for user := range lib.users {
			if user != hostUser {
				return true
			}
		}
	}
	return false
}

// setState is called with mu held.
func (l *libraries) setState() {
	if l.byInode == nil {
		return
	}
	var probed bool
	var failures []string
	for _, lib := range l.byInode {
		probed = probed || lib.probed
		if lib.failure != nil && !errors.Is(lib.failure, nvidia.ErrNotLibcuda) {
			failures = append(failures, lib.failure.Error())
		}
	}
	state, detail := event.SensorWaiting, "no libcuda is installed or in use; it is picked up when a process loads one"
	if probed {
		state, detail = event.SensorLive, "contexts, module loads and copies off the GPU"
	} else if len(failures) > 0 {
		state, detail = event.SensorOff, "nothing is probed"
	}
	if len(failures) > 0 {
		detail += fmt.Sprintf("; copies of libcuda that could not be probed: %d (%s)", len(failures), slices.Min(failures))
	}
	if stuck := max(l.scanners.stuck(stuckAfter), l.readers.stuck(stuckAfter)); stuck > 0 {
		detail += fmt.Sprintf("; workloads unseen because reading their files hangs: %d", stuck)
	}
	l.session.SetState(state, detail)
}

func (l *libraries) close() {
	l.mu.Lock()
	for _, lib := range l.byInode {
		l.upkeep.Go(lib.close)
	}
	l.byInode = nil
	l.mu.Unlock()
	waitBriefly(&l.upkeep)
	l.scanners.drain()
}
