package cuda

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"sync"
	"time"

	"github.com/cilium/ebpf/link"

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

	maxLibraries = 512
	maxPerTenant = 16

	// hostUser stands in a library's users for its being installed on the host.
	hostUser = ""
)

// library is one inode of libcuda.
type library struct {
	file    *os.File
	info    fs.FileInfo // when the probes were placed
	links   []link.Link
	failure error // why it has no probes
	tenant  string
	users   map[string]bool // by process key
	usedAt  time.Time
}

// libraries keeps every copy of libcuda that is in use probed, once.
type libraries struct {
	session *sensor.Session
	probes  *probes

	mu      sync.Mutex
	inodes  *inodeFinder
	byInode map[inodeID]*library // nil once closed
}

func followLibraries(s *sensor.Session) error {
	l := &libraries{session: s, byInode: map[inodeID]*library{}}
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

	scanners := startWorkers(s, 2)
	s.Handle(bpf.KIND_LIBRARY, func(raw []byte) {
		e := identify(s, *sensor.As[bpf.Header](raw))
		if !scanners.try(tenantOf(e.Process, e.Workload), func() { l.scan(e.Process, e.Workload, true) }) {
			s.Lose(1)
		}
	})
	report := syscalls.Variables[bpf.SyscallVarReportLibraries]
	s.OnClose(func() { _ = report.Set(false) })
	if err := report.Set(true); err != nil {
		return err
	}

	running := s.Running()
	scanners.try(hostUser, func() {
		for i := range running {
			l.scan(running[i].Process, running[i].Workload, false)
		}
	})
	l.sweep()
	s.Every(sweepInterval, l.sweep)
	return nil
}

// scan probes the libcuda that a process has mapped.
func (l *libraries) scan(process event.Process, workload *event.Workload, anyName bool) {
	tenant := tenantOf(process, workload)
	for _, mapping := range libraryCandidates(process.PID, anyName) {
		file, err := openMapped(process.PID, mapping)
		if err == nil {
			l.use(file, process.Key, tenant, nvidia.IsLibcudaName(mapping.Pathname))
		} else if !errors.Is(err, fs.ErrNotExist) && nvidia.IsLibcudaName(mapping.Pathname) {
			l.session.Lose(1)
		}
	}
}

// use takes over the file. One that is not named libcuda is only a guess, and no loss if it is not.
func (l *libraries) use(file *os.File, user, tenant string, named bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	lib, err := l.findOrAttach(file, tenant, named)
	if lib == nil || lib.file != file {
		_ = file.Close()
	}
	if err != nil && named {
		l.session.Lose(1)
	}
	if lib != nil {
		lib.users[user], lib.usedAt = true, time.Now()
		l.setState()
	}
}

func (l *libraries) findOrAttach(file *os.File, tenant string, named bool) (*library, error) {
	if l.byInode == nil {
		return nil, nil
	}
	id, err := l.inodes.find(file)
	if err != nil {
		return nil, err
	}
	if lib := l.byInode[id]; lib != nil {
		l.reattachIfRewritten(lib)
		return lib, nil
	}
	owned := 0
	for _, lib := range l.byInode {
		if lib.tenant == tenant {
			owned++
		}
	}
	if len(l.byInode) >= maxLibraries || owned >= maxPerTenant {
		return nil, errors.New("too many copies of libcuda")
	}
	lib := &library{file: file, tenant: tenant, users: map[string]bool{}}
	l.attach(lib)
	// A named file is kept even without probes, so that it is read only once and shows in the status.
	if lib.failure != nil && !named {
		return nil, nil
	}
	l.byInode[id] = lib
	return lib, nil
}

func (l *libraries) attach(lib *library) {
	if lib.info, lib.failure = lib.file.Stat(); lib.failure == nil {
		lib.links, lib.failure = l.probes.attach(lib.file)
	}
}

// reattachIfRewritten guards against a library overwritten in place, whose old offsets would now
// be in the middle of other instructions.
func (l *libraries) reattachIfRewritten(lib *library) {
	now, err := lib.file.Stat()
	if err != nil || lib.info != nil && now.Size() == lib.info.Size() && now.ModTime().Equal(lib.info.ModTime()) {
		return
	}
	detach(lib.links)
	lib.links = nil
	l.attach(lib)
}

// sweep keeps the host's libraries probed, and lets go of those that nobody uses.
func (l *libraries) sweep() {
	began := time.Now()
	l.mu.Lock()
	inUse := len(l.byInode) > 0
	for _, lib := range l.byInode {
		delete(lib.users, hostUser)
	}
	l.mu.Unlock()

	root := l.session.Scope().Root
	for _, path := range nvidia.HostLibcudas(root) {
		if file, err := safefile.OpenInRoot(root, path, maxLibrarySize); err == nil {
			l.use(file, hostUser, hostUser, true)
		}
	}
	running := map[string]bool{hostUser: true}
	if inUse {
		for _, process := range l.session.Running() {
			running[process.Key] = true
		}
	}

	l.mu.Lock()
	defer l.mu.Unlock()
	for id, lib := range l.byInode {
		l.reattachIfRewritten(lib)
		if lib.usedAt.After(began) {
			continue // its newest user may be missing from the list
		}
		for user := range lib.users {
			if running[user] {
				lib.usedAt = began
			} else {
				delete(lib.users, user)
			}
		}
		if time.Since(lib.usedAt) > unusedFor {
			lib.close()
			delete(l.byInode, id)
		}
	}
	l.setState()
}

func (l *libraries) setState() {
	var probed, failed int
	var failure error
	for _, lib := range l.byInode {
		if lib.failure == nil {
			probed++
		} else if !errors.Is(lib.failure, nvidia.ErrNotLibcuda) {
			failed++
			if failure == nil || lib.failure.Error() < failure.Error() {
				failure = lib.failure // the same one each time, so that the status holds still
			}
		}
	}
	state, detail := event.SensorLive, "contexts, module loads and copies off the GPU"
	if probed == 0 {
		state, detail = event.SensorWaiting, "no libcuda is installed or in use; it is picked up when a process loads one"
	}
	if failed > 0 {
		if probed == 0 {
			state, detail = event.SensorOff, "nothing is probed"
		}
		detail += fmt.Sprintf("; copies of libcuda that could not be probed: %d (%v)", failed, failure)
	}
	l.session.SetState(state, detail)
}

func (l *libraries) close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	var done sync.WaitGroup
	for _, lib := range l.byInode {
		done.Go(lib.close)
	}
	done.Wait()
	l.byInode = nil
}

func (lib *library) close() {
	detach(lib.links)
	_ = lib.file.Close()
}
