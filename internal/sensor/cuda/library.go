package cuda

import (
	"io/fs"
	"os"
	"sync"
	"time"

	"github.com/cilium/ebpf/link"
)

// library is one inode of libcuda.
type library struct {
	// io is held for all work on the file, which may hang with its filesystem. So it is only ever
	// waited for on a goroutine that nothing else waits for.
	io     sync.Mutex
	handle *os.File    // nil once closed
	info   fs.FileInfo // when the probes were placed
	links  []link.Link

	// These belong to libraries.mu.
	tenant  string
	users   map[string]time.Time // when each came, by process key
	usedAt  time.Time
	probed  bool
	failure error
}

// refresh places the probes, or places them afresh if the library was overwritten in place: their
// old offsets would now be in the middle of other instructions. It calls done if it did either.
func (lib *library) refresh(p *probes, done func(error)) {
	if !lib.io.TryLock() {
		return
	}
	defer lib.io.Unlock()
	if lib.handle == nil {
		return
	}
	info, err := lib.handle.Stat()
	if lib.info != nil && (err != nil || info.Size() == lib.info.Size() && info.ModTime().Equal(lib.info.ModTime())) {
		return
	}
	detach(lib.links)
	lib.info, lib.links = info, nil
	if err == nil {
		lib.links, err = p.attach(lib.handle)
	}
	done(err)
}

func (lib *library) close() {
	lib.io.Lock()
	defer lib.io.Unlock()
	detach(lib.links)
	_ = lib.handle.Close()
	lib.handle = nil
}
