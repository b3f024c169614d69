package nvidia

import (
	"debug/elf"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"path"
	"path/filepath"
	"slices"
	"strings"
)

// libraryDirs are where distributions, the GPU Operator and GKE put the driver's libraries.
var libraryDirs = []string{
	"usr/lib/*-linux-gnu",
	"usr/lib/*-linux-gnu/nvidia/current",
	"usr/lib64",
	"usr/lib",
	"run/nvidia/driver/usr/lib/*-linux-gnu",
	"run/nvidia/driver/usr/lib64",
	"home/kubernetes/bin/nvidia/lib64",
}

// HostLibcudas lists the installed copies of libcuda, as paths within root.
func HostLibcudas(root string) []string {
	var found []string
	for _, dir := range libraryDirs {
		matches, _ := filepath.Glob(filepath.Join(root, dir, "libcuda.so.1")) // the patterns are well formed
		for _, match := range matches {
			found = append(found, path.Join("/", strings.TrimPrefix(match, filepath.Clean(root))))
		}
	}
	return found
}

// IsLibcudaName reports whether a file's name says that it is libcuda.
func IsLibcudaName(file string) bool { return strings.HasPrefix(path.Base(file), "libcuda.so") }

const (
	maxTableSize = 16 << 20
	maxSections  = 1024
	prologueSize = 64
)

// ErrNotLibcuda is returned for a library that does not export cuInit.
var ErrNotLibcuda = errors.New("not a CUDA driver library")

// Function is an exported function of libcuda.
type Function struct {
	Offset   uint64 // in the file
	Prologue []byte // its first bytes, no further than its end
}

// ReadLibcuda returns those of the wanted functions that the library exports. The file may be a tenant's.
func ReadLibcuda(r io.ReaderAt, machine elf.Machine, wanted func(name string) bool) (functions map[string]Function, err error) {
	defer func() {
		// debug/elf does not promise to survive a malformed file.
		if cause := recover(); cause != nil {
			err = fmt.Errorf("malformed ELF file: %v", cause)
		}
	}()
	if err := checkTables(r, machine); err != nil {
		return nil, err
	}
	file, err := elf.NewFile(r)
	if err != nil {
		return nil, err
	}
	symbols, err := file.DynamicSymbols()
	if err != nil {
		return nil, err
	}
	symbols = slices.DeleteFunc(symbols, func(s elf.Symbol) bool {
		return s.Section == elf.SHN_UNDEF || elf.ST_TYPE(s.Info) != elf.STT_FUNC
	})
	if !slices.ContainsFunc(symbols, func(s elf.Symbol) bool { return s.Name == "cuInit" }) {
		return nil, ErrNotLibcuda
	}
	functions = map[string]Function{}
	for _, symbol := range symbols {
		if !wanted(symbol.Name) {
			continue
		}
		for _, segment := range file.Progs {
			within := symbol.Value - segment.Vaddr
			if segment.Type == elf.PT_LOAD && segment.Flags&elf.PF_X != 0 && within < segment.Filesz {
				prologue := make([]byte, min(symbol.Size, prologueSize))
				n, _ := segment.ReadAt(prologue, int64(within)) // a short prologue keeps the probe on the symbol
				functions[symbol.Name] = Function{Offset: segment.Off + within, Prologue: prologue[:n]}
			}
		}
	}
	return functions, nil
}

// checkTables refuses a file that would make debug/elf read or inflate huge tables.
func checkTables(r io.ReaderAt, machine elf.Machine) error {
	var header elf.Header64
	if err := binary.Read(io.NewSectionReader(r, 0, elfHeaderSize), binary.LittleEndian, &header); err != nil {
		return ErrNotLibcuda
	}
	if elf.Class(header.Ident[elf.EI_CLASS]) != elf.ELFCLASS64 || elf.Machine(header.Machine) != machine ||
		elf.Data(header.Ident[elf.EI_DATA]) != elf.ELFDATA2LSB {
		return ErrNotLibcuda
	}
	sections := make([]elf.Section64, header.Shnum)
	if header.Shnum == 0 || header.Shnum > maxSections || int(header.Phnum)*int(header.Phentsize) > maxTableSize ||
		int(header.Shentsize) != binary.Size(sections[0]) {
		return errors.New("its ELF section table is missing or too large")
	}
	table := io.NewSectionReader(r, int64(header.Shoff), maxTableSize)
	if err := binary.Read(table, binary.LittleEndian, sections); err != nil {
		return fmt.Errorf("read the ELF section table: %w", err)
	}
	isTable := map[int]bool{int(header.Shstrndx): true}
	for i, section := range sections {
		switch elf.SectionType(section.Type) {
		case elf.SHT_DYNSYM, elf.SHT_GNU_VERSYM, elf.SHT_GNU_VERNEED, elf.SHT_GNU_VERDEF:
			isTable[i], isTable[int(section.Link)] = true, true
		}
	}
	for i, section := range sections {
		if isTable[i] && (section.Size > maxTableSize || elf.SectionFlag(section.Flags)&elf.SHF_COMPRESSED != 0) {
			return errors.New("its ELF symbol tables are compressed or larger than 16 MiB")
		}
	}
	return nil
}
