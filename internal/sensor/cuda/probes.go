package cuda

import (
	"debug/elf"
	"fmt"
	"os"
	"runtime"
	"sync"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/features"
	"github.com/cilium/ebpf/link"
	"golang.org/x/sys/unix"

	"github.com/otelcol-gpusec/otelcol-gpusec/internal/nvidia"
	"github.com/otelcol-gpusec/otelcol-gpusec/internal/safefile"
	"github.com/otelcol-gpusec/otelcol-gpusec/internal/sensor"
	"github.com/otelcol-gpusec/otelcol-gpusec/internal/sensor/bpf"
)

// programs maps each watched function to the program that knows its arguments.
// A library that lacks one is not at fault: they differ between drivers.
var programs = map[string]string{
	"cuDevicePrimaryCtxRetain": bpf.CudaProgOnPrimaryContext,
	"cuCtxCreate":              bpf.CudaProgOnContext,
	"cuCtxCreate_v2":           bpf.CudaProgOnContext,
	"cuCtxCreate_v3":           bpf.CudaProgOnContextV3,
	"cuCtxCreate_v4":           bpf.CudaProgOnContextV4,

	"cuModuleLoadData":      bpf.CudaProgOnModuleImage,
	"cuModuleLoadDataEx":    bpf.CudaProgOnModuleImage,
	"cuModuleLoadFatBinary": bpf.CudaProgOnModuleImage,
	"cuLibraryLoadData":     bpf.CudaProgOnModuleImage,
	"cuModuleLoad":          bpf.CudaProgOnModuleFile,
	"cuLibraryLoadFromFile": bpf.CudaProgOnModuleFile,

	"cuMemcpyDtoH_v2":           bpf.CudaProgOnCopyToHost,
	"cuMemcpyDtoH_v2_ptds":      bpf.CudaProgOnCopyToHost,
	"cuMemcpyDtoHAsync_v2":      bpf.CudaProgOnCopyToHost,
	"cuMemcpyDtoHAsync_v2_ptsz": bpf.CudaProgOnCopyToHost,
}

var machine = map[string]elf.Machine{"amd64": elf.EM_X86_64, "arm64": elf.EM_AARCH64}[runtime.GOARCH]

// probes are the loaded programs, ready to be attached to any copy of libcuda.
type probes struct {
	object *sensor.Object
	multi  bool // one link per program, which detaches far faster than one per function
}

func loadProbes(s *sensor.Session) (*probes, error) {
	p := &probes{multi: features.HaveBPFLinkUprobeMulti() == nil}
	variant := func(sleepable bool) sensor.Option {
		return func(spec *ebpf.CollectionSpec) error {
			for name, program := range spec.Programs {
				if p.multi {
					program.AttachType = ebpf.AttachTraceUprobeMulti
				}
				if sleepable && (name == bpf.CudaProgOnModuleImage || name == bpf.CudaProgOnModuleFile) {
					program.Flags |= unix.BPF_F_SLEEPABLE
				}
			}
			return sensor.Set(bpf.CudaVarMayFault, sleepable)(spec)
		}
	}
	var err error
	if p.object, err = s.Load(bpf.LoadCuda, variant(true)); err != nil {
		p.object, err = s.Load(bpf.LoadCuda, variant(false))
	}
	return p, err
}

// attach probes every user of the file's inode.
func (p *probes) attach(handle *os.File) ([]link.Link, error) {
	file, err := safefile.Open(safefile.Path(handle), maxLibrarySize)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	functions, err := nvidia.ReadLibcuda(file, machine, func(name string) bool { return programs[name] != "" })
	if err != nil {
		return nil, err
	}
	// Names that share an address, as folded functions do, would count every call twice.
	programAt := map[uint64]string{}
	for name, function := range functions {
		offset := function.Offset + probeOffset(machine, function.Prologue)
		if other, taken := programAt[offset]; taken && other != programs[name] {
			return nil, fmt.Errorf("%s shares its code with a function that takes other arguments", name)
		}
		programAt[offset] = programs[name]
	}
	offsets := map[string][]uint64{}
	for offset, program := range programAt {
		offsets[program] = append(offsets[program], offset)
	}

	library, err := link.OpenExecutable(safefile.Path(file))
	if err != nil {
		return nil, err
	}
	var links []link.Link
	for program, offsets := range offsets {
		added, err := p.attachProgram(library, p.object.Programs[program], offsets)
		links = append(links, added...)
		if err != nil {
			detach(links)
			return nil, err
		}
	}
	return links, nil
}

func (p *probes) attachProgram(library *link.Executable, program *ebpf.Program, offsets []uint64) ([]link.Link, error) {
	if p.multi {
		attached, err := library.UprobeMulti(nil, program, &link.UprobeMultiOptions{Addresses: offsets})
		if err != nil {
			return nil, err
		}
		return []link.Link{attached}, nil
	}
	var links []link.Link
	for _, offset := range offsets {
		attached, err := library.Uprobe("", program, &link.UprobeOptions{Address: offset})
		if err != nil {
			return links, err
		}
		links = append(links, attached)
	}
	return links, nil
}

// detach closes the links side by side, since each waits for a grace period.
func detach(links []link.Link) {
	var done sync.WaitGroup
	for _, attached := range links {
		done.Go(func() { _ = attached.Close() })
	}
	done.Wait()
}
