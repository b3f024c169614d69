package live

import (
	"bytes"
	"cmp"
	"debug/elf"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/opencontainers/runtime-spec/specs-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/otelcol-gpusec/otelcol-gpusec/testbed/rig"
	"github.com/otelcol-gpusec/otelcol-gpusec/testbed/scene"
)

func TestContextsAndCopies(t *testing.T) {
	s := newStage(t)
	collector := s.collect(rig.CollectorOptions{})
	s.play(plain(initCuda,
		scene.Call(5, "cuDevicePrimaryCtxRetain", 1), // only the first creates it
		scene.Call(1, "cuCtxCreate_v2", 9, 2),
		scene.Call(1, "cuCtxCreate_v3", 9, 9, 9, 3),
		scene.Call(1, "cuCtxCreate_v4", 9, 9, 4),
		scene.CopyToHost(3, 1000), scene.Call(2, "cuMemcpyDtoHAsync_v2", 0, 50),
	))
	all := s.finish(collector)
	assert.Equal(t, []string{"1", "2", "3", "4"}, all.named("gpusec.context.create").texts("gpusec.context.device"))
	assert.Equal(t, 3100, all.named("gpusec.memory.copy").where("gpusec.memory.direction", "device_to_host").sum("gpusec.bytes"))
}

// cubin has its program headers last, as nvcc writes them.
func cubin(t *testing.T) []byte {
	header := elf.Header64{Machine: 190, Shoff: 3000, Shnum: 4, Shentsize: 64, Phoff: 3256, Phnum: 2, Phentsize: 56}
	copy(header.Ident[:], elf.ELFMAG)
	image, err := binary.Append(nil, binary.LittleEndian, header)
	require.NoError(t, err)
	return append(image, bytes.Repeat([]byte{7}, 3256+2*56-len(image))...)
}

func ptx(size int) []byte {
	return []byte("//\n.version 8.0\n.target sm_90\n" + strings.Repeat("\n", size))[:size]
}

func TestModuleHashes(t *testing.T) {
	small, large := scene.Fatbin("small", 30_001), scene.Fatbin("large", 9*scene.MiB)
	// The kernel copies in pieces of 8192 bytes, and up to 4 MiB.
	tests := []struct {
		name, how, format string
		image             []byte
		mayBeUnhashed     bool
	}{
		{name: "fatbin", how: "heap", format: "fatbin", image: small},
		{name: "in a wrapper", how: "wrapped", format: "fatbin", image: small},
		{name: "overwritten on return", how: "reused", format: "fatbin", image: small},
		{name: "whole pieces", how: "reused", format: "fatbin", image: scene.Fatbin("x", 2*8192)},
		{name: "largest copy", how: "reused", format: "fatbin", image: scene.Fatbin("x", 4*scene.MiB)},
		{name: "cubin", how: "reused", format: "cubin", image: cubin(t)},
		{name: "ptx", how: "reused", format: "ptx", image: ptx(20_000)},
		{name: "ptx of whole pieces", how: "reused", format: "ptx", image: ptx(8192)},
		{name: "too large to copy", how: "heap", format: "fatbin", image: large},
		{name: "by name", how: "file", format: "ptx", image: ptx(500)},
		{name: "untouched mapping", how: "mapped", format: "fatbin", image: small, mayBeUnhashed: !kernelAtLeast(t, 6, 0)},
		{name: "too large and overwritten", how: "reused", format: "fatbin", image: large, mayBeUnhashed: true},
	}
	s := newStage(t)
	collector := s.collect(rig.CollectorOptions{})
	var containers []played
	for _, test := range tests {
		c := plain(initCuda, scene.Load(test.how, "module"))
		if test.how == "file" || len(test.image) > 4*scene.MiB {
			c = plain(initCuda, scene.Load(test.how, "module"), lingerForReader())
		}
		c.Files = map[string][]byte{"/app/module": test.image}
		containers = append(containers, s.play(c)...)
	}
	all := s.finish(collector)
	for i, test := range tests {
		loads := all.of(containers[i]).named("gpusec.module.load")
		require.Len(t, loads, 1, test.name)
		if reason := loads[0].text("gpusec.module.unhashed_reason"); test.mayBeUnhashed && reason != "" {
			assert.Empty(t, loads[0].text("gpusec.module.hash"), test.name)
			continue
		}
		assert.Equal(t, scene.Hash(test.image), loads[0].text("gpusec.module.hash"), "%s: %v", test.name, loads[0].AsRaw())
		assert.Equal(t, test.format, loads[0].text("gpusec.module.format"), test.name)
	}
}

// lingerForReader keeps the process for as long as the stand-in's cuInit gives the collector.
func lingerForReader() scene.Step {
	return scene.Step{"sleep", cmp.Or(os.Getenv("STANDIN_INIT_MS"), "500")}
}

func kernelAtLeast(t *testing.T, major, minor int) bool {
	release, err := os.ReadFile("/proc/sys/kernel/osrelease")
	require.NoError(t, err)
	var running [2]int
	_, err = fmt.Sscanf(string(release), "%d.%d", &running[0], &running[1])
	require.NoError(t, err)
	return slices.Compare(running[:], []int{major, minor}) >= 0
}

func TestLibcudaIsFoundWhereverItIs(t *testing.T) {
	s := newStage(t)
	collector := s.collect(rig.CollectorOptions{})
	for _, path := range []string{"/srv/my libs/libcuda.so.550.163.01", "/app/libharmless.so"} {
		c := plain(scene.Init(path), scene.CopyToHost(4, 100))
		c.Libcuda = path
		s.play(c)
	}
	assert.Equal(t, []string{"400", "400"}, s.finish(collector).named("gpusec.memory.copy").texts("gpusec.bytes"))
}

func TestAnImagesLibcudaIsProbedOnceAndLetGo(t *testing.T) {
	s := newStage(t)
	layer, empty := filepath.Join(s.Dir, "layer"), filepath.Join(s.Dir, "empty")
	library, err := os.ReadFile(filepath.Join(bin, "testbed/libcuda.so.1"))
	require.NoError(t, errors.Join(err, os.Mkdir(layer, 0o755), os.Mkdir(empty, 0o755)))
	require.NoError(t, os.WriteFile(filepath.Join(layer, "libcuda.so.1"), library, 0o755))

	collector := s.collect(rig.CollectorOptions{})
	// Each container has an overlay of its own, in which stat() shows the same file as another.
	c := plain(scene.Init("/image/libcuda.so.1"), lingerForReader(), scene.CopyToHost(10, 100))
	c.Mounts = []specs.Mount{{Destination: "/image", Type: "overlay", Source: "overlay", Options: []string{"lowerdir=" + layer + ":" + empty}}}
	containers := s.play(c, c, c)

	held := func() int {
		links, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", collector.PID))
		return len(slices.DeleteFunc(links, func(link string) bool {
			target, _ := os.Readlink(link)
			return !strings.Contains(target, "libcuda.so.1")
		}))
	}
	assert.Equal(t, 1, held())
	s.eventually("the library is let go", func() bool { return held() == 0 })
	all := s.finish(collector)
	for _, container := range containers {
		assert.Equal(t, 10, all.of(container).named("gpusec.memory.copy").sum("gpusec.count"))
	}
}

func TestAWorkloadOlderThanTheCollectorIsWatched(t *testing.T) {
	s := newStage(t)
	running := s.start(plain(initCuda, scene.Serve("8001", 1, 0), scene.Serve("8002", 1, 0),
		scene.CopyToHost(3, 100), scene.Alloc(2, 4096), scene.Send("tcp", rig.Store, 5000)))
	s.request("8001")
	collector := s.collect(rig.CollectorOptions{})
	require.NoError(t, collector.WaitFor(s.ctx, `sensor cuda +live`))
	s.request("8002")
	c := s.wait(running)

	own := s.finish(collector).of(c).where("process.pid", fmt.Sprint(c.pid)).where("process.executable.path", rig.WorkloadPath)
	assert.Equal(t, 300, own.named("gpusec.memory.copy").sum("gpusec.bytes"))
	assert.Equal(t, 2, own.named("gpusec.memory.alloc").sum("gpusec.count"))
	assert.Equal(t, 5000, own.named("gpusec.network.egress").sum("gpusec.bytes"))
}

func TestUprobesCanBeTurnedOff(t *testing.T) {
	s := newStage(t)
	collector := s.collect(rig.CollectorOptions{Overlay: `receivers: {gpucontext: {uprobes: false}}`})
	s.play(plain(initCuda, scene.CopyToHost(1, 100), scene.Alloc(1, 4096)))
	all := s.finish(collector)
	assert.Regexp(t, `sensor cuda +off +uprobes is false`, collector.Printed())
	assert.Empty(t, all.named("gpusec.memory.copy"))
	assert.Len(t, all.named("gpusec.memory.alloc"), 1)
}

func TestAFloodOfCallsIsDeliveredOrCounted(t *testing.T) {
	const calls = 100_000
	s := newStage(t)
	collector := s.collect(rig.CollectorOptions{})
	// While the collector is stopped, the ring overflows.
	running := s.start(plain(initCuda, scene.Serve("8001", 1, 0), scene.Call(calls, "cuCtxCreate_v2")))
	require.NoError(t, collector.WaitFor(s.ctx, `sensor cuda +live`))
	collector.Signal(syscall.SIGSTOP)
	defer collector.Signal(syscall.SIGCONT)
	s.request("8001")
	c := s.wait(running)
	collector.Signal(syscall.SIGCONT)

	all := s.recorded(collector)
	lost := all.where("gpusec.sensor.name", "cuda").sum("gpusec.sensor.lost")
	assert.Positive(t, lost)
	assert.Equal(t, calls, lost+len(all.named("gpusec.context.create")))
	assert.Len(t, all.of(c).named("gpusec.container.stop"), 1, "process records have their own ring")
	assert.Contains(t, collector.Printed(), "events lost")
}
