package nvidia

import (
	"bytes"
	"crypto/sha256"
	"debug/elf"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const (
	fatbinHead = fatbinMagic + "\x01\x00\x10\x00"
	fatbin     = fatbinHead + "\x04\x00\x00\x00\x00\x00\x00\x00body"
	ptx        = "// a comment\n.version 8.0\n"
)

func hashOf(content string) string { return fmt.Sprintf("sha256:%x", sha256.Sum256([]byte(content))) }

func TestAnImageEndsWhereItsFormatSays(t *testing.T) {
	longPTX := ptx + strings.Repeat(" ", 3*textBlockSize)
	for memory, want := range map[string]Image{
		fatbin:                  {"fatbin", 20, hashOf(fatbin)},
		fatbin + "what follows": {"fatbin", 20, hashOf(fatbin)},
		ptx + "\x00more":        {"ptx", int64(len(ptx)), hashOf(ptx)},
		longPTX + "\x00":        {"ptx", int64(len(longPTX)), hashOf(longPTX)},
	} {
		image, err := IdentifyImage(strings.NewReader(memory))
		require.NoError(t, err)
		assert.Equal(t, want, image)
	}
	for memory, want := range map[string]error{
		"":                                     ErrUnreadable,
		fatbin[:19]:                            ErrUnreadable,
		ptx:                                    ErrUnreadable,
		elf.ELFMAG + "short":                   ErrUnreadable,
		"something else\x00":                   ErrUnknownFormat,
		fatbinHead + strings.Repeat("\xff", 8): ErrTooLarge,
	} {
		image, err := IdentifyImage(strings.NewReader(memory))
		require.ErrorIs(t, err, want, "%q", memory)
		assert.Empty(t, image.Hash)
	}
}

func FuzzIdentifyImage(f *testing.F) {
	for _, seed := range []string{fatbin, ptx + "\x00", elf.ELFMAG + strings.Repeat("\x00", 80)} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, memory string) {
		if image, err := IdentifyImage(strings.NewReader(memory)); err == nil {
			require.Equal(t, hashOf(memory[:image.Size]), image.Hash)
		}
	})
}

func TestFindUVM(t *testing.T) {
	devices := "Character devices:\n  1 mem\n195 nvidia\n"
	device, found := findUVM([]byte(devices+"508 nvidia-uvm-other\n510 nvidia-uvm\n"), "/dev/null")
	assert.Equal(t, []any{Device{Major: 510}, true}, []any{device, found})
	device, found = findUVM([]byte(devices), "/dev/null")
	assert.Equal(t, []any{Device{Major: 1, Minor: 3}, true}, []any{device, found})
	_, found = findUVM([]byte("195 nvidia\n"), "/dev/null")
	assert.False(t, found, "a node whose driver is gone")
	_, found = findUVM([]byte(devices), "/missing")
	assert.False(t, found)
}

var machine = map[string]elf.Machine{"amd64": elf.EM_X86_64, "arm64": elf.EM_AARCH64}[runtime.GOARCH]

func compileLibrary(t testing.TB, source string) []byte {
	path := filepath.Join(t.TempDir(), "library.so")
	compiler := exec.Command("cc", "-shared", "-fPIC", "-o", path, "-x", "c", "-")
	compiler.Stdin = strings.NewReader(source)
	require.NoError(t, compiler.Run())
	library, err := os.ReadFile(path)
	require.NoError(t, err)
	return library
}

func everything(string) bool { return true }

func TestAProgramThatOnlyCallsCudaIsNotLibcuda(t *testing.T) {
	user := compileLibrary(t, "int cuInit(int); int run(void) { return cuInit(0); }")
	_, err := ReadLibcuda(bytes.NewReader(user), machine, everything)
	require.ErrorIs(t, err, ErrNotLibcuda)
}

func FuzzReadLibcuda(f *testing.F) {
	library := compileLibrary(f, "int cuInit(int flags) { return flags; }")
	functions, err := ReadLibcuda(bytes.NewReader(library), machine, everything)
	require.NoError(f, err)
	require.NotEmpty(f, functions["cuInit"].Prologue)
	f.Add(library)
	f.Fuzz(func(t *testing.T, file []byte) {
		functions, _ := ReadLibcuda(bytes.NewReader(file), machine, everything)
		for _, function := range functions {
			if len(function.Prologue) > 0 {
				require.True(t, bytes.HasPrefix(file[function.Offset:], function.Prologue))
			}
		}
	})
}
