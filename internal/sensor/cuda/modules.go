package cuda

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/otelcol-gpusec/otelcol-gpusec/internal/cache"
	"github.com/otelcol-gpusec/otelcol-gpusec/internal/event"
	"github.com/otelcol-gpusec/otelcol-gpusec/internal/nvidia"
	"github.com/otelcol-gpusec/otelcol-gpusec/internal/safefile"
	"github.com/otelcol-gpusec/otelcol-gpusec/internal/sensor"
	"github.com/otelcol-gpusec/otelcol-gpusec/internal/sensor/bpf"
)

const (
	// maxCallsInFlight bounds the images being put together, each of at most 4 MiB.
	maxCallsInFlight = 64
	// checkedPrefix is how much of an incomplete copy is kept to check a later read against.
	checkedPrefix = 8192
)

var (
	errChanged    = errors.New("the image changed before it could be read")
	errUnverified = errors.New("the image was not in memory during the call")
	errBacklog    = errors.New("too many images were waiting to be read")
)

// call identifies one call of a loader.
type call struct {
	thread uint32
	time   uint64
}

// modules reports each module load with its hash, or with the reason why it has none.
type modules struct {
	session *sensor.Session
	copies  *cache.LRU[call, []byte]
	readers *workers
}

func reportModules(s *sensor.Session, readers *workers) {
	m := &modules{session: s, copies: cache.New[call, []byte](maxCallsInFlight, nil), readers: readers}
	s.Handle(bpf.KIND_MODULE_CHUNK, m.onChunk)
	s.Handle(bpf.KIND_MODULE_IMAGE, m.onImage)
	s.Handle(bpf.KIND_MODULE_FILE, m.onFile)
}

func (m *modules) onChunk(raw []byte) {
	chunk := sensor.As[bpf.ChunkRecord](raw)
	id := call{chunk.Header.Thread, chunk.Header.Time}
	if copied, _ := m.copies.Get(id); len(copied) == int(chunk.Offset) {
		m.copies.Add(id, append(copied, chunk.Data[:chunk.Len]...))
	}
}

func (m *modules) onImage(raw []byte) {
	record := sensor.As[bpf.ImageRecord](raw)
	e := identify(m.session, record.Header)
	id := call{record.Header.Thread, record.Header.Time}
	copied, _ := m.copies.Peek(id)
	m.copies.Remove(id)

	image, err := nvidia.IdentifyImage(bytes.NewReader(copied))
	if !errors.Is(err, nvidia.ErrUnreadable) {
		m.emit(e, event.ModuleLoad{HashSource: event.HashFromCall}, image, err)
		return
	}
	prefix := bytes.Clone(copied[:min(len(copied), checkedPrefix)])
	m.later(e, event.ModuleLoad{HashSource: event.HashFromMemory}, func() (nvidia.Image, error) {
		return readFromProcess(record, prefix)
	})
}

func (m *modules) onFile(raw []byte) {
	record := sensor.As[bpf.ModuleFileRecord](raw)
	e := identify(m.session, record.Header)
	name := unix.ByteSliceToString(record.Path[:])
	calledAt := sensor.BootTime().Add(e.Uptime)
	m.later(e, event.ModuleLoad{HashSource: event.HashFromFile, Path: name}, func() (nvidia.Image, error) {
		return readFromFile(e.Process.PID, name, calledAt)
	})
}

func (m *modules) later(e event.Event, load event.ModuleLoad, read func() (nvidia.Image, error)) {
	queued := m.readers.try(tenantOf(e.Process, e.Workload), func() {
		image, err := read()
		m.emit(e, load, image, err)
	})
	if !queued {
		m.emit(e, load, nvidia.Image{}, errBacklog)
	}
}

func (m *modules) emit(e event.Event, load event.ModuleLoad, image nvidia.Image, err error) {
	load.Format = image.Format
	if err != nil {
		load.HashSource, load.UnhashedReason = "", err.Error()
	} else {
		load.Hash, load.Size = image.Hash, image.Size
	}
	e.Detail = load
	m.session.Emit(e)
}

// memory is a process's address space, from one address on.
type memory struct {
	file *os.File
	base uint64
}

func (m memory) ReadAt(p []byte, offset int64) (int, error) {
	return m.file.ReadAt(p, int64(m.base)+offset)
}

func (m memory) holds(expected []byte, offset int64) bool {
	found := make([]byte, len(expected))
	n, _ := m.ReadAt(found, offset)
	return bytes.Equal(found[:n], expected)
}

// readFromProcess hashes an image that the probe could not copy whole. The caller may have freed
// it since, so the hash counts only if what the probe did take is still there afterwards.
func readFromProcess(record *bpf.ImageRecord, prefix []byte) (nvidia.Image, error) {
	pid := int64(record.Header.Who.Pid)
	file, err := os.Open(procPath(pid, "mem"))
	if err != nil {
		return nvidia.Image{}, nvidia.ErrUnreadable
	}
	defer file.Close()
	process := memory{file: file, base: record.Address}
	image, err := nvidia.IdentifyImage(process)
	if err != nil {
		return image, err
	}
	if !process.holds(prefix, 0) {
		return image, errChanged
	}
	// Only a binary image is sampled along its length.
	verified := false
	var unread [len(record.Samples[0])]byte
	for i, sample := range record.Samples {
		if record.SampleStride == 0 || sample == unread {
			continue
		}
		if !process.holds(sample[:], int64(i)*int64(record.SampleStride)) {
			return image, errChanged
		}
		verified = true
	}
	if !verified && !inLoadedObject(pid, record.Address) {
		return image, errUnverified
	}
	return image, nil
}

// readFromFile hashes a file as the process names it, unless it changed after the call.
func readFromFile(pid int64, name string, calledAt time.Time) (nvidia.Image, error) {
	if !path.IsAbs(name) {
		var err error
		if name, err = absolute(pid, name); err != nil {
			return nvidia.Image{}, err
		}
	}
	file, err := safefile.OpenInRoot(procPath(pid, "root"), name, nvidia.MaxImageSize)
	if err != nil {
		return nvidia.Image{}, err
	}
	defer file.Close()
	var stat syscall.Stat_t
	if err := syscall.Fstat(int(file.Fd()), &stat); err != nil {
		return nvidia.Image{}, err
	}
	image, err := nvidia.IdentifyFile(file, stat.Size)
	if err != nil {
		return image, err
	}
	size := stat.Size
	if err := syscall.Fstat(int(file.Fd()), &stat); err != nil {
		return image, err
	}
	if stat.Size != size || time.Unix(stat.Ctim.Unix()).After(calledAt) {
		return image, errChanged
	}
	return image, nil
}

// absolute puts the process's working directory, as seen from its own root, before a name.
func absolute(pid int64, name string) (string, error) {
	cwd, err := os.Readlink(procPath(pid, "cwd"))
	if err != nil {
		return "", err
	}
	root, err := os.Readlink(procPath(pid, "root"))
	if err != nil {
		return "", err
	}
	within, ok := strings.CutPrefix(cwd, root)
	if !ok {
		return "", fmt.Errorf("the working directory %s is outside the process's root", cwd)
	}
	return "/" + within + "/" + name, nil
}
