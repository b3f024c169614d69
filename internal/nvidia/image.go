// Package nvidia knows NVIDIA's formats: module images, and the driver's files and libraries.
package nvidia

import (
	"bytes"
	"crypto/sha256"
	"debug/elf"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
)

// MaxImageSize is the largest module image that is hashed.
const MaxImageSize = 1 << 30

const (
	fatbinMagic      = "\x50\xed\x55\xba"
	fatbinHeaderSize = 16
	elfHeaderSize    = 64
	textBlockSize    = 32 << 10
)

// The reasons why an image has no hash.
var (
	ErrUnreadable    = errors.New("the image could not be read to its end")
	ErrUnknownFormat = errors.New("the image is not a fatbin, cubin or PTX")
	ErrTooLarge      = errors.New("the image is larger than 1 GiB")
)

// Image identifies a module image.
type Image struct {
	Format string // fatbin, cubin, ptx or unknown
	Size   int64
	Hash   string
}

// IdentifyImage hashes the image that starts at offset 0 and that, as in a loader's argument,
// comes with no length. Whatever follows it is left out, as is the NUL that ends PTX.
func IdentifyImage(r io.ReaderAt) (Image, error) {
	format, size, err := measure(r)
	if err != nil {
		return Image{Format: format}, err
	}
	return hashImage(r, format, size)
}

// IdentifyFile hashes a whole module file, whatever its format.
func IdentifyFile(r io.ReaderAt, size int64) (Image, error) {
	// As in memory, a NUL after the end closes PTX.
	format, _, _ := measure(terminated{io.NewSectionReader(r, 0, size)})
	return hashImage(r, format, size)
}

type terminated struct{ io.ReaderAt }

func (t terminated) ReadAt(p []byte, offset int64) (int, error) {
	n, err := t.ReaderAt.ReadAt(p, offset)
	if errors.Is(err, io.EOF) && n < len(p) {
		p[n] = 0
		n++
	}
	return n, err
}

func hashImage(r io.ReaderAt, format string, size int64) (Image, error) {
	hash := sha256.New()
	if _, err := io.CopyN(hash, io.NewSectionReader(r, 0, size), size); err != nil {
		return Image{Format: format}, fmt.Errorf("%w: %w", ErrUnreadable, err)
	}
	return Image{Format: format, Size: size, Hash: "sha256:" + hex.EncodeToString(hash.Sum(nil))}, nil
}

func measure(r io.ReaderAt) (format string, size int64, err error) {
	head := make([]byte, elfHeaderSize)
	n, _ := r.ReadAt(head, 0) // a short image may end where its mapping does
	head = head[:n]
	le := binary.LittleEndian
	switch {
	case bytes.HasPrefix(head, []byte(fatbinMagic)):
		if n < fatbinHeaderSize {
			return "fatbin", 0, ErrUnreadable
		}
		size, err = end(le.Uint64(head[8:]), 1, le.Uint16(head[6:]))
		return "fatbin", size, err
	case bytes.HasPrefix(head, []byte(elf.ELFMAG)):
		size, err = measureCubin(head)
		return "cubin", size, err
	default:
		return measureText(r)
	}
}

// measureCubin relies on a cubin ending with its program headers or its section headers.
func measureCubin(head []byte) (int64, error) {
	var header elf.Header64
	if _, err := binary.Decode(head, binary.LittleEndian, &header); err != nil {
		return 0, ErrUnreadable
	}
	segments, err := end(header.Phoff, header.Phnum, header.Phentsize)
	if err != nil {
		return 0, err
	}
	sections, err := end(header.Shoff, header.Shnum, header.Shentsize)
	return max(segments, sections, elfHeaderSize), err
}

func end(start uint64, count, size uint16) (int64, error) {
	total := start + uint64(count)*uint64(size)
	if start > MaxImageSize || total > MaxImageSize {
		return 0, ErrTooLarge
	}
	return int64(total), nil
}

func measureText(r io.ReaderAt) (format string, size int64, err error) {
	format = "unknown"
	block := make([]byte, textBlockSize)
	for size <= MaxImageSize {
		n, err := r.ReadAt(block, size)
		text, _, ended := bytes.Cut(block[:n], []byte{0})
		if size == 0 && bytes.Contains(text, []byte(".version")) {
			format = "ptx"
		}
		size += int64(len(text))
		switch {
		case err != nil && !ended:
			return format, 0, ErrUnreadable
		case format != "ptx":
			return format, 0, ErrUnknownFormat
		case ended:
			return format, size, nil
		}
	}
	return format, 0, ErrTooLarge
}
