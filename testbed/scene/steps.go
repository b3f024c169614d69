// Package scene scripts what the stand-in workload does. Scenes are harmless imitations of what a
// defender would observe: no module holds code, and only zeros are sent.
package scene

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"slices"
	"strings"

	"github.com/otelcol-gpusec/otelcol-gpusec/testbed/rig"
)

// MiB is a mebibyte.
const MiB = 1 << 20

// Step is part of the workload's command line.
type Step []string

func step(format string, args ...any) Step { return strings.Fields(fmt.Sprintf(format, args...)) }

// Args is the command line that takes the steps in order.
func Args(steps ...Step) []string {
	return append([]string{rig.WorkloadPath}, slices.Concat(steps...)...)
}

// Init loads a libcuda and calls cuInit.
func Init(libcuda string) Step { return Step{"init", libcuda} }

// Call calls a function count times, with a place for its result and then these arguments.
func Call(count int, function string, args ...int) Step {
	args = append(args, 0, 0, 0, 0)
	return step("repeat %d %s %d %d %d %d", count, function, args[0], args[1], args[2], args[3])
}

// Alloc allocates managed memory.
func Alloc(count, size int) Step { return Call(count, "cuMemAllocManaged", size) }

// CopyToHost copies off the GPU.
func CopyToHost(count, size int) Step { return Call(count, "cuMemcpyDtoH_v2", 0, size) }

// Load loads a module: from the "heap", "wrapped", from a buffer that is "reused" at once, from a
// "mapped" file, or by "file" name.
func Load(how, path string) Step { return Step{"load", how, path} }

// Send sends to a peer by "tcp", "sendfile" or "udp".
func Send(how, peer string, size int) Step {
	return step("send %s %s %d %d", how, peer, rig.Port, size)
}

// Serve answers that many clients on a port, each with size bytes.
func Serve(port string, clients, size int) Step {
	return step("serve %s %s %d %d", rig.ContainerAddress, port, clients, size)
}

// Sleep pauses.
func Sleep(milliseconds int) Step { return step("sleep %d", milliseconds) }

// Fork makes a child take the remaining steps.
func Fork() Step { return Step{"fork"} }

// Fatbin returns size bytes with a fatbin's header. The name makes its hash differ from others'.
func Fatbin(name string, size int) []byte {
	const headerSize = 16
	image := binary.LittleEndian.AppendUint64([]byte{0x50, 0xed, 0x55, 0xba, 1, 0, headerSize, 0}, uint64(size-headerSize))
	return append(image, bytes.Repeat([]byte(name), size/len(name)+1)...)[:size]
}
