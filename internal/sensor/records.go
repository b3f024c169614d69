package sensor

import (
	"slices"
	"strings"
	"unsafe"

	"github.com/otelcol-gpusec/otelcol-gpusec/internal/sensor/bpf"
)

const processRecordSize = int(unsafe.Sizeof(bpf.ProcessRecord{}))

// CutArgument stands for arguments that did not fit in a record.
const CutArgument = "…"

// processTexts are the texts that follow a process record.
type processTexts struct {
	cgroup     string
	executable string
	cwd        string
	args       []string
}

func textSize(record *bpf.ProcessRecord) int {
	return int(record.CgroupLen) + int(record.ExecutableLen) + int(record.CwdLen) + int(record.ArgsLen)
}

func readTexts(record *bpf.ProcessRecord, raw []byte) processTexts {
	rest := raw[min(processRecordSize, len(raw)):]
	take := func(size uint16) []string {
		n := min(int(size), len(rest))
		if n == 0 {
			return nil
		}
		text := string(rest[:n])
		rest = rest[n:]
		return strings.Split(strings.TrimSuffix(text, "\x00"), "\x00")
	}
	texts := processTexts{
		cgroup:     joinLeafFirst(take(record.CgroupLen)),
		executable: joinLeafFirst(take(record.ExecutableLen)),
		cwd:        joinLeafFirst(take(record.CwdLen)),
		args:       take(record.ArgsLen),
	}
	// Half an argument cannot be masked: a URL cut before its "@" has a password for a host.
	if len(texts.args) > 0 && raw[len(raw)-1] != 0 {
		texts.args[len(texts.args)-1] = CutArgument
	}
	return texts
}

func joinLeafFirst(names []string) string {
	slices.Reverse(names)
	return "/" + strings.Join(names, "/")
}
