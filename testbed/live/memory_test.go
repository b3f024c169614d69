package live

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/otelcol-gpusec/otelcol-gpusec/testbed/rig"
	"github.com/otelcol-gpusec/otelcol-gpusec/testbed/scene"
)

func TestManagedMemoryAndUVMCalls(t *testing.T) {
	s := newStage(t)
	collector := s.collect(rig.CollectorOptions{})
	s.play(plain(initCuda, scene.Alloc(7, 8192), scene.Alloc(2, 128*scene.MiB), scene.Call(3, "cuMemAlloc_v2", 2*scene.MiB),
		scene.Step{"prefetch", "1", "4096", "-1"},
		scene.Step{"prefetch", "1", "8192", "0"},
		scene.Step{"prefetch", "0", "65536", "0"}, // fails by its status field
	))
	all := s.finish(collector)

	// cuInit's semaphore pool is mapped too, and is no allocation.
	allocs := all.named("gpusec.memory.alloc").where("gpusec.memory.kind", "managed")
	assert.Equal(t, 9, allocs.sum("gpusec.count"))
	assert.Equal(t, 7*8192+256*scene.MiB, allocs.sum("gpusec.bytes"))
	assert.GreaterOrEqual(t, len(allocs), 2, "small and large allocations are summed apart")
	assert.Equal(t, 6*scene.MiB, all.named("gpusec.memory.map").sum("gpusec.bytes"))
	migrations := all.named("gpusec.memory.migrate")
	assert.Equal(t, 4096, migrations.where("gpusec.memory.direction", "device_to_host").sum("gpusec.bytes"))
	assert.Equal(t, 8192, migrations.where("gpusec.memory.direction", "host_to_device").sum("gpusec.bytes"))
}

func TestTheDriverIsPickedUpWhenItLoads(t *testing.T) {
	s := newStage(t)
	collector := s.collect(rig.CollectorOptions{NoDriver: true})
	assert.Regexp(t, `sensor uvm +waiting +NVIDIA's nvidia-uvm driver is not loaded`, collector.Printed())
	before := s.play(plain(initCuda, scene.Alloc(5, 4096), scene.Send("tcp", rig.Store, 1000)))[0]

	require.NoError(t, collector.LoadDriver())
	require.NoError(t, collector.WaitFor(s.ctx, `sensor uvm +live`))
	after := s.play(plain(initCuda, scene.Alloc(5, 4096)))[0]

	all := s.finish(collector)
	assert.Empty(t, all.of(before).named("gpusec.memory.alloc"))
	assert.Equal(t, 1000, all.of(before).named("gpusec.network.egress").sum("gpusec.bytes"), "the other sensors run")
	assert.Equal(t, 5, all.of(after).named("gpusec.memory.alloc").sum("gpusec.count"))
}

func TestTotalsAreExactUnderAFlood(t *testing.T) {
	const allocs, copies = 10_000, 200_000
	s := newStage(t)
	collector := s.collect(rig.CollectorOptions{Overlay: `receivers: {gpumemory: {flush_interval: 100ms}, gpucontext: {flush_interval: 100ms}}`})
	flood := plain(initCuda, scene.CopyToHost(copies, 3), scene.Alloc(allocs, 4096))
	containers := s.play(flood, flood, flood)
	all := s.finish(collector)
	for _, c := range containers {
		assert.Equal(t, allocs, all.of(c).named("gpusec.memory.alloc").sum("gpusec.count"))
		assert.Equal(t, 3*copies, all.of(c).named("gpusec.memory.copy").sum("gpusec.bytes"))
	}
	assert.Greater(t, len(all.named("gpusec.memory.copy")), len(containers), "tables were swapped in mid-flood")
}
