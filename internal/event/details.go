package event

import (
	"net/netip"
	"strconv"
	"strings"

	"go.opentelemetry.io/collector/pdata/pcommon"
)

// Direction says which way GPU memory moved.
type Direction string

// The directions.
const (
	DeviceToHost Direction = "device_to_host"
	HostToDevice Direction = "host_to_device"
)

func (d Direction) phrase() string {
	if d == DeviceToHost {
		return " off the GPU"
	}
	return " to the GPU"
}

// ManagedAlloc is a sum of managed-memory allocations of like size.
type ManagedAlloc struct{}

func (ManagedAlloc) Name() Name        { return NameAlloc }
func (ManagedAlloc) put(m pcommon.Map) { m.PutStr(keyMemoryKind, "managed") }
func (ManagedAlloc) phrase(s Sum) string {
	return "allocated " + Size(s.Bytes) + " of managed memory in " + calls(s.Count)
}

// Map is a sum of address ranges set up for device or pinned memory.
type Map struct{}

func (Map) Name() Name      { return NameMap }
func (Map) put(pcommon.Map) {}
func (Map) phrase(s Sum) string {
	return "set up " + Size(s.Bytes) + " of GPU address space in " + calls(s.Count)
}

// Migrate is a sum of migrations that the process asked for.
type Migrate struct{ Direction Direction }

func (Migrate) Name() Name { return NameMigrate }
func (d Migrate) phrase(s Sum) string {
	return "migrated " + Size(s.Bytes) + d.Direction.phrase() + " in " + calls(s.Count)
}

func (d Migrate) put(m pcommon.Map) {
	m.PutStr(keyDirection, string(d.Direction))
	m.PutStr(keyCause, "requested")
}

// Copy is a sum of copy calls, counted as requested.
type Copy struct{ Direction Direction }

func (Copy) Name() Name          { return NameCopy }
func (d Copy) put(m pcommon.Map) { m.PutStr(keyDirection, string(d.Direction)) }
func (d Copy) phrase(s Sum) string {
	return "copied " + Size(s.Bytes) + d.Direction.phrase() + " in " + calls(s.Count)
}

// ContextCreate is a request for a CUDA context. Device is the ordinal that the process used.
type ContextCreate struct{ Device int64 }

func (ContextCreate) Name() Name { return NameContextCreate }
func (d ContextCreate) phrase(Sum) string {
	return "asked for a CUDA context on device " + strconv.FormatInt(d.Device, 10)
}

func (d ContextCreate) put(m pcommon.Map) {
	m.PutStr(keyContextSource, "cuda")
	m.PutInt(keyContextDevice, d.Device)
}

// HashSource says where the hashed bytes of a module came from.
type HashSource string

// The hash sources.
const (
	HashFromCall   HashSource = "call"   // copied while the loader was being called
	HashFromMemory HashSource = "memory" // read from the process just afterwards
	HashFromFile   HashSource = "file"
)

// ModuleLoad is a request to load GPU code. It has either a Hash or an UnhashedReason.
type ModuleLoad struct {
	Hash           string
	HashSource     HashSource
	UnhashedReason string
	Format         string
	Size           int64
	Path           string
}

func (ModuleLoad) Name() Name { return NameModuleLoad }
func (d ModuleLoad) phrase(Sum) string {
	if d.Hash == "" {
		return "loaded a GPU module, unhashed: " + d.UnhashedReason
	}
	return "loaded GPU module " + shortHash(d.Hash) + " (" + d.Format + ", " + Size(d.Size) + ")"
}

func (d ModuleLoad) put(m pcommon.Map) {
	putText(m, keyModuleHash, d.Hash)
	putText(m, keyHashSource, string(d.HashSource))
	putText(m, keyUnhashedReason, d.UnhashedReason)
	putText(m, keyModuleFormat, d.Format)
	putNonZero(m, keyModuleSize, d.Size)
	putText(m, keyFilePath, d.Path)
}

// ContainerStart is the exec of a container's first process.
type ContainerStart struct{}

func (ContainerStart) Name() Name        { return NameContainerStart }
func (ContainerStart) phrase(Sum) string { return "started" }
func (ContainerStart) put(pcommon.Map)   {}

// ContainerStop is the exit of a container's first process.
type ContainerStop struct{ Exit }

func (ContainerStop) Name() Name { return NameContainerStop }
func (d ContainerStop) phrase(Sum) string {
	return "stopped with code " + strconv.FormatInt(d.Code, 10)
}

// Exec is a program being started. Args are already masked.
type Exec struct{ Args []string }

func (Exec) Name() Name          { return NameExec }
func (d Exec) phrase(Sum) string { return "ran " + strings.Join(d.Args, " ") }
func (d Exec) put(m pcommon.Map) { putList(m, keyArgs, d.Args) }

// HookExec is a program being started by, or as, an OCI hook.
type HookExec struct {
	Exec
	Stage string
}

func (HookExec) Name() Name { return NameHookExec }
func (d HookExec) phrase(Sum) string {
	return "ran " + d.Stage + " hook " + strings.Join(d.Args, " ")
}

func (d HookExec) put(m pcommon.Map) {
	d.Exec.put(m)
	putText(m, keyHookStage, d.Stage)
}

// Exit is the end of a process. Code is 128 plus the signal for one that was killed.
type Exit struct{ Code int64 }

func (Exit) Name() Name { return NameExit }
func (d Exit) phrase(Sum) string {
	return "had a process exit with code " + strconv.FormatInt(d.Code, 10)
}
func (d Exit) put(m pcommon.Map) { m.PutInt(keyExitCode, d.Code) }

// Opener says which side opened a connection.
type Opener uint8

// The openers.
const (
	OpenerUnknown Opener = iota
	OpenerLocal
	OpenerPeer
)

// Peer is the other end of a connection. Port is 0 for a client, or where there are no ports.
// Address is not valid in a sum over many peers.
type Peer struct {
	Address netip.Addr
	Port    uint16
	Name    string
	// NamesUnwatched says that the lack of a Name means nothing, as look-ups were not observed.
	NamesUnwatched bool
	Opener         Opener
	// Local says that the peer is in the sender's own network namespace.
	Local bool
}

func (p Peer) String() string {
	if !p.Address.IsValid() {
		return "many peers"
	}
	if p.Port == 0 {
		return p.Address.String()
	}
	return netip.AddrPortFrom(p.Address, p.Port).String()
}

// Egress is a sum of packets to one peer. Bytes are payload, without retransmissions.
type Egress struct {
	Peer      Peer
	Transport string
}

func (Egress) Name() Name            { return NameEgress }
func (d Egress) phrase(s Sum) string { return "sent " + Size(s.Bytes) + " to " + d.Peer.String() }
func (d Egress) put(m pcommon.Map) {
	if d.Peer.Address.IsValid() {
		m.PutStr(keyPeerAddress, d.Peer.Address.String())
	}
	if d.Peer.Local {
		m.PutBool(keyLocal, true)
	}
	putNonZero(m, keyPeerPort, int64(d.Peer.Port))
	putText(m, keyTransport, d.Transport)
	putText(m, keyPeerName, d.Peer.Name)
	if d.Peer.NamesUnwatched {
		m.PutBool(keyNamesUnwatched, true)
	}
	if d.Peer.Opener != OpenerUnknown {
		m.PutBool(keyOutbound, d.Peer.Opener == OpenerLocal)
	}
}
