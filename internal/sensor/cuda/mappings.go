package cuda

import (
	"fmt"
	"os"
	"slices"
	"strconv"

	"github.com/prometheus/procfs"

	"github.com/otelcol-gpusec/otelcol-gpusec/internal/nvidia"
	"github.com/otelcol-gpusec/otelcol-gpusec/internal/safefile"
)

const maxLibrarySize = 1 << 30

func procPath(pid int64, name string) string {
	return "/proc/" + strconv.FormatInt(pid, 10) + "/" + name
}

func readMappings(pid int64) ([]*procfs.ProcMap, error) {
	process, err := procfs.NewProc(int(pid))
	if err != nil {
		return nil, err
	}
	return process.ProcMaps()
}

// libraryCandidates returns the process's executable file mappings that may be libcuda: those
// that are named so or, if there is none and anyName is set, all of them.
func libraryCandidates(pid int64, anyName bool) []*procfs.ProcMap {
	mappings, _ := readMappings(pid) // a process that is gone makes no more calls
	mappings = slices.DeleteFunc(mappings, func(m *procfs.ProcMap) bool { return m.Inode == 0 || !m.Perms.Execute })
	named := slices.DeleteFunc(slices.Clone(mappings), func(m *procfs.ProcMap) bool { return !nvidia.IsLibcudaName(m.Pathname) })
	if len(named) == 0 && anyName {
		return mappings
	}
	return named
}

// openMapped opens the very file that is mapped, wherever it lies and even if it was deleted.
func openMapped(pid int64, m *procfs.ProcMap) (*os.File, error) {
	return safefile.Open(procPath(pid, fmt.Sprintf("map_files/%x-%x", m.StartAddr, m.EndAddr)), maxLibrarySize)
}

// inLoadedObject reports whether the address lies in a read-only part of a program or shared library.
func inLoadedObject(pid int64, address uint64) bool {
	mappings, _ := readMappings(pid)
	i := slices.IndexFunc(mappings, func(m *procfs.ProcMap) bool {
		return uint64(m.StartAddr) <= address && address < uint64(m.EndAddr)
	})
	if i < 0 || mappings[i].Inode == 0 || mappings[i].Perms.Write {
		return false
	}
	return slices.ContainsFunc(mappings, func(m *procfs.ProcMap) bool {
		return m.Perms.Execute && m.Dev == mappings[i].Dev && m.Inode == mappings[i].Inode
	})
}
