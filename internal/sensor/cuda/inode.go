package cuda

import (
	"errors"
	"os"
	"sync"
	"unsafe"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"

	"github.com/otelcol-gpusec/otelcol-gpusec/internal/sensor"
	"github.com/otelcol-gpusec/otelcol-gpusec/internal/sensor/bpf"
)

// inodeID is the kernel's address of an inode. It is unique for as long as the file is held.
type inodeID uint64

// inodeFinder names the inode that a uprobe on a file would bind to.
type inodeFinder struct {
	program *ebpf.Program
	mu      sync.Mutex // the answer comes back in a global variable
	answer  *ebpf.Variable
}

func loadInodeFinder(s *sensor.Session) (*inodeFinder, error) {
	name := bpf.InodeProgByHelper
	object, err := s.Load(bpf.LoadInode, sensor.Without(bpf.InodeProgByTree))
	if err != nil {
		name = bpf.InodeProgByTree
		if object, err = s.Load(bpf.LoadInode, sensor.Without(bpf.InodeProgByHelper)); err != nil {
			return nil, err
		}
	}
	return &inodeFinder{program: object.Programs[name], answer: object.Variables[bpf.InodeVarInode]}, nil
}

func (f *inodeFinder) find(file *os.File) (inodeID, error) {
	mapping, err := unix.Mmap(int(file.Fd()), 0, 1, unix.PROT_NONE, unix.MAP_PRIVATE)
	if err != nil {
		return 0, err
	}
	defer func() { _ = unix.Munmap(mapping) }()
	address := uint64(uintptr(unsafe.Pointer(unsafe.SliceData(mapping))))
	f.mu.Lock()
	defer f.mu.Unlock()
	// The look-up fails when another of our threads is changing the address space.
	for range 1000 {
		found, err := f.program.Run(&ebpf.RunOptions{Context: address})
		if err != nil {
			return 0, err
		}
		if found != 0 {
			var id inodeID
			err := f.answer.Get(&id)
			return id, err
		}
	}
	return 0, errors.New("the kernel could not name the file's inode")
}
